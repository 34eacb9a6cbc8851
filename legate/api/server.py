"""Serving the HTTP interface from this process."""

import asyncio
import socket
import time
from collections.abc import Callable
from types import FrameType

import uvicorn
from fastapi import FastAPI

from legate.api.app import create_app, has_token
from legate.api.hardening import check_hosts
from legate.api.mcp.offer import McpOffer
from legate.api.webhooks import create_webhook_app
from legate.application.app import Legate, core_of
from legate.domain.errors import ConfigurationError

_LINGER_S = 1


def serve(
    app: Legate,
    host: str,
    port: int,
    announce: Callable[[str, str | None, str | None], None],
    mcp: McpOffer | None = None,
) -> None:
    """Serve until SIGINT or SIGTERM, then finish the open requests and runs, and return.

    Once it listens, `announce` gets the URL, an admin token if the store had none, and outside
    production, where the output tends to be kept, a link that signs in to the pages.
    """
    with _listen(host, port) as listener:  # First, or a new token might never be shown.
        url = f"http://{_address(host, listener.getsockname()[1])}"
        first = None if has_token(app) else app.tokens.create("admin", "admin").token
        try:
            api = create_app(app, mcp=mcp)
        except BaseException:
            if first:
                app.tokens.revoke("admin")
            raise
        check_hosts(api, settings := core_of(app).settings, host)
        link = None if settings.env == "production" else f"{url}/?token={api.state.gate.invite()}"
        _Server(_config(app, api), lambda: announce(url, first, link), api).run([listener])


def serve_webhooks(app: Legate, host: str, port: int, announce: Callable[[str], None]) -> None:
    """As `serve`, with nothing but the inbound webhooks and the probes."""
    with _listen(host, port) as listener:
        url, api = f"http://{_address(host, listener.getsockname()[1])}", create_webhook_app(app)
        _Server(_config(app, api), lambda: announce(url), api).run([listener])


def _config(app: Legate, api: FastAPI) -> uvicorn.Config:
    return uvicorn.Config(
        api,
        log_config=None,  # Logging is the program's to set up, and standard output is its own.
        access_log=False,
        timeout_graceful_shutdown=core_of(app).settings.drain_seconds + 1,
    )


def _listen(host: str, port: int) -> socket.socket:
    if not host:  # To a socket, that means every interface.
        raise ConfigurationError("the host is empty; give one such as 127.0.0.1")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:  # TypeError: a name that IDNA refuses.
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise ConfigurationError(f"cannot listen on {_address(host, port)!r}: {reason}") from None
    # asyncio leaves Nagle's delay on for sockets made this way, and connections inherit this.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class _Server(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, on_listening: Callable[[], None], api: FastAPI
    ) -> None:
        super().__init__(config)
        self._on_listening = on_listening
        self._state = api.state
        self._stopping = False

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_listening()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's own would raise the signal again at the end, before the store is closed."""
        self._stopping = True

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._stopping

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """It listens until the queue's runs have ended, so that their clients can learn how.

        Every stream is cut at `should_exit`, so MCP's calls finish before that too.
        """
        service, began = self._state.service, time.monotonic()
        linger = _LINGER_S if service.dispatcher.running else 0
        await service.stop()
        await asyncio.sleep(linger)
        left = (self.config.timeout_graceful_shutdown or 0) - int(time.monotonic() - began)
        self.config.timeout_graceful_shutdown = max(left, 1)
        mcp = getattr(self._state, "mcp", None)
        draining = asyncio.create_task(mcp.drain() if mcp else asyncio.sleep(0))
        draining.add_done_callback(lambda _: setattr(self, "should_exit", True))
        await super().shutdown(sockets)
        draining.cancel()
