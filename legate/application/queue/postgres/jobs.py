"""The jobs that wake workers, on `procrastinate`. One says only which session has work to do."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, LiteralString

import procrastinate
from procrastinate import exceptions
from procrastinate.jobs import Job, Status
from procrastinate.manager import JobManager
from psycopg import Error as DriverError

from legate.domain.errors import StoreError
from legate.domain.values import digest
from legate.store.postgres.server import Server

_TASK = "legate.drain"
_ALIVE: LiteralString = (
    "SELECT 1 FROM procrastinate_workers WHERE last_heartbeat > now() - interval '10 s'"
)
_HEARTBEAT_S = 3
_POLL_S = 0.5
_RESTART_S = 1

_logger = logging.getLogger("legate")


class _Manager(JobManager):
    async def finish_job(self, job: Job, status: Status, delete_job: bool) -> None:
        """Ignore a failure to finish a job, since a sweep removes it."""
        with suppress(exceptions.ConnectorException):
            await super().finish_job(job, status, delete_job)


class JobQueue:
    """One application's jobs. Use it from one event loop only."""

    def __init__(self, server: Server, app_name: str) -> None:
        # Its tracebacks would repeat what the store says of an outage in one line.
        for noisy in ("procrastinate", "psycopg.pool"):
            logging.getLogger(noisy).setLevel(logging.CRITICAL)
        pool: dict[str, Any] = {"min_size": 1, "max_size": 3, "timeout": 5, "reconnect_timeout": 3}
        connector = procrastinate.PsycopgConnector(kwargs=server.options, **pool)
        self._app = procrastinate.App(connector=connector)
        self._app.job_manager = _Manager(connector)
        self._name = digest(app_name)  # A queue's name has a limit, and an application's has none.
        self._opening = asyncio.Lock()

    async def add(self, stream_id: str) -> None:
        """Add a job. A session's jobs run one at a time, and no more than one waits."""
        app = await self._opened()
        job = app.configure_task(_TASK, queue=self._name, lock=stream_id, queueing_lock=stream_id)
        with _store_errors(), suppress(exceptions.AlreadyEnqueued):
            await job.defer_async(stream_id=stream_id)

    async def jobs(self, stream_id: str | None = None) -> list[Job]:
        manager = (await self._opened()).job_manager
        with _store_errors():
            return list(await manager.list_jobs_async(queue=self._name, lock=stream_id))

    async def redeliver(self, job: Job) -> None:
        assert job.lock
        await self.add(job.lock)
        await self._app.job_manager.finish_job(job, Status.FAILED, delete_job=True)

    async def has_workers(self) -> bool:
        with _store_errors():
            return bool(await (await self._opened()).connector.execute_query_all_async(_ALIVE))

    async def work(self, drain: Callable[[str], Awaitable[None]], at_once: int) -> None:
        """Take jobs until cancelled. Restarts the worker, which ends when the database does."""
        self._app.task(name=_TASK)(drain)
        while True:
            with suppress(StoreError), _store_errors():
                await (await self._opened()).run_worker_async(
                    queues=[self._name],
                    concurrency=at_once,
                    delete_jobs="always",
                    fetch_job_polling_interval=_POLL_S,
                    update_heartbeat_interval=_HEARTBEAT_S,
                    shutdown_graceful_timeout=0,
                    install_signal_handlers=False,
                )
            if (task := asyncio.current_task()) and task.cancelling():  # Its ending failed too.
                return
            _logger.warning("the worker has lost the database, and starts again")
            await asyncio.sleep(_RESTART_S)

    async def close(self) -> None:
        await self._app.close_async()

    async def _opened(self) -> procrastinate.App:
        async with self._opening:
            with _store_errors():
                await self._app.open_async()
        return self._app


@contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except (exceptions.ConnectorException, DriverError) as error:
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise StoreError(f"the queue of jobs failed: {reason}") from None
