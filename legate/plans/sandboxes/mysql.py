"""A MySQL or MariaDB database. A change of its schema commits by itself, and so is refused."""

import math
import re
from collections import Counter
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import pymysql
from pymysql.converters import encoders

from legate.domain.errors import ToolError
from legate.domain.values import Json
from legate.plans.sandboxes.effects import Column, Effect, Row, Table, witnesses
from legate.plans.sandboxes.servers import ServerDatabase, Statement, mentions

_HERE = "FROM information_schema.{} WHERE {}_schema = DATABASE()"
_TABLES = f"""
    SELECT table_name, coalesce((SELECT transactions FROM information_schema.engines e
        WHERE e.engine = t.engine), 'NO') {_HERE.format("tables t", "table")}
    AND table_type <> 'VIEW'"""
_PROGRAMS = f"""
    SELECT table_name {_HERE.format("views", "table")}
    UNION SELECT routine_name {_HERE.format("routines", "routine")}"""
_TRIGGERED = f"SELECT event_object_table {_HERE.format('triggers', 'trigger')}"
_CASCADES = f"""
    SELECT referenced_table_name, table_name {_HERE.format("referential_constraints", "constraint")}
    AND concat(delete_rule, update_rule) REGEXP 'CASCADE|SET'
"""
_COLUMNS = f"""
    SELECT column_name, data_type, column_key, extra, coalesce(column_default, 'NULL')
    {_HERE.format("columns", "table")}
    AND table_name = %s AND extra NOT REGEXP '(VIRTUAL|STORED) GENERATED'
    ORDER BY ordinal_position"""
_OTHERS = "SELECT schema_name FROM information_schema.schemata WHERE schema_name <> DATABASE()"
_BINARY = re.compile(r"binary|blob|^bit$|geom|point|linestring|polygon")
_ONLY_ENCODERS: Any = encoders
_PASSING = ("date", "datetime", "timestamp", "time", "uuid")


class MySql(ServerDatabase):
    dialect = "MySQL"
    _schemes = ("mysql", "mariadb")
    _errors = pymysql.Error
    _writes = ("INSERT", "UPDATE", "DELETE", "REPLACE")
    _outside = re.compile(
        r"\b(OUTFILE|DUMPFILE|LOAD_FILE|NEXTVAL|SETVAL|NEXT\s+VALUE\s+FOR)\b|/\*M?!", re.I
    )
    _reversible = re.compile("")
    _locking = False

    def _connect(self, url: str, locking: bool) -> Any:
        """Connect without decoders, so that values come as the server's own text."""
        parts, given, seconds = urlsplit(url), self.credential(), self.fields["timeout"]
        options: dict[str, Any] = dict(parse_qsl(parts.query))
        verified = {"ssl_verify_cert": True, "ssl_verify_identity": True}
        connection = pymysql.connect(
            host=parts.hostname,
            port=parts.port or 3306,
            user=given.get("username") or unquote(parts.username or ""),
            password=given.get("password") or unquote(parts.password or ""),
            database=unquote(parts.path.strip("/")),
            unix_socket=options.get("unix_socket"),
            read_timeout=seconds + 1,
            conv=_ONLY_ENCODERS,
            **({"ssl_ca": options["ssl_ca"], **verified} if "ssl_ca" in options else {}),
        )
        mariadb = "MariaDB" in connection.get_server_info()
        limit = f"max_statement_time = {seconds}"
        limit = limit if mariadb else f"max_execution_time = {math.ceil(seconds * 1000)}"
        connection.query(f"SET {limit}, innodb_lock_wait_timeout = {math.ceil(seconds)}")
        connection.query("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self._locking = locking
        return connection

    def _prepare(self, cursor: Any, text: str) -> None:
        for (other,) in _all(cursor, _OTHERS):
            if re.search(rf"(?<![\w$]){re.escape(other)}`?\s*\.", text, re.I):
                raise ToolError(f"a statement that writes cannot name the database {other}")
        covered = dict(_all(cursor, _TABLES))
        if name := next((n for n in self._reach(cursor, text) if covered[n] != "YES"), None):
            raise ToolError(
                f"the table {name} has no transactions, so MySQL could not roll it back"
            )

    def _run(self, cursor: Any, statement: Statement, writes: bool) -> None:
        """Run a statement with the ids of its first run, as AUTO_INCREMENT is never rolled back."""
        if first_id := statement.get("first_id"):
            cursor.execute("SET insert_id = %s", [first_id])
        cursor.execute(statement["sql"])
        if writes and "first_id" not in statement:
            statement["first_id"] = cursor.lastrowid
        if first_id:
            cursor.execute("SET insert_id = 0")

    def _touched(self, cursor: Any, act: Callable[[], object], text: str) -> list[str]:
        return [_spelt(name) for name in self._reach(cursor, text)]

    def _reach(self, cursor: Any, text: str) -> list[str]:
        """Return the named tables and cascades, or all if it uses a trigger, view or function."""
        tables = sorted(name for name, _ in _all(cursor, _TABLES))
        reached = [name for name in tables if mentions(text, name)]
        cascades = _all(cursor, _CASCADES)
        for name in reached:
            reached += {child for parent, child in cascades if parent == name} - set(reached)
        triggered = any(name in reached for (name,) in _all(cursor, _TRIGGERED))
        unknown = triggered or any(mentions(text, name) for (name,) in _all(cursor, _PROGRAMS))
        return tables if unknown else sorted(reached)

    def _columns(self, cursor: Any, table: str) -> list[Column]:
        cursor.execute(_COLUMNS, [table[1:-1].replace("``", "`")])
        return [
            Column(
                name=name,
                spelt=_spelt(name),
                # As a double, a float shows all its digits.
                read=f"{_spelt(name)} + 0e0" if kind == "float" else _spelt(name),
                is_key=key == "PRI",
                is_time_or_uuid=kind in _PASSING,
                volatile="auto_increment" in extra
                or (kind in _PASSING and bool(extra or default != "NULL")),
                binary=bool(_BINARY.search(kind)),
            )
            for name, kind, key, extra, default in cursor.fetchall()
        ]

    def _has_triggers(self, cursor: Any, tables: list[str]) -> bool:
        return any(_spelt(name) in tables for (name,) in _all(cursor, _TRIGGERED))

    def _select(self, table: str, columns: str, limit: int) -> str:
        query = f"SELECT {columns} FROM {table} LIMIT {limit}"
        return f"{query} FOR UPDATE" if self._locking else query

    def _delete_one(self, table: str, columns: list[Column]) -> str:
        texts = (c.read if c.binary else f"CAST({c.read} AS CHAR)" for c in columns)
        same = " AND ".join(f"BINARY {text.replace('%', '%%')} <=> %s" for text in texts)
        return f"DELETE FROM {table} WHERE {same} LIMIT 1"

    def _is_set_back(self, column: Column, now: Row, was: Row) -> bool:
        """Also restore volatile columns, which ON UPDATE would otherwise change."""
        return column.volatile or super()._is_set_back(column, now, was)

    def _receipt(self, cursor: Any, effect: Effect, after: dict[str, Table]) -> Json:
        """Return rows that prove the commit, since MySQL forgets its transactions."""
        return witnesses(effect, after)

    def _confirms(self, cursor: Any, receipt: Json) -> bool:
        counts = {
            name: Counter(self._table(cursor, name).lines) for name in {w[0] for w in receipt}
        }
        return any(counts[name][line] == count for name, line, count in receipt)

    def _say(self, error: Exception) -> str:
        return str(error.args[-1]) if error.args else type(error).__name__


def _all(cursor: Any, query: str) -> list[Any]:
    cursor.execute(query)
    return list(cursor.fetchall())


def _spelt(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"
