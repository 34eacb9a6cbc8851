"""The one gate for whatever is not deterministic.

An effect's recorded outcome is returned if there is one. Otherwise the effect is performed and
recorded. Strategies cannot tell which happened.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypedDict, TypeVar, cast

from legate.domain.events import (
    Content,
    DomainEvent,
    ModelRequested,
    Path,
    RunEvent,
    RunFinished,
    RunStopped,
    StepEvent,
    Stop,
    ToolRequested,
)
from legate.domain.session import Session

E = TypeVar("E", bound=StepEvent)
T = TypeVar("T")

_MAX_BRANCHES_AT_ONCE = 64


class At(TypedDict):
    """An effect's address, as the fields of its events."""

    run_id: str
    path: Path
    ordinal: int


class Pen(Protocol):
    """Where a live journal writes. Staged events reach the session at once."""

    def stage(self, events: Sequence[DomainEvent]) -> None: ...
    async def commit(self, sync: bool = False) -> None: ...


class Interruption(BaseException):
    """Unwinds a strategy. Not an Exception, so that no handler in a user's planner swallows it."""


class Stopped(Interruption):
    def __init__(self, reason: Stop) -> None:
        self.reason = reason


class RecordEnds(Interruption):
    """A replay came to an effect that has no outcome."""

    def __init__(self, wanted: RunEvent | None) -> None:
        self.wanted = wanted


class Diverged(Interruption):
    def __init__(self, recorded: RunEvent, wanted: RunEvent | None) -> None:
        self.recorded = recorded
        self.wanted = wanted


class Journal:
    """The journal of a session's latest run. Without a pen it replays: nothing is performed."""

    def __init__(self, session: Session, pen: Pen | None) -> None:
        assert session.run
        self.session = session
        self.run = session.run
        self.visited: set[Path] = set()
        self._pen = pen
        self._stop: Stop | None = None
        self._in_flight: set[asyncio.Task[Any]] = set()

    def stop(self, reason: Stop) -> None:
        """Make this the outcome of each path's open or next effect."""
        if not self._stop:
            self._stop = reason
            for task in self._in_flight:
                task.cancel()

    def store(self, content: Content) -> None:
        for event in self.session.store(content):
            # A replay keeps it in memory, to show how its request differs from the recorded one.
            self._pen.stage([event]) if self._pen else self.session.evolve(event)

    def note(self, event: E) -> E:
        """Record something that the strategy worked out, or check it against the record."""
        if recorded := self._recorded(event.address, event):
            return cast(E, recorded[0])
        self._write(event)
        return event

    async def perform(
        self,
        request: StepEvent,
        act: Callable[[], Awaitable[E]],
        if_stopped: Callable[[Stop, bool], E] | None = None,
        *,
        sync: bool = False,
        delay: float = 0,
    ) -> E:
        """An effect on the world. Its request commits first; its outcome, with the next request.

        `if_stopped(reason, begun)` gives the outcome in a stopped run. Without it the path ends.
        """
        recorded = self._recorded(request.address, request)
        if recorded and not isinstance(recorded[-1], ModelRequested | ToolRequested):
            return cast(E, _outcome(recorded[-1]))
        pen = self._live(None if recorded else request)
        begun = bool(recorded)
        if delay and not self._stop:
            await pen.commit()
            await self._unless_stopped(lambda: asyncio.sleep(delay))
        if not begun and (if_stopped or not self._stop):
            self._write(request)
        if not self._stop:
            await pen.commit(sync)
        outcome = None
        if not self._stop:
            begun, outcome = True, await self._unless_stopped(act)
        if outcome is None:
            assert self._stop
            if not if_stopped:
                raise self._end_path(request.address)
            outcome = if_stopped(self._stop, begun)
        self._write(outcome)
        return outcome

    async def decide(self, at: At, act: Callable[[], Awaitable[E]]) -> E:
        """An effect that only runs users' code, such as a validator. It has no request."""
        address = (*at["path"], at["ordinal"])
        if recorded := self._recorded(address, None):
            # What the code did on paths of its own is behind this outcome.
            self.visited.update(a for a in self.run.steps if a[: len(address)] == address)
            return cast(E, _outcome(recorded[-1]))
        await self._live(None).commit()
        if self._stop:
            raise self._end_path(address)
        try:
            outcome = await act()
        except Stopped:
            raise self._end_path(address) from None
        self._write(outcome)
        return outcome

    async def commit(self) -> None:
        if self._pen:
            await self._pen.commit()

    async def finish(self, event: RunFinished) -> RunFinished:
        if recorded := self.run.finished:
            self._compare(recorded, event)
            return recorded
        self._write(event)
        await self._live(event).commit(sync=True)
        return event

    def _recorded(self, address: Path, wanted: StepEvent | None) -> list[StepEvent]:
        self.visited.add(address)
        recorded = self.run.steps.get(address, [])
        if recorded and not isinstance(recorded[0], RunStopped):
            if wanted:
                self._compare(recorded[0], wanted)
            elif isinstance(recorded[0], ModelRequested | ToolRequested):
                raise Diverged(recorded[0], None)
        return recorded

    def _compare(self, recorded: RunEvent, wanted: RunEvent) -> None:
        if self._meaning(recorded) != self._meaning(wanted):
            raise Diverged(recorded, wanted)

    def _meaning(self, event: RunEvent) -> object:
        """An event apart from how its messages are spelled as ranges."""
        if isinstance(event, ModelRequested):
            return event.digest
        if isinstance(event, RunFinished):
            return event.model_dump(exclude={"conversation"}), self.run.expand(event.conversation)
        return event

    def _live(self, wanted: RunEvent | None) -> Pen:
        if not self._pen:
            raise RecordEnds(wanted)
        return self._pen

    def _write(self, event: RunEvent) -> None:
        self._live(event).stage([event])

    def _end_path(self, address: Path) -> Stopped:
        assert self._stop
        run_id, path, ordinal = self.run.started.run_id, address[:-1], int(address[-1])
        self._write(RunStopped(run_id=run_id, path=path, ordinal=ordinal, reason=self._stop))
        return Stopped(self._stop)

    async def _unless_stopped(self, act: Callable[[], Awaitable[T]]) -> T | None:
        task = asyncio.current_task()
        assert task
        self._in_flight.add(task)
        try:
            return await act()
        except asyncio.CancelledError:
            self._in_flight.discard(task)
            task.uncancel()
            self.stop("cancelled")
            return None
        finally:
            self._in_flight.discard(task)


def _outcome(event: StepEvent) -> StepEvent:
    if isinstance(event, RunStopped):
        raise Stopped(event.reason)
    return event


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
        return At(run_id=self.journal.run.started.run_id, path=self.path, ordinal=self._ordinal)

    def below(self, at: At, *keys: int | str) -> Branch:
        return Branch(self.journal, (*at["path"], at["ordinal"], *keys))

    async def split(self, jobs: Sequence[Callable[[Branch], Awaitable[T]]]) -> list[T]:
        """Run jobs at once, each on a path of its own. Results come in the jobs' order."""
        if len(jobs) == 1:
            return [await jobs[0](self)]
        at = self.next()
        room = asyncio.Semaphore(_MAX_BRANCHES_AT_ONCE)

        async def run(index: int) -> T:
            async with room:
                result = await jobs[index](self.below(at, index))
            await self.journal.commit()  # A slow sibling must not hold this outcome back.
            return result

        results = await asyncio.gather(*map(run, range(len(jobs))), return_exceptions=True)
        failures = [result for result in results if isinstance(result, BaseException)]
        if failures:
            raise min(failures, key=lambda failure: isinstance(failure, Stopped | RecordEnds))
        return cast(list[T], results)
