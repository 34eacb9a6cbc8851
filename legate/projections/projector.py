"""The only writer of the read models."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from eventsourcing.persistence import Notification
from sqlalchemy import Connection, QueuePool, create_engine, func, select
from sqlalchemy.exc import DBAPIError

from legate.domain.errors import IntegrityError, StoreError
from legate.domain.values import Frozen, to_json
from legate.projections import tables
from legate.projections.batch import Batch
from legate.store.log import Log
from legate.store.recorder import Name, connect
from legate.store.rows import Row, StreamKey, decode

_logger = logging.getLogger("legate")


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
        self._engine = create_engine(
            "sqlite://",
            creator=lambda: connect(log.path),
            poolclass=QueuePool,
            max_overflow=-1,
            json_serializer=to_json,
        )

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            raise StoreError(
                f"the read models in {self._log.path} failed: {error.orig}; "
                "`legate projections rebuild` makes them anew"
            ) from error

    def catch_up(self) -> None:
        """Take in every event committed before this call."""
        target = self._log.position()
        with self._working, self.connect() as connection:
            while (position := _position(connection)) < target:
                self._advance(connection, position, self._log.notifications(position))

    def rebuild(self) -> None:
        with self.connect() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            connection.exec_driver_sql("DROP TABLE IF EXISTS message_search")
            tables.metadata.drop_all(connection)
            tables.metadata.create_all(connection)
            connection.exec_driver_sql(tables.CREATE_SEARCH)
            connection.execute(tables.checkpoint.insert().values(position=0))
            connection.commit()
        self.catch_up()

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

    def _advance(self, connection: Connection, after: int, page: Sequence[Notification]) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        move = tables.checkpoint.update().where(tables.checkpoint.c.position == after)
        if connection.execute(move.values(position=page[-1].id)).rowcount:
            batch = Batch(connection, {str(stored.originator_id) for stored in page})
            keys: dict[str, tuple[Name, StreamKey]] = {}
            for stored in page:
                self._add(batch, stored, keys)
            batch.write(after)
        connection.commit()

    def _add(
        self, batch: Batch, stored: Notification, keys: dict[str, tuple[Name, StreamKey]]
    ) -> None:
        stream_id = str(stored.originator_id)
        try:
            if stream_id not in keys:
                keys[stream_id] = self._log.unlock(stream_id)
            name, key = keys[stream_id]
            row = Row.split(stored)
            recorded = decode(row, key.open(row))
        except IntegrityError as error:
            # One damaged row must not hide every other session.
            _logger.warning("an event is unreadable (%s); run `legate audit verify`", error)
            name = self._log.name_of(stream_id) or Name(stream_id, "session", stream_id, b"")
            seq = stored.originator_version if isinstance(stored.originator_version, int) else 0
            batch.audit(stored.id, name, seq, "event.unreadable", str(error))
        else:
            batch.add(stored.id, recorded, name, self._log.actor_name(recorded.actor_id))


def _position(connection: Connection) -> int:
    position: int | None = connection.scalar(select(tables.checkpoint.c.position))
    if position is None:
        raise StoreError("the read models have no checkpoint; run `legate projections rebuild`")
    return position
