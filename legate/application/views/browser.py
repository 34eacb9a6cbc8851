"""Read a session of any length one range of events at a time, or one step in full."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from legate.application.context import AppContext
from legate.application.repositories.sessions import find_session
from legate.application.results import ExactId
from legate.application.views.request_context import RequestContext, context_of
from legate.application.views.timeline import StepView, TurnView, turns_of
from legate.domain.errors import IntegrityError, NotFoundError
from legate.domain.messages import Request
from legate.domain.session.aggregate import Session
from legate.domain.session.events import ModelRequested, RunStarted
from legate.domain.session.state import State
from legate.projections.records import Page, SessionRow, UsageTotal
from legate.store.rows import Recorded

MAX_EVENTS = 400
"""The most events that are read to show a part of a session."""


@dataclass(frozen=True)
class EventRange:
    """The events from `first` to `last`. It holds whole turns, unless one is longer than it."""

    first: int
    last: int
    turns: list[TurnView]


@dataclass(frozen=True)
class StepDetail:
    """A step with the model request that it sent, and the session's own state just after it."""

    step: StepView
    turn: TurnView
    request: Request | None
    context: RequestContext | None
    state: State


class Browser:
    """A session as it was just after the event `at`, by default its last."""

    def __init__(self, ctx: AppContext, session: SessionRow, at: int | None = None) -> None:
        self.session = session
        self.at = session.events if at is None else self._checked(at, session.events)
        self._ctx = ctx
        self._name = find_session(ctx.log, ExactId(session.id))

    @property
    def is_past(self) -> bool:
        return self.at < self.session.events

    def ending_at(self, last: int) -> EventRange:
        events = self._read(max(self._checked(last, self.at) - MAX_EVENTS, 0) + 1, last)
        starts = _starts(events) if events[0].seq > 1 else []
        return self._range(events[starts[0] :] if starts else events)

    def starting_at(self, first: int) -> EventRange:
        events = self._read(self._checked(first, self.at), min(first + MAX_EVENTS - 1, self.at))
        starts = _starts(events) if events[-1].seq < self.at else []
        return self._range(events[: starts[-1]] if starts and starts[-1] else events)

    def around(self, seq: int) -> EventRange:
        latest = self.ending_at(self.at)
        if self._checked(seq, self.at) >= latest.first:
            return latest
        start = self._turn_start(seq)
        found = self.starting_at(start if seq - start < MAX_EVENTS else seq - MAX_EVENTS // 2)
        return found if seq <= found.last else self.starting_at(found.last + 1)

    def step_detail(self, seq: int) -> StepDetail:
        """The detail of the step that has this event. It reads the session from its start."""
        start, session, events = self._turn_start(self._checked(seq, self.at)), Session(), []
        for recorded in islice(self._ctx.log.read(self._name), self.at):
            if recorded.seq < start:
                session.evolve(recorded.event)
            elif recorded.seq > start and isinstance(recorded.event, RunStarted):
                break
            else:
                events.append(recorded)
        if not events or events[-1].seq < seq:
            raise IntegrityError(f"event {seq} is missing; verify the session")
        (turn,), request, context = self._range(events).turns, None, None
        step = turn.step_with(seq)
        for recorded in events[: step.events[-1].seq - start + 1]:
            session.evolve(recorded.event)
            if isinstance(recorded.event, ModelRequested) and step.has(recorded.seq):
                request = session.request(recorded.event)
                context = context_of(session, recorded.event)
        return StepDetail(step, turn, request, context, session.state)

    def usage(self) -> list[UsageTotal]:
        """The whole session's usage, by model."""
        of_session = {"stream_id": self._name.stream_id}
        return self._ctx.queries.usage_totals(["model"], of_session, None, None)

    def relatives(self, limit: int) -> Page[SessionRow]:
        return self._ctx.queries.relatives(self.session.id, self._name.stream_id, limit)

    def actor_of(self, recorded: Recorded) -> str:
        return self._ctx.log.actor_name(recorded.actor_id)

    def _read(self, first: int, last: int) -> list[Recorded]:
        count = last - first + 1
        events = list(islice(self._ctx.log.read(self._name, first - 1, count), count))
        if len(events) < count:
            raise IntegrityError(f"event {first + len(events)} is missing; verify the session")
        return events

    def _range(self, events: Sequence[Recorded]) -> EventRange:
        first, recorder = events[0].seq, self._ctx.log.recorder
        before = recorder.count(self._name.stream_id, RunStarted.topic, first - 1)
        return EventRange(first, events[-1].seq, turns_of(events, self.actor_of, before))

    def _turn_start(self, seq: int) -> int:
        recorder = self._ctx.log.recorder
        return recorder.latest_seq(self._name.stream_id, RunStarted.topic, seq + 1) or 1

    @staticmethod
    def _checked(seq: int, count: int) -> int:
        if not 1 <= seq <= count:
            raise NotFoundError(f"no event {seq}: the events go from 1 to {count}")
        return seq


def _starts(events: Sequence[Recorded]) -> list[int]:
    return [n for n, recorded in enumerate(events) if isinstance(recorded.event, RunStarted)]
