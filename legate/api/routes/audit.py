"""Who did what, and when."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from legate.api.access import App
from legate.api.paging import Listing, Paging
from legate.projections.records import AuditRow

router = APIRouter(prefix="/audit", tags=["audit"])


class AuditFilters(Paging):
    actor: str | None = None
    action: str | None = Field(None, description="An event's type, such as `run.started`.")
    name: str | None = Field(None, description="A session's id or an agent's name.")


@router.get("")
def list_audit(legate: App, filters: Annotated[AuditFilters, Query()]) -> Listing[AuditRow]:
    """The audit trail, newest first."""
    return Listing.of(legate.audit.log(**dict(filters)))
