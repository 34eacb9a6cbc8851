"""Taking webhooks' deliveries, and sending those of subscriptions."""

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from legate.api.frame import framed
from legate.api.paths import Segment
from legate.api.routes import health
from legate.api.service import Service
from legate.application.app import Legate, core_of
from legate.application.publishing import Publisher
from legate.application.receiving import Receiver
from legate.application.webhook_steps import Refused
from legate.domain.errors import ConfigurationError


def install(app: FastAPI, service: Service) -> None:
    _publish(service)
    settings = core_of(service.legate).settings.webhooks
    if settings.listener_enabled and settings.enable_dynamic_agent_handler:
        _receive(app, service)


def create_webhook_app(legate: Legate) -> FastAPI:
    """The inbound webhooks alone, to serve or to mount. It needs no token. Opens the store."""
    if not core_of(legate).settings.webhooks.enable_dynamic_agent_handler:
        raise ConfigurationError("webhooks_enable_dynamic_agent_handler is off")
    core_of(legate).projector  # noqa: B018  A store that will not open is no sender's fault.
    service = Service(legate)
    app = framed(service, openapi_url=None)
    app.get("/healthz")(health.check_health)
    app.get("/readyz")(health.check_readiness)
    _publish(service)
    _receive(app, service)
    return app


def _receive(app: FastAPI, service: Service) -> None:
    core = core_of(service.legate)
    receiver = Receiver(core, service.dispatcher)

    # The schema leaves it out: its path is a setting, and its body is whatever the sender's is.
    @app.post(core.settings.webhooks.path("{name}"), include_in_schema=False)
    async def trigger_agent(request: Request, name: Segment) -> Response:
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


def _publish(service: Service) -> None:
    publisher = Publisher(core_of(service.legate))

    async def publish() -> None:
        if service.dispatcher.works and not service.dispatcher.closing:
            await publisher.poll()

    service.chores["subscriptions cannot be read"] = publish
    service.on_stop.append(publisher.stop)
