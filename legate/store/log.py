"""The event log: named streams to read, and all events in commit order."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from eventsourcing.persistence import EventStore, Mapper, Notification, StoredEvent

from legate.domain.attachments import read_from
from legate.domain.errors import IntegrityError
from legate.store.attachments import StreamFiles, cited
from legate.store.bootstrap import prepare
from legate.store.recorder import ENDLESS, PAGE, Kind, Recorder, StaleKey, StreamRef
from legate.store.rows import Recorded, Row, StreamKey, decode
from legate.store.writer import Writer


class Opened(NamedTuple):
    """An event, with the row that it was read from and the row's decrypted body."""

    recorded: Recorded
    row: Row
    plaintext: bytes


class Log:
    """An open store: its recorder, master key, locks and writer."""

    def __init__(self, recorder: Recorder, secret: str | None, key_file: Path) -> None:
        try:
            self.master_key, self.secret = prepare(recorder, secret, key_file)
            self.locks = recorder.locks()
        except BaseException:
            recorder.close()
            raise
        self.recorder = recorder
        self.writer = Writer(self.recorder)
        self.actor_ids: dict[str, str] = {}
        self._actor_names: dict[str, str] = {}

    def close(self) -> None:
        self.writer.close()
        self.recorder.close()

    def find(self, kind: Kind, name: str) -> StreamRef | None:
        return next(iter(self.recorder.names("kind = ? AND name = ?", kind, name)), None)

    def names(self, kind: Kind, prefix: str = "", limit: int = ENDLESS) -> list[StreamRef]:
        condition = "kind = ? AND name >= ? AND name < ? ORDER BY name LIMIT ?"
        return self.recorder.names(condition, kind, prefix, prefix + chr(0x10FFFF), limit)

    def newest_first(self, kind: Kind) -> Iterator[StreamRef]:
        """The streams of a kind, newest first. `|| ''` avoids the index of names, and a sort."""
        condition, skipped = "kind || '' = ? ORDER BY rowid DESC LIMIT 16 OFFSET ?", 0
        while names := self.recorder.names(condition, kind, skipped):
            yield from names
            skipped += len(names)

    def key(self, name: StreamRef) -> StreamKey:
        try:
            return StreamKey(self.master_key.unwrap(name.stream_id, name.wrapped_key))
        except IntegrityError:
            self.check_key()
            raise

    def check_key(self) -> None:
        if not self.recorder.query(
            "SELECT 1 FROM master_key WHERE key_check = ?", self.master_key.check
        ):
            raise StaleKey from None

    def read(self, name: StreamRef, after: int = 0, page: int = PAGE) -> Iterator[Recorded]:
        """A stream's events after a `seq`, fetched a page at a time."""
        return (opened.recorded for opened in self.open(name, after, page))

    def open(self, name: StreamRef, after: int = 0, page: int = PAGE) -> Iterator[Opened]:
        """Like `read`, but each event comes with its row and its plaintext."""
        mapper = StreamMapper(self, name, after)
        store: EventStore[Any] = EventStore(mapper, self.recorder)
        while True:
            before = mapper.version
            yield from cast("Iterator[Opened]", store.get(name.stream_id, gt=before, limit=page))
            if mapper.version == before or mapper.version - before < page:
                return

    def notifications(self, after: int, limit: int = PAGE) -> Sequence[Notification]:
        """Rows of all streams in commit order, after a position."""
        return self.recorder.notifications(after, limit)

    def position(self) -> int:
        return self.recorder.position()

    def actor_name(self, actor_id: str) -> str:
        if actor_id not in self._actor_names:
            found = self.recorder.name_of(actor_id)
            self._actor_names[actor_id] = found.name if found else actor_id
        return self._actor_names[actor_id]


class StreamMapper(Mapper[str]):
    """Opens one stream's rows for `eventsourcing`'s event store, in order and with no gap.

    It does not write: a new row needs its predecessor's hash, which `Stream` holds.
    """

    def __init__(self, log: Log, name: StreamRef, version: int) -> None:
        self.version = version
        self._log = log
        self._name = name
        self._key: StreamKey | None = None

    def to_domain_event(self, stored_event: StoredEvent) -> Any:
        try:
            key = self._key = self._key or self._log.key(self._name)
            if stored_event.originator_version != self.version + 1:
                raise IntegrityError("the event is missing")
            row = Row.split(stored_event)
            plaintext = row.body if row.is_tombstone else key.open(row)
            opened = Opened(decode(row, plaintext), row, plaintext)
        except IntegrityError as error:
            raise IntegrityError(
                f"{self._name.kind} {self._name.name!r}, event {self.version + 1}: {error}; "
                "run `legate audit verify`"
            ) from None
        for each in cited(opened.recorded.event, plaintext):
            read_from(each, StreamFiles(self._log.recorder, row.stream_id, key).read)
        self.version += 1
        return opened
