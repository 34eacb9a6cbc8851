"""Replaying and comparing sessions. Nothing is called or written, and a divergence is a 200."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from legate.api import problems
from legate.api.access import App, needs
from legate.api.bodies import Upload
from legate.api.documents import body_is, upload_errors
from legate.api.names import SessionId
from legate.api.schemas import NO_QUERY, Command, Parameters
from legate.application.sessions.replay import Export, Replay
from legate.application.views.diff import Comparison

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
async def replay_sessions(legate: App, asked: ReplayMany | None = None) -> Replay:
    """Run these sessions, or all, again from the log."""
    asked = asked or ReplayMany()
    return await legate.sessions.replay_async(*asked.session_ids or (), current=asked.current)


@router.post(
    "/sessions/{session_id}/replay",
    dependencies=[NO_QUERY],
    responses=problems.declared(400, 413),
    openapi_extra=needs("auditor"),
)
async def replay_session(
    legate: App, session_id: SessionId, asked: ReplayOne | None = None
) -> Replay:
    """Run a session again from the log. A divergence is a 200 too."""
    return await legate.sessions.replay_async(session_id, current=bool(asked and asked.current))


@router.post(
    "/exports/replay",
    responses=problems.declared(413),
    openapi_extra=needs("auditor") | body_is(Export),
)
async def replay_export(
    legate: App, export: Upload, asked: Annotated[ReplayExport, Query()]
) -> Replay:
    """Replay an export without importing it."""
    with upload_errors():
        replay = await legate.sessions.replay_async(export)
    return await legate.sessions.replay_async(export, current=True) if asked.current else replay


@router.get("/sessions/{session_id}/diff/{other_id}")
async def diff_sessions(legate: App, session_id: SessionId, other_id: SessionId) -> Comparison:
    """Two sessions' inputs, calls, results and answers, aligned."""
    return await legate.sessions.diff_async(session_id, other_id)
