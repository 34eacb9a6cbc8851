"""What each agent with a daily budget has spent of its day, kept as a stream."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from legate.application.core import Core
from legate.domain.bookkeeping import SpendAdded
from legate.domain.events import DomainEvent
from legate.domain.limits import Budget, Spend
from legate.store.recorder import Conflict
from legate.store.stream import Stream

_CACHED_DAYS = 256


@dataclass
class _Day:
    spent: Spend = field(default_factory=Spend)

    def evolve(self, event: DomainEvent) -> None:
        if isinstance(event, SpendAdded):
            self.spent = self.spent.plus(event.spend)


class DailySpend:
    """A call is counted before it is made, so that runs in many processes share one limit."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._cache: dict[str, Stream[_Day]] = {}

    async def reserve(self, agent: str, budget: Budget, expected: Spend) -> tuple[str, str | None]:
        day = f"{agent}/{datetime.now(UTC).date()}"
        return day, await self._add(
            day, expected, lambda so_far: budget.excess("day", so_far, expected)
        )

    async def correct(self, day: str, difference: Spend) -> None:
        await self._add(day, difference, lambda _: None)

    async def _add(
        self, day: str, spend: Spend, excess: Callable[[Spend], str | None]
    ) -> str | None:
        log, actor_id = self._core.log, await self._core.actor_id()
        async with log.locks.hold(("day", day)):
            while True:
                stream = self._cache.pop(day, None) or Stream(log, "spend", day, _Day())
                stream.refresh()
                if not (refusal := excess(stream.aggregate.spent)):
                    stream.stage([SpendAdded(name=day, spend=spend)], actor_id)
                try:
                    await stream.commit()
                except Conflict:
                    continue
                if len(self._cache) >= _CACHED_DAYS:
                    self._cache.clear()
                if stream.version:
                    self._cache[day] = stream
                return refusal
