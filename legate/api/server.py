"""Serving the HTTP interface from this process."""

import asyncio
import socket
import time
from collections.abc import Callable
from types import FrameType

import uvicorn
from fastapi import FastAPI

from legate import forks, signals
from legate.api.app import create_app, has_token
from legate.api.hardening import check_hosts
from legate.api.mcp.offer import McpOffer
from legate.api.webhooks import create_webhook_app
from legate.application.app import Legate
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
        check_hosts(api, settings := app.config, host)
        link = (
            None
            if settings.env == "production"
            else f"{url}/?token={api.state.browser_auth.invite()}"
        )
        _Server(api, lambda: announce(url, first, link)).run([listener])


def serve_webhooks(app: Legate, host: str, port: int, announce: Callable[[str], None]) -> None:
    """As `serve`, with nothing but the inbound webhooks and the probes."""
    with _listen(host, port) as listener:
        url, api = f"http://{_address(host, listener.getsockname()[1])}", create_webhook_app(app)
        _Server(api, lambda: announce(url)).run([listener])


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
    forks.in_child(listener, socket.socket.close)  # Or a child would keep the port.
    return listener


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class _Server(uvicorn.Server):
    def __init__(self, api: FastAPI, on_listening: Callable[[], None]) -> None:
        config = uvicorn.Config(
            api,
            log_config=None,  # Logging is the program's to set up, and standard output is its own.
            access_log=False,
            timeout_graceful_shutdown=api.state.legate.config.drain_seconds + 1,
        )
        super().__init__(config)
        self._on_listening = on_listening
        self._state = api.state
        self._state.service.runs_apart = True

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        with signals.handling_stops():
            super().run(sockets)
        if failure := self._state.service.failure:
            raise failure

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_listening()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Note the stop. uvicorn's handler would raise the signal again before the store closes."""
        signals.note_stop()

    async def on_tick(self, counter: int) -> bool:
        must_stop = signals.is_stopping() or bool(self._state.service.failure)
        return await super().on_tick(counter) or must_stop

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Keep listening until the queue's runs have ended, so their clients get the results.

        Every stream is cut at `should_exit`, so MCP's calls finish before that too.
        """
        service, began = self._state.service, time.monotonic()
        linger = _LINGER_S if service.dispatcher.pool.running else 0
        if mcp := getattr(self._state, "mcp", None):
            mcp.end_subscriptions()
        await service.stop()
        await asyncio.sleep(linger)
        left = (self.config.timeout_graceful_shutdown or 0) - int(time.monotonic() - began)
        self.config.timeout_graceful_shutdown = max(left, 1)
        draining = asyncio.create_task(mcp.drain() if mcp else asyncio.sleep(0))
        draining.add_done_callback(lambda _: setattr(self, "should_exit", True))
        await super().shutdown(sockets)
        draining.cancel()
