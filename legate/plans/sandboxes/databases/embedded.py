"""Databases that are one file. The plan works on a copy, whose difference is the change."""

import math
import os
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import ClassVar

from legate.domain.errors import ConfigurationError, ConflictError, ToolError
from legate.domain.values import Json
from legate.plans.sandboxes.base import BASE, existing, some
from legate.plans.sandboxes.databases import format1
from legate.plans.sandboxes.databases.changes import Step
from legate.plans.sandboxes.databases.comparison import Comparison, FileConnection
from legate.plans.sandboxes.databases.connection import Mismatch
from legate.plans.sandboxes.databases.database import Database
from legate.plans.sandboxes.disk import copy, remove

Calls = list[str | None]
"""The SQL that has changed a copy. None stands for a command, or a tool of an MCP server."""

_BY_COMMAND = "-- a command or another tool changed the database"


class EmbeddedDatabase(Database):
    _connection: ClassVar[type[FileConnection]]

    @classmethod
    def locate(cls, location: str) -> str:
        path = existing(location, "a file", Path.is_file)
        with cls._explained(path):
            cls._probe(path)
        return str(path)

    @property
    def working_copy(self) -> Path:
        return self.work / Path(self.location).name

    def open(self) -> None:
        self._copy_real(self._kept(BASE))
        self.remember(f"calls-{BASE}", [])
        self.restore(BASE)

    def checkpoint(self, label: str) -> None:
        calls, equal = self._state()
        if label in equal:
            return
        self._note(calls, equal)
        if equal:
            (spare := self._kept("linking")).unlink(missing_ok=True)
            spare.hardlink_to(self._kept(equal[0]))
            spare.replace(self._kept(label))
        else:
            self._copy(self.working_copy, self._kept(label))
        self.remember(f"calls-{label}", calls)
        self._note(calls, [*equal, label])

    def restore(self, label: str) -> None:
        if label not in self._state()[1]:
            self._load(self._kept(label))
            self._note(self._calls(label), [label])

    def query(self, statement: str, *, may_write: bool) -> dict[str, Json]:
        if any(file.is_symlink() for file in self.work.iterdir()) or not self.working_copy.exists():
            raise ToolError(f"the copy of {self.name} was removed, or a link put beside it")
        self._note(calls := self._state()[0], self._state()[1])
        result = self._run(statement, may_write)
        if self._stamp() != self.recall("working")["stamp"]:
            self._note([*calls, statement], [])
        return result

    def diff(self, prefix: str) -> tuple[str, str]:
        calls, equal = self._state()
        if BASE in equal:
            return "", ""
        with self._compared(self._kept(BASE), self.working_copy, calls) as (scratch, steps):
            final = self._rehearse_rollback(scratch, steps)
        statements = [f"{call.strip().rstrip(';')};" if call else _BY_COMMAND for call in calls]
        return self._review(prefix, statements, steps, final)

    def apply(self, token: str, *, dry_run: bool) -> None:
        if not self._upgrade():
            self.remember("applied", None)  # Format 1 noted it before an apply that failed.
        super().apply(token, dry_run=dry_run)

    def rollback(self, *, dry_run: bool) -> None:
        if not self._upgrade():
            format1.refuse(self, "the database has changed since")
        super().rollback(dry_run=dry_run)

    def rebase(self, labels: Sequence[str]) -> None:
        """Run the SQL again on a new copy. What a command did is taken over as it is."""
        self._finish_rebase()
        self.remember("identity", None)
        self._copy_real(fresh := self._kept(f"new-{BASE}"))
        for label in labels:
            self.remember("working", None)
            self._load(fresh)
            try:
                self._repeat(label)
            except Mismatch as mismatch:
                raise self._conflict(mismatch.what) from None
            except ToolError as error:
                raise self._conflict([f"a statement that now fails ({error})"]) from None
            self._copy(self.working_copy, self._kept(f"new-{label}"))
        self.remember("working", None)
        self.remember("rebased", [*labels, BASE])
        self._finish_rebase()
        super().rebase(labels)

    def close(self) -> None:
        """A file's blocks are freed when it is last closed, so no one need wait for that."""
        copies = (*self.work.glob("*"), *self._kept(BASE).parent.glob("*"))
        with ExitStack() as held:
            for file in (each for each in copies if each.is_file() and not each.is_symlink()):
                with suppress(OSError):
                    held.enter_context(file.open("rb"))
            super().close()
            if not format1.awaits_upgrade(self):
                remove(self.folder / "checkpoints")
            threading.Thread(target=held.pop_all().close).start()

    @classmethod
    @abstractmethod
    def _probe(cls, path: Path) -> None:
        """Raise the driver's error unless a file is such a database."""

    @abstractmethod
    def _run(self, script: str, may_write: bool) -> dict[str, Json]:
        """Run statements on the working copy."""

    @abstractmethod
    def _split(self, script: str) -> Iterator[str]: ...

    @abstractmethod
    def _backup(self, source: Path, target: Path) -> None:
        """Copy a database into a new file, including what is in the source's journal."""

    @classmethod
    @contextmanager
    def _explained(cls, path: Path) -> Iterator[None]:
        if path.is_symlink() or not path.is_file():
            raise ConflictError(f"{path} is missing")
        try:
            yield
        except cls._connection.errors as error:
            raise ConflictError(f"{cls.dialect} cannot use {path}: {error}") from None

    def _failed(self, error: Exception, timed_out: bool) -> ToolError:
        late = f"the statement did not finish within {self.fields['timeout']:g} s"
        return ToolError(late if timed_out else str(error))

    def _open(self, path: Path) -> FileConnection:
        """Open a private copy. No one waits for it, so it has no time limit."""
        return self._connection.open(path, {**self.fields, "timeout": math.inf})

    def _kept(self, label: str) -> Path:
        return self.folder / "checkpoints" / f"{label}.db"

    def _calls(self, label: str) -> Calls:
        calls: Calls | None = self.recall(f"calls-{label}")
        return calls if calls is not None else [] if label == BASE else [None]

    def _state(self) -> tuple[Calls, list[str]]:
        """The working copy's calls, and the checkpoints that it is known to equal."""
        self._finish_rebase()
        noted = self.recall("working") or {"calls": [], "stamp": None}
        if noted["stamp"] == self._stamp():
            return noted["calls"], noted["equal"]
        return noted["calls"] + ([] if noted["calls"][-1:] == [None] else [None]), []

    def _note(self, calls: Calls, equal: Sequence[str]) -> None:
        """Date the copy to 0, so that any write shows. That comes last, in case of a crash."""
        stamp = self._stamp()
        for own in (each for each in stamp if each[0] == self.working_copy.name):
            own[-1] = 0
        self.remember("working", {"calls": calls, "equal": equal, "stamp": stamp})
        os.utime(self.working_copy, ns=(0, 0), follow_symlinks=False)

    def _stamp(self) -> Json:
        found = ((file.name, file.lstat()) for file in sorted(self.work.glob("*")))
        return [[name, each.st_ino, each.st_size, each.st_mtime_ns] for name, each in found]

    def _load(self, source: Path) -> None:
        for file in self.work.glob("*"):  # With the copy go its journals.
            remove(file)
        copy(source, self.working_copy, sync=False)

    def _copy_real(self, target: Path) -> None:
        real = Path(self.locate(self.location))
        if real.stat().st_size > (limit := self.fields["max_bytes"]):
            raise ConfigurationError(
                f"{self.name} is too large to copy: its field max_bytes is {limit:,}"
            )
        self._transact(lambda _: None, is_trial=True)
        self._copy(real, target)

    def _copy(self, source: Path, target: Path) -> None:
        with self._spare("copying") as spare, self._explained(source):
            self._backup(source, spare)
            with spare.open("rb") as file:
                os.fsync(file.fileno())
            spare.replace(target)

    @contextmanager
    def _spare(self, name: str) -> Iterator[Path]:
        """Yield a path for a database that lasts as long as the block."""

        def clear() -> None:
            for file in spare.parent.glob(f"{spare.name}*"):
                remove(file)

        (spare := self._kept(name)).parent.mkdir(exist_ok=True)
        clear()
        try:
            yield spare
        finally:
            clear()

    @contextmanager
    def _compared(
        self, old: Path, new: Path, calls: Calls
    ) -> Iterator[tuple[FileConnection, list[Step]]]:
        """Yield the steps from one file to another, and a copy on which they have been made."""
        with self._spare("scratch") as spare, self._explained(new):
            copy(old, spare, sync=False)
            with closing(self._open(spare)) as scratch:
                comparison = Comparison(scratch, self.max_rows)
                for call in filter(None, calls):
                    for statement in self._split(call):
                        comparison.alter(statement)
                try:
                    with closing(self._open(new)) as wanted:
                        comparison.reach(wanted, new)
                except Mismatch as mismatch:
                    raise ConflictError(
                        f"the change of {self.name} cannot be applied exactly as it is seen: "
                        f"{some(mismatch.what)}"
                    ) from None
                yield scratch, comparison.steps

    def _repeat(self, label: str) -> None:
        """Bring the working copy from a new base to a checkpoint."""
        if None not in (calls := self._calls(label)):
            for call in filter(None, calls):
                self._run(call, may_write=True)
            return
        with self._compared(self._kept(BASE), self._kept(label), calls) as (_, steps):
            pass
        with closing(self._open(self.working_copy)) as connection:
            for step in steps:
                connection.perform(step)
            connection.commit()

    def _finish_rebase(self) -> None:
        """Put the new checkpoints in place: all of them, even if a process died among them."""
        if labels := self.recall("rebased"):
            for label in labels:
                if (new := self._kept(f"new-{label}")).exists():
                    new.replace(self._kept(label))
            self.remember("rebased", None)

    def _upgrade(self) -> bool:
        """Find the steps that format 1 applied. False if the database has changed since."""
        if not format1.awaits_upgrade(self):
            return True
        with self._spare("applied") as now:
            self._copy(Path(self.location), now)
            with closing(self._open(now)) as connection:
                if format1.fingerprint(self, connection) != self.recall("applied"):
                    return False
            with self._compared(self._kept(BASE), now, []) as (_, steps):
                format1.keep_as_applied(self, steps)
        return True
