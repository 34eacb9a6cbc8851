"""Database plans that format 1 left applied. What it kept is turned into steps, if that is safe.

One that it left in review needs no upgrade: it has no reviewed steps, so apply asks for a rebase.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from legate.auth.credentials import ENV
from legate.domain.errors import ConflictError
from legate.domain.values import Json
from legate.plans.sandboxes.base import Sandbox
from legate.plans.sandboxes.databases.changes import Row, RowStep, Step, Table, between, dump
from legate.plans.sandboxes.databases.comparison import FileConnection
from legate.plans.sandboxes.databases.connection import Connection
from legate.plans.sandboxes.databases.results import identifier, plain


def awaits_upgrade(sandbox: Sandbox) -> bool:
    return bool(sandbox.recall("applied")) and not sandbox.recall("apply")


def keep_as_applied(sandbox: Sandbox, steps: Sequence[Step]) -> None:
    sandbox.remember("performed", list(map(dump, steps)))
    sandbox.remember("apply", {"committed": True})


def refuse(sandbox: Sandbox, why: str) -> NoReturn:
    raise ConflictError(
        f"an earlier release applied this plan to {sandbox.name}, and kept too little to go on "
        f"safely: {why}"
    )


def upgrade_server(
    sandbox: Sandbox, transact: Callable[[Callable[[Connection], Any]], Any]
) -> None:
    def steps_of(connection: Connection) -> list[Step]:
        tables = {}
        for name, own in applied["effect"]["tables"].items():
            if not (table := connection.describe(name)):
                refuse(sandbox, f"{name} is gone")
            if sandbox.dialect == "MySQL" and any("timestamp" in c.type for c in table.columns):
                refuse(sandbox, f"the times of {name} were kept without their zone")
            sides = ([_row(sandbox, table, line) for line in own[k]] for k in ("removed", "added"))
            tables[table] = between(table, *sides)
        return [RowStep(tables)]

    if not awaits_upgrade(sandbox):
        return
    applied = sandbox.recall("applied")
    if not applied.get("committed"):
        sandbox.remember("applied", None)
        refuse(sandbox, "it was interrupted at its commit, which may have gone through")
    if sandbox.location.startswith(ENV):
        refuse(sandbox, "its location is a variable, which may now lead to another database")
    if sandbox.recall("reverted"):
        refuse(sandbox, "its rollback was interrupted")
    statements = (each["sql"].upper() for each in sandbox.recall("working"))
    if any(
        sql.startswith(("CREATE", "ALTER", "DROP", "COMMENT", "GRANT", "REVOKE"))
        for sql in statements
    ):
        refuse(sandbox, "it changed the schema")
    keep_as_applied(sandbox, transact(steps_of))


def fingerprint(sandbox: Sandbox, connection: FileConnection) -> str:
    """The digest that format 1 kept of a database that it had applied a plan to."""
    lines = _sqlite_lines if sandbox.dialect == "SQLite" else _duckdb_lines
    digests = (hashlib.sha256(f"{name}\0{line}".encode()) for name, line in lines(connection))
    return f"{sum(int.from_bytes(each.digest()) for each in digests) % 2**128:032x}"


def _row(sandbox: Sandbox, table: Table, line: str) -> Row:
    values: dict[str, Json] = json.loads(line)
    if values.keys() - {column.name for column in table.columns}:
        refuse(sandbox, f"the columns of {table.name} have changed")

    def value(text: str | None, type: str) -> str | bytes | None:
        is_binary = sandbox.dialect == "MySQL" and not type.startswith(("enum", "set"))
        is_binary &= any(word in type for word in ("binary", "blob", "bit", "geom", "point"))
        return bytes.fromhex(text[2:]) if is_binary and text else text

    return tuple(value(values.get(column.name), column.type) for column in table.columns)


def _rows(connection: Connection, name: str, query: str) -> Iterator[tuple[str, str]]:
    cursor = connection.driver.execute(query)
    columns = [column[0] for column in cursor.description]
    while some := cursor.fetchmany(1000):
        for row in some:
            values = {c: plain(v) for c, v in zip(columns, row, strict=True) if v is not None}
            yield name, json.dumps(values, ensure_ascii=False)


def _sqlite_lines(connection: FileConnection) -> Iterator[tuple[str, str]]:
    for (sql,) in connection.run("SELECT sql FROM sqlite_master WHERE sql NOT NULL"):
        yield "(schema)", sql
    yield from (("(schema)", text) for text in connection.objects() if text.startswith("PRAGMA"))
    for (name,) in connection.run(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage"
    ):
        table = connection.describe(identifier(name))
        rowid = "_rowid_ AS rowid, " if table and table.columns[0].type == "rowid" else ""
        yield from _rows(connection, name, f"SELECT {rowid}* FROM {identifier(name)}")


def _duckdb_lines(connection: FileConnection) -> Iterator[tuple[str, str]]:
    kinds = ("tables", "indexes", "views", "sequences", "triggers")
    definitions = dict.fromkeys(kinds, "concat(sql, ' -- ' || comment)") | {
        "columns": "'COMMENT ON ' || table_name || '.' || column_name || ': ' || comment",
        "schemas": "'CREATE SCHEMA ' || nullif(schema_name, 'main')",
        "functions": "concat('CREATE MACRO ', schema_name, '.', function_name, "
        "parameters::VARCHAR, parameter_types::VARCHAR, ' AS ', macro_definition, "
        "' -- ' || comment)",
    }
    own = "WHERE database_name = current_database()"
    for kind, text in definitions.items():
        found = connection.run(f"SELECT {text} FROM duckdb_{kind}() {own}")
        yield from (("(schema)", sql) for (sql,) in found if sql)
    types = f"SELECT schema_name, type_name, concat(' -- ' || comment) FROM duckdb_types() {own}"
    for schema, name, comment in connection.run(f"{types} AND NOT internal"):
        [(spelt,)] = connection.run(f"SELECT typeof(NULL::{identifier(schema, name)})")
        yield "(schema)", f"CREATE TYPE {schema}.{name} AS {spelt}{comment}"
    for table in connection.tables():
        yield from _rows(connection, table.name, f"SELECT COLUMNS(*)::VARCHAR FROM {table.spelt}")
