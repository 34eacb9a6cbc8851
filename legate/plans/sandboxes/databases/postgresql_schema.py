"""The objects of a PostgreSQL database, and the data that dropping one of them destroys."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from legate.plans.sandboxes.databases.changes import Guard
from legate.plans.sandboxes.databases.results import identifier, mentions

IS_OWN = "relnamespace::regnamespace::text !~ '^(pg_|information_schema$)'"
OBJECTS = f"""
    WITH own AS (SELECT oid, oid::regclass::text AS name, relkind FROM pg_class WHERE {IS_OWN})
    SELECT format('VIEW %s AS %s', name, pg_get_viewdef(oid)), 'DROP VIEW ' || name, name, 1
        FROM own WHERE relkind = 'v'
    UNION ALL SELECT format('MATERIALIZED VIEW %s AS %s', name, pg_get_viewdef(oid)), '', name, 1
        FROM own WHERE relkind = 'm'
    UNION ALL SELECT 'TABLE ' || name, 'DROP TABLE ' || name, name, 5
        FROM own WHERE relkind IN ('r', 'p')
    UNION ALL SELECT pg_describe_object('pg_class'::regclass, oid, 0), '', name, 6
        FROM own WHERE relkind IN ('S', 'f')
    UNION ALL SELECT pg_get_indexdef(oid), 'DROP INDEX IF EXISTS ' || name,
        indrelid::regclass::text, CASE relkind WHEN 'I' THEN 2 ELSE 3 END
        FROM own JOIN pg_index ON indexrelid = own.oid
        WHERE NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = own.oid AND contype <> 'f')
    UNION ALL SELECT format('CONSTRAINT %I ON %s %s', conname, name, pg_get_constraintdef(c.oid)),
        CASE WHEN conislocal THEN format('ALTER TABLE %s DROP CONSTRAINT %I', name, conname) END,
        name, 2 FROM own JOIN pg_constraint c ON conrelid = own.oid
    UNION ALL SELECT pg_get_triggerdef(t.oid), '', name, 6
        FROM own JOIN pg_trigger t ON tgrelid = own.oid AND NOT tgisinternal
    UNION ALL SELECT pg_get_ruledef(r.oid), '', name, 6
        FROM own JOIN pg_rewrite r ON ev_class = own.oid AND rulename <> '_RETURN'
    UNION ALL SELECT format('COLUMN %s.%I %s', name, attname, format_type(atttypid, atttypmod))
        || CASE WHEN attnotnull THEN ' NOT NULL' ELSE '' END
        || coalesce(' DEFAULT ' || pg_get_expr(adbin, adrelid), ''),
        CASE WHEN attislocal THEN format('ALTER TABLE %s DROP COLUMN %I', name, attname) END,
        name, 4
        FROM own JOIN pg_attribute ON attrelid = own.oid AND attnum > 0 AND NOT attisdropped
        LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum WHERE relkind IN ('r', 'p')
    UNION ALL SELECT 'schema ' || quote_ident(nspname), '', '', 6 FROM pg_namespace
        WHERE nspname !~ '^pg_'
    UNION ALL SELECT pg_describe_object(classid, objid, 0), '', '', 6 FROM pg_depend
        WHERE objid >= 16384 AND classid NOT IN ('pg_class'::regclass, 'pg_attrdef'::regclass,
            'pg_constraint'::regclass, 'pg_trigger'::regclass, 'pg_rewrite'::regclass)
        GROUP BY classid, objid HAVING NOT bool_or(deptype IN ('i', 'e'))"""
"""Each object's text, the SQL that drops it, its table, and its place in the order of dropping."""
STORES = f"""
    SELECT c.oid::int8, attnum, c.oid::regclass::text, quote_ident(attname),
        format_type(atttypid, atttypmod), coalesce((
            SELECT string_agg('t.' || quote_ident(k.attname), ', ' ORDER BY k.attnum)
            FROM pg_index JOIN pg_attribute k ON k.attrelid = indrelid AND k.attnum = ANY(indkey)
            WHERE indrelid = c.oid AND indisprimary), 't.*'), relfilenode::int8
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    WHERE relkind = 'r' AND attgenerated = '' AND {IS_OWN}"""
_NOT_ADDING = "ALTER|DROP|ENABLE|DISABLE|FORCE|NO|SET|RESET|OWNER|CLUSTER|INHERIT|OF|NOT|REPLICA"
_QUOTED_OR_COMMENT = re.compile(r"""('[^']*'|"[^"]*")|--[^\r\n]*|/\*.*?\*/""", re.S)
_ONLY_ADDS = re.compile(
    r"(CREATE\s+(UNIQUE\s+)?(TABLE|INDEX|VIEW)"
    r'|ALTER\s+TABLE\s+(IF\s+EXISTS\s+)?(ONLY\s+)?("[^"]*"|[^\s"])+\s+'
    rf"ADD(?!.*,\s*({_NOT_ADDING}|VALIDATE)\b))\b",
    re.I | re.S,
)


class Object(NamedTuple):
    text: str
    drop: str | None
    table: str
    order: int


class Store(NamedTuple):
    """A column that holds data. Its `oid` and `number` outlast a renaming."""

    oid: int
    number: int
    table: str
    column: str
    type: str
    key: str
    """What tells the rows of its table apart."""
    file: int
    """It changes when the table is rewritten."""


def only_adds(sql: str) -> bool:
    """True for a statement that dropping what it made takes back."""
    bare = _QUOTED_OR_COMMENT.sub(lambda found: found[1] or " ", sql)
    return bool(_ONLY_ADDS.match(bare)) and "*/" not in bare  # Comments may nest.


def retyped(sql: str, before: list[Store], after: Iterable[Store]) -> list[Store]:
    """Return the columns whose values a statement may convert, or compute those from."""
    old = {each[:2]: each for each in before}
    return [
        was
        for each in after
        if (was := old.get(each[:2]))
        if was.type != each.type
        or (was.file != each.file and mentions(sql, each.column.strip('"')))
    ]


def drops(made: Iterable[Object]) -> tuple[str, ...]:
    """Return the statements that drop new objects. A table takes its own with it."""
    objects = sorted(made, key=lambda each: each.order)
    tables = {each.table for each in objects if each.text.startswith("TABLE ")}
    apart = (each for each in objects if each.table not in tables or each.text.startswith("TABLE "))
    return tuple(each.drop for each in apart if each.drop)


def only_in(these: Iterable[Store], those: list[Store]) -> tuple[list[str], list[Store]]:
    """Return the tables that only `these` have, and such columns of the other tables."""
    oids, places = {each.oid for each in those}, {each[:2] for each in those}
    apart = [each for each in these if each[:2] not in places]
    tables = dict.fromkeys(each.table for each in apart if each.oid not in oids)
    return list(tables), [each for each in apart if each.oid in oids]


def content_guards(tables: Iterable[str], columns: Iterable[Store]) -> list[Guard]:
    """Return guards, yet without values, on all that these tables and columns hold."""
    parts = [(f"the rows of {table}", table, "t.*") for table in tables]
    parts += [(_values_of(c), c.table, f"{c.key}, t.{c.column}") for c in columns]
    return [_guard(name, table, _sum_of(f"ROW({values})")) for name, table, values in parts]


def values_guard(store: Store) -> Guard:
    """Return a guard, yet without a value, on a column's values as text."""
    return _guard(_values_of(store), store.table, _sum_of(f"t.{store.column}"))


def empty_guard(table: str) -> Guard:
    """Return a guard that a table has no rows."""
    return _guard(f"the rows of {table}", table, "count(*)")


def family_guard(table: str) -> Guard:
    """Return a guard, yet without a value, that a table has no new partition beside or below it."""
    own = f"{identifier(table, quote=chr(39))}::regclass"
    tree = f"SELECT relid FROM pg_partition_tree(pg_partition_root({own}))"
    sql = f"SELECT count(*) FROM pg_inherits WHERE inhparent = {own} OR inhparent IN ({tree})"
    return Guard(name=f"the partitions of {table}", sql=sql)


def unused_guards(tables: Iterable[str], columns: Iterable[Store]) -> tuple[Guard, ...]:
    """Return guards that new tables are empty, and that new columns have their first value."""
    guards = [empty_guard(table) for table in tables]
    for each in columns:
        table, column = (identifier(name, quote="'") for name in (each.table, each.column))
        first = (
            f"SELECT (attmissingval::text::text[])[1]::{each.type}::text FROM pg_attribute "
            f"WHERE attrelid = {table}::regclass AND quote_ident(attname) = {column}"
        )
        text = f't.{each.column}::text COLLATE "C"'  # Its own collation may ignore case.
        count = f"count(*) FILTER (WHERE {text} IS DISTINCT FROM ({first}))"
        guards.append(_guard(_values_of(each), each.table, count))
    return tuple(guards)


def _values_of(store: Store) -> str:
    return f"the values of {store.table}.{store.column}"


def _sum_of(value: str) -> str:
    return f"sum(hashtextextended({value}::text, 0))"


def _guard(name: str, table: str, value: str) -> Guard:
    # With row security off, a query fails rather than leave out rows.
    lock = f"LOCK TABLE ONLY {table}; SET LOCAL row_security = off"
    return Guard(name=name, sql=f"SELECT {value} FROM ONLY {table} t", lock=lock)
