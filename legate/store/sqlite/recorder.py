"""The log in one SQLite file, on `eventsourcing`'s recorder."""

from __future__ import annotations

import asyncio
import fcntl
import os
import sqlite3
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID

from eventsourcing.persistence import StoredEvent
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore

from legate import forks
from legate.domain.errors import StoreError
from legate.domain.values import to_json
from legate.migrations import REVISIONS, SQLITE_SCHEMA, upgrade
from legate.store.file_locks import Descriptors
from legate.store.keys import sync_folder
from legate.store.locks import Locks, locks_at
from legate.store.recorder import (
    KEY_TABLES,
    Append,
    Conflict,
    InUse,
    Recorder,
    StaleKey,
    Transaction,
)
from legate.store.rows import hash_of
from legate.store.sqlite.guard import SIDE_FILES, Guard, connect, keep_aside
from legate.store.sqlite.scrubbing import scrub
from legate.store.watermark import Mark

if TYPE_CHECKING:
    from sqlalchemy import Engine

_POLL_S = 0.05
_WAL_BYTES = 8 * 1024 * 1024
_PAGE = (
    "SELECT originator_id, originator_version, topic, state FROM stored_events "
    "WHERE originator_id = ? AND originator_version > ? ORDER BY 2 LIMIT ?"
)
_LIVE = "live"
_ORIGIN_AND_HASH = (
    "SELECT (SELECT origin FROM store_origin), "
    "lower(hex((SELECT substr(state, 30, 32) FROM stored_events WHERE rowid = ?)))"
)
_CELLS = attrgetter("originator_id", "originator_version", "topic", "state")
_ADD_NAME = "INSERT INTO streams SELECT ?, ?, ?, ? FROM master_key WHERE key_check = ?"
_ADD_FILE = "INSERT INTO attachments VALUES (?, ?, ?) ON CONFLICT DO NOTHING"


def _connect_to_read(path: Path) -> sqlite3.Connection:
    """Connect with lenient decoding, so that verifying can name a row with an altered cell."""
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
            case sqlite3.Error() | OSError():
                raise StoreError(f"the store {self.path} failed: {error}") from error


class _Datastore(SQLiteDatastore):
    """Lends `eventsourcing`'s recorder guarded connections to read with, in place of its pool's."""

    def __init__(self, reading: Callable[[], AbstractContextManager[sqlite3.Cursor]]) -> None:
        super().__init__("unused", originator_id_type="text")
        self._reading = reading

    def transaction(self, *, commit: bool) -> Any:
        return self._reading()


class SqliteRecorder(Recorder, SQLiteApplicationRecorder):
    """`eventsourcing`'s SQLite recorder, with guarded connections and commits of our own."""

    commits_at_once = True

    def __init__(self, path: Path) -> None:
        self.location = self.path = path.resolve()  # Links to a store must share a file of locks.
        self._guard = Guard(self.path, self._disconnect)
        super().__init__(_Datastore(self._reading))
        self._errors = _Errors(self.path)
        self._writers: dict[bool, sqlite3.Cursor] = {}
        self._last_commit: tuple[Any, StoredEvent] | None = None
        self._checked: tuple[sqlite3.Cursor, list[Any]] | None = None
        self._idle: list[sqlite3.Connection] = []
        self._wal_path = Path(f"{self.path}-wal")
        self._wal = Descriptors()
        self._wal_limit = _WAL_BYTES
        self._syncing = forks.lock()

    def commit(self, appends: Sequence[Append], wait: bool = True) -> None:
        with self._errors, self._guard.writing(wait):
            if wait:
                self._limit_log()
            self._insert(self._writers.get(wait) or self._connect_to_write(wait), appends)
        if wait and any(append.sync for append in appends):
            self.sync()

    def _insert(self, cursor: sqlite3.Cursor, appends: Sequence[Append]) -> None:
        insert, last = self.insert_events_statement, None
        try:
            cursor.execute("BEGIN IMMEDIATE")
            # SQLite changes this number when another connection commits, as a restore does.
            seen = cursor, cursor.execute("PRAGMA data_version").fetchall()
            if seen != self._checked:
                self._check_contents(cursor)
                self._checked = seen
            for append in appends:
                for name in append.names:
                    if not cursor.execute(_ADD_NAME, (*name, append.key_check)).rowcount:
                        raise StaleKey
                for stream_id in append.forget:
                    cursor.execute("DELETE FROM streams WHERE stream_id = ?", [stream_id])
                for file in append.files:
                    cursor.execute(_ADD_FILE, file)
                for row in append.events:
                    last = cursor.execute(insert, _CELLS(row)).lastrowid, row
            cursor.execute("COMMIT")  # A cached statement, unlike that of `commit()`.
        except BaseException:
            cursor.connection.rollback()
            raise
        self._last_commit = last

    def _limit_log(self) -> None:
        """Empty a write-ahead log that readers have kept SQLite's own checkpoints from reusing."""
        if (size := self._wal_path.stat().st_size if self._wal_path.exists() else 0) <= _WAL_BYTES:
            self._wal_limit = _WAL_BYTES
        elif size > self._wal_limit:
            self._wal_limit = size + _WAL_BYTES  # One long read would fail each attempt.
            with self._guard.checkpointing() as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def _connect_to_write(self, wait: bool) -> sqlite3.Cursor:
        self._writers[wait] = cursor = connect(self.path).cursor()
        if not wait:
            cursor.execute("PRAGMA busy_timeout = 0").fetchall()
            cursor.execute("PRAGMA wal_autocheckpoint = 0").fetchall()
        return cursor

    def sync(self, own: bool = False) -> None:
        """Sync the write-ahead log, as `synchronous = FULL` would, without blocking commits."""
        with self._syncing, self._errors:
            last = self._last_commit if own else None
            mark = Mark(last[0], hash_of(last[1]).hex()) if last else self.head()
            (wal,) = self._wal.files or [self._wal.open(self._wal_path, os.O_RDONLY)]
            if sys.platform == "darwin":
                fcntl.fcntl(wal, fcntl.F_FULLFSYNC)
            else:
                os.fdatasync(wal)
            self._check_files()
            if self.watermark:
                self.watermark.advance(mark)
                if mark.position > self._known.position:
                    self._known = mark

    def check_unchanged(self) -> None:
        with self._syncing, self._errors:
            self._check_files()
        with self._reading() as cursor:
            self._check_contents(cursor)

    def _check_files(self) -> None:
        self._guard.check_unchanged()
        if not all(map(self._wal.is_in_place, self._wal.files)):
            raise self._guard.replaced()

    def _check_contents(self, cursor: sqlite3.Cursor) -> None:
        """Raise if the contents were replaced within the same files, as by SQLite's `.restore`."""
        if self.watermark:
            known = self._known
            ((origin, link),) = cursor.execute(_ORIGIN_AND_HASH, [known.position])
            if origin != _LIVE or link != known.hash:
                raise self._guard.replaced()

    def origin(self) -> str:
        return _LIVE

    def watermark_file(self, home: Path) -> Path:
        """A file beside the database, named so that it stays when `legate.db*` is moved away."""
        return self.path.with_name(f"watermark-{self.path.name.replace('.', '-')}")

    def is_open_elsewhere(self) -> bool:
        with self.access(write=False):
            return self._guard.is_open_elsewhere()

    def replace_with(self, backup: Path, folder: Path) -> Path | None:
        self.close()
        existed = self.path.exists()
        # The backup is locked before it has the store's name, and until the old log is gone.
        with (
            self.exclusively(),
            self._guard.alone() as file,
            Guard(backup, self._disconnect).alone(),
        ):
            if self._guard.is_open_elsewhere(file):
                raise InUse(self.location)
            kept = keep_aside(self.path, ("", *SIDE_FILES)) / self.path.name if existed else None
            Path(f"{self.path}-journal").unlink(missing_ok=True)
            backup.replace(self.path)
            sync_folder(self.path.parent)
            for suffix in SIDE_FILES:
                Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        return kept

    def scrub(self, tables: Sequence[str] = KEY_TABLES) -> None:
        with self._errors:
            scrub(self._guard, tables)
        self.sync()

    def backup(self, target: Path) -> None:
        """Copy one moment of the store into an empty file, while others go on writing."""
        with self._errors, self._guard.reading(), closing(connect(self.path)) as connection:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("VACUUM INTO ?", [str(target)])

    def select_events(
        self,
        originator_id: UUID | str,
        *,
        gt: int | None = None,
        lte: int | None = None,
        desc: bool = False,
        limit: int | None = None,
    ) -> Sequence[StoredEvent]:
        """Select a stream's rows. A page read forwards uses plain tuples, which is quicker."""
        if gt is None or lte is not None or desc or limit is None:
            return super().select_events(originator_id, gt=gt, lte=lte, desc=desc, limit=limit)
        return [StoredEvent(*row) for row in self.query(_PAGE, str(originator_id), gt, limit)]

    async def growth(self) -> AsyncIterator[None]:
        while True:
            await asyncio.sleep(_POLL_S)
            yield

    def query(self, statement: str, *parameters: Any) -> list[Any]:
        """Run a read-only statement. It avoids `_reading`, which costs more than a small query."""
        with self._errors, self._guard.reading():
            connection = self._reader()
            try:
                return connection.execute(statement, parameters).fetchall()
            finally:
                self._idle.append(connection)

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Cursor]:
        with self._errors, self._guard.reading():
            connection = self._reader()
            cursor = connection.cursor()
            cursor.row_factory = sqlite3.Row
            try:
                yield cursor
            finally:
                cursor.close()  # A statement that was not read to its end holds a read lock.
                self._idle.append(connection)

    def _reader(self) -> sqlite3.Connection:
        try:
            return self._idle.pop()
        except IndexError:
            return _connect_to_read(self.path)

    @contextmanager
    def access(self, *, write: bool) -> Iterator[None]:
        with self._errors, self._guard.writing() if write else self._guard.reading():
            if write:
                self._limit_log()
            yield

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Transaction]:
        with self.access(write=write), closing(connect(self.path)) as connection:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection
            connection.execute("COMMIT")

    def revision(self) -> str | None:
        with self._errors:
            if not self.path.exists():
                return None
            with self._guard.alone() as file:
                if not self._guard.is_in_wal_mode(file):  # A backup, which looking must not change.
                    with closing(connect(self.path)) as connection:
                        return _revision(connection)
            with self._reading() as cursor:
                return _revision(cursor.connection)

    def prepare(self) -> None:
        with self._errors:
            if self.revision() != REVISIONS[-1]:
                with self.exclusively():
                    exists = self.revision()
                    with self._guard.writing():
                        upgrade(self.engine(), "BEGIN IMMEDIATE") if exists else self._create()

    def _create(self) -> None:
        with closing(connect(self.path)) as connection:
            connection.executescript(f"BEGIN IMMEDIATE; {SQLITE_SCHEMA.read_text('utf-8')} COMMIT")

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        with self._errors:
            new = [folder for folder in self.path.parents if not folder.exists()]
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            for folder in new:
                sync_folder(folder.parent)
            with closing(Descriptors()) as own:
                fcntl.flock(own.open(self.path.parent, os.O_RDONLY), fcntl.LOCK_EX)
                if not self.path.exists():
                    self.path.touch(0o600)
                yield

    def locks(self) -> Locks:
        with self._errors:
            return locks_at(self.path.with_name(f"{self.path.name}-locks"))

    def engine(self, *, scratch: bool = False) -> Engine:
        from sqlalchemy import QueuePool, create_engine

        temporary = partial(sqlite3.connect, "", isolation_level=None)
        creator = temporary if scratch else partial(connect, self.path)
        pool = {"poolclass": QueuePool, "max_overflow": -1}
        engine = create_engine("sqlite://", creator=creator, json_serializer=to_json, **pool)
        forks.before(engine, type(engine).dispose)
        return engine

    def close(self) -> None:
        self._guard.close()
        with self._syncing:
            self._wal.close()
            if self.watermark:
                self.watermark.close()

    def _disconnect(self) -> None:
        while self._idle:
            self._idle.pop().close()
        while self._writers:
            self._writers.popitem()[1].connection.close()


def _revision(connection: sqlite3.Connection) -> str | None:
    if not connection.execute("PRAGMA table_info(legate_version)").fetchall():
        return None
    rows = connection.execute("SELECT version_num FROM legate_version").fetchall()
    return str(rows[0][0]) if rows else None
