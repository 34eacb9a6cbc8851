"""Calling users' code, sync or async, without blocking the event loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from legate.auth.access import ConsentNeeded

USER_FAULTS = (Exception, SystemExit, ConsentNeeded)
"""What users' code may raise without ending the process. Libraries call `sys.exit` too."""


async def call_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    # An exception travels as a value, since a future cannot carry StopIteration.
    outcome: Future[tuple[Any, BaseException | None]] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result((function(*args, **kwargs), None))
        except BaseException as error:
            outcome.set_result((None, error))

    # A thread of its own: in a pool, calls that hang would starve the rest and block the exit.
    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    result, error = await asyncio.wrap_future(outcome)
    if error:
        raise error
    return await result if inspect.isawaitable(result) else result
