"""A database's change as a unified diff: a summary, the statements, the schema and every row."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from legate.domain.values import Json
from legate.plans.sandboxes.databases.changes import (
    Row,
    RowChange,
    RowStep,
    SchemaStep,
    Step,
    Table,
    Value,
    exact,
)
from legate.plans.sandboxes.databases.results import plain
from legate.plans.sandboxes.trees import quoted

_SHOWN_CHARS = 1000
_SHOWN_BYTES = 64

Values = dict[str, Value]


@dataclass
class _NetChange:
    """What all steps together do to a table, whose columns may differ between them."""

    key: list[str] = field(default_factory=list)
    keyed: dict[Row, tuple[Values | None, Values | None]] = field(default_factory=dict)
    keyless: Counter[tuple[tuple[str, Value], ...]] = field(default_factory=Counter)

    def add(self, table: Table, changes: Iterable[RowChange]) -> None:
        names = [column.name for column in table.columns]
        self.key = [names[place] for place in table.shown_key or table.key]
        rows = [[dict(zip(names, row or (), strict=False)) for row in each] for each in changes]
        for side in (0, 1):  # Every old row first, as a new one may take over its key.
            for values in filter(None, (each[side] for each in rows)):
                key = tuple(values[name] for name in self.key)
                if not key or None in key:
                    self.keyless[tuple(values.items())] += 1 if side else -1
                else:
                    first = self.keyed.get(key, (None if side else values,))[0]
                    self.keyed[key] = first, values if side else None

    def pair_keyless(self) -> None:
        """Take a table's first column for its key, where that pairs an old row with a new one."""
        sides = [
            Counter(row[0] for row in side.elements()) for side in (-self.keyless, +self.keyless)
        ]
        new = {row[0]: row for row in +self.keyless}
        for old in [] if self.key else list(-self.keyless):
            if sides[0][old[0]] == sides[1][old[0]] == 1:
                self.keyed[old[0]] = dict(old), dict(new[old[0]])
                del self.keyless[old], self.keyless[new[old[0]]]
                self.key = [old[0][0]]

    @property
    def updated(self) -> Iterator[tuple[list[str], Values, Values]]:
        """Each updated row's changed columns, and its old and new values."""
        for old, new in self.keyed.values():
            if old and new:
                names = (n for n in old | new if exact((old.get(n),)) != exact((new.get(n),)))
                if changed := list(names):
                    yield changed, old, new

    @property
    def deleted(self) -> list[Values]:
        keyed = (old for old, new in self.keyed.values() if old and not new)
        return [*keyed, *map(dict, (-self.keyless).elements())]

    @property
    def inserted(self) -> list[Values]:
        keyed = (new for old, new in self.keyed.values() if new and not old)
        return [*keyed, *map(dict, (+self.keyless).elements())]


def diff_of(prefix: str, statements: Sequence[str], steps: Sequence[Step], in_stages: bool) -> str:
    """Return the diff, which is empty if the steps come to no change.

    With `in_stages`, each step is one statement's, and nothing is summed across a change of the
    schema, after which a name may mean another table or column, and rows may have another key.
    """
    parts: list[tuple[str, str]] = []
    hunks, start = [], 0
    for place, step in enumerate(steps):
        if in_stages and isinstance(step, SchemaStep):
            parts += _tables(prefix, steps[start:place], f" (before statement {place + 1})")
            hunks.append(_schema([step], f" statement {place + 1}"))
            start = place + 1
    parts += _tables(prefix, steps[start:])
    hunks.append(_schema(steps[start:]))
    summaries, rows = ("".join(part[n] for part in parts) for n in (0, 1))
    if not (rows or any(isinstance(step, SchemaStep) for step in steps)):
        return ""
    listed = _file(f"{prefix}(statements)", _hunk([], statements))
    return summaries + listed + _file(f"{prefix}(schema)", "".join(hunks)) + rows


def name_of(table: Table, row: Row) -> str:
    """Name a row for a person, by its key."""
    places = table.shown_key or table.key
    values = {table.columns[place].name: row[place] for place in places}
    return f"{table.name} {_line(values, values)}" if places else f"a row of {table.name}"


def _schema(steps: Sequence[Step], title: str = "") -> str:
    """Return a hunk with what these steps together do to the schema."""
    objects = Counter[str]()
    for step in (step for step in steps if isinstance(step, SchemaStep)):
        objects.update(step.made)
        objects.subtract(step.dropped)
    return _hunk(-objects, +objects, title)


def _tables(prefix: str, steps: Sequence[Step], suffix: str = "") -> list[tuple[str, str]]:
    tables: dict[str, _NetChange] = {}
    for step in (step for step in steps if isinstance(step, RowStep)):
        for table, changes in step.tables.items():
            tables.setdefault(table.name, _NetChange()).add(table, changes)
    return [_table(prefix + name + suffix, change) for name, change in sorted(tables.items())]


def _table(name: str, change: _NetChange) -> tuple[str, str]:
    """Return a table's line of the summary, and its part of the diff."""
    change.pair_keyless()
    updated, deleted, inserted = list(change.updated), change.deleted, change.inserted
    columns = Counter(column for changed, _, _ in updated for column in changed)
    by_column = ", ".join(f"{quoted(column)}: {count:,}" for column, count in columns.items())
    counts = {f"updated ({by_column})": len(updated)}
    counts |= {"deleted": len(deleted), "inserted": len(inserted)}
    summary = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
    pairs = "".join(
        f"-{_line(old, [*change.key, *changed])}\n+{_line(new, [*change.key, *changed])}\n"
        for changed, old, new in updated
    )
    hunks = (
        pairs and f"@@ -1,{len(updated)} +1,{len(updated)} @@ updated\n{pairs}",
        _hunk((_line(row, _not_null(row)) for row in deleted), [], " deleted"),
        _hunk([], (_line(row, _not_null(row)) for row in inserted), " inserted"),
    )
    return summary and f"# {quoted(name)}: {summary}\n", _file(name, "".join(hunks))


def _file(name: str, hunks: str) -> str:
    return hunks and f"--- {quoted(f'a/{name}')}\n+++ {quoted(f'b/{name}')}\n{hunks}"


def _hunk(removed: Iterable[str], added: Iterable[str], title: str = "") -> str:
    old, new = (
        [f"{sign}{line}\n" for text in side for line in text.split("\n")]
        for sign, side in (("-", removed), ("+", added))
    )
    head = f"@@ -{int(bool(old))},{len(old)} +{int(bool(new))},{len(new)} @@{title}\n"
    return "".join([head, *old, *new]) if old or new else ""


def _not_null(values: Values) -> list[str]:
    return [name for name, value in values.items() if value is not None]


def _line(values: Values, names: Iterable[str]) -> str:
    return json.dumps({name: _shown(values.get(name)) for name in names}, ensure_ascii=False)


def _shown(value: Value) -> Json:
    """A value, or its size and digest if it is large."""
    if isinstance(value, str) and len(value) > _SHOWN_CHARS:
        value = value.encode(errors="surrogateescape")
    if isinstance(value, bytes) and len(value) > _SHOWN_BYTES:
        return f"<{len(value):,} bytes, sha256 {hashlib.sha256(value).hexdigest()[:16]}>"
    return plain(value)
