"""`create_app`, which puts the ASGI app together."""

from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from starlette.routing import Route

from legate import __version__
from legate.api import a2a, problems, streams, telemetry, web, webhooks
from legate.api.access import role_for
from legate.api.agui import routes as agui
from legate.api.chat import routes as chat
from legate.api.mcp.endpoint import McpEndpoint
from legate.api.mcp.offer import McpOffer
from legate.api.middleware import base_app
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
    schedules,
    sessions,
    store,
    subscriptions,
    tokens,
    tools,
    usage,
)
from legate.api.web.browser_auth import BrowserAuth
from legate.application.app import Legate
from legate.domain.errors import ConfigurationError


def create_app(legate: Legate, *, mcp: McpOffer | None = None) -> FastAPI:
    """The HTTP interface to `legate`, to serve or to mount. Opens its store.

    `mcp` is what `/mcp` offers: by default the agents, and no tool.
    """
    if not has_token(legate):
        raise ConfigurationError(
            "the HTTP interface always asks for a token: run `legate token create`, "
            "set LEGATE_API_TOKEN, or pass Legate(api_token=...)"
        )
    app = base_app(
        legate,
        _Api,
        title="Legate",
        version=__version__,
        docs_url=None,  # Both pages would load scripts from a CDN.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    service, guard = app.state.service, app.state.guard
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
        schedules,
        store,
        streams,
        subscriptions,
    ):
        v1.include_router(subject.router)
    inbound = legate.config.webhooks
    if inbound.listener_enabled and inbound.enable_dynamic_agent_handler:
        webhooks.install(app, legate)
    for protocol in (chat, a2a, agui):
        app.include_router(protocol.router, dependencies=[Depends(guard)])
    telemetry.install(app, service.enable_telemetry(__version__), guard)
    web.install(app, BrowserAuth(service, guard, legate.config.public_url))
    app.include_router(v1)
    app.include_router(health.router)
    app.include_router(auth.callback)
    catalog = legate.make_mcp_catalog((mcp or McpOffer()).selection)
    catalog.pool = service.dispatcher.pool
    app.state.mcp = endpoint = McpEndpoint(legate, catalog)
    app.routes.append(Route("/mcp", endpoint, methods=["GET", "POST", "DELETE"]))
    return app


def has_token(legate: Legate) -> bool:
    stored = any(not row.revoked for row in legate.tokens.list())
    return stored or legate.config.api_token is not None


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Add each operation's role, and the problem schema, which is not application/json."""
        document = super().openapi()
        schemas = document["components"]["schemas"]
        schemas["ProblemDetails"] = problems.ProblemDetails.model_json_schema()
        for item in document["paths"].values():
            for method, operation in item.items():
                if "security" in operation:
                    operation["x-role"] = role_for(method, operation)
        return document
