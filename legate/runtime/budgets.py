"""Reserving a model call against every budget that covers it. Only a live run does this."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial

from legate import forks
from legate.domain.limits import Budget, Scope, Spend
from legate.domain.session.events import Path
from legate.runtime.environment import Days, ScopedBudget
from legate.runtime.journal import Stopped
from legate.runtime.turn import Turn
from legate.threads import call_on


@dataclass(frozen=True)
class Estimate:
    """What a call may use."""

    expected: Spend
    first: Spend
    """What is expected of a run's first call: its input alone."""
    margin: Spend
    """How much more than expected a call like this may plausibly use."""


def must_wait(
    budget: Budget, scope: Scope, spent: Spend, in_flight: int, expected: Spend, margin: Spend
) -> bool:
    """True if the calls in flight could leave no room for one with the `expected` usage.

    `spent` includes their estimates, which each of them may pass by `margin`.
    """
    if not in_flight or budget.excess(scope, Spend(steps=spent.steps), expected):
        return False  # Waiting would change nothing.
    if getattr(budget, f"{scope}_cost") is not None and not margin.cost:
        return True  # A model that is priced at 0 may report a cost of its own.
    return budget.excess(scope, spent.plus(margin, in_flight), expected) is not None


def larger(one: Spend, other: Spend) -> Spend:
    """The larger tokens and the larger cost of the two. An unknown cost counts as 0."""
    return Spend(tokens=max(one.tokens, other.tokens), cost=max(one.cost or 0, other.cost or 0))


@dataclass
class _Calls:
    """The calls under the budgets of one run, those of its linked sessions included."""

    in_flight: dict["Reservation", list[Path]] = field(default_factory=dict)
    """Each call, and the scopes of this run's budgets that cover it."""
    overrun: Spend = field(default_factory=Spend)
    """The most by which a call has passed its estimate."""
    reached: dict[Path, tuple[str, str]] = field(default_factory=dict)
    """For each scope in which a call was refused, whose budget did that, and why."""
    waiting: list[Callable[[], None]] = field(default_factory=list)
    """What wakes each call that waits for room."""


_calls_by_run: dict[int, _Calls] = {}
_counting = forks.lock()  # Nested runs and jobs share budgets from other threads.


def _calls_under(scoped: ScopedBudget) -> _Calls:
    run = scoped.run
    with _counting:
        if id(run) not in _calls_by_run:
            _calls_by_run[id(run)] = _Calls()
            weakref.finalize(run, _calls_by_run.pop, id(run))
        return _calls_by_run[id(run)]


def budget_stop(turn: Turn) -> Stopped | None:
    """The stop for a turn, if a budget that covers it has refused a call anywhere in its team."""
    for scoped in turn.budgets:
        if reached := _calls_under(scoped).reached.get(scoped.scope):
            agent, why = reached
            is_named = agent == turn.definition.name or scoped.explain
            depth = len(scoped.scope) if scoped.run is turn.journal.run else 0
            return Stopped("budget", why if is_named else f"for {agent}, {why}", depth)
    return None


class Reservation:
    """One call's share of its budgets, from before it is made until its outcome is recorded.

    A call waits only for calls that are in flight, or that wait for the day of an agent whose
    name sorts later. So waits never form a cycle.
    """

    def __init__(self, turn: Turn, address: Path) -> None:
        self.expected = Spend()
        self.used = Spend()
        """What `release` counts. It is nothing until the call is made."""
        self._turn = turn
        self._address = address
        self._held = AsyncExitStack()

    async def acquire(self, estimate_call: Callable[[], Awaitable[Estimate]]) -> None:
        """Wait until every budget has room for the call, and count it. Raises Stopped if not."""
        journal = self._turn.journal
        estimate = await estimate_call()
        while not self._try_to_enter(estimate):
            await journal.unless_stopped(self._address, partial(self._wait, estimate))
            estimate = await estimate_call()  # The replies that came meanwhile improve it.
        for scoped in self._daily_budgets():
            reserve = partial(self._reserve_day, scoped, estimate)
            self._refuse(scoped, await journal.unless_stopped(self._address, reserve))

    async def release(self) -> None:
        """Replace the estimate with what was used, and let waiting calls go on."""
        with _counting:
            self._leave()
        await self._held.aclose()

    def _try_to_enter(self, estimate: Estimate) -> bool:
        with _counting:
            if self._obstacle(estimate):
                return False
            for scoped in self._turn.budgets:
                self._refuse(scoped, _excess(scoped, estimate))
            self._enter(estimate.expected)
            return True

    def _daily_budgets(self) -> list[ScopedBudget]:
        """One for each day to count, though an agent's tool may have asked that same agent."""
        daily = (each for each in self._turn.budgets[::-1] if each.budget.is_daily)
        by_day = {(each.agent, str(self._days_of(each).store)): each for each in daily}
        return [by_day[day] for day in sorted(by_day)]

    def _days_of(self, scoped: ScopedBudget) -> Days:
        return scoped.days or self._turn.effects.days

    def _obstacle(self, estimate: Estimate) -> _Calls | None:
        """The calls in flight that leave no room for this one, if any do."""
        for scoped in self._turn.budgets:
            calls = _calls_under(scoped)
            if not (calls.in_flight and scoped.waits):
                continue
            in_run, in_session = scoped.spent()
            size = estimate.expected, larger(estimate.margin, calls.overrun)
            in_scope = sum(scoped.scope in scopes for scopes in calls.in_flight.values())
            if must_wait(scoped.budget, "run", in_run, in_scope, *size):
                return calls
            if must_wait(scoped.budget, "session", in_session, len(calls.in_flight), *size):
                return calls
        return None

    async def _wait(self, estimate: Estimate) -> None:
        while True:
            with _counting:
                if not (calls := self._obstacle(estimate)):
                    return
                ended = asyncio.Event()
                calls.waiting.append(partial(call_on, asyncio.get_running_loop(), ended.set))
            await ended.wait()

    def _refuse(self, scoped: ScopedBudget, excess: str | None) -> None:
        if excess:
            _calls_under(scoped).reached.setdefault(scoped.scope, (scoped.agent, excess))
        if stop := budget_stop(self._turn):
            raise stop

    def _enter(self, expected: Spend) -> None:
        self.expected = expected
        self._turn.journal.run.under_way[self._address] = lambda: expected
        for scoped in self._turn.budgets:
            _calls_under(scoped).in_flight.setdefault(self, []).append(scoped.scope)

    def _leave(self) -> None:
        self._turn.journal.run.under_way.pop(self._address, None)
        for calls in map(_calls_under, self._turn.budgets):
            if calls.in_flight.pop(self, None):
                calls.overrun = larger(calls.overrun, self._difference)
                while calls.waiting:
                    calls.waiting.pop(0)()

    async def _reserve_day(self, scoped: ScopedBudget, estimate: Estimate) -> str | None:
        days = self._days_of(scoped)
        call, excess = await days.reserve(
            scoped.agent, scoped.budget, estimate.expected, estimate.margin
        )
        if not excess:
            self._held.push_async_callback(lambda: days.correct(call, self._difference))
        return excess

    @property
    def _difference(self) -> Spend:
        return self.used.plus(self.expected, -1)


def _excess(scoped: ScopedBudget, estimate: Estimate) -> str | None:
    """Say which limit of the run or the session the call would pass, if any."""
    budget, (in_run, in_session) = scoped.budget, scoped.spent()
    # One long answer must not keep every later run from starting.
    wanted = estimate.expected if in_run.steps else estimate.first
    if scoped.explain and (measure := budget.exceeded("run", in_run.plus(wanted))):
        return scoped.explain(measure)
    of_run = budget.excess("run", in_run, wanted)
    return of_run or budget.excess("session", in_session, estimate.expected)
