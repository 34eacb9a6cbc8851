"""Commands and queries on schedules."""

import asyncio
import builtins
from datetime import UTC, datetime

from legate.application.arguments import type_checked
from legate.application.binding.team import spec_named
from legate.application.context import AppContext
from legate.application.results import new_request
from legate.application.sync import blocking, threaded
from legate.domain.schedules import Schedule, ScheduleAdded, next_tick
from legate.domain.validation import check_name
from legate.domain.values import Frozen, canonical
from legate.store.log import Log
from legate.store.stream import Stream


class ScheduleRow(Frozen):
    """`last_session` has the latest run. `skipped` says why the latest tick had none, if so."""

    name: str
    agent: str
    cron: str
    timezone: str
    input: str
    next_at: datetime
    last_session: str | None
    skipped: str | None


@type_checked
class Schedules:
    """Cron schedules. Each tick starts a run in a new session."""

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx

    async def add_async(
        self, name: str, *, agent: str, cron: str, input: str, timezone: str = "UTC"
    ) -> ScheduleRow:
        """Send `input` to the agent at each tick of `cron`, on the clocks of `timezone`."""
        check_name("schedule", name)
        next_at = next_tick(cron, timezone, datetime.now(UTC))
        await asyncio.to_thread(spec_named, self._ctx, agent)
        stream = open_schedule(self._ctx.log, name)
        added = ScheduleAdded(
            name=name,
            app_name=self._ctx.settings.app_name,
            agent=agent,
            cron=" ".join(cron.split()),
            timezone=timezone,
            input=self._ctx.masker()(new_request(input, None).text),
            next_at=next_at,
        )
        await self._ctx.execute(stream, lambda schedule: schedule.add(added))
        return self._row(stream.aggregate)

    async def remove_async(self, name: str) -> None:
        """End a schedule. The runs that it has started go on."""
        names = [each.name for each in await asyncio.to_thread(self.list)]
        stream = open_schedule(self._ctx.log, name)
        await self._ctx.execute(stream, lambda schedule: schedule.remove(name, names))

    def list(self) -> builtins.list[ScheduleRow]:
        """Return the schedules in order of name."""
        log = self._ctx.log
        found = (open_schedule(log, each.name).aggregate for each in log.names("schedule"))
        return [self._row(each) for each in found if each.active]

    add = blocking(add_async)
    remove = blocking(remove_async)
    list_async = threaded(list)

    def _row(self, schedule: Schedule) -> ScheduleRow:
        assert schedule.active
        assert schedule.next_at
        last = self._ctx.log.recorder.name_of(schedule.ticked.stream) if schedule.ticked else None
        return ScheduleRow(
            **schedule.active.model_dump(exclude={"app_name", "next_at"}),
            next_at=schedule.next_at,
            last_session=last.name if last else None,
            skipped=schedule.skipped.reason if schedule.skipped else None,
        )


def open_schedule(log: Log, name: str) -> Stream[Schedule]:
    return Stream(log, "schedule", canonical(name), Schedule())
