"""A PostgreSQL database, whose transactions cover changes of the schema too."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from legate.domain.errors import ConflictError, ToolError
from legate.domain.values import Json
from legate.plans.sandboxes.base import some
from legate.plans.sandboxes.effects import Column, Effect, Table
from legate.plans.sandboxes.servers import ServerDatabase, Statement, mentions

_OWN = "relnamespace::regnamespace::text !~ '^(pg_|information_schema$)'"
_SEQUENCES = """
    SELECT s.seqrelid::regclass::text, s.seqincrement, own.relname, t.relname, t.oid::regclass::text
    FROM pg_sequence s JOIN pg_class own ON own.oid = s.seqrelid LEFT JOIN (
        SELECT objid, refobjid FROM pg_depend
            WHERE classid = 'pg_class'::regclass AND deptype IN ('a', 'i')
        UNION SELECT refobjid, adrelid FROM pg_depend
            JOIN pg_attrdef a ON a.oid = objid AND classid = 'pg_attrdef'::regclass
    ) uses(counter, counted) ON counter = s.seqrelid LEFT JOIN pg_class t ON t.oid = counted
    WHERE pg_has_role(own.relowner, 'USAGE') AND own.relpersistence <> 't'"""
_WRITTEN = """
    SELECT DISTINCT relation::int8 FROM pg_locks WHERE pid = pg_backend_pid()
    AND locktype = 'relation' AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')"""
_NAMED = (
    f"SELECT oid::regclass::text FROM pg_class WHERE oid = ANY(%s) AND relkind = 'r' AND {_OWN}"
)
_COLUMNS = """
    SELECT attname, quote_ident(attname),
        EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisprimary
            AND attnum = ANY(indkey)),
        typcategory = 'D' OR typname = 'uuid',
        adbin IS NOT NULL OR typdefault IS NOT NULL,
        attidentity <> '' OR coalesce(pg_get_expr(adbin, adrelid) ~ 'nextval[(]', false)
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    ORDER BY attnum"""
_SCHEMA = f"""
    WITH own AS (SELECT oid, oid::regclass::text AS name, relkind FROM pg_class WHERE {_OWN})
    SELECT format('VIEW %s AS %s', name, pg_get_viewdef(oid)), 'DROP VIEW ' || name
        FROM own WHERE relkind = 'v'
    UNION ALL SELECT 'TABLE ' || name, 'DROP TABLE ' || name FROM own WHERE relkind IN ('r', 'p')
    UNION ALL SELECT pg_get_indexdef(oid), 'DROP INDEX ' || name FROM own
        WHERE relkind IN ('i', 'I')
        AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = own.oid AND contype <> 'f')
    UNION ALL SELECT format('CONSTRAINT %I ON %s %s', conname, name, pg_get_constraintdef(c.oid)),
        format('ALTER TABLE %s DROP CONSTRAINT %I', name, conname)
        FROM own JOIN pg_constraint c ON conrelid = own.oid
    UNION ALL SELECT pg_get_triggerdef(t.oid), format('DROP TRIGGER %I ON %s', tgname, name)
        FROM own JOIN pg_trigger t ON tgrelid = own.oid AND NOT tgisinternal
    UNION ALL SELECT format('POLICY %I ON %s', polname, name),
        format('DROP POLICY %I ON %s', polname, name) FROM own JOIN pg_policy ON polrelid = own.oid
    UNION ALL SELECT pg_get_ruledef(r.oid), format('DROP RULE %I ON %s', rulename, name)
        FROM own JOIN pg_rewrite r ON ev_class = own.oid AND rulename <> '_RETURN'
    UNION ALL SELECT pg_get_statisticsobjdef(s.oid),
        format('DROP STATISTICS %s.%I', stxnamespace::regnamespace, stxname)
        FROM own JOIN pg_statistic_ext s ON stxrelid = own.oid
    UNION ALL SELECT format('COLUMN %s.%I %s', name, attname, format_type(atttypid, atttypmod))
        || CASE WHEN attnotnull THEN ' NOT NULL' ELSE '' END
        || coalesce(' DEFAULT ' || pg_get_expr(adbin, adrelid), ''),
        format('ALTER TABLE %s DROP COLUMN %I', name, attname)
        FROM own JOIN pg_attribute ON attrelid = own.oid AND attnum > 0 AND NOT attisdropped
        LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum WHERE relkind IN ('r', 'p')"""
_TRIGGERS = """
    SELECT tgrelid::regclass::text, quote_ident(tgname) FROM pg_trigger
    WHERE tgrelid::regclass::text = ANY(%s) AND NOT tgisinternal AND tgenabled = 'O'"""
_OTHERS_TRIGGERS = f"""{_TRIGGERS}
    AND NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = tgrelid), 'USAGE')"""
_NOT_ADDING = "ALTER|DROP|ENABLE|DISABLE|FORCE|NO|SET|RESET|OWNER|CLUSTER|INHERIT|OF|NOT|REPLICA"


class PostgreSql(ServerDatabase):
    dialect = "PostgreSQL"
    _schemes = ("postgresql", "postgres")
    _errors = psycopg.Error
    _writes = (
        *("INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE"),
        *("CREATE", "ALTER", "DROP", "COMMENT", "GRANT", "REVOKE"),
    )
    _outside = re.compile(
        r"\b(setval|set_config|dblink\w*|lo_(im|ex)port|pg_(terminate|cancel)_backend"
        r"|pg_(read|file|ls|reload|rotate|switch|promote|stat_reset)\w*|pg_\w*replication\w*)"
        r"(?=\"?\s*\()",
        re.I,
    )
    _reversible = re.compile(
        r"[\s(]*(INSERT|UPDATE|DELETE|MERGE|WITH|TRUNCATE(?!.*\bRESTART\s+IDENTITY)"
        r"|CREATE\s+(UNIQUE\s+)?(TABLE|INDEX|VIEW)"
        r'|ALTER\s+TABLE\s+(IF\s+EXISTS\s+)?(ONLY\s+)?("[^"]*"|[^\s"])+\s+'
        rf"ADD(?!.*,\s*({_NOT_ADDING}|VALIDATE)\b))\b",
        re.I | re.S,
    )
    _only = "ONLY "
    _overriding = " OVERRIDING SYSTEM VALUE"
    _steady: frozenset[str] = frozenset()

    def _connect(self, url: str, locking: bool) -> Any:
        """Connect. No row is locked, as a concurrent change to one fails this transaction."""
        given = self.credential()
        keys: dict[str, Any] = {"user": given.get("username"), "password": given.get("password")}
        connection = psycopg.connect(
            url, connect_timeout=10, client_encoding="UTF8", **{k: v for k, v in keys.items() if v}
        )
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        connection.prepare_threshold = None
        connection.execute(f"SET statement_timeout = {round(self.fields['timeout'] * 1000)}")
        return connection

    def _prepare(self, cursor: Any, text: str) -> None:
        """Alter the sequences in use, so that they are rolled back with the transaction."""
        for name, step, own, table, spelt in cursor.execute(_SEQUENCES).fetchall():
            if mentions(text, own) or (table and mentions(text, table)):
                cursor.execute(f"ALTER SEQUENCE {name} INCREMENT BY {step}")
                self._steady |= {spelt}
        foreign = cursor.execute("SELECT relname FROM pg_class WHERE relkind = 'f'").fetchall()
        if name := next((name for (name,) in foreign if mentions(text, name)), None):
            raise ToolError(f"{name} is a foreign table, which a transaction here does not cover")

    def _run(self, cursor: Any, statement: Statement, writes: bool) -> None:
        if not writes:
            cursor.execute("SET TRANSACTION READ ONLY")
        with cursor.connection.pipeline():  # In which the server takes no second statement.
            cursor.execute(statement["sql"])

    def _settle(self, cursor: Any) -> None:
        cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")

    def _touched(self, cursor: Any, act: Callable[[], object], text: str) -> list[str]:
        """Find the tables from the locks of a trial run, which include triggers and cascades."""
        cursor.execute("SAVEPOINT first_try")
        act()
        locked = [oid for (oid,) in cursor.execute(_WRITTEN).fetchall()]
        names = cursor.execute(_NAMED, [locked]).fetchall()
        cursor.execute("ROLLBACK TO SAVEPOINT first_try")
        return sorted({name for (name,) in names + cursor.execute(_NAMED, [locked]).fetchall()})

    def _columns(self, cursor: Any, table: str) -> list[Column]:
        return [
            Column(
                name=name,
                spelt=spelt,
                read=f"{spelt}::text",
                is_key=is_key,
                is_time_or_uuid=passing,
                volatile=(passing and has_default) or (counted and table not in self._steady),
            )
            for name, spelt, is_key, passing, has_default, counted in cursor.execute(
                _COLUMNS, [table]
            ).fetchall()
        ]

    def _select(self, table: str, columns: str, limit: int) -> str:
        return f"SELECT {columns} FROM ONLY {table} LIMIT {limit}"

    def _delete_one(self, table: str, columns: list[Column]) -> str:
        same = " AND ".join(f"{c.read.replace('%', '%%')} IS NOT DISTINCT FROM %s" for c in columns)
        one = f"SELECT ctid FROM ONLY {table} WHERE {same} LIMIT 1"
        return f"DELETE FROM ONLY {table} WHERE ctid = ({one})"

    def _schema(self, cursor: Any) -> dict[str, str]:
        return dict(cursor.execute(_SCHEMA).fetchall())

    def _has_triggers(self, cursor: Any, tables: list[str]) -> bool:
        return bool(cursor.execute(_TRIGGERS, [tables]).fetchall())

    def _caveat(self, cursor: Any, effect: Effect) -> str:
        found = cursor.execute(_OTHERS_TRIGGERS, [list(effect.tables)]).fetchall()
        names = some(sorted({table for table, _ in found}))
        return names and f"# Only the owner of {names} can roll this back, as triggers must rest.\n"

    @contextmanager
    def _without_triggers(self, cursor: Any, tables: list[str]) -> Iterator[None]:
        """Disable triggers during a rollback, which restores the rows that they changed."""
        triggers = cursor.execute(_TRIGGERS, [tables]).fetchall()
        for table, name in triggers:
            cursor.execute(f"ALTER TABLE {table} DISABLE TRIGGER {name}")
        yield
        for table, name in triggers:
            cursor.execute(f"ALTER TABLE {table} ENABLE TRIGGER {name}")

    def _receipt(self, cursor: Any, effect: Effect, after: dict[str, Table]) -> Json:
        return cursor.execute("SELECT pg_current_xact_id()::text").fetchone()[0]

    def _confirms(self, cursor: Any, receipt: Json) -> bool:
        deadline = time.monotonic() + self.fields["timeout"]
        while time.monotonic() < deadline:
            (status,) = cursor.execute("SELECT pg_xact_status(%s::xid8)", [receipt]).fetchone()
            if status != "in progress":
                return bool(status == "committed")
            time.sleep(0.05)
        raise ConflictError(f"{self.name} has yet to end the plan's transaction {receipt}")

    def _say(self, error: Exception) -> str:
        return " ".join(str(error).split())
