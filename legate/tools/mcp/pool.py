"""A server's connections: one for each target, so that no two credentials share one."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress

from legate.domain.agent.mcp import McpServer
from legate.domain.errors import McpConnectionError, McpError, McpRemoteToolError, unanswered
from legate.domain.values import Json, canonical
from legate.tools.mcp.connection import Connection
from legate.tools.mcp.errors import Fault
from legate.tools.mcp.listing import Listing
from legate.tools.mcp.target import Target

_logger = logging.getLogger("legate")


class Unauthorized(Exception):
    """The server answered 401: to the tool call itself if `of_call`, or else while connecting."""

    def __init__(self, error: McpError, of_call: bool, challenge: str) -> None:
        self.error = error
        self.challenge = challenge
        self.of_call = of_call


class Pool:
    """The connections to one server. Use it only on the background loop."""

    def __init__(self, server: McpServer, name: str) -> None:
        self._server = server
        self._name = name
        self._latest: dict[Target, Connection] = {}
        self._all: list[Connection] = []

    async def tools(self, target: Target) -> Listing:
        """List a server's tools. If it is down, return the last listing, so sessions can go on."""
        old = self._latest.get(target)
        last_listing = old.last_listing if old else None
        if old and old.closed_idle and last_listing is not None and self._server.type == "stdio":
            return last_listing
        try:
            async with self._connected(target, recheck=True) as (_, tools):
                return tools
        except Fault as fault:
            if last_listing is None or fault.code == 401:
                raise self._error(fault, of_call=False) from None
            _logger.warning("%s %s; its tools are taken to be as before", self._name, fault.reason)
            return last_listing

    async def call(
        self,
        target: Target,
        tool: str,
        schema: Json,
        arguments: Json,
        used: list[str],
        renewed: bool = False,
    ) -> Json:
        """Call a tool. If the server has lost the session, and so ran nothing, try one new one.

        The id of each stateful connection that the call is sent on is added to `used`.
        """
        begun = False
        try:
            async with self._connected(target, recheck=False) as (connection, tools):
                now = next((each for each in tools if each.name == tool), None)
                if not (now and canonical(now.parameters) == schema):
                    change = "has changed the schema of" if now else "no longer offers"
                    raise McpRemoteToolError(f"{self._name} {change} {tool}")
                begun = True
                if connection.is_stateful:
                    used.append(connection.id)
                try:
                    return await connection.call(tool, arguments)
                except Fault as fault:
                    # One 404 is no proof: a gateway may pass it on from a tool that has run.
                    if renewed or not (fault.lost_session and await connection.has_lost_session()):
                        raise
        except Fault as fault:
            raise self._error(fault, of_call=begun) from None
        return await self.call(target, tool, schema, arguments, used, renewed=True)

    def close(self) -> None:
        self._latest.clear()
        for connection in self._all:
            connection.close()

    async def aclose(self) -> None:
        self.close()
        if self._all:
            await asyncio.wait([connection.owner for connection in self._all])

    @asynccontextmanager
    async def _connected(
        self, target: Target, recheck: bool
    ) -> AsyncIterator[tuple[Connection, Listing]]:
        """Yield a connection and its tools, replacing one that has died since it was last used."""
        with ExitStack() as using:
            connection, tools = await self._connection(target), None
            if connection.has_worked:
                with suppress(Fault), connection.in_use():
                    tools = await connection.tools(recheck=recheck)
                if not connection.is_open:
                    connection, tools = await self._connection(target), None
            using.enter_context(connection.in_use())
            yield connection, await connection.tools(recheck=False) if tools is None else tools

    async def _connection(self, target: Target) -> Connection:
        old = self._latest.get(target)
        if old and old.is_closing and self._server.type == "stdio":
            await asyncio.wait([old.owner])  # It may hold a file or a port that the next one needs.
            old = self._latest.get(target)
        if old and old.is_open:
            return old
        new = Connection(self._server, target, old.last_listing if old else None)
        self._all = [*(each for each in self._all if not each.owner.done()), new]
        self._latest = {t: c for t, c in self._latest.items() if c in self._all} | {target: new}
        return new

    def _error(self, fault: Fault, of_call: bool) -> Exception:
        message = f"{self._name} {fault.reason}"
        if fault.kind is McpRemoteToolError:
            return McpRemoteToolError(message, code=fault.code, data=fault.data)
        error = fault.kind(message) if fault.settled else unanswered(fault.kind(message))
        refused = fault.kind is McpConnectionError and fault.code == 401
        return Unauthorized(error, of_call, fault.challenge) if refused else error
