"""What each agent with a daily budget has spent of its day, kept as a stream."""

from collections.abc import Callable
from dataclasses import dataclass, field

from legate.application.context import AppContext
from legate.domain.events import DomainEvent
from legate.domain.limits import Budget, Spend
from legate.domain.system_events import SpendAdded
from legate.store.rows import to_datetime
from legate.store.stream import Stream, now

_CACHED_DAYS = 256


@dataclass
class _Day:
    spent: Spend = field(default_factory=Spend)

    def evolve(self, event: DomainEvent) -> None:
        if isinstance(event, SpendAdded):
            self.spent = self.spent.plus(event.spend)


class DailyBudgetLedger:
    """Counts a call before it is made, so that runs in many processes share one limit."""

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx
        self._cache: dict[str, Stream[_Day]] = {}

    async def reserve(self, agent: str, budget: Budget, expected: Spend) -> tuple[str, str | None]:
        day = f"{agent}/{to_datetime(now()).date()}"
        return day, await self._add(
            day, expected, lambda so_far: budget.excess("day", so_far, expected)
        )

    async def correct(self, day: str, difference: Spend) -> None:
        await self._add(day, difference, lambda _: None)

    async def _add(
        self, day: str, spend: Spend, excess: Callable[[Spend], str | None]
    ) -> str | None:
        refusal = None

        def decide(so_far: _Day) -> list[DomainEvent]:
            nonlocal refusal
            refusal = excess(so_far.spent)
            return [] if refusal else [SpendAdded(name=day, spend=spend)]

        async with self._ctx.log.locks.hold(("day", day)):
            stream = self._cache.pop(day, None) or Stream(self._ctx.log, "spend", day, _Day())
            stream.refresh()
            await self._ctx.execute(stream, decide, sync=False)
            if len(self._cache) >= _CACHED_DAYS:
                self._cache.clear()
            if stream.version:
                self._cache[day] = stream
        return refusal
