"""The blocking API: coroutines run on a background loop, so it works inside a notebook's too."""

import asyncio
import contextvars
import os
import queue
import sys
import threading
from collections.abc import AsyncGenerator, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing, contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")

_THREAD = "legate-loop"
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process, as a fork loses the thread.
_starting = threading.Lock()


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    if threading.current_thread().name == _THREAD:  # An async tool made a blocking call.
        return run_apart(work)
    with _running(work) as outcome:
        return outcome.result()


def run_apart(work: Coroutine[Any, Any, T]) -> T:
    """Run on a loop of its own, where long computation holds up no agent."""
    if not asyncio._get_running_loop():
        return asyncio.run(work)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, asyncio.run, work).result()


def in_background(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _background_loop())


def iterate_blocking(items: AsyncGenerator[T, None]) -> Iterator[T]:
    ready: queue.SimpleQueue[tuple[T] | None] = queue.SimpleQueue()

    async def pump() -> None:
        async with aclosing(items):
            async for item in items:
                ready.put((item,))

    with _running(pump()) as outcome:
        outcome.add_done_callback(lambda _: ready.put(None))
        while item := ready.get():
            yield item[0]
        outcome.result()


@contextmanager
def _running(work: Coroutine[Any, Any, T]) -> Iterator[Future[T]]:
    """Leaving early, as on Ctrl-C, cancels the work and lets it record that."""
    loop = _background_loop()
    outcome: Future[T] = Future()
    tasks: list[asyncio.Task[T]] = []

    def start() -> None:
        tasks.append(loop.create_task(work))
        tasks[0].add_done_callback(settle)

    def settle(task: asyncio.Task[T]) -> None:
        try:
            outcome.set_result(task.result())
        except BaseException as error:
            outcome.set_exception(error)

    loop.call_soon_threadsafe(start)
    try:
        yield outcome
    finally:
        if not outcome.done():
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            if not sys.is_finalizing():
                outcome.exception()


def _background_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=_keep_running, args=(loop,), name=_THREAD, daemon=True).start()
        return _loops[os.getpid()]


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    """These two end a loop as well as their task, whose caller would then wait for ever."""
    while True:
        with suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()
