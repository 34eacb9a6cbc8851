"""Copying a store, to a backup file or another database. Every hash and position is kept."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from legate.domain.errors import ConflictError, StoreError
from legate.store.recorder import COPIED, PAGE, Recorder, Transaction
from legate.store.sqlite.guard import connect
from legate.store.sqlite.recorder import SqliteRecorder

_TABLES = (
    ("streams", "rowid", "stream_id, kind, name, wrapped_key"),
    ("stored_events", "rowid", "rowid, originator_id, originator_version, topic, state"),
    ("attachments", "rowid", "stream_id, name, sealed"),
    (
        "webhook_deliveries",
        "id",
        "refused, time, agent, delivery_id, outcome, reason, stream, run_id",
    ),
)
_FILES_AT_ONCE = 4
_MARKS = {"refused": "CAST(? AS INTEGER) <> 0"}  # SQLite gives a boolean as a number.


def write_backup(source: Recorder, target: Path) -> int:
    """Copy one moment of a store into a SQLite file, and return the file's size."""
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, "backup")
        draft.touch(0o600)
        if isinstance(source, SqliteRecorder):
            source.backup(draft)
        else:
            with closing(SqliteRecorder(draft)) as copy:
                copy_rows(source, copy)
        finish_backup(draft)
        return draft.replace(target).stat().st_size


def finish_backup(draft: Path) -> None:
    """Mark a file as a backup and sync it. Leaving WAL mode shows that it has no log beside it."""
    try:
        with closing(connect(draft)) as connection:
            connection.execute("PRAGMA journal_mode = DELETE")
            connection.execute("UPDATE store_origin SET origin = ?", [COPIED])
    except sqlite3.Error as error:
        raise StoreError(f"the backup cannot be written: {error}") from error
    with draft.open("rb") as file:
        os.fsync(file.fileno())


def copy_rows(source: Recorder, target: Recorder, *, moving: bool = False) -> int:
    """Copy one snapshot of a store atomically, and return its number of events.

    Unless the store is `moving`, the copy counts as restored. The read models are left to catch up.
    """
    target.prepare()
    with (
        target.exclusively(),
        source.transaction(write=False) as reading,
        target.transaction(write=True) as writing,
    ):
        if list(writing.execute("SELECT 1 FROM stored_events LIMIT 1")):
            raise ConflictError(f"the store {target.location} has events already")
        return copy_tables(reading, writing, target.origin() if moving else COPIED)


def copy_tables(reading: Transaction, writing: Transaction, origin: str | None) -> int:
    """Copy the log's tables into a store with no events, and return the number of events."""
    writing.execute("UPDATE store_origin SET origin = ?", [origin])
    writing.execute("DELETE FROM master_key")
    key = reading.execute("SELECT salt, key_check FROM master_key")
    writing.executemany("INSERT INTO master_key VALUES (?, ?)", key)
    for table, order, columns in _TABLES:
        _copy_table(reading, writing, table, order, columns)
    ((events,),) = writing.execute("SELECT coalesce(max(rowid), 0) FROM stored_events")
    return int(events)


def _copy_table(
    reading: Transaction, writing: Transaction, table: str, order: str, columns: str
) -> None:
    most = _FILES_AT_ONCE if table == "attachments" else PAGE
    page = f"SELECT {order}, {columns} FROM {table} WHERE {order} > ? ORDER BY 1 LIMIT {most}"
    marks = ", ".join(_MARKS.get(column, "?") for column in columns.split(", "))
    after = -(2**63)
    while rows := list(reading.execute(page, [after])):
        values = (row[1:] for row in rows)
        writing.executemany(f"INSERT INTO {table} ({columns}) VALUES ({marks})", values)
        after = rows[-1][0]
