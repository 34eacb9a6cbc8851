"""The state of the store and of its read models."""

from fastapi import APIRouter

from legate.api import problems
from legate.api.access import App
from legate.api.commands import NO_QUERY, NoBody
from legate.api.threads import on_own_thread
from legate.application.app import core_of
from legate.application.upkeep import StoreStatus, store_status
from legate.projections.projector import ProjectionStatus

router = APIRouter(tags=["store"], dependencies=[NO_QUERY])


@router.get("/db/status")
def get_store_status(legate: App) -> StoreStatus:
    """Where the store is, and its schema."""
    return store_status(legate)


@router.get("/projections/status")
def get_projection_status(legate: App) -> ProjectionStatus:
    """How far the read models have come."""
    return core_of(legate).projector.status()


@router.post("/projections/rebuild", responses=problems.declared(413))
@on_own_thread
def rebuild_projections(legate: App, _: NoBody = None) -> ProjectionStatus:
    """Drop the read models and make them anew from the log."""
    projector = core_of(legate).projector
    projector.rebuild()
    return projector.status()
