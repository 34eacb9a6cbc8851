"""Agents for A2A clients. The SDK is an extra, and is imported at the first request."""

import asyncio
from importlib.util import find_spec

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.datastructures import URL
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from legate.api.access import App, needs
from legate.api.paths import Segment
from legate.api.service import Service, Serving
from legate.application.app import core_of
from legate.application.teams import source_named
from legate.extras import missing_extra

_CARD = "/.well-known/agent-card.json"


async def _need_sdk() -> None:
    if not find_spec("a2a"):
        raise HTTPException(501, str(missing_extra("a2a")))


_router = APIRouter(prefix="/a2a", include_in_schema=False, dependencies=[Depends(_need_sdk)])


def install(app: FastAPI, service: Service) -> None:
    app.include_router(_router, dependencies=[Depends(service.guard)])


@_router.get("/{name:path}" + _CARD)
def get_agent_card(legate: App, request: Request, name: Segment) -> Response:
    from legate.api.a2a.card import card_of

    source = source_named(core := core_of(legate), name)
    path = request.scope["raw_path"].decode("latin-1").removesuffix(_CARD)
    url, public = request.url.replace(path=path, query=""), URL(core.settings.public_url)
    if url.netloc == public.netloc:  # A proxy may not say that it has taken off the TLS.
        url = url.replace(scheme=public.scheme)
    return JSONResponse(card_of(source, str(url)))


@_router.post("/{name:path}", openapi_extra=needs("operator"))
async def call_agent(service: Serving, request: Request, name: Segment) -> Response:
    from legate.api.a2a.handler import respond

    try:
        await request.json()
    except (ValueError, RecursionError, ClientDisconnect) as error:
        raise HTTPException(400, f"the body cannot be read as JSON: {error}") from None
    return await respond(service, await asyncio.to_thread(_known, service, name), request)


def _known(service: Service, name: str) -> str:
    """A client may end the URL with a slash."""
    return source_named(core_of(service.legate), name.removesuffix("/")).name
