"""What a MySQL role may do to a table, from `SHOW GRANTS`, which includes its active roles."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_QUOTED = r'`(?:[^`]|``)*+`|"(?:[^"]|"")*+"'
_NAME = rf"{_QUOTED}|[\w$*]+"
_GRANT = re.compile(
    rf"(GRANT|REVOKE) ((?:{_QUOTED}|[\w$ ,()])+?) ON ({_NAME})\.({_NAME}) (?:TO|FROM) ({_NAME}|\S+)"
)
_WILDCARDS = {"%": ".*", "_": "."}


class _Grant(NamedTuple):
    is_revoked: bool
    privileges: set[str]
    database: str
    table: str
    grantee: str

    def has(self, *privileges: str) -> bool:
        return not self.privileges.isdisjoint({"ALL PRIVILEGES", *privileges})


class Grants:
    def __init__(self, lines: Iterable[str], has_wildcards: bool = True) -> None:
        self._has_wildcards = has_wildcards
        self._grants = [
            _Grant(verb == "REVOKE", _privileges(listed), *names)
            for verb, listed, *names in (each.groups() for each in map(_GRANT.match, lines) if each)
        ]

    def may_write(self, database: str, table: str) -> bool:
        """False only if no grant lets the role change any of the table."""
        found = (grant for level in self._levels(database, table) for grant in level)
        return any(g.has("INSERT", "UPDATE", "DELETE") for g in found if not g.is_revoked)

    def shows_triggers(self, database: str, table: str) -> bool:
        """True only if the role is sure to have TRIGGER on the table."""
        everywhere, on_database, on_table = self._levels(database, table)
        if any(grant.is_revoked and grant.has("TRIGGER") for grant in on_database):
            everywhere = []
        # Of a grantee's patterns that match a database, the server uses only one.
        given = [grant for grant in on_database if not grant.is_revoked]
        lacking = {grant.grantee for grant in given if not grant.has("TRIGGER")}
        sure = (grant for grant in given if grant.grantee not in lacking)
        return any(grant.has("TRIGGER") for grant in (*everywhere, *sure, *on_table))

    def _levels(self, database: str, table: str) -> list[list[_Grant]]:
        """Return the grants on the server, those on a database, and those on its table."""
        wide = [grant for grant in self._grants if grant.table == "*"]
        narrow = (grant for grant in self._grants if grant.table != "*")
        return [
            [grant for grant in wide if grant.database == "*"],
            [g for g in wide if g.database != "*" and self._matches(g.database, database)],
            [g for g in narrow if (unquoted(g.database), unquoted(g.table)) == (database, table)],
        ]

    def _matches(self, pattern: str, database: str) -> bool:
        if not self._has_wildcards:
            return unquoted(pattern) == database
        parts = re.findall(r"\\?.", unquoted(pattern))
        regex = "".join(_WILDCARDS.get(part) or re.escape(part[-1]) for part in parts)
        return bool(re.fullmatch(regex, database))


def _privileges(listed: str) -> set[str]:
    without_columns = re.sub(rf" \((?:(?:{_NAME})(?:, |\)))+", "", listed)
    return set(without_columns.split(", "))


def unquoted(name: str) -> str:
    return name[1:-1].replace(name[0] * 2, name[0]) if name[0] in '`"' else name
