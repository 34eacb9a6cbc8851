"""Copying a store row for row, so that every hash and position stays as it is."""

from legate.domain.errors import ConflictError
from legate.store.recorder import PAGE, Recorder, Transaction

_TABLES = (
    ("streams", "rowid", "stream_id, kind, name, wrapped_key"),
    ("stored_events", "rowid", "rowid, originator_id, originator_version, topic, state"),
    (
        "webhook_deliveries",
        "id",
        "refused, time, agent, delivery_id, outcome, reason, stream, run_id",
    ),
)
_MARKS = {"refused": "CAST(? AS INTEGER) <> 0"}  # SQLite gives a boolean as a number.


def copy_rows(source: Recorder, target: Recorder) -> None:
    """One moment of the source, whole or not at all. The read models are left to catch up."""
    target.prepare()
    with (
        target.exclusively(),
        source.transaction(write=False) as reading,
        target.transaction(write=True) as writing,
    ):
        if list(writing.execute("SELECT 1 FROM stored_events LIMIT 1")):
            raise ConflictError(f"the store {target.location} has events already")
        writing.execute("DELETE FROM master_key")
        key = reading.execute("SELECT salt, key_check FROM master_key")
        writing.executemany("INSERT INTO master_key VALUES (?, ?)", key)
        for table, order, columns in _TABLES:
            _copy_table(reading, writing, table, order, columns)


def _copy_table(
    reading: Transaction, writing: Transaction, table: str, order: str, columns: str
) -> None:
    page = f"SELECT {order}, {columns} FROM {table} WHERE {order} > ? ORDER BY 1 LIMIT {PAGE}"
    marks = ", ".join(_MARKS.get(column, "?") for column in columns.split(", "))
    after = -(2**63)
    while rows := list(reading.execute(page, [after])):
        values = (row[1:] for row in rows)
        writing.executemany(f"INSERT INTO {table} ({columns}) VALUES ({marks})", values)
        after = rows[-1][0]
