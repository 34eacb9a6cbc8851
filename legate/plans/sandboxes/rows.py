"""What a database sandbox shows of rows: a query's result, and a change as a diff."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from legate.domain.values import Json
from legate.plans.sandboxes.trees import quoted

MAX_RESULT_ROWS = 200
_MAX_SHOWN_ROWS = 1000
_LEADING_COMMENTS = re.compile(r"(\s|--[^\r\n]*)*")


def result_of(cursor: Any) -> dict[str, Json]:
    """Return the result of a DB-API cursor that has run a statement."""
    if not cursor.description:
        return {"changed_rows": max(cursor.rowcount, 0)}
    rows = cursor.fetchmany(MAX_RESULT_ROWS + 1)
    shown = [[_plain(value) for value in row] for row in rows[:MAX_RESULT_ROWS]]
    more = {"more_rows": True} if rows[MAX_RESULT_ROWS:] else {}
    return {"columns": [column[0] for column in cursor.description], "rows": shown, **more}


def without_lead(statement: str) -> str:
    return _LEADING_COMMENTS.sub("", statement, count=1)


def as_line(row: dict[str, Any]) -> str:
    """Format a row as JSON, without nulls, so that a new column does not change every row."""
    values = {column: _plain(value) for column, value in row.items() if value is not None}
    return json.dumps(values, ensure_ascii=False)


def difference(before: Iterable[str], after: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return the lines that were removed, and those that were added."""
    lines = Counter(before)
    lines.subtract(after)
    return list((+lines).elements()), list((-lines).elements())


def unified(name: str, removed: Sequence[str], added: Sequence[str], whole: bool = False) -> str:
    if not (removed or added):
        return ""
    cut = not whole and max(len(removed), len(added)) > _MAX_SHOWN_ROWS
    total = f" the first of {len(removed):,} removed and {len(added):,} added" if cut else ""
    old, new = (
        [
            sign + line
            for each in side[: _MAX_SHOWN_ROWS if cut else None]
            for line in each.split("\n")
        ]
        for sign, side in (("-", removed), ("+", added))
    )
    head = [f"--- {quoted(f'a/{name}')}", f"+++ {quoted(f'b/{name}')}"]
    hunk = f"@@ -{int(bool(old))},{len(old)} +{int(bool(new))},{len(new)} @@{total}"
    return "\n".join([*head, hunk, *old, *new, ""])


def _plain(value: Any) -> Json:
    if isinstance(value, bytes | memoryview):
        return f"\\x{bytes(value).hex()}"
    return value if isinstance(value, str | int | float | None) else str(value)
