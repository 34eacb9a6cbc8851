"""What the parts of one server share, and its life from the first request to the last run."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from legate.api.access import Guard
from legate.application.app import Legate, core_of, runner_of
from legate.application.chores import Chore, repeat
from legate.application.dispatching import dispatcher_for
from legate.application.following import Following

_logger = logging.getLogger("legate")


class Service:
    """Each of `chores` is awaited again and again while it serves. `on_stop` follows the drain."""

    def __init__(self, legate: Legate) -> None:
        self.legate = legate
        self.guard = Guard(legate)
        self.dispatcher = dispatcher_for(runner_of(legate))
        self.following = Following(core_of(legate), self.dispatcher)
        self.chores: dict[str, Chore] = {
            "the read models cannot follow the log": lambda: asyncio.to_thread(
                self.dispatcher.sweep
            )
        }
        self.on_stop: list[Callable[[], object]] = []
        self.unattended: set[asyncio.Future[object]] = set()
        """Runs that a page has begun, and that no request waits for."""
        self._tasks: list[asyncio.Task[None]] = []

    def start(self) -> None:
        """Unless it has. It goes on until the event loop ends."""
        if not self._tasks or self._tasks[0].done():
            self.dispatcher.closing = False
            self._tasks = [
                asyncio.create_task(repeat(*chore), context=contextvars.Context())
                for chore in self.chores.items()
            ]

    async def stop(self) -> None:
        """Let the runs under way finish. Queued messages stay on disk for the next start."""
        if self.dispatcher.closing:
            return
        deadline = time.monotonic() + (seconds := core_of(self.legate).settings.drain_seconds)
        left = await self.dispatcher.drain(seconds)
        if self.unattended:
            await asyncio.wait(self.unattended, timeout=max(deadline - time.monotonic(), 0))
        if left := left + len(self.unattended):
            _logger.warning("%d runs have not finished; the next start resumes them", left)
        for stop in self.on_stop:
            stop()


class Starting:
    """No lifespan handler, as a mounted app's never runs. There the first call is a request."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._service.start()
        await self._app(scope, receive, send)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Serving = Annotated[Service, Depends(_service)]
