"""Call an agent's `deps` factory, and keep what it gives until it is closed."""

import asyncio
import inspect
import re
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import (
    asynccontextmanager,
    contextmanager,
    suppress,
)
from itertools import islice
from types import ModuleType
from typing import Any

from legate.auth.url_passwords import passwords_in
from legate.threads import in_thread
from legate.tools.context import ToolContext

Factory = Callable[[ToolContext], Any]

_SECRET_NAME = re.compile(
    r"(passw(or)?d|secret(_value)?|token|(api|access|private|secret)_?key)$", re.I
)
_MAX_DEPTH = 3
_MAX_FIELDS = 100


class OpenFactory:
    """One call of a factory.

    It has a task of its own, and a sync one a thread too, since a transaction or a cancel scope
    must end where it began. A generator is never told of an error: a rollback would undo writes
    that the log says were made.
    """

    def __init__(self, factory: Factory, context: ToolContext) -> None:
        self._value: Future[Any] = Future()
        self._value.set_running_or_notify_cancel()
        self._closed: Future[None] = Future()
        self._closed.set_running_or_notify_cancel()
        self._task = asyncio.create_task(self._hold(factory, context))

    async def value(self) -> Any:
        """What the factory gave. Raises what it raised."""
        return await asyncio.wrap_future(self._value)

    async def close(self) -> None:
        """Let it clean up, and raise what that raised. One that is still opening is cancelled."""
        self._closed.set_result(None)
        if not self._value.done():
            self._task.cancel()
        await asyncio.wait([self._task])
        if not self._task.cancelled() and (error := self._task.result()):
            raise error

    async def _hold(self, factory: Factory, context: ToolContext) -> Exception | None:
        try:
            if inspect.iscoroutinefunction(factory) or inspect.isasyncgenfunction(factory):
                made = factory(context)
            else:
                made = await in_thread(self._hold_in_thread, factory, context)
            if made is not None:
                await self._hold_async(made)
        except BaseException as raised:
            error = raised if isinstance(raised, Exception) else RuntimeError(repr(raised))
            if self._closed.done() and isinstance(raised, asyncio.CancelledError):
                return None
            if self._value.done():
                return error
            self._value.set_exception(error)
        return None

    def _hold_in_thread(self, factory: Factory, context: ToolContext) -> Any:
        """Hold what a sync factory gives. Returns what only the event loop can open."""
        made, written = factory(context), inspect.unwrap(factory)
        if inspect.isasyncgen(made) or inspect.iscoroutine(made):
            return made
        if inspect.isasyncgenfunction(written):  # Under `asynccontextmanager`.
            return made
        if inspect.isgenerator(made):
            made = contextmanager(lambda given: given)(made)
        elif not inspect.isgeneratorfunction(written):
            self._value.set_result(made)
            return None
        with made as value:
            self._value.set_result(value)
            self._closed.result()
        return None

    async def _hold_async(self, made: Any) -> None:
        if inspect.iscoroutine(made):
            self._value.set_result(await made)
            return
        if inspect.isasyncgen(made):
            made = asynccontextmanager(lambda given: given)(made)
        async with made as value:
            self._value.set_result(value)
            with suppress(asyncio.CancelledError):  # The loop is ending, so clean up now.
                await asyncio.wrap_future(self._closed)


def secrets_in(value: object, name: object = "", depth: int = 0) -> Iterator[str]:
    """The texts in an object's fields that are named like secrets, and the passwords of URLs."""
    if type(value) is str:
        yield from [value] if _SECRET_NAME.search(str(name)) else passwords_in(value)
    elif depth < _MAX_DEPTH and not issubclass(type(value), ModuleType | type):
        for key, each in _fields(value):
            yield from secrets_in(each, key, depth + 1)


def secrets_behind(error: BaseException) -> Iterator[str]:
    """The secrets in the local variables of the code that raised an error."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__") != __name__:
            yield from secrets_in(dict(frame.f_locals))


def _fields(value: object) -> list[tuple[object, object]]:
    """The first things that an object stores. A proxy may raise when it is asked, and has none."""
    with suppress(Exception):
        if isinstance(value, dict):
            return list(islice(value.items(), _MAX_FIELDS))
        names = getattr(type(value), "_fields" if isinstance(value, tuple) else "__slots__", ())
        slots = [(name, getattr(value, name, None)) for name in names if not name.startswith("__")]
        return [*slots, *islice(getattr(value, "__dict__", {}).items(), _MAX_FIELDS)]
    return []
