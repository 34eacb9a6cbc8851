"""Checking a backup before it is restored. `transfer` writes backups."""

import shutil
import sqlite3
import struct
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from eventsourcing.persistence import StoredEvent

from legate.domain.agent.aggregate import AgentDeleted, AgentStarted, AgentStopped
from legate.domain.api_tokens import PrincipalRevoked
from legate.domain.change_plan.actions import ActionRemoved
from legate.domain.change_plan.resources import ResourceRemoved
from legate.domain.errors import ConfigurationError, ConflictError, IntegrityError, StoreError
from legate.domain.events import TOMBSTONES
from legate.domain.schedules import ScheduleRemoved
from legate.domain.subscriptions import SubscriptionRemoved
from legate.store.bootstrap import known_revision, read_secret
from legate.store.keys import MasterKey, old_key_files
from legate.store.log import Log
from legate.store.recorder import Recorder
from legate.store.sqlite.recorder import SqliteRecorder
from legate.store.transfer import finish_backup
from legate.store.verify import Checker
from legate.store.watermark import read_lines

_MAGIC = b"SQLite format 3\0"
_HEADER = struct.Struct(">16sH10xI")  # the magic, the size of a page, how many there are
_DRAFTS = ".legate-restoring-"
_HAS_WORK = "SELECT 1 FROM streams WHERE kind NOT IN ('actor', 'store') LIMIT 1"
_ERASED = f"SELECT originator_id FROM stored_events WHERE topic IN {tuple(TOMBSTONES)}"
_REMOVALS = (
    PrincipalRevoked,
    SubscriptionRemoved,
    ScheduleRemoved,
    ResourceRemoved,
    ActionRemoved,
    AgentDeleted,
)
_TOPICS = tuple(each.topic for each in (*_REMOVALS, AgentStopped, AgentStarted))
_LATEST = (
    "SELECT originator_id, topic, max(originator_version) FROM stored_events "
    f"WHERE topic IN {_TOPICS} GROUP BY originator_id, topic"
)


class Revocations(NamedTuple):
    """What a store shows without its key of all that was erased, removed or stopped."""

    erased: list[str]
    """The ids of the erased streams."""
    latest: dict[tuple[str, str], int]
    """By stream id and topic, the seq of the last removal, stop or start."""
    auth: list[StoredEvent]
    """The sealed events of its credentials, schemes and mappings."""


class Checked(NamedTuple):
    """What the check of a backup found.

    `revocations` are the present store's, or None if it cannot say.
    """

    events: int
    present_events: int
    revocations: Revocations | None


class _Present(NamedTuple):
    """What can still be read of the store that is to be replaced."""

    identity: str = ""
    events: int = 0
    revocations: Revocations | None = None


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """A temporary path for the copy of a backup that is being restored."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_DRAFTS, dir=folder) as scratch:
        yield Path(scratch, "backup.db")


def remove_drafts(folder: Path) -> None:
    """Delete the copies that killed restores left. None can run while the store is open."""
    for draft in folder.glob(f"{_DRAFTS}*"):
        shutil.rmtree(draft, ignore_errors=True)


def check_backup(
    file: Path, draft: Path, present: Recorder, secret: str | None, key_file: Path
) -> Checked:
    """Copy a backup to `draft`, and raise unless that can take the present store's place."""
    with _blaming(file, draft):
        _copy_whole(file, draft)
        with closing(SqliteRecorder(draft)) as backup:
            if not known_revision(backup, f"the backup {file}"):
                raise ConfigurationError(f"{file} is a SQLite database, but no backup of a store")
            if (faults := backup.query("PRAGMA quick_check(1)")) != [("ok",)]:
                raise IntegrityError(f"{file} is damaged: {faults[0][0].splitlines()[-1]}")
            identity = backup.identity()
    there, watermark = _look_at(present), present.watermark_file(key_file.parent)
    known = {there.identity} if there.events else {each.identity for each in read_lines(watermark)}
    if identity and known and not known & {identity, ""}:
        raise ConflictError(
            f"{file} is a backup of another store than {present.location}; to use it, point "
            "LEGATE_DATABASE_URL at a new place"
        )
    with _blaming(file, draft), closing(_open(file, draft, secret, key_file)) as log:
        found = Checker(log.recorder, log.key).run({})
        if found.problems:
            first = found.problems[0]
            raise IntegrityError(
                f"{file} does not verify: "
                f"{first.kind} {first.name}, event {first.seq}: {first.reason}"
            )
    return Checked(found.events, there.events, there.revocations)


@contextmanager
def amending(file: Path, draft: Path, secret: str | None, key_file: Path) -> Iterator[Log]:
    """Open a checked draft for its last changes, and then make it ready to be put in place."""
    with _blaming(file, draft), closing(_open(file, draft, secret, key_file)) as log:
        yield log
    finish_backup(draft)


def _copy_whole(file: Path, draft: Path) -> None:
    """Copy a backup and any write-ahead log beside it, after checking its header and size."""
    try:
        with file.open("rb") as opened:
            start = opened.read(_HEADER.size)
        if not _MAGIC.startswith(start[: len(_MAGIC)]):
            raise ConfigurationError(f"{file} is no backup: it is not a SQLite file")
        _, page, pages = _HEADER.unpack(start.ljust(_HEADER.size, b"\xff"))
        size, whole = file.stat().st_size, pages * (65536 if page == 1 else page)
        if size < whole:
            of = f" of {whole:,}" if len(start) == _HEADER.size else ""
            raise IntegrityError(f"{file} is cut off: it has {size:,}{of} bytes")
        draft.touch(0o600)
        shutil.copyfile(file, draft)
        if Path(f"{file}-wal").exists():
            shutil.copyfile(f"{file}-wal", f"{draft}-wal")
    except OSError as error:
        raise ConfigurationError(f"{file} cannot be restored: {error.strerror}") from None


def _look_at(present: Recorder) -> _Present:
    """Read what can be read of the present store. A damaged SQLite file is not an error."""
    found = _Present()
    try:
        if present.revision() and present.query(_HAS_WORK):
            found = _Present(present.identity(), present.position())
            if found.identity:
                found = found._replace(revocations=_revocations_in(present))
    except StoreError:
        if not isinstance(present, SqliteRecorder):
            raise
    return found


def _revocations_in(store: Recorder) -> Revocations:
    auth = store.names("kind = ?", "auth")
    return Revocations(
        erased=[stream_id for (stream_id,) in store.query(_ERASED)],
        latest={(stream_id, topic): seq for stream_id, topic, seq in store.query(_LATEST)},
        auth=[row for name in auth for row in store.select_events(name.stream_id)],
    )


def _open(file: Path, draft: Path, secret: str | None, key_file: Path) -> Log:
    given = secret or read_secret(key_file)
    try:
        return Log(SqliteRecorder(draft), given, key_file)
    except ConfigurationError:
        raise ConfigurationError(
            f"the master key in {'LEGATE_MASTER_KEY' if secret else key_file} does not open "
            f"{file}; {_key_cure(draft, key_file)}"
        ) from None


def _key_cure(draft: Path, key_file: Path) -> str:
    """Say how to restore a backup that needs another key, and which file has that, if any."""
    with closing(SqliteRecorder(draft)) as backup:
        checks = backup.query("SELECT salt, key_check FROM master_key")
    key = "the key that the store had when the backup was made"
    for file in (*old_key_files(key_file), key_file):
        with suppress(ConfigurationError, StoreError):
            if any(MasterKey(read_secret(file), salt).check == check for salt, check in checks):
                key = f"what {file} holds"
    return (
        f"restore it with LEGATE_MASTER_KEY set to {key}, and then run `legate db rotate-key` "
        "with the present key as LEGATE_NEW_MASTER_KEY"
    )


@contextmanager
def _blaming(file: Path, draft: Path) -> Iterator[None]:
    """Make errors name the file that the user gave, rather than our copy of it."""
    try:
        yield
    except StoreError as error:
        if not isinstance(error.__cause__, sqlite3.Error | OSError):
            raise
        raise StoreError(f"the backup {file} failed: {error.__cause__}") from None
