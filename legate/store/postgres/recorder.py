"""The log's tables on PostgreSQL.

`eventsourcing`'s recorder holds its table lock between round trips, so one frozen process would
stop every other. Here an append is one call of a function that the first migration makes.
"""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import psycopg
from eventsourcing.persistence import Notification, StoredEvent

from legate.domain.errors import StoreError
from legate.migrations import REVISIONS, upgrade
from legate.store.locations import PostgresUrl
from legate.store.locks import Locks, only_locks
from legate.store.postgres.leases import Leases
from legate.store.postgres.server import Connection, Server
from legate.store.recorder import ENDLESS, PAGE, Append, Conflict, Recorder, StaleKey, Transaction

if TYPE_CHECKING:
    from sqlalchemy import Engine

_CONNECTIONS = 4
_ATTEMPTS = _CONNECTIONS + 2  # After a restart, each idle connection fails once.
_OLDEST_VERSION = 14
_ROW = "originator_id, originator_version, topic, state"
_APPEND = (
    "SELECT legate_append(?::text[], ?::bigint[], ?::text[], %b::bytea[], "
    "?::text[], ?::text[], ?::text[], %b::bytea[], %b::bytea[], ?::text[])"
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

    def commit(self, appends: Sequence[Append]) -> None:
        events = [event for append in appends for event in append.events]
        names = [name for append in appends for name in append.names]
        try:
            ((has_key,),) = self.query(
                _APPEND,
                [event.originator_id for event in events],
                [event.originator_version for event in events],
                [event.topic for event in events],
                [event.state for event in events],
                *([name[column] for name in names] for column in range(4)),
                [append.key_check for append in appends if append.names],
                [stream_id for append in appends for stream_id in append.forget],
            )
        except _Taken:
            # If the line broke just after a commit, the second attempt has met the first.
            if not all(map(self._has, events)):
                raise Conflict from None
            return
        if not has_key:
            raise StaleKey

    def impatient(self) -> None:
        return None

    def sync(self) -> None:
        """Every commit is."""

    def scrub(self) -> None:
        """This frees the rows' room. The write-ahead log and backups keep copies for a time."""
        self.query("VACUUM (SKIP_LOCKED)")

    def rows(self, stream_id: str, after: int, limit: int) -> Sequence[StoredEvent]:
        where = "originator_id = ? AND originator_version > ? ORDER BY originator_version LIMIT ?"
        found = self.query(
            f"SELECT {_ROW} FROM stored_events WHERE {where}", stream_id, after, limit
        )
        return [StoredEvent(*row) for row in found]

    def last_row(self, stream_id: str) -> StoredEvent | None:
        where = "originator_id = ? ORDER BY originator_version DESC LIMIT 1"
        found = self.query(f"SELECT {_ROW} FROM stored_events WHERE {where}", stream_id)
        return StoredEvent(*found[0]) if found else None

    def notifications(
        self, after: int, limit: int = PAGE, until: int | None = None, topics: Sequence[str] = ()
    ) -> Sequence[Notification]:
        where = "rowid > ? AND rowid <= ?" + " AND topic = ANY (?)" * bool(topics)
        given = after, ENDLESS if until is None else until, *[list(topics)] * bool(topics), limit
        chosen = f"SELECT {_ROW}, rowid FROM stored_events WHERE {where} ORDER BY rowid LIMIT ?"
        return [Notification(*row) for row in self.query(chosen, *given)]

    async def growth(self) -> AsyncIterator[None]:
        async for _ in self.server.listen("legate_events"):
            yield

    def query(self, statement: str, *parameters: Any) -> list[Any]:
        """It is sent again if the connection breaks, so it must be fit to repeat."""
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
            connection = self.server.connect()
            if scratch:
                connection.execute(f"SET search_path = pg_temp; {_NO_TIME_LIMIT}")
            connection.autocommit = False
            return connection

        def one_by_one(cursor: Any, statement: str, rows: Iterable[Any], context: object) -> bool:
            """In the middle of psycopg's pipeline, no time limit would end a frozen client."""
            for row in rows:
                cursor.execute(statement, row)
            return True

        pool = {"pool_size": 2, "max_overflow": _CONNECTIONS, "pool_pre_ping": True}
        engine = create_engine("postgresql+psycopg://", creator=connect, **pool)
        engine.dialect.use_insertmanyvalues_wo_returning = True
        event.listen(engine, "do_executemany", one_by_one)
        return engine

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().close()
        if isinstance(self._leases, Leases):
            self._leases.rest()

    def _has(self, event: StoredEvent) -> bool:
        return list(self.rows(str(event.originator_id), event.originator_version - 1, 1)) == [event]

    def _connection(self) -> Connection:
        if self._closed:
            raise StoreError("the store is closed")
        try:
            return self._idle.pop()
        except IndexError:
            return self.server.connect()

    def _put_back(self, connection: Connection) -> None:
        """One that was interrupted in the middle of a statement is of no more use."""
        is_ready = connection.info.transaction_status is psycopg.pq.TransactionStatus.IDLE
        self._idle.append(connection) if is_ready and not self._closed else connection.close()

    @contextmanager
    def _alone(self) -> Iterator[Connection]:
        with self.server.errors(), closing(self.server.connect()) as connection:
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
