"""The Session aggregate: a conversation, its state, and its latest run."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from legate.domain import state as states
from legate.domain.contents import Content, Frame
from legate.domain.context import tokens_of
from legate.domain.errors import IntegrityError
from legate.domain.events import (
    CancelRequested,
    ContentStored,
    DomainEvent,
    HistoryCompacted,
    ModelRequested,
    ModelResponded,
    RunEvent,
    RunFinished,
    RunQueued,
    RunRefused,
    RunStarted,
    SessionCopied,
    SessionErased,
    SessionForked,
    SessionStarted,
    StateChanged,
    StepEvent,
    changes_in,
)
from legate.domain.limits import Spend
from legate.domain.messages import Message, Request, Usage
from legate.domain.run import Run
from legate.domain.state import Change, State, shared_scope
from legate.domain.values import Json

C = TypeVar("C", bound=Content)


class LastReply(NamedTuple):
    """The latest call of a model that had its tokens counted."""

    run: Run
    request: ModelRequested
    usage: Usage


@dataclass
class Session:
    """`kept` are the changes to shared scopes that stay in an isolated session.

    `queue` has the messages that wait their turn, oldest first.
    """

    started: SessionStarted | None = None
    copied: SessionCopied | None = None
    imported: bool = False
    erased: bool = False
    history: list[Message] = field(default_factory=list)
    contents: dict[str, Json] = field(default_factory=dict)
    run: Run | None = None
    last_reply: LastReply | None = None
    kept: list[Change] = field(default_factory=list)
    queue: dict[str, RunQueued] = field(default_factory=dict)
    withdrawn: set[str] = field(default_factory=set)
    _summaries: dict[str, HistoryCompacted] = field(default_factory=dict)
    _history_tokens: list[int] = field(default_factory=lambda: [0])
    _changed_since: list[Change] = field(default_factory=list)
    _spent_before: Spend = field(default_factory=Spend)
    _parsed: dict[str, Content] = field(default_factory=dict)

    @property
    def state(self) -> State:
        initial = self.started.state if self.started else {}
        return states.apply(self.run.state() if self.run else initial, self._changed_since)

    @property
    def spent(self) -> Spend:
        return self._spent_before.plus(self.run.spent()) if self.run else self._spent_before

    @property
    def parent(self) -> str | None:
        """The stream that it is linked to. A copy is linked to none."""
        return self.started.parent if self.started and not self.copied else None

    @property
    def isolated(self) -> bool:
        return bool(self.copied or (self.started and self.started.isolated))

    @property
    def host(self) -> str | None:
        """What alone can run it. A copy has none."""
        held = self.contents.get(self.run.blueprint) if self.run and not self.copied else None
        return held.get("host") if isinstance(held, dict) else None

    @property
    def open_run(self) -> Run | None:
        return self.run if self.run and not self.run.finished else None

    @property
    def guards_writes(self) -> bool:
        """A copy may be about to repeat what its source did, so its writes need approval."""
        allowed = isinstance(self.copied, SessionForked) and self.copied.allow_writes
        return self.copied is not None and not allowed

    def evolve(self, event: DomainEvent) -> None:
        if (changes := changes_in(event)) and self.isolated:
            self.kept += [change for change in changes if shared_scope(change.key)]
        match event:
            case StepEvent() if self.run and self.run.started.run_id == event.run_id:
                self._take_step(self.run, event)
            case RunQueued():
                self.queue[event.run_id] = event
            case RunRefused():
                self.queue.pop(event.run_id, None)
            case RunStarted():
                self.queue.pop(event.run_id, None)
                messages = self.history, [Message(role="user", text=event.input)]
                state = states.apply(self.state, states.unshared(event.changes))
                self._spent_before, self._changed_since = self.spent, []
                self.run = Run(
                    event, len(self.history), *messages, state, event.blueprint, self._summaries
                )
                self.run.cancel_requested = event.run_id in self.withdrawn
            case CancelRequested() if event.run_id in self.queue:
                self.withdrawn.add(event.run_id)
            case RunEvent() if self.run and self.run.id == event.run_id:
                self.run.evolve(event)
                if isinstance(event, RunFinished):
                    self.history += self.run.expand(event.conversation)
            case ContentStored():
                self.contents[event.digest] = event.value
            case SessionStarted():
                self.started, self.history = event, list(event.history)
            case StateChanged():
                self._changed_since += states.unshared(event.changes)
            case SessionCopied():
                self.copied, self._spent_before, self.queue = event, Spend(), {}
                self.imported |= not isinstance(event, SessionForked) or event.imported
                if self.run:
                    self.run.copied(event.blueprint if isinstance(event, SessionForked) else None)
            case SessionErased():
                self.erased = True

    def _take_step(self, run: Run, event: StepEvent) -> None:
        step = run.take_step(event)
        if isinstance(event, ModelResponded):
            if (usage := event.reply.usage).total_tokens and isinstance(step[0], ModelRequested):
                self.last_reply = LastReply(run, step[0], usage)
        elif isinstance(event, HistoryCompacted):
            self._summaries = self._summaries | {event.agent: event}

    def history_tokens(self) -> list[int]:
        """For each count of the history's first messages, their size."""
        totals = self._history_tokens
        for message in self.history[len(totals) - 1 :]:
            totals.append(totals[-1] + tokens_of([message]))
        return totals

    def store(self, content: Content) -> list[DomainEvent]:
        self._parsed.setdefault(content.digest, content)
        if content.digest in self.contents:
            return []
        return [ContentStored(digest=content.digest, value=content.value)]

    def content(self, kind: type[C], digest: str) -> C:
        if not isinstance(parsed := self._parsed.get(digest), kind):
            try:
                parsed = self._parsed[digest] = kind.model_validate(self.contents[digest])
            except (KeyError, ValidationError):
                raise IntegrityError(
                    f"the session cites a {kind.__name__.lower()} that it does not hold, or that "
                    "a newer release wrote"
                ) from None
        return parsed

    def request(self, event: ModelRequested) -> Request:
        """The request behind an event of the latest run."""
        assert self.run
        return make_request(self.content(Frame, event.frame), self.run, event.messages)


def make_request(frame: Frame, run: Run, parts: Iterable[tuple[int, int] | Message]) -> Request:
    return Request(
        model=frame.model,
        system=frame.system,
        messages=run.expand([*frame.examples, *parts]),
        tools=frame.tools,
        output_schema=frame.output_schema,
        temperature=frame.temperature,
    )
