"""What a server or a worker does again and again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

Chore = Callable[[], Awaitable[object]]

_POLL_S = 0.25

_logger = logging.getLogger("legate")


async def repeat(failure: str, chore: Chore, seconds: float | None = None) -> None:
    failing = False
    while True:
        try:
            await chore()
            failing = False
        except Exception as error:
            if not failing:  # Once, rather than at every poll.
                _logger.error("%s: %s", failure, error)
            failing = True
        await asyncio.sleep(seconds or _POLL_S)
