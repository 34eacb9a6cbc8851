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
_NOTHING, _SUBMODULE, _FILE = "000000", "160000", "100"
"""How the mode of an entry begins."""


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

    def has_branch(self, branch: str) -> bool:
        return self._git.succeeds("show-ref", "--verify", f"refs/heads/{branch}")

    def tip(self, branch: str) -> str:
        """Return a branch's last commit, or HEAD if there is no such branch."""
        if not self.has_branch(branch):
            return self.head
        return self._git.text("rev-parse", f"refs/heads/{branch}")

    def holds(self, commit: str | None, tip: str = "HEAD") -> bool:
        return bool(commit and self._git.succeeds("merge-base", "--is-ancestor", commit, tip))

    def dirty(self, paths: list[str]) -> list[str]:
        """Return the tracked files at these paths that have changes, staged or not."""
        git = self._git.at(self._git.folder, GIT_OPTIONAL_LOCKS="0")
        status = "status", "--porcelain", "--no-renames", "--untracked-files=no", "--"
        starts = range(0, len(paths), _PATHS_PER_COMMAND)
        batches = (paths[start : start + _PATHS_PER_COMMAND] for start in starts)
        return [line[3:] for batch in batches for line in git.names(*status, *batch)]

    def check_clean(self, entries: dict[str, tuple[str, str]]) -> None:
        """Raise if changing these entries would overwrite anything that no commit holds."""
        own = self._git.path("--git-dir")
        if (own / "rebase-merge").exists() or (own / "rebase-apply").exists():
            raise ConflictError(f"{self._name} is in the middle of a rebase; finish or abort it")
        if dirty := sorted({*self.dirty(list(entries)), *self._in_the_way(entries)}):
            raise ConflictError(
                f"the working tree of {self._name} is dirty: commit, stash or remove {some(dirty)}"
            )
        if filtered := list(self._filtered(entries)):
            raise ConflictError(
                f"a git filter keeps a part of {some(filtered)} out of the commits of "
                f"{self._name}, and it would be lost; move the file away, and `git restore` it"
            )

    def check_unused(self, paths: list[str]) -> None:
        open_files.check_unused(self._git.folder, paths, self._work)

    def advance(self, parent: str, commit: str) -> None:
        """Move to a commit by a fast-forward merge. Uncommitted work elsewhere is not touched."""
        options = "--quiet", "--ff-only", "--no-overwrite-ignore", "--no-autostash"
        # The user's own options, such as --squash, could make it something else.
        plain = f"--config-env=branch.{self.branch}.mergeoptions=LEGATE_NO_OPTIONS"
        git = self._git.at(self._git.folder, LEGATE_NO_OPTIONS="")
        with self._move(parent, commit):
            git(plain, "merge", *options, commit)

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

    def _in_the_way(self, entries: dict[str, tuple[str, str]]) -> Iterator[str]:
        """Yield the files, ignored or in a submodule too, that new entries would replace."""
        root = self._git.folder
        tracked = {name for name, (old, _) in entries.items() if not old.startswith(_NOTHING)}
        for name, (old, new) in entries.items():
            if new.startswith(_NOTHING):
                continue
            if obstacle := trees.obstacle(root, name):
                if obstacle not in tracked or old.startswith(_SUBMODULE):
                    yield obstacle
            elif (root / name).is_dir() and not new.startswith(_SUBMODULE):
                inside = (f"{name}/{each}" for each in trees.walk(root / name, lambda _: False))
                yield from (path for path in inside if path not in tracked)

    def _filtered(self, entries: dict[str, tuple[str, str]]) -> Iterator[str]:
        """Yield the files that git could not write again, as a clean filter drops a part."""
        files = (name for name, (old, _) in entries.items() if old.startswith(_FILE))
        listed = b"\0".join(map(os.fsencode, files))
        words = self._git("check-attr", "-z", "--stdin", "filter", input=listed).split(b"\0")
        for name, filter_ in zip(map(os.fsdecode, words[::3]), words[2::3], strict=False):
            path, blob = self._git.folder / name, entries[name][0].split()[1]
            if filter_ in (b"unspecified", b"unset") or not path.is_file():
                continue
            forms = (("blob",), ("--filters", f"--path={name}"))
            written = (self._git("cat-file", *form, blob) for form in forms)
            if path.read_bytes() not in written:
                yield name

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
