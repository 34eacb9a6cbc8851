"""Performing a change's steps in a transaction, each on condition that nothing has moved."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, NamedTuple

from legate.domain.errors import ConflictError
from legate.domain.values import Json
from legate.plans.sandboxes.databases.changes import (
    Column,
    Guard,
    Row,
    RowChange,
    RowChanges,
    RowStep,
    SchemaStep,
    Step,
    Table,
    exact,
)
from legate.plans.sandboxes.databases.review import name_of

MARK = "\0"
"""A parameter's place in SQL. No name can hold it, as one can hold `?` or `%s`."""
_KEYS_AT_ONCE = 400


class Mismatch(Exception):
    """The database is not as a step expects. `what` names the rows, tables or causes."""

    def __init__(self, *what: str) -> None:
        super().__init__(", ".join(what))
        self.what = what


class Batch(NamedTuple):
    """Changes of one table that one statement can make. `places` are an update's columns."""

    table: Table
    kind: Literal["insert", "update", "delete"]
    places: tuple[int, ...]
    changes: list[RowChange]


class Connection(ABC):
    """A connection in one transaction, which `close` rolls back unless it has committed."""

    errors: ClassVar[tuple[type[Exception], ...]]
    _for_update: ClassVar[str] = ""

    def __init__(self, driver: Any, fields: Mapping[str, Json]) -> None:
        self.driver = driver
        self.fields = fields
        self._deadline = time.monotonic() + fields["timeout"]

    @abstractmethod
    def describe(self, spelt: str) -> Table | None:
        """Return a table as it is now, if it exists."""

    def objects(self) -> Iterable[str]:
        """Return a description of each object of the schema."""
        return ()

    @classmethod
    def say(cls, error: Exception) -> str:
        return " ".join(str(error).split())

    @classmethod
    def is_passing(cls, error: Exception) -> bool:
        """True for an error that another transaction caused, so that a new try may succeed."""
        return False

    def run(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        cursor = self._cursor()
        cursor.execute(*([self._with_marks(sql), list(values)] if values else [sql]))
        return list(cursor.fetchall()) if cursor.description else []

    def commit(self) -> None:
        self.driver.commit()

    def close(self) -> None:
        self.driver.close()

    def perform(self, step: Step) -> Step:
        """Make a step, and return it as it was made. Raises Mismatch if it cannot be exactly."""
        try:
            if isinstance(step, SchemaStep):
                self._alter(step)
                return step
            for table, changes in step.tables.items():
                self._check_before(table, changes)
            return self._change_rows(step)
        except self.errors as error:
            if self.is_passing(error):
                raise
            raise Mismatch(self.say(error)) from None

    def effect_of(self, statements: Iterable[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Run statements on the schema, and return the objects that went and that came."""
        before = set(self.objects())
        for sql in statements:
            self.run(sql)
        after = set(self.objects())
        return tuple(sorted(before - after)), tuple(sorted(after - before))

    def value_of(self, guard: Guard) -> str:
        if guard.lock:
            self.run(guard.lock)
        return str(self.run(guard.sql)[0][0])

    def current(self, table: Table, rows: Iterable[Row], lock: bool = False) -> dict[Row, Row]:
        """Return, by key, the table's present rows that have the keys of these."""
        keys, found = list(dict.fromkeys(map(table.key_of, rows))), {}
        key = [table.columns[place] for place in table.key]
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            some = keys[start : start + _KEYS_AT_ONCE]
            values = [value for each in some for value in each]
            for row in self.select(table, any_of(key, len(some)), values, lock):
                found[table.key_of(row)] = row
        return found

    def select(
        self, table: Table, where: str, values: Sequence[Any] = (), lock: bool = False
    ) -> list[Row]:
        reads = ", ".join(column.read for column in table.columns)
        sql = f"SELECT {reads} FROM {self._source(table)} WHERE {where}"
        return self.run(sql + self._for_update if lock else sql, values)

    @abstractmethod
    def receipt(self, steps: Sequence[Step]) -> Json:
        """Return what tells later whether this transaction, which made these steps, committed."""

    @abstractmethod
    def confirms(self, receipt: Json) -> bool | None:
        """Whether a receipt's transaction committed, or None if that cannot be told."""

    def forget(self, receipt: Json) -> None:
        """Remove what a receipt left in the database, once the commit is known."""
        return

    @abstractmethod
    def _change_rows(self, step: RowStep) -> RowStep:
        """Write a step whose old rows have been checked, and make sure that nothing else moves."""

    def _cursor(self) -> Any:
        if time.monotonic() > self._deadline:
            raise ConflictError(
                f"the change takes longer than the resource's timeout, {self.fields['timeout']:g} s"
            )
        return self.driver.cursor()

    def _with_marks(self, sql: str) -> str:
        return sql.replace("%", "%%").replace(MARK, "%s")

    def _source(self, table: Table) -> str:
        return table.spelt

    def _same(self, table: Table, column: Column) -> str:
        """A condition that the column has exactly a parameter's value, which may be null."""
        return f"{column.read} IS NOT DISTINCT FROM {MARK}"

    def _alter(self, step: SchemaStep) -> None:
        if moved := [guard.name for guard in step.guards if self.value_of(guard) != guard.value]:
            raise Mismatch(*moved)
        before = {guard: self.value_of(guard) for guard in step.unchanged}
        if self.effect_of(step.statements) != (step.dropped, step.made) and not step.is_loose:
            raise Mismatch("its schema")
        if changed := [g.name for g, value in before.items() if self.value_of(g) != value]:
            raise Mismatch(*changed)

    def _check_before(self, table: Table, changes: Sequence[RowChange]) -> None:
        """Lock the old rows, and raise unless they and their table are as they were."""
        now = self.describe(table.spelt)
        if not now or (now.columns, now.key) != (table.columns, table.key):
            raise Mismatch(f"the columns of {table.name}")
        if table.key:
            old = [each.before for each in changes if each.before]
            self._check_rows(table, old, self.current(table, old, lock=True))

    def _check_after(self, tables: RowChanges) -> None:
        for table, changes in tables.items():
            if table.key:
                found = self.current(table, (row for each in changes for row in each.rows))
                new = [each.after for each in changes if each.after]
                self._check_rows(table, new, found)
                if left := found.keys() - set(map(table.key_of, new)):
                    raise Mismatch(*(name_of(table, found[key]) for key in left))

    def _check_rows(self, table: Table, rows: Iterable[Row], found: Mapping[Row, Row]) -> None:
        other = (row for row in rows if exact(found.get(table.key_of(row), ())) != exact(row))
        if names := [name_of(table, row) for row in other]:
            raise Mismatch(*names)

    def _write_all(self, batches: Sequence[Batch]) -> list[Batch]:
        """Write in an order that the constraints allow, and return the batches in that order.

        A batch that fails is split into rows, which are tried until none more succeeds.
        """
        done: list[Batch] = []
        while batches:
            failed, causes, progress = [], [], len(done)
            for batch in batches:
                try:
                    with self._attempt():
                        self._write(batch)
                    done.append(batch)
                except self.errors as error:
                    if self.is_passing(error):
                        raise
                    failed += [batch._replace(changes=[each]) for each in batch.changes]
                    row = name_of(batch.table, batch.changes[0].rows[0])
                    causes.append(f"{row} ({self.say(error)})")
            if len(failed) == len(batches) and len(done) == progress:
                raise Mismatch(*causes)
            # A chain of unique values may run in either direction.
            batches = failed[::-1] if len(failed) < len(batches) else failed
        return done

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        """Undo the block's writes if it fails."""
        self.run("SAVEPOINT attempt")
        try:
            yield
        except Exception as error:
            if not self.is_passing(error):  # After a deadlock there may be no savepoint.
                self.run("ROLLBACK TO SAVEPOINT attempt")
                self.run("RELEASE SAVEPOINT attempt")
            raise
        self.run("RELEASE SAVEPOINT attempt")

    def _write(self, batch: Batch) -> int:
        """Make a batch, and return how many rows that changed. A cascade may have done some."""
        table, columns = batch.table, batch.table.columns
        rows: Sequence[Row]
        if batch.kind == "insert":
            sql, rows = self._insert(table), [new for _, new in batch.changes if new]
        elif batch.kind == "update":
            key = any_of([columns[place] for place in table.key], 1)
            places = [*batch.places, *(n for n, c in enumerate(columns) if c.is_automatic)]
            sets = ", ".join(f"{columns[n].spelt} = {MARK}" for n in dict.fromkeys(places))
            same = " AND ".join(self._same(table, columns[n]) for n in batch.places)
            sql = f"UPDATE {self._source(table)} SET {sets} WHERE {key} AND {same}"
            rows = [
                (
                    *(new[n] for n in dict.fromkeys(places)),
                    *(old[n] for n in table.key + batch.places),
                )
                for old, new in batch.changes
                if old and new
            ]
        else:
            sql, rows = self._delete(table, [old for old, _ in batch.changes if old])
        cursor = self._cursor()
        cursor.executemany(self._with_marks(sql), rows)
        if not table.key and cursor.rowcount != len(rows):
            raise Mismatch(name_of(table, ()))
        return int(cursor.rowcount)

    def _insert(self, table: Table, verb: str = "INSERT", clause: str = "") -> str:
        names = ", ".join(column.spelt for column in table.columns)
        marks = ", ".join(MARK for _ in table.columns)
        return f"{verb} INTO {table.spelt} ({names}){clause} VALUES ({marks})"

    def _delete(self, table: Table, rows: Sequence[Row]) -> tuple[str, Sequence[Row]]:
        """Return SQL that deletes a row by its key, and its parameters for each of these."""
        key = any_of([table.columns[place] for place in table.key], 1)
        return f"DELETE FROM {self._source(table)} WHERE {key}", list(map(table.key_of, rows))


def any_of(columns: Sequence[Column], count: int) -> str:
    """A condition that the columns have one of `count` rows of parameters."""
    if len(columns) == 1:
        return f"{columns[0].spelt} IN ({', '.join([MARK] * count)})"
    one = " AND ".join(f"{column.spelt} = {MARK}" for column in columns)
    return f"({' OR '.join([f'({one})'] * count)})"


def batches_of(tables: RowChanges) -> list[Batch]:
    """Order changes so that no cascade has anything to do: a parent comes first, and goes last."""
    ordered: dict[Table, None] = {}
    by_name = {table.spelt: table for table in tables}

    def visit(table: Table, seen: frozenset[str]) -> None:
        for parent in by_name.keys() & set(table.parents) - seen:
            visit(by_name[parent], seen | {parent})
        ordered.setdefault(table)

    for table in tables:
        visit(table, frozenset([table.spelt]))
    found: dict[tuple[Any, ...], list[RowChange]] = {}
    for table in ordered:
        for each in tables[table]:
            kind = "update" if all(each) else "insert" if each.after else "delete"
            found.setdefault((table.spelt, kind, each.changed), []).append(each)
    batches = [Batch(by_name[name], kind, at, own) for (name, kind, at), own in found.items()]
    # Within a table too, a row tends to come after the one that it refers to.
    deletes = [
        each._replace(changes=each.changes[::-1])
        if each.table.spelt in each.table.parents
        else each
        for each in batches[::-1]
        if each.kind == "delete"
    ]
    return [
        *(each for each in deletes if not each.table.key),
        *(each for each in batches if each.kind == "insert"),
        *(each for each in batches if each.kind == "update"),
        *(each for each in deletes if each.table.key),
    ]
