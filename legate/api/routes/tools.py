"""The tools that agents can have by name."""

from typing import Annotated

from fastapi import APIRouter, Query

from legate.api import problems
from legate.api.access import App
from legate.api.commands import NO_QUERY, Command
from legate.api.paging import Listing, PagingByName
from legate.api.paths import Segment
from legate.api.threads import on_own_thread
from legate.application.tools import ToolTrial
from legate.domain.messages import ToolSpec
from legate.domain.values import Json

router = APIRouter(prefix="/tools", tags=["tools"])
_one = APIRouter(prefix="/{name}", dependencies=[NO_QUERY], responses=problems.declared(404))


class Call(Command):
    arguments: dict[str, Json] = {}


@router.get("")
def list_tools(legate: App, paging: Annotated[PagingByName, Query()]) -> Listing[ToolSpec]:
    """The built-in tools, the installed ones and the project's, by name."""
    return Listing.by_name(legate.tools.list(), paging)


@_one.get("")
def get_tool(legate: App, name: Segment) -> ToolSpec:
    """A tool's description, parameters and effect."""
    return legate.tools.get(name)


@_one.post("/execute", responses=problems.declared(413, 502))
@on_own_thread
def execute_tool(legate: App, name: Segment, call: Call | None = None) -> ToolTrial:
    """Run a tool outside any session, with no approval and no record. A failure is a 200 too."""
    return legate.tools.execute(name, call.arguments if call else {})


router.include_router(_one)
