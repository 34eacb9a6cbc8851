"""Print a list of rows, as a table or as JSON."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from legate.cli.render.layout import table
from legate.cli.render.terminal import err, out
from legate.formatting.wording import short_id

T = TypeVar("T")
Column = str | tuple[str, Callable[[T], object]]
"""The name of a row's field, or else a heading and a function that gives a row's cell."""

_SCREENFUL = 50


def screenful(limit: int | None) -> int | None:
    """The limit for a list that grows without end: 50 rows by default, and none with --json."""
    return limit or (None if out.as_json else _SCREENFUL)


def print_list(
    rows: Sequence[T], columns: Sequence[Column[T]], *, empty: str, more: object = None
) -> None:
    """Print rows. `empty` is the message for none, and `more` is true if a limit cut them.

    A `Page` needs no `more`, as its cursor tells.
    """
    if out.as_json:
        out.json(list(rows))
    elif rows:
        headings = [each.upper() if isinstance(each, str) else each[0] for each in columns]
        table(headings, ([_cell(row, each) for each in columns] for row in rows))
    else:
        err.line(empty)
    note_more(len(rows), more or getattr(rows, "next_cursor", None))


def _cell(row: T, column: Column[T]) -> object:
    if not isinstance(column, str):
        return column[1](row)
    return row[column] if isinstance(row, dict) else getattr(row, column)


def note_more(shown: int, more: object) -> None:
    if more:
        err.hint(f"There are more than these {shown:,}; raise --limit to see them.")


def listed_id(session_id: str) -> str:
    return short_id(session_id) if out.stream.isatty() else session_id
