"""Probes for whatever supervises the server. They take no token, so they tell no details."""

from typing import Literal

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel

from legate.api import problems
from legate.api.access import Serving

router = APIRouter(tags=["health"])


class Health(BaseModel):
    status: Literal["ok"]


@router.get("/healthz")
async def check_health() -> Health:
    """The process answers."""
    return Health(status="ok")


@router.get("/readyz", responses=problems.declared(503))
async def check_readiness(service: Serving) -> Health:
    """It takes messages, its runs can advance, and the read models have caught up with the log."""
    if obstacle := await service.readiness.obstacle():
        raise HTTPException(503, obstacle)
    return Health(status="ok")
