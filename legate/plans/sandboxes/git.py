"""A git checkout. The plan works in a branch and worktree of its own, merged on apply."""

import logging
import os
import re
import shutil
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from legate.domain.errors import ConfigurationError, ConflictError
from legate.plans import masks
from legate.plans.sandboxes import git_branch
from legate.plans.sandboxes.base import BASE, PartlyApplied, Sandbox, existing, some
from legate.plans.sandboxes.disk import remove
from legate.plans.sandboxes.files import format1
from legate.plans.sandboxes.files.open_files import InUse
from legate.plans.sandboxes.git_checkout import Checkout
from legate.plans.sandboxes.git_process import WHOLE_TREE, Git, GitFailed

_SUBJECT_CHARS = 72
_TRIES = 3


class Repository(Sandbox):
    """A git checkout. Checkpoints are trees in a private object store, safe from `git gc`."""

    has_files = True

    @classmethod
    def locate(cls, location: str) -> str:
        root = existing(location, "a folder", Path.is_dir)
        try:
            top = Path(Git(root).text("rev-parse", "--show-toplevel")).resolve()
        except GitFailed as failure:
            raise ConfigurationError(f"{root} is not a git checkout: {failure}") from None
        if top != root:
            raise ConfigurationError(f"{root} is inside a git checkout; give its top, {top}")
        return str(root)

    @property
    def stands_for(self) -> Path:
        return Path(self.location)

    def history_mounts(self) -> list[tuple[Path, Path]]:
        """Return the mounts that let a command read the history, as the copy hides `.git`."""
        seen, pointer = Path("/git", self.name), self.folder / "pointer"
        pointer.write_text(f"gitdir: {seen}/worktrees/{Path(self.recall('admin')).name}\n")
        return [(self._history, seen), (pointer, self.stands_for / ".git")]

    def leaves_out(self, relative: Path) -> bool:
        parts = (part.lower() for part in relative.parts)
        ignored = ("--no-literal-pathspecs", "check-ignore", "--quiet", f"./{relative}")
        above = (
            self._private.names("ls-tree", self.recall("checkpoints")["commit"], "--", str(p))
            for p in relative.parents[:-1]
        )
        in_submodule = any(entry.startswith("160000") for entries in above for entry in entries)
        return ".git" in parts or in_submodule or self._private.succeeds(*ignored)

    def open(self) -> None:
        if not self._real.succeeds("rev-parse", "--verify", "HEAD"):
            raise ConfigurationError(f"{self.location} has no commit yet")
        self._remove_worktree()
        head = self._checkout.head
        self._real(*WHOLE_TREE, "worktree", "add", "--quiet", "-B", self._branch, self.work, head)
        (self.folder / "objects").mkdir(exist_ok=True)
        admin = Git(self.work).path("--git-dir")
        shutil.copy(admin / "index", self.folder / "index")
        self.remember("admin", str(admin))
        self._keep(head, {})

    def checkpoint(self, label: str) -> None:
        kept = self.recall("checkpoints")
        self._own(self._worktree.text("rev-parse", "HEAD"))  # A command may have made a commit.
        self.remember("checkpoints", kept | {"trees": kept["trees"] | {label: self._working()}})

    def restore(self, label: str) -> None:
        kept = self.recall("checkpoints")
        is_moved = self._worktree.text("rev-parse", "HEAD") != kept["commit"]
        if is_moved and (rescued := self._rescue()):
            raise ConflictError(
                f"{self._branch} has commits that are in no diff, and that the plan will not "
                f"apply. They are kept on {some(rescued)}; repeat this step to go on without them"
            )
        self._working()
        self._private("read-tree", "--reset", "-u", kept["trees"][label])
        self._private("clean", "-ffdxq")
        if is_moved:
            self._worktree("symbolic-ref", "HEAD", f"refs/heads/{self._branch}")
            self._worktree("reset", "--quiet", kept["commit"])

    def diff(self, prefix: str) -> tuple[str, str]:
        base, tree = self.recall("checkpoints")["commit"], self._working()
        # The plan's own .gitattributes could call a text binary, and so hide its change.
        plain = self._private.at(self.folder / "objects", GIT_INDEX_FILE=self.folder / "none")
        prefixes = f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}"
        diff = plain("diff-tree", "-p", "-M", *prefixes, base, tree)
        text = diff.decode(errors="backslashreplace")
        return masks.numbered(text, self._around.masker()), f"{base}:{tree}"

    def apply(self, token: str, *, dry_run: bool) -> None:
        kept, checkout = self.recall("checkpoints"), self._checkout
        base, tree = kept["commit"], self._working()
        self._check_reviewed(token, f"{base}:{tree}")
        if dry_run:
            format1.check_review(self, lambda: self.diff("")[0])
        checkout.recover()
        applied = self.recall("applied") or {}
        if applied.get("token", token) == token and self._stays(applied.get("commit")):
            return
        if dry_run and applied:  # What an earlier apply has left is not this one's to undo.
            self.remember("applied", None)
        if checkout.branch != kept["branch"]:
            raise self._moved(f"it is on {checkout.branch}, and the plan began on {kept['branch']}")

        def apply_on(head: str) -> None:
            paths = self._private.changed(base, tree)
            result, edited = self._carried(self._private, base, tree, head)
            if edited:
                self._merged(head, tree)  # Raises if a rebase would not help.
                raise self._moved(f"{some(edited)} changed")
            checkout.check_unused(paths)
            checkout.check_clean(self._private.entries_changed(base, tree))
            if dry_run:
                return
            commit = self._commit(result, head)
            self.remember("applied", {"base": head, "commit": commit, "token": token})
            self.remember("reverted", None)
            try:
                checkout.advance(head, commit)
            except GitFailed:
                if not checkout.holds(commit):
                    self.remember("applied", None)
                raise

        self._on_head(apply_on)

    def rollback(self, *, dry_run: bool) -> None:
        """Revert by a new commit, since the plan's commit may have been pushed."""
        applied, checkout = self.recall("applied"), self._checkout
        checkout.recover()
        if checkout.holds(self.recall("reverted"), self._tip):
            return
        self._check_branch()
        base, commit = applied["base"], applied["commit"]
        if not checkout.holds(commit):
            raise ConflictError(f"{checkout.branch} of {self.name} lacks the commit {commit[:8]}")

        def revert_on(head: str) -> None:
            paths = self._real.changed(base, commit)
            result, edited = self._carried(self._real, commit, base, head)
            checkout.check_unused(paths)
            if edited := edited or checkout.dirty(paths):
                raise self._edited_since(edited)
            checkout.check_clean(self._real.entries_changed(commit, base))
            if not dry_run:
                message = f'Revert "{self._subject}"\n\nThis reverts commit {commit}.\n'
                self.remember("reverted", revert := self._real.commit(result, head, message))
                checkout.advance(head, revert)

        self._on_head(revert_on)

    def undo(self) -> None:
        applied, checkout = self.recall("applied"), self._checkout
        checkout.recover()
        if not applied:
            return
        base, commit = applied["base"], applied["commit"]
        if self._stays(commit):
            try:
                self._take_back(base, commit)
            except (InUse, GitFailed):  # These pass, so a recovery tries again.
                raise
            except ConflictError as error:
                stays = f"the plan's commit {commit[:8]} stays in {self.name}"
                raise PartlyApplied(f"{stays}, as it could not be taken back: {error}") from None
        else:  # It was never merged, or it has been amended, rebased or reset.
            paths = self._real.changed(base, commit)
            differing = {*self._real.changed(base, self._tip), *checkout.dirty(paths)}
            if edited := [path for path in paths if path in differing]:
                raise PartlyApplied(
                    f"others have changed {some(edited)} in {self.name}, which may hold the "
                    f"plan's commit {commit[:8]} too"
                )
        self.remember("applied", None)

    def rebase(self, labels: Sequence[str]) -> None:
        trees, head = self.recall("checkpoints")["trees"], self._checkout.head
        self._own(self.recall("checkpoints")["commit"])
        self._keep(head, {label: self._merged(head, trees[label]) for label in labels})

    def close(self) -> None:
        if Path(self.location).is_dir():
            self._remove_worktree()
        elif self.recall("admin"):
            left = "%s is gone. If it was moved, prune its worktrees and delete its branch %s"
            logging.getLogger("legate").warning(left, self.location, self._branch)
        super().close()
        for name in ("objects", "index", "scratch"):
            remove(self.folder / name)

    @property
    def _branch(self) -> str:
        return f"legate/plan-{self._around.plan}"

    @property
    def _tip(self) -> str:
        """The last commit of the branch that the plan is applied to."""
        return self._checkout.tip(self.recall("checkpoints")["branch"])

    @property
    def _subject(self) -> str:
        line = self._around.goal.strip().splitlines()[0]
        return line if len(line) <= _SUBJECT_CHARS else f"{line[: _SUBJECT_CHARS - 1]}…"

    @cached_property
    def _history(self) -> Path:
        return self._real.path("--git-common-dir")

    @cached_property
    def _real(self) -> Git:
        return Git(Path(self.location), held=self.folder / "running")

    @cached_property
    def _checkout(self) -> Checkout:
        return Checkout(self._real, self.folder, self.name)

    @cached_property
    def _worktree(self) -> Git:
        """Git in the worktree, with GIT_DIR set, as the agent may have rewritten `.git`."""
        return self._real.at(self.work, GIT_DIR=self.recall("admin"))

    @cached_property
    def _private(self) -> Git:
        shared = re.sub(r'["\\]', r"\\\g<0>", str(self._history / "objects"))
        return self._worktree.at(
            self.work,
            GIT_INDEX_FILE=self.folder / "index",
            GIT_OBJECT_DIRECTORY=self.folder / "objects",
            GIT_ALTERNATE_OBJECT_DIRECTORIES=f'"{shared}"',  # Or a colon would split it.
        )

    def _stays(self, commit: str | None) -> bool:
        """True if the plan's commit is on its branch, and has not been reverted."""
        holds, tip = self._checkout.holds, self._tip
        return holds(commit, tip) and not holds(self.recall("reverted"), tip)

    def _check_branch(self) -> None:
        branch, checkout = self.recall("checkpoints")["branch"], self._checkout
        if checkout.branch != branch and checkout.has_branch(branch):
            raise ConflictError(
                f"{self.name} is on {checkout.branch}, and the plan was applied to {branch}; "
                "check that out first"
            )

    def _take_back(self, base: str, commit: str) -> None:
        checkout = self._checkout
        self._check_branch()
        if checkout.head != commit:  # Another commit has come on top.
            self.rollback(dry_run=False)
            return
        checkout.check_unused(self._real.changed(base, commit))
        checkout.check_clean(self._real.entries_changed(commit, base))
        checkout.retreat(commit, base)

    def _own(self, commit: str) -> None:
        """Note that a commit on the plan's branch is no person's."""
        if commit not in (own := self.recall("own") or []):
            self.remember("own", [*own, commit])

    def _rescue(self) -> list[str]:
        """Move a person's commits in the worktree to branches of their own, and name those."""
        admin, kept = self.recall("admin"), self.recall("checkpoints")
        tips = [f"worktrees/{Path(admin).name}/HEAD"] if admin else []
        own = [*(self.recall("own") or ()), *([kept["commit"]] if kept else ())]
        return git_branch.rescue(self._real, self._branch, tips, own)

    def _keep(self, commit: str, trees: dict[str, str]) -> None:
        trees = trees | {BASE: self._real.text("rev-parse", f"{commit}^{{tree}}")}
        kept = {"commit": commit, "branch": self._checkout.branch, "trees": trees}
        self.remember("checkpoints", kept)

    def _working(self) -> str:
        """Store the working state as a tree, without nested repositories: they could run code."""
        for folder, folders, files in os.walk(self.work):
            if Path(folder) != self.work and ".git" in (*folders, *files):
                remove(Path(folder, ".git"))
        self._real.wait_for_others()
        (self.folder / "index.lock").unlink(missing_ok=True)
        self._private("add", "--all")
        if moved := self._moved_and_ignored():
            listed = b"\0".join(map(os.fsencode, moved))
            self._private("update-index", "--add", "-z", "--stdin", input=listed)
        return self._private.text("write-tree")

    def _moved_and_ignored(self) -> list[str]:
        """Return the tracked files that have moved to a folder in which git would ignore them."""
        git, base = self._private, self.recall("checkpoints")["commit"]
        words = git.names("diff-index", "--cached", "--diff-filter=D", base, "--")
        gone = {
            (Path(name).name, entry.split()[2])
            for entry, name in zip(words[::2], words[1::2], strict=True)
        }
        names = {name for name, _ in gone}
        ignored = git.names("ls-files", "--others") if gone else ()
        return [
            str(path)
            for path in map(Path, ignored)
            if path.name in names and not (self.work / path).is_symlink()
            if (path.name, git.text("hash-object", "--", path)) in gone
        ]

    def _merged(self, head: str, tree: str) -> str:
        """Merge a tree with HEAD. Both are put on the old base, which the history may have lost."""
        git, base = self._private, self.recall("checkpoints")["commit"]
        sides = [git.commit(side, base, "side") for side in (f"{head}^{{tree}}", tree)]
        options = "--write-tree", "--name-only", "--no-messages"
        try:
            return git.names("merge-tree", *options, *sides)[0]
        except GitFailed as failure:
            if not failure.names:
                raise
            raise self._conflict(failure.names[1:]) from None

    def _commit(self, tree: str, base: str) -> str:
        """Commit the plan's tree. Its objects enter the real repository only now."""
        new = self._private("rev-list", "--objects", "--no-object-names", tree, f"^{base}^{{tree}}")
        pack = self._private("pack-objects", "--quiet", "--stdout", input=new)
        self._real("unpack-objects", "-q", input=pack)
        goal = self._around.goal.strip()
        body = "" if goal == self._subject else f"{goal}\n\n"
        message = f"{self._subject}\n\n{body}Legate-Plan: {self._around.plan}\n"
        commit = self._real.commit(tree, base, message)
        self._own(commit)
        self._warn_of(self._rescue())
        self._real("update-ref", f"refs/heads/{self._branch}", commit)
        return commit

    def _carried(self, git: Git, old: str, new: str, head: str) -> tuple[str, list[str]]:
        """Make the change from `old` to `new` on `head`, whole file by whole file.

        Returns the tree, and the paths at which `head` has changes that this would overwrite.
        """
        git = git.at(git.folder, GIT_INDEX_FILE=(index := self.folder / "scratch"))
        remove(index.with_suffix(".lock"))
        git("read-tree", head)
        wanted = git.entries_changed(old, new)
        lines = (f"{entry}\t{path}\0" for path, (_, entry) in wanted.items())
        git("update-index", "-z", "--index-info", input=os.fsencode("".join(lines)))
        tree = git.text("write-tree")
        index.unlink()
        made = git.entries_changed(head, tree)
        return tree, sorted({path for path, _ in wanted.items() ^ made.items()})

    def _on_head(self, act: Callable[[str], None]) -> None:
        """Act on HEAD, and again if that fails because a commit was made meanwhile."""
        for tries_left in reversed(range(_TRIES)):
            head = self._checkout.head
            try:
                return act(head)
            except GitFailed:
                if not tries_left or self._checkout.head == head:
                    raise
        return None

    def _warn_of(self, rescued: Sequence[str]) -> None:
        if rescued:
            kept = "%s: commits on %s that are in no diff are kept on %s"
            logging.getLogger("legate").warning(kept, self.name, self._branch, some(rescued))

    def _remove_worktree(self) -> None:
        """Remove the worktree and its branch, even if a crash left them half made."""
        self._real.wait_for_others()
        self._warn_of(self._rescue())
        remove(self.work)
        self._real.succeeds("worktree", "remove", "--force", "--force", self.work)
        self._real.succeeds("branch", "--delete", "--force", self._branch)
