"""One connection to a server. One task opens and closes it, and any other may use it."""

import asyncio
import logging
import math
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any, TypeVar

import anyio
from mcp import ClientSession, types

from legate.domain.agent.mcp import McpServer
from legate.domain.errors import McpConnectionError, McpProtocolError, McpRemoteToolError
from legate.domain.values import Json, as_text
from legate.tools.background_loop import spawn
from legate.tools.mcp.errors import JUNK, Fault, fault_of
from legate.tools.mcp.listing import Listing, listing_of
from legate.tools.mcp.remote import http_streams, sse_streams
from legate.tools.mcp.results import value_of
from legate.tools.mcp.stdio import ServerProcess
from legate.tools.mcp.target import Target

T = TypeVar("T")

_PROBE_SECONDS = 2
_MAX_JUNK_EVENTS = 20
_STDERR_TAIL = slice(-1000, None)

# The SDK logs a traceback for each fault. With no handler, Python would print them.
for _name in ("mcp.client", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Connection:
    """A session with a server. `last_listing` is its latest list of tools."""

    def __init__(self, server: McpServer, target: Target, last_listing: Listing | None) -> None:
        self.last_listing = last_listing
        self.closed_idle = False
        self.id = os.urandom(6).hex()
        self.is_stateful = server.type != "http"  # Over HTTP, only if it is given a session id.
        self._server = server
        self._target = target
        self._process = ServerProcess(target, self._end) if server.type == "stdio" else None
        self._session: ClientSession | None = None
        self._ready = asyncio.Event()  # There is a session, or there never will be.
        self._fault: Fault | None = None
        self._retired = self._changed = False
        self._users = self._junk = 0
        self._scope = anyio.CancelScope()
        self.owner = spawn(self._own())
        self._listing = spawn(self._list(server.start_timeout))

    @property
    def is_open(self) -> bool:
        return not (self._retired or self.is_closing)

    @property
    def has_worked(self) -> bool:
        return self._session is not None

    @property
    def is_closing(self) -> bool:
        return self._scope.cancel_called

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        self._scope.deadline = math.inf
        try:
            yield
        finally:
            self._users -= 1
            self._close_when_idle()

    def close(self) -> None:
        self._end(Fault("was stopped"), responsive=True)

    async def tools(self, *, recheck: bool) -> Listing:
        """List the tools. `recheck` asks again, unless the server announces its changes."""
        if self._listing.done() and (self._changed or (recheck and not self._notifies)):
            self._listing = spawn(self._list(self._server.timeout))
        await asyncio.wait([listing := self._listing])  # Callers share it, so none cancels it.
        return listing.result()

    async def call(self, tool: str, arguments: dict[str, Json]) -> Json:
        def send(session: ClientSession) -> Awaitable[Any]:
            return session.call_tool(tool, arguments, allow_input_required=True)

        try:
            result = await self._request(send, self._server.timeout)
        except Fault as fault:
            if fault.kind is not McpRemoteToolError and self.is_open and self._listing.done():
                # Only a server that does not answer this is given up, with the state that it holds.
                self._listing = spawn(self._list(min(self._server.timeout, _PROBE_SECONDS)))
            raise
        if not isinstance(result, types.CallToolResult):
            raise Fault(f"asks for input for {tool}, which Legate does not give", McpProtocolError)
        if result.is_error:
            reason = f"says that {tool} failed: {as_text(value_of(result))}".rstrip(": ")
            raise Fault(reason, McpRemoteToolError, settled=True)
        return value_of(result)

    async def has_lost_session(self) -> bool:
        """True if the listing that follows a failed call is refused for an unknown session."""
        try:
            await self.tools(recheck=False)
        except Fault as fault:
            return fault.lost_session
        return False

    @property
    def _notifies(self) -> bool:
        """True if the server announces changed tools: never over HTTP or without a handshake."""
        greeting = self._session and self._session.initialize_result
        tools = greeting.capabilities.tools if greeting else None
        return bool(tools and tools.list_changed) and self._server.type != "http"

    async def _list(self, seconds: float) -> Listing:
        self._changed = False
        try:
            self.last_listing = await self._request(listing_of, seconds)
        except Fault as fault:
            self._retired = True
            self._close_when_idle()
            kind = McpProtocolError if fault.kind is McpRemoteToolError else fault.kind
            raise replace(fault, kind=kind, settled=True) from None
        return self.last_listing

    async def _request(self, send: Callable[[ClientSession], Awaitable[T]], seconds: float) -> T:
        async def attempt() -> T:
            await self._ready.wait()
            if self._fault or not self._session:
                raise replace(self._fault or Fault("was stopped"), settled=True)
            try:
                return await send(self._session)
            except Exception as error:
                raise replace(self._fault or fault_of(error, self._target)) from None

        self._junk = 0
        # Apart, as the SDK may take seconds to tell a hung server that a request is cancelled.
        task = spawn(attempt())
        try:
            await asyncio.wait([task], timeout=seconds)
        finally:
            late = task.cancel()
        try:
            if late:
                raise Fault(
                    f"did not {'answer' if self._session else 'start'} within {seconds:g} s"
                )
            return task.result()
        except Fault as fault:
            raise self._with_stderr(fault) from None

    def _with_stderr(self, fault: Fault) -> Fault:
        if not self._process or fault.kind is not McpConnectionError:
            return fault
        tail = self._target.quote(self._process.stderr, _STDERR_TAIL)
        return replace(fault, reason=f"{fault.reason}; it last wrote: {tail}") if tail else fault

    async def _own(self) -> None:
        client = types.Implementation(name="legate", version=version("legate-agents"))
        try:
            with self._scope:
                async with (
                    self._streams() as streams,
                    ClientSession(
                        *streams,
                        message_handler=self._on_message,
                        client_info=client,
                        validate_tool_results=False,
                    ) as session,
                ):
                    await self._handshake(session)
                    await anyio.sleep_forever()
        except Exception as error:
            self._end(fault_of(error, self._target))
        finally:
            self.closed_idle = not (self._fault or self._retired)
            self.close()

    def _streams(self) -> AbstractAsyncContextManager[tuple[Any, Any]]:
        if self._process:
            return self._process.streams()
        if self._server.type == "sse":
            return sse_streams(self._target, self._end)
        return http_streams(self._target, self._note_session)

    def _note_session(self) -> None:
        self.is_stateful = True

    async def _handshake(self, session: ClientSession) -> None:
        """Negotiate the protocol. Except over HTTP, `discover` is last: it crashes old servers."""
        over_http = self._server.type == "http"
        if over_http:
            with suppress(Exception):
                await session.discover()
        try:
            if not session.protocol_version:
                await session.initialize()
        except Exception as error:
            fault = fault_of(error, self._target)
            if fault.kind is McpRemoteToolError and not over_http:
                with suppress(Exception):
                    await session.discover()
            if not session.protocol_version:
                self._end(fault)
                return
        self._session = session
        self._ready.set()
        if self._process:
            self._process.responsive = True

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._changed = True
        elif isinstance(message, Exception):
            self._junk += 1
            if self._junk > _MAX_JUNK_EVENTS:
                self._end(Fault(JUNK, McpProtocolError))

    def _close_when_idle(self) -> None:
        if self._users:
            return
        if self._retired:
            self._end(Fault("was given up"))
        else:
            self._scope.deadline = anyio.current_time() + self._server.idle_timeout

    def _end(self, fault: Fault, responsive: bool = False) -> None:
        self._fault = self._fault or fault
        if self._process and not responsive:
            self._process.responsive = False
        self._ready.set()
        self._scope.cancel()
