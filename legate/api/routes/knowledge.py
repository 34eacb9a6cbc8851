"""Skills, and the index of resources."""

from typing import Annotated

from fastapi import APIRouter, Query

from legate.api import problems
from legate.api.access import App, needs
from legate.api.commands import NO_QUERY, Command, NoBody, Parameters
from legate.api.paging import Listing, Paging
from legate.api.paths import Segment
from legate.api.threads import on_own_thread
from legate.application.skills import Refresh, SkillDetail, SkillRow
from legate.knowledge.graph import GraphAnswer
from legate.knowledge.index import Indexing, Revision
from legate.knowledge.search import Hit, Mode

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
def list_skills(legate: App, paging: Annotated[Paging, Query()]) -> Listing[SkillRow]:
    """The project's skills. A malformed one has an `error`."""
    return Listing.by_place(legate.skills.list(), paging)


@router.get("/skills/{name}", dependencies=[NO_QUERY])
def get_skill(legate: App, name: Segment) -> SkillDetail:
    """With its instructions."""
    return legate.skills.get(name)


@router.post("/skills/refresh", dependencies=[NO_QUERY], responses=_COMMAND)
def refresh_skills(legate: App, _: NoBody = None) -> Refresh:
    """Say what has changed since the last refresh, and take it up."""
    return legate.skills.refresh()


@router.post("/knowledge/index", dependencies=[NO_QUERY], responses=_COMMAND)
@on_own_thread
def index_knowledge(legate: App, asked: NewIndexing | None = None) -> Listing[Indexing]:
    """Take in the files that have changed."""
    return Listing(items=legate.knowledge.index(**dict(asked or ())), next_cursor=None)


@router.get("/knowledge/revisions")
def list_revisions(legate: App, paging: Annotated[Paging, Query()]) -> Listing[Revision]:
    """The indexings that changed something, the oldest first."""
    return Listing.by_place(legate.knowledge.revisions(), paging)


@router.get("/knowledge/search", openapi_extra=_OPERATOR)
@on_own_thread
def search_knowledge(legate: App, asked: Annotated[Search, Query()]) -> Listing[Hit]:
    """It takes an operator, as it reads files that the log does not hold."""
    hits = legate.knowledge.search(asked.q, asked.resource, limit=asked.limit, mode=asked.mode)
    return Listing(items=hits, next_cursor=None)


@router.post(
    "/knowledge/query", dependencies=[NO_QUERY], responses=_COMMAND, openapi_extra=_OPERATOR
)
@on_own_thread
def query_knowledge(legate: App, asked: GraphQuery) -> GraphAnswer:
    """Ask the graph in SPARQL."""
    return legate.knowledge.query(**dict(asked))
