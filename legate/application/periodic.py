"""Periodic tasks of servers and workers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

PeriodicTask = Callable[[], Awaitable[object]]

_POLL_S = 0.25

_logger = logging.getLogger("legate")


async def repeat(failure: str, task: PeriodicTask, seconds: float | None = None) -> None:
    """Run a task until cancelled. When it begins to fail, log `failure` and the error."""
    failing = False
    while True:
        try:
            await task()
            failing = False
        except Exception as error:
            if not failing:  # Once, rather than at every poll.
                _logger.error("%s: %s", failure, error)
            failing = True
        await asyncio.sleep(seconds or _POLL_S)
