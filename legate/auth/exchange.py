"""One HTTP request on a connection of its own, within limits of time and size."""

import asyncio
import os
import ssl
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import lru_cache

import httpcore
import httpx

from legate.domain.errors import (
    ToolArgumentError,
    ToolCertificateError,
    ToolError,
    ToolNetworkError,
    ToolTimeoutError,
    unanswered,
)

TIMEOUT = httpx.Timeout(15, connect=5)
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")

_READS_IN_ALL = 4  # The whole exchange may take this many read time-outs.
_MAX_BYTES = 16_000_000
_PORTS = {"http": 80, "https": 443}
_CODINGS = ("gzip", "deflate", "br", "zstd")
_FAULTS = (
    ToolError,
    OSError,
    zlib.error,
    httpcore.TimeoutException,
    httpcore.NetworkError,
    httpcore.ProtocolError,
)
_network: httpcore.AsyncNetworkBackend = httpcore.AnyIOBackend()


def shown(url: httpx.URL) -> str:
    """Return a URL without its user, query and fragment, which may hold secrets."""
    return str(url.copy_with(userinfo=b"", query=None, fragment=None))


class Exchange(httpx.AsyncByteStream):
    """One request on a connection of its own, and then the body of its response."""

    def __init__(self, request: httpx.Request) -> None:
        url = request.url
        if url.scheme not in _PORTS or not url.host or not 0 < _port(url) < 65536:
            raise ToolArgumentError(f"{shown(url)!r} is not a full http:// or https:// URL")
        asked = request.extensions.get("timeout", {})
        self.timeouts = {key: asked.get(key) or s for key, s in TIMEOUT.as_dict().items()}
        self._seconds = _READS_IN_ALL * (self.timeouts["read"] or 0)
        self._request = request
        self._name = f"{request.method} {shown(url)}"
        self._stream: httpcore.AsyncNetworkStream | None = None
        self._sent = False

    async def connect(self, addresses: list[str]) -> None:
        url = self._request.url
        # An address that never answers must leave time for the next.
        share = (self.timeouts["connect"] or 0) / min(len(addresses), 2)
        for address in addresses:
            try:
                self._stream = await _network.connect_tcp(address, _port(url), share)
                break
            except (httpcore.ConnectError, httpcore.ConnectTimeout):
                if address == addresses[-1]:
                    raise
        if self._stream and url.scheme == "https":
            trust = _tls(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
            self._stream = await self._stream.start_tls(trust, url.raw_host.decode())

    async def send(self) -> httpx.Response:
        assert self._stream
        request, url = self._request, self._request.url
        headers = httpx.Headers(request.headers)
        headers["Connection"] = "close"
        if headers.get("Accept-Encoding") != "identity":
            headers["Accept-Encoding"] = "gzip"
        outgoing = httpcore.Request(
            request.method,
            httpcore.URL(scheme=url.scheme, host=url.raw_host, port=url.port, target=url.raw_path),
            headers=headers.raw,
            content=request.stream,
            extensions={"timeout": self.timeouts},
        )
        connection = httpcore.AsyncHTTP11Connection(outgoing.url.origin, self._stream)
        self._sent = True
        self._deadline = asyncio.get_running_loop().time() + self._seconds
        async with asyncio.timeout_at(self._deadline):
            answer = await connection.handle_async_request(outgoing)
        self._chunks = answer.aiter_stream()
        headers = httpx.Headers(answer.headers)
        self._zipped = self._take_encoding(headers)
        about = {key: answer.extensions[key] for key in ("http_version", "reason_phrase")}
        return httpx.Response(answer.status, headers=headers, stream=self, extensions=about)

    def _take_encoding(self, headers: httpx.Headers) -> bool:
        """Remove Content-Encoding, as httpx decompresses without a limit. True if compressed."""
        named = headers.get_list("Content-Encoding", split_commas=True)
        codings = [each for each in map(str.lower, named) if each in _CODINGS]
        if codings not in ([], ["gzip"], ["deflate"]):
            raise ToolError(f"{self._name} answered in {', '.join(codings)}, and not in gzip")
        if codings:
            del headers["Content-Encoding"]
            headers.pop("Content-Length", None)
        return bool(codings)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Either of gzip and zlib.
        received = given = 0
        try:
            with self.typed_errors():
                while data := await self._next_chunk():
                    received += len(data)
                    while chunk := inflater.decompress(data, 65536) if self._zipped else data:
                        given += len(chunk)
                        self._check_size(given)
                        yield chunk
                        data = inflater.unconsumed_tail
                    self._check_size(received)
                if self._zipped and received and not inflater.eof:
                    raise zlib.error
        finally:
            await self.aclose()

    async def _next_chunk(self) -> bytes:
        # A server that always has more never lets the time-out below interrupt a wait.
        if asyncio.get_running_loop().time() > self._deadline:
            raise TimeoutError
        async with asyncio.timeout_at(self._deadline):
            return await anext(self._chunks, b"")

    def _check_size(self, size: int) -> None:
        if size > _MAX_BYTES:
            raise ToolError(f"the answer to {self._name} is larger than {_MAX_BYTES:,} bytes")

    async def aclose(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            await stream.aclose()

    @contextmanager
    def typed_errors(self) -> Iterator[None]:
        # Libraries' messages quote headers and what the server echoed, so none is passed on.
        try:
            yield
        except httpcore.LocalProtocolError:
            raise ToolArgumentError(
                f"{self._name} has a method or header that is not valid"
            ) from None
        except _FAULTS as fault:
            error = self._typed(fault)
            if self._sent and self._request.method not in SAFE_METHODS:
                unanswered(error)
            raise error from None

    def _typed(self, fault: BaseException) -> ToolError:
        if isinstance(fault, ToolError):
            return fault
        if isinstance(fault, TimeoutError | httpcore.TimeoutException):
            if not self._sent:
                what = f"could not connect within {self.timeouts['connect']:g} s"
            elif isinstance(fault, TimeoutError):
                what = f"did not finish within {self._seconds:g} s"
            else:
                step = "write" if isinstance(fault, httpcore.WriteTimeout) else "read"
                what = f"got no answer for {self.timeouts[step]:g} s"
            return ToolTimeoutError(f"{self._name} {what}")
        if isinstance(fault, zlib.error | httpcore.ProtocolError):
            return ToolNetworkError(f"{self._name} got no complete and valid HTTP answer")
        while fault.__cause__ and not isinstance(fault, ssl.SSLError):
            fault = fault.__cause__
        if isinstance(fault, ssl.SSLCertVerificationError):
            return ToolCertificateError(
                f"{self._name}: the certificate was refused: {fault.verify_message}"
            )
        if isinstance(fault, ssl.SSLError):
            return ToolNetworkError(f"{self._name}: TLS failed: {fault.reason}")
        what = "lost its connection" if self._sent else "could not connect"
        number = getattr(fault, "errno", None)
        return ToolNetworkError(
            f"{self._name} {what}{f': {os.strerror(number)}' if number else ''}"
        )


def _port(url: httpx.URL) -> int:
    return _PORTS[url.scheme] if url.port is None else url.port


@lru_cache(4)
def _tls(*_settings: str | None) -> ssl.SSLContext:
    """Build the TLS context. That is slow, so it is cached by the certificate settings."""
    return httpx.create_ssl_context()
