"""The event loop that all connections to MCP and language servers live on.

Their libraries tie a connection to the task or loop that opened it, while callers come from many
tasks, threads and short-lived loops.
"""

import asyncio
import atexit
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from legate import forks

T = TypeVar("T")

THREAD = "legate-mcp"
_EXIT_SECONDS = 6
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process, as a fork loses the thread.
_tasks: set[asyncio.Task[Any]] = set()
_starting = forks.lock()


async def in_background(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the background loop. Cancelling the caller cancels it."""
    with _starting:
        if not (loop := _loops.get(os.getpid())):
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=THREAD, daemon=True).start()
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def call_soon(function: Callable[[], object]) -> None:
    """Schedule a call on the background loop, if any. Lock-free, so a finalizer may use it."""
    if loop := _loops.get(os.getpid()):
        loop.call_soon_threadsafe(function)


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task that may outlive its caller, with none of the caller's context variables."""
    task = asyncio.create_task(work, context=contextvars.Context())
    _tasks.add(task)
    task.add_done_callback(_forget)
    return task


def _forget(task: asyncio.Task[Any]) -> None:
    _tasks.discard(task)
    if not task.cancelled():
        task.exception()  # Whoever waited for it may have left, and asyncio would complain.


async def _end_all() -> None:
    tasks = [task for task in _tasks if task.cancel()]
    await asyncio.gather(*tasks, return_exceptions=True)


@atexit.register
def _at_exit() -> None:
    if loop := _loops.get(os.getpid()):
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(_end_all(), loop).result(_EXIT_SECONDS)


def _leave_to_parent() -> None:
    forks.abandon(_tasks.copy())
    _tasks.clear()


os.register_at_fork(after_in_child=_leave_to_parent)
