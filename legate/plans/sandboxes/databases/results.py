"""The text of an agent's statement, and the result that it is shown."""

import re
from typing import Any

from legate.domain.values import Json

MAX_RESULT_ROWS = 200
_LEADING_COMMENTS = re.compile(r"(\s|--[^\r\n]*)*")


def result_of(cursor: Any) -> dict[str, Json]:
    """Return the result of a DB-API cursor that has run a statement."""
    if not cursor.description:
        return {"changed_rows": max(cursor.rowcount, 0)}
    rows = cursor.fetchmany(MAX_RESULT_ROWS + 1)
    shown = [[plain(value) for value in row] for row in rows[:MAX_RESULT_ROWS]]
    more = {"more_rows": True} if rows[MAX_RESULT_ROWS:] else {}
    return {"columns": [column[0] for column in cursor.description], "rows": shown, **more}


def plain(value: Any) -> Json:
    if isinstance(value, bytes | memoryview):
        return f"\\x{bytes(value).hex()}"
    if isinstance(value, str):
        return value.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return value if isinstance(value, int | float | None) else str(value)


def without_lead(statement: str) -> str:
    return _LEADING_COMMENTS.sub("", statement, count=1)


def mentions(text: str, name: str) -> bool:
    unquoted = text.replace('""', '"').replace("``", "`")
    return bool(re.search(rf"(?<![\w$]){re.escape(name)}(?![\w$])", unquoted, re.I))


def identifier(*names: str, quote: str = '"') -> str:
    return ".".join(quote + name.replace(quote, quote * 2) + quote for name in names)


def quoted_by(quote: str, escapes: bool) -> str:
    """Return a regular expression for quoted text, in which a backslash may escape."""
    other = rf"[^{quote}\\]|\\." if escapes else f"[^{quote}]"
    return f"{quote}(?:{other}|{quote}{quote})*+{quote}"


def code_in(sql: str, lexer: re.Pattern[str]) -> str:
    """Return SQL with each `literal` that a lexer finds emptied, and each `comment` removed."""
    return lexer.sub(lambda t: "''" if t["literal"] else " " if t["comment"] else t[0], sql)
