"""Telling from its rows whether a transaction committed, as MySQL keeps no record of that."""

from collections import Counter
from collections.abc import Callable, Sequence

from legate.domain.values import Json
from legate.plans.sandboxes.databases.changes import Row, RowStep, Step, Table, dump_row, load_row
from legate.plans.sandboxes.databases.connection import Connection

_WITNESSES = 10

Counts = Callable[[Table, Sequence[Row], bool], list[int]]
"""Says how many times a table has each of these rows, and locks them if asked."""


class Receipts:
    def __init__(self, connection: Connection, counts: Counts) -> None:
        self._current = connection.current
        self._counts = counts

    def make(self, steps: Sequence[Step]) -> Json:
        """Return the old rows and the new, with their counts.

        Counting a row without a key takes a scan, so only a few of those are kept.
        """
        counts: dict[Table, Counter[Row]] = {}
        for step in (step for step in steps if isinstance(step, RowStep)):
            for table, changes in step.tables.items():
                counts.setdefault(table, Counter()).update(new for _, new in changes if new)
                counts[table].subtract(old for old, _ in changes if old)
        receipt = []
        for table, own in counts.items():
            sides = [[*side][: None if table.key else _WITNESSES] for side in (-own, +own)]
            counted = [
                [*zip(map(dump_row, s), self._counts(table, s, False), strict=True)] for s in sides
            ]
            receipt.append([table.model_dump(), *counted])
        return receipt

    def confirms(self, receipt: Json) -> bool | None:
        """Another writer can take any row away, so only a row that is there counts as evidence."""
        is_all_deleted, are_old, are_new = True, [], []
        for dumped, old, new in receipt:
            table = Table.model_validate(dumped)
            are_old += [more > 0 for more in self._surplus(table, old)]
            are_new += [more >= 0 for more in self._surplus(table, new)]
            rows = [load_row(row) for row, _ in old]
            is_all_deleted &= bool(table.key) and not (new or self._current(table, rows, lock=True))
        if any(are_old):
            return False if not any(are_new) and 2 * sum(are_old) > len(are_old) else None
        return is_all_deleted or 2 * sum(are_new) > len(are_new) or None

    def _surplus(self, table: Table, counted: Json) -> list[int]:
        """The lock waits for a commit that is still under way."""
        now = self._counts(table, [load_row(row) for row, _ in counted], True)
        return [count - then for count, (_, then) in zip(now, counted, strict=True)]
