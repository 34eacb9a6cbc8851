"""Agents for A2A clients. The SDK is an extra, and is imported at the first request."""

import asyncio
from importlib.util import find_spec

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.datastructures import URL
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from legate.api.access import App, Serving, needs
from legate.api.names import Segment
from legate.extras import missing_extra

_CARD = "/.well-known/agent-card.json"


async def _need_sdk() -> None:
    if not find_spec("a2a"):
        raise HTTPException(501, str(missing_extra("a2a")))


router = APIRouter(prefix="/a2a", include_in_schema=False, dependencies=[Depends(_need_sdk)])


@router.get("/{name:path}" + _CARD)
def get_agent_card(legate: App, service: Serving, request: Request, name: Segment) -> Response:
    from legate.api.a2a.card import card_of

    path = request.scope["raw_path"].decode("latin-1").removesuffix(_CARD)
    url, public = request.url.replace(path=path, query=""), URL(legate.config.public_url)
    if url.netloc == public.netloc:  # A proxy may not say that it has taken off the TLS.
        url = url.replace(scheme=public.scheme)
    return JSONResponse(card_of(service.messenger.definition(name), str(url)))


@router.post("/{name:path}", openapi_extra=needs("operator"))
async def call_agent(service: Serving, request: Request, name: Segment) -> Response:
    from legate.api.a2a.handler import respond

    try:
        await request.json()
    except (ValueError, RecursionError, ClientDisconnect) as error:
        raise HTTPException(400, f"the body cannot be read as JSON: {error}") from None
    name = name.removesuffix("/")  # A client may end the URL with a slash.
    agent = await asyncio.to_thread(service.messenger.definition, name)
    return await respond(service, agent.name, request)
