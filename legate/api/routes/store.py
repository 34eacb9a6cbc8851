"""The state of the store and of its read models."""

from fastapi import APIRouter

from legate.api import problems
from legate.api.access import App
from legate.api.schemas import NO_QUERY, NoBody
from legate.application.admin.database import StoreStatus
from legate.projections.records import ProjectionStatus

router = APIRouter(tags=["store"], dependencies=[NO_QUERY])


@router.get("/db/status")
def get_store_status(legate: App) -> StoreStatus:
    """Where the store is, and its schema."""
    return legate.db.status()


@router.get("/projections/status")
def get_projection_status(legate: App) -> ProjectionStatus:
    """How far the read models have come."""
    return legate.db.projection_status()


@router.post("/projections/rebuild", responses=problems.declared(413))
async def rebuild_projections(legate: App, _: NoBody = None) -> ProjectionStatus:
    """Drop the read models and make them anew from the log."""
    return await legate.db.rebuild_projections_async()
