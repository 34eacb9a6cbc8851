"""A PostgreSQL database. Its row versions show what a statement changed, and its counters where."""

import json
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict

from legate.domain.errors import ConfigurationError, ConflictError, ToolError
from legate.domain.values import Json
from legate.plans.sandboxes.base import some
from legate.plans.sandboxes.databases import postgresql_schema as schema
from legate.plans.sandboxes.databases.changes import (
    Column,
    Guard,
    Row,
    RowChange,
    RowChanges,
    RowStep,
    SchemaStep,
    Step,
    Table,
    between,
    with_key_changes,
)
from legate.plans.sandboxes.databases.connection import MARK, Batch, Mismatch, batches_of
from legate.plans.sandboxes.databases.results import mentions, quoted_by, result_of
from legate.plans.sandboxes.databases.server import (
    Result,
    ServerConnection,
    ServerDatabase,
    copies_note,
    deleted_without_key,
)

_ON_SCHEMA = ("CREATE", "ALTER", "DROP", "COMMENT", "GRANT", "REVOKE")
_RUNS_TEXT = re.compile(r"^(CREATE|ALTER)\b|\b(query_to_xml|ts_stat|ts_rewrite|crosstab)", re.I)
_PASSING = ("40001", "40P01", "55P03")
_LOCK_MS = 500  # Others queue behind a transaction that waits for a table.
_IDENTITY = """
    SELECT system_identifier::text, oid::text, current_schemas(false)::text
    FROM pg_control_system(), pg_database WHERE datname = current_database()"""
_RELATIONS = f"""
    SELECT oid::regclass::text, relname, relkind = 'f',
        has_table_privilege(oid, 'SELECT') AND NOT row_security_active(oid)
    FROM pg_class WHERE relkind IN ('r', 'f') AND {schema.IS_OWN}"""
_WRITES = """
    SELECT oid::regclass::text, oid, n FROM pg_class, LATERAL (SELECT
        pg_stat_get_xact_tuples_inserted(oid) + pg_stat_get_xact_tuples_updated(oid)
        + pg_stat_get_xact_tuples_deleted(oid)) counted(n) WHERE relkind IN ('r', 'm') AND n > 0"""
_DELETES = f"""
    SELECT name, pg_stat_get_xact_tuples_deleted(to_regclass(name))
    FROM unnest({MARK}::text[]) name"""
_FILES = f"SELECT oid, relfilenode FROM pg_class WHERE relkind = 'r' AND {schema.IS_OWN}"
_HELD = """
    SELECT c.oid, relfilenode, relname, EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
    FROM pg_locks JOIN pg_class c ON c.oid = relation
    WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock'"""
_BLANK = f"SELECT oid FROM unnest({MARK}::oid[]) oid WHERE pg_relation_size(oid) = 0"
_FOREIGN_WRITES = """
    SELECT relname FROM pg_locks JOIN pg_class c ON c.oid = relation
    WHERE pid = pg_backend_pid() AND relkind = 'f' AND mode = 'RowExclusiveLock'"""
_COLUMNS = f"""
    SELECT attname, quote_ident(attname), format_type(atttypid, atttypmod), attnum = ANY((
        SELECT indkey[0:indnkeyatts - 1] FROM pg_index
        WHERE indrelid = a.attrelid AND indisunique AND indisvalid AND indpred IS NULL
        AND NOT EXISTS (SELECT FROM unnest(indkey) k LEFT JOIN pg_attribute o
            ON o.attrelid = indrelid AND o.attnum = k
            WHERE o.attnotnull IS NOT TRUE OR o.attgenerated <> '')
        ORDER BY indisprimary DESC, indexrelid LIMIT 1)::int2[])
    FROM pg_attribute a WHERE attrelid = to_regclass({MARK}) AND attnum > 0 AND NOT attisdropped
    AND attgenerated = '' ORDER BY attnum"""
_PARENTS = f"""
    SELECT DISTINCT confrelid::regclass::text FROM pg_constraint
    WHERE conrelid = to_regclass({MARK}) AND contype = 'f' ORDER BY 1"""
_TRIGGERS = f"""
    SELECT tgrelid::regclass::text, quote_ident(tgname), tgenabled = 'A',
        pg_has_role(relowner, 'USAGE')
    FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid
    WHERE tgrelid IN (SELECT to_regclass(unnest({MARK}::text[])))
    AND NOT tgisinternal AND tgenabled IN ('O', 'A')"""
_DELETE_ALIKE = f"""
    WITH gone AS (DELETE FROM ONLY {{table}} WHERE ctid = ANY(ARRAY(
        SELECT place FROM (
            SELECT place, times, row_number() OVER (PARTITION BY value) AS n
            FROM (SELECT value, count(*) AS times FROM jsonb_array_elements({MARK}::jsonb)
                GROUP BY 1) given
            JOIN (SELECT ctid AS place, to_jsonb(ARRAY[{{reads}}]) AS value
                FROM ONLY {{table}}) own USING (value)
        ) alike WHERE n <= times)) RETURNING 1)
    SELECT count(*) FROM gone"""
_COUNT_ALIKE = f"""
    SELECT value, count(*) FROM jsonb_array_elements({MARK}::jsonb)
    JOIN (SELECT to_jsonb(ARRAY[{{reads}}]) AS value FROM ONLY {{table}}) own USING (value)
    GROUP BY 1"""
# A server resets its statistics when it recovers from a crash, and a replica has its own.
_LAST_CRASH = "extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())::text"
_HOLDS_ID = f"SELECT 1 FROM pg_locks WHERE transactionid = {MARK}::xid8::xid"
_SEQUENCES = "SELECT seqrelid::int8, seqrelid::regclass::text FROM pg_sequence"
# A version that a transaction no older than this one made, or ended. The bound is for frozen rows.
_MADE = "age(xmin) BETWEEN -10000000 AND 0"
_ENDED = """xmax <> '0' AND (age(xmax) BETWEEN -10000000 AND 0
    OR mxid_age(xmax) BETWEEN 0 AND mxid_age('1') - {})"""


class PostgreSqlConnection(ServerConnection):
    errors = (psycopg.Error,)
    _for_update = " FOR NO KEY UPDATE"
    _first_sequences: frozenset[int] | None = None

    @classmethod
    def begin(
        cls, url: str, login: Mapping[str, str], fields: Mapping[str, Json], is_trial: bool
    ) -> Self:
        try:
            given: dict[str, Any] = conninfo_to_dict(url)
        except psycopg.Error:  # Its text may quote the password.
            raise ConfigurationError("the location is not a URL that PostgreSQL reads") from None
        keys = {"user": login.get("username"), "password": login.get("password")}
        given |= {key: value for key, value in keys.items() if value}
        driver = psycopg.connect(**{"connect_timeout": 10, **given, "client_encoding": "UTF8"})
        levels = psycopg.IsolationLevel
        driver.isolation_level = levels.REPEATABLE_READ if is_trial else levels.READ_COMMITTED
        driver.prepare_threshold = None
        limit = round(fields["timeout"] * 1000)
        driver.execute(
            f"SET LOCAL statement_timeout = {limit}; SET LOCAL lock_timeout = {_LOCK_MS}; "
            f"SET LOCAL idle_in_transaction_session_timeout = {limit}; "
            "SET LOCAL extra_float_digits = 3; SET LOCAL DateStyle = ISO; SET LOCAL jit = off"
        )
        return cls(driver, fields)

    @classmethod
    def is_passing(cls, error: Exception) -> bool:
        return getattr(error, "sqlstate", None) in _PASSING

    def identity(self) -> Json:
        return list(self.run(_IDENTITY)[0])

    def describe(self, spelt: str) -> Table | None:
        if not (found := self.run(_COLUMNS, [spelt])):
            return None
        columns = [Column(name=n, spelt=s, type=t, read=_as_text(s, t)) for n, s, t, _ in found]
        return Table(
            name=spelt,
            spelt=spelt,
            columns=tuple(columns),
            key=tuple(place for place, each in enumerate(found) if each[3]),
            parents=tuple(name for (name,) in self.run(_PARENTS, [spelt])),
        )

    def objects(self) -> Iterable[str]:
        return (each[0] for each in self.run(schema.OBJECTS))

    def value_of(self, guard: Guard) -> str:
        value = super().value_of(guard)
        self.run("SET LOCAL row_security = on")
        return value

    def read(self, sql: str, seconds: float) -> Result:
        self.run(f"SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = {seconds * 1000:.0f}")
        return result_of(self._execute(sql))

    def capture(self, sql: str) -> tuple[Result, Step]:
        self.run("SELECT pg_current_xact_id()")  # Ages count from it.
        if self.run("SHOW track_counts") != [("on",)]:
            raise ToolError("the server has track_counts off, so no change can be followed")
        relations = self.run(_RELATIONS)
        self._refuse_foreign(
            name for _, name, is_far, _ in relations if is_far and mentions(sql, name)
        )
        if sql.upper().startswith(_ON_SCHEMA):
            return self._capture_schema(sql)
        readable = {spelt for spelt, _, is_far, may_read in relations if may_read and not is_far}
        watched = readable & {spelt for spelt, name, *_ in relations if mentions(sql, name)}
        while True:
            with self._trying():
                start = self.run("SELECT mxid_age('1')")[0][0]
                cursors = {name: self._watch(name, n, start) for n, name in enumerate(watched)}
                result, written = self._run_counted(sql)
                if unseen := sorted(written.keys() - readable):
                    raise ToolError(f"that is refused, as it changes {_unseen(unseen)}")
                if written.keys() <= watched:
                    changes = (self._changes(*cursors[name]) for name in sorted(written))
                    tables = {table: own for table, own in changes if own}
                    notes = {"sequences": self._new_sequences(), "copies": self._copies(tables)}
                    return result, RowStep(tables, notes)
            watched |= written.keys()

    def receipt(self, steps: Sequence[Step]) -> Json:
        return list(self.run(f"SELECT pg_current_xact_id()::text, {_LAST_CRASH}")[0])

    def confirms(self, receipt: Json) -> bool | None:
        """After a crash or a failover, the id of a lost transaction may be given to another."""
        if isinstance(receipt, str):  # An older receipt has only the id.
            return self._is_committed(receipt)
        transaction, then = receipt
        ended = f"{MARK}::xid8 < pg_snapshot_xmax(pg_current_snapshot())"
        [(has_ended, now)] = self.run(f"SELECT {ended}, {_LAST_CRASH}", [transaction])
        if now == then:
            return self._is_committed(transaction)
        # If the statistics were reset by hand, the plan's own transaction may still be running.
        if not has_ended and not self.run(_HOLDS_ID, [transaction]):
            return False
        return None if self._is_committed(transaction) else False

    def _is_committed(self, transaction: str) -> bool:
        while True:  # Until the connection's time is up.
            [(status,)] = self.run(f"SELECT pg_xact_status({MARK}::xid8)", [transaction])
            if status is None:
                raise ConflictError(
                    f"the server no longer knows the plan's transaction {transaction}"
                )
            if status != "in progress":
                return bool(status == "committed")
            time.sleep(0.05)

    def perform(self, step: Step) -> Step:
        """Lock tables before rows, or a writer that waits for a row would hold the table."""
        names = [table.spelt for table in step.tables] if isinstance(step, RowStep) else []
        for table in sorted({each[0] for each in self.run(_TRIGGERS, [names]) if each[3]}):
            self.run(f"LOCK TABLE ONLY {table} IN SHARE ROW EXCLUSIVE MODE")
        return super().perform(step)

    def _change_rows(self, step: RowStep) -> RowStep:
        """Write with triggers disabled, as the step holds all that they did."""
        triggers = self.run(_TRIGGERS, [[table.spelt for table in step.tables]])
        own = [each[:3] for each in triggers if each[3]]
        for table, name, _ in own:
            self.run(f"ALTER TABLE ONLY {table} DISABLE TRIGGER {name}")
        others = sorted({table for table, *_, is_own in triggers if not is_own})
        try:
            for table, changes in step.tables.items():
                if table.spelt in others and not table.key and any(new for _, new in changes):
                    raise Mismatch(f"new rows of {table.name}, which has no key to check them by")
            self._write_exactly(step)
        except Mismatch as mismatch:
            if others:
                cure = f"only the owner of {some(others)} can hold back its triggers"
                raise Mismatch(*mismatch.what[:3], cure) from None
            raise
        for table, name, always in own:
            self.run(f"ALTER TABLE ONLY {table} ENABLE {'ALWAYS' if always else ''} TRIGGER {name}")
        for name, value in step.notes.get("sequences", {}).items():
            if name in self._new_sequences(used=False):
                self.run(f"SELECT setval({MARK}, {MARK})", [name, value])
        return step

    def _write_exactly(self, step: RowStep) -> None:
        self.run("SET CONSTRAINTS ALL DEFERRED; SAVEPOINT ordering")
        batches, before, deleted = batches_of(step.tables), self._writes(), self._deletes(step)
        if (order := self._write_all(batches)) != batches:  # The counters include failed writes.
            self.run("ROLLBACK TO SAVEPOINT ordering")
            before, deleted = self._writes(), self._deletes(step)
            for batch in order:
                self._write(batch)
        self.run("RELEASE SAVEPOINT ordering; SET CONSTRAINTS ALL IMMEDIATE")
        self._check_after(step.tables)
        wanted = Counter({table.spelt: len(own) for table, own in step.tables.items()})
        if surplus := self._writes() - before - wanted:
            raise Mismatch(*(f"rows of {name} that are not in the diff" for name in surplus))
        # A row that is to be deleted may have followed its parent to a new key instead.
        gone = Counter(t.spelt for t, own in step.tables.items() for _, new in own if not new)
        if moved := gone - (self._deletes(step) - deleted):
            raise Mismatch(*(f"rows of {name} that would move, and not go" for name in moved))

    def _deletes(self, step: RowStep) -> Counter[str]:
        """Count the rows that this transaction has deleted in each of a step's tables."""
        return Counter(dict(self.run(_DELETES, [[table.spelt for table in step.tables]])))

    def _alter(self, step: SchemaStep) -> None:
        """Make a step. If it leaves a table with a new and blank file, that must have had no rows.

        Only taking the step back shows whether it had, so such a step is made twice.
        """
        self._new_sequences(used=False)
        were_empty: set[int] = set()
        self.run("SAVEPOINT altering")  # Or a TRUNCATE would reset the counts of earlier steps.
        while blank := self._alter_counted(step) - were_empty:
            self.run("ROLLBACK TO SAVEPOINT altering")
            names = self.run(f"SELECT unnest({MARK}::oid[])::regclass::text", [sorted(blank)])
            for (name,) in names:
                if self.value_of(guard := schema.empty_guard(name)) != guard.value:
                    raise Mismatch(f"rows of {name} that are not in the diff")
            self.run("RELEASE SAVEPOINT altering; SAVEPOINT altering")  # This keeps their locks.
            were_empty |= blank
        self.run("RELEASE SAVEPOINT altering")

    def _alter_counted(self, step: SchemaStep) -> set[int]:
        """Make a step that may write no row, and return the tables whose new file is blank."""
        before = {oid: count for _, oid, count in self.run(_WRITES)}  # A name may change.
        files = dict(self.run(_FILES))
        super()._alter(step)
        tables = {name for name, *_ in self.run(_RELATIONS)} | {"pg_largeobject"}
        written = (name for name, oid, count in self.run(_WRITES) if count > before.get(oid, 0))
        # No counter shows a TRUNCATE, but it gives a table a new file. An ALTER gives one only to
        # a table that it names, and its children.
        renewed = [
            (oid, *own) for oid, file, *own in self.run(_HELD) if files.get(oid, file) != file
        ]
        alters = " ".join(sql for sql in step.statements if sql.upper().startswith("ALTER"))
        truncated = {
            name
            for _, name, is_child in renewed
            if not (alters and (is_child or mentions(alters, name)))
        }
        if unseen := sorted(tables.intersection(written) | truncated):
            raise Mismatch(*(f"rows of {name} that are not in the diff" for name in unseen))
        return {oid for (oid,) in self.run(_BLANK, [[oid for oid, *_ in renewed]])}

    def _source(self, table: Table) -> str:
        return f"ONLY {table.spelt}"

    def _insert(self, table: Table, verb: str = "INSERT", clause: str = "") -> str:
        return super()._insert(table, clause=" OVERRIDING SYSTEM VALUE")

    def _write(self, batch: Batch) -> int:
        """Delete from a table without a key in one scan, as a table's lock may be held."""
        if batch.table.key or batch.kind != "delete":
            return super()._write(batch)
        table, rows = batch.table, json.dumps([old for old, _ in batch.changes])
        reads = ", ".join(column.read for column in table.columns)
        [(count,)] = self.run(_DELETE_ALIKE.format(table=table.spelt, reads=reads), [rows])
        if count != len(batch.changes):
            raise Mismatch(f"a row of {table.name}")
        return int(count)

    def _counts(self, table: Table, rows: Sequence[Row], lock: bool) -> list[int]:
        """Count in one scan. Outside a trial it sees the latest rows without a lock."""
        reads = ", ".join(column.read for column in table.columns)
        found = self.run(_COUNT_ALIKE.format(table=table.spelt, reads=reads), [json.dumps(rows)])
        counts = {tuple(row): count for row, count in found}
        return [counts.get(row, 0) for row in rows]

    def _copies(self, tables: RowChanges) -> Json:
        """Return a note of the copies that stay of the rows that a statement has just deleted."""
        return {
            table.spelt: copies_note(zip(gone, self._counts(table, gone, False), strict=True))
            for table, changes in tables.items()
            if (gone := list(deleted_without_key(table, changes)))
        }

    @contextmanager
    def _trying(self) -> Iterator[None]:
        self.run("SAVEPOINT trying")
        yield
        self.run("ROLLBACK TO SAVEPOINT trying; RELEASE SAVEPOINT trying")

    def _execute(self, sql: str) -> Any:
        cursor = self._cursor()
        with self.driver.pipeline():  # In which the server takes no second statement.
            cursor.execute(sql)
        return cursor

    def _run_counted(self, sql: str) -> tuple[Result, Counter[str]]:
        before = self._writes()
        self.run("SET CONSTRAINTS ALL DEFERRED")
        result = result_of(self._execute(sql))
        self.run("SET CONSTRAINTS ALL IMMEDIATE")
        self._refuse_foreign(name for (name,) in self.run(_FOREIGN_WRITES))
        written = self._writes() - before
        if written.total() > self.fields["max_rows"]:
            raise self.too_many(some(sorted(written)))
        return result, written

    def _writes(self) -> Counter[str]:
        """Count the rows that this transaction has written in each table, seen or not."""
        return Counter({name: count for name, _, count in self.run(_WRITES)})

    def _watch(self, name: str, number: int, multixact_age: int) -> tuple[Table, str]:
        """Open a cursor that, read after a statement, gives the old versions of its rows."""
        if not (table := self.describe(name)):
            raise ToolError(f"{name} has no column, so its rows cannot be shown")
        query = _versions(table, f"{_MADE} OR {_ENDED.format(multixact_age)}")
        self.run(f"DECLARE watch_{number} NO SCROLL CURSOR FOR {query}")
        return table, f"watch_{number}"

    def _changes(self, table: Table, cursor: str) -> tuple[Table, list[RowChange]]:
        limit = 5 * self.fields["max_rows"]  # It includes earlier steps' rows, and others' locks.
        old = {row[0]: row[1:] for row in self.run(f"FETCH {limit} FROM {cursor}")}
        if len(old) == limit:
            raise self.too_many(table.name)
        new = [row[1:] for row in self.run(_versions(table, _MADE)) if row[0] not in old]
        alive = f"SELECT ctid::text FROM ONLY {table.spelt} WHERE ctid = ANY({MARK}::tid[])"
        for (place,) in self.run(alive, [list(old)]):
            del old[place]
        return table, with_key_changes(table, between(table, old.values(), new))

    def _new_sequences(self, used: bool = True) -> dict[str, int | None]:
        """The last value of each sequence that this transaction has made, and so makes anew."""
        found = dict(self.run(_SEQUENCES))
        if self._first_sequences is None:
            self._first_sequences = frozenset(found)
        last = f"SELECT pg_sequence_last_value({MARK})"
        names = (found[oid] for oid in found.keys() - self._first_sequences)
        values = {name: self.run(last, [name])[0][0] for name in names}
        return {name: value for name, value in values.items() if value is not None or not used}

    def _capture_schema(self, sql: str) -> tuple[Result, Step]:
        if re.match(r"ALTER\s+TYPE\b.*\b(DROP|ALTER)\s+ATTRIBUTE\b", sql, re.I | re.S):
            raise ToolError("that is refused, as no diff would show the values that it takes away")
        before, old = self._stores(), set(self.objects())
        with self._trying():
            cursor = self._execute(sql)
            after, objects = self._stores(), [schema.Object(*o) for o in self.run(schema.OBJECTS)]
            tables, columns = schema.only_in(after, before)
            if tables and cursor.statusmessage.startswith("SELECT"):
                raise ToolError(
                    f"that is refused, as no diff would show the rows of {some(tables)}; "
                    "create it WITH NO DATA, and then INSERT"
                )
            retyped = schema.retyped(sql, before, after)
            values = {each: self._valued([schema.values_guard(each)])[0] for each in retyped}
        with self._trying():
            kept = {each: own for each, own in values.items() if self.value_of(own) == own.value}
            old_tables, old_columns = schema.only_in(before, after)
            converted = [*values] if len(kept) < len(values) else []
            guards = self._valued(schema.content_guards(old_tables, [*old_columns, *converted]))
            guards += self._valued(
                map(schema.family_guard, sorted({each.table for each in values}))
            )
        made = [each for each in objects if each.text not in old]
        dropped, only_adds = old - {each.text for each in objects}, schema.only_adds(sql)
        if only_adds and not (made or dropped):
            return result_of(cursor), RowStep({})
        return result_of(cursor), SchemaStep(
            statements=(sql,),
            dropped=tuple(sorted(dropped)),
            made=tuple(sorted({each.text for each in made})),
            guards=tuple(guards),
            unchanged=tuple(kept.values()),
            undo=schema.drops(made) if only_adds and not dropped else (),
            undo_guards=schema.unused_guards(tables, columns),
        )

    def _valued(self, guards: Iterable[Guard]) -> list[Guard]:
        return [each.model_copy(update={"value": self.value_of(each)}) for each in guards]

    def _stores(self) -> list[schema.Store]:
        return [schema.Store(*each) for each in self.run(schema.STORES)]

    def _refuse_foreign(self, names: Iterable[str]) -> None:
        if name := next(iter(names), None):
            raise ToolError(f"{name} is a foreign table, which a transaction here does not cover")


def _lexer(escapes: bool) -> re.Pattern[str]:
    """All that follows a nested comment is taken for code."""
    plain, escaped = quoted_by("'", escapes), quoted_by("'", True)
    literal = rf"{plain}|[Ee]{escaped}|(?P<tag>\$\w*\$).*?(?P=tag)"
    comment = r"--[^\r\n]*|/\*(?:(?!/\*).)*?\*/"
    other = r'"[^"]*"|/\*.*|[\w\x80-\U0010ffff][\w$\x80-\U0010ffff]*'
    return re.compile(rf"(?P<literal>{literal})|(?P<comment>{comment})|{other}", re.S)


class PostgreSql(ServerDatabase):
    dialect = "PostgreSQL"
    _connection = PostgreSqlConnection
    _schemes = ("postgresql", "postgres")
    _writes = ("INSERT", "UPDATE", "DELETE", "MERGE", *_ON_SCHEMA)
    _outside = re.compile(
        r"\b(setval|set_config|dblink\w*|lo_(im|ex)port|pg_(terminate|cancel)_backend"
        r"|pg_(read|file|ls|reload|rotate|switch|promote|stat_reset)\w*|pg_\w*replication\w*)"
        r"(?=\"?\s*\()",
        re.I,
    )
    _lexers = (_lexer(escapes=False), _lexer(escapes=True))

    def _find(self, words: re.Pattern[str], sql: str) -> str | None:
        """Search the literals too if they may be code, as a function's body is."""
        if _RUNS_TEXT.search(sql) and (found := words.search(sql)):
            return found[0]
        return super()._find(words, sql)


def _as_text(column: str, type: str) -> str:
    padded = f"CASE WHEN {column} IS NOT NULL THEN concat({column}) END"  # A cast would trim it.
    return padded if type == "bpchar" else f"{column}::text"


def _versions(table: Table, where: str) -> str:
    reads = ", ".join(column.read for column in table.columns)
    return f"SELECT ctid::text, {reads} FROM ONLY {table.spelt} WHERE {where}"


def _unseen(tables: Sequence[str]) -> str:
    if any(name.startswith("pg_largeobject") for name in tables):
        return "large objects, which no diff shows"
    if any(name.startswith("pg_") for name in tables):
        return "the schema from within a function or a trigger"
    return f"{some(tables)}, of which this role cannot read every row"
