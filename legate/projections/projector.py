"""The projector, which feeds the log to the read models in batches, and is their only writer."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import zip_longest
from sys import getsizeof
from typing import Any, cast

from eventsourcing.persistence import Notification
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from legate import forks
from legate.domain.errors import IntegrityError, StoreError
from legate.domain.events import TOMBSTONES
from legate.domain.verification import Problem
from legate.projections import tables
from legate.projections.batch import Batch
from legate.projections.records import ProjectionStatus
from legate.projections.search import search_of
from legate.store.log import Log
from legate.store.recorder import PAGE, Kind, StreamRef
from legate.store.rows import Row, StreamKey, decode

_SNAPSHOT = {
    "sqlite": "BEGIN",
    "postgresql": "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; "
    "SET LOCAL idle_in_transaction_session_timeout = 0",
}

_BYTES_A_BATCH = 1024 * 1024
_BYTES_A_TOMBSTONE = _BYTES_A_BATCH // 16

_logger = logging.getLogger("legate")

_Keys = dict[str, tuple[StreamRef, StreamKey] | None]


class Projector:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._working = forks.lock()
        self._engine = log.recorder.engine()
        self.dialect = self._engine.dialect.name

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def connect(self, *, write: bool = False) -> Iterator[Connection]:
        """Open a connection. On SQLite, one that may `write` keeps all other writers out."""
        try:
            with self._log.recorder.access(write=write), self._engine.connect() as connection:
                yield connection
        except (DBAPIError, PoolTimeout) as error:
            reason = str(getattr(error, "orig", "no connection is free")).partition("\n")[0]
            if "no such" in reason or "does not exist" in reason:
                reason += "; `legate projections rebuild` makes them anew"
            where = self._log.recorder.location
            raise StoreError(f"the read models in {where} failed: {reason}") from error

    def catch_up(self) -> None:
        """Take in every event committed before this call."""
        target = self._log.position()
        with self._working:
            self._advance_to(target, self.connect)

    def rebuild(self) -> None:
        with self.connect(write=True) as connection:
            _recreate_tables(connection)
        self.catch_up()

    def purge(self) -> None:
        """Catch up, and leave no row or word of an erased stream."""
        self.catch_up()
        search_of(self.dialect).settle(self._writing)

    def is_usable(self) -> bool:
        """False if the read models cannot be read, or have taken in events that the log lacks."""
        try:
            status = self.status()
        except StoreError:
            return False
        return status.position <= status.log_position

    def lag(self) -> int:
        with self.connect() as connection:
            position = _position(connection)
        return max(self._log.position() - position, 0)

    def status(self) -> ProjectionStatus:
        with self.connect() as connection:
            position = _position(connection)
            rows = {
                table.name: connection.scalar(select(func.count()).select_from(table)) or 0
                for table in tables.READ_MODELS
            }
        head = self._log.position()
        return ProjectionStatus(
            position=position, log_position=head, lag=max(head - position, 0), rows=rows
        )

    def disagreements(self) -> list[Problem]:
        """Rebuild the read models in a temporary database, and say where the live ones differ."""
        scratch = self._log.recorder.engine(scratch=True)
        try:
            while True:
                self.catch_up()
                with self.connect() as live, scratch.connect() as fresh:
                    live.exec_driver_sql(_SNAPSHOT[self.dialect])
                    position = _position(live)
                    _recreate_tables(fresh)
                    self._advance_to(position, lambda write: nullcontext(fresh))
                    problems = list(_differences(live, fresh))
                # An erasure meanwhile takes away a key that the older rows were made with.
                erased = self._log.recorder.notifications(position, 1, topics=list(TOMBSTONES))
                if not (problems and erased):
                    return problems
        finally:
            scratch.dispose()

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        with self.connect(write=True) as connection:
            _begin_writing(connection)
            yield connection
            connection.commit()

    def _advance_to(
        self, target: int, connect: Callable[..., AbstractContextManager[Connection]]
    ) -> None:
        while True:
            with connect(write=False) as connection:
                after = _position(connection)
            if after >= target:
                return
            if not (page := self._log.notifications(after, min(PAGE, target - after))):
                return
            with connect(write=True) as connection:
                self._advance(connection, after, _batch_of(page))

    def _advance(self, connection: Connection, after: int, page: Sequence[Notification]) -> None:
        _begin_writing(connection)
        move = tables.checkpoint.update().where(tables.checkpoint.c.projected == after)
        if connection.execute(move.values(projected=page[-1].id)).rowcount:
            batch = Batch(connection, {str(stored.originator_id) for stored in page})
            keys: _Keys = {}
            for stored in page:
                self._add(batch, stored, keys)
            batch.write(after)
        connection.commit()

    def _add(self, batch: Batch, stored: Notification, keys: _Keys) -> None:
        stream_id = str(stored.originator_id)
        name = StreamRef(stream_id, "session", stream_id, b"")
        try:
            row = Row.split(stored)
            if row.is_tombstone:
                name, plaintext = name._replace(kind=cast(Kind, row.topic.split(".")[0])), b"{}"
            elif unlocked := self._unlock(stream_id, keys):
                name, plaintext = unlocked[0], unlocked[1].open(row)
            else:
                return
            recorded = decode(row, plaintext)
        except IntegrityError as error:
            # One damaged row must not hide every other session.
            _logger.warning("an event is unreadable (%s); run `legate audit verify`", error)
            name = self._log.recorder.name_of(stream_id) or name
            seq = stored.originator_version if isinstance(stored.originator_version, int) else 0
            batch.audit(stored.id, name, seq, "event.unreadable", str(error))
        else:
            batch.add(stored.id, recorded, name, self._log.actor_name(recorded.actor_id))

    def _unlock(self, stream_id: str, keys: _Keys) -> tuple[StreamRef, StreamKey] | None:
        """Return a stream's name and key, or None if it has been erased."""
        if stream_id not in keys:
            name = self._log.recorder.name_of(stream_id)
            last = None if name else self._log.recorder.last_row(stream_id)
            if last and last.topic not in TOMBSTONES:
                raise IntegrityError("its stream's key is missing")
            keys[stream_id] = (name, self._log.key(name)) if name else None
        return keys[stream_id]


def _batch_of(page: Sequence[Notification]) -> Sequence[Notification]:
    """Cut a page to a batch that other writers can wait for. A tombstone counts as much work."""
    size = 0
    for length, stored in enumerate(page, 1):
        size += _BYTES_A_TOMBSTONE if stored.topic in TOMBSTONES else getsizeof(stored.state)
        if size >= _BYTES_A_BATCH:
            return page[:length]
    return page


def _begin_writing(connection: Connection) -> None:
    """Take SQLite's write lock now, as a transaction that has read cannot wait for it later."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def _recreate_tables(connection: Connection) -> None:
    _begin_writing(connection)
    for first in (tables.checkpoint.name, "message_search"):  # A batch locks the checkpoint first.
        connection.exec_driver_sql(f"DROP TABLE IF EXISTS {first}")
    tables.metadata.drop_all(connection)
    tables.metadata.create_all(connection)
    search_of(connection.dialect.name).create(connection)
    connection.execute(tables.checkpoint.insert().values(projected=0))
    connection.commit()


def _position(connection: Connection) -> int:
    position = connection.scalar(select(tables.checkpoint.c.projected))
    if not isinstance(position, int):
        raise StoreError("the read models have no checkpoint; run `legate projections rebuild`")
    return position


def _differences(live: Connection, fresh: Connection) -> Iterator[Problem]:
    """Yield each table's first differing row. Rows are compared raw, as a bad one may not parse."""
    queries = {
        table.name: f"SELECT {', '.join(table.c.keys())} FROM {table.name} ORDER BY position"
        for table in tables.READ_MODELS
    }
    for connection in (live, fresh):
        queries["message_search"] = search_of(connection.dialect.name).contents(connection)
        connection.execution_options(stream_results=True)
    for table, query in queries.items():
        pages = zip_longest(_pages(live, query), _pages(fresh, query), fillvalue=())
        if differing := _first_unequal(pages):
            number = min(row[0] for row in _first_unequal(zip_longest(*differing)) if row)
            reason = (
                f"its row {number} disagrees with the log; `legate projections rebuild` mends that"
            )
            yield Problem(kind="read model", name=table, reason=reason)


def _first_unequal(pairs: Iterable[tuple[Any, ...]]) -> tuple[Any, ...]:
    return next((pair for pair in pairs if pair[0] != pair[1]), ())


def _pages(connection: Connection, query: str) -> Iterator[Sequence[Any]]:
    with connection.exec_driver_sql(query) as result:
        if connection.dialect.name == "sqlite":  # Its index has a row for every word.
            yield from iter(partial(result.cursor.fetchmany, PAGE), [])
        else:
            yield from (list(map(tuple, page)) for page in result.partitions(PAGE))
