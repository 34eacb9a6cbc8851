"""Open connections, kept for each event loop, since no other loop could use or close them."""

import asyncio
import atexit
import concurrent.futures
import os
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from functools import cache

import httpx

from legate import forks

_LIMITS = httpx.Limits(keepalive_expiry=30)
_ssl_context = cache(httpx.create_ssl_context)


class _Pool:
    """Clients that each serve one request at a time.

    One shared client would queue concurrent requests behind whichever connection was idle.
    """

    def __init__(self) -> None:
        self.clients: list[httpx.AsyncClient] = []
        self.idle: defaultdict[bytes, list[httpx.AsyncClient]] = defaultdict(list)
        self.lifetime = self._close_at_shutdown()

    def add(self) -> httpx.AsyncClient:
        self.clients.append(httpx.AsyncClient(verify=_ssl_context(), limits=_LIMITS))
        return self.clients[-1]

    async def close(self) -> None:
        self.idle.clear()
        while self.clients:
            await self.clients.pop().aclose()

    async def _close_at_shutdown(self) -> AsyncGenerator[None]:
        # A loop has no shutdown hook, but it closes its suspended generators before it ends.
        try:
            yield
        finally:
            await self.close()


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


async def send(request: httpx.Request, cleanup: AsyncExitStack) -> httpx.Response:
    """Send a request and return its unread response. Closing `cleanup` frees the connection."""
    pool = await _running_pool()
    idle = pool.idle[request.url.netloc]
    client = idle.pop() if idle else pool.add()
    cleanup.callback(idle.append, client)
    response = await client.send(request, stream=True)
    cleanup.push_async_callback(response.aclose)
    return response


async def _running_pool() -> _Pool:
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        for other in list(_pools):
            if other.is_closed():
                _pools.pop(other, None)
        _pools[loop] = _Pool()
        await anext(_pools[loop].lifetime)
    return _pools[loop]


@atexit.register
def _close_in_daemon_threads() -> None:
    """Close the connections of loops that never shut down, which would warn as Python exits."""
    closing = [
        asyncio.run_coroutine_threadsafe(pool.close(), loop)
        for loop, pool in list(_pools.items())
        if loop.is_running()
    ]
    concurrent.futures.wait(closing, timeout=1)


def _leave_to_parent() -> None:
    forks.abandon(_pools.copy())
    _pools.clear()


os.register_at_fork(after_in_child=_leave_to_parent)
