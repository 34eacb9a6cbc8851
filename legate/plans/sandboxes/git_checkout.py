"""Move the user's checkout to a commit, and repair a move that was interrupted."""

import os
from pathlib import Path

from legate.domain.errors import ConflictError
from legate.plans.sandboxes import trees
from legate.plans.sandboxes.base import some
from legate.plans.sandboxes.disk import write_text
from legate.plans.sandboxes.git_process import Git

_STAGE = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")


class Checkout:
    def __init__(self, git: Git, folder: Path, name: str) -> None:
        self._git = git
        self._moving = folder / "moving"
        self._scratch = folder / "scratch"
        self._name = name

    @property
    def head(self) -> str:
        return self._git.text("rev-parse", "HEAD")

    @property
    def branch(self) -> str:
        return self._git.text("branch", "--show-current") or "a detached HEAD"

    def holds(self, commit: str | None) -> bool:
        return bool(commit and self._git.succeeds("merge-base", "--is-ancestor", commit, "HEAD"))

    def dirty(self) -> list[str]:
        """Return the tracked files that have changes, staged or not."""
        git = self._git.at(self._git.folder, GIT_OPTIONAL_LOCKS="0")
        lines = git.names("status", "--porcelain", "--no-renames", "--untracked-files=no")
        return [line[3:] for line in lines]

    def check_clean(self, to_create: list[str]) -> None:
        in_the_way = {trees.obstacle(self._git.folder, name) for name in to_create} - {""}
        untracked = in_the_way and in_the_way - set(self._git.names("ls-files"))
        if dirty := self.dirty() + sorted(untracked):
            raise ConflictError(
                f"the working tree of {self._name} is dirty: commit, stash or remove {some(dirty)}"
            )

    def advance(self, commit: str) -> None:
        """Move to a commit by a fast-forward merge, or backwards to undo one."""
        forwards = not self.holds(commit)
        write_text(self._moving, f"{self.head} {commit}")
        try:
            if forwards:
                self._git("merge", "--quiet", "--ff-only", "--no-overwrite-ignore", commit)
            else:
                self._git("reset", "--quiet", "--keep", commit)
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
