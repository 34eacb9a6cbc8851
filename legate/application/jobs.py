"""The background jobs that this process is running."""

import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from typing import Any

from legate.application.blocking import in_background

_all: weakref.WeakSet["Jobs"] = weakref.WeakSet()


class Jobs:
    """They run on the background loop, so that they outlast the loop that started them.

    Where there are workers, `hand_over` gives one the job's session instead.
    """

    def __init__(self) -> None:
        self._running: set[Future[None]] = set()
        self.hand_over: Callable[[str], None] | None = None
        _all.add(self)

    @property
    def count(self) -> int:
        return len(self._running)

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        job = in_background(work)
        self._running.add(job)
        job.add_done_callback(self._running.discard)

    def wait(self) -> None:
        """Once Ctrl-C has cut this short, nothing waits for the same jobs again."""
        try:
            while running := {job for job in self._running.copy() if not job.done()}:
                wait(running)
        finally:
            self.leave()

    def leave(self) -> None:
        """Let the process end without them. They can be resumed as after a crash."""
        self._running.clear()


def _wait_for_all() -> None:
    for jobs in list(_all):
        jobs.wait()


def _leave_all() -> None:
    for jobs in list(_all):
        jobs.leave()


# By `atexit`, Python would already refuse the threads and pools that jobs need.
threading._register_atexit(_wait_for_all)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_leave_all)
