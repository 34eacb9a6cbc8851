"""Removing deleted rows from the files of PostgreSQL's tables and indexes.

A plain VACUUM only marks their room as free, so each table that holds plain text is written anew.
The events' table, which is most of the store, holds none.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import psycopg
from psycopg import sql

from legate.domain.errors import StoreError
from legate.store.postgres.server import Connection

_PATIENCE_S = 60
_PAUSE_S = 0.05
# Whoever waits for a table's lock makes all who come later wait too.
_SETTINGS = "SET lock_timeout = '200ms'; SET statement_timeout = 0"
# A rewrite keeps the rows that some transaction or replica could still see.
_OLDER_THAN = """
SELECT FROM (
    SELECT backend_xid FROM pg_stat_activity WHERE pid <> pg_backend_pid()
    UNION ALL SELECT backend_xmin FROM pg_stat_activity WHERE pid <> pg_backend_pid()
        AND (datname = current_database() OR datname IS NULL)
        AND backend_type IS DISTINCT FROM 'autovacuum worker'
    UNION ALL SELECT transaction FROM pg_prepared_xacts
    UNION ALL SELECT xmin FROM pg_replication_slots
) held(xid) WHERE age(xid) >= age(%s::xid8::xid) LIMIT 1
"""
_SEARCH = "message_search"
_ONE_AT_A_TIME = "SELECT pg_try_advisory_lock(-3)"
_IS_OWNER = "SELECT pg_has_role(datdba, 'USAGE') FROM pg_database WHERE datname = current_catalog"
_COLUMNS = """
SELECT attname, format_type(atttypid, atttypmod), nullif(attcollation, 0)::regcollation::text
FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped
    AND atttypid IN ('text'::regtype, 'text[]'::regtype, 'bytea'::regtype)
"""


def scrub(connection: Connection, tables: Sequence[str]) -> None:
    """Rewrite tables without their deleted rows. Close the connection to let the next begin."""
    if connection.execute(_IS_OWNER).fetchone() != (True,):  # VACUUM would only warn, and skip.
        raise StoreError("its tables can be rewritten only by the owner of the database")
    connection.execute(_SETTINGS)
    # A statement that waited for this lock would be a transaction that its holder waits for.
    while connection.execute(_ONE_AT_A_TIME).fetchone() != (True,):
        time.sleep(_PAUSE_S)
    _wait_for_older_transactions(connection)
    for table in tables:
        name = sql.Identifier(table)
        with _without_word_index(connection) if table == _SEARCH else nullcontext():
            _rewrite(connection, table)
        if not connection.execute(sql.SQL("SELECT FROM {} LIMIT 1").format(name)).rowcount:
            _when_free(connection, table, _forget_statistics(connection, table))
    # The planner's statistics quote rows, and are a table too.
    _wait_for_older_transactions(connection)
    _rewrite(connection, "pg_statistic")


@contextmanager
def _without_word_index(connection: Connection) -> Iterator[None]:
    """Drop the full-text index and rebuild it afterwards, with the table open to others."""
    _when_free(connection, _SEARCH, sql.SQL(f"DROP INDEX IF EXISTS {_SEARCH}_words"))
    try:
        yield
    finally:
        connection.execute("SET lock_timeout = 0")
        connection.execute(
            f"CREATE INDEX CONCURRENTLY {_SEARCH}_words ON {_SEARCH} USING gin (words)"
        )
        connection.execute(_SETTINGS)


def _rewrite(connection: Connection, table: str) -> None:
    statement = sql.SQL("VACUUM (FULL, ANALYZE) {}").format(sql.Identifier(table))
    _when_free(connection, table, statement)


def _forget_statistics(connection: Connection, table: str) -> sql.Composed:
    """Drop column statistics by restating types, as ANALYZE keeps those of an empty table."""
    changes = [
        sql.SQL("ALTER {} TYPE {} {}").format(
            sql.Identifier(column),
            sql.SQL(type),
            sql.SQL(f"COLLATE {collation}" if collation else ""),
        )
        for column, type, collation in connection.execute(_COLUMNS, [table])
    ]
    return sql.SQL("ALTER TABLE {} {}").format(sql.Identifier(table), sql.SQL(", ").join(changes))


def _wait_for_older_transactions(connection: Connection) -> None:
    ((now,),) = connection.execute("SELECT pg_current_xact_id()::text")
    for _ in _attempts("a transaction or a replica that is older than the erasure still sees it"):
        if not connection.execute(_OLDER_THAN, [now]).rowcount:
            return


def _when_free(connection: Connection, table: str, statement: sql.SQL | sql.Composed) -> None:
    for _ in _attempts(f"a reader keeps the table {table} from being rewritten"):
        try:
            connection.execute(statement)
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
            time.sleep(4 * _PAUSE_S)
        else:
            return


def _attempts(failure: str) -> Iterator[None]:
    deadline = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline:
        yield
        time.sleep(_PAUSE_S)
    raise StoreError(failure)
