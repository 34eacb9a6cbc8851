"""How an agent uses the index: passages retrieved into its context, and two tools."""

from typing import Annotated

from pydantic import Field

from legate.domain.session.context import Fragment
from legate.domain.values import Json
from legate.knowledge import graph
from legate.knowledge.index import Index
from legate.knowledge.search import Mode, Roots, search
from legate.tools.tool import Tool, tool

_RETRIEVED = 8
_MAX_ROWS = 100


def retrieved(index: Index, roots: Roots, query: str, mode: Mode) -> list[Fragment]:
    return [
        Fragment.of(
            "retrieved",
            f"{hit.resource}/{hit.place}" if len(roots) > 1 else hit.place,
            hit.text,
            f"score {hit.score:g} by {' and '.join(hit.found_by)}",
        )
        for hit in search(index, roots, query, _RETRIEVED, mode)
    ]


def index_tools(index: Index, roots: Roots) -> list[Tool]:
    def search_knowledge(query: str, limit: Annotated[int, Field(ge=1, le=20)] = 5) -> Json:
        """Search the indexed files, by words and meaning. Gives passages, with file and lines."""
        hits = search(index, roots, query, limit, "both")
        return [hit.model_dump(exclude={"score", "found_by"}) for hit in hits]

    def query_knowledge(sparql: str, revision: Annotated[int, Field(ge=1)] | None = None) -> Json:
        """Query the graph of the indexed files in SPARQL, now or as of a revision. kg: is declared.

        A kg:File has kg:path, kg:module and kg:imports (module names), and kg:contains symbols.
        A kg:Class, kg:Function or kg:Method has kg:name, kg:file and kg:startLine. Inferred:
        kg:implicitDependsOn between files, kg:implicitContains and kg:implicitSiblingOf.
        Example: SELECT ?m { ?f kg:path "app/main.py"; kg:imports ?m }
        """
        latest = max((each.number for each in index.revisions()), default=0)
        return graph.ask(index, list(roots), sparql, min(revision or latest, latest), _MAX_ROWS)

    return [tool(effect="read")(search_knowledge), tool(effect="read")(query_knowledge)]
