"""The log in one SQLite file, on `eventsourcing`'s recorder."""

from __future__ import annotations

import asyncio
import fcntl
import os
import sqlite3
import sys
import threading
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eventsourcing.persistence import (
    ConnectionPoolClosedError,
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

from legate.domain.errors import StoreError
from legate.domain.values import to_json
from legate.migrations import REVISIONS, SQLITE_SCHEMA, upgrade
from legate.store.locks import Locks, locks_at
from legate.store.recorder import (
    PAGE,
    Append,
    Conflict,
    Recorder,
    StaleKey,
    Transaction,
)

if TYPE_CHECKING:
    from sqlalchemy import Engine

BUSY_TIMEOUT_S = 60
_POLL_S = 0.05
_ROWS = (
    "SELECT originator_id, originator_version, topic, state FROM stored_events "
    "WHERE originator_id = ? AND originator_version > ? ORDER BY 2 LIMIT ?"
)
_CELLS = attrgetter("originator_id", "originator_version", "topic", "state")
_ADD_NAME = "INSERT INTO streams SELECT ?, ?, ?, ? FROM master_key WHERE key_check = ?"


def connect(path: Path) -> sqlite3.Connection:
    """A connection in auto-commit mode, for use by one thread at a time."""
    connection = sqlite3.connect(
        path, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
    )
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops at the disk's cache.
    return connection


def _connect_to_read(path: Path) -> sqlite3.Connection:
    """An altered cell can hold anything, and verifying must get as far as naming its row."""
    connection = connect(path)
    connection.text_factory = partial(str, encoding="utf-8", errors="replace")
    return connection


@dataclass(frozen=True)
class _Errors:
    """Turns what the database and the file system raise into StoreError."""

    path: Path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        match error:
            case None:
                pass
            case sqlite3.IntegrityError():
                raise Conflict from None
            case ConnectionPoolClosedError():
                raise StoreError("the store is closed") from None
            case PersistenceError() | sqlite3.Error() | OSError():
                raise StoreError(f"the store {self.path} failed: {error}") from error


class _Pool(SQLiteConnectionPool):
    def _create_connection(self) -> SQLiteConnection:
        connection = _connect_to_read(Path(self.db_name))
        connection.row_factory = sqlite3.Row
        return SQLiteConnection(connection, max_age=None)


class SqliteRecorder(Recorder):
    """One that is not `patient` never waits to commit, and leaves checkpoints to the others."""

    def __init__(self, path: Path, patient: bool = True) -> None:
        self.location = self.path = path.resolve()  # Links to a store must share a file of locks.
        datastore = SQLiteDatastore(str(self.path), originator_id_type="text")
        datastore.pool = _Pool(
            db_name=str(self.path), max_overflow=100, pool_timeout=BUSY_TIMEOUT_S
        )
        self._events = SQLiteApplicationRecorder(datastore)
        self._errors = _Errors(self.path)
        self._patient = patient
        self._writing: sqlite3.Connection | None = None
        self._idle: list[sqlite3.Connection] = []
        self._wal: int | None = None
        self._opening = threading.Lock()
        self._closed = False

    def impatient(self) -> Recorder:
        return SqliteRecorder(self.path, patient=False)

    def commit(self, appends: Sequence[Append]) -> None:
        with self._errors, self._writing or self._connect_to_write() as connection:
            connection.execute("BEGIN")
            for append in appends:
                for name in append.names:
                    if not connection.execute(_ADD_NAME, (*name, append.key_check)).rowcount:
                        raise StaleKey
                for stream_id in append.forget:
                    connection.execute("DELETE FROM streams WHERE stream_id = ?", [stream_id])
                connection.executemany(
                    self._events.insert_events_statement, map(_CELLS, append.events)
                )
        if self._patient and any(append.sync for append in appends):
            self.sync()

    def _connect_to_write(self) -> sqlite3.Connection:
        self._writing = connection = connect(self.path)
        if not self._patient:
            connection.execute("PRAGMA busy_timeout = 0")
            connection.execute("PRAGMA wal_autocheckpoint = 0")
        return connection

    def sync(self) -> None:
        """As `synchronous = FULL` would, but with the database free for other commits."""
        with self._opening, self._errors:
            if self._wal is None:
                self.position()  # The connection stays open, and so keeps the file in its place.
                self._wal = os.open(f"{self.path}-wal", os.O_RDONLY)
            if sys.platform == "darwin":
                fcntl.fcntl(self._wal, fcntl.F_FULLFSYNC)
            else:
                os.fdatasync(self._wal)

    def scrub(self) -> None:
        """`secure_delete` is not enough: a rearranged page keeps stale copies of its rows."""
        with self._errors, closing(connect(self.path)) as connection:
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
        with self._errors, closing(connect(self.path)) as connection:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("VACUUM INTO ?", [str(target)])

    def rows(self, stream_id: str, after: int, limit: int) -> Sequence[StoredEvent]:
        return [StoredEvent(*row) for row in self.query(_ROWS, stream_id, after, limit)]

    def last_row(self, stream_id: str) -> StoredEvent | None:
        with self._errors:
            return next(iter(self._events.select_events(stream_id, desc=True, limit=1)), None)

    def notifications(
        self, after: int, limit: int = PAGE, until: int | None = None, topics: Sequence[str] = ()
    ) -> Sequence[Notification]:
        with self._errors:
            return self._events.select_notifications(after + 1, limit, until, topics)

    async def growth(self) -> AsyncIterator[None]:
        while True:
            await asyncio.sleep(_POLL_S)
            yield

    def query(self, statement: str, *parameters: Any) -> list[Any]:
        """Each turn makes a few, and the pool's locks and transaction would cost more than they."""
        if self._closed:
            raise StoreError("the store is closed")
        with self._errors:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = _connect_to_read(self.path)
            try:
                return connection.execute(statement, parameters).fetchall()
            finally:
                self._idle.append(connection)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Transaction]:
        with self._errors, closing(connect(self.path)) as connection:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection
            connection.execute("COMMIT")

    def revision(self) -> str | None:
        with self._errors:
            if not self.path.exists():
                return None
            with closing(connect(self.path)) as connection:
                if not connection.execute("PRAGMA table_info(legate_version)").fetchone():
                    return None
                row = connection.execute("SELECT version_num FROM legate_version").fetchone()
        return str(row[0]) if row else None

    def prepare(self) -> None:
        with self._errors:
            if self.revision() != REVISIONS[-1]:
                with self.exclusively():
                    upgrade(self.engine(), "BEGIN IMMEDIATE") if self.revision() else self._create()
            with closing(connect(self.path)) as connection:
                # A backup is a file in another mode.
                if connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
                    with self.exclusively():
                        connection.execute("PRAGMA journal_mode = WAL")

    def _create(self) -> None:
        with closing(connect(self.path)) as connection:
            connection.executescript(f"BEGIN IMMEDIATE; {SQLITE_SCHEMA.read_text('utf-8')} COMMIT")

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        with self._errors:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)
                if not self.path.exists():
                    self.path.touch(0o600)
                yield
            finally:
                os.close(folder)

    def locks(self) -> Locks:
        with self._errors:
            return locks_at(self.path.with_name(f"{self.path.name}-locks"))

    def engine(self, *, scratch: bool = False) -> Engine:
        from sqlalchemy import QueuePool, create_engine

        temporary = partial(sqlite3.connect, "", isolation_level=None)
        creator = temporary if scratch else partial(connect, self.path)
        pool = {"poolclass": QueuePool, "max_overflow": -1}
        return create_engine("sqlite://", creator=creator, json_serializer=to_json, **pool)

    def close(self) -> None:
        with self._opening:
            wal, self._wal, self._closed = self._wal, None, True
        if wal is not None:
            os.close(wal)
        idle, self._idle = self._idle, []
        for connection in filter(None, [self._writing, *idle]):
            connection.close()
        self._events.datastore.close()
