"""A change of a database, as steps that each change its rows or its schema."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from legate.domain.values import Frozen, Json

Value = str | int | float | bytes | None
Row = tuple[Value, ...]


class Column(Frozen):
    """A stored column. `read` selects it in a form that can be written back exactly."""

    name: str
    spelt: str
    type: str
    read: str
    is_automatic: bool = False
    """True if the database sets it in any update that does not."""


class Table(Frozen):
    """A table as a change found it. `key` has the places of the columns that find a row."""

    name: str
    spelt: str
    columns: tuple[Column, ...]
    key: tuple[int, ...] = ()
    shown_key: tuple[int, ...] = ()
    """The columns by which people know a row, if not by the `key`."""
    parents: tuple[str, ...] = ()
    """The tables that its foreign keys refer to, as they are spelt."""

    def key_of(self, row: Row) -> Row:
        return tuple(row[place] for place in self.key)


class RowChange(NamedTuple):
    before: Row | None
    after: Row | None

    @property
    def rows(self) -> list[Row]:
        return [row for row in self if row is not None]

    @property
    def changed(self) -> tuple[int, ...]:
        """The places of the columns that an update changes."""
        pairs = enumerate(zip(self.before or (), self.after or (), strict=False))
        return tuple(n for n, (old, new) in pairs if exact((old,)) != exact((new,)))


RowChanges = dict[Table, list[RowChange]]


@dataclass(frozen=True)
class RowStep:
    """Rows that change together. `notes` are what else a database needs to change them."""

    tables: RowChanges
    notes: dict[str, Json] = field(default_factory=dict)

    def inverse(self) -> RowStep:
        tables = {t: [RowChange(new, old) for old, new in own] for t, own in self.tables.items()}
        return replace(self, tables=tables)


class Guard(Frozen):
    """A query on data that a step destroys, and the one value with which the step may go on."""

    name: str
    sql: str
    value: str = "0"
    lock: str = ""


class SchemaStep(Frozen):
    """Statements that drop and make exactly these objects, unless `is_loose`.

    With no `undo`, the step is final.
    """

    statements: tuple[str, ...]
    dropped: tuple[str, ...] = ()
    made: tuple[str, ...] = ()
    guards: tuple[Guard, ...] = ()
    unchanged: tuple[Guard, ...] = ()
    """Queries that must give after the step what they gave before it."""
    undo: tuple[str, ...] = ()
    undo_guards: tuple[Guard, ...] = ()
    is_loose: bool = False

    def inverse(self) -> SchemaStep:
        assert self.undo
        return SchemaStep(
            statements=self.undo,
            dropped=self.made,
            made=self.dropped,
            guards=self.undo_guards,
            undo=self.statements,
            undo_guards=self.guards,
            is_loose=self.is_loose,
        )


Step = RowStep | SchemaStep


def inverse(steps: Sequence[Step]) -> list[Step]:
    return [step.inverse() for step in reversed(steps)]


def exact(row: Row) -> tuple[Row, tuple[type, ...]]:
    """A row in a form that tells 1 from 1.0."""
    return row, tuple(map(type, row))


def between(table: Table, before: Iterable[Row], after: Iterable[Row]) -> list[RowChange]:
    """The changes that turn one set of a table's rows into another."""
    counts = Counter(map(exact, before))
    counts.subtract(map(exact, after))
    old, new = ([row for row, _ in side.elements()] for side in (+counts, -counts))
    if not table.key:
        return [*(RowChange(row, None) for row in old), *(RowChange(None, row) for row in new)]
    added = {table.key_of(row): row for row in new}
    changes = [RowChange(row, added.pop(table.key_of(row), None)) for row in old]
    return changes + [RowChange(None, row) for row in added.values()]


def with_key_changes(table: Table, changes: Sequence[RowChange]) -> list[RowChange]:
    """Join each delete and insert that differ only in the key, as foreign keys treat an update."""

    def rest(row: Row) -> Row:
        own = (n for n, column in enumerate(table.columns) if not column.is_automatic)
        return tuple(row[place] for place in own if place not in table.key)

    if not table.key:
        return list(changes)
    inserted: dict[Row, list[Row]] = {}
    for row in reversed([new for old, new in changes if new and not old]):
        inserted.setdefault(rest(row), []).append(row)
    joined = [
        RowChange(old, twins.pop() if not new and (twins := inserted.get(rest(old))) else new)
        for old, new in changes
        if old
    ]
    return joined + [RowChange(None, row) for rows in inserted.values() for row in rows[::-1]]


def dump(step: Step) -> Json:
    if isinstance(step, SchemaStep):
        return step.model_dump()
    tables = [
        [table.model_dump(), [[row and dump_row(row) for row in change] for change in changes]]
        for table, changes in step.tables.items()
    ]
    return {"tables": tables, "notes": step.notes}


def load(step: Json) -> Step:
    if "tables" not in step:
        return SchemaStep.model_validate(step)
    tables = {
        Table.model_validate(table): [
            RowChange(old and load_row(old), new and load_row(new)) for old, new in changes
        ]
        for table, changes in step["tables"]
    }
    return RowStep(tables, step["notes"])


def dump_row(row: Row) -> Json:
    return [[b64encode(each).decode()] if isinstance(each, bytes) else each for each in row]


def load_row(row: Json) -> Row:
    return tuple(b64decode(each[0]) if isinstance(each, list) else each for each in row)
