"""The one gate for whatever is not deterministic.

An effect's recorded outcome is returned if there is one. Otherwise the effect is performed and
recorded. Strategies cannot tell which happened.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypedDict, TypeVar, cast

from legate.domain.agent.definition import Hook
from legate.domain.events import DomainEvent
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Content
from legate.domain.session.events import (
    CallbackFinished,
    ModelRequested,
    Path,
    PendingOpened,
    RunEvent,
    RunFinished,
    RunStopped,
    StateClashed,
    StepEvent,
    Stop,
    ToolJoined,
    ToolRequested,
)
from legate.domain.session.run import Step, has_outcome, is_within

E = TypeVar("E", bound=StepEvent)
E_co = TypeVar("E_co", bound=StepEvent, covariant=True)
T = TypeVar("T")

_MAX_BRANCHES_AT_ONCE = 64


class At(TypedDict):
    """An effect's address, as the fields of its events."""

    run_id: str
    path: Path
    ordinal: int


def at_of(event: StepEvent) -> At:
    return {"run_id": event.run_id, "path": event.path, "ordinal": event.ordinal}


class EventWriter(Protocol):
    """Where a live journal writes. Staged events reach the session at once."""

    def stage(self, events: Sequence[DomainEvent]) -> None: ...
    async def commit(self, sync: bool = False) -> None: ...


class Effect(Protocol[E_co]):
    """Something done to the world. `step` is what its address holds so far."""

    @property
    def request(self) -> StepEvent: ...

    @property
    def changes_world(self) -> bool: ...

    async def admit(self, step: Step) -> Sequence[StepEvent]:
        """What to record first. An outcome ends the effect, and a pending request parks it.

        After a call has joined a deferred one, it is asked again.
        """
        ...

    async def act(self) -> E_co | PendingOpened: ...

    def stopped(self, step: Step, stop: Stopped, unrun: bool) -> Sequence[StepEvent]:
        """The events that end it in a stopped run. `unrun` means admitted but not run."""
        ...


class RunFailed(Exception):
    """The agent ends with this error."""


class Interruption(BaseException):
    """Unwinds a strategy. Not an Exception, so that no handler in a user's planner swallows it."""


class Stopped(Interruption):
    """Ends the paths that share the first `depth` keys of an address. 0 ends the whole run."""

    def __init__(self, reason: Stop, detail: str = "", depth: int = 0) -> None:
        self.reason = reason
        self.detail = detail
        self.depth = depth

    def event(self, at: At) -> RunStopped:
        return RunStopped(**at, reason=self.reason, detail=self.detail, depth=self.depth)


class Parked(Interruption):
    """A path waits: for a person, or for what it `needs`. No process has that if it is `barred`."""

    def __init__(self, needs: str | None = None, barred: bool = False) -> None:
        self.needs = needs
        self.barred = barred


class RecordEnds(Interruption):
    """A replay came to an effect that has no outcome."""

    def __init__(self, wanted: RunEvent | None) -> None:
        self.wanted = wanted


class Diverged(Interruption):
    """A replay asked for something other than what was recorded.

    `changed` is a name, the old text and the new, where the events would not show the difference.
    """

    def __init__(
        self,
        recorded: RunEvent,
        wanted: RunEvent | None,
        changed: tuple[str, str, str] | None = None,
    ) -> None:
        self.recorded = recorded
        self.wanted = wanted
        self.changed = changed


class Journal:
    """The journal of a session's latest run. Without a writer it replays: nothing is performed."""

    def __init__(self, session: Session, writer: EventWriter | None) -> None:
        assert session.run
        self.session = session
        self.run = session.run
        self.visited: set[Path] = set()
        self.finishing: set[Path] = set()
        """The writes in flight, which no stop cuts short."""
        self._writer = writer
        self._stops: dict[Path, Stopped] = {}
        self._in_flight: dict[asyncio.Task[Any], Path] = {}

    def stopping(self, address: Path = ()) -> Stopped | None:
        """The widest stop that covers an address."""
        if self.run.cancel_requested and () not in self._stops:
            return Stopped("cancelled")
        if not self._stops:
            return None
        covering = (stop for scope, stop in self._stops.items() if is_within(address, scope))
        return min(covering, key=lambda stop: stop.depth, default=None)

    def stop(self, reason: Stop, scope: Path = (), detail: str = "") -> None:
        """Make this the outcome of the open or next effect of each path within `scope`.

        A write that has begun gets its own outcome.
        """
        self.stop_next(reason, scope, detail)
        for task, address in list(self._in_flight.items()):
            if is_within(address, scope) and address not in self.finishing:
                del self._in_flight[task]
                task.cancel()

    def stop_next(self, reason: Stop, scope: Path, detail: str) -> None:
        """Like `stop`, but let the effects that are in flight finish."""
        self._stops.setdefault(scope, Stopped(reason, detail, len(scope)))

    @contextmanager
    def time_limit(self, scope: Path, seconds: float | None) -> Iterator[None]:
        """Stop a child when its time is up. Its clock stands still while it waits."""
        if not (seconds and self._writer):
            yield
            return
        used, began = self.run.children_ms.pop(scope, 0) / 1000, time.monotonic()
        timer = asyncio.get_running_loop().call_later(seconds - used, self.stop, "timeout", scope)
        try:
            yield
        except Parked:
            self.run.children_ms[scope] = round((used + time.monotonic() - began) * 1000)
            raise
        finally:
            timer.cancel()

    def store(self, content: Content) -> None:
        for event in self.session.store(content):
            # A replay keeps it in memory, to show how its request differs from the recorded one.
            self._writer.stage([event]) if self._writer else self.session.evolve(event)

    def note(self, event: E) -> E:
        """Record something that the strategy worked out, or check it against the record."""
        if step := self._recorded(event.address, event):
            return cast(E, step[0])
        self._live(event).stage([event])
        return event

    def settle(self, event: E) -> E:
        """Record the outcome of a noted request, or check it against the record."""
        if has_outcome(step := self.run.steps[event.address]):
            self._compare(step[-1], event)
            return cast(E, step[-1])
        self._live(event).stage([event])
        return event

    def skip(self, address: Path) -> None:
        """Mark the steps beneath an address as visited, since its recorded outcome covers them."""
        self.visited.update(a for a in self.run.steps if is_within(a, address))

    async def perform(self, effect: Effect[E], delay: float = 0, must_finish: bool = False) -> E:
        """Return the effect's recorded outcome, or else admit it, perform it and record that.

        The admission commits before the effect acts. The outcome commits with the next request.
        """
        address = effect.request.address
        step = self._recorded(address, effect.request)
        if not has_outcome(step):
            writer = self._live(None if step else effect.request)
            unrun = False
            try:
                if delay:
                    await writer.commit()
                    await self.unless_stopped(address, lambda: asyncio.sleep(delay))
                self._check_going(address)
                while admission := await effect.admit(list(step)):
                    writer.stage(admission)
                    step = self.run.steps[address]
                    if not isinstance(admission[-1], ToolJoined):
                        break
                if not (has_outcome(step) or isinstance(step[-1], PendingOpened)):
                    await writer.commit(sync=effect.changes_world)
                    unrun = self.stopping(address) is not None
                    outcome = await self.unless_stopped(address, effect.act, must_finish)
                    writer.stage([outcome])
                if isinstance(step[-1], PendingOpened):
                    raise Parked
            except Stopped as stop:
                writer.stage(effect.stopped(step, stop, unrun))
        return cast(E, self._outcome(address))

    async def decide(self, at: At, act: Callable[[], Awaitable[E]], *kinds: type[StepEvent]) -> E:
        """Like `perform`, for an effect with no request event, such as a call of a validator."""
        address = (*at["path"], at["ordinal"])
        if not self._recorded(address, None):
            writer = self._live(None)
            await writer.commit()
            try:
                self._check_going(address)
                writer.stage([await act()])
            except Stopped as stopped:
                writer.stage([stopped.event(at)])
        self.skip(address)
        outcome = self._outcome(address)
        if not isinstance(outcome, kinds):
            raise Diverged(outcome, None)
        return cast(E, outcome)

    async def callback(
        self,
        branch: Branch,
        hook: Hook,
        owner: str,
        call: Callable[[At], Awaitable[CallbackFinished]],
    ) -> CallbackFinished | None:
        """A callback's outcome, as the branch's next effect. None if it is no step of this run."""
        at = branch.next()
        return await self.decide(at, lambda: call(at), CallbackFinished)

    async def unless_stopped(
        self, address: Path, act: Callable[[], Awaitable[T]], must_finish: bool = False
    ) -> T:
        """Wait for something that a stop cuts short, unless it `must_finish` once it has begun.

        It must not use the journal.
        """
        self._check_going(address)
        task = asyncio.current_task()
        assert task
        self._in_flight[task] = address
        if must_finish:
            self.finishing.add(address)
        try:
            return await act()
        except asyncio.CancelledError:
            task.uncancel()
            if self._in_flight.pop(task, None) is not None:  # The event loop is shutting down.
                self.stop("cancelled")
            raise self.stopping(address) or Stopped("cancelled") from None
        finally:
            self._in_flight.pop(task, None)
            self.finishing.discard(address)

    async def commit(self) -> None:
        if self._writer:
            await self._writer.commit()

    async def finish(self, event: RunFinished) -> None:
        if self.run.finished:
            self._compare(self.run.finished, event)
        else:
            self._live(event).stage([event])
            await self._live(event).commit(sync=True)

    def _recorded(self, address: Path, wanted: StepEvent | None) -> Step:
        self.visited.add(address)
        step = self.run.steps.get(address, [])
        if step and wanted and not isinstance(step[0], RunStopped):
            self._compare(step[0], wanted)
        elif step and isinstance(step[0], ModelRequested | ToolRequested):
            raise Diverged(step[0], None)
        return step

    def _outcome(self, address: Path) -> StepEvent:
        outcome = self.run.steps[address][-1]
        if isinstance(outcome, RunStopped):
            raise Stopped(outcome.reason, outcome.detail, outcome.depth)
        return outcome

    def _compare(self, recorded: RunEvent, wanted: RunEvent) -> None:
        if self._meaning(recorded) != self._meaning(wanted):
            raise Diverged(recorded, wanted)

    def _meaning(self, event: RunEvent) -> object:
        """What a replay compares of an event, however its messages are encoded as ranges."""
        if isinstance(event, ModelRequested):
            return event.digest
        if isinstance(event, RunFinished):
            return event.model_dump(exclude={"conversation"}), self.run.expand(event.conversation)
        return event

    def _live(self, wanted: RunEvent | None) -> EventWriter:
        if not self._writer:
            raise RecordEnds(wanted)
        return self._writer

    def _check_going(self, address: Path) -> None:
        if stop := self.stopping(address):
            raise Stopped(stop.reason, stop.detail, stop.depth)


class Branch:
    """A path through a run, which numbers its effects in the order that the code makes them."""

    def __init__(self, journal: Journal, path: Path = ()) -> None:
        self.journal = journal
        self.path = path
        self._ordinal = 0

    @property
    def address(self) -> Path:
        """Where the next effect will be."""
        return (*self.path, self._ordinal + 1)

    def next(self) -> At:
        self._ordinal += 1
        return At(run_id=self.journal.run.id, path=self.path, ordinal=self._ordinal)

    def below(self, at: At, *keys: int | str) -> Branch:
        return Branch(self.journal, (*at["path"], at["ordinal"], *keys))

    async def split(self, jobs: Sequence[Callable[[Branch], Awaitable[T]]]) -> list[T]:
        """Run jobs at once, each on a path of its own. Results come in the jobs' order."""
        if len(jobs) == 1:
            return [await jobs[0](self)]
        at = self.next()
        room = asyncio.Semaphore(_MAX_BRANCHES_AT_ONCE)

        async def run(index: int) -> T:
            try:
                async with room:
                    return await jobs[index](self.below(at, index))
            finally:
                await self.journal.commit()  # A slow sibling must hold back nothing of this one's.

        results = await asyncio.gather(*map(run, range(len(jobs))), return_exceptions=True)
        if failures := [result for result in results if isinstance(result, BaseException)]:
            first = min(failures, key=_urgency)
            for stop in failures if isinstance(first, Parked) else ():
                # No one should be asked to approve a call of a run that is over.
                if isinstance(stop, Stopped) and stop.depth <= len(self.path):
                    self.journal.stop_next(stop.reason, self.path[: stop.depth], stop.detail)
            raise first
        if keys := self.journal.run.clashes((*at["path"], at["ordinal"])):
            self.journal.note(StateClashed(**self.next(), keys=keys))
        return cast(list[T], results)


def _urgency(failure: BaseException) -> int:
    """Rank a branch's failure: errors first, then waits, then stops from the widest down."""
    if isinstance(failure, Parked):
        return 1 if failure.needs else 2
    if isinstance(failure, Stopped):
        return 4 + failure.depth
    return 3 if isinstance(failure, RecordEnds) else 0
