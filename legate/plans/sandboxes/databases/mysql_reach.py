"""Which tables a MySQL statement can reach, through views, routines, triggers and foreign keys."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from legate.domain.errors import ToolError
from legate.plans.sandboxes.databases.mysql_grants import Grants
from legate.plans.sandboxes.databases.mysql_routines import Routines
from legate.plans.sandboxes.databases.results import identifier, mentions

_USERS = "NOT IN ('information_schema', 'performance_schema', 'sys')"
_TABLES = f"""
    SELECT table_schema, table_name, table_type FROM information_schema.tables
    WHERE table_schema {_USERS} AND table_type <> 'VIEW'"""
_PROGRAMS = f"""
    SELECT table_schema, table_name, view_definition FROM information_schema.views
        WHERE table_schema {_USERS}
    UNION ALL SELECT routine_schema, routine_name, routine_definition
        FROM information_schema.routines WHERE routine_schema {_USERS}"""
_TRIGGERS = """
    SELECT action_statement FROM information_schema.triggers
    WHERE event_object_schema = \0 AND event_object_table = \0"""
_TRANSACTIONS = """
    SELECT transactions FROM information_schema.tables t JOIN information_schema.engines e
    ON e.engine = t.engine WHERE table_schema = \0 AND table_name = \0"""
_CHARSETS = """
    SELECT column_name, character_set_name FROM information_schema.columns
    WHERE table_schema = \0 AND table_name = \0
    AND character_set_name NOT IN ('utf8', 'utf8mb3', 'utf8mb4', 'binary')"""
_GENERATED = """
    SELECT column_name, data_type, generation_expression FROM information_schema.columns
    WHERE table_schema = \0 AND table_name = \0"""
_KEYS = f"""
    SELECT table_schema, table_name, constraint_name, referenced_table_schema,
        referenced_table_name, column_name, referenced_column_name
    FROM information_schema.key_column_usage
    WHERE table_schema {_USERS} AND referenced_table_name IS NOT NULL ORDER BY ordinal_position"""
_SEES_ALL = """
    SELECT 1 FROM information_schema.user_privileges WHERE privilege_type = 'REFERENCES'
    AND replace(grantee, '''', '') = current_user()"""

CHANGES_OLD_ROWS = re.compile(r"\b(UPDATE|DELETE|REPLACE)\b", re.I)

Name = tuple[str, str]
"""A database, and a table in it."""


@dataclass
class ForeignKey:
    child: Name
    parent: Name
    columns: list[str] = field(default_factory=list)
    referred: list[str] = field(default_factory=list)


class Triggers(NamedTuple):
    tables: list[Name]
    destroy: bool
    """True if they may update or delete, and not only insert."""


class Reach:
    """A view of the server's catalogue, which holds only what the role may see."""

    def __init__(self, run: Callable[..., list[Any]]) -> None:
        self._run = run
        self.database: str = run("SELECT DATABASE()")[0][0]
        self._charsets: dict[str, dict[str, str]] = {}
        self._zoned: dict[str, set[str]] = {}
        self._routines = Routines(run)

    @cached_property
    def sees_all(self) -> bool:
        """True if no foreign key on the server is hidden from the role."""
        return bool(self._run(_SEES_ALL))

    @cached_property
    def foreign_keys(self) -> list[ForeignKey]:
        keys: dict[tuple[str, ...], ForeignKey] = {}
        for schema, table, name, other, parent, column, referred in self._run(_KEYS):
            key = keys.setdefault(
                (schema, table, name), ForeignKey((schema, table), (other, parent))
            )
            key.columns.append(column)
            key.referred.append(referred)
        return list(keys.values())

    def spelt(self, name: Name) -> str:
        return identifier(*(name[1:] if name[0] == self.database else name), quote="`")

    def name_of(self, spelt: str) -> Name | None:
        return self._tables.get(spelt)

    def charsets(self, spelt: str) -> dict[str, str]:
        """Return the character set of each of a table's text columns that is not in UTF-8."""
        if spelt not in self._charsets and (name := self.name_of(spelt)):
            self._charsets[spelt] = dict(self._run(_CHARSETS, name))
        return self._charsets.get(spelt, {})

    def zoned(self, spelt: str) -> set[str]:
        """Return a table's generated columns, if any of them is computed from a TIMESTAMP."""
        if spelt not in self._zoned and (name := self.name_of(spelt)):
            found = self._run(_GENERATED, name)
            instants = [column for column, kind, _ in found if kind == "timestamp"]
            generated = {column: sql for column, _, sql in found if sql}
            depends = any(mentions(sql, each) for sql in generated.values() for each in instants)
            self._zoned[spelt] = set(generated) if depends else set()
        return self._zoned.get(spelt, set())

    def of_statement(self, sql: str) -> list[Name]:
        """Return the tables that a statement may change. Raises if one has no transactions."""
        for name in self._named(self.database, sql):
            if self._kinds.get(name) == "SEQUENCE":
                raise ToolError(f"{name[1]} is a sequence, so MySQL could not roll it back")
        return self._closure([(self.database, sql)], is_own=True)

    def of_triggers(self, tables: Iterable[Name]) -> Triggers | None:
        """Return what these tables' triggers may change, or None if they have none."""
        if not (texts := [text for name in tables for text in self._triggers(name)]):
            return None
        reached = self._closure(texts, is_own=False)
        return Triggers(reached, any(CHANGES_OLD_ROWS.search(text) for _, text in texts))

    def keeps_history(self, spelt: str) -> bool:
        """True for a table whose rows' versions the server dates and keeps."""
        return (name := self.name_of(spelt)) is not None and self._kinds[name] == "SYSTEM VERSIONED"

    @cached_property
    def _kinds(self) -> dict[Name, str]:
        return {(schema, name): kind for schema, name, kind in self._run(_TABLES)}

    @cached_property
    def _tables(self) -> dict[str, Name]:
        return {self.spelt(name): name for name in self._kinds}

    @cached_property
    def _programs(self) -> dict[Name, list[str | None]]:
        """A view, a function, a procedure and a table may all have one name."""
        found: dict[Name, list[str | None]] = {}
        for schema, name, text in self._run(_PROGRAMS):
            found.setdefault((schema, name), []).append(text)
        return found

    @cached_property
    def _grants(self) -> Grants:
        is_literal = self._run(
            "SHOW VARIABLES WHERE variable_name = 'partial_revokes' AND value = 'ON'"
        )
        return Grants((line for (line,) in self._run("SHOW GRANTS")), has_wildcards=not is_literal)

    def _triggers(self, name: Name) -> list[tuple[str, str]]:
        """Return a table's triggers. Without a grant, the catalogue may list none of them."""
        texts = [text for (text,) in self._run(_TRIGGERS, name)]
        if not (all(texts) and self._grants.shows_triggers(*name)):
            raise ToolError(
                f"that is refused, as this role cannot tell what triggers {name[1]} has; "
                f"it needs GRANT TRIGGER ON {identifier(*name, quote='`')}"
            )
        return [(name[0], text) for text in texts]

    def _closure(self, texts: list[tuple[str, str]], is_own: bool) -> list[Name]:
        """Follow texts, each with the database that it runs in, to all that they name.

        The routines and triggers on the way are added to `texts`. If `is_own`, the first text runs
        with the role's rights. Any other may run with its definer's. Raises if a part cannot be
        read, or a table has no transactions.
        """
        tables: dict[Name, None] = {}
        seen = set[Name]()
        for number, (database, text) in enumerate(texts):
            is_roles = is_own and not number
            if not is_roles:
                self._routines.require_visible(database, text, self._programs)
            for name in set(self._named(database, text)) - seen:
                texts += self._bodies(name)
                if self.spelt(name) in self._tables:
                    tables[name] = None
                    if is_roles and not self._grants.may_write(*name):
                        continue  # It is only read, so none of its triggers fires.
                    texts += self._triggers(name)
                seen.add(name)
        found = list(tables)
        for name in found:  # A cascade sets off no trigger.
            found += {key.child for key in self.foreign_keys if key.parent == name} - set(found)
        for name in found:
            if self._run(_TRANSACTIONS, name) != [("YES",)]:
                raise ToolError(
                    f"the table {name[1]} has no transactions, so MySQL could not roll it back"
                )
        return sorted(found)

    def _bodies(self, name: Name) -> list[tuple[str, str]]:
        """Return the texts of the views and routines that have a name."""
        if not all(bodies := self._programs.get(name, [])):
            raise ToolError(f"that is refused, as this role cannot read what {name[1]} does")
        return [(name[0], body) for body in bodies if body]

    def _named(self, database: str, text: str) -> Iterator[Name]:
        for schema, name in (*self._tables.values(), *self._programs):
            is_near = name.lower() in text.lower().replace("``", "`")
            if is_near and mentions(text, name) and (schema == database or mentions(text, schema)):
                yield schema, name
