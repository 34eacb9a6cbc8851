"""Render pages and fragments, and build their URLs."""

from contextlib import suppress
from functools import cache
from typing import Annotated, Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from legate import __version__
from legate.api.web import markup
from legate.api.web.browser_auth import SignedIn
from legate.application.app import Legate
from legate.application.server.web_queries import WebQueries
from legate.application.sync import threaded
from legate.application.views import decisions
from legate.domain import attachments, media_types
from legate.domain.api_tokens import Role, may
from legate.domain.errors import StoreError
from legate.formatting import diffs, wording
from legate.formatting.text import exact, safe

STATIC = f"/ui/static/{__version__}"


class Page:
    """Builds a route's response. Templates have it as `page`."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.legate: Legate = request.app.state.legate
        self.queries: WebQueries = request.app.state.service.web_queries

    @property
    def signed_in(self) -> SignedIn | None:
        return getattr(self.request.state, "signed_in", None)

    @property
    def is_fragment(self) -> bool:
        """True if a script made the request, and wants the content without the layout."""
        return "X-Fragment" in self.request.headers

    @property
    def path(self) -> str:
        return str(self.request.scope["path"]).removeprefix(self.url(""))

    def may(self, role: Role) -> bool:
        return bool(self.signed_in and may(self.signed_in.visitor.role, role))

    def waiting(self) -> int:
        """Count the pending requests. Damaged read models give 0, so that pages still load."""
        with suppress(StoreError):
            return self.legate.pending.count()
        return 0

    def url(self, path: str, /, **query: object) -> str:
        given = urlencode({key: value for key, value in query.items() if value not in (None, "")})
        return f"{self.request.scope.get('root_path', '')}{path}{'?' if given else ''}{given}"

    def same_url(self, **changed: object) -> str:
        return self.url(self.path, **{**self.request.query_params, **changed})

    def session_url(self, session_id: str, **query: object) -> str:
        if session_id in (".", ".."):  # A browser resolves these in a path, however encoded.
            return self.url("/ui/session", id=session_id, **query)
        return self.url(f"/sessions/{quote(session_id, safe='@')}", **query)

    def agent_url(self, name: str, rest: str = "", **query: object) -> str:
        return self.url(f"/agents/{quote(name, safe='')}{rest}", **query)

    def static(self, file: str) -> str:
        return self.url(f"{STATIC}/{file}")

    def render(self, template: str, status: int = 200, /, **values: Any) -> Response:
        layout = "fragment.html" if self.is_fragment else "layout.html"
        html = _templates().get_template(template).render(values, page=self, layout=layout)
        return HTMLResponse(html, status)

    render_async = threaded(render)  # A layout queries the read models.

    def redirect(self, url: str) -> Response:
        if self.is_fragment:  # A script would follow a redirect, only to load the page again.
            return Response(status_code=204, headers={"Location": url})
        return RedirectResponse(url, 303)


async def _page(request: Request) -> Page:
    return Page(request)


CurrentPage = Annotated[Page, Depends(_page)]


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {
        "wording": wording,
        "choices": decisions,
        "marked": markup.marked,
        "pictures": media_types.PICTURES,
        "parse_diff": diffs.parse,
    }
    templates.filters |= {
        "markdown": markup.markdown,
        "pretty": wording.pretty,
        "web_link": markup.web_link,
        "exact": exact,
        "file_label": attachments.label,
        "short_id": wording.short_id,
        "number": "{:,}".format,
    }
    return templates


def _visible(value: object) -> object:
    """Spell out control characters, which HTML escaping leaves as they are."""
    return "" if value is None else safe(value) if type(value) is str else value
