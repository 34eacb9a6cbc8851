"""The event log: named streams to read and append to, and all events in commit order."""

import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from eventsourcing.persistence import Notification, StoredEvent

from legate.domain.errors import IntegrityError, StoreError
from legate.domain.events import ActorRegistered, DomainEvent
from legate.store.locks import locks_at
from legate.store.opening import prepare
from legate.store.recorder import Conflict, Kind, Name, Recorder, store_errors
from legate.store.rows import GENESIS, Recorded, Row, StreamKey, decode, encode
from legate.store.writer import Append, Writer

PAGE = 500


class Aggregate(Protocol):
    def evolve(self, event: DomainEvent) -> None: ...


A = TypeVar("A", bound=Aggregate)


class Log:
    def __init__(self, path: Path, secret: str | None, key_file: Path) -> None:
        self.path = path
        self.master_key, self.secret = prepare(path, secret, key_file)
        with store_errors(path):
            self.locks = locks_at(path.with_name(f"{path.name}-locks"))
        self.recorder = Recorder(path)
        self.writer = Writer(self.recorder)
        self._actor_ids: dict[str, str] = {}
        self._actor_names: dict[str, str] = {}

    def close(self) -> None:
        self.writer.close()
        self.recorder.close()

    def find(self, kind: Kind, name: str) -> Name | None:
        return next(iter(self.recorder.names("kind = ? AND name = ?", kind, name)), None)

    def name_of(self, stream_id: str) -> Name | None:
        return next(iter(self.recorder.names("stream_id = ?", stream_id)), None)

    def names(self, kind: Kind, prefix: str = "", limit: int = -1) -> list[Name]:
        condition = "kind = ? AND name >= ? AND name < ? ORDER BY name LIMIT ?"
        return self.recorder.names(condition, kind, prefix, prefix + chr(0x10FFFF), limit)

    def newest(self, kind: Kind) -> Name | None:
        return next(iter(self.recorder.names("+kind = ? ORDER BY rowid DESC LIMIT 1", kind)), None)

    def key(self, name: Name) -> StreamKey:
        return StreamKey(self.master_key.unwrap(name.stream_id, name.wrapped_key))

    def unlock(self, stream_id: str) -> tuple[Name, StreamKey]:
        if not (name := self.name_of(stream_id)):
            raise IntegrityError("its stream's key is missing")
        return name, self.key(name)

    def rows(self, name: Name, after: int = 0, limit: int = PAGE) -> Sequence[StoredEvent]:
        with store_errors(self.path):
            return self.recorder.select_events(name.stream_id, gt=after, limit=limit)

    def read(self, name: Name, after: int = 0, page: int = PAGE) -> Iterator[Recorded]:
        """A stream's events after a `seq`, fetched a page at a time."""
        return (recorded for recorded, _, _ in self.read_linked(name, after, page))

    def read_linked(
        self, name: Name, after: int, page: int = PAGE
    ) -> Iterator[tuple[Recorded, bytes, int]]:
        """Each event with its hash and the size of its plaintext."""
        while rows := self.rows(name, after, page):
            try:
                key = self.key(name)
                for stored in rows:
                    if stored.originator_version != after + 1:
                        raise IntegrityError("the event is missing")
                    row = Row.split(stored)
                    plaintext = key.open(row)
                    yield decode(row, plaintext), row.hash, len(plaintext)
                    after += 1
            except IntegrityError as error:
                raise IntegrityError(
                    f"{name.kind} {name.name!r}, event {after + 1}: {error}; "
                    "run `legate audit verify`"
                ) from None
            if len(rows) < page:
                return

    def notifications(self, after: int, limit: int = PAGE) -> Sequence[Notification]:
        """Rows of all streams in commit order, after a position."""
        with store_errors(self.path):
            return self.recorder.select_notifications(after + 1, limit)

    def position(self) -> int:
        with store_errors(self.path):
            return self.recorder.max_notification_id() or 0

    async def actor_id(self, name: str) -> str:
        """The opaque id that stands for an actor in headers, registered on first use."""
        while name not in self._actor_ids:
            stream = Stream(self, "actor", name, _NoState())
            if not stream.version:
                stream.stage([ActorRegistered(name=name)], stream.id)
                try:
                    await stream.commit()
                except Conflict:
                    continue
            self._actor_ids[name] = stream.id
        return self._actor_ids[name]

    def actor_name(self, actor_id: str) -> str:
        if actor_id not in self._actor_names:
            found = self.name_of(actor_id)
            self._actor_names[actor_id] = found.name if found else actor_id
        return self._actor_names[actor_id]


class _NoState:
    def evolve(self, event: DomainEvent) -> None:
        pass


class Stream(Generic[A]):
    """An aggregate and the head of its stream.

    Staged events change the aggregate at once and the log at the next commit, so after a failed
    commit the object is spent: open the stream again.
    """

    def __init__(self, log: Log, kind: Kind, name: str, aggregate: A) -> None:
        self.aggregate = aggregate
        self.version = 0
        self.size = 0
        self._log = log
        self._hash = GENESIS
        self._staged: list[tuple[DomainEvent, int, str]] = []
        self._spent = False
        if found := log.find(kind, name):
            self.name = found
            self.refresh()
            if not self.version:
                raise IntegrityError(f"{kind} {name!r} has no events; run `legate audit verify`")
        else:
            stream_id = os.urandom(16).hex()
            self.name = Name(stream_id, kind, name, log.master_key.wrap(stream_id, os.urandom(32)))
        self.id = self.name.stream_id
        self._key = log.key(self.name)

    def refresh(self) -> None:
        """Apply what others have appended."""
        for recorded, link, size in self._log.read_linked(self.name, self.version):
            self.aggregate.evolve(recorded.event)
            self.version, self._hash, self.size = recorded.seq, link, self.size + size

    def stage(self, events: Sequence[DomainEvent], actor_id: str) -> None:
        now = time.time_ns() // 1000
        for event in events:
            self.aggregate.evolve(event)
            self._staged.append((event, now, actor_id))

    async def commit(self, sync: bool = False) -> list[Recorded]:
        """Append what is staged, one call at a time. Raises Conflict if another came first."""
        if self._spent:
            raise StoreError(f"an earlier write to {self.name.kind} {self.name.name!r} failed")
        recorded = [
            Recorded(self.id, seq, *draft)
            for seq, draft in enumerate(self._staged, self.version + 1)
        ]
        if not recorded:
            return []
        self._staged, self._spent = [], True
        rows, link = [], self._hash
        for each in recorded:
            plaintext = encode(each.event)
            row, link = self._key.seal(each, plaintext, link)
            self.size += len(plaintext)
            rows.append(row)
        await self._log.writer.append(Append(rows, () if self.version else (self.name,), sync))
        self.version, self._hash, self._spent = recorded[-1].seq, link, False
        return recorded
