"""Tokens and cost over the whole store."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from legate.api.access import App
from legate.api.paging import Listing
from legate.api.schemas import Parameters, Time
from legate.projections.records import UsageTotal

router = APIRouter(prefix="/usage", tags=["usage"])


class UsageFilters(Parameters):
    by: list[Literal["agent", "model", "user", "day"]] = Field(
        ["agent", "model"], description="What to group by. Days are in UTC."
    )
    agent: str | None = None
    model: str | None = None
    user_id: str | None = None
    since: Time | None = Field(None, description="Calls at this time or later.")
    until: Time | None = Field(None, description="Calls before this time.")


@router.get("")
def total_usage(legate: App, filters: Annotated[UsageFilters, Query()]) -> Listing[UsageTotal]:
    """Calls, tokens and cost by group, all on one page."""
    return Listing.whole(legate.usage(**dict(filters)))
