"""Databases on a server. The working state is the plan's statements, each with its step.

Each use makes the steps in a transaction that is rolled back, so no lock is held between uses.
"""

import os
import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import ClassVar, Self, TypeVar
from urllib.parse import SplitResult, urlsplit

from legate.auth.credentials import ENV, checked, resolved
from legate.domain.errors import ConfigurationError, ConflictError, ToolError
from legate.domain.values import Json, digest
from legate.plans.sandboxes.base import BASE, some
from legate.plans.sandboxes.databases import format1
from legate.plans.sandboxes.databases.changes import (
    Row,
    RowChange,
    RowStep,
    Step,
    Table,
    dump,
    dump_row,
    load,
    load_row,
)
from legate.plans.sandboxes.databases.connection import Connection, Mismatch
from legate.plans.sandboxes.databases.database import Database
from legate.plans.sandboxes.databases.results import code_in, without_lead
from legate.plans.sandboxes.databases.review import name_of

T = TypeVar("T")
Result = dict[str, Json]
Statement = dict[str, str]
"""Its `sql`, and the key under which its `step` is kept."""

READ_SECONDS = 10
"""The longest that a query may take while the plan's own changes hold locks."""
_TRIES = 3
_READS = ("SELECT", "WITH", "SHOW", "EXPLAIN", "DESCRIBE", "VALUES", "TABLE")
_WRITE_WITHIN = re.compile(r"\b(INSERT|UPDATE|DELETE|MERGE)\b", re.I)
_OTHER_VALUES = re.compile(r"\b(SELECT|TABLE|CONFLICT|DUPLICATE|IGNORE)\b", re.I)


class ServerConnection(Connection):
    @classmethod
    @abstractmethod
    def begin(
        cls, url: str, login: Mapping[str, str], fields: Mapping[str, Json], is_trial: bool
    ) -> Self:
        """Connect, and begin a transaction with time limits. A trial's sees one snapshot."""

    @abstractmethod
    def identity(self) -> Json: ...

    @abstractmethod
    def read(self, sql: str, seconds: float) -> Result:
        """Run a query that may change nothing. The transaction is of no use afterwards."""

    @abstractmethod
    def capture(self, sql: str) -> tuple[Result, Step]:
        """Run a statement, and take it back. Raises ToolError if not all that it does is seen."""

    def too_many(self, table: str) -> ToolError:
        limit = self.fields["max_rows"]
        return ToolError(f"that changes too many rows of {table}: max_rows is {limit:,}")

    def perform(self, step: Step) -> Step:
        """Make a step. Of each row that it deletes, as many copies must stay as did at first."""
        made = super().perform(step)
        if isinstance(step, RowStep):
            for table, changes in step.tables.items():
                noted = step.notes.get("copies", {}).get(table.spelt, ())
                gone = deleted_without_key(table, changes)  # The inverse has the same notes.
                if left := {row: n for dumped, n in noted if (row := load_row(dumped)) in gone}:
                    now = zip(left, self._counts(table, list(left), True), strict=True)
                    if fewer := [name_of(table, row) for row, n in now if n < left[row]]:
                        raise Mismatch(*fewer)
        return made

    @abstractmethod
    def _counts(self, table: Table, rows: Sequence[Row], lock: bool) -> list[int]:
        """Return how many times a table has each of these rows. `lock` asks for the latest."""


def deleted_without_key(table: Table, changes: Sequence[RowChange]) -> dict[Row, None]:
    """Return the rows that go from a table, if it has no key and so may have copies of them.

    They are in order, as a step's token must not depend on the process that made it.
    """
    return {} if table.key else dict.fromkeys(old for old, _ in changes if old)


def copies_note(counts: Iterable[tuple[Row, int]]) -> Json:
    """Return a step's note of how many copies stay of the rows that it deletes from a table."""
    return [[dump_row(row), count] for row, count in counts if count]


class ServerDatabase(Database):
    _connection: ClassVar[type[ServerConnection]]
    _has_step_per_statement = True
    _schemes: ClassVar[tuple[str, ...]]
    _writes: ClassVar[tuple[str, ...]]
    _outside: ClassVar[re.Pattern[str]]
    """What reaches past a transaction."""
    _lexers: ClassVar[tuple[re.Pattern[str], ...]]
    """One for each way that the server may be set to read quotes. Each finds a `literal`, a
    `comment`, or something else that may hold quotes."""

    @classmethod
    def locate(cls, location: str) -> str:
        if location.startswith(ENV):
            return checked("custom", {"location": location})["location"]
        url = cls._parsed(location)
        if url.password or "password" in url.query:
            raise ConfigurationError("give the password before the host, or in a credential")
        return location

    def open(self) -> None:
        self._transact(lambda _: None, is_trial=True)
        self.remember("checkpoints", {BASE: []})
        self.restore(BASE)

    def checkpoint(self, label: str) -> None:
        self.remember("checkpoints", self.recall("checkpoints") | {label: self._statements})

    def restore(self, label: str) -> None:
        self.remember("working", self.recall("checkpoints")[label])

    def query(self, statement: str, *, may_write: bool) -> Result:
        sql = without_lead(statement).strip().rstrip(";")
        writes = self._screen(sql, may_write)

        def run(connection: ServerConnection) -> Result:
            statements = self._make_all(connection, afresh=False)
            if not writes:
                limit = self.fields["timeout"]
                return connection.read(sql, min(limit, READ_SECONDS) if statements else limit)
            result, step = connection.capture(sql)
            connection.perform(step)
            self.remember("working", [*statements, self._keep(sql, step)])
            return result

        return self._try(run, ToolError)

    def diff(self, prefix: str) -> tuple[str, str]:
        """Run the statements again in one snapshot, so that none sees rows that another missed."""

        def run(connection: ServerConnection) -> tuple[list[Statement], list[Step], list[str]]:
            statements = self._make_all(connection, afresh=True)
            steps = [load(self.recall(each["step"])) for each in statements]
            return statements, steps, self._rehearse_rollback(connection, steps)

        if not (old := self._statements):
            return "", ""
        for _ in range(_TRIES):
            new, steps, final = self._try(run, ConflictError)
            if self._try(partial(self._fit, statements=new), ConflictError):
                break
        else:
            raise ConflictError(
                f"the rows that the plan changes in {self.name} differ in each transaction: "
                "another program keeps changing them, or a new column has a default such as now()"
            )
        kept = self.recall("checkpoints")
        self.remember("checkpoints", {k: new if own == old else own for k, own in kept.items()})
        self.remember("working", new)
        return self._review(prefix, [f"{each['sql']};" for each in new], steps, final)

    def apply(self, token: str, *, dry_run: bool) -> None:
        format1.upgrade_server(self, self._transact)
        super().apply(token, dry_run=dry_run)

    def rollback(self, *, dry_run: bool) -> None:
        format1.upgrade_server(self, self._transact)
        super().rollback(dry_run=dry_run)

    @classmethod
    def _parsed(cls, location: str) -> SplitResult:
        """Parse a URL, less a driver's name in its scheme. No error quotes it."""
        try:
            url = urlsplit(location)
            url.port  # noqa: B018  Raises if it is no number.
        except ValueError:
            url = urlsplit("")
        scheme = url.scheme.partition("+")[0]
        if scheme not in cls._schemes or not url.path.strip("/"):
            example = f"{cls._schemes[0]}://user@host/database"
            raise ConfigurationError(f"give a location such as {example}, or ENV:NAME")
        return url._replace(scheme=scheme)

    @property
    def _statements(self) -> list[Statement]:
        return list(self.recall("working"))

    @property
    def _url(self) -> SplitResult:
        return self._parsed(resolved({f"the location of {self.name}": self.location}).popitem()[1])

    def _connect(self, is_trial: bool) -> ServerConnection:
        url = self._url
        text = f"{url.scheme}://{url.netloc}{url.path}?{url.query}".removesuffix("?")
        return self._connection.begin(text, self.credential(), self.fields, is_trial)

    def _identity(self, connection: Connection) -> str:
        assert isinstance(connection, ServerConnection)
        return digest([self._url.hostname, self._url.port, connection.identity()])

    def _screen(self, sql: str, may_write: bool) -> bool:
        """Refuse a statement that a plan may not run, and return whether it writes."""
        verb = "".join(re.findall(r"^[\s(]*([A-Za-z]+)", sql)).upper()
        if verb == "TRUNCATE":
            raise ToolError(
                "TRUNCATE is refused, as it takes rows that no one has seen; use DELETE"
            )
        if verb not in (*_READS, *self._writes):
            raise ToolError(
                f"{verb or 'that'} is refused, as {self.dialect} could not roll it back in a plan; "
                f"begin one statement with one of {', '.join(('SELECT', *self._writes))}"
            )
        if found := self._find(self._outside, sql):
            raise ToolError(f"{found} is refused, as {self.dialect} could not roll it back")
        writes = verb in self._writes or (verb == "WITH" and bool(self._find(_WRITE_WITHIN, sql)))
        if writes and not may_write:
            raise ToolError(f"{self.name} may only be read here")
        return writes

    def _find(self, words: re.Pattern[str], sql: str) -> str | None:
        """Return a match that is outside a statement's string literals and comments."""
        matches = (words.search(code_in(sql, lexer)) for lexer in self._lexers)
        return next((found[0] for found in matches if found), None)

    def _try(
        self, act: Callable[[ServerConnection], T], failure: type[ToolError | ConflictError]
    ) -> T:
        """Do something in a trial. A mismatch may come of a write that crossed with it."""

        def explained(connection: Connection) -> T:
            assert isinstance(connection, ServerConnection)
            try:
                return act(connection)
            except connection.errors as error:
                if connection.is_passing(error):
                    raise
                raise failure(connection.say(error)) from None

        for _ in range(_TRIES):
            try:
                return self._transact(explained, is_trial=True)
            except Mismatch as mismatch:
                what = some(mismatch.what)
        raise failure(f"that is refused, as it cannot be applied exactly as it is seen: {what}")

    def _make_all(self, connection: ServerConnection, afresh: bool) -> list[Statement]:
        """Make the working steps. If one no longer fits, or `afresh`, run the statements again."""
        if not afresh and self._fit(connection, self._statements):
            return self._statements
        statements = [self._run_again(connection, each) for each in self._statements]
        if not afresh:
            self.remember("working", statements)
        return statements

    def _run_again(self, connection: ServerConnection, statement: Statement) -> Statement:
        """An insert of given values keeps its step, and so the ids that the agent was told."""
        sql = statement["sql"]
        failures: tuple[type[Exception], ...] = (ToolError, *connection.errors)
        is_given = sql.upper().startswith("INSERT") and not self._find(_OTHER_VALUES, sql)
        if is_given and self._fit(connection, [statement]):
            return statement
        try:
            step = connection.capture(sql)[1]
        except failures as error:
            if connection.is_passing(error):
                raise
            raise ConflictError(
                f"the base of {self.name} has moved, and a statement of the plan now fails: "
                f"{connection.say(error)}"
            ) from None
        connection.perform(step)
        return self._keep(sql, step)

    def _fit(self, connection: ServerConnection, statements: list[Statement]) -> bool:
        """Make the statements' steps, or else none of them."""
        if not all("step" in each for each in statements):  # Format 1 kept none.
            return False
        connection.run("SAVEPOINT fitting")
        try:
            for each in statements:
                connection.perform(load(self.recall(each["step"])))
        except Mismatch:
            connection.run("ROLLBACK TO SAVEPOINT fitting")
            return False
        return True

    def _keep(self, sql: str, step: Step) -> Statement:
        self.remember(key := f"step-{os.urandom(8).hex()}", dump(step))
        return {"sql": sql, "step": key}
