"""The background jobs that this process is running."""

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from legate.application.runs.pool import current_pool, host_pool
from legate.application.sync import background_loop
from legate.store.locks import Busy
from legate.store.log import Log

_IN_QUEUE = "SELECT 1 FROM procrastinate_jobs WHERE lock = ? AND status = 'todo'"

_all: weakref.WeakSet["Jobs"] = weakref.WeakSet()


class Jobs:
    """A job outlasts the loop that started it: it runs in the server's pool, or else on the
    background loop. Where there are workers, `hand_over` gives its session to one of them.
    """

    def __init__(self) -> None:
        self.hand_over: Callable[[str], None] | None = None
        self._running: dict[Future[None], str] = {}
        self._pooled: dict[Future[None], str] = {}  # The server waits for these, not `wait`.
        self._chores: set[Future[None]] = set()
        _all.add(self)

    @property
    def count(self) -> int:
        return len(self._running)

    def __contains__(self, job_id: str) -> bool:
        return job_id in {*self._running.copy().values(), *self._pooled.copy().values()}

    def start(
        self,
        job_id: str,
        work: Coroutine[Any, Any, None],
        awaited: bool = False,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        """Outside a server it runs on `loop`, if given, and then ends with that loop."""
        if not (pool := current_pool() or (None if loop else host_pool())):
            job = asyncio.run_coroutine_threadsafe(work, loop or background_loop())
            known = self._running if loop in (None, background_loop()) else self._pooled
        elif awaited:
            job, known = pool.lend(work), self._pooled
        else:
            with pool.current("inline"):  # It needs a slot of its own.
                job, known = pool.start(work), self._pooled
        known[job] = job_id
        job.add_done_callback(lambda _: known.pop(job, None))

    def start_chore(self, work: Coroutine[Any, Any, None]) -> None:
        """Start work that is no session's job, and is waited for as one."""
        self._chores.add(chore := asyncio.run_coroutine_threadsafe(work, background_loop()))
        chore.add_done_callback(self._chores.discard)

    def wait(self) -> None:
        """Wait for the jobs to end. After a Ctrl-C here, nothing waits for them again."""
        try:
            while running := {
                j for j in (*self._running.copy(), *self._chores.copy()) if not j.done()
            }:
                wait(running)
        finally:
            self.leave()

    def leave(self) -> None:
        """Let the process end without them. They can be resumed as after a crash."""
        self._running.clear()
        self._pooled.clear()
        self._chores.clear()


@asynccontextmanager
async def awaiting_slot(log: Log, job_id: str) -> AsyncIterator[None]:
    """Show other processes that this one has a job, as it takes the lease only in a slot."""
    async with AsyncExitStack() as stack:
        with suppress(Busy):
            await stack.enter_async_context(log.locks.hold(("job", job_id), wait=False))
        yield


def awaits_slot(log: Log, job_id: str) -> bool:
    """True if a live process, or the workers' queue, has a job that no one holds the lease of."""
    if log.locks.is_held(("job", job_id)):
        return True
    name = None if isinstance(log.recorder.location, Path) else log.find("session", job_id)
    return bool(name and log.recorder.query(_IN_QUEUE, name.stream_id))


def _wait_for_all() -> None:
    for jobs in list(_all):
        jobs.wait()


def _leave_all() -> None:
    for jobs in list(_all):
        jobs.leave()


# By `atexit`, Python would already refuse the threads and pools that jobs need.
threading._register_atexit(_wait_for_all)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_leave_all)
