"""Serving one client over standard input and output."""

from typing import TextIO

import anyio
from mcp.server.stdio import stdio_server

from legate.api.mcp.server import LegateServer
from legate.application.app import Legate
from legate.application.protocols.mcp import McpCatalog
from legate.threads import in_thread


async def serve(app: Legate, catalog: McpCatalog, reader: TextIO, writer: TextIO) -> None:
    server = LegateServer(app, catalog)
    async with stdio_server(_Lines(reader), anyio.wrap_file(writer)) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


class _Lines(anyio.AsyncFile[str]):
    async def readline(self) -> str:
        """Read a line. Unlike anyio's own, this can be cancelled, so Ctrl-C does not wait."""
        return await in_thread(self.wrapped.readline)
