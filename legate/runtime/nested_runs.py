"""Runs that a tool, an approval rule, a callback or a planner starts. They share its budgets."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from legate.domain.errors import ConfigurationError
from legate.domain.limits import Spend
from legate.domain.messages import total_of
from legate.domain.session.events import Path
from legate.domain.session.run import Run
from legate.runtime.budgets import budget_stop
from legate.runtime.environment import ScopedBudget
from legate.runtime.journal import Stopped
from legate.runtime.turn import Turn
from legate.threads import blocks_loop

_current: ContextVar[Meter | None] = ContextVar("legate.meter", default=None)


class _Counted(NamedTuple):
    """A nested run, and what it had used before, as one that is resumed has."""

    run: Run
    spent: Spend
    usages: int


class Meter:
    """What the runs nested in one call have spent. They may be on any thread, and in any store."""

    def __init__(self, turn: Turn, address: Path) -> None:
        # A task that the call starts, such as an MCP connection's, keeps this in its context.
        self._turn: Turn = weakref.proxy(turn)
        self._address = address
        earlier = turn.journal.run.under_way.get(address)  # As when the call waited for a consent.
        self._runs: dict[str, _Counted] = earlier._runs if isinstance(earlier, Meter) else {}

    def __call__(self) -> Spend:
        runs = self._runs.copy().values()
        return reduce(Spend.plus, (each.run.spent().plus(each.spent, -1) for each in runs), Spend())

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Count the runs that the code within starts."""
        own, blocked = _current.set(self), blocks_loop.set(False)
        try:
            yield
        finally:
            _current.reset(own)
            blocks_loop.reset(blocked)

    def budgets(self) -> Sequence[ScopedBudget]:
        """The budgets for a run that starts now. Raises if it could deadlock on one."""
        budgets, blocks = self._turn.budgets, blocks_loop.get()
        if blocks and (daily := next((each for each in budgets if each.budget.is_daily), None)):
            raise ConfigurationError(
                f"a blocking call in async code cannot share the daily budget of {daily.agent}; "
                "use `await agent.ask_async(…)`, or a function that is not async"
            )
        days = self._turn.effects.days
        return [replace(b, days=b.days or days, waits=b.waits and not blocks) for b in budgets]

    def add(self, run: Run) -> None:
        first = self._runs.get(run.id) or _Counted(run, run.spent(), len(run.usages))
        self._runs[run.id] = first._replace(run=run)
        self._turn.journal.run.under_way[self._address] = self

    def used(self) -> dict[str, Any]:
        """The fields in which the call's outcome records what was spent."""
        if not (runs := self._runs.copy().values()):
            return {}
        usages = (usage for each in runs for usage in each.run.usages[each.usages :])
        return {"spent": self(), "usage": total_of(usages)}

    def has_unreported_writes(self) -> bool:
        """True if a nested run may have written, and gave no answer."""
        runs = (each.run for each in self._runs.copy().values())
        unanswered = (run for run in runs if not run.finished or run.finished.status != "success")
        return any(run.may_have_written() for run in unanswered)

    def stop(self) -> Stopped | None:
        """The stop for the caller, if it has nested runs and one of its budgets is reached."""
        return budget_stop(self._turn) if self._runs else None


def current_meter() -> Meter | None:
    """The meter of the call whose code this is. A task that outlives the call's run has none."""
    with suppress(ReferenceError):
        if (meter := _current.get()) and not meter._turn.journal.run.finished:
            return meter
    return None


def leave_meter() -> None:
    """Begin a run's own task. Its linked sessions and jobs are counted through it."""
    _current.set(None)
