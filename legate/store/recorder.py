"""The tables of the log, whichever database holds them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, Protocol

from eventsourcing.persistence import ApplicationRecorder, IntegrityError, Notification, StoredEvent

from legate.domain.errors import ConflictError, StoreError
from legate.domain.store_history import StoreRewound
from legate.domain.values import digest
from legate.store.locations import Location
from legate.store.locks import Locks
from legate.store.watermark import Mark, Watermark

if TYPE_CHECKING:
    from sqlalchemy import Engine

Kind = Literal[
    "session",
    "agent",
    "actor",
    "spend",
    "key",
    "user",
    "app",
    "auth",
    "secret",
    "principal",
    "request",
    "export",
    "tool",
    "subscription",
    "outbox",
    "schedule",
    "resource",
    "resource_type",
    "invariant",
    "action",
    "plan",
    "skill",
    "knowledge",
    "store",
]
PAGE = 500
ENDLESS = 2**63 - 1
KEY_TABLES = ("streams", "master_key")
COPIED = "copy"
"""The origin of a backup, and of any other copy whose source may go on without it."""

_MARKS = "SELECT rowid, substr(state, 30, 32) FROM stored_events"


class Conflict(ConflictError, IntegrityError):
    """A version or a name is taken. `eventsourcing` knows that as its IntegrityError."""

    def __init__(self, why: str = "another command made a change at the same moment; try again"):
        super().__init__(why)


class StaleKey(StoreError):
    def __init__(self) -> None:
        super().__init__("the store's master key has been rotated; start again with the new one")


class InUse(ConflictError):
    def __init__(self, location: Location) -> None:
        super().__init__(f"the store {location} is in use; stop every process that has it open")


class Superseded(StoreError):
    """The store was restored or replaced after this process opened it."""


class StreamRef(NamedTuple):
    """A row of the erasable table `streams`."""

    stream_id: str
    kind: Kind
    name: str
    wrapped_key: bytes


class SealedFile(NamedTuple):
    """A row of the table `attachments`. It is deleted with its stream's row in `streams`."""

    stream_id: str
    name: str
    sealed: bytes


class Append(NamedTuple):
    """Rows, of any number of streams, that commit together with new and forgotten names.

    `key_check` is that of the master key which wrapped the new names' keys.
    """

    events: Sequence[StoredEvent]
    sync: bool
    names: Sequence[StreamRef] = ()
    forget: Sequence[str] = ()
    key_check: bytes = b""
    files: Sequence[SealedFile] = ()
    """The attachments that the rows cite. One that is there already stays as it is."""


class Transaction(Protocol):
    """A database transaction. Statements mark their parameters with `?`."""

    def execute(self, statement: str, parameters: Sequence[Any] = ..., /) -> Iterable[Any]: ...

    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> object: ...


class Recorder(ApplicationRecorder):
    """What a database must offer: `eventsourcing`'s recorder, with names, syncs and restores.

    It opens and creates nothing until it is used. Every failure raises a StoreError or a Conflict.
    An event's position is its `rowid`. Positions have no gaps, and are in the order of commits.
    """

    location: Location
    watermark: Watermark | None = None
    _known = Mark(0, "")
    commits_at_once = False
    """Whether a commit can be made without waiting for anything."""

    @abstractmethod
    def commit(self, appends: Sequence[Append], wait: bool = True) -> None:
        """Write all or nothing, or raise Conflict, in one thread at a time.

        A sync also makes earlier commits durable. Without `wait` there is no sync, and the commit
        fails if the database is busy.
        """

    @abstractmethod
    def sync(self, own: bool = False) -> None:
        """Make every commit so far durable, before anything that cites one leaves the process.

        The watermark then moves to the log's head, or with `own` to this recorder's last commit,
        which saves a read.
        """

    @abstractmethod
    def scrub(self, tables: Sequence[str] = KEY_TABLES) -> None:
        """Remove from the database's files what has been deleted from these tables."""

    @abstractmethod
    def growth(self) -> AsyncIterator[None]:
        """Yields, for ever, whenever any process may have appended."""

    @abstractmethod
    def query(self, statement: str, *parameters: Any) -> list[Any]: ...

    @abstractmethod
    def transaction(self, *, write: bool) -> AbstractContextManager[Transaction]:
        """A transaction on one snapshot. With `write`, it blocks all appends and is synced."""

    @abstractmethod
    def access(self, *, write: bool) -> AbstractContextManager[None]:
        """Take the locks that any use of a connection from `engine` needs."""

    @abstractmethod
    def revision(self) -> str | None:
        """The revision of the store's schema, or None if there is no store yet."""

    @abstractmethod
    def prepare(self) -> None:
        """Create the store, or bring it to this release's schema."""

    @abstractmethod
    def exclusively(self) -> AbstractContextManager[None]:
        """Keep out other processes that set up the store or its key."""

    @abstractmethod
    def locks(self) -> Locks: ...

    @abstractmethod
    def engine(self, *, scratch: bool = False) -> Engine:
        """A SQLAlchemy engine for the read models. A `scratch` one has only temporary tables."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def origin(self) -> str | None:
        """The value of `store_origin` for a store that is live here. None on a replica."""

    @abstractmethod
    def watermark_file(self, home: Path) -> Path: ...

    @abstractmethod
    def check_unchanged(self) -> None:
        """Raise Superseded if the store was restored or replaced since `keep_watermark`."""

    @abstractmethod
    def is_open_elsewhere(self) -> bool:
        """Whether any other recorder, in any process, has the store open."""

    @abstractmethod
    def replace_with(self, backup: Path, folder: Path) -> Path | None:
        """Replace the store with a backup, or raise ConflictError if the store is in use.

        Gives the file, within `folder`, that keeps what was there. The recorder is then spent.
        """

    def insert_events(self, stored_events: Sequence[StoredEvent], **kwargs: Any) -> None:
        """Commit rows and sync, on the calling thread. An event loop uses `Writer.append`."""
        self.commit([Append(stored_events, sync=True)])

    def subscribe(self, gt: int | None = None, topics: Sequence[str] = ()) -> NoReturn:
        raise NotImplementedError("a subscription blocks a thread; await `growth` instead")

    def last_row(self, stream_id: str) -> StoredEvent | None:
        return next(iter(self.select_events(stream_id, desc=True, limit=1)), None)

    def notifications(
        self, after: int, limit: int = PAGE, until: int | None = None, topics: Sequence[str] = ()
    ) -> Sequence[Notification]:
        """Rows of all streams after a position, or only those of some `topics`."""
        return self.select_notifications(after + 1, limit, until, topics)

    def has_moved(self) -> bool:
        """Whether the store was restored, copied or failed over since it was last live."""
        origin = self.origin()
        return bool(origin) and self.query("SELECT origin FROM store_origin") != [(origin,)]

    def settle_here(self) -> None:
        """Record that the store is live where it is."""
        if origin := self.origin():
            with self.transaction(write=True) as transaction:
                transaction.execute("DELETE FROM store_origin")
                transaction.execute("INSERT INTO store_origin VALUES (?)", [origin])

    def keep_watermark(self, file: Path, generation: int) -> None:
        """From now on, note in the file how far the log is durable."""
        self.watermark = Watermark(file, generation, self.identity)
        self._known = self.head()

    def identity(self) -> str:
        """An id that this store shares only with its backups: a digest of its first stream's id.

        One that is empty has none, and nor has one that was begun anew in a lost one's place.
        """
        first = self.query("SELECT originator_id, topic FROM stored_events ORDER BY rowid LIMIT 2")
        if not first or first[-1][1] == StoreRewound.topic:
            return ""
        return digest(str(first[0][0]))[:16]

    def head(self) -> Mark:
        return _mark(self.query(f"{_MARKS} ORDER BY rowid DESC LIMIT 1"))

    def has(self, mark: Mark) -> bool:
        return _mark(self.query(f"{_MARKS} WHERE rowid = ?", mark.position)) == mark

    def position(self) -> int:
        return self.max_notification_id() or 0

    def latest(
        self, stream_id: str, topics: Sequence[str], before: int | None = None
    ) -> tuple[int, str] | None:
        """The version and topic of a stream's latest event with one of these topics."""
        found = self.query(
            "SELECT originator_version, topic FROM stored_events WHERE originator_id = ? AND topic "
            f"IN ({', '.join('?' * len(topics))}) AND originator_version < ? "
            "ORDER BY 1 DESC LIMIT 1",
            stream_id,
            *topics,
            before or ENDLESS,
        )
        return (int(found[0][0]), str(found[0][1])) if found else None

    def latest_topic(self, stream_id: str, *topics: str) -> str | None:
        return found[1] if (found := self.latest(stream_id, topics)) else None

    def latest_seq(self, stream_id: str, topic: str, before: int | None) -> int | None:
        return found[0] if (found := self.latest(stream_id, [topic], before)) else None

    def count(self, stream_id: str, topic: str, until: int) -> int:
        """How often a stream has had a topic, up to a version."""
        where = "originator_id = ? AND topic = ? AND originator_version <= ?"
        found = self.query(
            f"SELECT count(*) FROM stored_events WHERE {where}", stream_id, topic, until
        )
        return int(found[0][0])

    def changes(self, after: int) -> list[tuple[int, str, str]]:
        """The position, stream and topic of each row after a position."""
        columns = "rowid, originator_id, topic"
        return self.query(f"SELECT {columns} FROM stored_events WHERE rowid > ? ORDER BY 1", after)

    def position_of(self, stream_id: str, seq: int) -> int:
        found = "SELECT rowid FROM stored_events WHERE originator_id = ? AND originator_version = ?"
        return int(self.query(found, stream_id, seq)[0][0])

    def name_of(self, stream_id: str) -> StreamRef | None:
        return next(iter(self.names("stream_id = ?", stream_id)), None)

    def names(self, condition: str, *parameters: Any) -> list[StreamRef]:
        chosen = f"SELECT stream_id, kind, name, wrapped_key FROM streams WHERE {condition}"
        return [StreamRef(*row) for row in self.query(chosen, *parameters)]


def _mark(rows: list[Any]) -> Mark:
    position, link = rows[0] if rows else (0, b"")
    return Mark(position, link.hex() if isinstance(link, bytes) else "")
