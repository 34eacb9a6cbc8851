"""Erasing sessions, which cannot be undone."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from legate.api import problems
from legate.api.access import App
from legate.api.names import WholeId
from legate.api.schemas import NO_QUERY, Command, NoBody, Parameters
from legate.application.sessions.erasure import Erasure

router = APIRouter(prefix="/sessions", tags=["erasure"], responses=problems.declared(400, 413))

DryRun = Annotated[bool, Field(description="Only say what would be erased.")]


class EraseOne(Parameters):
    dry_run: DryRun = False


class EraseMany(Command):
    """Give one of `user_id` and `older_than_seconds`."""

    user_id: str | None = Field(None, min_length=1)
    older_than_seconds: int | None = Field(
        None, ge=0, le=10**10, description="How long a session has had no event."
    )
    dry_run: DryRun = False


@router.post("/erase", dependencies=[NO_QUERY])
async def erase_sessions(legate: App, asked: EraseMany) -> Erasure:
    """Erase a user's sessions, or those that have been idle for so long."""
    seconds = asked.older_than_seconds
    if (asked.user_id is None) == (seconds is None):
        raise HTTPException(422, "give one of user_id and older_than_seconds")
    age = None if seconds is None else timedelta(seconds=seconds)
    return await legate.sessions.delete_async(
        user_id=asked.user_id, older_than=age, dry_run=asked.dry_run
    )


@router.delete("/{session_id}", responses=problems.declared(404))
async def erase_session(
    legate: App, session_id: WholeId, asked: Annotated[EraseOne, Query()], _: NoBody = None
) -> Erasure:
    """Erase a session. A run that is going on is cancelled first."""
    return await legate.sessions.delete_async(session_id, dry_run=asked.dry_run)
