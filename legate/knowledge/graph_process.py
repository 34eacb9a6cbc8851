"""Loads the graph as of a revision, infers what a query names, and prints the answer."""

import json
import re
import sqlite3
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from pyoxigraph import Literal, NamedNode, Quad, QueryBoolean, QuerySolutions, RdfFormat, Store

from legate.knowledge.facts import KG, kg, node_of

_XSD = "http://www.w3.org/2001/XMLSchema#"
_PREFIXES = {"kg": KG, "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "xsd": _XSD}
_READERS = {"integer": int, "decimal": float, "double": float, "boolean": "true".__eq__}
_RULES = {
    "implicitContains": "?a kg:contains/kg:contains+ ?b",
    "implicitSiblingOf": """
        { SELECT ?p { ?p kg:contains ?c } GROUP BY ?p HAVING (count(?c) <= 100) }
        ?p kg:contains ?a, ?b FILTER (?a != ?b)""",
    "implicitDependsOn": "?a kg:imports|kg:importsName ?m . ?b kg:module ?m FILTER (?a != ?b)",
}
_INFERRED = '; kg:confidence 0.7; kg:revision {revision}; kg:source "inference"'


def answer(
    file: str, resources: list[str], query: str, revision: int, limit: int
) -> dict[str, Any]:
    store = Store()
    reaches_graphs = re.search("graph|from", query, re.I)  # No other keyword can.
    connection = sqlite3.connect(f"{Path(file).as_uri()}?mode=ro", uri=True)
    versions = connection.execute(
        "SELECT facts.resource, path, since, until, triples, time FROM facts JOIN revisions "
        "ON number = since WHERE since <= ? AND facts.resource IN (SELECT value FROM json_each(?))",
        (revision, json.dumps(resources)),
    )
    for resource, path, since, until, triples, time in versions:
        graph = node_of(resource, path, f"revision {since}")
        is_current = until is None or until > revision
        if is_current:
            store.load(triples, RdfFormat.N_TRIPLES)
        if reaches_graphs:
            store.load(triples, RdfFormat.N_TRIPLES, to_graph=graph)
        about = _about(node_of(resource, path), since, None if is_current else until, time)
        store.extend(Quad(graph, kg(name), value) for name, value in about)
    for name, pattern in _RULES.items():
        if re.search(f"{name}|confidence|inferred", query):
            inferred = f"?a kg:{name} ?b"
            both = f"{inferred} GRAPH kg:inferred {{ {inferred} }}"
            store.update(f"INSERT {{ {both} }} WHERE {{ {pattern} }}", prefixes=_PREFIXES)
    about_it = "kg:inferred kg:isCurrent true" + _INFERRED.format(revision=revision)
    store.update(f"INSERT DATA {{ {about_it} }}", prefixes=_PREFIXES)
    found = store.query(query, prefixes=_PREFIXES)
    if isinstance(found, QueryBoolean):
        return {"columns": ["ask"], "rows": [[bool(found)]]}
    selects = isinstance(found, QuerySolutions)
    columns = [v.value for v in found.variables] if selects else ["subject", "predicate", "object"]  # type: ignore[union-attr]
    rows: list[Any] = list(islice(found, limit + 1))
    plain = [[_plain(row[n]) for n in range(len(columns))] for row in rows[:limit]]
    return {"columns": columns, "rows": plain, "more": len(rows) > limit}


def _about(
    source: NamedNode, since: int, until: int | None, time: str
) -> Iterator[tuple[str, NamedNode | Literal]]:
    yield "source", source
    yield "revision", Literal(since)
    yield "validFrom", Literal(time, datatype=NamedNode(f"{_XSD}dateTime"))
    yield "isCurrent", Literal(until is None)
    yield "confidence", Literal("1.0", datatype=NamedNode(f"{_XSD}decimal"))
    if until:
        yield "replacedIn", Literal(until)


def _plain(term: Any) -> Any:
    if isinstance(term, Literal):
        read: Any = _READERS.get(term.datatype.value.removeprefix(_XSD), str)
        return read(term.value)
    return term and getattr(term, "value", str(term)).replace(KG, "kg:")


if __name__ == "__main__":
    try:
        json.dump(answer(*json.load(sys.stdin)), sys.stdout)
    except (SyntaxError, ValueError, OSError, RuntimeError, sqlite3.Error) as error:
        sys.exit(str(error)[:300])
