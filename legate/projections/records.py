"""The rows that queries give."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar

from legate.domain.attachments import Attachment
from legate.domain.change_plan.aggregate import PlanStatus
from legate.domain.errors import ConfigurationError
from legate.domain.messages import Effect, ToolCall, Usage
from legate.domain.session.events import BestEffort, PendingKind, RunHeld, Status
from legate.domain.values import Frozen, Json
from legate.formatting.wording import HELD

T = TypeVar("T")

SessionStatus = Literal["new", "running", "interrupted", Status]


class Page(list[T]):
    """A list that may go on: pass `next_cursor` as `cursor` for what follows."""

    def __init__(self, items: Iterable[T], next_cursor: str | None = None) -> None:
        super().__init__(items)
        self.next_cursor = next_cursor


def read_paging(limit: int | None, cursor: str | None) -> int | None:
    """The position that a cursor stands for."""
    if limit is not None and not 1 <= limit < 2**31:
        raise ConfigurationError(f"a limit is a number from 1, not {limit}")
    if cursor is not None and not re.fullmatch(r"[0-9]{1,18}", cursor):
        raise ConfigurationError(f"unknown cursor {cursor[:40]!r}; pass a page's next_cursor")
    return None if cursor is None else int(cursor)


class SessionRow(Frozen):
    """`status` is the latest run's, and `title` the start of the first message.

    `source` is the session that a fork or an import is a copy of, and `parent` the one that a
    delegated task or a job is linked to. `queued` counts the messages that wait their turn.
    """

    id: str
    agent: str
    app_name: str
    user_id: str | None
    status: SessionStatus
    title: str
    source: str | None
    parent: str | None
    created_at: datetime
    updated_at: datetime
    events: int
    runs: int
    queued: int
    input_tokens: int
    output_tokens: int
    wakes_at: datetime | None = None
    """When its next sleep ends, or that of one of its tasks."""


class SearchRow(SessionRow):
    """A session, with its first message that matches."""

    seq: int
    snippet: str


class _InRun(Frozen):
    seq: int
    run_id: str
    time: datetime


class RunRow(_InRun):
    agent: str
    agent_version: int
    status: Literal["running", Status]
    error: str | None
    best_effort: BestEffort | None
    finished_at: datetime | None


class RunStatusRow(Frozen):
    """Where a run stands. A message that has not started is `queued`, `held` or `withdrawn`."""

    run_id: str
    status: Literal["queued", "held", "withdrawn", "running", Status]
    agent: str
    input: str
    request_id: str | None
    """The request that a held message waits on."""
    answer: Json
    error: str | None
    best_effort: BestEffort | None
    usage: Usage
    started_seq: int | None
    last_seq: int
    updated_at: datetime


class MessageRow(_InRun):
    """`child` is the agent whose message it is, unless that is the run's own."""

    child: str | None
    role: Literal["user", "assistant", "tool"]
    text: str
    calls: list[ToolCall]
    tool: str
    call_id: str
    is_error: bool


class ToolCallRow(_InRun):
    """The result is in the event, and the message, whose `seq` is `finished_seq`."""

    child: str | None
    tool: str
    effect: Effect | None
    arguments: Json
    status: str
    error: str | None
    finished_seq: int | None
    duration_ms: int | None


class UsageRow(_InRun):
    """One attempt to call a model. `cost` is in US dollars, and None if its price is unknown."""

    agent: str
    cost: float | None
    model: str
    failed: bool
    duration_ms: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int


class UsageTotal(Frozen):
    """What one agent, model, user or day used. A field that was not grouped by is None.

    `cost` is None if any call's price is unknown; `known_cost` is that of the other calls.
    """

    agent: str | None = None
    model: str | None = None
    user_id: str | None = None
    day: str | None = None
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    known_cost: float
    unpriced_calls: int


class Activity(Frozen):
    """The runs that began, and the models' calls that ended, in the period from `start`."""

    start: datetime
    runs: int = 0
    errors: int = 0
    tokens: int = 0
    known_cost: float = 0
    unpriced_calls: int = 0


class Pending(Frozen):
    """A request that waits for a person. A consent to use a `credential` is given at `url`.

    One of the kind `restored` is about a whole run: `tool` is its agent, and `arguments` its input.
    """

    id: str
    kind: PendingKind
    session_id: str
    tool: str
    arguments: Json
    why: str
    expires_at: datetime | None
    credential: str | None
    url: str | None
    original_arguments: dict[str, Json] | None = None
    """What the model asked for, if a person has changed the `arguments`."""
    attachments: tuple[Attachment, ...] = ()
    """The files that the call would read. `sessions.attachment` gives their bytes."""
    approvers: int = 1
    """How many different people must let the call run."""
    approved_by: tuple[str, ...] = ()
    """Those who have approved these `arguments` so far."""
    revision: int = 0
    """How often the `arguments` have been changed. Give it back with an approval."""

    @property
    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= datetime.now(UTC)


class Timer(Frozen):
    """Something that happens at a time. `name` is its session's id, or its schedule's name.

    Once it has `fired`, its wait is over, and its run has yet to go on.
    """

    kind: Literal["sleep", "approval", "schedule"]
    name: str
    root: str | None
    """The topmost session, for a delegated task. Otherwise the session itself."""
    due_at: datetime
    fired: bool


def held_request(hold: RunHeld) -> dict[str, Any]:
    """The fields of a hold's `Pending`, apart from its session."""
    request = {"id": hold.id, "kind": "restored", "tool": hold.agent, "why": HELD}
    unused = dict.fromkeys(("expires_at", "credential", "url"))
    return {**request, "arguments": {"input": hold.input}, **unused}


class PlanRow(Frozen):
    """A change plan and its status. `error` says what stopped its last step."""

    id: str
    goal: str
    status: PlanStatus
    agent: str
    resources: list[str]
    error: str | None
    created_at: datetime
    updated_at: datetime
    rejection: str | None = None
    """The reason that was given for rejecting it."""


class AuditRow(Frozen):
    """`actor` did `action` to the session or agent `name`. An unreadable event has no time."""

    time: datetime | None
    actor: str | None
    action: str
    kind: str
    name: str
    seq: int
    detail: str


class Event(Frozen):
    """An event of a session. `seq` counts from 1; `path` is the branch of the run.

    An `inherited` event is a copy from the source of a fork or an import.
    """

    session_id: str
    seq: int
    type: str
    time: datetime
    actor: str
    run_id: str | None
    path: list[int | str]
    data: dict[str, Json]
    inherited: bool = False


class ProjectionStatus(Frozen):
    """How far the read models have come. `lag` counts the events that they have yet to take in."""

    position: int
    log_position: int
    lag: int
    rows: dict[str, int]
