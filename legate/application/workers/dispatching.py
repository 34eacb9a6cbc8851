"""A dispatcher whose messages are run by whichever worker is free, perhaps itself."""

import asyncio
import logging
import time
from concurrent.futures import Future
from contextlib import suppress

from legate.application.audience import Mark, call_on
from legate.application.blocking import in_background
from legate.application.catalog import open_agent
from legate.application.chores import repeat
from legate.application.dispatching import Dispatcher
from legate.application.finding import ExactId, find_session
from legate.application.inbox import Ticket, standing
from legate.application.results import Result
from legate.application.running import Runner
from legate.application.workers.queue import JobQueue
from legate.application.workers.relay import Relay
from legate.application.workers.sweeping import Sweeper
from legate.domain.errors import StoreError
from legate.domain.events import RunFinished, RunResumed, RunStarted, RunSuspended
from legate.store.postgres.recorder import PostgresRecorder
from legate.store.recorder import Name, StaleKey

_POLL_S = 1
_TURNS = [kind.topic for kind in (RunStarted, RunResumed, RunSuspended, RunFinished)]

_logger = logging.getLogger("legate")


class SharedDispatcher(Dispatcher):
    """It `works` on jobs, `serves` clients who wait for them, or both."""

    def __init__(self, runner: Runner, *, works: bool, serves: bool) -> None:
        super().__init__(runner)
        recorder = runner.core.log.recorder
        assert isinstance(recorder, PostgresRecorder)
        self.works, self._serves = works, serves
        self.audience = self._relay = Relay(recorder)
        self._queue = JobQueue(recorder.server, runner.core.settings.app_name)
        self._warned = False
        self._sweeper = Sweeper(runner.core, self._queue)
        self._adding: dict[asyncio.Task[None], str] = {}
        self._resumed_at: dict[Ticket, int] = {}
        self._life: Future[None] | None = None
        self._working: dict[str, asyncio.Task[None]] = {}
        self._waiting = 0
        self.failure: StoreError | None = None
        runner.jobs.hand_over = self._wake

    def sweep(self) -> None:
        if not self._life:
            self._life = in_background(self._live())
            self._core.on_close(self._life.cancel)
        self._core.projector.catch_up()
        self._waiting = self._core.queries.queue_depth()

    def look_again(self) -> None:
        self._sweeper.forget()

    async def _live(self) -> None:
        if self.works:
            sweeping = repeat("the sweep for lost work fails", self._sweep, self._sweeper.interval)
            working = self._queue.work(self._attend, self._core.settings.max_runs)
            self._working = {
                "sweep": asyncio.create_task(sweeping),
                "jobs": asyncio.create_task(working),
            }
        try:
            await self._relay.run(hear=self._serves)
        finally:
            await self._stop_working()
            await self._queue.close()

    async def _sweep(self) -> None:
        try:
            await asyncio.to_thread(self._core.log.check_key)
        except StaleKey as error:  # It would take jobs only to fail them.
            self.failure = error
            if taking_jobs := self._working.pop("jobs", None):
                taking_jobs.cancel()
            raise
        await self._sweeper.sweep()

    async def _attend(self, stream_id: str) -> None:
        """A job that is given up leaves its run going, which the session's lock protects."""
        if name := self._core.log.recorder.name_of(stream_id):
            await asyncio.wait([self._kick(name.name)])

    async def _stop_working(self) -> None:
        working, self._working = self._working.values(), {}
        for task in working:
            task.cancel()
        await asyncio.gather(*working, return_exceptions=True)

    async def _close(self, seconds: float) -> int:
        await asyncio.gather(self._stop_working(), *self._adding)
        return await super()._close(seconds)

    def _leaves(self, agent: str) -> bool:
        """The server that accepted it could, so the fault may be this worker's alone."""
        return open_agent(self._core, agent).aggregate.exists

    def _is_full(self) -> bool:
        return self._waiting + self.unfinished >= self._core.settings.max_backlog

    def _expect(self, ticket: Ticket) -> None:
        self._waiting += 1
        self._wake(ticket.session_id)

    async def _resume(self, ticket: Ticket) -> None:
        self._resumed_at[ticket] = self._last_turn(self._name(ticket))[0]
        self._wake(ticket.session_id)

    def _wake(self, session_id: str) -> None:
        """The work is in the log already, so no client waits for this, or hears if it fails."""

        async def add() -> None:
            try:
                if name := self._core.log.find("session", session_id):
                    await self._queue.add(name.stream_id)
            except StoreError as error:
                _logger.warning("%s; a worker's sweep will find the work", error)

        self._adding[task := asyncio.create_task(add())] = session_id
        task.add_done_callback(self._adding.pop)

    async def _result(self, ticket: Ticket) -> Result | None:
        name, ended, loop = self._name(ticket), asyncio.Event(), asyncio.get_running_loop()
        resumed_at, attended = self._resumed_at.pop(ticket, None), time.monotonic()

        def hear(run_id: str, item: Mark | str) -> None:
            if isinstance(item, Mark) and item.ends_run:
                call_on(loop, ended.set)

        with self.audience.listening(ticket.session_id, hear):
            while True:
                ended.clear()
                is_busy, (seq, topic) = await self._is_busy(name), self._last_turn(name)
                if not (is_busy and seq == resumed_at):
                    found = await asyncio.to_thread(standing, self._core.log, name, ticket.run_id)
                    if isinstance(found, Result):
                        return found
                attended = time.monotonic() if is_busy else attended
                is_stuck = time.monotonic() - attended > self._core.settings.lease_seconds
                if self.closing or is_stuck or (topic == RunSuspended.topic and not is_busy):
                    return None
                with suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), _POLL_S)

    async def _is_busy(self, name: Name) -> bool:
        """Whether some process has the session, or will take it."""
        with suppress(StoreError):
            if name.name in self._adding.values() or await self._queue.jobs(name.stream_id):
                if self.works or await self._queue.has_workers():
                    return True
                if not self._warned:
                    _logger.warning("messages wait, and no worker is alive; run `legate worker`")
                self._warned = True
            return self._core.log.locks.is_held(name.name)
        return True

    def _name(self, ticket: Ticket) -> Name:
        return find_session(self._core.log, ExactId(ticket.session_id))

    def _last_turn(self, name: Name) -> tuple[int, str]:
        """Where a run has last begun, gone on, stopped to wait or ended, and which of these."""
        return self._core.log.recorder.latest(name.stream_id, _TURNS) or (0, "")
