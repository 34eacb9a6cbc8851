"""What a run is asked, and how it ends."""

import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from legate.domain.errors import ConfigurationError
from legate.domain.events import BestEffort, Status
from legate.domain.limits import Above
from legate.domain.messages import NO_USAGE, Message, Usage
from legate.domain.session import Session
from legate.domain.state import canonical_state
from legate.domain.values import Json, canonical
from legate.projections.records import Pending
from legate.runtime.effects import Caller

_MAX_ID_CHARS = 256


@dataclass(frozen=True)
class Result:
    """How a run ended, or where it waits.

    `best_effort` says why the answer is less than a finished one, if it is. A suspended run has
    the `pending` requests that it waits on, or an `error_message` that says what it lacks.
    """

    answer: Any
    status: Status
    error_message: str | None
    session_id: str
    run_id: str
    agent: str
    usage: Usage
    best_effort: BestEffort | None = None
    pending: list[Pending] = field(default_factory=list)

    @property
    def success(self) -> bool:
        return self.status == "success"


def latest_result(session: Session) -> Result:
    """The session's latest run. A fork from before the first run has none."""
    assert session.started
    name, run = session.started.name, session.run
    if not run:
        return Result(None, "success", None, name, "", session.started.agent, NO_USAGE)
    ids = name, run.id, run.started.agent, run.usage
    if end := run.finished:
        return Result(end.answer, end.status, end.error, *ids, end.best_effort)
    shown = Pending.model_fields.keys()
    pending = [Pending(session_id=name, **p.model_dump(include=set(shown))) for p in run.pending]
    return Result(
        None, "suspended", run.suspended.needs if run.suspended else None, *ids, None, pending
    )


@dataclass(frozen=True)
class Question:
    """`parent` is the session that a new one is linked to, and `history` what it starts with."""

    text: str
    session_id: str
    user_id: str | None
    state: dict[str, Json]
    transfer_to: str | None = None
    above: Above = field(default_factory=Above)
    parent: Caller | None = None
    run_id: str = field(default_factory=lambda: os.urandom(6).hex())
    history: tuple[Message, ...] = ()

    @classmethod
    def checked(
        cls,
        text: str,
        session_id: str | None,
        user_id: str | None = None,
        state: Mapping[str, Any] | None = None,
        transfer_to: str | None = None,
    ) -> Self:
        if not isinstance(text, str):
            raise ConfigurationError(f"the input must be text, not {type(text).__name__}")
        if not text or text.isspace():
            raise ConfigurationError("the input is empty")
        if not isinstance(state, Mapping | None):
            raise ConfigurationError(f"state must be a dict, not {type(state).__name__}")
        return cls(
            canonical(text, "the input"),
            new_session_id(session_id),
            None if user_id is None else checked_id("user", user_id),
            canonical_state(state or {}),
            transfer_to,
        )


def new_session_id(given: str | None) -> str:
    return str(uuid.uuid4()) if given is None else checked_id("session", given)


def checked_id(kind: str, value: object) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= _MAX_ID_CHARS and value.isprintable()):
        raise ConfigurationError(
            f"a {kind} id is text of 1 to {_MAX_ID_CHARS} printable characters"
        )
    if value.isspace():
        raise ConfigurationError(f"a {kind} id cannot be only white space")
    if (kind, value) == ("session", "last"):
        raise ConfigurationError("a session cannot be named 'last', which stands for the newest")
    return value
