"""Inbound webhooks and outbound subscriptions."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse
from pydantic import Field
from starlette.requests import ClientDisconnect

from legate.api import problems
from legate.api.access import App
from legate.api.bodies import GuardBodies
from legate.api.commands import NO_QUERY, Command, NoBody
from legate.api.hardening import harden
from legate.api.paging import Listing, Paging
from legate.api.paths import KeepEncodedSlashes, Segment
from legate.api.routes import health
from legate.api.service import Service, Starting
from legate.application.app import Legate, core_of
from legate.application.publishing import Publisher
from legate.application.receiving import Receiver
from legate.application.subscriptions import SubscriptionRow
from legate.application.webhook_steps import Refused
from legate.auth.credentials import ENV
from legate.domain.errors import ConfigurationError
from legate.domain.webhooks import Delivery

router = APIRouter(tags=["webhooks"])


class NewSubscription(Command):
    name: str
    url: str
    events: list[str] = Field(description="Event types, such as `run.finished`.")
    secret: str = Field(description="A credential's name. `ENV:NAME` is refused.")
    agent: str | None = Field(None, description="Only the sessions that began with this agent.")


class DeliveryFilter(Paging):
    agent: str | None = None


@router.get("/webhooks/deliveries")
def list_deliveries(legate: App, asked: Annotated[DeliveryFilter, Query()]) -> Listing[Delivery]:
    """The latest inbound deliveries, accepted and refused, newest first."""
    return Listing.of(legate.webhooks.log(**dict(asked)))


@router.get("/subscriptions")
def list_subscriptions(legate: App, paging: Annotated[Paging, Query()]) -> Listing[SubscriptionRow]:
    rows, start = legate.subscriptions.list(), int(paging.cursor or 0)
    end = start + paging.limit
    return Listing(items=rows[start:end], next_cursor=str(end) if rows[end:] else None)


@router.post(
    "/subscriptions",
    status_code=201,
    dependencies=[NO_QUERY],
    responses=problems.declared(400, 409, 413),
)
def add_subscription(legate: App, asked: NewSubscription) -> SubscriptionRow:
    """Post the events of these types from now on."""
    if asked.secret.startswith(ENV):  # A signature lets a client test guesses at any variable.
        raise HTTPException(422, f"{ENV}NAME can be set only on the server's own machine")
    return legate.subscriptions.add(**dict(asked))


@router.delete(
    "/subscriptions/{name}",
    status_code=204,
    dependencies=[NO_QUERY],
    responses=problems.declared(400, 404, 409, 413),
)
def remove_subscription(legate: App, name: Segment, _: NoBody = None) -> None:
    legate.subscriptions.remove(name)


def install(app: FastAPI, v1: APIRouter, service: Service) -> None:
    v1.include_router(router)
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

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await service.stop()

    app = FastAPI(
        openapi_url=None,
        lifespan=lifespan,
        redirect_slashes=False,
        exception_handlers=problems.HANDLERS,
    )
    app.state.legate, app.state.service = legate, service
    app.add_middleware(GuardBodies, check_token=service.guard.check)
    app.add_middleware(KeepEncodedSlashes)
    app.add_middleware(Starting, service=service)
    harden(app, service)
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
