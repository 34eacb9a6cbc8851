"""A SQLite database."""

import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from legate.domain.errors import ConflictError, ToolError
from legate.domain.values import Json
from legate.plans.sandboxes import rows
from legate.plans.sandboxes.disk import copy
from legate.plans.sandboxes.embedded import EmbeddedDatabase, identifier

_HEADER = ("user_version", "application_id")
_HARMLESS_PRAGMAS = {
    *("table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo"),
    *("foreign_key_list", "foreign_key_check", "foreign_keys", "defer_foreign_keys"),
    *("integrity_check", "quick_check", "data_version", "page_size", *_HEADER),
}
_KEYS_OFF_ALONE = re.compile(r"\s*PRAGMA\s+foreign_keys\s*=\s*(off|0|false|no)[\s;]*", re.I)


class Sqlite(EmbeddedDatabase):
    dialect = "SQLite"
    _errors = sqlite3.Error

    def query(self, statement: str, *, may_write: bool) -> dict[str, Json]:
        deadline, result = time.monotonic() + self.fields["timeout"], {}
        self._check_copy()
        if _KEYS_OFF_ALONE.fullmatch(statement):
            raise ToolError("that pragma lasts one call, so send it with the statements it is for")
        with closing(_open(self.working_copy)) as connection:
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute(f"PRAGMA query_only = {not may_write}")
            connection.set_authorizer(_authorize)
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
            try:
                for each in _statements(statement):
                    with closing(connection.execute(each)) as cursor:
                        result = rows.result_of(cursor)
                connection.commit()
            except sqlite3.Error as error:
                raise self._failed(error, time.monotonic() > deadline) from None
        return result

    @classmethod
    def _connect(cls, path: Path) -> AbstractContextManager[sqlite3.Connection]:
        connection = _open(path)
        connection.execute("BEGIN")
        return closing(connection)

    @classmethod
    def _tables(cls, connection: sqlite3.Connection) -> dict[str, str]:
        """Return each table's query. Virtual tables are skipped: shadow tables hold their rows."""
        found = connection.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage"
        )
        return {name: _with_rowid(connection, name) for (name,) in found.fetchall()}

    def _schema(self, connection: sqlite3.Connection) -> list[str]:
        defined = connection.execute("SELECT sql FROM sqlite_master WHERE sql NOT NULL").fetchall()
        header = ((name, connection.execute(f"PRAGMA {name}").fetchone()[0]) for name in _HEADER)
        return [sql for (sql,) in defined] + [f"PRAGMA {k} = {v}" for k, v in header if v]

    def _copy(self, source: Path, target: Path) -> None:
        (spare := self.folder / "copying.db").unlink(missing_ok=True)
        with self._reading(source) as connection, closing(sqlite3.connect(spare)) as new:
            self._tables(connection)  # Waits for a writer as long as usual, and a backup for ever.
            connection.backup(new)
            new.execute("PRAGMA journal_mode = DELETE")
        copy(spare, target)
        spare.unlink()

    @contextmanager
    def _replacing(self, source: Path) -> Iterator[sqlite3.Connection]:
        """Overwrite the database by a backup: one transaction, safe while others have it open."""
        real = Path(self.location)

        def stamp() -> list[tuple[int, int]]:
            files = (file.stat() for file in (real, Path(f"{real}-wal")) if file.exists())
            return [(each.st_mtime_ns, each.st_size) for each in files]

        def once_locked(status: int, remaining: int, total: int) -> None:
            if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                raise ConflictError(f"{self.name} is locked by another program")
            if remaining == total - 1 > 0 and stamp() != before:
                raise ConflictError(f"another program has just written to {self.name}")

        with closing(_open(real)) as connection, closing(_open(source)) as new:
            self._tables(connection)
            before = stamp()
            yield connection
            new.backup(connection, pages=1, progress=once_locked)


def _open(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, isolation_level=None)
    connection.text_factory = lambda text: text.decode(errors="backslashreplace")
    return connection


def _with_rowid(connection: sqlite3.Connection, table: str) -> str:
    """Return a table's query, with the rowid if no column shows it: data may refer to it."""
    keys = connection.execute("SELECT upper(type) FROM pragma_table_info(?) WHERE pk", [table])
    plain, whole = (
        f"SELECT {what} FROM {identifier(table)}" for what in ("*", "_rowid_ AS rowid, *")
    )
    try:
        connection.execute(f"{whole} LIMIT 0")
    except sqlite3.OperationalError:  # It is WITHOUT ROWID.
        return plain
    return plain if keys.fetchall() == [("INTEGER",)] else whole


def _authorize(action: int, first: str | None, *_: str | None) -> int:
    """Deny ATTACH, which VACUUM INTO uses too, and the pragmas that may reach other files."""
    pragma = action == sqlite3.SQLITE_PRAGMA and (first or "").lower() not in _HARMLESS_PRAGMAS
    return sqlite3.SQLITE_DENY if pragma or action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK


def _statements(script: str) -> Iterator[str]:
    statement = ""
    for piece in f"{script}\n".split(";"):
        statement += f"{piece};"
        if sqlite3.complete_statement(statement):
            if rows.without_lead(statement) != ";":
                yield statement
            statement = ""
    if statement:
        raise ToolError("the last statement is incomplete")
