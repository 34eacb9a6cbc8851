"""Appending to a stream by way of its aggregate."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from eventsourcing.persistence import StoredEvent

from legate.domain.bookkeeping import ActorRegistered
from legate.domain.errors import IntegrityError, NotFoundError, StoreError
from legate.domain.events import DomainEvent
from legate.store.log import Log
from legate.store.recorder import Append, Conflict, Kind, Name
from legate.store.rows import GENESIS, Recorded, encode


class Aggregate(Protocol):
    def evolve(self, event: DomainEvent) -> None: ...


A = TypeVar("A", bound=Aggregate)

_Draft = tuple[DomainEvent, int, str, bool]


class _Sealed(NamedTuple):
    events: list[Recorded]
    rows: list[StoredEvent]
    hash: bytes
    size: int


def now() -> int:
    return time.time_ns() // 1000


class Stream(Generic[A]):
    """An aggregate and the head of its stream.

    Staged events change the aggregate at once and the log at the next commit, so after a failed
    commit the object is spent: open the stream again.
    """

    def __init__(self, log: Log, kind: Kind, name: str, aggregate: A, whole: bool = True) -> None:
        """Unless `whole`, the aggregate is given only the last event and those to come."""
        self.aggregate = aggregate
        self.version = 0
        self.size = 0
        self._log = log
        self._hash = GENESIS
        self._staged: list[_Draft] = []
        self._spent = False
        self._erased = False
        self._key_check = log.master_key.check
        if found := log.find(kind, name):
            self.name = found
            if last := None if whole else log.recorder.last_row(found.stream_id):
                self.version = last.originator_version - 1
            if not self.refresh():
                raise IntegrityError(f"{kind} {name!r} has no events; run `legate audit verify`")
        else:
            stream_id = os.urandom(16).hex()
            self.name = Name(stream_id, kind, name, log.master_key.wrap(stream_id, os.urandom(32)))
        self.id = self.name.stream_id
        self._key = log.key(self.name)

    @property
    def staged(self) -> list[DomainEvent]:
        return [draft[0] for draft in self._staged]

    def refresh(self) -> list[Recorded]:
        """Apply, and give, what others have appended."""
        new = []
        for recorded, row, plaintext in self._log.open(self.name, self.version):
            self.aggregate.evolve(recorded.event)
            self.version, self._hash, self._erased = recorded.seq, row.hash, row.is_tombstone
            self.size += len(plaintext)
            new.append(recorded)
        return new

    def stage(self, events: Sequence[DomainEvent], actor_id: str) -> None:
        moment = now()
        for event in events:
            self.aggregate.evolve(event)
            self._staged.append((event, moment, actor_id, False))

    def inherit(self, copies: Iterable[Recorded]) -> None:
        """Stage another stream's events, with their own times and actors."""
        for recorded in copies:
            self.aggregate.evolve(recorded.event)
            self._staged.append((recorded.event, recorded.time, recorded.actor_id, True))

    async def commit(
        self,
        sync: bool = False,
        may_follow: Callable[[DomainEvent], bool] | None = None,
        along: Sequence["Stream[Any]"] = (),
    ) -> list[Recorded]:
        """Append what is staged, one call at a time, and give all that the stream has gained.

        If others came first, it links again after their events if it `may_follow` each of them,
        and otherwise raises Conflict. What is staged in the streams `along` commits with it.
        """
        if self._spent:
            raise StoreError(f"an earlier write to {self.name.kind} {self.name.name!r} failed")
        streams = [self, *along]
        drafts = [stream._take_staged() for stream in streams]
        gained: list[Recorded] = []
        while drafts[0]:
            sealed = [stream._seal(own) for stream, own in zip(streams, drafts, strict=True)]
            rows = [row for each in sealed for row in each.rows]
            names = [stream.name for stream in streams if not stream.version]
            try:
                await self._log.writer.append(Append(rows, sync, names, (), self._key_check))
            except Conflict:
                others = self.refresh() if may_follow else []
                if not (may_follow and others and all(may_follow(r.event) for r in others)):
                    raise
                gained += others
            else:
                for stream, each in zip(streams, sealed, strict=True):
                    stream.version, stream._hash = each.events[-1].seq, each.hash
                    stream.size += each.size
                    stream._spent = False
                return gained + sealed[0].events
        return gained

    def _take_staged(self) -> list[_Draft]:
        drafts, self._staged = self._staged, []
        return drafts

    def _seal(self, drafts: list[_Draft]) -> _Sealed:
        if self._erased:
            raise NotFoundError(f"{self.name.kind} {self.name.name!r} has been erased")
        self._spent = True
        events = [Recorded(self.id, n, *d) for n, d in enumerate(drafts, self.version + 1)]
        rows, link, size = [], self._hash, 0
        for recorded in events:
            plaintext = encode(recorded.event)
            row, link = self._key.seal(recorded, plaintext, link)
            rows.append(row)
            size += len(plaintext)
        return _Sealed(events, rows, link, size)


class Events(list[DomainEvent]):
    """The aggregate of a stream that is no more than its events."""

    def evolve(self, event: DomainEvent) -> None:
        self.append(event)


async def ensure(
    log: Log, kind: Kind, name: str, first: Callable[[], DomainEvent], actor_id: str | None
) -> Stream[Events]:
    """A stream, begun with the event `first()` if there is none. Its actor defaults to itself."""
    while not (stream := Stream(log, kind, name, Events())).version:
        stream.stage([first()], actor_id or stream.id)
        try:
            await stream.commit(sync=kind != "actor")
        except Conflict:
            continue
    return stream


async def actor_id(log: Log, name: str) -> str:
    """The opaque id that stands for an actor in headers, registered on first use."""
    if name not in log.actor_ids:
        stream = await ensure(log, "actor", name, lambda: ActorRegistered(name=name), None)
        log.actor_ids[name] = stream.id
    return log.actor_ids[name]


async def change(
    open: Callable[[], Stream[A]],
    decide: Callable[[Stream[A]], Sequence[DomainEvent]],
    actor_id: str,
) -> Stream[A]:
    """Append and sync what `decide` gives, deciding again if another process came first."""
    while True:
        stream = open()
        stream.stage(decide(stream), actor_id)
        with suppress(Conflict):
            await stream.commit(sync=True)
            return stream
