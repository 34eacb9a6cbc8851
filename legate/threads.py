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


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Unlike in a pool, a call that hangs starves no other, and does not keep the process."""
    return _unwrap(await _start(partial(function, *args, **kwargs)))


async def finish_in_thread(function: Callable[[], T]) -> T:
    """Like `in_thread`, but a cancellation takes effect only once the function has ended."""
    ended = _start(function)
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


def _start(function: Callable[[], T]) -> asyncio.Future[tuple[T] | BaseException]:
    # An exception travels as a value, since a future cannot carry StopIteration.
    outcome: Future[tuple[T] | BaseException] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result((function(),))
        except BaseException as error:
            outcome.set_result(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return asyncio.wrap_future(outcome)


def _unwrap(ended: tuple[T] | BaseException) -> T:
    if isinstance(ended, BaseException):
        raise ended
    return ended[0]
