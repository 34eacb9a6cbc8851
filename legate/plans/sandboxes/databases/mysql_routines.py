"""Finding calls of MySQL routines that the catalogue hides from the role."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import pymysql

from legate.domain.errors import ToolError
from legate.plans.sandboxes.databases.mysql_grants import unquoted
from legate.plans.sandboxes.databases.results import code_in, identifier, quoted_by

_NAME = r'`(?:[^`]|``)+`|"(?:[^"]|"")+"|[\w$]+'
_MENTION = re.compile(
    r"(?:(?P<call>CALL\b)\s*|(?P<table>(?:INTO|INSERT|REPLACE|IGNORE|WITH|RECURSIVE)\b\s*)+)?"
    rf"(?P<path>(?:{_NAME})(?:\s*\.\s*(?:{_NAME}))*)(?P<opens>(?=\s*\())?",
    re.I,
)
# The server would take these keywords for functions' names if they stood alone.
_KEYWORDS = re.compile(r"AGAINST|ANY|BIT|DATETIME|DO|ENUM|N(VAR)?CHAR|SOME|TEXT|UNTIL", re.I)
_OF_CLIENT = range(2000, 3000)
_DENIED = 1370
_NOT_BUILT_IN = (1305, 1630, _DENIED)


def _lexer(single_escapes: bool, double_escapes: bool) -> re.Pattern[str]:
    """Double quotes before a parenthesis may name a function, and /*! is code."""
    single, double = quoted_by("'", single_escapes), quoted_by('"', double_escapes)
    comment = r"(?:#|--(?=[\0- \x7f]))[^\n]*|/\*(?!M?!).*?\*/"
    literal = rf"{single}|{double}(?!\s*[(/#-])"
    return re.compile(rf"(?P<literal>{literal})|(?P<comment>{comment})|{double}|`[^`]*`", re.S)


LEXERS = (_lexer(True, True), _lexer(True, False), _lexer(False, False))
"""For the default, ANSI_QUOTES, and NO_BACKSLASH_ESCAPES."""


class Routines:
    def __init__(self, run: Callable[..., list[Any]]) -> None:
        self._run = run
        self._errors: dict[str, int | None] = {}

    def require_visible(self, database: str, text: str, visible: Iterable[tuple[str, str]]) -> None:
        """Raise if a text that runs with its definer's rights calls a routine that is hidden."""
        if self._sees_all:
            return
        known = {(schema, name.lower()) for schema, name in visible}
        for path, is_procedure in _calls(text):
            schema, name = [database, *path][-2:]
            if (schema, name.lower()) in known:
                continue
            may_be_stored = is_procedure or path[1:] or not self._is_built_in(name)
            if may_be_stored and self._error(identifier(schema, name, quote="`")) == _DENIED:
                raise ToolError(
                    f"that is refused, as this role cannot read what {name} does; it needs "
                    "GRANT SELECT ON mysql.proc, or on MySQL, GRANT SHOW_ROUTINE ON *.*"
                )

    @cached_property
    def _sees_all(self) -> bool:
        return self._prepare("SELECT body FROM mysql.proc") is None

    def _is_built_in(self, name: str) -> bool:
        """True for a keyword or a function of the server's own."""
        if not re.fullmatch(r"[\w$]+", name):
            return False
        return bool(_KEYWORDS.fullmatch(name)) or self._error(name) not in _NOT_BUILT_IN

    def _error(self, function: str) -> int | None:
        if function not in self._errors:
            self._errors[function] = self._prepare(f"SELECT {function}()")
        return self._errors[function]

    def _prepare(self, sql: str) -> int | None:
        """Have the server resolve a statement without running it, and return any error's code."""
        try:
            self._run("PREPARE legate_probe FROM \0", [sql])
        except pymysql.Error as error:
            if not error.args[0] or error.args[0] in _OF_CLIENT:
                raise
            return int(error.args[0])
        return None


def _calls(text: str) -> Iterator[tuple[list[str], bool]]:
    """Yield the parts of each name that a text may call, and whether that is by CALL."""
    for code in {code_in(text, lexer) for lexer in LEXERS}:
        for found in _MENTION.finditer(code):
            if found["call"] or (found["opens"] is not None and not found["table"]):
                yield list(map(unquoted, re.findall(_NAME, found["path"]))), bool(found["call"])
