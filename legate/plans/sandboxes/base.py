"""The interface that every type of resource implements."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from legate.domain.change_plan.resources import Resource
from legate.domain.errors import ConfigurationError, ConflictError, ToolError
from legate.domain.values import Json
from legate.plans.sandboxes.disk import remove, writing
from legate.plans.sandboxes.seal import Seal
from legate.plans.shell import Outcome, Shell

BASE = "base"
"""The label of the checkpoint that a sandbox opens with."""


@dataclass(frozen=True)
class ResourceType:
    """A type of resource. `fields` are defaults, and `sandbox` is inherited if not given."""

    name: str
    parents: Sequence[str] = ("resource",)
    fields: Mapping[str, Json] = field(default_factory=dict)
    sandbox: type[Sandbox] | None = None


@dataclass(frozen=True)
class Surroundings:
    """What a sandbox knows of its plan.

    `private` are Legate's own files, which it never copies. `secrets` returns the values of a
    stored credential, and `key` the plan's own key.
    """

    plan: str
    goal: str
    private: Sequence[Path]
    secrets: Callable[[str], Mapping[str, str]]
    key: Callable[[], bytes]
    masker: Callable[[], Callable[[str], str]]
    """Returns the function that masks secrets in the log."""


class PartlyApplied(ConflictError):
    """An apply has failed, and some of it stays or may stay."""


class Sandbox(ABC):
    """One resource within one plan.

    A process may die in any method and another call it again, so all state is kept in `folder`.
    """

    has_files = False
    """Whether `work` holds files for the agent to read and write."""
    dialect: str | None = None
    """What `query` speaks, if anything."""
    runs_commands = False
    """Whether `run` confines commands by itself, in place of bubblewrap."""

    def __init__(self, resource: Resource, folder: Path, surroundings: Surroundings) -> None:
        self.name = resource.name
        self.location = resource.location
        self.fields = resource.fields
        self.folder = folder
        self.work = folder / "work"
        self._around = surroundings

    @classmethod
    def locate(cls, location: str) -> str:
        """Return the location to register. Raises ConfigurationError if it is not valid."""
        return location

    @property
    def stands_for(self) -> Path | None:
        """The real folder in whose place commands find `work`."""
        return None

    def leaves_out(self, relative: Path) -> bool:
        """Whether a file at this path of `work` would be in no diff, and never be applied."""
        return False

    @abstractmethod
    def open(self) -> None:
        """Make the working state from the real thing, and the checkpoint "base"."""

    @abstractmethod
    def checkpoint(self, label: str) -> None:
        """Keep the working state under a label, in place of any that had it."""

    @abstractmethod
    def restore(self, label: str) -> None: ...

    @abstractmethod
    def diff(self, prefix: str) -> tuple[str, str]:
        """Return the working state's unified diff from the base, and a token for that change."""

    def final(self) -> Sequence[str]:
        """Say what of the last `diff` cannot be rolled back. A reviewer must tick each item."""
        return ()

    @abstractmethod
    def apply(self, token: str, *, dry_run: bool) -> None:
        """Make the change real, or finish doing so. Raises ConflictError if the base has moved."""

    @abstractmethod
    def rollback(self, *, dry_run: bool) -> None:
        """Take back what was applied. Raises ConflictError rather than overwrite a later edit."""

    def undo(self) -> None:
        """Take back whatever part of an apply has happened, which may be none."""
        self.rollback(dry_run=False)

    def rebase(self, labels: Sequence[str]) -> None:
        """Move the base and these checkpoints onto the real thing as it is now. Others may go."""
        return

    def query(self, statement: str, *, may_write: bool) -> dict[str, Json]:
        raise ToolError(f"{self.name} is not a database")

    def run(self, command: str, variables: Mapping[str, str], shell: Shell, keep: bool) -> Outcome:
        """Run a command through `shell.capture`. Unless told to `keep` them, drop its changes."""
        raise ToolError(f"{self.name} runs no commands")

    def close(self) -> None:
        """Give up the working state, and keep what `rollback` needs."""
        remove(self.work)

    def discard(self) -> None:
        """After `close`, give up what `rollback` needs outside of `folder`."""
        return

    def credential(self) -> Mapping[str, str]:
        """Return the values of the stored credential that the field `credential` names, if any."""
        name = self.fields.get("credential")
        return self._around.secrets(name) if name else {}

    def remember(self, key: str, value: Json) -> None:
        """Store a value in the sandbox's folder, sealed and atomically."""
        with writing(self.folder / f"{key}.sealed") as file:
            file.write(self._seal.close(json.dumps(value).encode(), key))
        (self.folder / f"{key}.json").unlink(missing_ok=True)

    def recall(self, key: str) -> Json:
        if (file := self.folder / f"{key}.sealed").exists():
            return json.loads(self._seal.open(file.read_bytes(), key))
        plain = self.folder / f"{key}.json"  # As format 1 wrote it.
        return json.loads(plain.read_bytes()) if plain.exists() else None

    @cached_property
    def _seal(self) -> Seal:
        return Seal(self._around.key())

    def _moved(self, how: str) -> ConflictError:
        return ConflictError(
            f"the base of {self.name} has moved: {how}; "
            f"`legate plan rebase {self._around.plan}` puts the plan on top of it"
        )

    def _conflict(self, what: Sequence[str]) -> ConflictError:
        return ConflictError(
            f"the base of {self.name} has moved, and the plan has a merge conflict with it in "
            f"{some(what)}; undo that change, or reject the plan and make a new one"
        )

    def _edited_since(self, what: Sequence[str]) -> ConflictError:
        return ConflictError(
            f"rolling back would overwrite later edits in {self.name}: {some(what)}"
        )

    def _check_reviewed(self, token: str, now: str) -> None:
        if token != now:
            raise ConflictError(
                f"the sandbox of {self.name} is not as it was reviewed; "
                f"`legate plan rebase {self._around.plan}` makes a new diff"
            )


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5:,} more" if names[5:] else ""
    return ", ".join(names[:5]) + more


def existing(location: str, what: str, test: Callable[[Path], bool]) -> Path:
    path = Path(location).expanduser().resolve()
    if not test(path):
        raise ConfigurationError(f"{path} is not {what}" if path.exists() else f"{path} is missing")
    return path
