"""Resuming, cancelling and forking sessions, and setting their user and state."""

from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import Field

from legate.api import problems
from legate.api.access import App, needs
from legate.api.names import Segment, WholeId, check_model
from legate.api.schemas import NO_QUERY, Command, NoBody, RunResult
from legate.domain.values import Json
from legate.projections.records import SessionRow

router = APIRouter(
    prefix="/sessions/{session_id}",
    tags=["sessions"],
    dependencies=[NO_QUERY],
    responses=problems.declared(400, 404, 409, 413),
)


class Owner(Command):
    user_id: str = Field(min_length=1, max_length=256)


class Fork(Command):
    at: int = Field(ge=1, description="The `seq` of the last event to keep.")
    input: str | None = Field(None, description="A message to go on with.")
    result: Json = Field(None, description="Another result for the call at `at`. Null is one.")
    model: str | None = Field(None, min_length=1, max_length=256)
    allow_writes: bool = Field(False, description="Run write tools without approval.")
    recorded_tools: bool = Field(False, description="Answer identical calls from the source.")
    new_id: str | None = None


@router.post("/resume", responses=problems.declared(502), openapi_extra=needs("operator"))
async def resume_session(legate: App, session_id: WholeId, _: NoBody = None) -> RunResult:
    """Go on with an interrupted or suspended run. A finished one gives its result."""
    return RunResult.of(await legate.sessions.resume_async(session_id))


@router.post("/cancel", openapi_extra=needs("operator"))
async def cancel_session(legate: App, session_id: WholeId, _: NoBody = None) -> RunResult:
    """End the unfinished run, in whichever process it is, and wait until it has ended."""
    return RunResult.of(await legate.sessions.cancel_async(session_id))


@router.post("/assign", openapi_extra=needs("operator"))
async def assign_session(legate: App, session_id: WholeId, owner: Owner) -> SessionRow:
    """Hand a session that has no user to one."""
    return await legate.sessions.assign_async(session_id, owner.user_id)


@router.post("/fork", responses=problems.declared(502), openapi_extra=needs("operator"))
async def fork_session(legate: App, session_id: WholeId, fork: Fork) -> RunResult:
    """Copy the events up to `at` into a new session, and run on from there."""
    check_model(legate, fork.model)
    return RunResult.of(await legate.sessions.fork_async(session_id, **fork.given()))


@router.patch("/state", openapi_extra=needs("operator"))
async def set_state(
    legate: App, session_id: WholeId, values: Annotated[dict[str, Json], Body(min_length=1)]
) -> dict[str, Json]:
    """Set these keys, and give the whole state. A run under way keeps its own."""
    return await legate.sessions.set_state_async(session_id, values)


@router.delete("/state/{key}", openapi_extra=needs("operator"))
async def unset_state(
    legate: App, session_id: WholeId, key: Segment, _: NoBody = None
) -> dict[str, Json]:
    """Remove this key, and give the whole state. A run under way keeps its own."""
    return await legate.sessions.set_state_async(session_id, {}, unset=[key])
