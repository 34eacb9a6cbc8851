"""Serving one client over standard input and output."""

from collections.abc import Callable, Mapping
from typing import Any, TextIO

import anyio
from mcp.server.stdio import stdio_server

from legate.api.mcp.server import LegateServer
from legate.application.offering import Offering
from legate.tools.calling import call_user


async def serve(
    offering: Offering, resources: Mapping[str, Callable[..., Any]], reader: TextIO, writer: TextIO
) -> None:
    server = LegateServer(offering, resources)
    async with stdio_server(_Lines(reader), anyio.wrap_file(writer)) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


class _Lines(anyio.AsyncFile[str]):
    async def readline(self) -> str:
        """anyio's own cannot be cancelled, so Ctrl-C would wait for another line."""
        line: str = await call_user(self.wrapped.readline)
        return line
