"""Cron schedules."""

from fastapi import APIRouter
from pydantic import Field

from legate.api import problems
from legate.api.access import App
from legate.api.names import Segment
from legate.api.paging import Listing, Paged
from legate.api.schemas import NO_QUERY, Command, NoBody
from legate.application.timers.schedules import ScheduleRow

router = APIRouter(tags=["schedules"])


class NewSchedule(Command):
    name: str
    agent: str
    cron: str = Field(description="Five fields, such as `0 9 * * mon-fri`.")
    input: str = Field(description="The message that each run gets.")
    timezone: str = Field("UTC", description="A name such as `Europe/Paris`.")


@router.get("/schedules")
def list_schedules(legate: App, paging: Paged) -> Listing[ScheduleRow]:
    return Listing.by_place(legate.schedules.list(), paging)


@router.post(
    "/schedules",
    status_code=201,
    dependencies=[NO_QUERY],
    responses=problems.declared(400, 404, 409, 413),
)
async def add_schedule(legate: App, asked: NewSchedule) -> ScheduleRow:
    """Start a run, in a new session, at each tick."""
    return await legate.schedules.add_async(**dict(asked))


@router.delete(
    "/schedules/{name}",
    status_code=204,
    dependencies=[NO_QUERY],
    responses=problems.declared(400, 404, 409, 413),
)
async def remove_schedule(legate: App, name: Segment, _: NoBody = None) -> None:
    await legate.schedules.remove_async(name)
