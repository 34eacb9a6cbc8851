"""The route of inbound webhooks, and an app that has nothing else."""

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from legate.api.access import Serving
from legate.api.middleware import base_app
from legate.api.names import Segment
from legate.api.routes import health
from legate.application.app import Legate
from legate.application.webhooks.verification import Refused
from legate.domain.errors import ConfigurationError


def create_webhook_app(legate: Legate) -> FastAPI:
    """The inbound webhooks alone, to serve or to mount. It needs no token. Opens the store."""
    if not legate.config.webhooks.enable_dynamic_agent_handler:
        raise ConfigurationError("webhooks_enable_dynamic_agent_handler is off")
    app = base_app(legate, openapi_url=None)
    app.include_router(health.router)
    install(app, legate)
    return app


def install(app: FastAPI, legate: Legate) -> None:
    # The schema leaves it out: its path is a setting, and its body is whatever the sender's is.
    app.post(legate.config.webhooks.path("{name}"), include_in_schema=False)(trigger_agent)


async def trigger_agent(service: Serving, request: Request, name: Segment) -> Response:
    receiver = service.webhooks
    try:
        body = await request.body()
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut off") from None
    except HTTPException as error:
        await receiver.note_refusal(name, request.headers, error.detail)
        raise
    try:
        ticket = await receiver.receive(name, body, request.headers, dict(request.query_params))
    except Refused as refusal:
        raise HTTPException(refusal.status, str(refusal)) from None
    if not ticket:
        return Response(status_code=204)
    return JSONResponse({"session_id": ticket.session_id, "run_id": ticket.run_id}, 202)
