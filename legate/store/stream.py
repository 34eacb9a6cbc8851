"""Appending to a stream by way of its aggregate."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, Protocol, TypeVar

from eventsourcing.persistence import StoredEvent

from legate.domain.attachments import Attachment, read_from
from legate.domain.errors import IntegrityError, NotFoundError, StoreError
from legate.domain.events import DomainEvent
from legate.store.attachments import StreamFiles, cited
from legate.store.log import Log
from legate.store.recorder import Append, Conflict, Kind, SealedFile, StreamRef
from legate.store.rows import GENESIS, Recorded, encode


class Aggregate(Protocol):
    def evolve(self, event: DomainEvent) -> None: ...


A = TypeVar("A", bound=Aggregate)

_Draft = tuple[DomainEvent, int, str, bool]
"""An event to append, its time, its actor's id, and whether it is inherited."""
_Sealed = tuple[list[Recorded], bytes, int, list[Attachment]]
"""Sealed events, their stream's hash and size once they are committed, and their attachments."""


def now() -> int:
    return time.time_ns() // 1000


class Stream(Generic[A]):
    """An aggregate and the head of its stream.

    Commands append through `commands.execute`. A run's journal stages events instead: they change
    the aggregate at once and the log at the next commit, so after a failed commit the stream must
    be opened again.

    An event's attachments commit with it, and from then on read their bytes from this stream.
    """

    def __init__(self, log: Log, kind: Kind, name: str, aggregate: A, whole: bool = True) -> None:
        """Load a stream, or prepare a new one. Unless `whole`, only its last event is applied."""
        self.aggregate = aggregate
        self.version = 0
        self.size = 0
        self._log = log
        self._hash = GENESIS
        self._staged: list[_Draft] = []
        self._digests: set[str] = set()  # Of the attachments that it is known to hold.
        self._spent = False
        self._erased = False
        self._key_check = log.master_key.check
        self._whole = whole
        if found := log.find(kind, name):
            self._open(found)
        else:
            stream_id = os.urandom(16).hex()
            key = log.master_key.wrap(stream_id, os.urandom(32))
            self._identify(StreamRef(stream_id, kind, name, key))

    @property
    def staged(self) -> list[DomainEvent]:
        return [draft[0] for draft in self._staged]

    def refresh(self) -> list[Recorded]:
        """Apply and return the events that others have appended."""
        new = []
        for recorded, row, plaintext in self._log.open(self.name, self.version):
            self.aggregate.evolve(recorded.event)
            self.version, self._hash, self._erased = recorded.seq, row.hash, row.is_tombstone
            self.size += len(plaintext)
            for each in cited(recorded.event, plaintext):
                self._digests.add(each.digest)
            new.append(recorded)
        return new

    def catch_up(self) -> None:
        """Read the events that won a conflict. A new stream becomes the one that took its name."""
        self._spent = False
        if self.version:
            self.refresh()
        elif found := self._log.find(self.name.kind, self.name.name):
            self._open(found)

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
        """Append the staged events, and return all that the stream gained. Do not overlap calls.

        If others came first, it links again after their events if it `may_follow` each of them,
        and otherwise raises Conflict. What is staged in the streams `along` commits with it.
        """
        if self._spent:
            raise StoreError(f"an earlier write to {self.name.kind} {self.name.name!r} failed")
        drafts = {}
        for stream in (self, *along):
            drafts[stream], stream._staged = stream._staged, []
        gained: list[Recorded] = []
        while drafts[self]:
            try:
                return gained + await _write(drafts, sync)
            except Conflict:
                others = self.refresh() if may_follow else []
                if not (may_follow and others and all(may_follow(r.event) for r in others)):
                    raise
                gained += others
        return gained

    def _open(self, found: StreamRef) -> None:
        self.name = found
        if last := None if self._whole else self._log.recorder.last_row(found.stream_id):
            self.version = last.originator_version - 1
        if not self.refresh():
            raise IntegrityError(
                f"{found.kind} {found.name!r} has no events; run `legate audit verify`"
            )
        self._identify(found)

    def _identify(self, name: StreamRef) -> None:
        self.name, self.id, self._key = name, name.stream_id, self._log.key(name)

    def _seal(self, drafts: list[_Draft], rows: list[StoredEvent]) -> _Sealed:
        """Add a row to `rows` for each draft, linked to the stream's head."""
        if self._erased:
            raise NotFoundError(f"{self.name.kind} {self.name.name!r} has been erased")
        self._spent = True
        events, link, size, attachments = [], self._hash, self.size, list[Attachment]()
        for seq, draft in enumerate(drafts, self.version + 1):
            recorded, plaintext = Recorded(self.id, seq, *draft), encode(draft[0])
            row, link = self._key.seal(recorded, plaintext, link)
            events.append(recorded)
            rows.append(row)
            size += len(plaintext)
            attachments += cited(draft[0], plaintext)
        return events, link, size, attachments

    @property
    def _files(self) -> StreamFiles:
        return StreamFiles(self._log.recorder, self.id, self._key)

    async def _seal_files(self, attachments: list[Attachment]) -> list[SealedFile]:
        new = {each.digest: each for each in attachments if each.digest not in self._digests}
        return await asyncio.to_thread(list, map(self._files.seal, new.values())) if new else []


class Events(list[DomainEvent]):
    """The aggregate of a stream that is no more than its events."""

    def evolve(self, event: DomainEvent) -> None:
        self.append(event)


async def append(
    changes: Sequence[tuple[Stream[Any], Sequence[DomainEvent]]], actor_id: str, sync: bool
) -> None:
    """Commit events to several streams at once, and only then apply them. Raises Conflict."""
    moment = now()
    drafts = {
        stream: [(event, moment, actor_id, False) for event in events]
        for stream, events in changes
        if events
    }
    if drafts:
        await _write(drafts, sync)
    for stream, events in changes:
        for event in events:
            stream.aggregate.evolve(event)


async def _write(drafts: dict[Stream[Any], list[_Draft]], sync: bool) -> list[Recorded]:
    """Seal and commit the drafts, move each stream's head, and return the first one's events."""
    rows: list[StoredEvent] = []
    sealed, new_names = [], []
    for stream, own in drafts.items():
        sealed.append((stream, stream._seal(own, rows)))
        if not stream.version:
            new_names.append(stream.name)
    files: list[SealedFile] = []
    for stream, (_, _, _, attachments) in sealed:
        if attachments:
            files += await stream._seal_files(attachments)
    first, (recorded, _, _, _) = sealed[0]
    await first._log.writer.append(Append(rows, sync, new_names, (), first._key_check, files))
    for stream, (events, link, size, attachments) in sealed:
        for each in attachments:
            stream._digests.add(each.digest)
            read_from(each, stream._files.read)
        stream.version, stream._hash, stream.size = events[-1].seq, link, size
        stream._spent = False
    return recorded
