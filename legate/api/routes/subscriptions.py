"""Outbound subscriptions, and the log of inbound deliveries."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from legate.api import problems
from legate.api.access import App
from legate.api.names import Segment
from legate.api.paging import Listing, Paged, Paging
from legate.api.schemas import NO_QUERY, Command, NoBody
from legate.application.credentials.types import ENV
from legate.application.webhooks.subscriptions import SubscriptionRow
from legate.domain.agent.webhook import Delivery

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
def list_subscriptions(legate: App, paging: Paged) -> Listing[SubscriptionRow]:
    return Listing.by_place(legate.subscriptions.list(), paging)


@router.post(
    "/subscriptions",
    status_code=201,
    dependencies=[NO_QUERY],
    responses=problems.declared(400, 409, 413),
)
async def add_subscription(legate: App, asked: NewSubscription) -> SubscriptionRow:
    """Post the events of these types from now on."""
    if asked.secret.startswith(ENV):  # A signature lets a client test guesses at any variable.
        raise HTTPException(422, f"{ENV}NAME can be set only on the server's own machine")
    return await legate.subscriptions.add_async(**dict(asked))


@router.delete(
    "/subscriptions/{name}",
    status_code=204,
    dependencies=[NO_QUERY],
    responses=problems.declared(400, 404, 409, 413),
)
async def remove_subscription(legate: App, name: Segment, _: NoBody = None) -> None:
    await legate.subscriptions.remove_async(name)
