"""The lasting connection of a client whose protocol is older than 2026-07-28."""

from typing import Any

from mcp.server.connection import Connection
from mcp.server.context import ServerRequestContext


def connection_of(ctx: ServerRequestContext[Any]) -> Connection:
    """The SDK gives handlers no public way to its `state`, or to what runs when it ends."""
    return ctx.session._connection
