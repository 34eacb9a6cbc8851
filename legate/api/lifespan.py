"""Start and drain Legate's app with the app that serves it.

Starlette sends no lifespan events to a mounted app, and has no hook by which one could ask for
them. So importing this module wraps `Router.lifespan`, which changes nothing for other apps.
"""

import asyncio
from collections.abc import Iterator, Sequence
from functools import wraps
from typing import Any

from starlette.routing import BaseRoute, Mount, Router
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from legate.application.server.service import Service

_serving: dict[asyncio.AbstractEventLoop, set[Service]] = {}
"""For each loop on which a lifespan is under way, the services to drain at its end."""

_lifespan = Router.lifespan


class Serve:
    """Middleware that starts the service if no lifespan has, and sends runs to its pool."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        start_for(scope, self._service)
        with self._service.dispatcher.pool.current("detached"):
            return await self._app(scope, receive, send)


def start_for(scope: Scope, service: Service) -> None:
    """Start a service for a request, unless it has started."""
    # Outside a `with`, Starlette's test client gives each request a loop that ends with it.
    is_brief = "http.response.debug" in scope.get("extensions", ())
    services = _serving.get(asyncio.get_running_loop())
    if services is not None:
        services.add(service)
    service.start(loop_lasts=services is not None or not is_brief)


def services_in(app: Any, routes: Sequence[BaseRoute]) -> Iterator[Service]:
    if isinstance(service := getattr(getattr(app, "state", None), "service", None), Service):
        yield service
    for mount in routes:
        if isinstance(mount, Mount):
            inner = mount.app
            while not hasattr(inner, "routes") and hasattr(inner, "app"):  # Middleware wraps it.
                inner = inner.app
            yield from services_in(inner, getattr(inner, "routes", ()))


@wraps(_lifespan)
async def _lifespan_with_services(self: Router, scope: Scope, receive: Receive, send: Send) -> None:
    """Start after the host's own startup, and drain before its shutdown closes what tools use."""
    loop, services = asyncio.get_running_loop(), set[Service]()

    async def starting(message: Message) -> None:
        if message["type"] == "lifespan.startup.complete":
            _serving.setdefault(loop, services)
            for service in services_in(scope.get("app"), self.routes):
                services.add(service)
                service.start(loop_lasts=True)
        await send(message)

    async def draining() -> Message:
        message = await receive()
        if message["type"] == "lifespan.shutdown":
            await asyncio.gather(*(service.close() for service in services))
        return message

    try:
        await _lifespan(self, scope, draining, starting)
    finally:
        if _serving.get(loop) is services:
            del _serving[loop]


Router.lifespan = _lifespan_with_services  # type: ignore[method-assign]
