"""The log's tables on PostgreSQL.

`eventsourcing`'s recorder holds its table lock between round trips, so one frozen process would
stop every other. Here an append is one call of a function that the first migration makes.
"""

from __future__ import annotations

import threading
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID

import psycopg
from eventsourcing.persistence import Notification, StoredEvent

from legate import forks
from legate.domain.errors import StoreError
from legate.domain.values import digest
from legate.migrations import REVISIONS, upgrade
from legate.store.locations import PostgresUrl, folder_for_replaced
from legate.store.locks import Locks, only_locks
from legate.store.postgres.leases import Leases
from legate.store.postgres.scrubbing import scrub
from legate.store.postgres.server import Connection, Server
from legate.store.recorder import (
    COPIED,
    ENDLESS,
    KEY_TABLES,
    Append,
    Conflict,
    InUse,
    Recorder,
    StaleKey,
    Superseded,
    Transaction,
)
from legate.store.rows import hash_of
from legate.store.sqlite.recorder import SqliteRecorder
from legate.store.transfer import copy_tables, write_backup
from legate.store.watermark import Mark

if TYPE_CHECKING:
    from sqlalchemy import Engine

_CONNECTIONS = 4
_ATTEMPTS = _CONNECTIONS + 2  # After a restart, each idle connection fails once.
_OLDEST_VERSION = 14
_ROW = "originator_id, originator_version, topic, state"
_APPEND = (
    "SELECT legate_append(?::text[], ?::bigint[], ?::text[], %b::bytea[], "
    "?::text[], ?::text[], ?::text[], %b::bytea[], %b::bytea[], ?::text[], "
    "?::text, ?::bigint, ?::text)"
)
_APPEND_WITH_FILES = (
    f"WITH appended(head) AS ({_APPEND}), files AS ("
    "INSERT INTO attachments (stream_id, name, sealed) "
    "SELECT * FROM unnest(?::text[], ?::text[], %b::bytea[]) "
    "WHERE (SELECT head FROM appended) >= 0 ON CONFLICT DO NOTHING) SELECT head FROM appended"
)
_STALE_KEY, _REWOUND = -1, -2
_ORIGIN_AND_HASH = (
    "SELECT legate_origin(), "
    "(SELECT encode(substr(state, 30, 32), 'hex') FROM stored_events WHERE rowid = %s)"
)
_OTHERS = (
    "SELECT count(*) FROM pg_stat_activity "
    "WHERE datname = current_database() AND application_name = ? AND pid <> pg_backend_pid()"
)
# Without their checkpoint, the read models are made anew when the store is next opened.
_EMPTY = (
    "ALTER TABLE stored_events DISABLE TRIGGER USER",
    "TRUNCATE stored_events, streams, attachments, webhook_deliveries, projection_checkpoint",
    "ALTER TABLE stored_events ENABLE TRIGGER USER",
)
_KEEP_APPENDS_OUT = "SELECT pg_advisory_xact_lock(-1)"
_KEEP_SETUPS_OUT = "SELECT pg_advisory_lock(-2)"
_NO_TIME_LIMIT = "SET idle_in_transaction_session_timeout = 0"


class _Taken(StoreError):
    pass


class PostgresRecorder(Recorder):
    def __init__(self, location: PostgresUrl, lease_s: float) -> None:
        self.location = location
        self.server = Server(location, lease_s)
        self._idle: list[Connection] = []
        self._room = threading.BoundedSemaphore(_CONNECTIONS)
        self._leases: Locks | None = None
        self._closed = False
        self._origin: str | None = None
        self._superseded = False
        forks.in_child(self, PostgresRecorder._leave_connections)

    def commit(self, appends: Sequence[Append], wait: bool = True) -> None:
        events = [event for append in appends for event in append.events]
        names = [name for append in appends for name in append.names]
        files = [file for append in appends for file in append.files]
        try:
            ((position,),) = self.query(
                _APPEND_WITH_FILES if files else _APPEND,
                [event.originator_id for event in events],
                [event.originator_version for event in events],
                [event.topic for event in events],
                [event.state for event in events],
                *([name[column] for name in names] for column in range(4)),
                [append.key_check for append in appends if append.names],
                [stream_id for append in appends for stream_id in append.forget],
                self._origin,
                *self._known,
                *map(list, zip(*files, strict=True)),
            )
        except _Taken:
            # If the line broke just after a commit, the second attempt has met the first.
            if not all(map(self._has, events)):
                raise Conflict from None
            self._acknowledge(self.head())
            return
        if position == _STALE_KEY:
            raise StaleKey
        if position == _REWOUND:
            raise self._supersede()
        if events:
            self._acknowledge(Mark(position, hash_of(events[-1]).hex()))

    def sync(self, own: bool = False) -> None:
        """Every commit is durable already."""

    def scrub(self, tables: Sequence[str] = KEY_TABLES) -> None:
        """Rewrite the tables. The write-ahead log, replicas and backups keep copies for a time."""
        with self._alone() as connection:
            scrub(connection, tables)

    def select_events(
        self,
        originator_id: UUID | str,
        *,
        gt: int | None = None,
        lte: int | None = None,
        desc: bool = False,
        limit: int | None = None,
    ) -> Sequence[StoredEvent]:
        found = self.query(
            f"SELECT {_ROW} FROM stored_events WHERE originator_id = ? AND originator_version > ? "
            f"AND originator_version <= ? ORDER BY 2 {'DESC' if desc else 'ASC'} LIMIT ?",
            str(originator_id),
            -ENDLESS if gt is None else gt,
            ENDLESS if lte is None else lte,
            limit,
        )
        return [StoredEvent(*row) for row in found]

    def select_notifications(
        self,
        start: int | None,
        limit: int,
        stop: int | None = None,
        topics: Sequence[str] = (),
        *,
        inclusive_of_start: bool = True,
    ) -> Sequence[Notification]:
        where = f"rowid {'>=' if inclusive_of_start else '>'} ? AND rowid <= ?"
        given: list[Any] = [-ENDLESS if start is None else start, ENDLESS if stop is None else stop]
        if topics:
            where += " AND topic = ANY (?)"
            given.append(list(topics))
        chosen = f"SELECT {_ROW}, rowid FROM stored_events WHERE {where} ORDER BY rowid LIMIT ?"
        return [Notification(*row) for row in self.query(chosen, *given, limit)]

    def max_notification_id(self) -> int | None:
        position: int | None = self.query("SELECT max(rowid) FROM stored_events")[0][0]
        return position

    async def growth(self) -> AsyncIterator[None]:
        async for _ in self.server.listen("legate_events"):
            yield

    def query(self, statement: str, *parameters: Any) -> list[Any]:
        """Run a statement. It is sent again if the connection breaks, so it must be idempotent."""
        with self._room, self.server.errors():
            for left in reversed(range(_ATTEMPTS)):
                connection = self._connection()
                try:
                    return list(_Statements(connection).execute(statement, parameters))
                except psycopg.errors.UniqueViolation:
                    raise _Taken from None
                except psycopg.Error:
                    if not (connection.closed and left):
                        raise
                finally:
                    self._put_back(connection)
        raise AssertionError

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Transaction]:
        with self._alone() as connection, connection.transaction():
            snapshot = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            connection.execute(_KEEP_APPENDS_OUT if write else snapshot)
            yield _Statements(connection)

    def access(self, *, write: bool) -> AbstractContextManager[None]:
        return nullcontext()

    def revision(self) -> str | None:
        ((exists, encoding, version),) = self.query(
            "SELECT to_regclass('legate_version'), current_setting('server_encoding'), "
            "current_setting('server_version_num')::int / 10000"
        )
        if encoding != "UTF8" or version < _OLDEST_VERSION:
            raise StoreError(
                f"the database {self.location} is in {encoding} on PostgreSQL {version}, and "
                f"Legate needs UTF8 on {_OLDEST_VERSION} or newer"
            )
        found = self.query("SELECT version_num FROM legate_version") if exists else []
        return str(found[0][0]) if found else None

    def prepare(self) -> None:
        if self.revision() != REVISIONS[-1]:
            with self.exclusively():
                upgrade(self.engine(), "SET LOCAL idle_in_transaction_session_timeout = 0")

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        with self._alone() as connection:
            connection.execute(_KEEP_SETUPS_OUT)
            yield

    def locks(self) -> Locks:
        self._leases = only_locks(self.location, lambda: Leases(self.server))
        return self._leases

    def engine(self, *, scratch: bool = False) -> Engine:
        from sqlalchemy import create_engine, event

        def connect() -> Connection:
            connection = self._connect()
            if scratch:
                connection.execute(f"SET search_path = pg_temp; {_NO_TIME_LIMIT}")
            connection.autocommit = False
            return connection

        def one_by_one(cursor: Any, statement: str, rows: Iterable[Any], context: object) -> bool:
            """Avoid psycopg's pipeline, in which no time limit would end a frozen client."""
            for row in rows:
                cursor.execute(statement, row)
            return True

        pool = {"pool_size": 2, "max_overflow": _CONNECTIONS, "pool_pre_ping": True}
        engine = create_engine("postgresql+psycopg://", creator=connect, **pool)
        engine.dialect.use_insertmanyvalues_wo_returning = True
        event.listen(engine, "do_executemany", one_by_one)
        forks.in_child(engine, lambda inherited: inherited.dispose(close=False))
        return engine

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()
        if isinstance(self._leases, Leases):
            self._leases.rest()
        if self.watermark:
            self.watermark.close()

    def origin(self) -> str | None:
        origin: str | None = self.query("SELECT legate_origin()")[0][0]
        return origin

    def watermark_file(self, home: Path) -> Path:
        place = [self.server.options.get(key) for key in ("host", "port", "dbname", "service")]
        return home / f"watermark-{digest(place)[:16]}"

    def keep_watermark(self, file: Path, generation: int) -> None:
        super().keep_watermark(file, generation)
        self._origin = self.origin()

    def check_unchanged(self) -> None:
        """Raise if the store went back. Later checks expect its present head, which may be read."""
        known, head = self._known, self.head()
        if self.origin() not in (None, self._origin) or (known.position and not self.has(known)):
            raise self._supersede()
        self._known = max(self._known, head)

    def is_open_elsewhere(self) -> bool:
        """Look for other clients, for a while, as one that has left stays listed for a moment."""
        while self._idle:
            self._idle.pop().close()
        for _ in range(10):
            if not self.query(_OTHERS, self.server.options["application_name"])[0][0]:
                return False
            time.sleep(0.05)
        return True

    def replace_with(self, backup: Path, folder: Path) -> Path | None:
        if self.is_open_elsewhere():
            raise InUse(self.location)
        self.prepare()
        kept = folder_for_replaced(folder) / "legate.db" if self.position() else None
        if kept:
            write_backup(self, kept)
        with (
            closing(SqliteRecorder(backup)) as source,
            source.transaction(write=False) as reading,
            self.exclusively(),
            self.transaction(write=True) as writing,
        ):
            for statement in _EMPTY:
                writing.execute(statement)
            copy_tables(reading, writing, COPIED)
        return kept

    def _acknowledge(self, mark: Mark) -> None:
        """Advance the watermark. If its file cannot be written, the mark is kept in memory."""
        if self.watermark:
            self._known = max(self._known, mark)
            self.watermark.advance(mark)

    def _supersede(self) -> Superseded:
        self._superseded = True
        return Superseded(
            f"the store {self.location} was restored or failed over while this process had it "
            "open; start it again"
        )

    def _connect(self) -> Connection:
        """Connect, and check that the server still has what this process has seen."""
        if self._superseded:
            raise self._supersede()
        connection = self.server.connect()
        if not (self._origin and self.watermark):
            return connection
        mark = self._known
        with suppress(StoreError):
            mark = max(mark, self.watermark.highest())
        ((origin, link),) = connection.execute(_ORIGIN_AND_HASH, [mark.position])
        if origin == self._origin and (link or "") == mark.hash:
            return connection
        connection.close()
        if origin is None:
            raise StoreError(f"the store {self.location} is now a read-only replica")
        raise self._supersede()

    def _leave_connections(self) -> None:
        forks.abandon(self._idle)
        self._idle, self._room = [], threading.BoundedSemaphore(_CONNECTIONS)

    def _has(self, event: StoredEvent) -> bool:
        found = self.select_events(event.originator_id, gt=event.originator_version - 1, limit=1)
        return list(found) == [event]

    def _connection(self) -> Connection:
        if self._closed:
            raise StoreError("the store is closed")
        if self._superseded:
            raise self._supersede()
        try:
            return self._idle.pop()
        except IndexError:
            return self._connect()

    def _put_back(self, connection: Connection) -> None:
        """Return a connection to the pool, or close it if a statement on it was interrupted."""
        is_ready = connection.info.transaction_status is psycopg.pq.TransactionStatus.IDLE
        self._idle.append(connection) if is_ready and not self._closed else connection.close()

    @contextmanager
    def _alone(self) -> Iterator[Connection]:
        with self.server.errors(), closing(self._connect()) as connection:
            connection.execute(_NO_TIME_LIMIT)
            yield connection


class _Statements:
    def __init__(self, connection: Connection) -> None:
        self._cursor = connection.cursor()

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Iterable[Any]:
        self._cursor.execute(statement.replace("?", "%s"), parameters)
        return self._cursor.fetchall() if self._cursor.rownumber is not None else []

    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> None:
        self._cursor.executemany(statement.replace("?", "%s"), rows)
