"""The queue backend for PostgreSQL, where whichever worker is free runs a message.

The job queue and the relay live on the background loop, and the runs on the pool's.
"""

import asyncio
import logging
import time
from concurrent.futures import Future
from contextlib import suppress

from legate.application.binding.cache import ActiveAgentCache
from legate.application.periodic import repeat
from legate.application.queue.notifications import Mark
from legate.application.queue.postgres.jobs import JobQueue
from legate.application.queue.postgres.recovery import Sweeper
from legate.application.queue.postgres.text_relay import Relay
from legate.application.queue.worker import Worker
from legate.application.repositories.sessions import find_session
from legate.application.results import ExactId, Result, Ticket
from legate.application.runs.pool import RunPool
from legate.application.runs.runner import Runner
from legate.application.runs.status import run_status
from legate.application.sync import in_background
from legate.domain.errors import StoreError
from legate.domain.session.events import RunFinished, RunResumed, RunStarted, RunSuspended
from legate.store.postgres.recorder import PostgresRecorder
from legate.store.recorder import StaleKey, StreamRef, Superseded
from legate.threads import call_on

_POLL_S = 1
_TURNS = [kind.topic for kind in (RunStarted, RunResumed, RunSuspended, RunFinished)]

_logger = logging.getLogger("legate")


class PostgresQueue:
    """This process `works` on jobs, `serves` clients who wait for them, or both."""

    def __init__(
        self, runner: Runner, pool: RunPool, agents: ActiveAgentCache, *, works: bool, serves: bool
    ) -> None:
        self._ctx = ctx = runner.ctx
        recorder = ctx.log.recorder
        assert isinstance(recorder, PostgresRecorder)
        self.works, self._serves = works, serves
        self.events = Relay(recorder)
        self.failure: StoreError | None = None
        self._pool = pool
        self._worker = Worker(runner, pool, agents, self.events, shared=True)
        self._jobs = JobQueue(recorder.server, ctx.settings.app_name)
        self._sweeper = Sweeper(ctx, self._jobs)
        self._adding: dict[Future[None], str] = {}
        self._resumed_at: dict[Ticket, int] = {}
        self._life: Future[None] | None = None
        self._waiting = 0
        self._warned = False
        self._taking_jobs: asyncio.Task[None] | None = None
        runner.jobs.hand_over = self._add_job

    @property
    def room(self) -> int:
        return self._ctx.settings.max_backlog - self._waiting

    def wake(self, ticket: Ticket) -> None:
        self._waiting += 1
        self._add_job(ticket.session_id)

    async def resume(self, ticket: Ticket) -> None:
        self._resumed_at[ticket] = self._last_turn(self._name(ticket))[0]
        self._add_job(ticket.session_id)

    def attend(self, session_id: str) -> None:
        self._add_job(session_id)

    def withdraw(self, ticket: Ticket) -> None:
        self._add_job(ticket.session_id)

    async def result(self, ticket: Ticket) -> Result | None:
        return await asyncio.wrap_future(in_background(self._result(ticket)))

    def sweep(self) -> None:
        if not self._life:
            self._life = in_background(self._live())
            self._ctx.on_close(self._life.cancel)
        self._ctx.projector.catch_up()
        self._waiting = self._ctx.queries.queue_depth()

    def look_again(self) -> None:
        self._sweeper.forget()

    async def stop(self) -> None:
        stopping = in_background(self._stop_taking_jobs())
        await asyncio.gather(*map(asyncio.wrap_future, [stopping, *self._adding.copy()]))

    async def _live(self) -> None:
        sweeping = asyncio.create_task(
            repeat("the sweep for lost work fails", self._sweep, self._sweeper.interval)
        )
        try:
            await self.events.run(hear=self._serves)
        finally:
            sweeping.cancel()
            await self._stop_taking_jobs()
            await self._jobs.close()

    async def _sweep(self) -> None:
        if not self.works or self._pool.closing or self._pool.abandoned:
            return await self._stop_taking_jobs()
        if not (self._taking_jobs or self.failure):
            work = self._jobs.work(self._attend, self._ctx.settings.max_runs)
            self._taking_jobs = asyncio.create_task(work)
        try:
            await asyncio.to_thread(self._ctx.log.check_key)
            await asyncio.to_thread(self._ctx.log.recorder.check_unchanged)
        except (StaleKey, Superseded) as error:  # It would take jobs only to fail them.
            self.failure = error
            await self._stop_taking_jobs()
            raise
        return await self._sweeper.sweep()

    async def _attend(self, stream_id: str) -> None:
        """Do a job. If it is given up, its run goes on under the session's lease."""

        async def drain(session_id: str) -> None:
            await asyncio.wait([self._worker.wake(session_id)])

        if name := self._ctx.log.recorder.name_of(stream_id):
            await self._pool.call(drain(name.name))

    async def _stop_taking_jobs(self) -> None:
        task, self._taking_jobs = self._taking_jobs, None
        if task:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    def _add_job(self, session_id: str) -> None:
        """The work is in the log already, so no client waits for this, or hears if it fails."""

        async def add() -> None:
            try:
                if name := self._ctx.log.find("session", session_id):
                    await self._jobs.add(name.stream_id)
            except StoreError as error:
                _logger.warning("%s; a worker's sweep will find the work", error)

        self._adding[adding := in_background(add())] = session_id
        adding.add_done_callback(self._adding.pop)

    async def _result(self, ticket: Ticket) -> Result | None:
        name, ended, loop = self._name(ticket), asyncio.Event(), asyncio.get_running_loop()
        resumed_at, attended = self._resumed_at.pop(ticket, None), time.monotonic()

        def hear(run_id: str, item: Mark | str) -> None:
            if isinstance(item, Mark) and item.ends_run:
                call_on(loop, ended.set)

        with self.events.listening(ticket.session_id, hear):
            while True:
                ended.clear()
                is_busy, (seq, topic) = await self._is_busy(name), self._last_turn(name)
                if not (is_busy and seq == resumed_at):
                    found = await asyncio.to_thread(run_status, self._ctx, name, ticket.run_id)
                    if isinstance(found, Result):
                        return found
                attended = time.monotonic() if is_busy else attended
                is_stuck = time.monotonic() - attended > self._ctx.settings.lease_seconds
                if self._pool.closing or is_stuck or (topic == RunSuspended.topic and not is_busy):
                    return None
                with suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), _POLL_S)

    async def _is_busy(self, name: StreamRef) -> bool:
        """True if some process has the session, or will take it."""
        with suppress(StoreError):
            if name.name in self._adding.copy().values() or await self._jobs.jobs(name.stream_id):
                if self.works or await self._jobs.has_workers():
                    return True
                if not self._warned:
                    _logger.warning("messages wait, and no worker is alive; run `legate worker`")
                self._warned = True
            return self._ctx.log.locks.is_held(name.name)
        return True

    def _name(self, ticket: Ticket) -> StreamRef:
        return find_session(self._ctx.log, ExactId(ticket.session_id))

    def _last_turn(self, name: StreamRef) -> tuple[int, str]:
        """The seq and topic of the latest start, resumption, suspension or end of a run."""
        return self._ctx.log.recorder.latest(name.stream_id, _TURNS) or (0, "")
