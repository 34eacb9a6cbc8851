"""Checking every row against its chain, seal, attachments, stream's name and a checkpoint."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from eventsourcing.persistence import StoredEvent

from legate.domain.attachments import Attachment, attachments_in
from legate.domain.errors import IntegrityError, NotFoundError
from legate.domain.values import Frozen
from legate.domain.verification import Problem, Verification
from legate.store.attachments import StreamFiles, may_cite, prove
from legate.store.recorder import PAGE, Recorder, StreamRef
from legate.store.rows import GENESIS, Row, StreamKey, commit, decode
from legate.store.signing import Signed

_MAX_PROBLEMS = 1000


class Head(Frozen):
    """A stream's last event, and a running digest of the bytes of all its rows up to there."""

    seq: int
    hash: str
    rows: str


class Checkpoint(Signed):
    kind = "legate-checkpoint"

    made_at: str
    events: int
    streams: dict[str, Head]


@dataclass(slots=True)
class _Progress:
    """How far a stream is checked. `hash` is None after a faulty row, to spare the next one."""

    seq: int = 0
    hash: bytes | None = GENESIS
    rows: bytes = b""
    tombstone: str = ""
    erased: bool = False
    keyless: bool = False


class Checker:
    """One pass over the log. `key` gives a stream's key, and is None without the master key."""

    def __init__(
        self,
        recorder: Recorder,
        key: Callable[[StreamRef], StreamKey] | None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self._recorder = recorder
        self._key = key
        self._checkpoint = checkpoint
        self._signed = checkpoint.streams if checkpoint else {}
        self._problems: list[Problem] = []
        self._streams: dict[str, _Progress] = {}
        self._attachments: set[tuple[str, Attachment]] = set()
        self._unlock = lru_cache(1024)(self._name_and_key)

    def run(self, seen: Mapping[str, int]) -> Verification:
        """Check the whole log. `seen` has, by stream, a `seq` that it is known to have reached."""
        named = [row[0] for row in self._recorder.query("SELECT stream_id FROM streams")]
        return self._run(self._all_rows(), named, seen)

    def run_on(self, stream_id: str, seen: int) -> Verification:
        """Check one stream, which is known to have reached a `seq`."""
        return self._run(self._rows_of(stream_id), [stream_id], {stream_id: seen})

    def _run(
        self, rows: Iterable[StoredEvent], named: list[str], seen: Mapping[str, int]
    ) -> Verification:
        events = 0
        for stored in rows:
            self._check(stored)
            events += 1
        for stream_id, progress in self._streams.items():
            if progress.keyless and not progress.erased:
                self._report(stream_id, 1, "its stream's key is missing, with no tombstone")
            elif progress.erased and self._recorder.name_of(stream_id):
                self._report(stream_id, progress.seq, "its stream was erased, yet has a key")
        signed = {stream_id: head.seq for stream_id, head in self._signed.items()}
        for stream_id in {*named, *seen, *signed}:
            last = self._streams.get(stream_id, _Progress()).seq
            if last < max(1, seen.get(stream_id, 0), signed.get(stream_id, 0)):
                self._report(stream_id, last + 1, "this event, and any after it, are missing")
        return Verification(
            ok=not self._problems,
            streams=len(self._streams),
            events=events,
            problems=self._problems,
            signer=self._checkpoint.public_key if self._checkpoint else None,
            seals_opened=self._key is not None,
        )

    def heads(self) -> dict[str, Head]:
        return {stream_id: _head(progress) for stream_id, progress in self._streams.items()}

    def _all_rows(self) -> Iterator[StoredEvent]:
        from eventsourcing.application import LocalNotificationLog
        from eventsourcing.system import NotificationLogReader  # Slow to import.

        reader = NotificationLogReader(LocalNotificationLog(self._recorder, PAGE), PAGE)
        # With no start, as a forged row can have any position.
        return chain.from_iterable(reader.select(start=None, inclusive_of_start=False))

    def _rows_of(self, stream_id: str) -> Iterator[StoredEvent]:
        after = 0
        while page := self._recorder.select_events(stream_id, gt=after, limit=PAGE):
            yield from page
            after = page[-1].originator_version

    def _check(self, stored: StoredEvent) -> None:
        stream_id = str(stored.originator_id)
        progress = self._streams.setdefault(stream_id, _Progress())
        last, previous = progress.seq, progress.hash
        seq, progress.hash = last + 1, None
        try:
            row = Row.split(stored)
            seq = row.seq
            progress.rows = hashlib.sha256(progress.rows + stored.state).digest()
            if seq <= last or progress.erased:
                raise IntegrityError(f"it is out of order, after event {last}")
            if seq > last + 1:
                self._report(stream_id, last + 1, f"it is missing: event {seq} is next")
                previous = None
            self._check_content(row, progress)
            if previous and not row.follows(previous):
                raise IntegrityError("its hash does not follow from the event before")
            progress.hash = row.hash
        except IntegrityError as error:
            self._report(stream_id, seq, str(error))
        progress.seq = max(seq, last)
        head = self._signed.get(stream_id)
        if head and head.seq == seq and head != _head(progress):
            self._report(stream_id, seq, "the rows up to here are not those of the checkpoint")

    def _check_content(self, row: Row, progress: _Progress) -> None:
        if row.seq == 1:
            progress.tombstone = f"{row.topic.partition('.')[0]}.erased"
        if row.is_tombstone:
            progress.erased = True
            if row.topic != progress.tombstone or row.seq == 1:
                raise IntegrityError("it erases a stream of a kind that is never erased")
            if any(row.nonce) or commit(b"", row.body) != row.commitment:
                raise IntegrityError("its content is not what its hash covers")
            return
        name, key = self._unlock(row.stream_id)
        progress.keyless = name is None
        if not (name and key):
            return
        plaintext = key.open(row)
        if commit(key.salt(row.nonce), plaintext) != row.commitment:
            raise IntegrityError("its content is not what its hash covers")
        if row.seq == 1:
            given = getattr(decode(row, plaintext).event, "name", None)
            if given != name.name or not row.topic.startswith(f"{name.kind}."):
                raise IntegrityError(f"its stream was renamed from {given!r}")
        if name.kind == "session" and may_cite(plaintext):
            self._check_attachments(row, plaintext, key)

    def _check_attachments(self, row: Row, plaintext: bytes, key: StreamKey) -> None:
        """Check each at the first event that cites it."""
        files = StreamFiles(self._recorder, row.stream_id, key)
        for each in attachments_in(decode(row, plaintext).event):
            if (row.stream_id, each) not in self._attachments:
                self._attachments.add((row.stream_id, each))
                try:
                    prove(each, files.read)
                except IntegrityError as error:
                    self._report(row.stream_id, row.seq, str(error))
                except NotFoundError:  # It was erased during the check.
                    return

    def _name_and_key(self, stream_id: str) -> tuple[StreamRef | None, StreamKey | None]:
        name = self._recorder.name_of(stream_id)
        return name, self._key(name) if name and self._key else None

    def _report(self, stream_id: str, seq: int, reason: str) -> None:
        if len(self._problems) < _MAX_PROBLEMS:
            found = self._recorder.name_of(stream_id)
            kind, name = (str(found.kind), str(found.name)) if found else ("stream", stream_id)
            self._problems.append(
                Problem(kind=kind, name=name, stream_id=stream_id, seq=seq, reason=reason)
            )


def _head(progress: _Progress) -> Head:
    return Head(seq=progress.seq, hash=(progress.hash or b"").hex(), rows=progress.rows.hex())
