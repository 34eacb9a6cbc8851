"""Writing exactly the reviewed rows to MySQL tables whose triggers fire meanwhile."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from legate.plans.sandboxes.databases.changes import (
    Column,
    Row,
    RowChange,
    RowChanges,
    Table,
    between,
)
from legate.plans.sandboxes.databases.connection import Batch, Connection, Mismatch, batches_of
from legate.plans.sandboxes.databases.mysql_checksums import checksum_of
from legate.plans.sandboxes.databases.review import name_of

COUNTER = " auto_increment"
"""Ends the type of a column that numbers its rows."""
_ROUNDS = 5


@dataclass
class TriggerWriter:
    _connection: Connection
    _write_all: Callable[[Sequence[Batch]], object]
    _another: Callable[[], Connection]
    """Opens a second connection, which sees only what is committed."""

    def write(self, wanted: RowChanges, reached: list[Table], lock: bool) -> None:
        """Write, and put right what triggers do meanwhile, since they cannot be disabled.

        One that updates or deletes acts on rows that no snapshot shows, so it needs a `lock`.
        """
        locks = {table: lock and table in reached for table in (*wanted, *reached)}
        watch = {
            table: partial(self._watched, table, self._region(table), wanted.get(table, ()), own)
            for table, own in locks.items()
        }
        now = {table: rows() for table, rows in watch.items()}
        rest = {table: self._rest(table, now[table], lock) for table in reached}
        goals = {table: _after(table, now[table], wanted.get(table, ())) for table in now}
        for round in range(_ROUNDS):
            todo = {t: between(t, (row[:-1] for row in now[t]), goals[t]) for t in now}
            if not any(todo.values()):
                break
            for table, changes in todo.items():
                self._check_own(table, changes, wanted.get(table, ()))
            with suppress(Mismatch):  # A trigger may have made the row that failed.
                self._write_all(batches_of(todo if round else wanted))
            now = {table: rows() for table, rows in watch.items()}
        else:
            left = (name_of(t, own[0].rows[0]) for t, own in todo.items() if own)
            raise Mismatch(*(f"{name}, which a trigger or a constraint holds" for name in left))
        if moved := [
            table for table in reached if self._rest(table, now[table], lock) != rest[table]
        ]:
            raise Mismatch(*(f"rows of {table.name} that are not in the diff" for table in moved))

    def _region(self, table: Table) -> str:
        """A condition for the rows that a trigger may add, as far as they can be found."""
        if not table.key:
            return f"TRUE LIMIT {self._connection.fields['max_rows']}"
        if not (counter := next((c for c in table.columns if c.type.endswith(COUNTER)), None)):
            return "FALSE"
        [(last,)] = self._connection.run(
            f"SELECT coalesce(max({counter.spelt}), 0) FROM {table.spelt}"
        )
        return f"{counter.spelt} > {last}"

    def _watched(
        self, table: Table, region: str, changes: Sequence[RowChange], lock: bool
    ) -> list[Row]:
        """The rows of a region and of a change, each followed by its checksum."""
        total = Column(name="", spelt="", type="", read=checksum_of(table.columns))
        summed = table.model_copy(update={"columns": (*table.columns, total)})
        rows = self._connection.select(summed, region, lock=lock)
        if not table.key:
            if len(rows) == self._connection.fields["max_rows"]:
                raise Mismatch(f"{table.name}, which has no key and more rows than max_rows")
            return rows
        named = self._connection.current(
            summed, (row for each in changes for row in each.rows), lock
        )
        return list((named | {table.key_of(row): row for row in rows}).values())

    def _rest(self, table: Table, watched: Sequence[Row], lock: bool) -> int:
        """The checksum of a table's other rows."""
        query = f"SELECT sum({checksum_of(table.columns)}) FROM {table.spelt}"
        [(total,)] = self._connection.run(query + " FOR UPDATE" if lock else query)
        return int(total or 0) - sum(int(str(row[-1])) for row in watched)

    def _check_own(self, table: Table, todo: Sequence[RowChange], own: Sequence[RowChange]) -> None:
        """Raise if a row that a trigger seems to have added is one that someone else committed."""
        keys = {table.key_of(row) for each in own for row in each.rows}
        if table.key and (
            added := [old for old, _ in todo if old and table.key_of(old) not in keys]
        ):
            with closing(self._another()) as other:
                if found := other.current(table, added):
                    raise Mismatch(*(name_of(table, row) for row in found.values()))


def _after(table: Table, watched: Sequence[Row], changes: Sequence[RowChange]) -> list[Row]:
    """The watched rows as the changes leave them."""
    rows = Counter(row[:-1] for row in watched)
    rows.subtract(old for old, _ in changes if old)
    new = [new for _, new in changes if new]
    taken = set(map(table.key_of, +rows)) if table.key else set()
    if other := [*-rows, *(row for row in new if table.key_of(row) in taken)]:
        raise Mismatch(*(name_of(table, row) for row in other))
    return [*rows.elements(), *new]
