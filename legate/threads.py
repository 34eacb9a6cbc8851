"""Blocking work on a thread of its own."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

blocks_loop = contextvars.ContextVar("legate.blocks_loop", default=False)
"""True in the work of a blocking call that async code made, whose loop stands still meanwhile."""


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Unlike in a pool, a call that hangs starves no other, and does not keep the process."""
    thread = _start(partial(function, *args, **kwargs))
    try:
        ended = await asyncio.wrap_future(thread)
    except asyncio.CancelledError as cancelled:
        vars(cancelled)["thread"] = thread
        raise
    return _unwrap(ended)


def abandoned_thread(cancelled: BaseException | None) -> Future[Any] | None:
    """The thread that goes on, if this cancellation ended a wait in `in_thread`."""
    return getattr(cancelled, "thread", None)


def result_of_thread(thread: Future[Any]) -> Any:
    """Return what the function of an abandoned thread returned, or raise what it raised."""
    return _unwrap(thread.result())


async def finish_in_thread(function: Callable[[], T]) -> T:
    """Like `in_thread`, but a cancellation takes effect only once the function has ended."""
    ended = asyncio.wrap_future(_start(function))
    try:
        return _unwrap(await asyncio.shield(ended))
    finally:
        while not ended.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([ended])


def call_on(loop: asyncio.AbstractEventLoop, call: Callable[..., None], *given: object) -> None:
    """Schedule a call on an event loop from any thread, unless that loop has closed."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(call, *given)


def _start(function: Callable[[], T]) -> Future[tuple[T] | BaseException]:
    # An exception travels as a value, since a future cannot carry StopIteration.
    outcome: Future[tuple[T] | BaseException] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result((function(),))
        except BaseException as error:
            outcome.set_result(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return outcome


def _unwrap(ended: tuple[T] | BaseException) -> T:
    if isinstance(ended, BaseException):
        raise ended
    return ended[0]
