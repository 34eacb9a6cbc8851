"""Reading a session of any length a stretch at a time, and one of its steps in full."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from legate.application.core import Core
from legate.application.finding import ExactId, find_session
from legate.application.request_context import RequestContext, context_of
from legate.application.turns import Step, Turn, turns_of
from legate.domain.errors import IntegrityError, NotFoundError
from legate.domain.events import ModelRequested, RunStarted
from legate.domain.messages import Request
from legate.domain.session import Session
from legate.domain.state import State
from legate.projections.records import Page, SessionRow, UsageTotal
from legate.store.rows import Recorded

STRETCH = 400
"""The most events that are read to show a part of a session."""


@dataclass(frozen=True)
class Stretch:
    """The events from `first` to `last`. It holds whole turns, unless one is longer than it."""

    first: int
    last: int
    turns: list[Turn]


@dataclass(frozen=True)
class Closeup:
    """A step, the `request` that it sent, and the session's own state just after it."""

    step: Step
    turn: Turn
    request: Request | None
    context: RequestContext | None
    state: State


class Browser:
    """A session as it was just after the event `at`, by default its last."""

    def __init__(self, core: Core, session: SessionRow, at: int | None = None) -> None:
        self.session = session
        self.at = session.events if at is None else self._known(at, session.events)
        self._core = core
        self._name = find_session(core.log, ExactId(session.id))

    @property
    def is_past(self) -> bool:
        return self.at < self.session.events

    def ending_at(self, last: int) -> Stretch:
        events = self._read(max(self._known(last, self.at) - STRETCH, 0) + 1, last)
        starts = _starts(events) if events[0].seq > 1 else []
        return self._stretch(events[starts[0] :] if starts else events)

    def starting_at(self, first: int) -> Stretch:
        events = self._read(self._known(first, self.at), min(first + STRETCH - 1, self.at))
        starts = _starts(events) if events[-1].seq < self.at else []
        return self._stretch(events[: starts[-1]] if starts and starts[-1] else events)

    def around(self, seq: int) -> Stretch:
        latest = self.ending_at(self.at)
        if self._known(seq, self.at) >= latest.first:
            return latest
        start = self._turn_start(seq)
        found = self.starting_at(start if seq - start < STRETCH else seq - STRETCH // 2)
        return found if seq <= found.last else self.starting_at(found.last + 1)

    def closeup(self, seq: int) -> Closeup:
        """Of the step that an event is part of. It reads all the events up to there."""
        start, session, events = self._turn_start(self._known(seq, self.at)), Session(), []
        for recorded in islice(self._core.log.read(self._name), self.at):
            if recorded.seq < start:
                session.evolve(recorded.event)
            elif recorded.seq > start and isinstance(recorded.event, RunStarted):
                break
            else:
                events.append(recorded)
        if not events or events[-1].seq < seq:
            raise IntegrityError(f"event {seq} is missing; verify the session")
        (turn,), request, context = self._stretch(events).turns, None, None
        step = turn.step_with(seq)
        for recorded in events[: step.events[-1].seq - start + 1]:
            session.evolve(recorded.event)
            if isinstance(recorded.event, ModelRequested) and step.has(recorded.seq):
                request = session.request(recorded.event)
                context = context_of(session, recorded.event)
        return Closeup(step, turn, request, context, session.state)

    def usage(self) -> list[UsageTotal]:
        """Of the whole session, by model."""
        of_session = {"stream_id": self._name.stream_id}
        return self._core.queries.usage_totals(["model"], of_session, None, None)

    def relatives(self, limit: int) -> Page[SessionRow]:
        return self._core.queries.relatives(self.session.id, self._name.stream_id, limit)

    def actor_of(self, recorded: Recorded) -> str:
        return self._core.log.actor_name(recorded.actor_id)

    def _read(self, first: int, last: int) -> list[Recorded]:
        count = last - first + 1
        events = list(islice(self._core.log.read(self._name, first - 1, count), count))
        if len(events) < count:
            raise IntegrityError(f"event {first + len(events)} is missing; verify the session")
        return events

    def _stretch(self, events: Sequence[Recorded]) -> Stretch:
        first, recorder = events[0].seq, self._core.log.recorder
        before = recorder.count(self._name.stream_id, RunStarted.topic, first - 1)
        return Stretch(first, events[-1].seq, turns_of(events, before))

    def _turn_start(self, seq: int) -> int:
        recorder = self._core.log.recorder
        return recorder.latest_seq(self._name.stream_id, RunStarted.topic, seq + 1) or 1

    @staticmethod
    def _known(seq: int, count: int) -> int:
        if not 1 <= seq <= count:
            raise NotFoundError(f"no event {seq}: the events go from 1 to {count}")
        return seq


def _starts(events: Sequence[Recorded]) -> list[int]:
    return [n for n, recorded in enumerate(events) if isinstance(recorded.event, RunStarted)]
