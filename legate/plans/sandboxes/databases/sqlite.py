"""A SQLite database."""

import os
import re
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import count, groupby
from pathlib import Path
from typing import Self

from legate.domain.errors import ToolError
from legate.domain.values import Json
from legate.plans.sandboxes.databases.changes import (
    Column,
    Row,
    RowChange,
    RowChanges,
    RowStep,
    SchemaStep,
    Step,
    Table,
    dump_row,
)
from legate.plans.sandboxes.databases.comparison import Definition, FileConnection
from legate.plans.sandboxes.databases.connection import MARK, Connection, Mismatch, any_of
from legate.plans.sandboxes.databases.embedded import EmbeddedDatabase
from legate.plans.sandboxes.databases.results import identifier, result_of, without_lead
from legate.plans.sandboxes.databases.review import name_of

_HEADER = ("user_version", "application_id")
_HARMLESS_PRAGMAS = {
    *("table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo"),
    *("foreign_key_list", "foreign_key_check", "foreign_keys", "defer_foreign_keys"),
    *("integrity_check", "quick_check", "data_version", "page_size", *_HEADER),
}
_KEYS_OFF_ALONE = re.compile(r"\s*PRAGMA\s+foreign_keys\s*=\s*(off|0|false|no)[\s;]*", re.I)
_OWN = r"name NOT LIKE 'sqlite\_%' ESCAPE '\'"
_FOREIGN_KEYS = """
    SELECT t.name, k.id, p.name, k."from",
        coalesce(k."to", (SELECT name FROM pragma_table_info(p.name) WHERE pk = k.seq + 1))
    FROM sqlite_master t, pragma_foreign_key_list(t.name) k
    JOIN sqlite_master p ON p.name = k."table" COLLATE NOCASE AND p.type = 'table'
    WHERE t.type = 'table' AND t.rootpage ORDER BY 1, 2, k.seq"""
_HAS_WORD = "SELECT 1 FROM sqlite_master WHERE name = ? AND sql LIKE ?"
_SETS_COUNTER = re.compile(r"(DELETE\s+FROM|UPDATE|INTO)\W+(main\W+)?sqlite_sequence\b", re.I)
_RECEIPT = "legate_commit_"
_ROWID = "rowid"
_VALUES_AT_ONCE = 400


class SqliteConnection(FileConnection):
    """It writes with triggers dropped and foreign keys off, as a step holds all that they did."""

    errors = (sqlite3.Error, UnicodeEncodeError)
    _first_counters: dict[str, int] | None = None

    @classmethod
    def open(cls, path: Path, fields: Mapping[str, Json], begin: str = "BEGIN") -> Self:
        driver = _open(path)
        try:
            driver.execute("PRAGMA foreign_keys = OFF")
            driver.execute(begin)
        except sqlite3.Error:
            driver.close()
            raise
        return cls(driver, fields)

    @classmethod
    def is_passing(cls, error: Exception) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY

    def describe(self, spelt: str) -> Table | None:
        name = spelt[1:-1].replace('""', '"')
        info = "SELECT name, type, pk, hidden FROM pragma_table_xinfo(?)"
        if not (found := self.run(info, [name])):
            return None
        stored = [each for each in found if not each[3]]
        columns = [_column(each[0], each[1]) for each in stored]
        key = tuple(place for place, each in enumerate(stored) if each[2])
        index = self.run("SELECT name FROM pragma_index_list(?) WHERE origin = 'pk'", [name])
        with_rowid = "SELECT 1 FROM pragma_index_xinfo(?) WHERE cid = -1"
        if key and not (index and self.run(with_rowid, index[0])):
            return Table(name=name, spelt=spelt, columns=tuple(columns), key=key)
        taken = {each[0].lower() for each in found}
        if not (free := [each for each in ("rowid", "_rowid_", "oid") if each not in taken]):
            raise Mismatch(f"{name}, whose rows cannot be told apart")
        columns, shown = [_column(free[0], _ROWID), *columns], tuple(n + 1 for n in key)
        return Table(name=name, spelt=spelt, columns=tuple(columns), key=(0,), shown_key=shown)

    def definitions(self) -> list[Definition]:
        shadows = [row[1] for row in self.run("PRAGMA main.table_list") if row[2] == "shadow"]
        query = f"SELECT type, name, tbl_name, sql, rootpage FROM main.sqlite_master WHERE {_OWN}"
        found, spelt, counters = [], dict[str, str](), self._counters()
        for kind, name, table, sql, root in self.run(f"{query} ORDER BY rowid"):
            drop, own = f"DROP {kind.upper()} {identifier(name)}", identifier(table)
            own = spelt.setdefault(table.lower(), own)
            if kind != "table":
                found.append(Definition(sql, sql, drop, own, is_late=True))
            elif name not in shadows:
                held = [name] if root else [s for s in shadows if s.rpartition("_")[0] == name]
                values = f"{identifier(name, quote=chr(39))}, {counters.get(name)}"
                after = (
                    (f"INSERT INTO sqlite_sequence VALUES ({values})",) if name in counters else ()
                )
                holds = tuple(map(identifier, held))
                found.append(Definition(sql, sql, drop, own, holds, after_create=after))
        for name in _HEADER:
            if value := self.run(f"PRAGMA {name}")[0][0]:
                sql = f"PRAGMA {name} = {value}"
                found.append(Definition(sql, sql, f"PRAGMA {name} = 0", name))
        return found

    def tables(self) -> list[Table]:
        """A virtual table is left out, as its shadow tables hold its rows."""
        query = f"SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage AND {_OWN}"
        return list(filter(None, (self.describe(identifier(name)) for (name,) in self.run(query))))

    def differing(
        self, other: Path, tables: Sequence[Table], limit: int
    ) -> Iterator[tuple[list[Row], list[Row]]]:
        def only(table: Table, here: str, there: str) -> list[Row]:
            names = [column.spelt for column in table.columns]
            key = " AND ".join(f"b.{names[n]} = a.{names[n]}" for n in table.key)
            a, b = (
                ", ".join(f"+{side}.{n} COLLATE BINARY, typeof({side}.{n})" for n in names)
                for side in "ab"
            )
            same = f"SELECT 1 FROM {there}.{table.spelt} b WHERE {key} AND ({a}) IS ({b})"
            own = f"SELECT {', '.join(names)} FROM {here}.{table.spelt} a"
            return self.run(f"{own} WHERE NOT EXISTS ({same}) LIMIT {limit}")

        self.driver.commit()
        self.run("ATTACH ? AS other", [f"{other.as_uri()}?mode=rw"])
        found = [(only(each, "main", "other"), only(each, "other", "main")) for each in tables]
        self.run("DETACH other")
        self.run("BEGIN")
        return iter(found)

    def differs_from_default(self, table: str, column: str) -> str:
        *_, default, _, hidden = self.run(f"PRAGMA table_xinfo({table})")[-1]
        return "0" if hidden else f"{column} COLLATE BINARY IS NOT ({default or 'NULL'})"

    def receipt(self, steps: Sequence[Step]) -> Json:
        """SQLite forgets its transactions, so an empty view marks this one until it is known."""
        self.run(f"CREATE VIEW {(name := _RECEIPT + os.urandom(8).hex())} AS SELECT 1")
        return name

    def confirms(self, receipt: Json) -> bool:
        return bool(self.run("SELECT 1 FROM sqlite_master WHERE name = ?", [receipt]))

    def forget(self, receipt: Json) -> None:
        self.run(f"DROP VIEW IF EXISTS {receipt}")
        self.driver.commit()

    def commit(self) -> None:
        for name, last in (self._first_counters or {}).items():  # A rebuilt table reuses no id.
            is_counted = self.run(_HAS_WORD, [name, "%AUTOINCREMENT%"])
            if is_counted and last > self._counters().get(name, 0):
                self.run("DELETE FROM sqlite_sequence WHERE name = ?", [name])
                self.run("INSERT INTO sqlite_sequence VALUES (?, ?)", [name, last])
        super().commit()

    def _counters(self) -> dict[str, int]:
        has_any = self.describe('"sqlite_sequence"')
        return dict(self.run("SELECT name, seq FROM main.sqlite_sequence")) if has_any else {}

    def _alter(self, step: SchemaStep) -> None:
        if self._first_counters is None:
            self._first_counters = self._counters()
        super()._alter(step)

    def _change_rows(self, step: RowStep) -> RowStep:
        names = {table.name.lower() for table in step.tables}
        query = (
            "SELECT tbl_name, name, sql FROM sqlite_master WHERE type = 'trigger' ORDER BY rowid"
        )
        triggers = [each[1:] for each in self.run(query) if each[0].lower() in names]
        for name, _ in triggers:
            self.run(f"DROP TRIGGER {identifier(name)}")
        before = self._orphans(step.tables)
        tables = {table: self._replace(table, changes) for table, changes in step.tables.items()}
        self._check_after(tables)
        for _, sql in triggers:
            self.run(sql)
        after = self._orphans(step.tables)
        # Those of the copy, before the change or after it, are the reviewer's business.
        known = step.notes.get("orphans", before + after)
        if new := [each for each in after if each not in known and each not in before]:
            raise Mismatch(
                *dict.fromkeys(f"{name}, where a row would lose its parent" for name, _ in new)
            )
        return replace(step, tables=tables, notes={"orphans": known})

    def _replace(self, table: Table, changes: list[RowChange]) -> list[RowChange]:
        """Delete the old rows and then insert the new, so that no order can break a constraint."""
        key = any_of([table.columns[place] for place in table.key], 1)
        keys = [table.key_of(old) for old, _ in changes if old]
        self._cursor().executemany(self._with_marks(f"DELETE FROM {table.spelt} WHERE {key}"), keys)
        if table.columns[0].type == _ROWID:
            changes = self._with_free_rowids(table, changes)
        insert, cursor = self._with_marks(self._insert(table, "INSERT OR ABORT")), self._cursor()
        for row in (new for _, new in changes if new):
            try:
                cursor.execute(insert, row)
            except self.errors as error:
                raise Mismatch(f"{name_of(table, row)} ({self.say(error)})") from None
        return changes

    def _with_free_rowids(self, table: Table, changes: list[RowChange]) -> list[RowChange]:
        """A rowid that no column shows is no part of a row, so a new row may take another."""
        if not (taken := self.current(table, (new for _, new in changes if new))):
            return changes
        [(last,)] = self.run(f"SELECT max({table.columns[0].spelt}) FROM {table.spelt}")
        free = count(max(last, *(new[0] for _, new in changes if new)) + 1)
        return [
            RowChange(old, (next(free), *new[1:]) if new and new[:1] in taken else new)
            for old, new in changes
        ]

    def _orphans(self, tables: RowChanges) -> list[Json]:
        """Count the rows without a parent, for each value of a foreign key that a change has."""
        found = []
        for (child, _, parent), parts in groupby(self.run(_FOREIGN_KEYS), lambda row: row[:3]):
            own, referred = zip(*(part[3:] for part in parts), strict=True)
            values = _values(tables, child, own) | _values(tables, parent, referred)
            if not (values and all(referred)):
                continue
            has = any_of([_column(name) for name in referred], 1)
            exists = f"SELECT 1 FROM {identifier(parent)} WHERE {has}"
            missing = [value for value in values if not self.run(exists, value)]
            names = ", ".join(map(identifier, own))
            # The parent's collation decides which children are its own.
            folded = " COLLATE NOCASE" if self.run(_HAS_WORD, [parent, "%NOCASE%"]) else ""
            columns = [c.model_copy(update={"spelt": c.spelt + folded}) for c in map(_column, own)]
            for start in range(0, len(missing), _VALUES_AT_ONCE):
                some = missing[start : start + _VALUES_AT_ONCE]
                rows = f"{identifier(child)} WHERE {any_of(columns, len(some))}"
                counted = f"SELECT {names}, count(*) FROM {rows} GROUP BY {names}"
                given = [value for each in some for value in each]
                found += [[child, repr(dump_row(row))] for row in self.run(counted, given)]
        return found

    def _with_marks(self, sql: str) -> str:
        return sql.replace(MARK, "?")


class Sqlite(EmbeddedDatabase):
    dialect = "SQLite"
    _connection = SqliteConnection

    @classmethod
    def _probe(cls, path: Path) -> None:
        with closing(_open(path)) as connection:
            connection.execute("SELECT count(*) FROM sqlite_master")

    def _run(self, script: str, may_write: bool) -> dict[str, Json]:
        deadline, result = time.monotonic() + self.fields["timeout"], {}
        if _KEYS_OFF_ALONE.fullmatch(script):
            raise ToolError("that pragma lasts one call, so send it with the statements it is for")
        if _SETS_COUNTER.search(script):
            raise ToolError("sqlite_sequence is not for a plan to change, as ids could be reused")
        with closing(_open(self.working_copy)) as connection:
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute(f"PRAGMA query_only = {not may_write}")
            connection.set_authorizer(_authorize)
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
            try:
                for each in self._split(script):
                    with closing(connection.execute(each)) as cursor:
                        result = result_of(cursor)
                connection.commit()
            except sqlite3.Error as error:
                raise self._failed(error, time.monotonic() > deadline) from None
        return result

    def _split(self, script: str) -> Iterator[str]:
        statement = ""
        for piece in f"{script}\n".split(";"):
            statement += f"{piece};"
            if sqlite3.complete_statement(statement):
                if (bare := without_lead(statement)) != ";":
                    yield bare
                statement = ""
        if statement:
            raise ToolError("the last statement is incomplete")

    def _backup(self, source: Path, target: Path) -> None:
        with closing(_open(source)) as connection, closing(sqlite3.connect(target)) as new:
            new.execute("PRAGMA synchronous = OFF")  # The source stays locked until this commits.
            connection.execute("BEGIN")
            # This waits for a writer as long as usual, where a backup would for ever.
            connection.execute("SELECT count(*) FROM sqlite_master")
            connection.backup(new)
            connection.rollback()
            new.execute("PRAGMA journal_mode = DELETE")

    def _connect(self, is_trial: bool) -> Connection:
        begin = "BEGIN" if is_trial else "BEGIN IMMEDIATE"
        with self._explained(real := Path(self.location)):
            return SqliteConnection.open(real, self.fields, begin)

    def _identity(self, connection: Connection) -> str:
        return str(Path(self.location).stat().st_ino)


def _open(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, isolation_level=None)
    connection.text_factory = lambda text: text.decode(errors="surrogateescape")
    return connection


def _column(name: str, type: str = "") -> Column:
    return Column(name=name, spelt=identifier(name), type=type, read=identifier(name))


def _values(tables: RowChanges, name: str, columns: Sequence[str | None]) -> set[Row]:
    """The values of a table's columns that a change adds or takes away. None holds a null."""
    found = set[Row]()
    for table in (each for each in tables if each.name == name):
        places = {column.name.lower(): n for n, column in enumerate(table.columns)}
        own = [places.get((column or "").lower()) for column in columns]
        for change in tables[table] if None not in own else ():
            values = [tuple(row[n] for n in own if n is not None) for row in change.rows]
            found.update(values if values[:1] != values[1:] else ())
    return {each for each in found if None not in each}


def _authorize(action: int, first: str | None, *_: str | None) -> int:
    """Deny ATTACH, which VACUUM INTO uses too, and the pragmas that may reach other files."""
    pragma = action == sqlite3.SQLITE_PRAGMA and (first or "").lower() not in _HARMLESS_PRAGMAS
    return sqlite3.SQLITE_DENY if pragma or action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK
