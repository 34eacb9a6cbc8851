"""The log and its read models."""

from typing import Any

import sqlalchemy
from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Float, Identity, LargeBinary

revision = "0001"
down_revision = None

Integer = sqlalchemy.Integer().with_variant(BigInteger(), "postgresql")
Text = sqlalchemy.Text().with_variant(sqlalchemy.Text(collation="C"), "postgresql")

# One statement holds the lock that orders commits, so a client that freezes cannot keep it.
_APPEND = """
CREATE FUNCTION legate_append(
    ids text[], versions bigint[], topics text[], states bytea[],
    new_ids text[], kinds text[], names text[], keys bytea[], checks bytea[], forgotten text[]
) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(-1);
    IF NOT (SELECT key_check FROM master_key) = ALL (checks) THEN
        RETURN false;
    END IF;
    INSERT INTO streams (stream_id, kind, name, wrapped_key)
        SELECT * FROM unnest(new_ids, kinds, names, keys);
    DELETE FROM streams WHERE stream_id = ANY (forgotten);
    INSERT INTO stored_events (originator_id, originator_version, topic, state, rowid)
        SELECT id, version, topic, state, (SELECT coalesce(max(rowid), 0) FROM stored_events) + n
        FROM unnest(ids, versions, topics, states) WITH ORDINALITY e(id, version, topic, state, n);
    NOTIFY legate_events;
    RETURN true;
END $$
"""
_REFUSE = """
CREATE FUNCTION legate_refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN RAISE EXCEPTION 'the event log is append-only'; END $$
"""


def upgrade() -> None:
    _create_log()
    _create_read_models()
    _create_webhook_deliveries()
    if op.get_bind().dialect.name == "sqlite":
        _finish_on_sqlite()
    else:
        _finish_on_postgresql()


def _finish_on_sqlite() -> None:
    for change in ("update", "delete"):
        op.execute(
            f"CREATE TRIGGER stored_events_no_{change} BEFORE {change.upper()} ON stored_events "
            "BEGIN SELECT RAISE(ABORT, 'the event log is append-only'); END"
        )
    op.execute(
        "CREATE VIRTUAL TABLE message_search USING fts5(text, calls, content='messages', "
        "content_rowid='search_key', tokenize='unicode61 remove_diacritics 2')"
    )


def _finish_on_postgresql() -> None:
    """`rowid` is what SQLite has of itself."""
    from procrastinate.schema import SchemaManager

    op.add_column("stored_events", Column("rowid", BigInteger, nullable=False))
    op.add_column("streams", Column("rowid", BigInteger, Identity(), nullable=False))
    for table in ("stored_events", "streams"):
        op.create_index(f"{table}_rowid", table, ["rowid"], unique=True)
    for statement in (
        _APPEND,
        _REFUSE,
        "CREATE TRIGGER stored_events_append_only BEFORE UPDATE OR DELETE OR TRUNCATE "
        "ON stored_events EXECUTE FUNCTION legate_refuse()",
        "CREATE TABLE message_search (search_key bigint PRIMARY KEY, words text[])",
        "CREATE INDEX message_search_words ON message_search USING gin (words)",
        SchemaManager.get_schema(),
    ):
        op.get_bind().exec_driver_sql(statement.replace("%", "%%"))


def _create_log() -> None:
    op.create_table(
        "stored_events",
        Column("originator_id", Text, primary_key=True),
        Column("originator_version", Integer, primary_key=True),
        Column("topic", Text),
        Column("state", LargeBinary),
    )
    op.create_table(
        "streams",
        Column("stream_id", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("wrapped_key", LargeBinary, nullable=False),
    )
    op.create_index("streams_name", "streams", ["kind", "name"], unique=True)
    op.create_table(
        "master_key",
        Column("salt", LargeBinary, nullable=False),
        Column("key_check", LargeBinary, nullable=False),
    )


def _create_webhook_deliveries() -> None:
    texts = ("agent", "delivery_id", "outcome", "reason", "stream", "run_id")
    op.create_table(
        "webhook_deliveries",
        Column("id", Integer, primary_key=True),
        Column("refused", Boolean, nullable=False),
        Column("time", BigInteger, nullable=False),
        *(Column(name, Text) for name in texts),
    )
    op.create_index("webhook_deliveries_refused", "webhook_deliveries", ["refused", "id"])


def _create_read_models() -> None:
    op.create_table("projection_checkpoint", Column("position", BigInteger))
    op.execute("INSERT INTO projection_checkpoint VALUES (0)")
    in_run = {"session": BigInteger, "seq": Integer, "run_id": Text, "time": BigInteger}
    tokens = {"input_tokens": BigInteger, "output_tokens": BigInteger}
    tables: dict[str, dict[str, Any]] = {
        "sessions": {
            "era": Integer,
            "stream_id": Text,
            "parent_stream": Text,
            "id": Text,
            "agent": Text,
            "app_name": Text,
            "user_id": Text,
            "status": Text,
            "title": Text,
            "source": Text,
            "ancestors": Text,
            "created_at": BigInteger,
            "updated_at": BigInteger,
            "events": Integer,
            "runs": Integer,
            "queued": Integer,
            **tokens,
        },
        "runs": {
            **in_run,
            "agent": Text,
            "agent_version": Integer,
            "status": Text,
            "error": Text,
            "best_effort": Text,
            "finished_at": BigInteger,
        },
        "messages": {
            **in_run,
            "search_key": BigInteger,
            "child": Text,
            "role": Text,
            "text": Text,
            "calls": JSON,
            "tool": Text,
            "call_id": Text,
            "is_error": Boolean,
        },
        "tool_calls": {
            **in_run,
            "address": Text,
            "child": Text,
            "tool": Text,
            "effect": Text,
            "arguments": JSON,
            "status": Text,
            "error": Text,
            "finished_seq": Integer,
            "duration_ms": Integer,
        },
        "usage": {
            **in_run,
            "child": Text,
            "model": Text,
            "failed": Boolean,
            "cost": Float,
            "duration_ms": Integer,
            **tokens,
            "cached_tokens": BigInteger,
            "reasoning_tokens": BigInteger,
        },
        "pending": {
            **in_run,
            "address": Text,
            "id": Text,
            "kind": Text,
            "tool": Text,
            "arguments": JSON,
            "why": Text,
            "credential": Text,
            "url": Text,
            "expires_at": BigInteger,
            "status": Text,
        },
        "audit": {
            "time": BigInteger,
            "actor": Text,
            "action": Text,
            "stream_id": Text,
            "kind": Text,
            "name": Text,
            "seq": Integer,
            "detail": Text,
        },
    }
    for table, columns in tables.items():
        op.create_table(
            table,
            Column("position", Integer, primary_key=True, autoincrement=False),
            *(Column(name, kind) for name, kind in columns.items()),
        )
    for table, *indexed in (
        ("sessions", "stream_id"),
        ("sessions", "id"),
        ("sessions", "agent"),
        ("sessions", "user_id"),
        ("sessions", "status"),
        ("sessions", "parent_stream"),
        ("sessions", "source"),
        ("sessions", "queued"),
        ("sessions", "app_name"),
        ("runs", "session", "run_id"),
        ("messages", "session"),
        ("messages", "search_key"),
        ("tool_calls", "tool", "session"),
        ("tool_calls", "session", "run_id"),
        ("usage", "session"),
        ("pending", "session", "run_id"),
        ("pending", "id"),
        ("pending", "status"),
        ("audit", "name"),
        ("audit", "stream_id"),
    ):
        op.create_index(f"{table}_{indexed[0]}", table, indexed)
    for time in ("created_at", "updated_at"):
        op.create_index(f"sessions_{time}", "sessions", ["era", time])
