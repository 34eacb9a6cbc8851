"""Let a program that runs an agent also wake what is overdue, as no server has."""

import asyncio
import contextvars
import inspect
import logging
import time
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from typing import TYPE_CHECKING

from legate.application.binding.lookup import program_specs, specs_named
from legate.application.binding.overrides import has_overrides
from legate.application.context import AppContext
from legate.application.definitions.registry import has_server
from legate.application.repositories.sessions import read_outline
from legate.application.runs.pool import current_pool
from legate.application.runs.runner import Runner
from legate.application.runs.triggers import Ask, Trigger
from legate.application.sync import background_loop
from legate.domain.errors import LegateError
from legate.domain.schedules import ScheduleAdded
from legate.domain.session.events import PendingOpened
from legate.tools.builtin import BUILT_IN

if TYPE_CHECKING:
    from legate.projections.records import Timer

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
    """It works beside the caller, as a background job does, and sees none of its context.

    No one has asked for it, so it leaves other programs' agents, whose providers may differ from
    this one's, and does nothing while an override would give a real run a test's parts.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._ctx = runner.ctx
        self._next_at = 0.0
        self._asked: set[str] = set()

    def __call__(self, own_session: str, trigger: Trigger) -> None:
        """Begin, unless it has lately. The caller sees to its own session."""
        if isinstance(trigger, Ask):
            self._asked.add(trigger.agent.name)
        settings = self._ctx.settings
        if time.monotonic() < self._next_at or not settings.catch_up or has_overrides():
            return
        if current_pool() or has_server(settings.database):
            return
        self._next_at = time.monotonic() + _EVERY_S
        if asyncio.get_running_loop() is background_loop() or not _has_async_code(self._ctx):
            work = self._work(own_session, datetime.now(UTC) - _GRACE)
            contextvars.Context().run(self._runner.jobs.start_chore, work)

    async def _work(self, own_session: str, by: datetime) -> None:
        try:
            if not await asyncio.to_thread(_may_be_due, self._ctx, by):
                return
            from legate.application.timers.service import wake

            due = await asyncio.to_thread(self._due, own_session, by)
            end = time.monotonic() + _BEGINS_FOR_S
            await wake(self._runner, due, lambda: time.monotonic() < end and not has_overrides())
        except LegateError as error:
            _logger.warning("what is due cannot be woken: %s", error)

    def _due(self, own_session: str, by: datetime) -> "list[Timer]":
        """The overdue timers of the agents that this program has or runs. It blocks on SQL."""
        from legate.application.timers.waker import due_by

        end = time.monotonic() + _BEGINS_FOR_S  # A long backlog must not hold up the exit.
        due = takewhile(lambda _: time.monotonic() < end, due_by(self._ctx, by))
        others = (each for each in due if own_session not in (each.name, each.root))
        return [each for each in others if self._is_own(_agent_of(self._ctx, each))]

    def _is_own(self, agent: str | None) -> bool:
        return agent is not None and (agent in self._asked or bool(specs_named(self._ctx, agent)))


def _agent_of(ctx: AppContext, timer: "Timer") -> str | None:
    """The agent of a timer's schedule or topmost session, unless that is gone."""
    from legate.application.timers.schedules import open_schedule

    if timer.kind == "schedule":
        added = open_schedule(ctx.log, timer.name).aggregate.active
        return added.agent if added else None
    started = read_outline(ctx.log, timer.root or timer.name).started
    return started.agent if started else None


def _may_be_due(ctx: AppContext, by: datetime) -> bool:
    """Plain SQL, since most programs have nothing due, and need never load the read models."""
    recorder, when = ctx.log.recorder, (ctx.settings.app_name, int(by.timestamp() * 1e6))
    return bool(
        any(recorder.query(_IS_DUE, fired, *when) for fired in (False, True))
        or recorder.query(_IS_UNPROJECTED, PendingOpened.topic, ScheduleAdded.topic)
    )


def _has_async_code(ctx: AppContext) -> bool:
    """Such code may use what belongs to the program's own loop, which can end at any time."""
    for spec in program_specs(ctx):
        tools = [each for each in spec.tools.values() if each not in BUILT_IN.values()]
        code = [spec.deps, *spec.callbacks.values()]
        code += [part for each in tools for part in (each.run, each.approval) if callable(part)]
        for function in map(inspect.unwrap, filter(None, code)):
            if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
                return True
    return False
