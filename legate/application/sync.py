"""Blocking and async twins of a method.

A blocking call runs its coroutine on the loop of the host that this process serves on, or else on
a background loop, so it works inside a notebook's loop too.
"""

import asyncio
import contextvars
import os
import queue
import sys
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    aclosing,
    contextmanager,
    suppress,
)
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from legate import forks
from legate.threads import blocks_loop, finish_in_thread

P = ParamSpec("P")
T = TypeVar("T")

_THREAD = "legate-loop"
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # By process, as a fork loses the thread.
_starting = forks.lock()
_caller = threading.local()  # On a thread that `threaded` started, `.loop` is the awaiting one.
_hosts: dict[int, list[asyncio.Task[Any]]] = {}  # By process.
_blocked = contextvars.ContextVar[frozenset[asyncio.AbstractEventLoop]](
    "legate.blocked", default=frozenset()
)
"""The loops that stand still until this work has ended."""


def blocking(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Make the blocking twin of an async method: `ask = blocking(ask_async)`."""

    @wraps(method)
    def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(*args, **kwargs))

    return _renamed(twin, method.__name__.removesuffix("_async"))


def threaded(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Make the async twin of a method that blocks on files or queries: `x_async = threaded(x)`.

    It runs on a thread, and what it gives to `run_blocking` runs on the caller's loop. A thread
    cannot be interrupted, so a cancelled caller waits for it to end.
    """

    @wraps(method)
    async def twin(*args: P.args, **kwargs: P.kwargs) -> T:
        loop = asyncio.get_running_loop()

        def work() -> T:
            _caller.loop = loop
            return method(*args, **kwargs)

        return await finish_in_thread(work)

    return _renamed(twin, f"{method.__name__}_async")


def _renamed(function: Callable[P, T], name: str) -> Callable[P, T]:
    function.__qualname__ = function.__qualname__.removesuffix(function.__name__) + name
    function.__name__ = name
    return function


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    if threading.current_thread().name == _THREAD:  # An async tool made a blocking call.
        return run_apart(work)
    with _running(work) as outcome:
        return outcome.result()


@contextmanager
def entered(manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """Use an async context manager, such as a lock, in blocking code. It is told of no error."""
    stack = AsyncExitStack()
    try:
        yield run_blocking(stack.enter_async_context(manager))
    finally:
        run_blocking(stack.aclose())


def run_apart(work: Coroutine[Any, Any, T]) -> T:
    """Run on a loop of its own, where long computation holds up no agent."""
    if not asyncio._get_running_loop():
        return asyncio.run(work)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_blocking_context().run, asyncio.run, work).result()


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """Await work, and let a cancellation take effect only once it has ended."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    finally:
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])


async def in_clean_context(work: Coroutine[Any, Any, T]) -> T:
    """Await work that sees none of the caller's context variables, apart from Legate's own."""
    context = contextvars.Context()
    for variable, value in contextvars.copy_context().items():
        if variable.name.startswith("legate."):
            context.run(variable.set, value)
    return await asyncio.create_task(work, context=context)


def in_background(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, background_loop())


def iterate_blocking(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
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
    context = _blocking_context()
    loop = getattr(_caller, "loop", None) or context.run(host_loop) or background_loop()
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

    loop.call_soon_threadsafe(start, context=context)
    try:
        yield outcome
    finally:
        if not outcome.done():
            loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            if not sys.is_finalizing():
                outcome.exception()


def _blocking_context() -> contextvars.Context:
    """The context for work that this thread is about to wait for."""
    context = contextvars.copy_context()
    if loop := asyncio._get_running_loop():
        context.run(blocks_loop.set, True)
        context.run(_blocked.set, _blocked.get() | {loop})
    return context


def serve_on(host: asyncio.Task[Any]) -> None:
    """Send blocking calls and jobs to the loop of this task, for as long as the task lasts."""
    hosts = _hosts.setdefault(os.getpid(), [])
    hosts.append(host)
    host.add_done_callback(hosts.remove)


def host_loop() -> asyncio.AbstractEventLoop | None:
    """The loop that this process serves on, unless the caller's own blocking call holds it up."""
    loops = (host.get_loop() for host in _hosts.get(os.getpid(), [])[::-1] if not host.cancelling())
    return next((loop for loop in loops if loop.is_running() and loop not in _blocked.get()), None)


def background_loop() -> asyncio.AbstractEventLoop:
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
