"""Routes that may take long. In a shared pool, enough of them would hold up reads and cancels."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from legate.threads import in_thread

P = ParamSpec("P")
T = TypeVar("T")


def on_own_thread(route: Callable[P, T]) -> Callable[P, Awaitable[T]]:
    """Nothing interrupts the thread, so a run goes on when its client leaves."""

    @wraps(route)
    async def start(*args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(route, *args, **kwargs)

    return start
