"""Calling users' code, sync or async, without blocking the event loop."""

import inspect
from collections.abc import Callable
from importlib.metadata import EntryPoint
from typing import Any

from legate.auth.access import ConsentNeeded
from legate.domain.errors import ConfigurationError
from legate.threads import in_thread

USER_FAULTS = (Exception, SystemExit, ConsentNeeded)
"""The errors of users' code that are caught. SystemExit is one, as libraries call `sys.exit`."""


async def call_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await in_thread(function, *args, **kwargs)
    return await result if inspect.isawaitable(result) else result


def load_entry_point(point: EntryPoint, what: str) -> Any:
    """Import a package's entry point, or raise a ConfigurationError that names it as `what`."""
    try:
        return point.load()
    except USER_FAULTS as error:
        reason = f"{type(error).__name__}: {error}"
        raise ConfigurationError(f"{what} cannot be loaded: {reason}") from error
