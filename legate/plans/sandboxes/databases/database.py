"""What every database's sandbox does alike: it applies the reviewed steps, or their inverse."""

import hashlib
import json
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import ClassVar, TypeVar

from legate.domain.errors import ConflictError
from legate.plans.sandboxes.base import PartlyApplied, Sandbox, some
from legate.plans.sandboxes.databases.changes import RowStep, SchemaStep, Step, dump, inverse, load
from legate.plans.sandboxes.databases.connection import Connection, Mismatch
from legate.plans.sandboxes.databases.review import diff_of

T = TypeVar("T")

_TRIES = 6
_MAX_ROWS = 200_000
_FOR_ROLLBACK = ("opened", "identity", "final", "performed", "apply", "rollback", "unsettled")


class _Irreversible(ConflictError):
    """A rollback is refused, and another try would be too."""


class Database(Sandbox):
    _connection: ClassVar[type[Connection]]
    _has_step_per_statement: ClassVar[bool] = False

    def final(self) -> Sequence[str]:
        return list(self.recall("final") or ())

    def apply(self, token: str, *, dry_run: bool) -> None:
        self._check_settled()
        if self._has_committed("rollback"):  # An undo was interrupted after its commit.
            self._start_afresh()
        if self._has_committed("apply"):
            return
        reviewed = self.recall("reviewed") or {}
        self._check_reviewed(token, reviewed.get("token", ""))
        try:
            self._perform("apply", list(map(load, reviewed["steps"])), dry_run)
        except Mismatch as mismatch:
            raise self._moved(f"the plan conflicts with {some(mismatch.what)}") from None

    def rollback(self, *, dry_run: bool) -> None:
        self._check_settled()
        if not self._has_committed("apply") or self._has_committed("rollback"):
            return
        if final := self.final():
            raise _Irreversible(f"{self.name} cannot be rolled back: {final[0]}")
        try:
            self._perform("rollback", inverse(list(map(load, self.recall("performed")))), dry_run)
        except Mismatch as mismatch:
            raise _Irreversible(str(self._edited_since(mismatch.what))) from None

    def undo(self) -> None:
        self._check_settled()
        try:
            super().undo()
        except _Irreversible as error:
            self.remember("unsettled", f"the change of {self.name} may stay, as {error}")
            self._check_settled()
        self._start_afresh()

    def rebase(self, labels: Sequence[str]) -> None:
        """The next diff is made on the database as it is, with whatever of an apply has stayed."""
        if self.recall("unsettled"):
            self.remember("reviewed", None)  # Another resource may yet refuse the rebase.
            self._start_afresh()
            self.remember("unsettled", None)

    def close(self) -> None:
        super().close()
        if self.recall("apply"):
            for file in self.folder.glob("*.sealed"):
                if file.stem not in _FOR_ROLLBACK:
                    file.unlink()

    @property
    def max_rows(self) -> int:
        return int(self.fields.get("max_rows", _MAX_ROWS))

    @abstractmethod
    def _connect(self, is_trial: bool) -> Connection:
        """Begin a transaction on the real database. A trial's is never committed."""

    @abstractmethod
    def _identity(self, connection: Connection) -> str:
        """Return what tells this database from another that its location may come to lead to."""

    def _transact(self, act: Callable[[Connection], T], is_trial: bool = False) -> T:
        """Do something in a transaction, again if another transaction was in the way."""
        kind, tries = self._connection, 0
        while True:
            try:
                with closing(self._connect(is_trial)) as connection:
                    self._check_identity(connection)
                    return act(connection)
            except kind.errors as error:
                if not kind.is_passing(error):
                    raise ConflictError(f"{self.name}: {kind.say(error)}") from None
                if (tries := tries + 1) == _TRIES:
                    raise ConflictError(f"{self.name} stays busy: {kind.say(error)}") from None
                time.sleep(0.05 * tries)

    def _check_settled(self) -> None:
        """Raise if a commit may have left its change, which another would skip or repeat."""
        if why := self.recall("unsettled"):
            raise PartlyApplied(
                f"{why}; look at the rows, and if in review, reject the plan or rebase it"
            )

    def _start_afresh(self) -> None:
        """Forget the commits. In this order, a crash between the two leaves nothing `applied`."""
        self.remember("apply", None)
        self.remember("rollback", None)

    def _check_identity(self, connection: Connection) -> None:
        now = self._identity(connection)
        if (known := self.recall("identity")) is None:
            self.remember("identity", now)
        elif known != now:
            raise ConflictError(
                f"the location of {self.name} now leads to another database than the plan read"
            )

    def _review(
        self, prefix: str, statements: Sequence[str], steps: Sequence[Step], final: Sequence[str]
    ) -> tuple[str, str]:
        """Keep the steps as the change to apply, and return their diff and token."""
        dumped = list(map(dump, steps))
        token = hashlib.sha256(json.dumps(dumped).encode()).hexdigest()[:32]
        self.remember("final", list(final))
        self.remember("reviewed", {"token": token, "steps": dumped})
        return diff_of(prefix, statements, steps, self._has_step_per_statement), token

    def _rehearse_rollback(self, connection: Connection, steps: Sequence[Step]) -> list[str]:
        """Take back steps that the transaction has made, and return what is final."""
        lasting = (step for step in steps if isinstance(step, SchemaStep) and not step.undo)
        final = [f"{' '.join(step.statements[0].split())[:200]} is final" for step in lasting]
        notes = (step.notes.get("final") for step in steps if isinstance(step, RowStep))
        if final := list(dict.fromkeys([*final, *filter(None, notes)])):
            return final
        try:
            for step in inverse(steps):
                connection.perform(step)
        except Mismatch as mismatch:
            return [f"a rollback could not restore {some(mismatch.what)}"]
        return []

    def _perform(self, key: str, steps: Sequence[Step], dry_run: bool) -> None:
        def perform(connection: Connection) -> None:
            made = [connection.perform(step) for step in steps]
            if dry_run:
                return
            if key == "apply":
                self.remember("performed", list(map(dump, made)))
            self.remember(key, {"receipt": (receipt := connection.receipt(made))})
            connection.commit()
            self.remember(key, {"committed": True, "receipt": receipt})
            self._forget(key, connection)

        try:
            self._transact(perform)
        except ConflictError:
            if not self._has_committed(key):  # The commit's own reply may be what was lost.
                raise

    def _has_committed(self, key: str) -> bool:
        """Raises PartlyApplied, once, if the database cannot tell."""
        if not (kept := self.recall(key)) or "receipt" not in kept:
            return bool(kept)
        if not kept.get("committed"):
            committed = self._transact(lambda connection: connection.confirms(kept["receipt"]))
            unknown = (
                f"the {key} was interrupted at its commit, and its rows in {self.name} do not "
                "show how that ended, so it may or may not have gone through"
            )
            if committed is None:
                self.remember("unsettled", unknown)
            self.remember(key, kept | {"committed": True} if committed else None)
            self._check_settled()
            if not committed:
                return False
        with suppress(ConflictError):
            self._transact(partial(self._forget, key))
        return True

    def _forget(self, key: str, connection: Connection) -> None:
        connection.forget(self.recall(key)["receipt"])
        self.remember(key, {"committed": True})
