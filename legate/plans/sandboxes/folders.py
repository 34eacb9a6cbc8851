"""A directory or a single file of this machine, with its permissions and links."""

import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from legate.domain.errors import ConfigurationError, ConflictError
from legate.plans.sandboxes import trees
from legate.plans.sandboxes.base import BASE, existing, some
from legate.plans.sandboxes.copies import Copy
from legate.plans.sandboxes.disk import SPARE
from legate.plans.sandboxes.trees import Changes, Entry, Tree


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
        enough = islice(names, self.fields["max_files"] + 1)
        return {name: (self.root / name).lstat().st_size for name in enough}

    def open(self) -> None:
        try:
            super().open()
        except PermissionError as error:
            raise ConfigurationError(
                f"{error.filename} may not be read; leave it out with the field `ignore`"
            ) from None
        for folder in _folders_of(self._trees()[BASE]):  # So that a private one is moved as such.
            (self.work / folder).chmod((self.root / folder).stat().st_mode | stat.S_IRWXU)

    def _skips(self, relative: Path) -> bool:
        return super()._skips(relative) or self.root / relative in self._around.private

    def _real(self, names: Iterable[str]) -> Tree:
        entries = ((name, trees.entry_at(self.root, name, self._digest)) for name in names)
        return {name: entry for name, entry in entries if entry}

    def _check_storable(self, changes: Changes) -> None:
        """Raise if something that was not copied lies where the plan puts a file."""
        taken = (name for name, (old, new) in changes.items() if new and not old)
        if in_the_way := [other for name in taken for other in self._strangers(name, changes)]:
            raise ConflictError(f"the plan puts a file where {self.name} has {some(in_the_way)}")

    def _edited(self, changes: Changes) -> list[str]:
        edited = set(super()._edited(changes))
        return [name for name in changes if name in edited or self._strangers(name, changes)]

    def _strangers(self, name: str, changes: Changes) -> list[str]:
        """Return the files and links above a path or inside it that are not the plan's."""
        if obstacle := trees.obstacle(self.root, name):
            return [] if obstacle in changes else [obstacle]
        folder = self.root / name
        inside = trees.walk(folder, lambda _: False) if folder.is_dir() else ()
        return [path for each in inside if (path := f"{name}/{each}") not in changes]

    def _put_all(self, wanted: dict[str, Entry | None], back: bool = False) -> None:
        """Write the real entries. Folders that the plan removed go, or return if `back`."""
        above = sorted(
            {folder for name in wanted for folder in (Path(name), *Path(name).parents[:-1])}
        )
        if not back and self.recall("folders") is None:
            real = (each for each in above if (self.root / each).is_dir())
            self.remember(
                "folders", {str(each): (self.root / each).stat().st_mode for each in real}
            )
        modes = self.recall("folders") or {}
        super()._put_all({name: None for name, entry in wanted.items() if not entry}, back)
        for folder in reversed(above):
            with suppress(OSError):
                (self.root / folder).with_name(SPARE).unlink(missing_ok=True)
                if not (str(folder) in modes if back else (self.work / folder).is_dir()):
                    (self.root / folder).rmdir()
        for name, mode in modes.items() if back else ():
            if not os.path.lexists(self.root / name):
                (self.root / name).mkdir()
                (self.root / name).chmod(stat.S_IMODE(mode))
        kept: dict[str, Entry | None] = {name: entry for name, entry in wanted.items() if entry}
        for folder in () if back else _folders_of(kept):
            if not os.path.lexists(self.root / folder):
                (self.root / folder).mkdir((self.work / folder).stat().st_mode | stat.S_IRWXU)
        super()._put_all(kept, back)

    def undo(self) -> None:
        super().undo()
        self.remember("folders", None)

    def _put_real(self, name: str, entry: Entry | None) -> None:
        trees.put(self.root, name, entry, self._blobs, sync=True)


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


def _folders_of(names: Iterable[str]) -> list[Path]:
    """Return the folders that hold these paths, parents first."""
    return sorted({folder for name in names for folder in Path(name).parents[:-1]})
