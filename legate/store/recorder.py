"""The SQLite tables of the log: `eventsourcing`'s recorder, and the names of streams."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from eventsourcing.persistence import (
    ConnectionPoolClosedError,
    IntegrityError,
    Notification,
    PersistenceError,
    StoredEvent,
)
from eventsourcing.sqlite import (
    SQLiteApplicationRecorder,
    SQLiteConnection,
    SQLiteConnectionPool,
    SQLiteDatastore,
)

from legate.domain.errors import ConflictError, StoreError

Kind = Literal[
    "session",
    "agent",
    "actor",
    "spend",
    "key",
    "user",
    "app",
    "auth",
    "secret",
    "principal",
    "request",
    "export",
    "subscription",
    "outbox",
]
BUSY_TIMEOUT_S = 60
PAGE = 500
_ADD_NAME = "INSERT INTO streams SELECT ?, ?, ?, ? FROM master_key WHERE key_check = ?"


class Conflict(ConflictError):
    """A version or a name is taken."""


class StaleKey(StoreError):
    def __init__(self) -> None:
        super().__init__("the store's master key has been rotated; start again with the new one")


class Name(NamedTuple):
    """A row of the erasable table `streams`."""

    stream_id: str
    kind: Kind
    name: str
    wrapped_key: bytes


class Append(NamedTuple):
    """Rows, of any number of streams, that commit together with new and forgotten names.

    `key_check` is that of the master key which wrapped the new names' keys.
    """

    events: Sequence[StoredEvent]
    sync: bool
    names: Sequence[Name] = ()
    forget: Sequence[str] = ()
    key_check: bytes = b""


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
    except IntegrityError:
        raise Conflict("another command made a change at the same moment; try again") from None
    except ConnectionPoolClosedError:
        raise StoreError("the store is closed") from None
    except (PersistenceError, sqlite3.Error, OSError) as error:
        raise StoreError(f"the store {path} failed: {error}") from error


class _Pool(SQLiteConnectionPool):
    def _create_connection(self) -> SQLiteConnection:
        connection = connect(Path(self.db_name))
        connection.row_factory = sqlite3.Row
        # An altered cell can hold anything, and verifying must get as far as naming its row.
        connection.text_factory = partial(str, encoding="utf-8", errors="replace")
        return SQLiteConnection(connection, max_age=None)


class WouldWait(Exception):
    """Another connection is writing."""


class Recorder(SQLiteApplicationRecorder):
    """One that is not `patient` never waits to commit, and leaves checkpoints to the others."""

    def __init__(self, path: Path, patient: bool = True) -> None:
        datastore = SQLiteDatastore(str(path), originator_id_type="text")
        datastore.pool = _Pool(db_name=str(path), max_overflow=100, pool_timeout=BUSY_TIMEOUT_S)
        super().__init__(datastore)
        self.path = path
        self._patient = patient
        self._writing: SQLiteConnection | None = None
        self._syncing = False

    def commit(self, appends: Sequence[Append]) -> None:
        """Write all or nothing, or raise Conflict, in one thread at a time.

        A sync also makes earlier commits durable.
        """
        with store_errors(self.path):
            connection = self._connection(sync=any(append.sync for append in appends))
            try:
                with connection.transaction(commit=True) as cursor:
                    for append in appends:
                        for name in append.names:
                            cursor.execute(_ADD_NAME, (*name, append.key_check))
                            if not cursor.sqlite_cursor.rowcount:
                                raise StaleKey
                        for stream_id in append.forget:
                            cursor.execute("DELETE FROM streams WHERE stream_id = ?", [stream_id])
                        self._insert_events(cursor, append.events)
            except PersistenceError as error:
                connection.rollback()  # A commit that failed may have left its transaction open.
                code = getattr(error.__cause__, "sqlite_errorcode", 0)
                if not self._patient and code & 0xFF == sqlite3.SQLITE_BUSY:
                    raise WouldWait from None
                raise

    def _connection(self, sync: bool) -> SQLiteConnection:
        if not self._writing:
            connection = connect(self.path)
            if not self._patient:
                connection.execute("PRAGMA busy_timeout = 0")
                connection.execute("PRAGMA wal_autocheckpoint = 0")
            self._writing = SQLiteConnection(connection, max_age=None)
        if sync != self._syncing:
            self._writing.cursor().execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._syncing = sync
        return self._writing

    def sync(self) -> None:
        """Make every commit so far durable, before anything that cites one leaves the process."""
        with (
            store_errors(self.path),
            suppress(FileNotFoundError),
            Path(f"{self.path}-wal").open() as wal,
        ):
            os.fsync(wal.fileno())

    def scrub(self) -> None:
        """Leave nothing that was deleted in any file of the store.

        `secure_delete` is not enough: a page that was rearranged keeps stale copies of its rows.
        """
        with store_errors(self.path), closing(connect(self.path)) as connection:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("VACUUM")
            # SQLite waits for readers and writers, but not for another checkpoint.
            deadline = time.monotonic() + BUSY_TIMEOUT_S
            while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise StoreError(f"a reader keeps {self.path}-wal from being emptied")
                time.sleep(0.01)

    def backup(self, target: Path) -> None:
        """Copy one moment of the store into an empty file, while others go on writing."""
        with store_errors(self.path), closing(connect(self.path)) as connection:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("VACUUM INTO ?", [str(target)])

    def rows(self, stream_id: str, after: int, limit: int) -> Sequence[StoredEvent]:
        with store_errors(self.path):
            return self.select_events(stream_id, gt=after, limit=limit)

    def last_row(self, stream_id: str) -> StoredEvent | None:
        with store_errors(self.path):
            return next(iter(self.select_events(stream_id, desc=True, limit=1)), None)

    def latest_topic(self, stream_id: str, *topics: str) -> str | None:
        """Which of these a stream has had last."""
        found = self.query(
            f"SELECT topic FROM stored_events WHERE originator_id = ? AND topic IN "
            f"({', '.join('?' * len(topics))}) ORDER BY originator_version DESC LIMIT 1",
            stream_id,
            *topics,
        )
        return str(found[0][0]) if found else None

    def latest_seq(self, stream_id: str, topic: str, before: int | None) -> int | None:
        """Where a stream has had a topic last."""
        found = self.query(
            "SELECT originator_version FROM stored_events WHERE originator_id = ? AND topic = ? "
            "AND originator_version < ? ORDER BY originator_version DESC LIMIT 1",
            stream_id,
            topic,
            before or 2**63 - 1,
        )
        return int(found[0][0]) if found else None

    def count(self, stream_id: str, topic: str, until: int) -> int:
        """How often a stream has had a topic, up to a version."""
        where = "originator_id = ? AND topic = ? AND originator_version <= ?"
        found = self.query(
            f"SELECT count(*) FROM stored_events WHERE {where}", stream_id, topic, until
        )
        return int(found[0][0])

    def notifications(self, after: int, limit: int = PAGE) -> Sequence[Notification]:
        with store_errors(self.path):
            return self.select_notifications(after + 1, limit)

    def changes(self, after: int) -> list[tuple[int, str, str]]:
        """The position, stream and topic of each row after a position."""
        columns = "rowid, originator_id, topic"
        return self.query(f"SELECT {columns} FROM stored_events WHERE rowid > ? ORDER BY 1", after)

    def of_topics(
        self, topics: Sequence[str], after: int, until: int, limit: int
    ) -> Sequence[Notification]:
        with store_errors(self.path):
            return self.select_notifications(after + 1, limit, until, topics)

    def position_of(self, stream_id: str, seq: int) -> int:
        found = "SELECT rowid FROM stored_events WHERE originator_id = ? AND originator_version = ?"
        return int(self.query(found, stream_id, seq)[0][0])

    def name_of(self, stream_id: str) -> Name | None:
        return next(iter(self.names("stream_id = ?", stream_id)), None)

    def query(self, statement: str, *parameters: Any) -> list[Any]:
        with store_errors(self.path), self.datastore.transaction(commit=False) as cursor:
            cursor.execute(statement, parameters)
            return list(cursor.fetchall())

    def names(self, condition: str, *parameters: Any) -> list[Name]:
        rows = self.query(f"SELECT * FROM streams WHERE {condition}", *parameters)
        return [Name(*row) for row in rows]

    def close(self) -> None:
        if self._writing:
            self._writing.close()
        self.datastore.close()
