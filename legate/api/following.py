"""Keeping the read models near the head of the log, so that a query has little to catch up on."""

import asyncio
import contextvars
import logging
from collections.abc import Callable

from starlette.types import ASGIApp, Receive, Scope, Send

_POLL_S = 0.25

_logger = logging.getLogger("legate")


class FollowLog:
    """Follows from the app's first call until its event loop ends.

    This is no lifespan handler because a mounted app's lifespan never runs. There the first
    call is a request; in an app that is served alone, it is the start-up.
    """

    def __init__(self, app: ASGIApp, catch_up: Callable[[], None]) -> None:
        self._app = app
        self._catch_up = catch_up
        self._task: asyncio.Task[None] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._follow(), context=contextvars.Context())
        await self._app(scope, receive, send)

    async def _follow(self) -> None:
        failing = False
        while True:
            try:
                await asyncio.to_thread(self._catch_up)
                failing = False
            except Exception as error:
                if not failing:  # Once, rather than at every poll.
                    _logger.error("the read models cannot follow the log: %s", error)
                failing = True
            await asyncio.sleep(_POLL_S)
