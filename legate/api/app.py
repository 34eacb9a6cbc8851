"""Putting the ASGI app together."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from starlette.routing import Route

from legate import __version__
from legate.api import a2a, chat, problems, streams, telemetry, web, webhooks
from legate.api.access import role_for
from legate.api.frame import framed
from legate.api.mcp.endpoint import McpEndpoint
from legate.api.mcp.offer import McpOffer, open_offer
from legate.api.routes import (
    agents,
    audit,
    auth,
    control,
    drafts,
    erasure,
    exports,
    health,
    knowledge,
    pending,
    plan_parts,
    plans,
    replay,
    runs,
    sessions,
    store,
    subscriptions,
    tokens,
    tools,
    usage,
)
from legate.api.service import Service
from legate.application.app import Legate, core_of
from legate.domain.errors import ConfigurationError


def create_app(legate: Legate, *, mcp: McpOffer | None = None) -> FastAPI:
    """The HTTP interface to `legate`, to serve or to mount. Opens its store.

    `mcp` is what `/mcp` offers: by default the agents, and no tool.
    """
    core_of(legate).projector  # noqa: B018  A store that will not open is no client's fault.
    if not has_token(legate):
        raise ConfigurationError(
            "the HTTP interface always asks for a token: run `legate token create`, "
            "set LEGATE_API_TOKEN, or pass Legate(api_token=...)"
        )
    service = Service(legate)
    guard = service.guard
    app = framed(
        service,
        _Api,
        title="Legate",
        version=__version__,
        docs_url=None,  # Both pages would load scripts from a CDN.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    v1 = APIRouter(
        prefix="/api/v1",
        dependencies=[Depends(guard)],
        responses=problems.declared(400, 401, 403, 422, 429, 500, 503),
    )
    for subject in (
        agents,
        runs,
        sessions,
        control,
        replay,
        exports,
        erasure,
        pending,
        plans,
        plan_parts,
        knowledge,
        usage,
        audit,
        auth,
        tools,
        drafts,
        tokens,
        store,
        streams,
        subscriptions,
    ):
        v1.include_router(subject.router)
    for part in (webhooks, chat, a2a, telemetry, web):
        part.install(app, service)
    app.include_router(v1)
    app.include_router(health.router)
    app.include_router(auth.callback)
    offered = open_offer(mcp or McpOffer(), legate)
    endpoint = McpEndpoint(*offered, partial(guard.check, needed="operator"))
    app.state.mcp = endpoint
    app.routes.append(Route("/mcp", endpoint, methods=["GET", "POST", "DELETE"]))
    return app


def has_token(legate: Legate) -> bool:
    stored = any(not row.revoked for row in legate.tokens.list())
    return stored or core_of(legate).settings.api_token is not None


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """FastAPI would list a response's model under application/json, so ours is added here."""
        document = super().openapi()
        schemas = document["components"]["schemas"]
        schemas["ProblemDetails"] = problems.ProblemDetails.model_json_schema()
        for item in document["paths"].values():
            for method, operation in item.items():
                if "security" in operation:
                    operation["x-role"] = role_for(method, operation)
        return document
