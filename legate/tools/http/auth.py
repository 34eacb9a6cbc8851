"""Add credentials to a tool's HTTP requests, and drop them on a redirect to another origin."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import httpx

from legate.auth.access import Access, ConsentNeeded
from legate.auth.exchange import SAFE_METHODS
from legate.auth.guard import GuardedTransport
from legate.domain.errors import ToolAuthError, ToolError, unanswered

# Any other header may hold a secret, whatever it is called.
_FOR_ANY_ORIGIN = (
    *("accept", "accept-encoding", "accept-language", "range", "user-agent"),
    *("content-encoding", "content-length", "content-type", "transfer-encoding"),
)
# httpx copies a request's extensions to its redirect, so these follow a chain of hops.
_ORIGIN, _CROSS_ORIGIN, _WROTE = "legate.origin", "legate.cross_origin", "legate.wrote"


class AuthorizingTransport(httpx.AsyncBaseTransport):
    """Adds credentials to a copy of each request, so that the tool never sees them."""

    def __init__(self, access: Access, loop: asyncio.AbstractEventLoop) -> None:
        self._access = access
        self._loop = loop
        self._guard = GuardedTransport(access.allows_private_urls, "LEGATE_ALLOW_PRIVATE_TOOL_URLS")

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, notes = request.url, request.extensions
        origin = (url.scheme, url.raw_host, url.port)
        if notes.setdefault(_ORIGIN, origin) != origin:
            notes[_CROSS_ORIGIN] = True
        try:
            response, authorized = await self._send(request)
            if authorized and response.status_code == 401:
                response = await self._retry(request, response)
        except ToolError as error:
            raise unanswered(error) if notes.get(_WROTE) else error from None
        except ConsentNeeded as consent:
            if notes.get(_WROTE):  # Starting again after the consent would repeat the write.
                raise unanswered(ToolAuthError(f"after a redirect, {consent}")) from None
            raise
        if response.has_redirect_location and request.method not in SAFE_METHODS:
            notes[_WROTE] = True
        return response

    async def _retry(self, request: httpx.Request, refusal: httpx.Response) -> httpx.Response:
        try:
            if not await self._on_own_loop(self._access.rejected()):
                return refusal
        except BaseException:
            await refusal.aclose()
            raise
        await refusal.aclose()
        return (await self._send(request))[0]

    async def _send(self, request: httpx.Request) -> tuple[httpx.Response, bool]:
        notes = request.extensions
        cross_origin, credential = notes.get(_CROSS_ORIGIN), notes.get("credential")
        headers = httpx.Headers(
            [(k, v) for k, v in request.headers.raw if not cross_origin or _is_harmless(k)]
        )
        # With a Host of the caller's choice, a shared server would hand a credential to a tenant.
        headers["Host"] = request.url.netloc.decode()
        sent = httpx.Request(
            request.method,
            request.url,
            headers=headers,
            content=await request.aread(),
            extensions=notes,
        )
        authorized = False
        if not cross_origin and credential is not False:
            asking = self._access.authorize(sent, credential, notes.get("scheme"))
            authorized = await self._on_own_loop(asking)
        response = await self._guard.handle_async_request(sent)
        _drop_echoed_query(response, request.url, sent.url)
        return response, authorized

    async def _on_own_loop(self, work: Coroutine[Any, Any, bool]) -> bool:
        """Await a coroutine on the tool call's loop, since a sync tool may have started another."""
        if asyncio.get_running_loop() is self._loop:
            return await work
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))


def _is_harmless(header: bytes) -> bool:
    return header.decode("latin-1").lower() in _FOR_ANY_ORIGIN


def _drop_echoed_query(response: httpx.Response, asked: httpx.URL, sent: httpx.URL) -> None:
    """Remove a credential's query parameters from a redirect's URL, which often repeats them."""
    added = set(sent.params.multi_items()) - set(asked.params.multi_items())
    if added and "Location" in response.headers:
        with suppress(httpx.InvalidURL):  # The client reports that.
            target = httpx.URL(response.headers["Location"])
            pairs = target.params.multi_items()
            if added.intersection(pairs):
                kept = tuple(pair for pair in pairs if pair not in added)
                response.headers["Location"] = str(target.copy_with(params=kept))
