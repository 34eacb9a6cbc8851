"""A MySQL or MariaDB database. Checksums that the server makes show what a statement changed.

A change of its schema commits by itself, and so is refused.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql
from pymysql.converters import encoders

from legate.domain.errors import ToolError
from legate.domain.values import Json
from legate.plans.sandboxes.databases.changes import (
    Column,
    Row,
    RowChange,
    RowChanges,
    RowStep,
    Step,
    Table,
    between,
    with_key_changes,
)
from legate.plans.sandboxes.databases.connection import MARK, Batch, Mismatch, any_of, batches_of
from legate.plans.sandboxes.databases.mysql_checksums import bucket_of, checksum_of
from legate.plans.sandboxes.databases.mysql_reach import (
    CHANGES_OLD_ROWS,
    ForeignKey,
    Name,
    Reach,
    Triggers,
)
from legate.plans.sandboxes.databases.mysql_receipts import Receipts
from legate.plans.sandboxes.databases.mysql_routines import LEXERS
from legate.plans.sandboxes.databases.mysql_triggers import COUNTER, TriggerWriter
from legate.plans.sandboxes.databases.mysql_zones import in_servers_zone
from legate.plans.sandboxes.databases.results import identifier, result_of
from legate.plans.sandboxes.databases.review import name_of
from legate.plans.sandboxes.databases.server import (
    Result,
    ServerConnection,
    ServerDatabase,
    copies_note,
    deleted_without_key,
)

_COLUMNS = f"""
    SELECT column_name, data_type, column_type, column_key, extra FROM information_schema.columns
    WHERE table_schema = {MARK} AND table_name = {MARK} ORDER BY ordinal_position"""
_UNIQUE = f"""
    SELECT column_name FROM information_schema.statistics
    WHERE table_schema = {MARK} AND table_name = {MARK} AND NOT non_unique"""
_BINARY = re.compile(r"binary|blob|^bit|geom|point|linestring|polygon")
_GENERATED = re.compile("(VIRTUAL|STORED) GENERATED")
_DELETES_HISTORY = re.compile(r"\bDELETE\s+HISTORY\b", re.I)
_ONLY_ENCODERS: Any = encoders
_PASSING = (1205, 1213, 1020)
_READ_ONLY = 1792
_ROWS_AT_ONCE = 400
_HIDDEN_KEYS = (
    "rows of tables that this role cannot see may refer to the rows that it deletes or rekeys, and "
    "go with them; a role with REFERENCES ON *.* can tell"
)
_HIDDEN_WRITES = (
    "its triggers may write to tables that this role cannot see; a role with REFERENCES ON *.* "
    "can tell"
)


class MySqlConnection(ServerConnection):
    errors = (pymysql.Error,)
    _for_update = " FOR UPDATE"
    _another: Callable[[], "MySqlConnection"]
    _zone = "@zone"
    _has_written = False
    _own: RowChanges

    @classmethod
    def begin(
        cls, url: str, login: Mapping[str, str], fields: Mapping[str, Json], is_trial: bool
    ) -> Self:
        """Connect without decoders, so that values come as the server's own text."""
        parts, seconds = urlsplit(url), math.ceil(fields["timeout"])
        options: dict[str, Any] = dict(parse_qsl(parts.query))
        verified = {"ssl_verify_cert": True, "ssl_verify_identity": True}
        driver = pymysql.connect(
            host=parts.hostname,
            port=parts.port or 3306,
            user=login.get("username") or unquote(parts.username or ""),
            password=login.get("password") or unquote(parts.password or ""),
            database=unquote(parts.path.strip("/")),
            unix_socket=options.get("unix_socket"),
            read_timeout=seconds + 1,
            conv=_ONLY_ENCODERS,
            binary_prefix=True,  # Or PyMySQL 1.1 sends bytes as text, which the server converts.
            **({"ssl_ca": options["ssl_ca"], **verified} if "ssl_ca" in options else {}),
        )
        connection = cls(driver, fields)
        connection._another = partial(cls.begin, url, login, fields, is_trial)
        connection._limit(seconds)
        waits = f"innodb_lock_wait_timeout = 1, lock_wait_timeout = 1, wait_timeout = {seconds + 1}"
        connection.run(f"SET {waits}, @zone = @@time_zone, @mode = @@sql_mode")
        connection.run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        return connection

    @classmethod
    def say(cls, error: Exception) -> str:
        return str(error.args[-1]) if error.args else type(error).__name__

    @classmethod
    def is_passing(cls, error: Exception) -> bool:
        return bool(error.args) and error.args[0] in _PASSING

    def identity(self) -> Json:
        return list(self.run("SELECT DATABASE(), @@server_id, @@datadir")[0])

    def describe(self, spelt: str) -> Table | None:
        if not (name := self._reach.name_of(spelt)):
            return None
        self.run(f"SELECT * FROM {spelt} LIMIT 0")  # It fails if a column is hidden from the role.
        found = self.run(_COLUMNS, name)
        stored = [each for each in found if not _GENERATED.search(each[4])]
        key = [n for n, each in enumerate(stored) if each[3] == "PRI"]
        # The row's other values do not settle these, so they are shown and compared too.
        zoned = self._reach.zoned(spelt)
        stored += [each for each in found if each[0] in zoned and "STORED" in each[4]]
        parents = {key.parent for key in self._reach.foreign_keys if key.child == name}
        return Table(
            name=name[1] if name[0] == self._reach.database else ".".join(name),
            spelt=spelt,
            columns=tuple(_column(*each) for each in stored),
            key=tuple(key) if len(key) == sum(each[3] == "PRI" for each in found) else (),
            parents=tuple(sorted(map(self._reach.spelt, parents))),
        )

    def select(
        self, table: Table, where: str, values: Sequence[Any] = (), lock: bool = False
    ) -> list[Row]:
        """Give text as its stored bytes if it would not come back from Unicode as it is."""
        self._use_zone_of(table)
        charsets = self._reach.charsets(table.spelt)
        raw = {
            n: _raw(c, charsets[c.name]) for n, c in enumerate(table.columns) if c.name in charsets
        }
        wider = table.model_copy(update={"columns": (*table.columns, *raw.values())})
        rows = super().select(wider, where, values, lock)
        return [_with_raw(row, list(raw)) for row in rows] if raw else rows

    def read(self, sql: str, seconds: float) -> Result:
        """A function can write even to a table without transactions, unless this is read-only."""
        if not self._has_written:
            self.driver.rollback()
            self.run("START TRANSACTION READ ONLY")
        else:
            with closing(self._another()) as other:
                try:
                    other.read(sql, seconds)
                except pymysql.Error as error:
                    if error.args[0] == _READ_ONLY:
                        raise
        self._limit(seconds)
        return self._run_given(sql)

    def capture(self, sql: str) -> tuple[Result, Step]:
        tables = self._described(self._reach.of_statement(sql))
        # A write sees rows that the snapshot does not, and only a key can tell them apart later.
        locks = {t: not t.key and bool(CHANGES_OLD_ROWS.search(sql)) for t in tables}
        before = {table: self._checksums(table, locks[table]) for table in tables}
        self.run("SAVEPOINT trying")
        self.run("SET timestamp = DEFAULT")
        self.run(f"SET timestamp = {(now := self.run('SELECT @@timestamp')[0][0])}")
        result, after = self._run_given(sql), {}
        for table in tables:
            if buckets := {n for n, *_ in before[table] ^ self._checksums(table, locks[table])}:
                after[table] = buckets, self._rows_in(table, buckets, locks[table])
        self.run("ROLLBACK TO SAVEPOINT trying")
        if any(code == "1196" for _, code, _ in self.run("SHOW WARNINGS")):
            raise ToolError(
                "that is refused: it has written to a table without transactions that this role "
                "cannot see, and that write stays"
            )
        changes = {t: self._changes(t, *found, locks[t]) for t, found in after.items()}
        changes = {table: own for table, own in changes.items() if own}
        if sum(map(len, changes.values())) > self.fields["max_rows"]:
            raise self.too_many(", ".join(table.name for table in changes))
        copies = {  # Identical rows share a bucket.
            table.spelt: copies_note(Counter(row for row in after[table][1] if row in gone).items())
            for table, own in changes.items()
            if (gone := deleted_without_key(table, own))
        }
        notes = {"time": now, "final": self._unseen(changes), "copies": copies}
        return result, RowStep(changes, notes)

    def receipt(self, steps: Sequence[Step]) -> Json:
        return Receipts(self, self._counts).make(steps)

    def confirms(self, receipt: Json) -> bool | None:
        return Receipts(self, self._counts).confirms(receipt)

    def _counts(self, table: Table, rows: Sequence[Row], lock: bool) -> list[int]:
        if table.key:
            found = set(self.current(table, rows, lock).values())
            return [int(row in found) for row in rows]
        same = self._alike(table)
        return [len(self.select(table, same, row, lock)) for row in rows]

    def _change_rows(self, step: RowStep) -> RowStep:
        self._has_written = True
        triggers = self._triggers_of(step.tables)
        reached = self._described(triggers.tables) if triggers else []
        time = step.notes.get("time", "DEFAULT")  # So that triggers and defaults give the same.
        if any(self._reach.keeps_history(table.spelt) for table in (*step.tables, *reached)):
            time = "DEFAULT"  # An earlier time would rewrite the history since then.
        self.run(f"SET timestamp = {time}, sql_mode = concat(@mode, ',NO_AUTO_VALUE_ON_ZERO')")
        self._own = step.tables
        self._check_children(step.tables, step.tables)
        if triggers:
            writer = TriggerWriter(self, self._write_all, self._another)
            writer.write(step.tables, reached, triggers.destroy)
        else:
            self._write_all(batches_of(step.tables))
            self._check_after(step.tables)
        # A row that is to be deleted may have followed its parent to a new key instead.
        back = step.inverse().tables
        self._check_children({t: list(filter(all, own)) for t, own in back.items()}, back)
        return step

    def _write(self, batch: Batch) -> int:
        if batch.kind == "delete":  # A new row may be its child too, by a key in another case.
            keyed = {table: own for table, own in self._own.items() if table.key}
            self._check_children({batch.table: batch.changes}, keyed)
        if generated := self._reach.zoned(batch.table.spelt):
            return self._write_zoned(batch, generated)
        self._use_zone_of(batch.table)
        return super()._write(batch)

    def _write_zoned(self, batch: Batch, generated: set[str]) -> int:
        """Write in the server's time zone, as generated values and their indexes follow it.

        A local time may stand for two instants, so other rows than these may be written.
        """
        table, local = batch.table, in_servers_zone(batch, generated, self.run)
        keyless = Counter(() if table.key else (each.rows[0] for each in batch.changes))
        before = self._counts(table, list(keyless), False)
        self._use_zone("@zone")
        count = super()._write(local)
        after = self._counts(table, list(keyless), False)
        moved = [abs(new - old) for old, new in zip(before, after, strict=True)]
        if count > len(batch.changes) or moved != list(keyless.values()):
            raise Mismatch(f"rows of {table.name}, whose values depend on the time zone")
        return count

    def _delete(self, table: Table, rows: Sequence[Row]) -> tuple[str, Sequence[Row]]:
        """Without a key, delete one row that matches in every column."""
        if table.key:
            return super()._delete(table, rows)
        same = self._alike(table)
        return f"DELETE FROM {table.spelt} WHERE {same} LIMIT 1", rows

    def _check_children(self, tables: RowChanges, allowed: RowChanges) -> None:
        """Raise if a row that is not `allowed` refers to one that a change deletes or rekeys."""
        by_name = {table.spelt: table for table in tables}
        for key in self._reach.foreign_keys:
            parent = by_name.get(self._reach.spelt(key.parent))
            if parent and (gone := _gone(parent, tables[parent], key)):
                (child,) = self._described([key.child])
                own = (c for t, each in allowed.items() if t.spelt == child.spelt for c in each)
                known = Counter(old for old, _ in own if old)
                columns = [Column(name=n, spelt=_spelt(n), type="", read="") for n in key.columns]
                for start in range(0, len(gone), _ROWS_AT_ONCE):
                    some = gone[start : start + _ROWS_AT_ONCE]
                    values = [value for row in some for value in row]
                    found = self.select(child, any_of(columns, len(some)), values, lock=True)
                    if others := Counter(found) - known:
                        raise Mismatch(*(name_of(child, row) for row in others))

    def _unseen(self, changes: RowChanges) -> str | None:
        """Say what these changes may do to tables that are hidden from the role."""
        if self._reach.sees_all:
            return None
        if any(map(self._may_cascade, changes, changes.values())):
            return _HIDDEN_KEYS
        return _HIDDEN_WRITES if self._triggers_of(changes) else None

    def _triggers_of(self, tables: Iterable[Table]) -> Triggers | None:
        return self._reach.of_triggers(filter(None, (self._reach.name_of(t.spelt) for t in tables)))

    def _may_cascade(self, table: Table, changes: Sequence[RowChange]) -> bool:
        unique = {name for (name,) in self.run(_UNIQUE, self._reach.name_of(table.spelt) or ())}
        changed = {table.columns[n].name for each in changes for n in each.changed}
        return bool(unique) and (bool(unique & changed) or any(not new for _, new in changes))

    def _checksums(self, table: Table, lock: bool) -> set[tuple[str, str, str]]:
        self._use_zone_of(table)
        what = f"{bucket_of(table)}, count(*), sum({checksum_of(table.columns)})"
        locking = " LOCK IN SHARE MODE" if lock else ""
        return set(self.run(f"SELECT {what} FROM {table.spelt} GROUP BY 1{locking}"))

    def _rows_in(self, table: Table, buckets: set[str], lock: bool) -> list[Row]:
        limit = 5 * self.fields["max_rows"]  # A bucket also has rows that did not change.
        where = f"{bucket_of(table)} IN ({', '.join(buckets)}) LIMIT {limit + 1}"
        if len(rows := self.select(table, where, lock=lock)) > limit:
            raise self.too_many(table.name)
        return rows

    def _changes(
        self, table: Table, buckets: set[str], after: list[Row], lock: bool
    ) -> list[RowChange]:
        changes = between(table, self._rows_in(table, buckets, lock), after)
        if table.key:  # The statement saw the latest rows, which may be newer than the snapshot.
            latest = self.current(table, (each.rows[0] for each in changes), lock=True)
            changes = between(table, latest.values(), (new for _, new in changes if new))
        return with_key_changes(table, changes)

    def _described(self, names: Sequence[Name]) -> list[Table]:
        return list(filter(None, (self.describe(self._reach.spelt(name)) for name in names)))

    def _alike(self, table: Table) -> str:
        """A condition that a row has exactly the parameters' values."""
        return " AND ".join(self._same(table, column) for column in table.columns)

    def _same(self, table: Table, column: Column) -> str:
        if charset := self._reach.charsets(table.spelt).get(column.name):
            given = f"CAST(CONVERT({MARK} USING {charset}) AS BINARY)"
            return f"CAST({column.spelt} AS BINARY) <=> {given}"
        text = column.read if _BINARY.search(column.type) else f"CAST({column.read} AS CHAR)"
        return f"CAST({text} AS BINARY) <=> {MARK}"

    def _run_given(self, sql: str) -> Result:
        self._zone = "@zone"
        self.run("SET time_zone = @zone, sql_mode = @mode")
        cursor = self._cursor()
        cursor.execute(sql)
        return result_of(cursor)

    def _use_zone_of(self, table: Table) -> None:
        """Read and write a TIMESTAMP in UTC, in which no hour comes twice."""
        has_instants = any(column.type.startswith("timestamp") for column in table.columns)
        self._use_zone("'+00:00'" if has_instants else "@zone")

    def _use_zone(self, zone: str) -> None:
        if zone != self._zone:
            self.run(f"SET time_zone = {zone}")
            self._zone = zone

    def _limit(self, seconds: float) -> None:
        name, scale = (
            ("max_statement_time", 1) if self._is_mariadb else ("max_execution_time", 1000)
        )
        self.run(f"SET {name} = {math.ceil(seconds * scale)}")

    @property
    def _is_mariadb(self) -> bool:
        return "MariaDB" in self.driver.get_server_info()

    @cached_property
    def _reach(self) -> Reach:
        return Reach(self.run)


class MySql(ServerDatabase):
    dialect = "MySQL"
    _connection = MySqlConnection
    _schemes = ("mysql", "mariadb")
    _writes = ("INSERT", "UPDATE", "DELETE", "REPLACE")
    _outside = re.compile(
        r"\b(OUTFILE|DUMPFILE)(?=\s*['\"])|\b(LOAD_FILE|NEXTVAL|SETVAL|NEXT\s+VALUE\s+FOR)\b|/\*M?!",
        re.I,
    )
    _lexers = LEXERS

    def _screen(self, sql: str, may_write: bool) -> bool:
        if self._find(_DELETES_HISTORY, sql):
            raise ToolError("DELETE HISTORY is refused, as no diff would show the rows that go")
        return super()._screen(sql, may_write)


def _column(name: str, kind: str, type: str, key: str, extra: str) -> Column:
    return Column(
        name=name,
        spelt=_spelt(name),
        type=type + COUNTER if "auto_increment" in extra else type,
        read=f"{_spelt(name)} + 0e0" if kind == "float" else _spelt(name),  # For all its digits.
        is_automatic="on update" in extra.lower(),
    )


def _raw(column: Column, charset: str) -> Column:
    """A column that has another's bytes where Unicode would change them, and is null elsewhere."""
    back = f"CONVERT(CONVERT({column.spelt} USING utf8mb4) USING {charset})"
    read = f"nullif(CAST({column.spelt} AS BINARY), CAST({back} AS BINARY))"
    return column.model_copy(update={"read": read})


def _with_raw(row: Row, places: Sequence[int]) -> Row:
    """Move a row's last values, from `_raw` columns, into these places unless they are null."""
    raw = dict(zip(places, row[-len(places) :], strict=True))
    return tuple(raw.get(n) or value for n, value in enumerate(row[: -len(places)]))


def _gone(parent: Table, changes: Sequence[RowChange], key: ForeignKey) -> list[Row]:
    """The values that a foreign key may refer to, of the rows that lose them."""
    names = [column.name.lower() for column in parent.columns]
    if any(name.lower() not in names for name in key.referred):
        raise Mismatch(f"a foreign key on a generated column of {parent.name}")
    places = [names.index(name.lower()) for name in key.referred]
    losing = (each for each in changes if not each.after or set(places) & set(each.changed))
    return [tuple(old[n] for n in places) for old, _ in losing if old]


def _spelt(name: str) -> str:
    return identifier(name, quote="`")
