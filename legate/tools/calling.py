"""Calling users' code, sync or async, without blocking the event loop."""

import inspect
from collections.abc import Callable
from typing import Any

from legate.auth.access import ConsentNeeded
from legate.threads import in_thread

USER_FAULTS = (Exception, SystemExit, ConsentNeeded)
"""What users' code may raise without ending the process. Libraries call `sys.exit` too."""


async def call_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await in_thread(function, *args, **kwargs)
    return await result if inspect.isawaitable(result) else result
