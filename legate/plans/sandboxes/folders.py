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
from legate.plans.sandboxes.base import BASE, existing, some
from legate.plans.sandboxes.copies import Copy
from legate.plans.sandboxes.disk import SPARE, remove
from legate.plans.sandboxes.files import format1, open_files
from legate.plans.sandboxes.files.attributes import Attributes, can_recreate
from legate.plans.sandboxes.files.swap import swap
from legate.plans.sandboxes.trees import LINK, Changes, Entry, Tree, folders_of


class Directory(Copy):
    @classmethod
    def locate(cls, location: str) -> str:
        return str(existing(location, "a folder", Path.is_dir))

    @property
    def root(self) -> Path:
        return Path(self.location)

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
        for folder in folders_of(self._trees()[BASE]):  # So that a private one is moved as such.
            with suppress(FileNotFoundError):
                (self.work / folder).chmod((self.root / folder).stat().st_mode | stat.S_IRWXU)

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
        return [path for each in inside if (path := f"{name}/{each}") not in changes]

    def _check_writable(self, changes: Changes, back: bool) -> None:
        if not self.root.is_dir():
            raise ConflictError(f"{self.root} is missing")
        open_files.check_unused(self.root, changes, self.work)
        if back:
            return
        folders = (name for name in self._folders_around(changes) if self._goes(name))
        present = (name for name in (*changes, *folders) if os.path.lexists(self.root / name))
        if lost := [name for name in present if not can_recreate(self.root / name)]:
            raise ConflictError(
                f"this user could not give {some(lost)} the same owner and group again; "
                "apply the plan as the owner, or as root"
            )

    def _prepare(self, changes: Changes) -> None:
        files = {n: Attributes.of(self.root / n) for n, (old, _) in changes.items() if old}
        folders = {
            name: Attributes.of(self.root / name) if self._is_folder(name) else None
            for name in self._folders_around(changes)
        }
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
                if name in folders and (not folders[name] if back else self._goes(name)):
                    (self.root / name).rmdir()
        for name in sorted(folders) if back else folders_of(names):
            path = self.root / name
            if os.path.lexists(path) or trees.obstacle(self.root, name):
                continue
            if not back:
                path.mkdir((self.work / name).stat().st_mode | stat.S_IRWXU, exist_ok=True)
            elif attributes := folders[name]:
                (spare := path.with_name(self._spare)).mkdir()
                attributes.give_to(spare)
                spare.rename(path)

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
                attributes = Attributes.of(path) if is_edit else self._before["files"].get(origin)
                self._stage(spare, new, attributes)
            return swap(path, old, spare)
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

    def _folders_around(self, changes: Changes) -> list[str]:
        """Return the folders above the changed paths, and those that a file is to replace."""
        replaced = (self.root / name for name in changes if self._is_folder(name))
        inside = (Path(folder) for path in replaced for folder, _, _ in os.walk(path))
        return [*folders_of(changes), *(str(path.relative_to(self.root)) for path in inside)]

    def _is_folder(self, name: str) -> bool:
        return (self.root / name).is_dir() and not trees.obstacle(self.root, name)

    def _goes(self, folder: str) -> bool:
        return not (self.work / folder).is_dir()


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
