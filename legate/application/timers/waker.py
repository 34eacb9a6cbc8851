"""Fire the timers that are due: append what each calls for, and name the session to advance."""

import logging
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial

from legate.application.actors import acting_as
from legate.application.binding.cache import ActiveAgentCache
from legate.application.binding.lookup import check_serves
from legate.application.context import AppContext
from legate.application.repositories.sessions import open_session, read_session
from legate.application.results import new_request
from legate.application.runs.runner import Runner
from legate.application.timers.schedules import open_schedule
from legate.domain.errors import LegateError
from legate.domain.events import DomainEvent
from legate.domain.schedules import STILL_GOING, Schedule
from legate.domain.session import commands, decisions
from legate.domain.session.aggregate import Session
from legate.projections import timers
from legate.projections.records import Timer

_AT_ONCE = 100
_FIRST_RETRY_S, _LAST_RETRY_S = 10, 300

_logger = logging.getLogger("legate")


class Waker:
    """Any number may work on one store, as a timer's command has an effect only once."""

    def __init__(self, runner: Runner, agents: ActiveAgentCache) -> None:
        self._runner = runner
        self._ctx = runner.ctx
        self._agents = agents
        self._tried: dict[tuple[str, datetime], tuple[float, float]] = {}
        """For each timer that was tried here: when to try it again, and how long that wait is."""
        self._review_at = 0.0
        self._quiet: tuple[int, datetime | None] = (-1, None)
        """While the log is at this position, nothing falls due before this time, if ever."""

    def next_due(self) -> list[Timer]:
        """The timers that a server is to fire now. It blocks on SQL.

        Those that were fired or tried before, and are still there, are looked at ever more rarely.
        """
        now, clock = datetime.now(UTC), time.monotonic()
        name, position = self._ctx.settings.app_name, self._ctx.log.position()
        quiet_at, until = self._quiet
        if position == quiet_at and clock < self._review_at and not (until and until <= now):
            return []
        if is_review := clock >= self._review_at:
            self._review_at = clock + _FIRST_RETRY_S
            found = due_by(self._ctx, now)
            self._tried = {key: self._tried[key] for key in map(_key, found) if key in self._tried}
        else:
            limit = _AT_ONCE + len(self._tried)
            found = self._ctx.queries.read(timers.due, name, now, False, limit)
        ready = [each for each in found if self._tried.get(_key(each), (0, 0))[0] <= clock]
        for each in (due := ready if is_review else ready[:_AT_ONCE]):
            wait = min(2 * self._tried.get(_key(each), (0, 0))[1] or _FIRST_RETRY_S, _LAST_RETRY_S)
            self._tried[_key(each)] = clock + wait, wait
        if not due:
            self._quiet = position, self._ctx.queries.read(timers.next_after, name, now)
        return due

    async def fire_all(self, due: Sequence[Timer], attend: Callable[[str], None]) -> None:
        for timer in due:
            if session_id := await self.fire(timer):
                attend(session_id)

    async def fire(self, timer: Timer) -> str | None:
        """Return the session that has work now, if any. A failure is only logged."""
        try:
            if timer.kind == "schedule":
                with acting_as(f"schedule:{timer.name}"):
                    return await self._tick(timer)
            with acting_as("timer"):
                return await self._end_waits(timer)
        except Exception as error:  # One timer must not hold up the rest.
            what = "schedule" if timer.kind == "schedule" else "session"
            why, is_bug = self._ctx.masker()(str(error)), not isinstance(error, LegateError)
            _logger.warning("%s %r is due, but %s", what, timer.name, why, exc_info=is_bug)
            return None

    async def _end_waits(self, timer: Timer) -> str | None:
        stream = open_session(self._ctx.log, timer.name)
        ended = await self._ctx.execute(stream, partial(decisions.expire, now=datetime.now(UTC)))
        if not (ended or timer.fired):  # Whoever came first goes on with it.
            return None
        return (await self._runner.leader_of(timer.name))[0]

    async def _tick(self, timer: Timer) -> str | None:
        """The tick and its queued message are one commit."""
        ctx, now = self._ctx, datetime.now(UTC)
        stream = open_schedule(ctx.log, timer.name)
        if not (added := stream.aggregate.active) or stream.aggregate.next_at != timer.due_at:
            return None
        if previous := self._still_going(stream.aggregate):
            if await ctx.execute(stream, lambda schedule: schedule.skip(now, STILL_GOING)):
                _logger.warning("schedule %r skips a tick: %s", timer.name, STILL_GOING)
            return previous if read_session(ctx.log, previous).queue else None
        request = new_request(added.input, None)
        session = open_session(ctx.log, request.session_id)
        async with self._agents.using(added.agent) as active:
            active.check(request)
            check_serves(ctx, active.agent_spec, session.aggregate, None)
            team, by = active.team.blueprint, f"schedule:{timer.name}"

        def tick(schedule: Schedule) -> list[DomainEvent]:
            return schedule.tick(timer.due_at, now, session.id) if schedule.active == added else []

        def enqueue(new: Session) -> list[DomainEvent]:
            is_taken = tick(stream.aggregate)
            return is_taken and commands.enqueue(new, request, team, added.app_name, by, False)

        ticked = await ctx.execute(stream, tick, along=[(session, enqueue)])
        return request.session_id if ticked else None

    def _still_going(self, schedule: Schedule) -> str | None:
        """The session of the latest tick, if its run is queued or under way."""
        log = self._ctx.log
        if not (schedule.ticked and (name := log.recorder.name_of(schedule.ticked.stream))):
            return None
        is_going = log.locks.is_held(name.name) or _is_queued(read_session(log, name.name))
        return name.name if is_going else None


def due_by(ctx: AppContext, moment: datetime) -> list[Timer]:
    """All that should have happened by then, oldest first. It blocks on SQL."""
    name = ctx.settings.app_name
    found = (ctx.queries.read(timers.due, name, moment, fired) for fired in (False, True))
    return sorted((each for some in found for each in some), key=lambda each: each.due_at)


def _is_queued(session: Session) -> bool:
    return bool(session.queue and not (session.run or session.holds))


def _key(timer: Timer) -> tuple[str, datetime]:
    return timer.name, timer.due_at
