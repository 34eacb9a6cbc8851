"""A process that evaluates templates, one at a time, under limits that the system enforces."""

import os
import pickle
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from jinja2 import TemplateRuntimeError

from legate.domain.templates.sandbox import Variables
from legate.domain.templates.variables import Found, Query, View
from legate.domain.values import Json

# The process's exit codes. Past a limit it ends at once, perhaps halfway through a message.
OUT_OF_TIME = -signal.SIGPROF
OUT_OF_MEMORY = 3
TOO_DEEP = 4

_MAX_ERROR_SIZE = 100_000


class Job(NamedTuple):
    function: Callable[[Any, Variables], Json]
    source: Json
    cpu_seconds: float
    memory_mb: int


class Outcome(NamedTuple):
    value: Json = None
    error: Exception | None = None


def main() -> None:
    """Answer each job with an outcome, until the parent closes its end of standard input."""
    # A service manager signals every process at once, while the parent still finishes its runs.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # With no handler, the timer's signal ends the process even in the middle of a call into C.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    parent = Connection(0)
    with suppress(EOFError, ConnectionError):
        while True:
            _or_exit(_serve, parent)


def _serve(parent: Connection) -> None:
    job: Job = parent.recv()
    _, most = resource.getrlimit(resource.RLIMIT_AS)
    with suppress(ValueError, OSError):  # macOS has no such limit, and a lower one may be in force.
        resource.setrlimit(resource.RLIMIT_AS, (job.memory_mb * 2**20, most))
    signal.setitimer(signal.ITIMER_PROF, job.cpu_seconds)
    try:
        outcome = Outcome(job.function(job.source, View(partial(_or_exit, _ask, parent))))
    except (MemoryError, RecursionError):
        raise
    except Exception as error:
        outcome = Outcome(error=_sendable(error))
    parent.send(outcome)
    signal.setitimer(signal.ITIMER_PROF, 0)


def _ask(parent: Connection, query: Query) -> Found:
    parent.send(query)
    found: Found = parent.recv()
    return found


def _or_exit(function: Callable[..., Any], *args: Any) -> Any:
    """Call it, and end the process at a limit, as Jinja would swallow the error in places."""
    try:
        return function(*args)
    except MemoryError:
        os._exit(OUT_OF_MEMORY)
    except RecursionError:
        os._exit(TOO_DEEP)


def _sendable(error: Exception) -> Exception:
    """The error itself if it is small and survives pickling, or else the start of its text."""
    text = str(error)
    with suppress(Exception):
        if len(text) + len(pickled := pickle.dumps(error)) <= _MAX_ERROR_SIZE:
            pickle.loads(pickled)
            return error
    return TemplateRuntimeError(f"{type(error).__name__}: {text[:_MAX_ERROR_SIZE]}")
