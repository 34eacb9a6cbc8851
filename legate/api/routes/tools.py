"""The tools that agents can have by name."""

from fastapi import APIRouter

from legate.api import problems
from legate.api.access import App
from legate.api.names import Segment
from legate.api.paging import ByName, Listing
from legate.api.schemas import NO_QUERY, Command
from legate.application.tools import ToolTrial
from legate.domain.messages import ToolSpec
from legate.domain.values import Json

router = APIRouter(prefix="/tools", tags=["tools"])
_one = APIRouter(prefix="/{name}", dependencies=[NO_QUERY], responses=problems.declared(404))


class Call(Command):
    arguments: dict[str, Json] = {}


@router.get("")
def list_tools(legate: App, paging: ByName) -> Listing[ToolSpec]:
    """The built-in tools, the installed ones and the project's, by name."""
    return Listing.by_name(legate.tools.list(), paging)


@_one.get("")
def get_tool(legate: App, name: Segment) -> ToolSpec:
    """A tool's description, parameters and effect."""
    return legate.tools.get(name)


@_one.post("/execute", responses=problems.declared(413, 502))
async def execute_tool(legate: App, name: Segment, call: Call | None = None) -> ToolTrial:
    """Run a tool outside any session, with no approval and no record. A failure is a 200 too."""
    return await legate.tools.execute_async(name, call.arguments if call else {})


router.include_router(_one)
