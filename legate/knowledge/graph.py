"""Run SPARQL queries on the graph, in a subprocess, since a query cannot be interrupted."""

import json
import re
import subprocess
import sys
from collections.abc import Sequence

from legate.domain.errors import ConfigurationError
from legate.domain.values import Frozen, Json
from legate.knowledge.index import Index

MAX_QUERY_CHARS = 20_000
_SECONDS = 30
_FORMS = " (it must be a SPARQL SELECT, ASK, CONSTRUCT or DESCRIBE, and cannot update)"
_SERVICE = re.compile(r"([?$]\w+)|(servi)(c)(?=e)", re.I)


class GraphAnswer(Frozen):
    """A query's result. `more` is true if rows were left out. ASK has the one column `ask`."""

    revision: int
    columns: list[str]
    rows: list[list[Json]]
    more: bool = False


def ask(
    index: Index, resources: Sequence[str], query: str, revision: int, limit: int
) -> GraphAnswer:
    if len(query) > MAX_QUERY_CHARS:
        raise ConfigurationError(f"a query has at most {MAX_QUERY_CHARS:,} characters")
    # An escape is read only in a string or an IRI, so SERVICE, which would call a URL, is no word.
    local = _SERVICE.sub(lambda found: found[1] or f"{found[2]}\\u{ord(found[3]):04x}", query)
    given = json.dumps([str(index.file), list(resources), local, revision, limit])
    command = [sys.executable, "-P", "-m", "legate.knowledge.graph_process"]
    try:
        done = subprocess.run(
            command, input=given, capture_output=True, text=True, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise ConfigurationError(f"the query did not finish within {_SECONDS} s") from None
    if done.returncode:
        said = " ".join(done.stderr.split())[-400:] or "it ran out of memory"
        rule = " (SERVICE is not allowed)" if local != query else _FORMS
        hint = rule if "error at" in said else ""
        raise ConfigurationError(f"the query failed{hint}: {said}")
    return GraphAnswer(revision=revision, **json.loads(done.stdout))
