"""Serving the HTTP interface from this process."""

import secrets
import socket
from collections.abc import Callable
from dataclasses import replace
from types import FrameType

import uvicorn

from legate.api.app import create_app
from legate.api.mcp.offer import McpOffer
from legate.application.app import Legate, core_of
from legate.domain.errors import ConfigurationError

_GRACE_S = 10


def serve(
    app: Legate,
    host: str,
    port: int,
    announce: Callable[[str, str | None], None],
    mcp: McpOffer | None = None,
) -> None:
    """Serve until SIGINT or SIGTERM, then finish the open requests and return.

    Once it listens, `announce` gets the URL, and the token if one had to be made up.
    """
    core, made_up = core_of(app), None
    if not core.settings.api_token:
        made_up = secrets.token_urlsafe(32)
        core.settings = replace(core.settings, api_token=made_up)  # So that runs mask it too.
    api = create_app(app, mcp=mcp)
    config = uvicorn.Config(
        api,
        log_config=None,  # Logging is the program's to set up, and standard output is its own.
        access_log=False,
        timeout_graceful_shutdown=_GRACE_S,
    )
    with _listen(host, port) as listener:
        url = f"http://{_address(host, listener.getsockname()[1])}"
        _Server(config, lambda: announce(url, made_up), api.state.mcp.hang_up).run([listener])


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
        self, config: uvicorn.Config, on_listening: Callable[[], None], on_stop: Callable[[], None]
    ) -> None:
        super().__init__(config)
        self._on_listening = on_listening
        self._on_stop = on_stop

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_listening()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stop()
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn's own would raise the signal again at the end, before the store is closed."""
        self.should_exit = True
