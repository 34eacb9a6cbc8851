"""A directory or a single file of this machine, with its permissions and links."""

import os
import shutil
import stat
import subprocess
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from legate.domain.errors import ConfigurationError, ConflictError
from legate.plans.sandboxes import trees
from legate.plans.sandboxes.base import existing, some
from legate.plans.sandboxes.disk import SPARE, remove, sync_folder
from legate.plans.sandboxes.files import format1, layouts, open_files
from legate.plans.sandboxes.files.attributes import Attributes, can_recreate, would_be_lost
from legate.plans.sandboxes.files.swap import swap
from legate.plans.sandboxes.folder_copy import FolderCopy
from legate.plans.sandboxes.trees import LINK, Changes, Entry, Tree, folders_of


class Directory(FolderCopy):
    @classmethod
    def locate(cls, location: str) -> str:
        return str(existing(location, "a folder", Path.is_dir))

    @property
    def stands_for(self) -> Path | None:
        return self.root

    def listing(self) -> Mapping[str, int]:
        names = trees.walk(self.root, lambda path: self._skips(path.relative_to(self.root)))
        sizes = {}
        for name in islice(names, self.fields["max_files"] + 1):
            with suppress(FileNotFoundError):
                sizes[name] = (self.root / name).lstat().st_size
        return sizes

    def open(self) -> None:
        try:
            super().open()
        except PermissionError as error:
            raise ConfigurationError(
                f"{error.filename} may not be read; leave it out with the field `ignore`"
            ) from None

    def rollback(self, *, dry_run: bool) -> None:
        if edited := [*self._other_modes(self._modes_applied()), *self._altered_and_going()]:
            raise self._edited_since(edited)
        super().rollback(dry_run=dry_run)

    def _skips(self, relative: Path) -> bool:
        return super()._skips(relative) or self.root / relative in self._around.private

    def _real(self, names: Iterable[str], digest: Callable[[Path], str]) -> Tree:
        own = open_files.open_here()

        def read(path: Path) -> str:
            if open_files.inode_of(path) not in own:
                return digest(path)
            # Closing the file in this process would drop the locks that it holds, as SQLite's.
            with self._scratch() as copy:
                if subprocess.run(["cp", path, copy], capture_output=True).returncode:
                    raise ConflictError(f"{path} is open in this process, and could not be copied")
                return digest(copy)

        entries = ((name, trees.entry_at(self.root, name, read)) for name in names)
        return {name: entry for name, entry in entries if entry}

    def _in_the_way(self, name: str, changes: Changes) -> list[str]:
        if obstacle := trees.obstacle(self.root, name):
            return [] if obstacle in changes else [obstacle]
        folder = self.root / name
        inside = trees.walk(folder, lambda _: False) if folder.is_dir() else ()
        others = [path for each in inside if (path := f"{name}/{each}") not in changes]
        made = self._made_folders() if folder.is_dir() else ()
        return others + [n for n in made if Path(n).is_relative_to(name) and self._is_altered(n)]

    def _check_writable(self, changes: Changes, back: bool) -> None:
        if not self.root.is_dir():
            raise ConflictError(f"{self.root} is missing")
        open_files.check_unused(self.root, changes, self.work)
        if back:
            self._check_attributes((name for name in changes if changes[name][0]), back)
            return
        folders, origins = self._folder_changes(), self._folder_origins()
        self._check_folders(folders, origins)
        removed = (name for name in self._folders_around(changes) if self._goes(name))
        names = dict.fromkeys((*changes, *removed, *origins.values()))
        present = [name for name in names if os.path.lexists(self.root / name)]
        self._check_attributes(present, back)
        if lost := [name for name in present if not can_recreate(self.root / name)]:
            raise ConflictError(
                f"this user could not give {some(lost)} the same owner and group again; "
                "apply the plan as the owner, or as root"
            )

    def _check_attributes(self, names: Iterable[str], back: bool) -> None:
        """The apply itself may have given a file the ACL that its folder hands down."""
        present = (name for name in names if os.path.lexists(self.root / name))
        if lost := [n for n in present if would_be_lost(self.root / n, inherited=not back)]:
            raise ConflictError(
                f"{some(lost)} would lose an ACL or extended attributes, which cannot be kept on "
                "macOS; see them with `ls -lde@`, and remove them with `chmod -N` and `xattr -c`"
            )

    def _check_folders(self, folders: layouts.Changes, origins: Mapping[str, str]) -> None:
        if edited := self._other_modes(_of_modes(folders)):
            raise self._moved(f"the mode of {some(edited)} changed")
        made = {name: new for name, (old, new) in folders.items() if old is None}
        taken = [
            name
            for name, mode in layouts.modes(self.root, () if self._has_begun else made).items()
            if name in origins or not (mode == made[name] or self._is_usual(made[name]))
        ]
        if taken:
            raise ConflictError(
                f"the plan makes the folder {some(taken)}, which {self.name} has already; "
                f"remove it if it is empty, or `legate plan rebase {self._around.plan}`"
            )

    def _has_later_properties(self, name: str, entry: Entry, origin: str) -> bool:
        try:
            now = Attributes.of(self.root / name)
        except FileNotFoundError:
            return False
        if not (given := self._before["files"].get(origin)):
            return bool(now.without_acl().extended)  # A new file inherits an owner and an ACL.
        if given.mode != now.mode:  # The plan's own change of the mode rewrites the ACL.
            given, now = given.without_acl()._replace(mode=now.mode), now.without_acl()
        return now != given

    def _made_folders(self) -> list[str]:
        return [name for name, before in self._before["folders"].items() if not before]

    def _is_altered(self, name: str) -> bool:
        """True if a folder that the apply made has other attributes now."""
        if not self._is_folder(name):
            return False
        if would_be_lost(self.root / name, inherited=False):
            return True
        now = Attributes.of(self.root / name)
        if given := self._given.get(name):
            return now != given
        # The apply was killed before it noted them, or is older than such notes.
        sources = filter(None, self._before["folders"].values())
        own = now.without_acl().extended
        return bool(own) and all(own != each.without_acl().extended for each in sources)

    def _altered_and_going(self) -> list[str]:
        """Return the altered folders that hold no other's file, so that a rollback removes them."""
        applied = self._applied()
        return [
            name
            for name in filter(self._is_altered, self._made_folders())
            if all(f"{name}/{n}" in applied for n in trees.walk(self.root / name, lambda _: False))
        ]

    def _lost(self) -> list[str]:
        return [f"others have changed the folder {name}" for name in self._altered_and_going()]

    def _prepare(self, changes: Changes) -> None:
        files = {n: Attributes.of(self.root / n) for n, (old, _) in changes.items() if old}
        folders = {
            name: Attributes.of(self.root / name) if self._is_folder(name) else None
            for name in (*self._folders_around(changes), *self._folder_origins().values())
        }
        self.remember("modes", _of_modes(self._folder_changes()))
        self._keep_attributes(files, folders)

    def _forget(self) -> None:
        super()._forget()
        self.remember("modes", {})
        self._keep_attributes({}, {})
        self._keep_given({})

    def _keep_given(self, given: Mapping[str, Attributes]) -> None:
        self.remember("given", given)
        vars(self).pop("_given", None)

    def _keep_attributes(
        self, files: Mapping[str, Attributes], folders: Mapping[str, Attributes | None]
    ) -> None:
        self.remember("attributes", {"files": files, "folders": folders})
        vars(self).pop("_before", None)

    def _arrange(self, names: Iterable[str], back: bool) -> None:
        """Remove and make folders, as the plan has them or, if `back`, as they were before it."""
        folders = self._before["folders"]
        for name in sorted({".", *folders}, reverse=True):
            if not self._is_folder(name):
                continue
            with suppress(OSError):  # It stays if it holds something that is not the plan's.
                remove(self.root / name / self._spare)
                if name not in folders:
                    continue
                if not (folders[name] or self._is_altered(name)) if back else self._goes(name):
                    (self.root / name).rmdir()
        if back:
            self._make_old_folders()
        else:
            self._make_new_folders(names)
        modes = self._modes_applied()
        for name, mode in layouts.modes(self.root, modes).items():
            old, new = reversed(modes[name]) if back else modes[name]
            if mode == old and new is not None:
                (self.root / name).chmod(new)

    def _make_old_folders(self) -> None:
        for name, attributes in sorted(self._before["folders"].items()):
            if attributes and self._is_free(name):
                self._make_folder(name, attributes)

    def _make_new_folders(self, files: Iterable[str]) -> None:
        made = [name for name, (old, _) in self._folder_changes().items() if old is None]
        names = sorted({*made, *folders_of([*made, *files])})
        origins, given = self._folder_origins(), dict(self._given)
        for name, mode in layouts.modes(self.work, names).items():
            if self._is_free(name):
                moved = self._before["folders"].get(origins.get(name, ""))
                given[name] = self._make_folder(name, (moved or Attributes(0))._replace(mode=mode))
        self._keep_given(given)

    def _make_folder(self, name: str, attributes: Attributes) -> Attributes:
        """Make a folder, and return its attributes, with those that it has inherited."""
        (spare := (self.root / name).with_name(self._spare)).mkdir()
        if attributes.extended is None:  # It inherits from its parent, as after `mkdir`.
            inherited = spare.stat().st_mode & stat.S_ISGID
            attributes = attributes._replace(mode=attributes.mode | inherited)
        attributes.give_to(spare)
        given = Attributes.of(spare)
        spare.rename(self.root / name)
        return given

    def _replace(self, name: str, old: Entry | None, new: Entry | None, origin: str) -> bool:
        path = self.root / name
        if trees.obstacle(self.root, name) not in ("", name):
            return False
        if not old:
            path.parent.mkdir(parents=True, exist_ok=True)
            trees.remove_empty(path)
        remove(spare := path.with_name(self._spare))
        try:
            if new:
                is_edit = old and LINK not in (old.mode, new.mode)
                kept = self._before["files"].get(origin or ("" if is_edit else name))
                self._stage(spare, new, kept or (Attributes.of(path) if is_edit else None))
            is_written = swap(path, old, spare)
            sync_folder(path.parent)  # Or a power cut could lose a write that the journal has.
            return is_written
        except FileNotFoundError:
            if old and not os.path.lexists(path):
                return False
            raise
        finally:
            remove(spare)

    def _stage(self, spare: Path, entry: Entry, attributes: Attributes | None) -> None:
        if entry.mode == LINK:
            spare.symlink_to(entry.content)
        else:
            spare.touch(0o600, exist_ok=False)
            with self._blobs[entry.content].open("rb") as source, spare.open("wb") as file:
                shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
        (attributes or Attributes(0))._replace(mode=entry.mode).give_to(spare)

    @property
    def _spare(self) -> str:
        """The name of a file that is being written. Another plan may write in the same folder."""
        return f"{SPARE}-{self._around.plan}"

    @cached_property
    def _before(self) -> dict[str, dict[str, Attributes | None]]:
        """The attributes of "files" and "folders" before the apply. A new folder has None."""
        kept = self.recall("attributes") or {"files": {}, "folders": format1.folders(self)}
        return {
            kind: {name: each and Attributes(*each) for name, each in found.items()}
            for kind, found in kept.items()
        }

    @cached_property
    def _given(self) -> dict[str, Attributes]:
        """The attributes of each folder that the apply made, as it made it."""
        return {name: Attributes(*each) for name, each in (self.recall("given") or {}).items()}

    def _modes_applied(self) -> layouts.Changes:
        return self.recall("modes") or {}

    def _other_modes(self, modes: layouts.Changes) -> list[str]:
        """Return the real folders that have neither their old mode nor their new one."""
        real = layouts.modes(self.root, modes)
        return [name for name in modes if real.get(name) not in modes[name]]

    def _folders_around(self, changes: Changes) -> list[str]:
        """Return the changed folders, those above a change, and those that a file is to replace."""
        folders = self._folder_changes()
        replaced = (self.root / name for name in changes if self._is_folder(name))
        inside = (Path(folder) for path in replaced for folder, _, _ in os.walk(path))
        around = [*folders, *folders_of([*changes, *folders])]
        return [*around, *(str(path.relative_to(self.root)) for path in inside)]

    def _is_free(self, name: str) -> bool:
        return not (os.path.lexists(self.root / name) or trees.obstacle(self.root, name))


class File(Directory):
    """A single file. Its sandbox is a folder, in which any other files are scratch."""

    @classmethod
    def locate(cls, location: str) -> str:
        return str(existing(location, "a file", Path.is_file))

    @property
    def root(self) -> Path:
        return Path(self.location).parent

    @property
    def stands_for(self) -> Path | None:
        return None

    def _skips(self, relative: Path) -> bool:
        return relative != Path(Path(self.location).name)


def _of_modes(folders: layouts.Changes) -> layouts.Changes:
    """Return the changes to folders that are neither made nor removed."""
    return {name: change for name, change in folders.items() if None not in change}
