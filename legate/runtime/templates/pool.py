"""The processes that evaluate templates: started on demand, reused, and killed on a cancel."""

import os
import subprocess
import sys
import threading
from multiprocessing.connection import Pipe
from pathlib import Path
from weakref import WeakValueDictionary

from legate.domain.errors import TemplateLimitError
from legate.domain.templates.sandbox import Variables
from legate.domain.templates.variables import Query, look_up
from legate.domain.values import Json
from legate.runtime.templates import worker
from legate.runtime.templates.worker import Job, Outcome
from legate.threads import in_thread

_MAX_WORKERS = 8
_MAX_WORKERS_PER_TEMPLATE = 2
"""So that many runs of one slow template leave room for the others."""
_CANCEL_CHECK_S = 0.05
# The standard library comes first, so that no module of a project's can hide part of it.
_START = f"import sys; sys.path += sys.argv[1:]; from {worker.__name__} import main; main()"
_PACKAGE_FOLDER = str(Path(__file__).parents[3])


class _Cancelled(Exception):
    """No one waits for the outcome any more."""


class _Ended(Exception):
    """The worker's process has gone."""

    def __init__(self, code: int) -> None:
        self.code = code


class _Worker:
    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        folders = [_PACKAGE_FOLDER, *filter(os.path.isabs, sys.path)]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-P", "-c", _START, *folders],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    def run(self, job: Job, variables: Variables, cancelled: threading.Event) -> Outcome:
        """Send the job, and answer the worker's queries until it gives an outcome."""
        message = self._exchange(job, cancelled)
        while isinstance(message, Query):
            message = self._exchange(look_up(variables, message), cancelled)
        return message

    def end(self) -> int:
        """Kill the process if it still runs, and give its exit code."""
        self._process.kill()
        self._connection.close()
        return self._process.wait()

    def _exchange(self, message: object, cancelled: threading.Event) -> Query | Outcome:
        try:
            self._connection.send(message)
            while not cancelled.is_set():
                if self._connection.poll(_CANCEL_CHECK_S):
                    reply: Query | Outcome = self._connection.recv()
                    return reply
        except (EOFError, OSError):
            raise _Ended(self.end()) from None
        raise _Cancelled


class _Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._room = threading.Semaphore(_MAX_WORKERS)
        self._shares: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()

    def run(self, job: Job, variables: Variables, cancelled: threading.Event) -> Outcome:
        with self._share(repr(job.source)), self._room:
            if cancelled.is_set():
                raise _Cancelled
            try:
                return self._run_on_any(job, variables, cancelled)
            except _Ended as ended:
                raise TemplateLimitError(_reason(ended.code, job)) from None

    def _run_on_any(self, job: Job, variables: Variables, cancelled: threading.Event) -> Outcome:
        with self._lock:
            used = self._idle.pop() if self._idle else None
        if used:
            try:
                return self._run_on(used, job, variables, cancelled)
            except _Ended as ended:
                if ended.code in (worker.OUT_OF_TIME, worker.TOO_DEEP):
                    raise
        # A used one may have been killed while idle, or be full of what it has compiled.
        return self._run_on(_Worker(), job, variables, cancelled)

    def _run_on(
        self, chosen: _Worker, job: Job, variables: Variables, cancelled: threading.Event
    ) -> Outcome:
        try:
            outcome = chosen.run(job, variables, cancelled)
        except BaseException:
            chosen.end()
            raise
        self._idle.append(chosen)
        return outcome

    def _share(self, template: str) -> threading.Semaphore:
        with self._lock:
            return self._shares.setdefault(template, threading.Semaphore(_MAX_WORKERS_PER_TEMPLATE))


def _reason(exit_code: int, job: Job) -> str:
    reasons = {
        worker.OUT_OF_TIME: f"ran past its limit of {job.cpu_seconds:g} s of CPU time",
        worker.OUT_OF_MEMORY: f"needs more than its limit of {job.memory_mb} MB of memory",
        worker.TOO_DEEP: "nests or recurses past Python's recursion limit",
    }
    other = f"could not be evaluated: its process ended with code {exit_code}"
    return f"the template {reasons.get(exit_code, other)}"


async def run(job: Job, variables: Variables) -> Json:
    """The job's value, or its error. Cancelling this kills the process that works on it."""
    cancelled = threading.Event()
    try:
        outcome = await in_thread(_pool.run, job, variables, cancelled)
    finally:
        cancelled.set()
    if outcome.error:
        raise outcome.error
    return outcome.value


def _start_afresh() -> None:
    """Leave the parent's workers, and the locks of its threads, to the parent."""
    global _pool
    _pool = _Pool()


_pool = _Pool()
os.register_at_fork(after_in_child=_start_afresh)
