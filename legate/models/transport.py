"""The HTTP client that all remote models share. It works in any event loop."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import cache

import httpx

from legate.domain.messages import ModelError
from legate.domain.values import MAX_BYTES
from legate.models import connections
from legate.models.failures import provider_error

# A model may think for minutes, so only the runtime limits how long a reply takes.
TIMEOUTS = httpx.Timeout(None, connect=10).as_dict()
# A stream wraps each token in an envelope, so it is far longer than the reply that it carries.
_MAX_STREAM_BYTES = 4 * MAX_BYTES
_STREAM_TYPES = ("text/event-stream", "application/x-ndjson")


@cache
def client() -> httpx.AsyncClient:
    """Return the client. It raises ModelError for a network fault, error status or huge body."""
    return httpx.AsyncClient(transport=_Transport())


class _Transport(httpx.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        request.extensions["timeout"] = TIMEOUTS
        async with AsyncExitStack() as cleanup:
            with network_faults(request):
                response = await connections.send(request, cleanup)
            if response.is_success:
                # Only this header: the body is decoded already.
                headers = {"content-type": response.headers.get("content-type", "")}
                body = _Body(response, cleanup.pop_all())
                return httpx.Response(response.status_code, headers=headers, stream=body)
            text = b"".join([chunk async for chunk in _bounded(response)]).decode(errors="replace")
        try:
            said = json.loads(text)
        except (ValueError, RecursionError):
            said = text
        url = request.url.copy_with(userinfo=b"", query=None)  # Either may hold a secret.
        raise provider_error(said, response.status_code, response.headers, str(url))


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: httpx.Response, cleanup: AsyncExitStack) -> None:
        self._response = response
        self._cleanup = cleanup

    def __aiter__(self) -> AsyncIterator[bytes]:
        return _bounded(self._response)

    async def aclose(self) -> None:
        await self._cleanup.aclose()


def _bounded(response: httpx.Response) -> AsyncIterator[bytes]:
    streamed = response.headers.get("content-type", "").startswith(_STREAM_TYPES)
    return bounded(response, _MAX_STREAM_BYTES if streamed else MAX_BYTES)


async def bounded(response: httpx.Response, room: int) -> AsyncIterator[bytes]:
    """Yield a response's body. Raises ModelError once it has passed `room` bytes."""
    with network_faults(response.request):
        async for chunk in response.aiter_bytes():
            room -= len(chunk)
            if room < 0:
                raise ModelError("the reply is larger than 16 MB")
            yield chunk


@contextmanager
def network_faults(request: httpx.Request) -> Iterator[None]:
    """Turn a network fault into a ModelError that may be retried."""
    try:
        yield
    except httpx.RequestError as fault:
        cause = str(fault) or type(fault).__name__
        message = f"the connection to {request.url.netloc.decode()} failed: {cause}"
        raise ModelError(message, retryable=True) from fault
