"""A DuckDB database.

One of its transactions cannot delete a row and then its parent, or index rows that it updated.
So the steps are made on a copy of the file as it is then, which replaces it while it is locked.
"""

import json
import re
import shutil
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Self

import duckdb

from legate.domain.errors import ConflictError
from legate.domain.values import Json
from legate.plans.sandboxes.databases.changes import (
    Column,
    Guard,
    Row,
    RowStep,
    SchemaStep,
    Step,
    Table,
)
from legate.plans.sandboxes.databases.comparison import Definition, FileConnection
from legate.plans.sandboxes.databases.connection import (
    MARK,
    Batch,
    Connection,
    Mismatch,
    batches_of,
)
from legate.plans.sandboxes.databases.embedded import EmbeddedDatabase
from legate.plans.sandboxes.databases.results import identifier, result_of, without_lead
from legate.plans.sandboxes.databases.review import name_of
from legate.plans.sandboxes.disk import copy

_CONFINED = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "lock_configuration": True,
}
_OWN = "database_name = current_database()"
_GIVEN = f"""(SELECT unnest(from_json({MARK}, '[["VARCHAR"]]')) AS given)"""
_LOST_IN_TEXT = re.compile(r"\b(VARIANT|UNION)\b")
_START = re.compile(r" START (-?\d+)")
_SEQUENCES = (
    f"SELECT schema_name, sequence_name, sql, increment_by FROM duckdb_sequences() WHERE {_OWN}"
)
_COMMENTED = {"TABLE": "tables", "VIEW": "views", "INDEX": "indexes", "SEQUENCE": "sequences"}


class DuckDbConnection(FileConnection):
    errors = (duckdb.Error,)
    real: Path
    _path: Path
    _known_macros: list[Definition] | None = None

    @classmethod
    def open(cls, path: Path, fields: Mapping[str, Json]) -> Self:
        """Open a copy, with access to no files but those of its sandbox's databases."""
        driver = duckdb.connect(path, config={"autoinstall_known_extensions": False})
        folders = [str(path.parents[1] / name) for name in ("checkpoints", "work")]
        driver.execute("SET allowed_directories = ?", [folders])
        driver.execute("SET enable_external_access = false")
        connection = cls(driver, fields)
        connection._path = path
        return connection

    def run(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        if sql.startswith(("CREATE MACRO", "DROP MACRO")):
            self._known_macros = None
        return super().run(sql, values)

    def commit(self) -> None:
        self.run("CHECKPOINT")

    def receipt(self, steps: Sequence[Step]) -> Json:
        """Put the new file beside the real one, and return its inode."""
        self.run("CHECKPOINT")
        self.driver.close()
        self._staged.unlink(missing_ok=True)
        self._staged.hardlink_to(self.real)  # So that the copy takes after it.
        copy(self._path, self._staged)
        return self._staged.stat().st_ino

    def confirms(self, receipt: Json) -> bool | None:
        return False if self._staged.exists() else self.real.stat().st_ino == receipt or None

    @property
    def _staged(self) -> Path:
        return self.real.with_name(f".{self.real.name}.legate")

    def describe(self, spelt: str) -> Table | None:
        return next((table for table in self.tables() if table.spelt == spelt), None)

    def tables(self) -> list[Table]:
        """Values are read as text, since Python lacks some of DuckDB's types."""
        columns: dict[tuple[str, str], list[Column]] = {}
        for schema, table, name, type in self.run(
            "SELECT schema_name, table_name, column_name, data_type FROM duckdb_columns() "
            f"SEMI JOIN duckdb_tables() USING (table_oid) WHERE {_OWN} AND NOT is_generated "
            "ORDER BY table_oid, column_index"
        ):
            spelt = identifier(name)
            column = Column(name=name, spelt=spelt, type=type, read=f"{spelt}::VARCHAR")
            columns.setdefault((schema, table), []).append(column)
        rules = self.run(
            "SELECT schema_name, table_name, constraint_type, constraint_column_names, "
            f"referenced_table FROM duckdb_constraints() WHERE {_OWN}"
        )
        found = []
        for path, own in columns.items():
            its = [rule[2:] for rule in rules if rule[:2] == path]
            key = next((names for kind, names, _ in its if kind == "PRIMARY KEY"), ())
            parents = sorted({identifier(path[0], parent) for *_, parent in its if parent})
            table = Table(
                name=".".join(path).removeprefix("main."),
                spelt=identifier(*path),
                columns=tuple(own),
                key=tuple(place for place, column in enumerate(own) if column.name in key),
                parents=tuple(parents),
            )
            found.append(table)
        return found

    def definitions(self) -> list[Definition]:
        if self._known_macros is None:  # Listing the functions takes a tenth of a second.
            self._known_macros = list(self._macros())
        found = [*self._schemas(), *self._types(), *self._known_macros]
        for *path, sql, _ in self.run(_SEQUENCES):
            name, text = identifier(*path), _START.sub("", sql)
            drop = f"DROP SEQUENCE {name}"
            found.append(Definition(text, sql, drop, name, position=_position(*path)))
        return [*found, *self._tables_in_order(), *self._late(), *self._comments()]

    def differing(
        self, other: Path, tables: Sequence[Table], limit: int
    ) -> Iterator[tuple[list[Row], list[Row]]]:
        def only(table: Table, here: str, there: str) -> list[Row]:
            reads = ", ".join(f"{column.read} COLLATE C" for column in table.columns)
            a, b = (f"SELECT {reads} FROM {side}.{table.spelt}" for side in (here, there))
            return self.run(f"{a} EXCEPT ALL {b} ORDER BY ALL LIMIT {limit}")

        own, name = identifier(self.run("SELECT current_database()")[0][0]), '"the other"'
        self.run(f"ATTACH {_literal(str(other))} AS {name} (TYPE duckdb, READ_ONLY)")
        found = [(only(each, own, name), only(each, name, own)) for each in tables]
        self.run(f"DETACH {name}")
        return iter(found)

    def differs_from_default(self, table: str, column: str) -> str:
        _, _, type, _, default, _ = self.run(f"PRAGMA table_info({_literal(table)})")[-1]
        first = f"CAST({default or 'NULL'} AS {type})"
        return f"{column}::VARCHAR COLLATE C IS DISTINCT FROM {first}::VARCHAR"

    def other_steps(self, wanted: Self) -> list[Step]:
        """Move each sequence as far as the plan did. A rollback leaves it there."""
        steps: list[Step] = []
        now = {tuple(path): sql for *path, sql, _ in self.run(_SEQUENCES)}
        for schema, name, sql, increment in wanted.run(_SEQUENCES):
            old = now.get((schema, name), sql)
            if old != sql and _START.sub("", old) == _START.sub("", sql):
                last = int(_START.findall(sql)[-1]) - increment
                step = SchemaStep(
                    statements=(f"SELECT setval({_literal(identifier(schema, name))}, {last})",),
                    dropped=(old,),
                    made=(sql,),
                    guards=(
                        Guard(name=f"the sequence {name}", sql=_position(schema, name), value=old),
                    ),
                    undo=("SELECT 1",),
                    is_loose=True,
                )
                steps.append(step)
        return steps

    def current(self, table: Table, rows: Iterable[Row], lock: bool = False) -> dict[Row, Row]:
        same = " AND ".join(_equal(table.columns[place], n) for n, place in enumerate(table.key))
        keys = json.dumps(list(map(table.key_of, rows)))
        found = self.select(table, f"EXISTS (FROM {_GIVEN} WHERE {same})", [keys])
        return {table.key_of(row): row for row in found}

    def _change_rows(self, step: RowStep) -> RowStep:
        """Write with triggers dropped, as the step holds all that they did."""
        triggers = list(self._late(["TRIGGER"]))
        for each in triggers:
            self.run(each.drop)
        self._write_all(batches_of(step.tables))
        self._check_after(step.tables)
        for each in triggers:
            self.run(each.create)
        return step

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        yield  # A batch is one statement.

    def _write(self, batch: Batch) -> int:
        table, columns = batch.table, batch.table.columns
        for place in range(len(columns)) if batch.kind == "insert" else batch.places:
            is_written = any(new and new[place] is not None for _, new in batch.changes)
            if is_written and _LOST_IN_TEXT.search(columns[place].type):
                raise Mismatch(f"{table.name}.{columns[place].name}, whose type has no exact text")
        key = " AND ".join(_equal(columns[place], place) for place in table.key)
        if batch.kind == "insert":
            self._check_exact(batch)
            names = ", ".join(column.spelt for column in columns)
            values = ", ".join(_given(column, n) for n, column in enumerate(columns))
            sql = f"INSERT INTO {table.spelt} ({names}) SELECT {values} FROM {_GIVEN}"
        elif batch.kind == "update":
            sets = ", ".join(_equal(columns[place], place) for place in batch.places)
            sql = f"UPDATE {table.spelt} SET {sets} FROM {_GIVEN} WHERE {key}"
        elif table.key:
            sql = f"DELETE FROM {table.spelt} USING {_GIVEN} WHERE {key}"
        else:
            row = f"[{', '.join(f'{column.read} COLLATE C' for column in columns)}]"
            numbered = (
                f"SELECT rowid AS id, {row} AS own, row_number() OVER (PARTITION BY own) AS n"
            )
            counted = f"SELECT given, count(*) AS times FROM {_GIVEN} GROUP BY given"
            sql = (
                f"DELETE FROM {table.spelt} WHERE rowid IN (SELECT id FROM ({numbered} FROM "
                f"{table.spelt}) JOIN ({counted}) ON own IS NOT DISTINCT FROM given AND n <= times)"
            )
        [(count,)] = self.run(sql, [json.dumps([each.rows[-1] for each in batch.changes])])
        if count != len(batch.changes):
            raise Mismatch(name_of(table, batch.changes[0].rows[0]))
        return int(count)

    def _check_exact(self, batch: Batch) -> None:
        """Raise if a new row would not have the given text. Without a key, it is not read again."""
        columns = batch.table.columns
        changed = ", ".join(
            f"bool_or({_given(column, n)}::VARCHAR IS DISTINCT FROM given[{n + 1}])"
            for n, column in enumerate(columns)
        )
        rows = json.dumps([new for _, new in batch.changes])
        [found] = self.run(f"SELECT {changed} FROM {_GIVEN}", [rows])
        if names := [column.name for column, each in zip(columns, found, strict=True) if each]:
            raise Mismatch(*(f"the exact values of {batch.table.name}.{name}" for name in names))

    def _cursor(self) -> Any:
        super()._cursor().close()
        return self.driver

    def _with_marks(self, sql: str) -> str:
        return sql.replace(MARK, "?")

    def _schemas(self) -> Iterator[Definition]:
        query = f"SELECT schema_name FROM duckdb_schemas() WHERE {_OWN} AND schema_name <> 'main'"
        for name in (identifier(name) for (name,) in self.run(query)):
            yield Definition(
                f"CREATE SCHEMA {name}", f"CREATE SCHEMA {name}", f"DROP SCHEMA {name}"
            )

    def _types(self) -> Iterator[Definition]:
        """The catalogue gives only a type's kind, such as STRUCT."""
        query = f"SELECT schema_name, type_name FROM duckdb_types() WHERE {_OWN} AND NOT internal"
        for name in (identifier(*path) for path in self.run(f"{query} ORDER BY type_oid")):
            sql = f"CREATE TYPE {name} AS {self.run(f'SELECT typeof(NULL::{name})')[0][0]}"
            yield Definition(sql, sql, f"DROP TYPE {name}")

    def _macros(self) -> Iterator[Definition]:
        """Only an export shows the defaults of a macro's parameters."""
        if not self.run(f"SELECT 1 FROM duckdb_functions() WHERE {_OWN} LIMIT 1"):
            return
        own, spare = identifier(self.run("SELECT current_database()")[0][0]), '"no rows"'
        with tempfile.TemporaryDirectory(dir=self._path.parents[1] / "checkpoints") as folder:
            self.run(f"ATTACH ':memory:' AS {spare}; COPY FROM DATABASE {own} TO {spare} (SCHEMA)")
            self.run(f"EXPORT DATABASE {spare} TO {_literal(folder)}; DETACH {spare}")
            script = Path(folder, "schema.sql").read_text("utf-8")
        for sql in (each.query.strip() for each in self.driver.extract_statements(script)):
            if found := re.match(r'CREATE MACRO ((?:"(?:[^"]|"")*"|[^\s"(])+)', sql):
                kind = "MACRO TABLE" if re.search(r"\) AS TABLE \(", sql) else "MACRO"
                yield Definition(sql, sql, f"DROP {kind} {found[1]}")

    def _tables_in_order(self) -> Iterator[Definition]:
        """A table comes after those that it refers to."""
        query = f"SELECT schema_name, table_name, sql FROM duckdb_tables() WHERE {_OWN}"
        created = {identifier(*path): sql for *path, sql in self.run(query)}
        tables = {table.spelt: table for table in self.tables()}

        def depth(name: str) -> int:
            parents = (each for each in tables[name].parents if each != name and each in tables)
            return 1 + max(map(depth, parents), default=0)

        for name in sorted(tables, key=depth):
            yield Definition(created[name], created[name], f"DROP TABLE {name}", name, (name,))

    def _late(self, kinds: Sequence[str] = ("INDEX", "VIEW", "TRIGGER")) -> Iterator[Definition]:
        for kind in kinds:
            of, noun = _COMMENTED.get(kind, "triggers"), kind.lower()
            table = "view_name" if kind == "VIEW" else "table_name"
            query = f"SELECT schema_name, {noun}_name, {table}, sql FROM duckdb_{of}() WHERE {_OWN}"
            for schema, name, table, sql in self.run(f"{query} ORDER BY {noun}_oid"):
                on = identifier(schema, table)
                what = (
                    f"{identifier(name)} ON {on}" if kind == "TRIGGER" else identifier(schema, name)
                )
                yield Definition(sql, sql, f"DROP {kind} {what}", on, is_late=True)

    def _comments(self) -> Iterator[Definition]:
        names = {kind: f"schema_name, {kind.lower()}_name" for kind in (*_COMMENTED, "TYPE")}
        names |= {"COLUMN": "schema_name, table_name, column_name"}
        names |= {"MACRO": "schema_name, function_name"} if self._known_macros else {}
        sources = _COMMENTED | {"TYPE": "types", "COLUMN": "columns", "MACRO": "functions"}
        for kind, columns in names.items():
            query = f"SELECT DISTINCT {columns}, comment FROM duckdb_{sources[kind]}() WHERE {_OWN}"
            for *path, comment in self.run(f"{query} AND comment IS NOT NULL"):
                on = f"COMMENT ON {kind} {identifier(*path)} IS"
                sql = f"{on} {_literal(comment)}"
                yield Definition(sql, sql, f"{on} NULL", identifier(*path[:2]), is_late=True)


class _Replacing(DuckDbConnection):
    """A copy of the real file, which stays locked, and which a commit replaces."""

    held: ExitStack

    def commit(self) -> None:
        self._staged.replace(self.real)

    def close(self) -> None:
        with self.held:
            self._staged.unlink(missing_ok=True)
            super().close()


class DuckDb(EmbeddedDatabase):
    dialect = "DuckDB"
    _connection = DuckDbConnection

    @classmethod
    def _probe(cls, path: Path) -> None:
        _open(path, read_only=True).close()

    def _run(self, script: str, may_write: bool) -> dict[str, Json]:
        with closing(_open(self.working_copy, read_only=not may_write)) as connection:
            limit = threading.Timer(self.fields["timeout"], connection.interrupt)
            limit.start()
            try:
                return result_of(connection.execute(script))
            except duckdb.Error as error:
                raise self._failed(error, isinstance(error, duckdb.InterruptException)) from None
            finally:
                limit.cancel()

    def _split(self, script: str) -> Iterator[str]:
        with closing(duckdb.connect(config=dict(_CONFINED))) as parser:
            return iter([without_lead(each.query) for each in parser.extract_statements(script)])

    def _backup(self, source: Path, target: Path) -> None:
        with ExitStack() as held:
            _copy_locked(source, target, held)
        with closing(_open(target, read_only=False)) as connection:
            connection.execute("CHECKPOINT")

    def _connect(self, is_trial: bool) -> Connection:
        real = Path(self.location)
        if is_trial:
            return DuckDbConnection(_open(real, read_only=True), self.fields)
        with self._explained(real), ExitStack() as held:
            with closing(_open(real, read_only=False)) as alone:
                alone.execute("CHECKPOINT")  # Its log must not be played into the new file.
            _copy_locked(real, spare := held.enter_context(self._spare("replacing")), held)
            if _log_of(real).exists():
                raise ConflictError(f"another program has just written to {self.name}")
            connection = _Replacing.open(spare, self.fields)
            connection.real, connection.held = real, held.pop_all()
        return connection

    def _identity(self, connection: Connection) -> str:
        return self.location


def _copy_locked(source: Path, target: Path, held: ExitStack) -> None:
    """Copy a database and its log, and keep writers out for as long as `held` is open."""
    held.enter_context(closing(_open(source, read_only=True)))
    if _log_of(source).exists():
        copy(_log_of(source), _log_of(target), sync=False)
    with target.open("wb") as new:  # Closing the source would give up this process's lock.
        shutil.copyfileobj(held.enter_context(source.open("rb")), new)


def _open(path: Path, read_only: bool) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(path, read_only, dict(_CONFINED))


def _log_of(path: Path) -> Path:
    return Path(f"{path}.wal")


def _literal(text: str) -> str:
    return identifier(text, quote="'")


def _position(schema: str, sequence: str) -> str:
    own = f"schema_name = {_literal(schema)} AND sequence_name = {_literal(sequence)}"
    return f"SELECT max(sql) FROM duckdb_sequences() WHERE {_OWN} AND {own}"


def _given(column: Column, place: int) -> str:
    return f"CAST(given[{place + 1}] AS {column.type})"


def _equal(column: Column, place: int) -> str:
    return f"{column.spelt} = {_given(column, place)}"
