"""What each agent with a daily budget has spent of its day, kept as a stream."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from legate.application.context import AppContext
from legate.application.repositories.sessions import open_session
from legate.domain.events import DomainEvent
from legate.domain.limits import Budget, Spend
from legate.domain.session.aggregate import Session
from legate.domain.system_events import SpendAdded
from legate.runtime.budgets import larger, must_wait
from legate.runtime.environment import ScopedBudget
from legate.runtime.job_budgets import recorded_budgets
from legate.store.rows import to_datetime
from legate.store.stream import Stream, now

_CACHED_DAYS = 256
_POLL_S = 0.02


@dataclass
class _Day:
    spent: Spend = field(default_factory=Spend)
    overrun: Spend = field(default_factory=Spend)
    """The most by which a call has passed its estimate."""
    calls: int = 0
    in_flight: set[int] = field(default_factory=set)
    """The numbers of the calls that are not known to have ended."""

    def evolve(self, event: DomainEvent) -> None:
        if not isinstance(event, SpendAdded):
            return
        self.spent = self.spent.plus(event.spend)
        if event.spend.steps > 0:
            self.calls += 1
            self.in_flight.add(self.calls)
        else:
            self.overrun = larger(self.overrun, event.spend)

    def is_crowded(self, budget: Budget, expected: Spend, margin: Spend) -> bool:
        margin = larger(margin, self.overrun)
        return must_wait(budget, "day", self.spent, len(self.in_flight), expected, margin)


class DailyBudgetLedger:
    """Counts a call before it is made, so that runs in many processes share one limit.

    A call holds a lock while it is in flight, so no one waits for a call whose process has died.
    """

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx
        self._cache: dict[str, Stream[_Day]] = {}
        self._reserved: dict[str, tuple[str, AsyncExitStack]] = {}

    @property
    def store(self) -> object:
        return self._ctx.settings.database

    async def reserve(
        self, agent: str, budget: Budget, expected: Spend, margin: Spend
    ) -> tuple[str, str | None]:
        """Wait for room, and count a call. Returns its name, or else the limit it would pass."""
        # Only the first in line polls, and no later call overtakes it.
        async with self._ctx.log.locks.hold(("line for a day", agent)):
            while True:
                day = f"{agent}/{to_datetime(now()).date()}"
                async with self._open(day) as stream:
                    so_far = stream.aggregate
                    if so_far.is_crowded(budget, expected, margin):
                        self._forget_ended(day, so_far)
                    if not so_far.is_crowded(budget, expected, margin):
                        if excess := budget.excess("day", so_far.spent, expected):
                            return "", excess
                        return await self._begin(day, stream, expected), None
                await asyncio.sleep(_POLL_S)

    async def correct(self, call: str, difference: Spend) -> None:
        """End a reserved call, which used this much more than was expected."""
        day, lock = self._reserved.pop(call)
        async with lock, self._open(day) as stream:
            await self._add(day, stream, difference)

    async def _begin(self, day: str, stream: Stream[_Day], expected: Spend) -> str:
        call = f"{day}/{stream.aggregate.calls + 1}"
        async with AsyncExitStack() as lock:
            await lock.enter_async_context(self._ctx.log.locks.hold(("call", call)))
            await self._add(day, stream, expected)
            self._reserved[call] = day, lock.pop_all()
        return call

    def _forget_ended(self, day: str, so_far: _Day) -> None:
        numbers = {("call", f"{day}/{number}"): number for number in so_far.in_flight}
        so_far.in_flight = {numbers[name] for name in self._ctx.log.locks.held(numbers)}

    async def _add(self, day: str, stream: Stream[_Day], spend: Spend) -> None:
        await self._ctx.execute(stream, lambda _: [SpendAdded(name=day, spend=spend)], sync=False)

    @asynccontextmanager
    async def _open(self, day: str) -> AsyncIterator[Stream[_Day]]:
        """Lock a day's stream, and bring it up to date."""
        async with self._ctx.log.locks.hold(("day", day)):
            stream = self._cache.pop(day, None) or Stream(self._ctx.log, "spend", day, _Day())
            stream.refresh()
            yield stream
            if len(self._cache) >= _CACHED_DAYS:
                self._cache.clear()
            if stream.version:
                self._cache[day] = stream


async def refund_days(ctx: AppContext) -> None:
    """Set what every agent has spent of its days back to nothing."""

    def refund(name: str, day: _Day) -> list[SpendAdded]:
        return [SpendAdded(name=name, spend=Spend().plus(day.spent, -1))] if day.spent.steps else []

    for each in ctx.log.names("spend"):
        await ctx.execute(Stream(ctx.log, "spend", each.name, _Day()), partial(refund, each.name))


async def resumed_job_budgets(ctx: AppContext, session: Session) -> list[ScopedBudget]:
    """The budgets of a job that has lost its caller's run. Any other session has none."""
    if not session.require_open_run().started.above.budgets:
        return []
    beside = await asyncio.to_thread(ctx.queries.alongside, session.name)
    return recorded_budgets(session, [open_session(ctx.log, id).aggregate for id in beside])
