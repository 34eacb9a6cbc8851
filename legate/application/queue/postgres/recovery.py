"""Find work in the log that has no job, as after a crash, and add one."""

import asyncio
import time
from typing import NamedTuple

from legate.application.context import AppContext
from legate.application.queue.postgres.jobs import JobQueue

_LONGEST_WAIT_S = 300


class _Try(NamedTuple):
    """The back-off of a session, which lasts while it has the same number of `events`."""

    events: int
    until: float
    wait: float


class Sweeper:
    def __init__(self, ctx: AppContext, queue: JobQueue) -> None:
        self.interval = ctx.settings.lease_seconds / 10
        self._ctx = ctx
        self._queue = queue
        self._unattended: set[int | None] = set()
        self._tried: dict[str, _Try] = {}

    async def sweep(self) -> None:
        jobs = await self._queue.jobs()
        taken = [job for job in jobs if job.status == "doing"]
        running = await asyncio.to_thread(self._held, [job.lock or "" for job in taken])
        # A job is taken a moment before its session is, so once says nothing.
        unattended = {job.id: job for job in taken if job.lock not in running}
        for id in unattended.keys() & self._unattended:
            await self._queue.redeliver(unattended[id])
        self._unattended = set(unattended)
        for stream_id in await asyncio.to_thread(self._forgotten, {job.lock for job in jobs}):
            await self._queue.add(stream_id)

    def forget(self) -> None:
        self._tried = {}

    def _held(self, stream_ids: list[str]) -> set[str]:
        log = self._ctx.log
        names = log.recorder.names("stream_id = ANY (?)", stream_ids) if stream_ids else []
        held = log.locks.held([name.name for name in names])
        return {name.stream_id for name in names if name.name in held}

    def _forgotten(self, with_jobs: set[str | None]) -> list[str]:
        """Sessions with work and no job. It backs off, as some can never go on."""
        rows = self._ctx.queries.to_drain(self._ctx.settings.app_name, recovering=True)
        held, now, due = self._ctx.log.locks.held([row.id for row in rows]), time.monotonic(), []
        held |= {id for _, id in self._ctx.log.locks.held([("job", row.id) for row in rows])}
        self._tried = {r.stream_id: last for r in rows if (last := self._tried.get(r.stream_id))}
        for row in (row for row in rows if row.id not in held and row.stream_id not in with_jobs):
            last = self._tried.get(row.stream_id)
            if not last or last.events != row.events:
                last = _Try(row.events, now, self.interval)
            if last.until <= now:
                wait = min(2 * last.wait, _LONGEST_WAIT_S)
                self._tried[row.stream_id] = _Try(row.events, now + wait, wait)
                due.append(row.stream_id)
        return due
