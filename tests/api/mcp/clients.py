"""The official client, of a server on a thread or in process."""

import json
from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from legate.api import McpOffer, create_app
from legate.api.mcp.server import LegateServer
from tests.api.serving import TOKEN, served


@asynccontextmanager
async def connected(url, token=TOKEN, **options):
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False, verify=False) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


@asynccontextmanager
async def client_of(app, options, **offer):
    with served(create_app(app, mcp=McpOffer(**offer))) as http:
        async with connected(str(http.base_url.join("/mcp")), **options) as client:
            yield client


def direct(app, **offer):
    """With no transport, for what does not depend on one."""
    return Client(LegateServer(app, app.make_mcp_catalog(McpOffer(**offer).selection)))


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def read(client, uri):
    (content,) = (await client.read_resource(uri)).contents
    return json.loads(content.text) if content.mime_type == "application/json" else content


def text(result):
    return result.content[0].text


def session_of(result):
    return result.meta["legate/session_id"]
