"""Finding and reading sessions."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from pydantic import Field

from legate.api import problems
from legate.api.access import App
from legate.api.attachments import download
from legate.api.names import SessionId
from legate.api.paging import Listing, Paged, Paging
from legate.api.schemas import NO_QUERY, Parameters, Time
from legate.application.views.request_context import RequestContext
from legate.domain.attachments import DIGEST, Attachment
from legate.domain.messages import Request
from legate.domain.values import Json
from legate.projections.records import (
    Event,
    MessageRow,
    RunRow,
    SearchRow,
    SessionRow,
    SessionStatus,
    ToolCallRow,
    UsageRow,
)

router = APIRouter(prefix="/sessions", tags=["sessions"])
_one = APIRouter(prefix="/{session_id}", responses=problems.declared(404))


class SessionFilters(Paging):
    agent: str | None = None
    app_name: str | None = None
    user_id: str | None = None
    status: SessionStatus | None = Field(None, description="That of the latest run.")
    tool: str | None = Field(None, description="A tool that the session called.")
    since: Time | None = Field(None, description="Last active at this time or later.")
    until: Time | None = Field(None, description="Started before this time.")
    q: str | None = Field(
        None, max_length=1000, pattern=r"\S", description="Words that one message has, all of them."
    )


class Moment(Parameters):
    at: int | None = Field(None, ge=1, description="The `seq` of an event. Default: the last.")


@router.get("")
def list_sessions(
    legate: App, filters: Annotated[SessionFilters, Query()]
) -> Listing[SearchRow | SessionRow]:
    """Sessions, newest first. With `q`, each has the `seq` and a `snippet` of its first match."""
    return Listing.of(legate.sessions.list(**dict(filters)))


@_one.get("")
def get_session(legate: App, session_id: SessionId) -> SessionRow:
    """A session's summary."""
    return legate.sessions.get(session_id)


@_one.get("/events")
def list_events(legate: App, session_id: SessionId, paging: Paged) -> Listing[Event]:
    """Its events, from the log itself. Here the cursor is the `seq` to read after."""
    return Listing.of(legate.sessions.events(session_id, **dict(paging)))


@_one.get("/messages")
def list_messages(legate: App, session_id: SessionId, paging: Paged) -> Listing[MessageRow]:
    """Its conversation."""
    return Listing.of(legate.sessions.messages(session_id, **dict(paging)))


@_one.get("/runs")
def list_runs(legate: App, session_id: SessionId, paging: Paged) -> Listing[RunRow]:
    """Its runs, one a turn."""
    return Listing.of(legate.sessions.runs(session_id, **dict(paging)))


@_one.get("/tool-calls")
def list_tool_calls(legate: App, session_id: SessionId, paging: Paged) -> Listing[ToolCallRow]:
    """Its calls of tools."""
    return Listing.of(legate.sessions.tool_calls(session_id, **dict(paging)))


@_one.get("/usage")
def list_usage(legate: App, session_id: SessionId, paging: Paged) -> Listing[UsageRow]:
    """The tokens and time of each attempt to call a model."""
    return Listing.of(legate.sessions.usage(session_id, **dict(paging)))


@_one.get("/attachments", dependencies=[NO_QUERY])
def list_attachments(legate: App, session_id: SessionId) -> Listing[Attachment]:
    """The files of its messages and results, without their bytes."""
    return Listing.of(legate.sessions.attachments(session_id))


@_one.get(
    "/attachments/{digest}",
    dependencies=[NO_QUERY],
    response_class=Response,
    responses={200: {"content": {"*/*": {}}}},
)
def download_attachment(
    legate: App, session_id: SessionId, digest: Annotated[str, Path(pattern=DIGEST)]
) -> Response:
    """One of those files, to save."""
    return download(legate.sessions.attachment(session_id, digest))


@_one.get("/state")
def get_state(
    legate: App, session_id: SessionId, moment: Annotated[Moment, Query()]
) -> dict[str, Json]:
    """Its state now, or just after an event."""
    return legate.sessions.state(session_id, at=moment.at)


@_one.get("/requests/{seq}")
def get_request(legate: App, session_id: SessionId, seq: Annotated[int, Path(ge=1)]) -> Request:
    """The exact request behind a `model.requested` event."""
    return legate.sessions.request(session_id, seq)


@_one.get("/requests/{seq}/context")
def get_request_context(
    legate: App, session_id: SessionId, seq: Annotated[int, Path(ge=1)]
) -> RequestContext:
    """The tier, source and size of each part of that request, and what was left out."""
    return legate.sessions.context(session_id, seq)


router.include_router(_one)
