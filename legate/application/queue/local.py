"""The queue backend for SQLite, where the server that accepts a message also runs it."""

import asyncio

from legate.application.binding.cache import ActiveAgentCache
from legate.application.queue.notifications import RunEventBus
from legate.application.queue.worker import Worker
from legate.application.repositories.sessions import find_session
from legate.application.results import ExactId, Result, Ticket
from legate.application.runs.pool import RunPool
from legate.application.runs.runner import Runner
from legate.application.runs.status import run_status

_POLL_S = 0.25


class LocalQueue:
    works = True
    failure = None

    def __init__(self, runner: Runner, pool: RunPool, agents: ActiveAgentCache) -> None:
        self.events = RunEventBus()
        self._ctx = runner.ctx
        self._pool = pool
        self._worker = Worker(runner, pool, agents, self.events, on_result=self._settle)
        self._expected: dict[tuple[str, str], asyncio.Future[Result | None]] = {}
        self._recoveries_wanted, self._recoveries_done = 1, 0
        self._idle_at = -1
        """The log's position when a sweep last found nothing. Only an event can change that."""

    @property
    def room(self) -> int:
        settings = self._ctx.settings
        return settings.max_runs + settings.max_backlog - len(self._expected)

    def wake(self, ticket: Ticket) -> None:
        key = ticket.session_id, ticket.run_id
        self._expected.setdefault(key, asyncio.get_running_loop().create_future())
        self._worker.wake(ticket.session_id).add_done_callback(lambda _: self._settle(*key, None))

    async def resume(self, ticket: Ticket) -> None:
        if drain := self._worker.draining.get(ticket.session_id):  # It resumes a run only once.
            await asyncio.wait([drain])
        self.wake(ticket)

    def attend(self, session_id: str) -> None:
        if drain := self._worker.draining.get(session_id):  # It resumes a run only once.
            drain.add_done_callback(lambda _: self._worker.wake(session_id))
        else:
            self._worker.wake(session_id)

    def withdraw(self, ticket: Ticket) -> None:
        self._settle(ticket.session_id, ticket.run_id, None)
        self._worker.wake(ticket.session_id)

    async def result(self, ticket: Ticket) -> Result | None:
        session_id, log = ticket.session_id, self._ctx.log
        expected = self._expected.get((session_id, ticket.run_id))
        if expected and (result := await asyncio.shield(expected)):
            return result
        while True:
            is_busy = session_id in self._worker.draining or log.locks.is_held(session_id)
            name = find_session(log, ExactId(session_id))
            found = await asyncio.to_thread(run_status, self._ctx, name, ticket.run_id)
            if isinstance(found, Result):
                return found
            if self._pool.closing or not is_busy:
                return None
            await asyncio.sleep(_POLL_S)

    def sweep(self) -> None:
        """Wake the queues that can move and, the first time, the runs that were interrupted."""
        wanted = self._recoveries_wanted  # Read first, so that a `look_again` meanwhile counts.
        app_name, position = self._ctx.settings.app_name, self._ctx.log.position()
        if position == self._idle_at and wanted == self._recoveries_done:
            return
        rows = self._ctx.queries.to_drain(app_name, recovering=wanted > self._recoveries_done)
        self._idle_at = -1 if rows else position
        self._recoveries_done, held = wanted, self._ctx.log.locks.held([row.id for row in rows])
        if free := [row.id for row in rows if row.id not in held]:
            self._pool.start(self._wake_all(free))

    def look_again(self) -> None:
        self._recoveries_wanted += 1

    async def stop(self) -> None:
        """The closed pool starts no more of its runs."""

    async def _wake_all(self, session_ids: list[str]) -> None:
        for session_id in session_ids:
            self._worker.wake(session_id)

    def _settle(self, session_id: str, run_id: str, result: Result | None) -> None:
        if expected := self._expected.pop((session_id, run_id), None):
            expected.set_result(result)
