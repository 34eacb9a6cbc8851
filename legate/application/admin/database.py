"""Administer the store: its schema, backups, copies, master key and read models."""

import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal

from legate.application.admin.audit import Audit
from legate.application.admin.revocations import carry_over
from legate.application.arguments import type_checked
from legate.application.context import AppContext
from legate.application.rewinds import check_for_rewind, record_restore
from legate.application.sessions.erasure import purge
from legate.application.settings import Settings
from legate.application.sync import run_blocking, threaded
from legate.domain.credentials import MasterKeyRotated
from legate.domain.errors import ConfigurationError, ConflictError
from legate.domain.values import Frozen, canonical
from legate.domain.verification import Verification
from legate.formatting.text import is_content
from legate.migrations import REVISIONS
from legate.projections.records import ProjectionStatus
from legate.store import backups
from legate.store.bootstrap import recorder_at, require_store, revision
from legate.store.key_rotation import rotate
from legate.store.keys import old_key_files
from legate.store.locations import location_of
from legate.store.log import Log
from legate.store.sqlite.guard import SIDE_FILES
from legate.store.transfer import copy_rows, write_backup

_MIN_KEY_CHARS = 16


class StoreStatus(Frozen):
    """Where the store is, its schema's `revision`, and the `latest` that this release knows."""

    path: str
    state: Literal["missing", "behind", "current"]
    revision: str | None
    latest: str


class Copy(Frozen):
    """A copy of the store. `left_behind` counts the events that the source has gained since."""

    to: str
    verification: Verification
    left_behind: int


class Restore(Frozen):
    """What putting a backup in place did."""

    events: int
    """How many events the backup has."""
    lost: int
    """How many events the store had acknowledged since, as far as this machine knows."""
    held: int
    """How many runs and queued messages wait in the inbox, as they were unfinished."""
    erased_since: list[str] | None
    """The sessions that were erased since, and now again. None if the store that knew is gone."""
    revoked_since: list[str] | None
    """The API tokens that were revoked since, and now again. None as above."""
    removed_since: list[str] | None
    """What else was removed since, and now again, such as `subscription crm`. None as above."""
    stopped_since: list[str] | None
    """The agents that were stopped since, and now again. None as above."""
    emptied_credentials: list[str]
    """The credentials that were rotated or deleted since, and so have no values."""
    replaced: str | None
    """Where the store that was there before is kept."""


@type_checked
class Database:
    """Administration of the store."""

    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx

    def status(self) -> StoreStatus:
        """Say where the store is, and its schema, without creating or changing it."""
        path, latest = self._ctx.settings.database, REVISIONS[-1]
        found = revision(path)
        return StoreStatus(
            path=str(path),
            state="current" if found == latest else "behind" if found else "missing",
            revision=found,
            latest=latest,
        )

    def upgrade(self) -> StoreStatus:
        """Create the store, or bring it to this release's schema."""
        self._ctx.log  # noqa: B018  Opening the store is what creates and upgrades it.
        return self.status()

    def backup(self, file: str | os.PathLike[str]) -> int:
        """Copy the live store to one SQLite file, which appears whole or not at all.

        Returns its size. When the file is opened as a store, its unfinished runs wait for a person.
        """
        settings, target = self._ctx.settings, Path(file).resolve()
        require_store(settings.database)
        protect_store(settings, target)
        return write_backup(self._ctx.log.recorder, target)

    def restore(self, file: str | os.PathLike[str], *, reason: str = "") -> Restore:
        """Put a backup in the store's place, and hold whatever was unfinished in it.

        No process may have the store open, this one included. The loss of the later events is
        recorded as accepted, with the `reason`. What was erased or removed since stays so.
        """
        ctx, settings, store = self._ctx, self._ctx.settings, self._ctx.settings.database
        if is_content(file):
            raise ConfigurationError("give a backup's path, not its text")
        protect_store(settings, Path(file), "give a file that `legate db backup` wrote")
        reason = canonical(reason or f"restored from {file}", "the reason", ctx.masker())
        folder = settings.store_folder
        with backups.draft_in(folder) as draft, closing(recorder_at(store)) as present:
            key = settings.master_key, settings.key_file
            found = backups.check_backup(Path(file), draft, present, *key)
            with backups.amending(Path(file), draft, *key) as backup:
                since = found.revocations
                carried = run_blocking(carry_over(backup, since)) if since else None
            replaced = present.replace_with(draft, folder)
        with closing(Log(recorder_at(store), settings.master_key, settings.key_file)) as log:
            check_for_rewind(log, settings.home)
            lost = run_blocking(record_restore(log, reason, found.events, found.present_events))
            backups.remove_drafts(folder)
        if carried and carried.has_erased:
            purge(ctx, warn=False)
        credentials = ctx.keyring.registry().credentials
        return Restore(
            events=found.events,
            lost=lost,
            held=sum(
                each.kind == "restored" for each in ctx.queries.pending(None, None, None, None)
            ),
            erased_since=carried.sessions if carried else None,
            revoked_since=carried.tokens if carried else None,
            removed_since=carried.removed if carried else None,
            stopped_since=carried.stopped_agents if carried else None,
            emptied_credentials=sorted(
                name for name, each in credentials.items() if not ctx.keyring.values(each)
            ),
            replaced=str(replaced) if replaced else None,
        )

    def copy(self, url: str) -> Copy:
        """Copy the live store to a database that has no events, and verify it there.

        If another process has the store open, its runs may go on, so those of the copy are held.
        """
        settings = self._ctx.settings
        require_store(settings.database)
        target, log = location_of(url.strip(), Path.cwd()), self._ctx.log
        with closing(recorder_at(target)) as recorder:
            copied = copy_rows(log.recorder, recorder, moving=not log.recorder.is_open_elsewhere())
        there = replace(settings, database=target, master_key=log.secret)
        with closing(AppContext(there, autoload=False)) as copy:
            found = Audit(copy).verify()
            return Copy(to=str(target), verification=found, left_behind=log.position() - copied)

    def rotate_key(self, new: str | None = None) -> int:
        """Replace the master key, by default with a new key file. Returns the number of streams.

        Every application that has the store open, this one included, must open it again.
        A key file that is replaced is kept, as the last of `old_keys`.
        """
        settings = self._ctx.settings
        require_store(settings.database)
        if settings.master_key and not new:
            raise ConfigurationError(
                "the key comes from LEGATE_MASTER_KEY, so put the new one in LEGATE_NEW_MASTER_KEY"
            )
        if new and (len(new) < _MIN_KEY_CHARS or new == self._ctx.log.secret):
            raise ConfigurationError(
                f"the new key must be another, of {_MIN_KEY_CHARS} characters or more"
            )
        streams = rotate(self._ctx.log, new, settings.key_file)
        with closing(AppContext(replace(settings, master_key=new), autoload=False)) as after:
            actor_id = run_blocking(after.actor_id())
            run_blocking(after.keyring.change(lambda _: [MasterKeyRotated()], actor_id))
            after.log.recorder.scrub()  # Its free pages still hold keys that the old one opens.
        return streams

    def old_keys(self) -> list[str]:
        """List the files of the master keys that rotations have replaced, the oldest first."""
        return [str(file) for file in old_key_files(self._ctx.settings.key_file)]

    def projection_status(self) -> ProjectionStatus:
        """Say how far the read models have come, without catching them up."""
        return self._ctx.projector.status()

    def rebuild_projections(self) -> ProjectionStatus:
        """Drop the read models and rebuild them from the log."""
        self._ctx.projector.rebuild()
        return self.projection_status()

    status_async = threaded(status)
    upgrade_async = threaded(upgrade)
    backup_async = threaded(backup)
    restore_async = threaded(restore)
    copy_async = threaded(copy)
    rotate_key_async = threaded(rotate_key)
    old_keys_async = threaded(old_keys)
    projection_status_async = threaded(projection_status)
    rebuild_projections_async = threaded(rebuild_projections)


def protect_store(settings: Settings, target: Path, cure: str = "write to another file") -> None:
    """Refuse the store's files and its key, under any name, even before they exist."""
    store = settings.database
    places = (store, store.resolve()) if isinstance(store, Path) else ()
    files = [Path(f"{place}{suffix}") for place in places for suffix in ("", "-locks", *SIDE_FILES)]
    files += settings.store_folder.glob("watermark-*")
    keys = settings.key_file, *old_key_files(settings.key_file)
    for file in (*files, *keys):
        linked = target.exists() and file.exists() and target.samefile(file)
        if linked or os.path.realpath(target) == os.path.realpath(file):
            what = "master key" if file in keys else "own file"
            raise ConflictError(f"{target} is the store's {what}; {cure}")
