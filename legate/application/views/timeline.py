"""Group a range of a session's events into turns, each a tree of steps on a time axis."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeVar

from legate.application.views.descriptions import Description, describe
from legate.domain.events import DomainEvent
from legate.domain.messages import NO_USAGE, Usage
from legate.domain.session import events as e
from legate.store.rows import Recorded, to_datetime

E = TypeVar("E", bound=DomainEvent)

_IDLE_BEFORE = (e.RunResumed, e.SessionCopied)


@dataclass(eq=False)
class StepView:
    """The events of one call, child or note. Its times are on its turn's axis.

    It lacks any of its events that lie outside the range that was read.
    """

    events: list[Recorded]
    place: e.Path
    start_ms: float
    end_ms: float
    descriptions: list[Description] = field(default_factory=list)

    @property
    def seq(self) -> int:
        return self.events[0].seq

    @property
    def times(self) -> list[datetime]:
        return [to_datetime(recorded.time) for recorded in self.events]

    @property
    def depth(self) -> int:
        """How many agents, besides the run's own, it is beneath."""
        last = self.events[-1].event
        return sum(isinstance(key, str) for key in getattr(last, "path", ()))

    @property
    def usage(self) -> Usage:
        return sum((getattr(r.event, "usage", NO_USAGE) for r in self.events), NO_USAGE)

    def latest(self, kind: type[E]) -> E | None:
        return next((r.event for r in reversed(self.events) if isinstance(r.event, kind)), None)

    def has(self, seq: int | None) -> bool:
        return any(recorded.seq == seq for recorded in self.events)


@dataclass
class TurnView:
    """One run's steps. `run` is the step that holds its start and end, if the range has either.

    The axis leaves out the time that the run spent suspended or dead, which would dwarf the rest.
    """

    first_seq: int
    number: int
    run: StepView | None = None
    steps: list[StepView] = field(default_factory=list)
    busy_ms: float = 0
    _at: dict[e.Path, StepView] = field(default_factory=dict)
    _planned: dict[e.Path, StepView] = field(default_factory=dict)
    _clock: int | None = None
    _idle: bool = False

    @property
    def usage(self) -> Usage:
        return sum((step.usage for step in self.steps), NO_USAGE)

    @property
    def started(self) -> e.RunStarted | None:
        return self.run.latest(e.RunStarted) if self.run else None

    @property
    def finished(self) -> e.RunFinished | None:
        return self.run.latest(e.RunFinished) if self.run else None

    def step_with(self, seq: int) -> StepView:
        return next(step for step in (*self.steps, self.run) if step and step.has(seq))

    def add(self, recorded: Recorded, actor: str) -> None:
        event = recorded.event
        self._tick(recorded)
        if isinstance(event, e.RunStarted | e.RunFinished):
            self.run = self.run or StepView([], (), 0, 0)
            step = self.run
        elif isinstance(event, e.StepEvent):
            step = self._step_for(event)
        else:  # It goes after all that has begun.
            step = self._new(max(self._at, default=()))
        step.events.append(recorded)
        step.descriptions.append(describe(event, actor))
        step.end_ms = self.busy_ms

    def _tick(self, recorded: Recorded) -> None:
        event = recorded.event
        if isinstance(event, e.StateChanged):  # A person may set state long after a run has died.
            return
        if self._clock and not (self._idle or isinstance(event, _IDLE_BEFORE)):
            self.busy_ms += max(recorded.time - self._clock, 0) / 1000
        if isinstance(event, (e.RunStarted, e.RunSuspended, e.RunFinished, *_IDLE_BEFORE)):
            self._idle = not isinstance(event, e.RunStarted | e.RunResumed)
        self._clock = recorded.time

    def _step_for(self, event: e.StepEvent) -> StepView:
        place = (*event.path, event.ordinal - isinstance(event, e.ChildFinished))
        if place not in self._at:
            is_call = isinstance(event, e.ToolRequested)
            planned = self._planned.pop(event.path, None) if is_call else None
            self._at[place] = planned or self._new(place)
            self._at[place].place = place
            if isinstance(event, e.StepStarted) and not (event.reused or event.error):
                self._planned[event.path] = self._at[place]
            elif isinstance(event, e.ModelResponded | e.ModelFailed | e.ToolFinished):
                self._at[place].start_ms = max(self.busy_ms - event.duration_ms, 0)
        return self._at[place]

    def _new(self, place: e.Path) -> StepView:
        self.steps.append(step := StepView([], place, self.busy_ms, self.busy_ms))
        return step


def turns_of(
    events: Iterable[Recorded], actor_of: Callable[[Recorded], str], before: int
) -> list[TurnView]:
    """Group events that follow `before` earlier turns. Steps come in the program's order."""
    turns: list[TurnView] = []
    for recorded in events:
        before += (begins := isinstance(recorded.event, e.RunStarted))
        if begins or not turns:
            turns.append(TurnView(recorded.seq, before))
        turns[-1].add(recorded, actor_of(recorded))
    for turn in turns:
        turn.steps.sort(key=lambda step: step.place)
    return turns
