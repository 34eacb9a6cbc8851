"""The sessions and models that a request may name."""

from typing import Annotated

from fastapi import HTTPException, Path

from legate.api.paths import Segment
from legate.application.app import Legate, core_of
from legate.domain.errors import NotFoundError

SessionId = Annotated[Segment, Path(description="An id, a unique prefix of one, or `last`.")]
WholeId = Annotated[Segment, Path(description="The whole id.")]


def exactly(legate: Legate, session_id: str) -> str:
    """Otherwise a repeated request could reach another session, whose id starts with this one."""
    if not core_of(legate).log.find("session", session_id):
        raise NotFoundError(f"unknown session {session_id!r}; a command takes the whole id")
    return session_id


def check_model(legate: Legate, model: str) -> None:
    """A local model's name is a file to load or a repository to download."""
    if model.startswith("local/") and model != core_of(legate).settings.model:
        raise HTTPException(
            422, f"the model {model!r} is local, and is not this server's LEGATE_MODEL"
        )
