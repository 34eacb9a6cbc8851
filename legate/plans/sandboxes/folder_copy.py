"""A copy of a local folder, whose checkpoints and diff cover its folders as well as its files."""

import stat
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from legate.domain.values import Json, digest
from legate.plans.sandboxes import trees
from legate.plans.sandboxes.base import BASE
from legate.plans.sandboxes.copies import Copy
from legate.plans.sandboxes.files import layouts
from legate.plans.sandboxes.trees import folders_of, quoted

_ATTRIBUTES = "owner, group and attributes"


class FolderCopy(Copy):
    """The sandbox's side of a folder. A subclass reads and writes the real one."""

    @property
    def root(self) -> Path:
        return Path(self.location)

    def checkpoint(self, label: str) -> None:
        kept = self._layouts()
        kept["changes"][label] = self._folder_changes()
        super().checkpoint(label)
        self.remember("layouts", kept)

    def restore(self, label: str) -> None:
        kept = self._layouts()
        layouts.read(self.work, self._skips)  # A command may have made a folder read-only.
        super().restore(label)
        now = layouts.read(self.work, self._skips)
        needed = {n: kept["base"].get(n, now[n]) for n in folders_of(self._trees()[label])}
        wanted = layouts.patched(kept["base"], kept["changes"].get(label, {}))
        layouts.arrange(self.work, now, needed | wanted)

    def diff(self, prefix: str) -> tuple[str, str]:
        """Return the diff, after lines about folders and about files that are moved over others."""
        diff, token = super().diff(prefix)
        notes = "".join(f"# {note}\n" for note in self._notes(prefix))
        return notes + diff, f"{token}:{digest(ascii(self._folder_changes()))}"

    def apply(self, token: str, *, dry_run: bool) -> None:
        of_files, _, of_folders = token.partition(":")
        if of_folders:  # Format 1 has no such part.
            self._check_reviewed(of_folders, digest(ascii(self._folder_changes())))
        super().apply(of_files, dry_run=dry_run)

    def rebase(self, labels: Sequence[str]) -> None:
        kept = self._layouts()
        super().rebase(labels)
        base = layouts.modes(self.root, folders_of(self._trees()[BASE]))
        changes = {
            label: {
                name: (base.get(name), new)
                for name, (old, new) in kept["changes"].get(label, {}).items()
                if name not in base or old is not None or not self._is_usual(new)
            }
            for label in labels
        }
        self.remember("layouts", kept | {"base": base, "changes": changes})

    def close(self) -> None:
        super().close()
        self.remember("layouts", None)

    def _notes(self, prefix: str) -> Iterator[str]:
        """Say what the files' diffs do not show."""
        files, folders, origins = self._changes(), self._folder_changes(), self._folder_origins()
        filled = set(folders_of(name for name, (_, new) in files.items() if new))
        sources = set(origins.values())
        removes = any(new is None and name not in sources for name, (_, new) in folders.items())
        for name, (old, new) in folders.items():
            folder = f"folder {quoted(prefix + name)}"
            if new is None:
                yield f"{folder} is removed, unless it holds something else"
            elif old is not None:
                yield f"{folder} goes from mode {old:04o} to {new:04o}"
            elif name in origins:
                source = quoted(prefix + origins[name])
                yield f"new {folder} gets mode {new:04o}, and the {_ATTRIBUTES} of {source}"
            elif self._is_usual(new) and self._is_folder(name):
                continue  # It was empty, and so was not copied.
            elif removes:
                yield f"new {folder} gets mode {new:04o}, and no removed folder's {_ATTRIBUTES}"
            elif name not in filled or not self._is_usual(new):
                yield f"new {folder} gets mode {new:04o}"
        for name, (source, *_) in trees.origins(files).items():
            if files[name][0]:
                yield f"{quoted(prefix + name)} gets the {_ATTRIBUTES} of {quoted(prefix + source)}"

    def _layouts(self) -> Json:
        """Load the base's folders, each checkpoint's changes to them, and a new folder's mode.

        A sandbox that has none yet, being new or of format 1, takes the real folders as its base.
        """
        if kept := self.recall("layouts"):
            return kept
        checkpoints = self._trees()
        base = layouts.modes(self.root, folders_of(checkpoints.pop(BASE)))
        removed = {name: (mode, None) for name, mode in base.items() if self._goes(name)}
        changes = {
            label: {name: removed[name] for name in removed.keys() - folders_of(tree)}
            for label, tree in checkpoints.items()
        }
        usual = self.work.stat().st_mode & 0o777
        self.remember("layouts", kept := {"base": base, "changes": changes, "usual": usual})
        return kept

    def _is_usual(self, mode: int | None) -> bool:
        """True for the mode that `mkdir` gives, or that bubblewrap gives a mount point."""
        return mode is not None and mode & ~stat.S_ISGID in (self._usual_mode, 0o755)

    @cached_property
    def _usual_mode(self) -> int:
        return int(self._layouts()["usual"])

    def _folder_changes(self) -> layouts.Changes:
        return layouts.changes(self._layouts()["base"], layouts.read(self.work, self._skips))

    def _folder_origins(self) -> dict[str, str]:
        return layouts.origins(self._folder_changes(), self._changes(), self._trees()[BASE])

    def _is_folder(self, name: str) -> bool:
        return (self.root / name).is_dir() and not trees.obstacle(self.root, name)

    def _goes(self, folder: str) -> bool:
        return not (self.work / folder).is_dir()
