"""What clients can read: sessions, and a program's own resources."""

import asyncio
import base64
import inspect
import mimetypes
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote

import mcp_types as types
from mcp.shared.uri_template import InvalidUriTemplate, UriTemplate

from legate.application.app import Legate
from legate.application.protocols.mcp import McpCatalog
from legate.application.results import ExactId
from legate.domain.errors import ConfigurationError, LegateError, NotFoundError
from legate.domain.values import as_text, canonical
from legate.projections.records import Page

SESSION = "legate://sessions/{session_id}{?cursor}"
EVENTS = "legate://sessions/{session_id}/events{?cursor}"

_PAGE = 100
_JSON = "application/json"


class _Source(NamedTuple):
    uri: str
    template: UriTemplate
    name: str
    read: Callable[..., Any]


class Resources:
    def __init__(self, app: Legate, catalog: McpCatalog) -> None:
        self._app = app
        self._catalog = catalog
        self._sources = [
            _source(SESSION, "session", self._session),
            _source(EVENTS, "session_events", self._events),
            *(_source(uri, uri, read) for uri, read in catalog.selection.resources.items()),
        ]
        self._sources.sort(key=lambda each: bool(each.template.variables))  # The exact ones first.

    async def list(self, cursor: str | None) -> types.ListResourcesResult:
        """List the program's own resources, and then the sessions, newest first."""
        page = await asyncio.to_thread(self._catalog.sessions, _PAGE, cursor)
        own = [
            types.Resource(uri=each.uri, name=each.name, description=inspect.getdoc(each.read))
            for each in self._sources
            if not (each.template.variables or cursor)
        ]
        sessions = [
            types.Resource(
                uri=_uri_of(row.id),
                name=row.id,
                title=row.title,
                description=f"A session of {row.agent}: {row.status}",
                mime_type=_JSON,
            )
            for row in page
        ]
        return types.ListResourcesResult(resources=own + sessions, next_cursor=page.next_cursor)

    async def templates(self) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(
            resource_templates=[
                types.ResourceTemplate(
                    uri_template=each.uri, name=each.name, description=inspect.getdoc(each.read)
                )
                for each in self._sources
                if each.template.variables
            ]
        )

    async def read(self, uri: str) -> types.ReadResourceResult:
        return types.ReadResourceResult(contents=[await self._contents(uri)])

    async def _contents(self, uri: str) -> types.TextResourceContents | types.BlobResourceContents:
        read, arguments = self._match(uri)
        value = await self._catalog.read_resource(uri, read, arguments)
        guessed, mask = mimetypes.guess_type(uri)[0], self._catalog.masker()
        if isinstance(value, bytes):
            masked = mask(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
            blob, kind = base64.b64encode(masked).decode(), guessed or "application/octet-stream"
            return types.BlobResourceContents(uri=uri, mime_type=kind, blob=blob)
        kind = (guessed or "text/plain") if isinstance(value, str) else _JSON
        text = as_text(canonical(value, uri, mask))
        return types.TextResourceContents(uri=uri, mime_type=kind, text=text)

    async def version(self, uri: str) -> object:
        """Return a value that changes when the resource does, without reading a whole session."""
        try:
            read, arguments = self._match(uri)
            if read in (self._session, self._events):
                return await asyncio.to_thread(self._catalog.session, arguments["session_id"])
            return await self.read(uri)
        except LegateError as error:
            return str(error)

    async def complete(self, params: types.CompleteRequestParams) -> types.CompleteResult:
        """Suggest the ids of recent sessions."""
        ids = []
        is_session = getattr(params.ref, "uri", None) in (SESSION, EVENTS)
        if is_session and params.argument.name == "session_id":
            recent = await asyncio.to_thread(self._catalog.sessions, 10 * _PAGE)
            ids = [row.id for row in recent if row.id.startswith(params.argument.value)]
        completion = types.Completion(values=ids[:_PAGE], has_more=len(ids) > _PAGE)
        return types.CompleteResult(completion=completion)

    def _match(self, uri: str) -> tuple[Callable[..., Any], dict[str, Any]]:
        for each in self._sources:
            if (arguments := each.template.match(uri)) is not None:
                return each.read, arguments
        raise NotFoundError(f"unknown resource {uri[:200]!r}")

    def _session(self, session_id: str, cursor: str | None = None) -> dict[str, object]:
        """A session's summary, open requests and messages. `next` is the URI of the next page."""
        row, app = self._catalog.session(session_id), self._app
        page = app.sessions.messages(ExactId(row.id), limit=_PAGE, cursor=cursor)
        return {
            "session": row,
            "pending": app.pending.list(session_id=ExactId(row.id)),
            "messages": page,
            "next": _next(_uri_of(row.id), page),
        }

    def _events(self, session_id: str, cursor: str | None = None) -> dict[str, object]:
        """A session's events. `next` is the URI of the next page."""
        row, app = self._catalog.session(session_id), self._app
        page = app.sessions.events(ExactId(row.id), limit=_PAGE, cursor=cursor)
        return {"events": page, "next": _next(f"{_uri_of(row.id)}/events", page)}


def _source(uri: str, name: str, read: Callable[..., Any]) -> _Source:
    try:
        template = UriTemplate.parse(uri)
        inspect.signature(read).bind(**dict.fromkeys(template.variable_names))
    except InvalidUriTemplate as error:
        raise ConfigurationError(f"resource {uri!r}: {error}") from None
    except TypeError as error:
        raise ConfigurationError(f"resource {uri!r} does not fit its function: {error}") from None
    return _Source(uri, template, name, read)


def _uri_of(session_id: str) -> str:
    return f"legate://sessions/{quote(session_id, safe='')}"


def _next(uri: str, page: Page[Any]) -> str | None:
    return page.next_cursor and f"{uri}?cursor={page.next_cursor}"
