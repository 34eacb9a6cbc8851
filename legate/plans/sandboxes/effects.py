"""What statements do to a database server's tables, worked out by looking before and after."""

import json
from collections import Counter
from typing import Self

from legate.domain.values import Frozen, Json, digest
from legate.plans.sandboxes import rows

Row = dict[str, str]
"""Values as the server spells them, without the nulls."""


class Column(Frozen):
    """A table's column. `read` selects it as text. A `volatile` one may differ between runs."""

    name: str
    spelt: str
    read: str
    is_key: bool = False
    is_time_or_uuid: bool = False
    volatile: bool = False
    binary: bool = False


class Table(Frozen):
    columns: list[Column] = []
    lines: list[str] = []


class TableEffect(Frozen):
    removed: list[str]
    added: list[str]
    volatile: list[str] = []

    @classmethod
    def between(cls, before: Table, after: Table, generating: bool) -> Self:
        """Compare a table's states. With `generating`, any time or UUID may be server-generated."""
        removed, added = rows.difference(before.lines, after.lines)
        volatile = [
            c.name for c in after.columns if c.volatile or (generating and c.is_time_or_uuid)
        ]
        return cls(removed=sorted(removed), added=sorted(added), volatile=volatile)

    @property
    def settled(self) -> Json:
        """Return the part of the effect that must be the same on apply as in review."""
        added = (json.loads(line).items() for line in self.added)
        return self.removed, sorted([p for p in row if p[0] not in self.volatile] for row in added)


class Effect(Frozen):
    """What statements changed. `made` maps each new schema object to the SQL that drops it."""

    tables: dict[str, TableEffect] = {}
    dropped: list[str] = []
    made: dict[str, str] = {}

    @property
    def token(self) -> str:
        tables = {name: table.settled for name, table in sorted(self.tables.items())}
        return digest([tables, self.dropped, sorted(self.made)])

    def diff(self, prefix: str) -> str:
        tables = (
            rows.unified(prefix + n.strip("`"), t.removed, t.added)
            for n, t in sorted(self.tables.items())
        )
        return rows.unified(f"{prefix}(schema)", self.dropped, sorted(self.made)) + "".join(tables)

    def unmatched_by(self, inverse: "Effect") -> list[str]:
        """Return the places where `inverse` does not exactly undo this effect."""
        own = {name: (table.added, table.removed) for name, table in self.tables.items()}
        other = {name: (table.removed, table.added) for name, table in inverse.tables.items()}
        tables = sorted(name for name in own | other if own.get(name) != other.get(name))
        same_schema = inverse.dropped == sorted(self.made) and not inverse.made
        return tables + ([] if same_schema else ["its schema"])


def steps_back(
    effect: TableEffect, columns: list[Column]
) -> tuple[list[Row], list[tuple[Row, Row]], list[Row]]:
    """Return the rows to insert, update (as they are, and were) and delete to undo an effect."""
    names, key = {c.name for c in columns}, [c.name for c in columns if c.is_key]

    def of(lines: list[str]) -> list[str]:
        return [rows.as_line({k: v for k, v in json.loads(n).items() if k in names}) for n in lines]

    def key_of(row: Row) -> tuple[str, ...]:
        return tuple(row[name] for name in key)

    was, now = (
        [*map(json.loads, n)] for n in rows.difference(of(effect.removed), of(effect.added))
    )
    old = {key_of(row): row for row in was} if key else {}
    updates = [(row, old[key_of(row)]) for row in now if key_of(row) in old]
    kept = {key_of(row) for row, _ in updates}
    inserts, deletes = ([row for row in side if key_of(row) not in kept] for side in (was, now))
    return inserts, updates, deletes


def witnesses(effect: Effect, after: dict[str, Table]) -> list[tuple[str, str, int]]:
    """Pick rows that prove an effect has committed, each with the count that it then has."""
    any_added = any(table.added for table in effect.tables.values())
    found = []
    for name, table in effect.tables.items():
        counts = Counter(after[name].lines)
        found += [(name, n, counts[n]) for n in (table.added if any_added else table.removed)[:20]]
    return found
