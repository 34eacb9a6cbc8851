"""Carry an SDK's request over Legate's own connections.

An SDK then holds nothing that belongs to an event loop or a process, cannot retry or read without
bound, and gets a provider's errors as ModelError.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import httpx
import httpx2

from legate.domain.values import MAX_BYTES, Json
from legate.models import connections
from legate.models.providers import errors
from legate.models.transport import TIMEOUTS, bounded, network_faults

T = TypeVar("T")

# SDKs also describe the machine, and OpenAI's adds headers meant for OpenAI whatever the host.
_HEADERS = ("accept", "anthropic-beta", "anthropic-version", "content-type", "user-agent")
_SSE = "text/event-stream"
_STREAMS = (_SSE, "application/vnd.amazon.eventstream")

current: ContextVar["Exchange"] = ContextVar("exchange")


class Exchange:
    """One request and its response. `fields` are added to the request's body."""

    def __init__(self, fields: dict[str, Json], cleanup: AsyncExitStack) -> None:
        self.fields = fields
        self._sent = False
        self._cleanup = cleanup
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._ended = False

    def was_sent(self) -> bool:
        return self._sent

    async def send(self, request: httpx.Request) -> httpx.Response:
        """Return a successful response, still unread, or raise ModelError."""
        self._sent = True
        request.extensions["timeout"] = TIMEOUTS
        with network_faults(request):
            response = await connections.send(request, self._cleanup)
        kind = response.headers.get("content-type", "")
        if response.is_success and kind.startswith(_STREAMS):
            # A stream wraps each token in an envelope, so it is far longer than its reply.
            chunks = bounded(response, 4 * MAX_BYTES)
            body: Any = _checked_events(chunks) if kind.startswith(_SSE) else chunks
        else:
            body = b"".join([chunk async for chunk in bounded(response, MAX_BYTES)])
            errors.check_response(response, body)
        return httpx.Response(response.status_code, headers={"content-type": kind}, content=body)

    def from_thread(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait in another thread for `work`, which runs on the loop until the exchange ends."""
        return asyncio.run_coroutine_threadsafe(self._until_ended(work), self._loop).result()

    async def end(self) -> None:
        """Cancel what threads are waiting for."""
        self._ended = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _until_ended(self, work: Coroutine[Any, Any, T]) -> T:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if self._ended:
            task.cancel()
        return await task


@asynccontextmanager
async def exchanging(fields: dict[str, Json]) -> AsyncIterator[Exchange]:
    """Begin the exchange that SDKs use within the block, and free its connection afterwards."""
    async with AsyncExitStack() as cleanup:
        exchange = Exchange(fields, cleanup)
        token = current.set(exchange)
        try:
            yield exchange
        finally:
            current.reset(token)
            await exchange.end()


def httpx_client(credentials: dict[str, str]) -> httpx.AsyncClient:
    """Make a client for an SDK. It sends the headers `credentials` in place of the SDK's own."""
    return httpx.AsyncClient(transport=_Transport(credentials), trust_env=False)


def httpx2_client(credentials: dict[str, str]) -> httpx2.AsyncClient:
    """The same, for an SDK that is built on httpx2."""
    return httpx2.AsyncClient(transport=_Transport2(credentials), trust_env=False)


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, credentials: dict[str, str]) -> None:
        self._credentials = credentials

    async def handle_async_request(self, request: httpx.Request | httpx2.Request) -> httpx.Response:
        exchange, body = current.get(), await request.aread()
        if exchange.fields:
            body = json.dumps(json.loads(body) | exchange.fields).encode()
        headers = {name: request.headers[name] for name in _HEADERS if name in request.headers}
        headers |= self._credentials
        own = httpx.Request(request.method, str(request.url), headers=headers, content=body)
        return await exchange.send(own)


class _Transport2(httpx2.AsyncBaseTransport):
    def __init__(self, credentials: dict[str, str]) -> None:
        self._transport = _Transport(credentials)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = await self._transport.handle_async_request(request)
        return httpx2.Response(
            response.status_code,
            headers={"content-type": response.headers["content-type"]},
            content=response.aiter_bytes(),
        )


async def _checked_events(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Pass on a stream's lines, until one reports an error. SDKs lose or swallow some of those."""
    line = bytearray()
    async for chunk in chunks:
        *endings, rest = chunk.split(b"\n")
        for ending in endings:
            line += ending
            if line.startswith(b"data:"):
                errors.check_document(bytes(line[5:]))
            # An SDK stops reading at this line, and the connection could not be used again.
            if not line.startswith(b"data: [DONE]"):
                yield bytes(line + b"\n")
            line.clear()
        line += rest
    yield bytes(line + b"\n\n")
