"""The event log: named streams to read, and all events in commit order."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from eventsourcing.persistence import Notification

from legate.domain.errors import IntegrityError
from legate.store.opening import prepare
from legate.store.recorder import ENDLESS, PAGE, Kind, Name, Recorder, StaleKey
from legate.store.rows import Recorded, Row, StreamKey, decode
from legate.store.writer import Writer


class Opened(NamedTuple):
    recorded: Recorded
    row: Row
    plaintext: bytes


class Log:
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

    def find(self, kind: Kind, name: str) -> Name | None:
        return next(iter(self.recorder.names("kind = ? AND name = ?", kind, name)), None)

    def names(self, kind: Kind, prefix: str = "", limit: int = ENDLESS) -> list[Name]:
        condition = "kind = ? AND name >= ? AND name < ? ORDER BY name LIMIT ?"
        return self.recorder.names(condition, kind, prefix, prefix + chr(0x10FFFF), limit)

    def newest_first(self, kind: Kind) -> Iterator[Name]:
        """The concatenation keeps the database off the index of names, which it would sort."""
        condition, skipped = "kind || '' = ? ORDER BY rowid DESC LIMIT 16 OFFSET ?", 0
        while names := self.recorder.names(condition, kind, skipped):
            yield from names
            skipped += len(names)

    def key(self, name: Name) -> StreamKey:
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

    def read(self, name: Name, after: int = 0, page: int = PAGE) -> Iterator[Recorded]:
        """A stream's events after a `seq`, fetched a page at a time."""
        return (opened.recorded for opened in self.open(name, after, page))

    def open(self, name: Name, after: int = 0, page: int = PAGE) -> Iterator[Opened]:
        while rows := self.recorder.rows(name.stream_id, after, page):
            try:
                key = self.key(name)
                for stored in rows:
                    if stored.originator_version != after + 1:
                        raise IntegrityError("the event is missing")
                    row = Row.split(stored)
                    plaintext = row.body if row.is_tombstone else key.open(row)
                    yield Opened(decode(row, plaintext), row, plaintext)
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
        return self.recorder.notifications(after, limit)

    def position(self) -> int:
        return self.recorder.position()

    def actor_name(self, actor_id: str) -> str:
        if actor_id not in self._actor_names:
            found = self.recorder.name_of(actor_id)
            self._actor_names[actor_id] = found.name if found else actor_id
        return self._actor_names[actor_id]
