"""Move the user's checkout to a commit, and repair a move that was interrupted."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from legate.domain.errors import ConflictError
from legate.plans.sandboxes import trees
from legate.plans.sandboxes.base import some
from legate.plans.sandboxes.disk import write_text
from legate.plans.sandboxes.files import open_files
from legate.plans.sandboxes.git_process import Git

_STAGE = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
_PATHS_PER_COMMAND = 200


class Checkout:
    def __init__(self, git: Git, folder: Path, name: str) -> None:
        self._git = git
        self._moving = folder / "moving"
        self._scratch = folder / "scratch"
        self._work = folder / "work"
        self._name = name

    @property
    def head(self) -> str:
        return self._git.text("rev-parse", "HEAD")

    @property
    def branch(self) -> str:
        return self._git.text("branch", "--show-current") or "a detached HEAD"

    def holds(self, commit: str | None) -> bool:
        return bool(commit and self._git.succeeds("merge-base", "--is-ancestor", commit, "HEAD"))

    def dirty(self, paths: list[str]) -> list[str]:
        """Return the tracked files at these paths that have changes, staged or not."""
        git = self._git.at(self._git.folder, GIT_OPTIONAL_LOCKS="0")
        status = "status", "--porcelain", "--no-renames", "--untracked-files=no", "--"
        starts = range(0, len(paths), _PATHS_PER_COMMAND)
        batches = (paths[start : start + _PATHS_PER_COMMAND] for start in starts)
        return [line[3:] for batch in batches for line in git.names(*status, *batch)]

    def check_clean(self, paths: list[str], to_create: list[str]) -> None:
        """Raise if uncommitted work is at the paths to change, or in the way of new ones."""
        tracked = set(paths) - set(to_create)
        in_the_way = {trees.obstacle(self._git.folder, name) for name in to_create} - {""}
        if dirty := sorted({*self.dirty(paths), *in_the_way - tracked}):
            raise ConflictError(
                f"the working tree of {self._name} is dirty: commit, stash or remove {some(dirty)}"
            )

    def check_unused(self, paths: list[str]) -> None:
        open_files.check_unused(self._git.folder, paths, self._work)

    def advance(self, parent: str, commit: str) -> None:
        """Move to a commit by a fast-forward merge. Uncommitted work elsewhere is not touched."""
        options = "--quiet", "--ff-only", "--no-overwrite-ignore", "--no-autostash"
        with self._move(parent, commit):
            self._git("merge", *options, commit)

    def retreat(self, commit: str, parent: str) -> None:
        """Undo an advance. `git reset` would also unstage what the user has staged."""
        with self._move(commit, parent):
            self._git.succeeds("update-index", "-q", "--refresh")
            self._git("read-tree", "-m", "-u", commit, parent)
            self._git("update-ref", "HEAD", parent, commit)

    @contextmanager
    def _move(self, old: str, new: str) -> Iterator[None]:
        write_text(self._moving, f"{old} {new}")
        try:
            yield
        except ConflictError:
            self.recover(died=False)
            raise
        self._moving.unlink()

    def recover(self, died: bool = True) -> None:
        """Put back the files of an unfinished move, but for those that were edited since."""
        if not self._moving.exists():
            return
        self._git.wait_for_others()
        old, new = self._moving.read_text().split()
        for lock in self._locks() if died else ():
            if lock.exists() and lock.stat().st_mtime_ns >= self._moving.stat().st_mtime_ns:
                lock.unlink()
        if self.head == old and (paths := self._half_done(old, new)):
            listed = b"\0".join(map(os.fsencode, paths))
            self._git(*_STAGE, input=listed)
            both = "--staged", "--worktree", "--pathspec-from-file=-", "--pathspec-file-nul"
            self._git("restore", "--quiet", f"--source={old}", *both, input=listed)
        self._moving.unlink()

    def _locks(self) -> list[Path]:
        own, common = self._git.path("--git-dir"), self._git.path("--git-common-dir")
        branch = common / "refs" / "heads" / f"{self.branch}.lock"
        return [branch, *(own / f"{name}.lock" for name in ("index", "HEAD", "ORIG_HEAD"))]

    def _half_done(self, old: str, new: str) -> list[str]:
        """Return the files that a move has begun to change. Git removes, creates, then fills."""
        git = self._git.at(self._git.folder, GIT_INDEX_FILE=self._scratch)
        paths = git.changed(old, new)
        self._scratch.with_suffix(".lock").unlink(missing_ok=True)
        git("read-tree", old)
        listed = b"\0".join(os.fsencode(p) for p in paths if not (git.folder / p).is_dir())
        git(*_STAGE, input=listed)
        now = git.text("write-tree")
        unfinished = set(git.changed(new, now))

        def is_ours(name: str) -> bool:
            path = git.folder / name
            if name not in unfinished or not os.path.lexists(path):
                return True
            found = path.lstat()
            return not found.st_size and found.st_mtime_ns >= self._moving.stat().st_mtime_ns

        return list(filter(is_ours, git.changed(old, now)))
