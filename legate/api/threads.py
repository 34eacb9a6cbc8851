"""Routes that may take long. In a shared pool, enough of them would hold up reads and cancels."""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def on_own_thread(route: Callable[P, T]) -> Callable[P, Awaitable[T]]:
    """Nothing interrupts the thread, so a run goes on when its client leaves.

    Unlike a pool's, it is a daemon: a run that outlasts the shutdown does not keep the process.
    """

    @wraps(route)
    async def start(*args: P.args, **kwargs: P.kwargs) -> T:
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        def work() -> None:
            try:
                outcome.set_result(route(*args, **kwargs))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
        return await asyncio.wrap_future(outcome)

    return start
