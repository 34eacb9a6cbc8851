"""The stdio transport, for a server that is a child process.

The SDK's own transport buffers a line without limit, hides the exit status, and leaves the
children of a server that exits by itself.
"""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, cast

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from legate.domain.errors import McpProtocolError
from legate.domain.values import MAX_BYTES
from legate.tools.mcp.errors import JUNK, TOO_LARGE, Fault, Report
from legate.tools.mcp.target import Target

_MAX_JUNK_LINES = 1000  # In a row. Many servers print a banner, or log to the wrong stream.
_STDERR_BYTES = 64 * 1024
_GRACE_SECONDS = 2
_DRAIN_SECONDS = 0.5


class ServerProcess(asyncio.SubprocessProtocol):
    """A server's process and its pipes. `stderr` holds the end of its error output."""

    def __init__(self, target: Target, report: Report) -> None:
        self.stderr = bytearray()
        self.responsive = False
        self._target = target
        self._report = report
        self._stdout = asyncio.StreamReader(MAX_BYTES)
        self._reading = True
        self._gone = asyncio.Event()  # It has exited, and so has all that shared its pipes.

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[tuple[Any, Any]]:
        await self._start()
        received, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        try:
            async with received, incoming, outgoing, to_send, anyio.create_task_group() as tasks:
                tasks.start_soon(self._read, received)
                tasks.start_soon(self._write, to_send)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await self._stop()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._stdout.set_transport(self._pipe(1))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.stderr = (self.stderr + data)[-_STDERR_BYTES:]
        elif self._reading:
            self._stdout.feed_data(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._stop_reading()

    def process_exited(self) -> None:
        # A child of its own may keep the pipe open.
        asyncio.get_running_loop().call_later(_DRAIN_SECONDS, self._stop_reading)

    def connection_lost(self, exc: Exception | None) -> None:
        self._gone.set()

    async def _start(self) -> None:
        target = self._target
        env = get_default_environment() | dict(target.env)
        try:
            with anyio.CancelScope(shield=True):
                # In a process group of its own, which can be ended as a whole.
                await asyncio.get_running_loop().subprocess_exec(
                    lambda: self, *target.command, env=env, cwd=target.cwd, start_new_session=True
                )
        except OSError as error:
            what = error.filename or target.command[0]
            raise Fault(f"could not be started: {error.strerror}: {what}") from None
        except ValueError as error:
            raise Fault(f"could not be started: {error}") from None

    async def _read(self, received: MemoryObjectSendStream[SessionMessage]) -> None:
        junk = 0
        while True:
            try:
                line = await self._stdout.readline()
            except ValueError:
                return self._report(Fault(TOO_LARGE, McpProtocolError))
            if not line:
                return self._report(Fault(await self._ending()))
            try:
                text = line.decode(errors="replace")
                message = types.jsonrpc_message_adapter.validate_json(text, by_name=False)
            except ValueError:
                if (junk := junk + 1) > _MAX_JUNK_LINES:
                    reason = f"{JUNK}: {self._target.quote(line)!r}"
                    return self._report(Fault(reason, McpProtocolError))
                self.pipe_data_received(2, line)  # If a reply never comes, this may say why.
            else:
                junk = 0
                await received.send(SessionMessage(message))

    async def _write(self, to_send: MemoryObjectReceiveStream[SessionMessage]) -> None:
        """Send messages without waiting, so that a server that reads nothing blocks no caller."""
        async for each in to_send:
            if not self._pipe(0).is_closing():
                line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
                self._pipe(0).write(f"{line}\n".encode())

    async def _ending(self) -> str:
        await self._wait_for_exit(_DRAIN_SECONDS)
        if (status := self._process.get_returncode()) is None:
            return "closed its output"
        return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"

    async def _stop(self) -> None:
        """Stop the process as the protocol says: end of input, then SIGTERM, then SIGKILL."""
        try:
            self._stop_reading()
            self._pipe(1).resume_reading()
            self._pipe(0).close()
            if self.responsive:
                await self._wait_for_exit(_GRACE_SECONDS)
            self._signal(signal.SIGTERM)
            await self._wait_for_exit(_GRACE_SECONDS)
        finally:
            self._signal(signal.SIGKILL)
            await self._wait_for_exit(_DRAIN_SECONDS)
            self._process.close()

    def _stop_reading(self) -> None:
        self._reading = False
        self._stdout.feed_eof()

    async def _wait_for_exit(self, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            await self._gone.wait()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.get_pid(), number)

    def _pipe(self, fd: int) -> asyncio.Transport:
        return cast(asyncio.Transport, self._process.get_pipe_transport(fd))
