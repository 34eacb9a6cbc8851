"""The tables of the log, whichever database holds them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from eventsourcing.persistence import Notification, StoredEvent

from legate.domain.errors import ConflictError, StoreError
from legate.store.locations import Location
from legate.store.locks import Locks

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
    "resource",
    "resource_type",
    "invariant",
    "action",
    "plan",
    "skill",
    "knowledge",
]
PAGE = 500
ENDLESS = 2**63 - 1


class Conflict(ConflictError):
    """A version or a name is taken."""

    def __init__(self, why: str = "another command made a change at the same moment; try again"):
        super().__init__(why)


class StaleKey(StoreError):
    def __init__(self) -> None:
        super().__init__("the store's master key has been rotated; start again with the new one")


class Name(NamedTuple):
    """A row of the erasable table `streams`."""

    stream_id: str
    kind: Kind
    name: str
    wrapped_key: bytes


class Append(NamedTuple):
    """Rows, of any number of streams, that commit together with new and forgotten names.

    `key_check` is that of the master key which wrapped the new names' keys.
    """

    events: Sequence[StoredEvent]
    sync: bool
    names: Sequence[Name] = ()
    forget: Sequence[str] = ()
    key_check: bytes = b""


class Transaction(Protocol):
    """Statements mark their parameters with `?`."""

    def execute(self, statement: str, parameters: Sequence[Any] = ..., /) -> Iterable[Any]: ...

    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> object: ...


class Recorder(ABC):
    """It opens and makes nothing until it is used. Whatever fails raises a StoreError.

    An event's position is its `rowid`. Positions have no gaps, and are in the order of commits.
    """

    location: Location

    @abstractmethod
    def commit(self, appends: Sequence[Append]) -> None:
        """Write all or nothing, or raise Conflict, in one thread at a time.

        A sync also makes earlier commits durable.
        """

    @abstractmethod
    def impatient(self) -> Recorder | None:
        """One whose commit never syncs, and fails rather than wait, if any can."""

    @abstractmethod
    def sync(self) -> None:
        """Make every commit so far durable, before anything that cites one leaves the process."""

    @abstractmethod
    def scrub(self) -> None:
        """Remove what has been deleted from the database's files, as far as it allows."""

    @abstractmethod
    def rows(self, stream_id: str, after: int, limit: int) -> Sequence[StoredEvent]: ...

    @abstractmethod
    def last_row(self, stream_id: str) -> StoredEvent | None: ...

    @abstractmethod
    def notifications(
        self, after: int, limit: int = PAGE, until: int | None = None, topics: Sequence[str] = ()
    ) -> Sequence[Notification]:
        """Rows of all streams after a position, or those of some `topics`."""

    @abstractmethod
    def growth(self) -> AsyncIterator[None]:
        """Yields, for ever, whenever any process may have appended."""

    @abstractmethod
    def query(self, statement: str, *parameters: Any) -> list[Any]: ...

    @abstractmethod
    def transaction(self, *, write: bool) -> AbstractContextManager[Transaction]:
        """It sees one moment. One that may `write` keeps all appends out, and is synced."""

    @abstractmethod
    def revision(self) -> str | None:
        """The schema's, or None if there is no store yet."""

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
        """For the read models. What is made in a `scratch` one goes with its connection."""

    @abstractmethod
    def close(self) -> None: ...

    def position(self) -> int:
        return int(self.query("SELECT coalesce(max(rowid), 0) FROM stored_events")[0][0])

    def latest(
        self, stream_id: str, topics: Sequence[str], before: int | None = None
    ) -> tuple[int, str] | None:
        """Where a stream has last had one of these, and which."""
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

    def name_of(self, stream_id: str) -> Name | None:
        return next(iter(self.names("stream_id = ?", stream_id)), None)

    def names(self, condition: str, *parameters: Any) -> list[Name]:
        chosen = f"SELECT stream_id, kind, name, wrapped_key FROM streams WHERE {condition}"
        return [Name(*row) for row in self.query(chosen, *parameters)]
