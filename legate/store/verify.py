"""Checking every row against its chain, its seal and its stream's name."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from eventsourcing.persistence import StoredEvent

from legate.domain.errors import IntegrityError
from legate.domain.values import Frozen
from legate.store.log import Log
from legate.store.rows import GENESIS, Row, commit, decode

_MAX_PROBLEMS = 1000


class Problem(Frozen):
    """A place where the log is not as written. `name` is the session's id, or the agent's name."""

    kind: str
    name: str
    stream_id: str
    seq: int
    reason: str


class Verification(Frozen):
    ok: bool
    streams: int
    events: int
    problems: list[Problem]


def verify(log: Log, seen: Mapping[str, int]) -> Verification:
    """Verify the whole log. `seen` has, by stream, a `seq` that it is known to have reached."""
    named = [row[0] for row in log.recorder.query("SELECT stream_id FROM streams")]
    checker = _Checker(log)
    events = 0
    for stored in _all_rows(log):
        checker.check(stored)
        events += 1
    for stream_id, expected in (dict.fromkeys(named, 1) | dict(seen)).items():
        if (last := checker.last_seq(stream_id)) < expected:
            checker.report(stream_id, last + 1, "this event, and any after it, are missing")
    problems = checker.problems
    return Verification(ok=not problems, streams=len(named), events=events, problems=problems)


def _all_rows(log: Log) -> Iterator[StoredEvent]:
    after = -(2**63)  # A forged row can have any position.
    while page := log.notifications(after):
        yield from page
        after = page[-1].id


class _Checker:
    def __init__(self, log: Log) -> None:
        self.problems: list[Problem] = []
        self._log = log
        # A hash is None after a faulty row, so that its sound successor is not blamed.
        self._heads: dict[str, tuple[int, bytes | None]] = {}
        self._unlock = lru_cache(1024)(log.unlock)

    def last_seq(self, stream_id: str) -> int:
        return self._heads.get(stream_id, (0, None))[0]

    def check(self, stored: StoredEvent) -> None:
        stream_id = str(stored.originator_id)
        last, previous = self._heads.get(stream_id, (0, GENESIS))
        seq, link = last + 1, None
        try:
            row = Row.split(stored)
            seq = row.seq
            if seq <= last:
                raise IntegrityError(f"it is out of order, after event {last}")
            if seq > last + 1:
                self.report(stream_id, last + 1, f"it is missing: event {seq} is next")
                previous = None
            self._check_content(row)
            if previous and not row.follows(previous):
                raise IntegrityError("its hash does not follow from the event before")
            link = row.hash
        except IntegrityError as error:
            self.report(stream_id, seq, str(error))
        self._heads[stream_id] = (max(seq, last), link)

    def report(self, stream_id: str, seq: int, reason: str) -> None:
        if len(self.problems) < _MAX_PROBLEMS:
            found = self._log.name_of(stream_id)
            kind, name = (str(found.kind), str(found.name)) if found else ("stream", stream_id)
            self.problems.append(
                Problem(kind=kind, name=name, stream_id=stream_id, seq=seq, reason=reason)
            )

    def _check_content(self, row: Row) -> None:
        name, key = self._unlock(row.stream_id)
        plaintext = key.open(row)
        if commit(key.salt(row.nonce), plaintext) != row.commitment:
            raise IntegrityError("its content is not what its hash covers")
        if row.seq == 1:
            given = getattr(decode(row, plaintext).event, "name", None)
            if given != name.name or not row.topic.startswith(f"{name.kind}."):
                raise IntegrityError(f"its stream was renamed from {given!r}")
