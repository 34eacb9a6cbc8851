"""Activate tools and models. One that agents share is active while any of them is started."""

import weakref
from collections.abc import Sequence
from contextlib import AsyncExitStack

from legate.domain.errors import LegateError, ToolError
from legate.store.locks import KeyedLock
from legate.tools.tool import Tool
from legate.tools.user_code import call_user

_users: dict[int, int] = {}
_locks = KeyedLock()


async def activate(parts: Sequence[object]) -> AsyncExitStack:
    """Activate all or none. Closing what is returned deactivates them, last first."""
    async with AsyncExitStack() as stack:
        for part in filter(_has_hooks, parts):
            async with _locks.hold(id(part)):
                if id(part) not in _users:
                    await _call(part, "activate")
                    # An object that is dropped while active must not pass its count to another.
                    weakref.finalize(part, _users.pop, id(part), None)
                _users[id(part)] = _users.get(id(part), 0) + 1
            stack.push_async_callback(_release, part)
        return stack.pop_all()


async def _release(part: object) -> None:
    async with _locks.hold(id(part)):
        _users[id(part)] -= 1
        if not _users[id(part)]:
            del _users[id(part)]
            await _call(part, "deactivate")


def _has_hooks(part: object) -> bool:
    return type(part) is not Tool and (hasattr(part, "activate") or hasattr(part, "deactivate"))


async def _call(part: object, hook: str) -> None:
    try:
        if method := getattr(part, hook, None):
            await call_user(method)
    except LegateError:
        raise
    except Exception as error:
        kind = ToolError if isinstance(part, Tool) else LegateError
        name = getattr(part, "name", part)
        raise kind(f"{name} failed to {hook}: {type(error).__name__}: {error}") from error
