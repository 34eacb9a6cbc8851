"""Databases on a server. The working state is a list of statements.

Each use plays them in a transaction that is rolled back, so no lock is held between uses.
"""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, ClassVar
from urllib.parse import urlsplit

from legate.auth.credentials import ENV, checked, resolved
from legate.domain.errors import ConfigurationError, ConflictError, ToolError
from legate.domain.values import Json, digest
from legate.plans.sandboxes import rows
from legate.plans.sandboxes.base import BASE, Sandbox
from legate.plans.sandboxes.effects import Column, Effect, Row, Table, TableEffect, steps_back

Statement = dict[str, Json]
Step = tuple[str, list[Any]]

_READS = ("SELECT", "WITH", "SHOW", "EXPLAIN", "DESCRIBE", "VALUES", "TABLE")
_WRITE_WITHIN = re.compile(r"\b(INSERT|UPDATE|DELETE|MERGE)\b", re.I)
_GENERATES = re.compile(
    r"\b(now|today|tomorrow|yesterday|sysdate|cur(rent_)?(date|time\w*)|localtime\w*|utc_\w+"
    r"|\w+_timestamp|timeofday|\w*(uuid|rand)\w*(?=\s*\())\b",
    re.I,
)


class ServerDatabase(Sandbox):
    _schemes: ClassVar[tuple[str, ...]]
    _errors: ClassVar[type[Exception]]
    _writes: ClassVar[tuple[str, ...]]
    _outside: ClassVar[re.Pattern[str]]
    """What reaches past a transaction."""
    _reversible: ClassVar[re.Pattern[str]]
    _only = ""
    _overriding = ""

    @classmethod
    def locate(cls, location: str) -> str:
        if location.startswith(ENV):
            return checked("custom", {"location": location})["location"]
        try:
            url = urlsplit(location)
            url.port  # noqa: B018  Raises if it is no number.
        except ValueError:
            url = urlsplit("")
        if url.scheme not in cls._schemes or not url.path.strip("/"):
            example = f"{cls._schemes[0]}://user@host/database"
            raise ConfigurationError(f"give a location such as {example}, or ENV:NAME")
        if url.password or "password" in url.query:
            raise ConfigurationError("give the password before the host, or in a credential")
        return location

    def open(self) -> None:
        with self._transaction():
            self.remember("checkpoints", {BASE: []})
            self.restore(BASE)

    def checkpoint(self, label: str) -> None:
        self.remember("checkpoints", self.recall("checkpoints") | {label: self._statements})

    def restore(self, label: str) -> None:
        self.remember("working", self.recall("checkpoints")[label])

    def query(self, statement: str, *, may_write: bool) -> dict[str, Json]:
        sql = rows.without_lead(statement).strip().rstrip(";")
        writes, new = self._screen(sql, may_write), Statement(sql=sql)
        with self._transaction() as cursor:
            self._play(cursor, self._statements, sql if writes else "")
            try:
                self._run(cursor, new, writes)
                result = rows.result_of(cursor)
                if writes:
                    self._settle(cursor)
            except self._errors as error:
                raise ToolError(self._say(error)) from None
        if writes:
            self.remember("working", [*self._statements, new])
        return result

    def diff(self, prefix: str) -> tuple[str, str]:
        if not (statements := [f"{each['sql']};" for each in self._statements]):
            return "", ""
        with self._transaction() as cursor:
            effect, _ = self._try(cursor)
            caveat = self._caveat(cursor, effect)
        warning = f"# The change of {self.name} cannot be rolled back once it is applied.\n"
        listed = rows.unified(f"{prefix}(statements)", [], statements, whole=True)
        text = (warning if self._is_final(effect) else caveat) + listed + effect.diff(prefix)
        return text, f"{digest(self._statements)}:{effect.token}"

    def apply(self, token: str, *, dry_run: bool) -> None:
        statements, _, reviewed = token.partition(":")
        self._check_reviewed(statements, digest(self._statements))
        if self._has_committed("applied"):
            return
        with self._transaction(locking=True) as cursor:
            effect, after = self._try(cursor)
            if effect.token != reviewed:
                raise self._moved("the statements now change other rows, or give other values")
            if not dry_run:
                self._commit(cursor, "applied", effect, after)

    def rollback(self, *, dry_run: bool) -> None:
        """Undo the effect in a transaction, and commit only if that undoes it exactly."""
        if not self._has_committed("applied") or self._has_committed("reverted"):
            return
        applied = Effect.model_validate(self.recall("applied")["effect"])
        if self._is_final(applied):
            raise ConflictError(
                f"{self.name} cannot be rolled back: the plan did more to its schema than add to it"
            )
        with self._transaction(locking=True) as cursor:
            back = partial(self._take_back, cursor, applied)
            inverse, after = self._effect(cursor, back, " ".join(applied.tables))
            if edited := applied.unmatched_by(inverse):
                raise self._edited_since(edited)
            if not dry_run:
                self._commit(cursor, "reverted", inverse, after)

    def undo(self) -> None:
        super().undo()
        self.remember("applied", None)
        self.remember("reverted", None)

    @abstractmethod
    def _connect(self, url: str, locking: bool) -> Any:
        """Open a connection whose transaction sees one snapshot, and has time limits."""

    @abstractmethod
    def _prepare(self, cursor: Any, text: str) -> None:
        """Prepare for statements that write. Raises if they could not be rolled back."""

    @abstractmethod
    def _run(self, cursor: Any, statement: Statement, writes: bool) -> None:
        """Run one statement. May add to `statement` what makes a later run give the same."""

    @abstractmethod
    def _touched(self, cursor: Any, act: Callable[[], object], text: str) -> list[str]:
        """Return the quoted names of the tables that `act`, which runs `text`, may change."""

    @abstractmethod
    def _columns(self, cursor: Any, table: str) -> list[Column]:
        """Return a table's stored columns, or none if it does not exist."""

    @abstractmethod
    def _select(self, table: str, columns: str, limit: int) -> str: ...

    @abstractmethod
    def _delete_one(self, table: str, columns: list[Column]) -> str:
        """Return SQL that deletes one row of a table without a key, matching every column."""

    @abstractmethod
    def _receipt(self, cursor: Any, effect: Effect, after: dict[str, Table]) -> Json:
        """Return data from which to tell later whether the transaction has committed."""

    @abstractmethod
    def _confirms(self, cursor: Any, receipt: Json) -> bool: ...

    @abstractmethod
    def _say(self, error: Exception) -> str: ...

    @abstractmethod
    def _has_triggers(self, cursor: Any, tables: list[str]) -> bool: ...

    def _caveat(self, cursor: Any, effect: Effect) -> str:
        """Return a warning about the rollback, for the top of the diff."""
        return ""

    def _schema(self, cursor: Any) -> dict[str, str]:
        return {}

    def _settle(self, cursor: Any) -> None:
        """Raise now any error that the commit would raise."""

    @contextmanager
    def _without_triggers(self, cursor: Any, tables: list[str]) -> Iterator[None]:
        yield

    def _is_set_back(self, column: Column, now: Row, was: Row) -> bool:
        return now.get(column.name) != was.get(column.name)

    @property
    def _statements(self) -> list[Statement]:
        return list(self.recall("working"))

    @contextmanager
    def _transaction(self, locking: bool = False) -> Iterator[Any]:
        """Open a transaction, which is rolled back unless the block commits it."""
        url = resolved({f"the location of {self.name}": self.location}).popitem()[1]
        try:
            with closing(self._connect(url, locking)) as connection:
                yield connection.cursor()
        except self._errors as error:
            raise ConflictError(f"{self.name}: {self._say(error)}") from None

    def _screen(self, sql: str, may_write: bool) -> bool:
        """Refuse a statement that a plan may not run, and return whether it writes."""
        verb = "".join(re.findall(r"^[\s(]*([A-Za-z]+)", sql)).upper()
        if verb not in (*_READS, *self._writes):
            raise ToolError(
                f"{verb or 'that'} is refused, as {self.dialect} could not roll it back in a plan; "
                f"begin one statement with one of {', '.join(('SELECT', *self._writes))}"
            )
        if found := self._outside.search(sql):
            raise ToolError(f"{found[0]} is refused, as {self.dialect} could not roll it back")
        writes = verb in self._writes or (verb == "WITH" and bool(_WRITE_WITHIN.search(sql)))
        if writes and not may_write:
            raise ToolError(f"{self.name} may only be read here")
        return writes

    def _play(self, cursor: Any, statements: list[Statement], then: str = "") -> None:
        if text := "\n".join([*(each["sql"] for each in statements), then]).strip():
            self._prepare(cursor, text)
        for statement in statements:
            try:
                self._run(cursor, statement, writes=True)
                self._settle(cursor)
            except self._errors as error:
                raise ConflictError(
                    f"the base of {self.name} has moved or is busy, and a statement of the plan "
                    f"now fails: {self._say(error)}"
                ) from None

    def _try(self, cursor: Any) -> tuple[Effect, dict[str, Table]]:
        text = "\n".join(each["sql"] for each in self._statements)
        return self._effect(cursor, partial(self._play, cursor, self._statements), text)

    def _effect(
        self, cursor: Any, act: Callable[[], object], text: str
    ) -> tuple[Effect, dict[str, Table]]:
        names = self._touched(cursor, act, text)
        before, old = {name: self._table(cursor, name) for name in names}, self._schema(cursor)
        act()
        after, new = {name: self._table(cursor, name) for name in names}, self._schema(cursor)
        generating = _may_generate(text, after) or self._has_triggers(cursor, names)
        tables = {n: TableEffect.between(before[n], after[n], generating) for n in names}
        return Effect(
            tables={name: each for name, each in tables.items() if each.removed or each.added},
            dropped=sorted(old.keys() - new.keys()),
            made={part: drop for part, drop in new.items() if part not in old},
        ), after

    def _table(self, cursor: Any, name: str) -> Table:
        if not (columns := self._columns(cursor, name)):
            return Table()
        limit, names = self.fields["max_rows"], [column.name for column in columns]
        cursor.execute(self._select(name, ", ".join(column.read for column in columns), limit + 1))
        if len(found := cursor.fetchall()) > limit:
            raise ConfigurationError(
                f"{name} of {self.name} is too large to compare: max_rows is {limit:,}"
            )
        lines = [rows.as_line(dict(zip(names, row, strict=True))) for row in found]
        return Table(columns=columns, lines=lines)

    def _is_final(self, effect: Effect) -> bool:
        known = all(self._reversible.match(each["sql"]) for each in self._statements)
        return bool(effect.dropped) or not known

    def _commit(self, cursor: Any, key: str, effect: Effect, after: dict[str, Table]) -> None:
        kept = {"effect": effect.model_dump(), "receipt": self._receipt(cursor, effect, after)}
        self.remember(key, kept)
        cursor.connection.commit()
        self.remember(key, kept | {"committed": True})

    def _has_committed(self, key: str) -> bool:
        if not (kept := self.recall(key)) or kept.get("committed"):
            return bool(kept)
        with self._transaction(locking=True) as cursor:
            committed = self._confirms(cursor, kept["receipt"])
        self.remember(key, kept | {"committed": True} if committed else None)
        return committed

    def _take_back(self, cursor: Any, applied: Effect) -> None:
        self._each_that_can(
            cursor, [(drop.replace("%", "%%"), []) for drop in applied.made.values()]
        )
        tables = {name: found for name in applied.tables if (found := self._columns(cursor, name))}
        steps = [self._steps(n, columns, applied.tables[n]) for n, columns in tables.items()]
        with self._without_triggers(cursor, list(tables)):
            self._each_that_can(cursor, [s for kind in range(3) for t in steps for s in t[kind]])
            self._settle(cursor)

    def _each_that_can(self, cursor: Any, steps: list[Step]) -> None:
        """Run the steps in an order that the keys allow. Any left over show as a later edit."""
        while steps:
            failed = []
            for step in steps:
                cursor.execute("SAVEPOINT step")
                try:
                    cursor.execute(*step)
                except self._errors:
                    cursor.execute("ROLLBACK TO SAVEPOINT step")
                    failed.append(step)
                cursor.execute("RELEASE SAVEPOINT step")
            steps = failed[::-1] if len(failed) < len(steps) else []

    def _steps(self, table: str, columns: list[Column], effect: TableEffect) -> list[list[Step]]:
        """Build the inserts, updates and deletes that undo an effect on a table."""
        table, key = table.replace("%", "%%"), [column for column in columns if column.is_key]

        def names(some: list[Column], each: str, between: str) -> str:
            return between.join(column.spelt.replace("%", "%%") + each for column in some)

        def values(row: Row, some: list[Column]) -> list[Any]:
            given = ((column, row.get(column.name)) for column in some)
            return [bytes.fromhex(v[2:]) if c.binary and v else v for c, v in given]

        def update(now: Row, was: Row) -> Step:
            some = [column for column in columns if self._is_set_back(column, now, was)]
            sql = f"UPDATE {self._only}{table} SET {names(some, ' = %s', ', ')} WHERE {where}"
            return sql, values(was, some) + values(now, key)

        where, marks = names(key, " = %s", " AND "), ", ".join(["%s"] * len(columns))
        insert = (
            f"INSERT INTO {table} ({names(columns, '', ', ')}){self._overriding} VALUES ({marks})"
        )
        by_key = f"DELETE FROM {self._only}{table} WHERE {where}"
        delete = by_key if key else self._delete_one(table, columns)
        inserts, updates, deletes = steps_back(effect, columns)
        return [
            [(insert, values(row, columns)) for row in inserts],
            [update(*pair) for pair in updates],
            [(delete, values(row, key or columns)) for row in deletes],
        ]


def _may_generate(text: str, tables: dict[str, Table]) -> bool:
    """Whether statements may make a time or a UUID: by a function, or by a new row's default."""
    columns = (column for table in tables.values() for column in table.columns)
    defaults = any(column.volatile and column.is_time_or_uuid for column in columns)
    new_rows = any(mentions(text, word) for word in ("INSERT", "REPLACE", "DEFAULT"))
    return bool(_GENERATES.search(text)) or (defaults and new_rows)


def mentions(text: str, name: str) -> bool:
    plain = text.replace('""', '"').replace("``", "`")
    return bool(re.search(rf"(?<![\w$]){re.escape(name)}(?![\w$])", plain, re.I))
