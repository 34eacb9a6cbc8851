"""Outbound subscriptions, and the log of inbound deliveries."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from legate.api import problems
from legate.api.access import App
from legate.api.commands import NO_QUERY, Command, NoBody
from legate.api.paging import Listing, Paging
from legate.api.paths import Segment
from legate.application.subscriptions import SubscriptionRow
from legate.auth.credentials import ENV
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
    return Listing.by_place(legate.subscriptions.list(), paging)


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
