"""Where a template runs: here if it is sure to be quick, and otherwise in a limited process."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from legate.domain.templates.checks import plain_tokens
from legate.domain.templates.sandbox import Variables, holds
from legate.domain.templates.variables import Found, Query, View, look_up
from legate.domain.values import Json, texts_in

CPU_SECONDS = 5.0
MEMORY_MB = 512

# A plain template costs at most its tokens times the size of what it reads, which this bounds.
_MAX_INLINE_WORK = 2_000_000
_ITEM_SIZE = 100
"""An item of a list or an object takes about as long to show as so many characters."""


class _TooLarge(Exception):
    """A plain template has read more than it may on the event loop."""


async def run_limited(
    function: Callable[[Any, Variables], Json], source: Json, variables: Variables
) -> Any:
    """`holds`, `render` or `fill` of `source`. Raises TemplateLimitError past a limit."""
    if tokens := plain_tokens(texts_in(source), function is holds):
        with suppress(_TooLarge):
            return function(source, View(_Meter(variables, _MAX_INLINE_WORK // tokens).fetch))

    from legate.runtime.templates import pool, worker

    return await pool.run(worker.Job(function, source, CPU_SECONDS, MEMORY_MB), variables)


class _Meter:
    """Supplies variables until their joint size passes `room`."""

    def __init__(self, variables: Variables, room: int) -> None:
        self._variables = variables
        self._room = room

    def fetch(self, query: Query) -> Found:
        found = look_up(self._variables, query)
        self._count(found.value)
        return found

    def _count(self, value: Json) -> None:
        if isinstance(value, str):
            self._spend(len(value))
        elif isinstance(value, int):
            self._spend(value.bit_length())
        elif isinstance(value, list | dict):
            self._spend(_ITEM_SIZE * len(value))
            for item in [*value, *value.values()] if isinstance(value, dict) else value:
                self._count(item)

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise _TooLarge
