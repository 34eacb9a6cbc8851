"""The only writer of the read models."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import dropwhile, zip_longest
from typing import Any, cast

from eventsourcing.persistence import Notification
from sqlalchemy import Connection, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from legate.domain.errors import IntegrityError, StoreError
from legate.domain.events import TOMBSTONES
from legate.domain.values import Frozen
from legate.projections import tables
from legate.projections.batch import Batch
from legate.projections.search import search_of
from legate.store.log import Log
from legate.store.recorder import PAGE, Kind, Name
from legate.store.rows import Row, StreamKey, decode
from legate.store.verify import Problem

_SNAPSHOT = {
    "sqlite": "BEGIN",
    "postgresql": "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; "
    "SET LOCAL idle_in_transaction_session_timeout = 0",
}

_logger = logging.getLogger("legate")

_Keys = dict[str, tuple[Name, StreamKey] | None]


class ProjectionStatus(Frozen):
    """`lag` counts the events of the log that the read models have yet to take in."""

    position: int
    log_position: int
    lag: int
    rows: dict[str, int]


class Projector:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._working = threading.Lock()
        self._engine = log.recorder.engine()
        self.dialect = self._engine.dialect.name

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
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
        with self._working, self.connect() as connection:
            self._advance_to(target, connection)

    def rebuild(self) -> None:
        with self.connect() as connection:
            _start_afresh(connection)
        self.catch_up()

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
        """Where the read models differ from those that the log gives in a temporary database."""
        scratch = self._log.recorder.engine(scratch=True)
        try:
            while True:
                self.catch_up()
                with self.connect() as live, scratch.connect() as fresh:
                    live.exec_driver_sql(_SNAPSHOT[self.dialect])
                    position = _position(live)
                    _start_afresh(fresh)
                    self._advance_to(position, fresh)
                    problems = list(_differences(live, fresh))
                # An erasure meanwhile takes away a key that the older rows were made with.
                erased = self._log.recorder.notifications(position, 1, topics=list(TOMBSTONES))
                if not (problems and erased):
                    return problems
        finally:
            scratch.dispose()

    def _advance_to(self, target: int, connection: Connection) -> None:
        while (after := _position(connection)) < target:
            if not (page := self._log.notifications(after, min(PAGE, target - after))):
                return
            self._advance(connection, after, page)

    def _advance(self, connection: Connection, after: int, page: Sequence[Notification]) -> None:
        _begin_writing(connection)
        move = tables.checkpoint.update().where(tables.checkpoint.c.position == after)
        if connection.execute(move.values(position=page[-1].id)).rowcount:
            batch = Batch(connection, {str(stored.originator_id) for stored in page})
            keys: _Keys = {}
            for stored in page:
                self._add(batch, stored, keys)
            batch.write(after)
        connection.commit()

    def _add(self, batch: Batch, stored: Notification, keys: _Keys) -> None:
        stream_id = str(stored.originator_id)
        name = Name(stream_id, "session", stream_id, b"")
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

    def _unlock(self, stream_id: str, keys: _Keys) -> tuple[Name, StreamKey] | None:
        """None for an erased stream."""
        if stream_id not in keys:
            name = self._log.recorder.name_of(stream_id)
            last = None if name else self._log.recorder.last_row(stream_id)
            if last and last.topic not in TOMBSTONES:
                raise IntegrityError("its stream's key is missing")
            keys[stream_id] = (name, self._log.key(name)) if name else None
        return keys[stream_id]


def _begin_writing(connection: Connection) -> None:
    """On SQLite, a transaction that has only read cannot wait for its turn to write."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def _start_afresh(connection: Connection) -> None:
    _begin_writing(connection)
    for first in (tables.checkpoint.name, "message_search"):  # A batch locks the checkpoint first.
        connection.exec_driver_sql(f"DROP TABLE IF EXISTS {first}")
    tables.metadata.drop_all(connection)
    tables.metadata.create_all(connection)
    search_of(connection.dialect.name).create(connection)
    connection.execute(tables.checkpoint.insert().values(position=0))
    connection.commit()


def _position(connection: Connection) -> int:
    position = connection.scalar(select(tables.checkpoint.c.position))
    if not isinstance(position, int):
        raise StoreError("the read models have no checkpoint; run `legate projections rebuild`")
    return position


def _differences(live: Connection, fresh: Connection) -> Iterator[Problem]:
    """The first of each table, compared as stored, since an altered row need not parse."""
    queries = {
        table.name: f"SELECT {', '.join(table.c.keys())} FROM {table.name} ORDER BY position"
        for table in tables.READ_MODELS
    }
    for connection in (live, fresh):
        queries["message_search"] = search_of(connection.dialect.name).contents(connection)
        connection.execution_options(stream_results=True)
    for table, query in queries.items():
        pages = zip_longest(_pages(live, query), _pages(fresh, query), fillvalue=())
        for found, expected in dropwhile(lambda pair: pair[0] == pair[1], pages):
            pair = next(pair for pair in zip_longest(found, expected) if pair[0] != pair[1])
            reason = (
                f"its row {min(row[0] for row in pair if row)} disagrees with the log; "
                "`legate projections rebuild` mends that"
            )
            yield Problem(kind="read model", name=table, reason=reason)
            break


def _pages(connection: Connection, query: str) -> Iterator[Sequence[Any]]:
    with connection.exec_driver_sql(query) as result:
        if connection.dialect.name == "sqlite":  # Its index has a row for every word.
            yield from iter(partial(result.cursor.fetchmany, PAGE), [])
        else:
            yield from (list(map(tuple, page)) for page in result.partitions(PAGE))
