"""Let a program that runs an agent also wake what is overdue, as no server has."""

import asyncio
import contextvars
import inspect
import logging
import time
from datetime import UTC, datetime, timedelta

from legate.application.binding.lookup import program_specs
from legate.application.context import AppContext
from legate.application.definitions.registry import has_server
from legate.application.runs.pool import current_pool
from legate.application.runs.runner import Runner
from legate.application.sync import background_loop
from legate.domain.errors import LegateError
from legate.domain.schedules import ScheduleAdded
from legate.domain.session.events import PendingOpened
from legate.tools.builtin import BUILT_IN

_GRACE = timedelta(seconds=1)
"""A server would have fired a timer by then."""
_BEGINS_FOR_S = 2
_EVERY_S = 10

_IS_DUE = "SELECT 1 FROM timers WHERE fired = ? AND app_name = ? AND due_at <= ? LIMIT 1"
_IS_UNPROJECTED = (
    "SELECT 1 FROM stored_events WHERE rowid > (SELECT projected FROM projection_checkpoint) "
    "AND topic IN (?, ?) LIMIT 1"
)

_logger = logging.getLogger("legate")


class CatchUp:
    """It works beside the caller, as a background job does, and sees none of its context."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._ctx = runner.ctx
        self._next_at = 0.0

    def __call__(self, own_session: str) -> None:
        """Begin, unless it has lately. The caller sees to its own session."""
        settings = self._ctx.settings
        if time.monotonic() < self._next_at or not settings.catch_up:
            return
        if current_pool() or has_server(settings.database):
            return
        self._next_at = time.monotonic() + _EVERY_S
        if asyncio.get_running_loop() is background_loop() or not _has_async_tools(self._ctx):
            work = self._work(own_session, datetime.now(UTC) - _GRACE)
            contextvars.Context().run(self._runner.jobs.start_chore, work)

    async def _work(self, own_session: str, by: datetime) -> None:
        try:
            if not await asyncio.to_thread(_may_be_due, self._ctx, by):
                return
            from legate.application.timers.service import wake
            from legate.application.timers.waker import due_by

            due = await asyncio.to_thread(due_by, self._ctx, by)
            others = [each for each in due if own_session not in (each.name, each.root)]
            await wake(self._runner, others, _BEGINS_FOR_S)
        except LegateError as error:
            _logger.warning("what is due cannot be woken: %s", error)


def _may_be_due(ctx: AppContext, by: datetime) -> bool:
    """Plain SQL, since most programs have nothing due, and need never load the read models."""
    recorder, when = ctx.log.recorder, (ctx.settings.app_name, int(by.timestamp() * 1e6))
    return bool(
        any(recorder.query(_IS_DUE, fired, *when) for fired in (False, True))
        or recorder.query(_IS_UNPROJECTED, PendingOpened.topic, ScheduleAdded.topic)
    )


def _has_async_tools(ctx: AppContext) -> bool:
    """Such a tool may use what belongs to the program's own loop, which can end at any time."""
    tools = (each for spec in program_specs(ctx) for each in spec.tools.values())
    own = (each for each in tools if each not in BUILT_IN.values())
    return any(inspect.iscoroutinefunction(each.run) for each in own)
