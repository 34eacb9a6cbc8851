"""The HTTP and SSE transports: the SDK's own, on a client with size limits and clear errors."""

import logging
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, cast

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from legate.auth.discovery import challenge_parameters
from legate.domain.errors import McpConnectionError, McpProtocolError
from legate.domain.values import MAX_BYTES
from legate.tools.background_loop import THREAD
from legate.tools.mcp.errors import TOO_LARGE, Fault, Report, session_lost
from legate.tools.mcp.target import Target

_EVENTS, _JSON = "text/event-stream", "application/json"
_END_OF_EVENT = re.compile(rb"\n\n|\r\r|\r\n\r\n")


@asynccontextmanager
async def http_streams(
    target: Target, on_session: Callable[[], None]
) -> AsyncIterator[tuple[Any, Any]]:
    """Connect over streamable HTTP. `on_session` is called if the server gives a session id."""

    async def look(response: httpx2.Response) -> None:
        if "mcp-session-id" in response.headers:
            on_session()

    client = _Client(target)
    client.event_hooks["response"].append(look)
    async with (
        client,
        streamable_http_client(
            target.url,
            http_client=client,
            max_sse_event_size=None,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


def sse_streams(target: Target, report: Report) -> AbstractAsyncContextManager[tuple[Any, Any]]:
    def client(*_: object, **__: object) -> httpx2.AsyncClient:
        return _Client(target, report)

    return sse_client(target.url, httpx_client_factory=client, max_sse_event_size=None)


class _Client(httpx2.AsyncClient):
    """Checks each reply. SSE needs `report`, as the SDK only logs a failure and waits for ever."""

    def __init__(self, target: Target, report: Report | None = None) -> None:
        # The connection has the time limits. Unpacked, a compressed reply could be of any size.
        super().__init__(
            timeout=None, headers={"Accept-Encoding": "identity"}, limits=httpx2.Limits()
        )
        self._target = target
        self._report = report

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await self._sent(request, options)
            try:
                await self._check(response)
            except BaseException:
                await response.aclose()
                raise
            return response
        except Fault as fault:
            # A GET resumes the answer to a call, and other calls may wait on an event stream.
            fault.settled &= request.method == "POST" and not self._report
            if self._report:
                self._report(fault)
            raise httpx2.RequestError(fault.reason) from fault

    async def _sent(self, request: httpx2.Request, options: dict[str, Any]) -> httpx2.Response:
        target = self._target
        if _origin(request.url) != _origin(httpx2.URL(target.url)):
            raise _redirected(request.url)
        request.headers.update(dict(target.headers))
        if target.query:
            request.url = request.url.copy_merge_params(target.query)
        try:
            response = await super().send(request, **options)
        except httpx2.RequestError as error:
            cause = target.quote(str(error)) or type(error).__name__
            if isinstance(error, httpx2.ConnectError):
                where = _origin(request.url)
                raise Fault(f"cannot be reached at {where}: {cause}", settled=True) from None
            raise Fault(f"broke off the connection: {cause}") from None
        response.stream = _Body(response, self._report or (lambda _: None))
        return response

    async def _check(self, response: httpx2.Response) -> None:
        request, status, kind = response.request, response.status_code, _type_of(response)
        if response.next_request and _origin(response.next_request.url) != _origin(request.url):
            raise _redirected(response.next_request.url)
        if response.headers.get("content-encoding", "identity") != "identity":
            raise Fault("sent a compressed reply, which was not asked for", McpProtocolError)
        if response.is_error:
            body = b"" if kind == _EVENTS else await response.aread()
            in_session = request.method == "POST" and "mcp-session-id" in request.headers
            # Many servers on the TypeScript SDK say this, where the protocol asks for a 404.
            if in_session and status == 400 and b"-32000" in body and b"session" in body.lower():
                raise session_lost()
            # The SDK reads the protocol's own errors, and knows what a lost session looks like.
            lost = status == 404 and "mcp-session-id" in request.headers
            if self._report or not (lost or (status in (400, 404) and b'"jsonrpc"' in body)):
                said = "" if kind == "text/html" else self._target.quote(body)
                reason = f"answered HTTP {status} {response.reason_phrase}: {said}".rstrip(": ")
                challenge = response.headers.get("www-authenticate", "")
                asked = challenge_parameters(challenge)
                if asked.get("error") == "insufficient_scope" and "scope" in asked:
                    scope = self._target.quote(asked["scope"])
                    reason += f"; it needs the scope {scope!r}, which `oauth.scopes` can ask for"
                raise Fault(reason, McpConnectionError, status < 500, status, challenge=challenge)
        elif response.is_success and self._awaits_answer(request) and kind not in (_JSON, _EVENTS):
            raise Fault(f"answered with {kind or 'nothing'}, which is not MCP", McpProtocolError)

    def _awaits_answer(self, request: httpx2.Request) -> bool:
        if self._report:
            return request.method == "GET"
        return request.extensions.get("mcp.message_kind") == "request"


class _Body(httpx2.AsyncByteStream):
    """A response body that limits the size of a reply, or of each event in a stream."""

    def __init__(self, response: httpx2.Response, ended: Callable[[Fault], None]) -> None:
        self._stream = cast(httpx2.AsyncByteStream, response.stream)
        self._events = _type_of(response) == _EVENTS
        self._ended = ended

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, closed = 0, Fault("closed its event stream")
        try:
            async for chunk in self._stream:
                if (size := size + len(chunk)) > MAX_BYTES:
                    self._ended(fault := Fault(TOO_LARGE, McpProtocolError))
                    raise httpx2.RequestError(TOO_LARGE) from fault
                if self._events and _END_OF_EVENT.search(chunk):
                    size = 0
                yield chunk
        except httpx2.TransportError:
            self._ended(closed)
            raise
        if self._events:
            self._ended(closed)

    async def aclose(self) -> None:
        await self._stream.aclose()


def _without_query(record: logging.LogRecord) -> bool:
    """Remove queries from logged URLs: one may hold a key, and no call's masker sees these."""
    if record.threadName == THREAD and isinstance(record.args, tuple):
        record.args = tuple(
            each.copy_with(query=None) if isinstance(each, httpx2.URL) else each
            for each in record.args
        )
    return True


logging.getLogger("httpx2").addFilter(_without_query)


def _origin(url: httpx2.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _type_of(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


def _redirected(url: httpx2.URL) -> Fault:
    return Fault(
        f"redirects to another origin, {_origin(url)}, which is not followed", settled=True
    )
