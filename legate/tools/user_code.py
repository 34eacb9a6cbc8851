"""Calling users' code, sync or async, without blocking the event loop."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from contextlib import closing
from importlib.metadata import EntryPoint
from io import IOBase
from typing import Any

from legate.auth.access import ConsentNeeded
from legate.domain.data_values import changed_rows
from legate.domain.errors import ConfigurationError
from legate.domain.values import limiter
from legate.threads import in_thread

USER_FAULTS = (Exception, SystemExit, ConsentNeeded)
"""The errors of users' code that are caught. SystemExit is one, as libraries call `sys.exit`."""

_YIELDED = "the function ran, but what it yields"
_ITEMS_PER_PAUSE = 1000


async def call_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function and return its result. An iterator is read to its end, and gives a list."""
    if inspect.iscoroutinefunction(function):
        result = function(*args, **kwargs)
    else:
        # In the same thread, as a database's cursor may refuse any other.
        result = await in_thread(lambda: _listed(function(*args, **kwargs)))
    if inspect.isawaitable(result):
        result = _listed(await result)
    return await _listed_async(result) if isinstance(result, AsyncIterator) else result


def _listed(result: object) -> Any:
    if not isinstance(result, Iterator) or isinstance(result, IOBase):
        return result
    if (count := changed_rows(result)) is not None:
        return {"rowcount": count}  # Reading it would raise, as if the write had failed.
    items, check = [], limiter(_YIELDED)
    with closing(_with_return_value(result)) as source:
        for item in source:
            check(item)
            items.append(item)
    return items


def _with_return_value(iterator: Any) -> Generator[object, None, None]:
    if (last := (yield from iterator)) is not None:
        yield last


async def _listed_async(iterator: AsyncIterator[object]) -> list[object]:
    items, check = [], limiter(_YIELDED)
    try:
        async for item in iterator:
            check(item)
            items.append(item)
            if len(items) % _ITEMS_PER_PAUSE == 0:
                await asyncio.sleep(0)  # One that never waits could not be timed out.
    finally:
        if isinstance(iterator, AsyncGenerator):
            await iterator.aclose()
    return items


def load_entry_point(point: EntryPoint, what: str) -> Any:
    """Import a package's entry point, or raise a ConfigurationError that names it as `what`."""
    try:
        return point.load()
    except USER_FAULTS as error:
        reason = f"{type(error).__name__}: {error}"
        raise ConfigurationError(f"{what} cannot be loaded: {reason}") from error
