"""The steps between two files of a database, found by making them on a copy of the first."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from legate.domain.errors import ConflictError
from legate.domain.values import Json
from legate.plans.sandboxes.databases.changes import (
    Guard,
    Row,
    RowChange,
    RowStep,
    SchemaStep,
    Step,
    Table,
    between,
)
from legate.plans.sandboxes.databases.connection import Connection, Mismatch

_NAME = r'(?:"(?:[^"]|"")*"|`[^`]*`|\[[^\]]*\]|\w+)'
_ALTER = rf"ALTER\s+TABLE\s+(?P<table>(?P<schema>{_NAME}\.)?{_NAME})\s+"
_LITERAL = r"\s*(?:'|[-+.\d]|NULL\b|TRUE\b|FALSE\b)"
_ADD = re.compile(
    rf"{_ALTER}ADD\s+(?!(?:PRIMARY|UNIQUE|FOREIGN|CHECK|CONSTRAINT)\b)"
    rf"(?:COLUMN\s+)?(?P<column>{_NAME})"
    rf"(?!.*\bDEFAULT\b(?!{_LITERAL}))",
    re.I | re.S,
)
_RENAME = re.compile(
    rf"{_ALTER}RENAME\s+(?:(?:COLUMN\s+)?(?P<column>{_NAME})\s+)?TO\s+(?P<new>{_NAME})", re.I
)


class Definition(NamedTuple):
    """An object of the schema. `table` is the one that it is, or that it goes with."""

    text: str
    create: str
    drop: str
    table: str = ""
    holds: tuple[str, ...] = ()
    """The tables that have its data."""
    is_late: bool = False
    """True if it is made after the rows, as an index that only the new rows fit."""
    after_create: tuple[str, ...] = ()
    position: str = ""
    """For a sequence, a query of where it stands."""

    @property
    def has_dependants(self) -> bool:
        return bool(self.holds) or self.drop.startswith("DROP VIEW")


class FileConnection(Connection):
    @classmethod
    @abstractmethod
    def open(cls, path: Path, fields: Mapping[str, Json]) -> Self:
        """Open a private copy."""

    @abstractmethod
    def definitions(self) -> list[Definition]:
        """Return the schema, in an order in which it can be made."""

    @abstractmethod
    def tables(self) -> list[Table]: ...

    @abstractmethod
    def differing(
        self, other: Path, tables: Sequence[Table], limit: int
    ) -> Iterator[tuple[list[Row], list[Row]]]:
        """Yield, for each table, the rows that are only here and those only in another file."""

    @abstractmethod
    def differs_from_default(self, table: str, column: str) -> str:
        """Return a condition that a table's last column has another value than its default."""

    def other_steps(self, wanted: Self) -> list[Step]:
        """Return the steps for what is neither a definition nor a row."""
        return []

    def objects(self) -> Iterable[str]:
        return [each.text for each in self.definitions()]


class Comparison:
    """Makes a `scratch` copy equal to the `wanted` one, and keeps the steps that this took."""

    def __init__(self, scratch: FileConnection, max_rows: int) -> None:
        self.steps: list[Step] = []
        self._scratch = scratch
        self._max_rows = max_rows

    def alter(self, statement: str) -> None:
        """Repeat a statement that adds a column or renames. Else its table would be rebuilt."""
        statement = re.sub(r"(?i)\bIF\s+NOT\s+EXISTS\s+", "", statement, count=1)
        if not (found := _RENAME.match(statement) or _ADD.match(statement)):
            return
        table, column, new = found["table"], found["column"], found.groupdict().get("new")
        with suppress(*self._scratch.errors):  # It may be about a table that the plan made.
            dropped, made = self._scratch.effect_of([statement])
            guards = []
            if not new:
                undo = f"ALTER TABLE {table} DROP COLUMN {column}"
                used = self._scratch.differs_from_default(table, column)
                sql = f"SELECT count(*) FROM {table} WHERE {used}"
                guards.append(Guard(name=f"the values of {table}.{column}", sql=sql))
            elif column:
                undo = f"ALTER TABLE {table} RENAME COLUMN {new} TO {column}"
            else:
                schema = found["schema"] or ""
                undo = f"ALTER TABLE {schema}{new} RENAME TO {table.removeprefix(schema)}"
            effect = {"dropped": dropped, "made": made, "undo_guards": guards, "is_loose": True}
            step = SchemaStep.model_validate({"statements": [statement], "undo": [undo], **effect})
            self.steps += [step] if made else []

    def reach(self, wanted: FileConnection, path: Path) -> None:
        """`wanted` is open on the file at `path`, and is closed here."""
        new, others = wanted.definitions(), self._scratch.other_steps(wanted)
        wanted.close()
        old, texts = self._scratch.definitions(), {each.text for each in new}
        rebuilt = {each.table for each in old if each.has_dependants and each.text not in texts}
        gone = [each for each in old if each.text not in texts or each.table in rebuilt]
        for each in sorted(gone, key=lambda each: each.is_late)[::-1]:
            self._drop(each)
        kept = {each.text for each in old} - {each.text for each in gone}
        missing = [each for each in new if each.text not in kept]
        for each in (each for each in missing if not each.is_late):
            self._create(each)
        changed = self._change_rows(path, self._scratch.tables())
        for each in (each for each in missing if each.is_late):
            self._create(each)
        self.steps += map(self._scratch.perform, others)
        left = self._scratch.differing(path, changed, 1)
        if unequal := [table.name for table, rows in zip(changed, left, strict=True) if any(rows)]:
            raise Mismatch(*(f"values of {name}" for name in unequal))
        if unmade := set(self._scratch.objects()) ^ texts:
            raise Mismatch(*sorted(unmade))

    def _change_rows(self, path: Path, tables: Sequence[Table]) -> list[Table]:
        found = zip(tables, self._scratch.differing(path, tables, self._max_rows + 1), strict=True)
        changes = {table: between(table, *rows) for table, rows in found if any(rows)}
        self._take(RowStep(changes))
        return list(changes)

    def _drop(self, definition: Definition) -> None:
        """A table's rows are deleted first, so that they are shown, and can be put back."""
        is_table = definition.holds == (definition.table,)
        if is_table and (table := self._scratch.describe(definition.table)):
            rows = self._scratch.select(table, f"1 = 1 LIMIT {self._max_rows + 1}")
            self._take(RowStep({table: [RowChange(row, None) for row in rows]} if rows else {}))
        guards = self._guards(definition)
        undo = (definition.create, *definition.after_create)
        self._alter((definition.drop,), undo if is_table or not definition.holds else (), guards)

    def _create(self, definition: Definition) -> None:
        step = self._alter((definition.create, *definition.after_create), (definition.drop,))
        self.steps[-1] = step.model_copy(update={"undo_guards": self._guards(definition)})

    def _alter(
        self, statements: tuple[str, ...], undo: tuple[str, ...], guards: tuple[Guard, ...] = ()
    ) -> SchemaStep:
        dropped, made = self._scratch.effect_of(statements)
        step = SchemaStep(
            statements=statements, dropped=dropped, made=made, guards=guards, undo=undo
        )
        self.steps.append(step)
        return step

    def _guards(self, definition: Definition) -> tuple[Guard, ...]:
        name = f"the rows of {definition.table}"
        guards = [Guard(name=name, sql=f"SELECT count(*) FROM {each}") for each in definition.holds]
        if definition.position:
            guards.append(Guard(name=f"the sequence {definition.table}", sql=definition.position))
        return tuple(g.model_copy(update={"value": self._scratch.value_of(g)}) for g in guards)

    def _take(self, step: RowStep) -> None:
        if sum(map(len, step.tables.values())) > self._max_rows:
            raise ConflictError(f"the plan changes too many rows: max_rows is {self._max_rows:,}")
        self.steps += [self._scratch.perform(step)] if step.tables else []
