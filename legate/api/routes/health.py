"""Probes for whatever supervises the server. They take no token, so they tell no details."""

from typing import Literal

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel

from legate.api import problems
from legate.api.access import App
from legate.api.service import Serving
from legate.application.app import core_of
from legate.domain.errors import StoreError

router = APIRouter(tags=["health"])


class Health(BaseModel):
    status: Literal["ok"]


@router.get("/healthz")
async def check_health() -> Health:
    """The process answers."""
    return Health(status="ok")


@router.get("/readyz", responses=problems.declared(503))
def check_readiness(legate: App, service: Serving) -> Health:
    """It takes messages, the store can be read, and the read models have caught up with the log."""
    if service.dispatcher.closing:
        raise HTTPException(503, "the server is shutting down")
    try:
        core_of(legate).projector.catch_up()
    except StoreError:
        raise HTTPException(503, "the store cannot be read; the server's log says why") from None
    return Health(status="ok")
