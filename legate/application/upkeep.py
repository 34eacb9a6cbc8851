"""Tending the store: its schema, backups and copies."""

import os
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal

from legate.application.app import Legate, core_of
from legate.application.audit import Audit
from legate.application.core import Core
from legate.application.settings import Settings
from legate.domain.errors import ConflictError
from legate.domain.values import Frozen
from legate.migrations import REVISIONS
from legate.store.copying import copy_rows
from legate.store.locations import location_of
from legate.store.opening import recorder_at, require_store, revision
from legate.store.sqlite import SqliteRecorder
from legate.store.verify import Verification

_STORE_SUFFIXES = ("", "-wal", "-shm", "-journal", "-locks")


class StoreStatus(Frozen):
    """`revision` is the store's schema, and `latest` the newest that this release knows."""

    path: str
    state: Literal["missing", "behind", "current"]
    revision: str | None
    latest: str


class Copy(Frozen):
    """`left_behind` counts the events that the source has gained since."""

    to: str
    verification: Verification
    left_behind: int


def store_status(app: Legate) -> StoreStatus:
    """Creates and changes nothing. A store from a newer release is a StoreError."""
    path, latest = core_of(app).settings.database, REVISIONS[-1]
    found = revision(path)
    return StoreStatus(
        path=str(path),
        state="current" if found == latest else "behind" if found else "missing",
        revision=found,
        latest=latest,
    )


def upgrade_store(app: Legate) -> StoreStatus:
    core_of(app).log  # noqa: B018  Opening the store is what creates and upgrades it.
    return store_status(app)


def protect_store(settings: Settings, target: Path) -> None:
    """Refuse to write over the store's files or its key, under any name, even before they exist."""
    store = settings.database
    places = (store, store.resolve()) if isinstance(store, Path) else ()
    files = [Path(f"{place}{suffix}") for place in places for suffix in _STORE_SUFFIXES]
    for file in (*files, settings.key_file):
        linked = target.exists() and file.exists() and target.samefile(file)
        if linked or os.path.realpath(target) == os.path.realpath(file):
            what = "master key" if file == settings.key_file else "own file"
            raise ConflictError(f"{target} is the store's {what}; write to another file")


def back_up(app: Legate, target: Path) -> int:
    """Copy the live store to one SQLite file, which appears whole or not at all. Gives its size."""
    require_store(core_of(app).settings.database)
    protect_store(core_of(app).settings, target)
    log = core_of(app).log
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, "backup")
        draft.touch(0o600)
        if isinstance(log.recorder, SqliteRecorder):
            log.recorder.backup(draft)
        else:
            with closing(SqliteRecorder(draft)) as copy:
                copy_rows(log.recorder, copy)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        return draft.replace(target).stat().st_size


def copy_store(app: Legate, url: str) -> Copy:
    """Copy the live store to a database that has no events, and verify it there."""
    core, settings = core_of(app), core_of(app).settings
    require_store(settings.database)
    target = location_of(url.strip(), Path.cwd())
    with closing(recorder_at(target)) as recorder:
        copy_rows(core.log.recorder, recorder)
    there = Core(replace(settings, database=target, master_key=core.log.secret), autoload=False)
    try:
        found = Audit(there).verify()
        left = core.log.position() - there.log.position()
        return Copy(to=str(target), verification=found, left_behind=left)
    finally:
        there.close()
