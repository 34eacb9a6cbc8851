"""Databases that are one file. The plan works on a copy, which takes the file's place on apply."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, ClassVar

from legate.domain.errors import ConfigurationError, ConflictError, ToolError
from legate.plans.sandboxes import rows
from legate.plans.sandboxes.base import BASE, Sandbox, existing
from legate.plans.sandboxes.disk import copy, remove

_SCHEMA = "(schema)"


class EmbeddedDatabase(Sandbox):
    _errors: ClassVar[type[Exception]]

    @classmethod
    def locate(cls, location: str) -> str:
        path = existing(location, "a file", Path.is_file)
        with cls._reading(path) as connection:
            cls._tables(connection)
        return str(path)

    @property
    def working_copy(self) -> Path:
        return self.work / Path(self.location).name

    def open(self) -> None:
        real = Path(self.locate(self.location))
        if real.stat().st_size > (limit := self.fields["max_bytes"]):
            raise ConfigurationError(
                f"{self.name} is too large to copy: its field max_bytes is {limit:,}"
            )
        self._copy(real, self._kept(BASE))
        self.restore(BASE)

    def checkpoint(self, label: str) -> None:
        self._copy(self.working_copy, self._kept(label))

    def restore(self, label: str) -> None:
        for file in self.work.glob("*"):  # With the copy go its journals.
            remove(file)
        copy(self._kept(label), self.working_copy, sync=False)

    def diff(self, prefix: str) -> tuple[str, str]:
        diffs = []
        with self._reading(self._kept(BASE)) as old, self._reading(self.working_copy) as new:
            for table in dict.fromkeys([_SCHEMA, *self._tables(old), *self._tables(new)]):
                changed = rows.difference(self._lines(old, table), self._lines(new, table))
                diffs.append(rows.unified(prefix + table, *changed))
        return "".join(diffs), self._fingerprint(self.working_copy)

    def apply(self, token: str, *, dry_run: bool) -> None:
        self._check_reviewed(token, self._fingerprint(self.working_copy))
        moved = self._conflict([self.location])
        if not dry_run:
            self.remember("applied", token)
        base = self._fingerprint(self._kept(BASE))
        self._exchange(base, self.working_copy, token, moved, dry_run)

    def rollback(self, *, dry_run: bool) -> None:
        if applied := self.recall("applied"):
            edited = self._edited_since([self.location])
            base = self._kept(BASE)
            self._exchange(applied, base, self._fingerprint(base), edited, dry_run)

    def undo(self) -> None:
        applied = self.recall("applied")
        if applied and applied == self._fingerprint(Path(self.location)):
            self.rollback(dry_run=False)

    def rebase(self, labels: Sequence[str]) -> None:
        """Move onto the real database. Fails if both it and the copy have changed."""
        real, kept = Path(self.location), [self._kept(label) for label in (*labels, BASE)]
        if (base := self._fingerprint(self._kept(BASE))) == self._fingerprint(real):
            return
        if any(self._fingerprint(each) != base for each in kept):
            raise self._conflict([self.location])
        for each in kept:
            self._copy(real, each)

    def close(self) -> None:
        super().close()
        for file in self._kept(BASE).parent.glob("*"):
            if file != self._kept(BASE):
                file.unlink()

    @classmethod
    @abstractmethod
    def _connect(cls, path: Path) -> AbstractContextManager[Any]:
        """Open a database for reading."""

    @classmethod
    @abstractmethod
    def _tables(cls, connection: Any) -> dict[str, str]:
        """Return the query for each table's rows, by its name."""

    @abstractmethod
    def _schema(self, connection: Any) -> list[str]: ...

    @abstractmethod
    def _copy(self, source: Path, target: Path) -> None:
        """Copy a database into one file, including what is in the source's journal."""

    @abstractmethod
    def _replacing(self, source: Path) -> AbstractContextManager[Any]:
        """Yield the real database for reading, then overwrite it with `source`, unless on error."""

    @classmethod
    @contextmanager
    def _reading(cls, path: Path) -> Iterator[Any]:
        if path.is_symlink() or not path.is_file():
            raise ConflictError(f"{path} is missing")
        with cls._explained(path), cls._connect(path) as connection:
            yield connection

    @classmethod
    @contextmanager
    def _explained(cls, path: Path) -> Iterator[None]:
        try:
            yield
        except cls._errors as error:
            raise ConflictError(f"{cls.dialect} cannot use {path}: {error}") from None

    def _check_copy(self) -> None:
        """Raise if a command has removed the copy, or put a link to another database beside it."""
        if any(file.is_symlink() for file in self.work.iterdir()) or not self.working_copy.exists():
            raise ToolError(f"the copy of {self.name} was removed, or a link put beside it")

    def _failed(self, error: Exception, timed_out: bool) -> ToolError:
        late = f"the statement did not finish within {self.fields['timeout']:g} s"
        return ToolError(late if timed_out else str(error))

    def _kept(self, label: str) -> Path:
        return self.folder / "checkpoints" / f"{label}.db"

    def _exchange(
        self, expected: str, source: Path, wanted: str, otherwise: Exception, dry_run: bool
    ) -> None:
        real = Path(self.location)
        if (now := self._fingerprint(real)) not in (expected, wanted):
            raise otherwise
        if now != wanted and not dry_run:
            with self._explained(real), self._replacing(source) as connection:
                if self._digest(connection) != expected:
                    raise otherwise

    def _fingerprint(self, path: Path) -> str:
        with self._reading(path) as connection:
            return self._digest(connection)

    def _digest(self, connection: Any) -> str:
        """Return a digest of the contents that does not depend on the order of the rows."""
        total = 0
        for table in (_SCHEMA, *self._tables(connection)):
            for line in self._lines(connection, table):
                total += int.from_bytes(hashlib.sha256(f"{table}\0{line}".encode()).digest())
        return f"{total % 2**128:032x}"

    def _lines(self, connection: Any, table: str) -> Iterator[str]:
        if table == _SCHEMA:
            yield from self._schema(connection)
        elif query := self._tables(connection).get(table):
            cursor = connection.execute(query)
            columns = [column[0] for column in cursor.description]
            while some := cursor.fetchmany(1000):
                yield from (rows.as_line(dict(zip(columns, row, strict=True))) for row in some)


def identifier(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)
