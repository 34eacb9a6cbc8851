"""Putting the ASGI app together."""

from typing import Any

from fastapi import APIRouter, Depends, FastAPI

from legate import __version__
from legate.api import problems
from legate.api.access import Guard
from legate.api.bodies import GuardBodies
from legate.api.following import FollowLog
from legate.api.mcp.endpoint import McpEndpoint
from legate.api.mcp.offer import McpOffer, open_offer
from legate.api.paths import KeepEncodedSlashes
from legate.api.routes import (
    agents,
    audit,
    auth,
    control,
    erasure,
    exports,
    health,
    pending,
    replay,
    sessions,
    usage,
)
from legate.application.app import Legate, core_of
from legate.domain.errors import ConfigurationError


def create_app(legate: Legate, *, mcp: McpOffer | None = None) -> FastAPI:
    """The HTTP interface to `legate`, to serve or to mount. Opens its store.

    `mcp` is what `/mcp` offers: by default the agents, and no tool.
    """
    if not (token := core_of(legate).settings.api_token):
        raise ConfigurationError(
            "the HTTP interface always asks for a token: set LEGATE_API_TOKEN, "
            "or pass Legate(api_token=...)"
        )
    projector = core_of(legate).projector  # A store that will not open is no client's fault.
    app = _Api(
        title="Legate",
        version=__version__,
        docs_url=None,  # Both pages would load scripts from a CDN.
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=problems.HANDLERS,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.legate = legate
    guard = Guard(token)
    app.add_middleware(GuardBodies, check_token=guard.check)
    app.add_middleware(KeepEncodedSlashes)
    app.add_middleware(FollowLog, catch_up=projector.catch_up)
    v1 = APIRouter(
        prefix="/api/v1",
        dependencies=[Depends(guard)],
        responses=problems.declared(401, 422, 500, 503),
    )
    for subject in (
        agents,
        sessions,
        control,
        replay,
        exports,
        erasure,
        pending,
        usage,
        audit,
        auth,
    ):
        v1.include_router(subject.router)
    app.include_router(v1)
    app.include_router(health.router)
    app.include_router(auth.callback)
    app.state.mcp = McpEndpoint(*open_offer(mcp or McpOffer(), legate), guard.check)
    app.add_route("/mcp", app.state.mcp, ["GET", "POST", "DELETE"], include_in_schema=False)
    return app


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """FastAPI would list a response's model under application/json, so ours is added here."""
        document = super().openapi()
        schemas = document["components"]["schemas"]
        schemas["ProblemDetails"] = problems.ProblemDetails.model_json_schema()
        return document
