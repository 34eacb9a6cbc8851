"""Serve the manual at /docs."""

import re
from collections.abc import Sequence

from fastapi import Response
from fastapi.responses import FileResponse
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from legate.api.web.pages import CurrentPage
from legate.api.web.routing import page_router
from legate.application.manual import manual_files
from legate.domain.errors import NotFoundError

router = page_router()


@router.get("/docs")
def show_contents(page: CurrentPage) -> Response:
    return page.redirect(page.url("/docs/README.md"))


@router.get("/docs/{name}")
def show_page(page: CurrentPage, name: str) -> Response:
    """Render a page. Its URL ends in its file's name, so links between pages still work."""
    if not (file := manual_files().get(name)):
        raise NotFoundError(f"the manual has no page {name!r}")
    if file.suffix != ".md":
        return FileResponse(file)
    parser = MarkdownIt("commonmark").enable("table")
    tokens = parser.parse(file.read_text("utf-8"))
    _fit_to_the_site(tokens)
    html = Markup(parser.renderer.render(tokens, parser.options, {}))
    return page.render("manual.html", title=tokens[1].content, html=html)


def _fit_to_the_site(tokens: Sequence[Token]) -> None:
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            words = re.sub(r"[^\w -]", "", tokens[index + 1].content.lower())
            token.attrs["id"] = words.replace(" ", "-")
        token.attrs.pop("style", None)  # The content security policy refuses it.
        if str(token.attrs.get("href")).startswith("../"):  # Only a clone has that file.
            del token.attrs["href"]
        _fit_to_the_site(token.children or ())
