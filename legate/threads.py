"""Blocking work on a thread of its own."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Unlike in a pool, a call that hangs starves no other, and does not keep the process."""
    # An exception travels as a value, since a future cannot carry StopIteration.
    outcome: Future[tuple[T] | BaseException] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result((function(*args, **kwargs),))
        except BaseException as error:
            outcome.set_result(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    if isinstance(ended := await asyncio.wrap_future(outcome), BaseException):
        raise ended
    return ended[0]
