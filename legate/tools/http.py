"""`ToolContext.http`."""

import asyncio

import httpx

from legate.auth.access import Access


def client_for(access: Access, loop: asyncio.AbstractEventLoop) -> httpx.Client | httpx.AsyncClient:
    raise NotImplementedError
