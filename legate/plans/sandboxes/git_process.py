"""Running git so that neither the user's hooks nor this process's death interfere."""

import fcntl
import os
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from legate.domain.errors import ConfigurationError, ConflictError

WHOLE_TREE = ("-c", "core.sparseCheckout=false", "-c", "index.sparse=false")
"""A sandbox has every file, though the user's checkout may be sparse."""

_OPTIONS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.quotePath=false")
_NO_UPKEEP = ("gc.auto=0", "maintenance.auto=false", "submodule.recurse=false")
_KEPT_VARIABLES = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG", "GIT_EXEC_PATH")


class GitFailed(ConflictError):
    def __init__(self, done: "subprocess.CompletedProcess[bytes]") -> None:
        said = " ".join(done.stderr.decode(errors="replace").split()).removeprefix("fatal: ")
        super().__init__(f"git says: {said or f'exit status {done.returncode}'}")
        self.names = _split(done.stdout)


@dataclass(frozen=True)
class Git:
    """Runs git in a folder. Each process holds a lock on the file `held` while it lives."""

    folder: Path
    held: Path | None = None
    variables: dict[str, str | Path] = field(default_factory=dict)

    def at(self, folder: Path, **variables: str | Path) -> Self:
        return replace(self, folder=folder, variables=self.variables | variables)

    def __call__(self, *arguments: str | Path, input: bytes = b"") -> bytes:
        options = [word for option in (*_OPTIONS, *_NO_UPKEEP) for word in ("-c", option)]
        options += WHOLE_TREE if "GIT_DIR" in self.variables else ()
        if not self.folder.is_dir():
            raise ConfigurationError(f"{self.folder} is missing")
        with ExitStack() as stack:
            held = [stack.enter_context(self.held.open("ab"))] if self.held else []
            for file in held:
                fcntl.flock(file, fcntl.LOCK_SH)
            try:
                done = subprocess.run(
                    ["git", *options, "--literal-pathspecs", *arguments],
                    cwd=self.folder,
                    env=self._environment(),
                    input=input,
                    capture_output=True,
                    start_new_session=True,
                    pass_fds=[file.fileno() for file in held],
                )
            except FileNotFoundError:
                raise ConfigurationError("git is not installed") from None
        if done.returncode:
            raise GitFailed(done)
        return done.stdout

    def text(self, *arguments: str | Path, input: bytes = b"") -> str:
        return os.fsdecode(self(*arguments, input=input)).removesuffix("\n")

    def names(self, command: str, *arguments: str) -> list[str]:
        return _split(self(command, "-z", *arguments))

    def succeeds(self, *arguments: str | Path) -> bool:
        try:
            self(*arguments)
        except GitFailed:
            return False
        return True

    def path(self, option: str) -> Path:
        return Path(self.text("rev-parse", "--path-format=absolute", option))

    def changed(self, old: str, new: str, *options: str) -> list[str]:
        return self.names(
            "diff-tree", "-r", "--name-only", "--no-renames", *options, old, new, "--"
        )

    def entries_changed(self, old: str, new: str) -> dict[str, tuple[str, str]]:
        """Return each changed path's mode and object id, before and after. Zeros stand for none."""
        words = self.names("diff-tree", "-r", "--raw", "--no-renames", old, new, "--")
        fields = (each.removeprefix(":").split() for each in words[::2])
        pairs = ((f"{each[0]} {each[2]}", f"{each[1]} {each[3]}") for each in fields)
        return dict(zip(words[1::2], pairs, strict=True))

    def commit(self, tree: str, parent: str, message: str) -> str:
        """Make a commit as the user, or as Legate if git knows of no user."""
        known = all(self.succeeds("var", f"GIT_{who}_IDENT") for who in ("AUTHOR", "COMMITTER"))
        who = () if known else ("-c", "user.name=Legate", "-c", "user.email=legate@localhost")
        text = message.replace("\0", "").encode()
        return self.text(*who, "commit-tree", tree, "-p", parent, input=text)

    def wait_for_others(self) -> None:
        """Wait for any git that a dead process left running. Its lock files are then stale."""
        assert self.held
        with self.held.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)

    def _environment(self) -> dict[str, str | Path]:
        own = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_KEPT_VARIABLES)
        }
        tree = {"GIT_WORK_TREE": self.folder} if "GIT_DIR" in self.variables else {}
        return {**own, "LC_ALL": "C", **self.variables, **tree}


def _split(output: bytes) -> list[str]:
    return [os.fsdecode(name) for name in output.split(b"\0") if name]
