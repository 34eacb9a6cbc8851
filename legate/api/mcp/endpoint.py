"""`/mcp`: streamable HTTP, behind the token."""

from __future__ import annotations

import asyncio
import contextvars
import importlib
import sys
from typing import TYPE_CHECKING, Any

from fastapi import Request
from starlette.types import Receive, Scope, Send

from legate.api.access import guard_of
from legate.application.app import Legate
from legate.application.protocols.mcp import McpCatalog

if TYPE_CHECKING:
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

    from legate.api.mcp.server import LegateServer

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


class McpEndpoint:
    """Serves from the first request until the event loop ends."""

    def __init__(self, app: Legate, catalog: McpCatalog) -> None:
        self._app = app
        self._catalog = catalog
        self._server: LegateServer | None = None
        self._answering: set[asyncio.Task[Any]] = set()
        self._task: asyncio.Task[None] | None = None
        self._manager: asyncio.Future[StreamableHTTPSessionManager]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        asked = Request(scope)
        asked.state.actor = guard_of(asked).check(asked, "operator").actor
        if not self._task or self._task.done():
            self._manager = asyncio.get_running_loop().create_future()
            self._task = asyncio.create_task(self._serve(), context=contextvars.Context())
        if scope["method"] == "POST" and (request := asyncio.current_task()):
            self._answering.add(request)
            request.add_done_callback(self._answering.discard)
        manager = await asyncio.shield(self._manager)
        await manager.handle_request(scope, receive, send)

    def end_subscriptions(self) -> None:
        if self._server:
            self._server.subscriptions.close()

    async def drain(self) -> None:
        """End the subscriptions, and wait until every other request has its answer."""
        self.end_subscriptions()
        if self._answering:
            await asyncio.wait(self._answering)

    async def _serve(self) -> None:
        try:
            # The import takes a second, in which the loop must go on serving.
            await asyncio.to_thread(importlib.import_module, "legate.api.mcp.server")
            manager = self._make_manager()
        except Exception as error:
            self._manager.set_exception(error)
            return
        async with manager.run():
            self._manager.set_result(manager)
            await asyncio.Future()

    def _make_manager(self) -> StreamableHTTPSessionManager:
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
        from mcp.server.transport_security import TransportSecuritySettings

        from legate.api.mcp.server import LegateServer

        self._server = LegateServer(self._app, self._catalog)
        pages = [f"http://{host}{port}" for host in _LOOPBACK for port in ("", ":*")]
        return StreamableHTTPSessionManager(
            self._server,
            # Behind a proxy the host can be any, and the token keeps a rebound name out.
            security_settings=TransportSecuritySettings(validate_host=False, allowed_origins=pages),
            max_request_body_size=sys.maxsize,  # The app has a limit of its own.
        )
