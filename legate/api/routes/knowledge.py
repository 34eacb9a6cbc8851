"""Skills, and the index of resources."""

from typing import Annotated

from fastapi import APIRouter, Query

from legate.api import problems
from legate.api.access import App, needs
from legate.api.names import Segment
from legate.api.paging import Listing, Paged
from legate.api.schemas import NO_QUERY, Command, NoBody, Parameters
from legate.application.knowledge.index import GraphAnswer, Hit, Indexing, Mode, Revision
from legate.application.knowledge.skills import Refresh, SkillDetail, SkillRow

router = APIRouter(tags=["knowledge"], responses=problems.declared(404))
_COMMAND = problems.declared(409, 413)
_OPERATOR = needs("operator")


class NewIndexing(Command):
    resources: list[str] = []
    embeddings: bool = True


class Search(Parameters):
    q: str
    resource: list[str] = []
    limit: int = 5
    mode: Mode = "both"


class GraphQuery(Command):
    sparql: str
    resources: list[str] = []
    revision: int | None = None
    limit: int = 1000


@router.get("/skills")
def list_skills(legate: App, paging: Paged) -> Listing[SkillRow]:
    """List the project's skills. A malformed one has an `error`."""
    return Listing.by_place(legate.skills.list(), paging)


@router.get("/skills/{name}", dependencies=[NO_QUERY])
def get_skill(legate: App, name: Segment) -> SkillDetail:
    """Get a skill, with its instructions."""
    return legate.skills.get(name)


@router.post("/skills/refresh", dependencies=[NO_QUERY], responses=_COMMAND)
async def refresh_skills(legate: App, _: NoBody = None) -> Refresh:
    """Reload the skills, and report what has changed since the last refresh."""
    return await legate.skills.refresh_async()


@router.post("/knowledge/index", dependencies=[NO_QUERY], responses=_COMMAND)
async def index_knowledge(legate: App, asked: NewIndexing | None = None) -> Listing[Indexing]:
    """Index the files that have changed."""
    return Listing.whole(await legate.knowledge.index_async(**dict(asked or ())))


@router.get("/knowledge/revisions")
def list_revisions(legate: App, paging: Paged) -> Listing[Revision]:
    """List the revisions of the index, the oldest first."""
    return Listing.by_place(legate.knowledge.revisions(), paging)


@router.get("/knowledge/search", openapi_extra=_OPERATOR)
async def search_knowledge(legate: App, asked: Annotated[Search, Query()]) -> Listing[Hit]:
    """Search the index. This needs an operator, as it shows files that are not in the log."""
    hits = await legate.knowledge.search_async(
        asked.q, asked.resource, limit=asked.limit, mode=asked.mode
    )
    return Listing.whole(hits)


@router.post(
    "/knowledge/query", dependencies=[NO_QUERY], responses=_COMMAND, openapi_extra=_OPERATOR
)
async def query_knowledge(legate: App, asked: GraphQuery) -> GraphAnswer:
    """Run a SPARQL query on the graph."""
    return await legate.knowledge.query_async(**dict(asked))
