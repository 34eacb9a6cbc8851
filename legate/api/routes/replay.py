"""Replaying and comparing sessions. Nothing is called or written, and a divergence is a 200."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from legate.api import problems
from legate.api.access import App, needs
from legate.api.bodies import Upload
from legate.api.commands import NO_QUERY, Command, Parameters
from legate.api.documents import blaming_the_upload, body_is
from legate.api.names import SessionId
from legate.api.threads import on_own_thread
from legate.application.comparing import Comparison
from legate.application.replaying import Replay
from legate.store.exports import Export

router = APIRouter(tags=["replay"], responses=problems.declared(404))

Current = Annotated[bool, Field(description="Use today's definitions, tool schemas and prompts.")]


class ReplayOne(Command):
    current: Current = False


class ReplayMany(ReplayOne):
    session_ids: list[str] | None = Field(None, min_length=1, description="Default: all.")


class ReplayExport(Parameters):
    current: Current = False


@router.post(
    "/sessions/replay",
    dependencies=[NO_QUERY],
    responses=problems.declared(400, 413),
    openapi_extra=needs("auditor"),
)
@on_own_thread
def replay_sessions(legate: App, asked: ReplayMany | None = None) -> Replay:
    """Run these sessions, or all, again from the log."""
    asked = asked or ReplayMany()
    return legate.sessions.replay(*asked.session_ids or (), current=asked.current)


@router.post(
    "/sessions/{session_id}/replay",
    dependencies=[NO_QUERY],
    responses=problems.declared(400, 413),
    openapi_extra=needs("auditor"),
)
@on_own_thread
def replay_session(legate: App, session_id: SessionId, asked: ReplayOne | None = None) -> Replay:
    """Run a session again from the log. A divergence is a 200 too."""
    return legate.sessions.replay(session_id, current=bool(asked and asked.current))


@router.post(
    "/exports/replay",
    responses=problems.declared(413),
    openapi_extra=needs("auditor") | body_is(Export),
)
@on_own_thread
def replay_export(legate: App, export: Upload, asked: Annotated[ReplayExport, Query()]) -> Replay:
    """Replay an export without importing it."""
    with blaming_the_upload():
        as_recorded = legate.sessions.replay(export)
    return legate.sessions.replay(export, current=True) if asked.current else as_recorded


@router.get("/sessions/{session_id}/diff/{other_id}")
@on_own_thread
def diff_sessions(legate: App, session_id: SessionId, other_id: SessionId) -> Comparison:
    """Two sessions' inputs, calls, results and answers, aligned."""
    return legate.sessions.diff(session_id, other_id)
