"""A git checkout. The plan works in a branch and worktree of its own, merged on apply."""

import logging
import os
import re
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from legate.domain.errors import ConfigurationError, ConflictError
from legate.plans.sandboxes.base import BASE, Sandbox, existing
from legate.plans.sandboxes.disk import remove
from legate.plans.sandboxes.git_checkout import Checkout
from legate.plans.sandboxes.git_process import WHOLE_TREE, Git, GitFailed

_SUBJECT_CHARS = 72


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
        self.remember("checkpoints", kept | {"trees": kept["trees"] | {label: self._working()}})

    def restore(self, label: str) -> None:
        kept = self.recall("checkpoints")
        self._working()
        self._private("read-tree", "--reset", "-u", kept["trees"][label])
        self._private("clean", "-ffdxq")
        if self._worktree.text("rev-parse", "HEAD") != kept["commit"]:
            self._worktree("reset", "--quiet", kept["commit"])

    def diff(self, prefix: str) -> tuple[str, str]:
        base, tree = self.recall("checkpoints")["commit"], self._working()
        # The plan's own .gitattributes could call a text binary, and so hide its change.
        plain = self._private.at(self.folder / "objects", GIT_INDEX_FILE=self.folder / "none")
        prefixes = f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}"
        diff = plain("diff-tree", "-p", "-M", *prefixes, base, tree)
        return diff.decode(errors="backslashreplace"), f"{base}:{tree}"

    def apply(self, token: str, *, dry_run: bool) -> None:
        kept, checkout = self.recall("checkpoints"), self._checkout
        base, tree = kept["commit"], self._working()
        self._check_reviewed(token, f"{base}:{tree}")
        checkout.recover()
        if checkout.holds((self.recall("applied") or {}).get("commit")):
            return
        if checkout.branch != kept["branch"]:
            raise self._moved(f"it is on {checkout.branch}, and the plan began on {kept['branch']}")
        if (head := checkout.head) != base:
            self._merged(head, tree)
            raise self._moved(f"{checkout.branch} is at {head[:8]}, and was at {base[:8]}")
        checkout.check_clean(self._private.changed(base, tree, "--diff-filter=A"))
        if not dry_run:
            commit = self._commit(tree, base)
            self.remember("applied", {"base": base, "commit": commit})
            checkout.advance(commit)

    def rollback(self, *, dry_run: bool) -> None:
        """Revert by a new commit, since the plan's commit may have been pushed."""
        applied, checkout = self.recall("applied"), self._checkout
        checkout.recover()
        if checkout.holds(self.recall("reverted")):
            return
        base, commit = applied["base"], applied["commit"]
        if not checkout.holds(commit):
            raise ConflictError(f"{checkout.branch} of {self.name} lacks the commit {commit[:8]}")
        paths = self._real.changed(base, commit)
        later = {*self._real.changed(commit, "HEAD"), *checkout.dirty()}
        if edited := [path for path in paths if path in later]:
            raise self._edited_since(edited)
        checkout.check_clean(self._real.changed(base, commit, "--diff-filter=D"))
        if not dry_run:
            tree = self._tree_with(commit, base)
            message = f'Revert "{self._subject}"\n\nThis reverts commit {commit}.\n'
            self.remember("reverted", revert := self._real.commit(tree, "HEAD", message))
            checkout.advance(revert)

    def undo(self) -> None:
        self._checkout.recover()
        if (applied := self.recall("applied")) and self._checkout.head == applied["commit"]:
            self._checkout.advance(applied["base"])
        self.remember("applied", None)

    def rebase(self, labels: Sequence[str]) -> None:
        trees, head = self.recall("checkpoints")["trees"], self._checkout.head
        self._keep(head, {label: self._merged(head, trees[label]) for label in labels})

    def close(self) -> None:
        if Path(self.location).is_dir():
            self._remove_worktree()
        elif self.recall("admin"):
            left = "%s is gone. If it was moved, prune its worktrees and delete its branch %s"
            logging.getLogger("legate").warning(left, self.location, self._branch)
        super().close()
        shutil.rmtree(self.folder / "objects", ignore_errors=True)

    @property
    def _branch(self) -> str:
        return f"legate/plan-{self._around.plan}"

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
        return self._private.text("write-tree")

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
        self._real("update-ref", f"refs/heads/{self._branch}", commit)
        return commit

    def _tree_with(self, old: str, new: str) -> str:
        """Return the tree of HEAD with the changes from `old` to `new` applied."""
        scratch = self._real.at(self._real.folder, GIT_INDEX_FILE=self.folder / "scratch")
        (self.folder / "scratch.lock").unlink(missing_ok=True)
        scratch("read-tree", "HEAD")
        patch = self._real("diff-tree", "-p", "--binary", "--no-renames", old, new)
        scratch("apply", "--cached", "--whitespace=nowarn", input=patch)
        return scratch.text("write-tree")

    def _remove_worktree(self) -> None:
        """Remove the worktree and its branch, even if a crash left them half made."""
        self._real.wait_for_others()
        remove(self.work)
        self._real.succeeds("worktree", "remove", "--force", "--force", self.work)
        self._real.succeeds("branch", "--delete", "--force", self._branch)
