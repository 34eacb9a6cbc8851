"""Writing rows, read in UTC, to a table whose generated columns depend on the time zone."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from legate.plans.sandboxes.databases.changes import Row, RowChange
from legate.plans.sandboxes.databases.connection import MARK, Batch

_TIMES_AT_ONCE = 400
_TO_SECONDS = len("2000-01-01 00:00:00")


def in_servers_zone(batch: Batch, generated: Collection[str], run: Callable[..., Any]) -> Batch:
    """Return a batch with local times, and without its generated columns, which come last."""
    table = batch.table
    columns = tuple(column for column in table.columns if column.name not in generated)
    instants = {n for n, column in enumerate(columns) if column.type.startswith("timestamp")}
    rows = (row for change in batch.changes for row in change.rows)
    local = _local((str(row[n]) for row in rows for n in instants if row[n]), run)

    def converted(row: Row) -> Row:
        own = enumerate(row[: len(columns)])
        return tuple(local[str(value)] if value and n in instants else value for n, value in own)

    return batch._replace(
        table=table.model_copy(update={"columns": columns}),
        places=tuple(n for n in batch.places if n < len(columns)) or table.key,
        changes=[RowChange(*(row and converted(row) for row in each)) for each in batch.changes],
    )


def _local(times: Iterable[str], run: Callable[..., Any]) -> dict[str, str]:
    """Convert whole seconds, so that a fraction keeps its digits. A zero date stays as it is."""
    distinct, found = list(set(times)), {}
    for start in range(0, len(distinct), _TIMES_AT_ONCE):
        some = distinct[start : start + _TIMES_AT_ONCE]
        each = ", ".join([f"convert_tz({MARK}, '+00:00', @zone)"] * len(some))
        [converted] = run(f"SELECT {each}", [time[:_TO_SECONDS] for time in some])
        for time, local in zip(some, converted, strict=True):
            found[time] = (local or time)[:_TO_SECONDS] + time[_TO_SECONDS:]
    return found
