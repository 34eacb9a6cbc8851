"""A caller's request and its result."""

import os
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from types import EllipsisType
from typing import Any, Generic, NamedTuple, TypeAlias

from typing_extensions import TypeVar

from legate.domain.attachments import Attachment, checked
from legate.domain.errors import ConfigurationError, LegateError, NotFoundError
from legate.domain.messages import NO_USAGE, Usage
from legate.domain.session.accounts import RESERVED
from legate.domain.session.aggregate import Session
from legate.domain.session.events import BestEffort, Status
from legate.domain.session.requests import RunRequest
from legate.domain.session.state import canonical_state
from legate.domain.values import canonical
from legate.projections.records import Event, Pending, held_request

UserId = str | EllipsisType | None
"""Who sends a message: a user, None for a guest, or `...` for the session's own user."""

Output_co = TypeVar("Output_co", covariant=True, default=Any)
MaybeNone: TypeAlias = Any
"""As in the standard library's stubs: a type checker allows a test for None, but demands none."""

_MAX_ID_CHARS = 256


@dataclass(frozen=True)
class Result(Generic[Output_co]):
    """How a run ended, or where it waits.

    `best_effort` says why the answer is less than a finished one, if it is. `pending` has the
    session's open requests, the run's own first. A suspended run waits on those, or has an
    `error_message` that says what it lacks, or sleeps. `wakes_at` is when the session's next
    sleep ends.
    """

    answer: Output_co | MaybeNone
    """None unless the status is `success` or `incomplete`. `unwrap` checks that."""
    status: Status
    error_message: str | None
    session_id: str
    run_id: str
    agent: str
    usage: Usage
    best_effort: BestEffort | None = None
    pending: list[Pending] = field(default_factory=list)
    wakes_at: datetime | None = None

    @property
    def success(self) -> bool:
        return self.status == "success"

    def unwrap(self) -> Output_co:
        """The answer of a run that succeeded. Otherwise raise a LegateError that says why not."""
        if not self.success:
            why = self.error_message or "; ".join(each.why for each in self.pending)
            raise LegateError(f"the run has the status {self.status}: {why}")
        return self.answer

    @property
    def is_asleep(self) -> bool:
        """True if it waits for a time, and for no one."""
        return self.status == "suspended" and bool(self.wakes_at) and not self.pending


def latest_result(session: Session) -> Result:
    """The session's latest run. A fork from before the first run has none."""
    assert session.started
    name, run = session.started.name, session.run
    if not run:
        return Result(None, "success", None, name, "", session.started.agent, NO_USAGE)
    ids = name, run.id, run.started.agent, run.usage
    pending = [
        Pending(session_id=name, **each.model_dump(include=set(Pending.model_fields)))
        for each in session.pending
        if each.kind != "sleep"
    ]
    wakes_at = earliest(each.expires_at for each in session.pending if each.kind == "sleep")
    if end := run.finished:
        return Result(end.answer, end.status, end.error, *ids, end.best_effort, pending, wakes_at)
    if run.held:
        pending.insert(0, Pending(session_id=name, **held_request(run.held)))
    needs = run.suspended.needs if run.suspended else None
    return Result(None, "suspended", needs, *ids, None, pending, wakes_at)


def earliest(times: Iterable[datetime | None]) -> datetime | None:
    return min(filter(None, times), default=None)


def new_request(
    text: str,
    session_id: str | None,
    user_id: UserId = ...,
    state: Mapping[str, Any] | None = None,
    transfer_to: str | None = None,
    attachments: Sequence[Attachment] | None = None,
) -> RunRequest:
    """Check a caller's message, and give it a run id and, if it has none, a session id."""
    if not isinstance(text, str):
        raise ConfigurationError(f"the input must be text, not {type(text).__name__}")
    files = () if attachments is None else checked(attachments)
    text = "" if text.isspace() else text
    if not (text or files):
        raise ConfigurationError("the input is empty")
    if not isinstance(state, Mapping | None):
        raise ConfigurationError(f"state must be a dict, not {type(state).__name__}")
    return RunRequest(
        canonical(text, "the input"),
        new_session_id(session_id),
        new_run_id(),
        None if user_id is None or user_id is ... else checked_id("user", user_id),
        canonical_state(state or {}),
        transfer_to,
        guest=user_id is None,
        attachments=files,
    )


def new_run_id() -> str:
    return os.urandom(6).hex()


def new_session_id(given: str | None) -> str:
    return str(uuid.uuid4()) if given is None else checked_id("session", given)


def checked_id(kind: str, value: object) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= _MAX_ID_CHARS and value.isprintable()):
        raise ConfigurationError(
            f"a {kind} id is text of 1 to {_MAX_ID_CHARS} printable characters"
        )
    if value.isspace():
        raise ConfigurationError(f"a {kind} id cannot be only white space")
    if kind == "user" and value.startswith(RESERVED):
        raise ConfigurationError(f"a user id cannot begin with {RESERVED!r}, as API tokens' do")
    if (kind, value) == ("session", "last"):
        raise ConfigurationError("a session cannot be named 'last', which stands for the newest")
    return value


class Ticket(NamedTuple):
    """Names a queued message. It is `repeated` if its idempotency key was known already."""

    session_id: str
    run_id: str
    repeated: bool = False


class AmbiguousId(NotFoundError):
    """More than one id starts with a prefix."""

    problem_type = "urn:legate:problem:ambiguous-id"


class ExactId(str):
    """An id that is never taken for a prefix, or for `last`."""


OnEvent = Callable[[Event], object]
