"""The SQLite tables of the log: `eventsourcing`'s recorder, and the names of streams."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from eventsourcing.persistence import ConnectionPoolClosedError, PersistenceError, StoredEvent
from eventsourcing.persistence import IntegrityError as Conflict
from eventsourcing.sqlite import (
    SQLiteApplicationRecorder,
    SQLiteConnection,
    SQLiteConnectionPool,
    SQLiteDatastore,
)

from legate.domain.errors import StoreError

__all__ = ["Conflict", "Kind", "Name", "Recorder", "connect", "store_errors"]

Kind = Literal["session", "agent", "actor"]
BUSY_TIMEOUT_S = 60


class Name(NamedTuple):
    """A row of the erasable table `streams`."""

    stream_id: str
    kind: Kind
    name: str
    wrapped_key: bytes


def connect(path: Path) -> sqlite3.Connection:
    """A connection in auto-commit mode, for use by one thread at a time."""
    connection = sqlite3.connect(
        path, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
    )
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the disk's cache.
    return connection


@contextmanager
def store_errors(path: Path) -> Iterator[None]:
    """Turn what the database and the file system raise into StoreError."""
    try:
        yield
    except Conflict:
        raise
    except ConnectionPoolClosedError:
        raise StoreError("the store is closed") from None
    except (PersistenceError, sqlite3.Error, OSError) as error:
        raise StoreError(f"the store {path} failed: {error}") from error


class _Pool(SQLiteConnectionPool):
    def _create_connection(self) -> SQLiteConnection:
        connection = connect(Path(self.db_name))
        connection.row_factory = sqlite3.Row
        return SQLiteConnection(connection, max_age=None)


class Recorder(SQLiteApplicationRecorder):
    def __init__(self, path: Path) -> None:
        datastore = SQLiteDatastore(str(path), originator_id_type="text")
        datastore.pool = _Pool(db_name=str(path), max_overflow=100, pool_timeout=BUSY_TIMEOUT_S)
        super().__init__(datastore)
        self.path = path

    def commit(self, events: Sequence[StoredEvent], names: Sequence[Name], sync: bool) -> None:
        """Insert all or nothing, or raise Conflict. `sync` also makes earlier commits durable."""
        with store_errors(self.path), self.datastore.get_connection(commit=True) as connection:
            connection.cursor().execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            with connection.transaction(commit=True) as cursor:
                if names:
                    cursor.executemany("INSERT INTO streams VALUES (?, ?, ?, ?)", names)
                self._insert_events(cursor, events)

    def query(self, statement: str, *parameters: Any) -> list[Any]:
        with store_errors(self.path), self.datastore.transaction(commit=False) as cursor:
            cursor.execute(statement, parameters)
            return list(cursor.fetchall())

    def names(self, condition: str, *parameters: Any) -> list[Name]:
        rows = self.query(f"SELECT * FROM streams WHERE {condition}", *parameters)
        return [Name(*row) for row in rows]

    def close(self) -> None:
        self.datastore.close()
