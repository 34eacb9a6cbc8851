"""Pages of a session's events, or of the whole log, as clients may see them."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from eventsourcing.persistence import Notification

from legate.application.context import AppContext
from legate.application.repositories.sessions import find_session
from legate.domain.errors import ConfigurationError, IntegrityError
from legate.domain.events import SessionErased
from legate.domain.values import Frozen, Json
from legate.projections.audit_details import audit_detail
from legate.projections.records import Event
from legate.store.recorder import StreamRef
from legate.store.rows import Row, decode, to_datetime

# A page is all that is held for a reader who does not take it.
_PAGE_ROWS = 64
_PAGE_BYTES = 256 * 1024


class LogEntry(Frozen):
    """An event of the session, agent or other subject `name`, whose `stream` id outlasts erasure.

    Outside sessions, `data` holds only the audit trail's `detail`. An unreadable event has no time.
    """

    position: int
    stream: str
    kind: str
    name: str
    seq: int
    type: str
    time: datetime | None = None
    actor: str | None = None
    run_id: str | None = None
    path: list[int | str] = []
    data: dict[str, Json] = {}
    inherited: bool = False


class LogPage(NamedTuple):
    """`end` is the last position looked at, which may have given no entry."""

    entries: list[LogEntry]
    end: int


class EventPages:
    """Reads pages of events for clients.

    The disk is synced first, or a power cut could give a reader's position to another event.
    """

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx
        self._syncing = threading.Lock()
        self._synced = 0

    def find(self, session_id: str, after: int) -> StreamRef:
        """Find a session, and raise the errors that reading it after this `seq` would."""
        name = find_session(self._ctx.log, session_id)
        last = self._ctx.log.recorder.last_row(name.stream_id)
        if after > (count := last.originator_version if last else 0):
            raise ConfigurationError(f"no event {after}: the session has {count}")
        next(self._ctx.log.read(name, after, 1), None)
        return name

    def of_session(self, name: StreamRef, after: int) -> list[Event]:
        events: list[Event] = []
        try:
            events.extend(self._read(name, after))
        except IntegrityError:
            if not events:  # Otherwise it is the next page that fails.
                raise
        if events:
            self._sync()
        return events

    def of_log(self, after: int) -> LogPage:
        entries, size = [], 0
        for stored in self._ctx.log.notifications(after, _PAGE_ROWS):
            entry, entry_size = self._entry(stored)
            if entry:
                entries.append(entry)
            after, size = stored.id, size + entry_size
            if size > _PAGE_BYTES:
                break
        if entries:
            self._sync()
        return LogPage(entries, after)

    def _read(self, name: StreamRef, after: int) -> Iterator[Event]:
        log, size = self._ctx.log, 0
        last = log.recorder.last_row(name.stream_id)
        if not last or last.originator_version == after:
            return
        if last.topic == SessionErased.topic:  # `name` still has the key to what was erased.
            after = last.originator_version - 1
        for count, (recorded, _, plaintext) in enumerate(log.open(name, after, _PAGE_ROWS), 1):
            yield self._ctx.event(name.name, recorded)
            size += len(plaintext)
            if count == _PAGE_ROWS or size > _PAGE_BYTES:
                return

    def _entry(self, stored: Notification) -> tuple[LogEntry | None, int]:
        """Return an entry and its size. It shows only what an auditor may read elsewhere."""
        log, stream = self._ctx.log, str(stored.originator_id)
        name = log.recorder.name_of(stream)
        entry = LogEntry(
            position=stored.id,
            stream=stream,
            kind=name.kind if name else str(stored.topic).partition(".")[0],
            name=name.name if name else stream,
            seq=stored.originator_version if isinstance(stored.originator_version, int) else 0,
            type="event.unreadable",
        )
        with suppress(IntegrityError):  # One damaged row must not hide all that follow.
            row = Row.split(stored)
            if not (name or row.is_tombstone):
                return None, 0
            plaintext = log.key(name).open(row) if name else b"{}"
            recorded = decode(row, plaintext)
            if entry.kind == "session":
                fields = dict(self._ctx.event(entry.name, recorded))
                del fields["session_id"]
            elif (detail := audit_detail(recorded.event)) is not None:
                fields = {"type": row.topic, "time": to_datetime(recorded.time)}
                fields |= {"actor": log.actor_name(recorded.actor_id), "data": {"detail": detail}}
            else:
                return None, 0
            return entry.model_copy(update=fields), len(plaintext)
        return entry, 0

    def _sync(self) -> None:
        """Sync the log to disk. Concurrent readers share one sync."""
        log = self._ctx.log
        needed = log.position()
        with self._syncing:
            if self._synced < needed:
                head = log.position()
                log.recorder.sync()
                self._synced = head
