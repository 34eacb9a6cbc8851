"""Server-sent events, of one session or of the whole log."""

import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import Field
from sse_starlette import EventSourceResponse

from legate.api import problems
from legate.api.access import Serving, guard_of
from legate.api.names import SessionId
from legate.api.schemas import Parameters
from legate.application.server.event_pages import LogEntry
from legate.application.server.event_streams import Text
from legate.application.server.service import Service
from legate.domain.errors import StoreError
from legate.projections.records import Event

T = TypeVar("T")
_Item = Event | LogEntry | Text

_ID = r"^[0-9]{1,18}$"
_KEEP_ALIVE_S = 15
_FRAME = {
    "type": "object",
    "required": ["event", "data"],
    "properties": {
        "id": {"type": "string", "pattern": _ID},
        "event": {"enum": ["event", "text"]},
        "data": {"type": "string", "contentMediaType": "application/json"},
    },
}
_STREAM: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/event-stream": {"itemSchema": _FRAME}}}
}
_RESUMABLE = {
    "parameters": [
        {
            "name": "Last-Event-ID",
            "in": "header",
            "description": "The id to go on after. It wins over `after`.",
            "schema": {"type": "string", "pattern": _ID},
        }
    ]
}

_logger = logging.getLogger("legate")
router = APIRouter(tags=["streams"], default_response_class=Response, responses=_STREAM)


class _Span(Parameters):
    follow: bool = Field(True, description="With false, end after the events there are now.")


class SessionSpan(_Span):
    after: int = Field(0, ge=0, description="The `seq` to start after.")


class _LogSpan(_Span):
    after: Annotated[int, Field(ge=0)] | Literal["now"] = Field(
        0, description="The position to start after."
    )


@router.get(
    "/sessions/{session_id}/stream", responses=problems.declared(404), openapi_extra=_RESUMABLE
)
def stream_session(
    request: Request,
    service: Serving,
    session_id: SessionId,
    span: Annotated[SessionSpan, Query()],
) -> Response:
    """A session's events as `event`, whose id is the `seq`, and its live text as `text`."""
    return session_stream(request, service, session_id, span, guard_of(request).check)


@router.get("/stream", openapi_extra=_RESUMABLE)
def stream_log(request: Request, service: Serving, span: Annotated[_LogSpan, Query()]) -> Response:
    """All sessions' events and the audit trail, in commit order. An id is a position in the log."""
    batches = service.streams.log(_last_id(request, span.after), span.follow)
    return _respond(batches, partial(guard_of(request).check, request))


def session_stream(
    request: Request,
    service: Service,
    session_id: str,
    span: SessionSpan,
    check: Callable[[Request], object],
) -> Response:
    batches = service.streams.session(session_id, _last_id(request, span.after), span.follow)
    return _respond(batches, partial(check, request))


def _last_id(request: Request, default: T) -> int | T:
    if not (sent := request.headers.get("Last-Event-ID")):
        return default
    if not re.fullmatch(_ID, sent):
        raise HTTPException(422, f"Last-Event-ID is the id of an event, not {sent[:40]!r}")
    return int(sent)


def _respond(batches: AsyncGenerator[Sequence[_Item]], check: Callable[[], object]) -> Response:
    """Send batches as server-sent events, and `check` the client's access before each."""

    async def chunks() -> AsyncIterator[bytes]:
        try:
            async with aclosing(batches):
                async for batch in batches:
                    check()
                    if batch:
                        yield "".join(map(_frame, batch)).encode()
        except HTTPException:
            pass  # The client's next request is told why.
        except StoreError as error:
            _logger.error("a stream has ended: %s", error)

    return EventSourceResponse(chunks(), ping=_KEEP_ALIVE_S, sep="\n")


def _frame(item: _Item) -> str:
    """Format one server-sent event. JSON has no line breaks, so no text can end it early."""
    if isinstance(item, Text):
        return f"event: text\ndata: {item.model_dump_json()}\n\n"
    position = item.seq if isinstance(item, Event) else item.position
    return f"id: {position}\nevent: event\ndata: {item.model_dump_json()}\n\n"
