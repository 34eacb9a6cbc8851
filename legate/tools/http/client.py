"""The clients behind `ToolContext.http`: httpx's own, which raise on an error status."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import httpx

from legate.auth.access import Access, ConsentNeeded
from legate.auth.exchange import SAFE_METHODS, TIMEOUT, shown
from legate.domain.errors import (
    GATEWAY_FAILURES,
    ToolError,
    ToolHttpError,
    ToolNetworkError,
    is_unanswered,
    unanswered,
)
from legate.tools.http.auth import AuthorizingTransport

T = TypeVar("T")

_MAX_REDIRECTS = 10
_QUOTED_CHARS = 300
_SETTINGS: dict[str, Any] = {
    "timeout": TIMEOUT,
    "follow_redirects": True,
    "max_redirects": _MAX_REDIRECTS,
    "trust_env": False,
    "headers": {"User-Agent": "legate"},
}


def client_for(
    access: Access, loop: asyncio.AbstractEventLoop, lost: set[str] | None = None
) -> httpx.Client | httpx.AsyncClient:
    """Make a client, async if a loop is running. It holds nothing open, and needs no closing.

    It keeps in `lost` each write that has had no answer.
    """
    transport, lost = AuthorizingTransport(access, loop), set() if lost is None else lost
    if _running_loop():
        return _AsyncClient(access, transport, lost)
    return _Client(access, _FromThread(transport, loop), lost)


def http_error(response: httpx.Response, access: Access) -> ToolHttpError:
    """Build the error for a response that has been read, quoting the start of its body."""
    start = response.content.decode(errors="replace")
    if len(start) > _QUOTED_CHARS:
        start = access.masked(start[:_QUOTED_CHARS], cut=True) + "…"
    status = f"{response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}"
    message = f"{response.request.method} {shown(response.url)} answered {status.strip()}"
    quoted = " ".join(access.masked(start).split())
    return ToolHttpError(f"{message}: {quoted}" if quoted else message, response=response)


class _AsyncClient(httpx.AsyncClient):
    def __init__(self, access: Access, transport: httpx.AsyncBaseTransport, lost: set[str]) -> None:
        super().__init__(transport=transport, **_SETTINGS)
        self._lost = lost
        self._access = access

    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        await request.aread()  # A redirect or a retry sends the body again.
        with _noting_loss(request, self._lost) as answered, _redirect_errors(request):
            answered(response := await super().send(request, **options))
        if _must_raise(response):
            await response.aread()
            raise http_error(response, self._access)
        return response


class _Client(httpx.Client):
    def __init__(self, access: Access, transport: httpx.BaseTransport, lost: set[str]) -> None:
        super().__init__(transport=transport, **_SETTINGS)
        self._lost = lost
        self._access = access

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        request.read()
        with _noting_loss(request, self._lost) as answered, _redirect_errors(request):
            answered(response := super().send(request, **options))
        if _must_raise(response):
            response.read()
            raise http_error(response, self._access)
        return response


def _must_raise(response: httpx.Response) -> bool:
    return response.is_error and response.request.extensions.get("raise_for_status", True)


@contextmanager
def _noting_loss(
    request: httpx.Request, lost: set[str]
) -> Iterator[Callable[[httpx.Response], None]]:
    """Count a write as lost until it is answered. The tool may catch the error, or cancel it."""
    name = f"{request.method} {request.url}"
    was_lost = name in lost

    def answered(response: httpx.Response) -> None:
        # A repeat that succeeds has told the tool how things stand.
        if response.is_success or not (was_lost or response.status_code in GATEWAY_FAILURES):
            lost.discard(name)

    if request.method not in SAFE_METHODS:
        lost.add(name)
    try:
        yield answered
    except (Exception, ConsentNeeded) as error:
        if not (was_lost or is_unanswered(error)):
            lost.discard(name)
        raise


@contextmanager
def _redirect_errors(request: httpx.Request) -> Iterator[None]:
    name = f"{request.method} {shown(request.url)}"
    try:
        yield
    except (httpx.TooManyRedirects, httpx.RemoteProtocolError, httpx.InvalidURL) as fault:
        endless = isinstance(fault, httpx.TooManyRedirects)
        how = "too many times" if endless else "to a URL that is not valid"
        error = ToolNetworkError(f"{name} was redirected {how}")
        raise error if request.method in SAFE_METHODS else unanswered(error) from None


class _FromThread(httpx.BaseTransport):
    """A blocking transport that sends a thread's requests on the tool call's event loop."""

    def __init__(self, transport: AuthorizingTransport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        response = _wait(self._transport.handle_async_request(request), self._loop)
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _BodyFromThread(response.stream, self._loop)
        return response


class _BodyFromThread(httpx.SyncByteStream):
    def __init__(self, body: httpx.AsyncByteStream, loop: asyncio.AbstractEventLoop) -> None:
        self._body = body
        self._loop = loop

    def __iter__(self) -> Iterator[bytes]:
        chunks = aiter(self._body)

        async def next_chunk() -> bytes:
            return await anext(chunks, b"")

        while chunk := _wait(next_chunk(), self._loop):
            yield chunk

    def close(self) -> None:
        _wait(self._body.aclose(), self._loop)


def _wait(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> T:
    if _running_loop() is loop or loop.is_closed():
        work.close()
        raise ToolError("this HTTP client belongs to another call; use this call's `context.http`")
    return asyncio.run_coroutine_threadsafe(work, loop).result()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
