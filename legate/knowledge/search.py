"""Finding passages by their words, by their meaning, or by both."""

import re
import sqlite3
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Literal

from legate.domain.errors import NotFoundError
from legate.domain.values import Frozen
from legate.knowledge import embedding
from legate.knowledge.chunks import terms, words
from legate.knowledge.index import Index, is_current

Mode = Literal["both", "text", "embeddings"]
Scores = dict[int, float]
Roots = Mapping[str, Path]
"""For each resource to search, the folder that its paths start from."""

MAX_QUERY_CHARS = 2000
_WORD = re.compile(r"(?:[^\W_]|[\u0900-\u0dff])+")  # Indian scripts write vowels as marks.
_CANDIDATES = 100
_TITLE_WEIGHT = 3
_COMMON = {
    *("a", "an", "and", "are", "as", "at", "be", "by", "can", "do", "does", "for", "from", "how"),
    *("i", "in", "into", "is", "it", "its", "of", "on", "or", "s", "that", "the", "this", "to"),
    *("what", "when", "where", "which", "who", "why", "with"),
}


class Hit(Frozen):
    """A passage that was found. `score` is 1 if it is the best by each method in `found_by`."""

    resource: str
    path: str
    start_line: int
    end_line: int
    symbol: str
    text: str
    score: float
    found_by: list[str]

    @property
    def place(self) -> str:
        return f"{self.path}:{self.start_line}-{self.end_line}"


def search(index: Index, roots: Roots, query: str, limit: int, mode: Mode) -> list[Hit]:
    """Find the best passages, leaving out those of files that have changed since the indexing."""
    resources = list(roots)
    query, among = query[:MAX_QUERY_CHARS], f"resource IN ({', '.join('?' * len(resources))})"
    with index.connect() as connection:
        connection.execute("BEGIN")  # So that an indexing cannot remove what has been found.
        ways = {}
        if mode != "embeddings":
            ways["text"] = _by_words(connection, among, resources, query)
        if mode != "text" and embedding.is_installed():
            ways["embeddings"] = _by_meaning(connection, among, resources, query)
        if mode == "embeddings" and not ways["embeddings"]:
            raise NotFoundError("nothing has embeddings yet; run `legate knowledge index`")
        ways = {way: _spread(scores) for way, scores in ways.items() if scores}
        total = Counter[int]()
        for scores in ways.values():
            total.update(scores)
        hits: list[Hit] = []
        is_unchanged = cache(partial(is_current, connection))
        for id, score in total.most_common():
            row = connection.execute("SELECT * FROM chunks WHERE id = ?", (id,)).fetchone()
            own = dict(zip(Hit.model_fields, row[1:], strict=False))
            if not is_unchanged(own["resource"], roots[own["resource"]], own["path"]):
                continue
            found_by = [way for way, scores in ways.items() if id in scores]
            hits.append(Hit(**own, score=round(score / len(ways), 3), found_by=found_by))
            if len(hits) == limit:
                break
        return hits


def _by_words(
    connection: sqlite3.Connection, among: str, resources: Sequence[str], query: str
) -> Scores:
    found = dict.fromkeys(_WORD.findall(terms(query).lower()))
    if not (wanted := [term for term in found if term not in _COMMON] or list(found)):
        return {}
    rows = connection.execute(
        f"SELECT id, -bm25(terms, {_TITLE_WEIGHT}, 1) FROM terms JOIN chunks ON id = terms.rowid "
        f"WHERE terms MATCH ? AND {among} ORDER BY 2 DESC, id LIMIT {_CANDIDATES}",
        (" OR ".join(f'"{term}"' for term in wanted), *resources),
    )
    return dict(rows)


def _by_meaning(
    connection: sqlite3.Connection, among: str, resources: Sequence[str], query: str
) -> Scores:
    import numpy as np

    rows = connection.execute(
        f"SELECT id, vector FROM chunks JOIN vectors ON chunk = id WHERE model = ? AND {among}",
        (embedding.model_name(), *resources),
    ).fetchall()
    if not rows:
        return {}
    matrix = np.frombuffer(b"".join(vector for _, vector in rows), np.float32)
    alike = matrix.reshape(len(rows), -1) @ embedding.embed([words(query)])[0]
    return {rows[n][0]: float(alike[n]) for n in np.argsort(-alike)[:_CANDIDATES]}


def _spread(scores: Scores) -> Scores:
    """Scale scores to between 0 and 1, so that those of words and of vectors can be added."""
    high = max(scores.values())
    low = min(*scores.values(), high if len(scores) == _CANDIDATES else 0)
    return {id: (score - low) / ((high - low) or 1) for id, score in scores.items()}
