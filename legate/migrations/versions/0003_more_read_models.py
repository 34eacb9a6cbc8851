"""Read models for agents, credentials, plans and the status of runs, and deferred requests."""

from typing import Any

import sqlalchemy
from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column

revision = "0003"
down_revision = "0002"

Integer = sqlalchemy.Integer().with_variant(BigInteger(), "postgresql")
Text = sqlalchemy.Text().with_variant(sqlalchemy.Text(collation="C"), "postgresql")

_TABLES: dict[str, dict[str, Any]] = {
    "run_statuses": {
        "stream_id": Text,
        "run_id": Text,
        "status": Text,
        "agent": Text,
        "input": Text,
        "request_id": Text,
        "answer": Text,
        "error": Text,
        "best_effort": Text,
        "usages": JSON,
        "has_decisions": Boolean,
        "started_seq": Integer,
        "last_seq": Integer,
        "updated_at": BigInteger,
    },
    "agents": {"name": Text, "latest": JSON, "stopped": Boolean, "deleted": Boolean},
    "credentials": {"name": Text, "type": Text, "vault_entry": Text},
    "auth_schemes": {"name": Text, "type": Text, "options": JSON},
    "url_mappings": {
        "pattern": Text,
        "credential": Text,
        "scheme": Text,
        "regex": Boolean,
        "agent": Text,
    },
    "plans": {
        "stream_id": Text,
        "id": Text,
        "goal": Text,
        "status": Text,
        "agent": Text,
        "resources": JSON,
        "read_only": Boolean,
        "error": Text,
        "created_at": BigInteger,
        "updated_at": BigInteger,
    },
}
_INDEXES = (
    ("run_statuses", "stream_id", "run_id"),
    ("agents", "name"),
    ("plans", "stream_id"),
    ("plans", "status"),
)
_EARLIER_TABLES = ("sessions", "runs", "messages", "tool_calls", "usage", "pending", "audit")


def upgrade() -> None:
    _empty_earlier_tables()
    for table, columns in _TABLES.items():
        op.create_table(
            table,
            Column("position", Integer, primary_key=True, autoincrement=False),
            *(Column(name, kind) for name, kind in columns.items()),
        )
    for table, *indexed in _INDEXES:
        op.create_index(f"{table}_{indexed[0]}", table, indexed)
    if sqlalchemy.inspect(op.get_bind()).has_table("pending"):
        for name, kind in (("decision", Text), ("deferred", Boolean), ("is_live", Boolean)):
            op.add_column("pending", Column(name, kind))


def _empty_earlier_tables() -> None:
    """All read models share one checkpoint, so the next query fills them all from the log.

    A missing table is left for `legate projections rebuild`, which needs the store to open.
    """
    connection = op.get_bind()
    exists = sqlalchemy.inspect(connection).has_table
    is_sqlite = connection.dialect.name == "sqlite"
    if exists("projection_checkpoint"):
        op.execute("UPDATE projection_checkpoint SET position = 0")
        # A process of the first release that still runs would move it and skip the new tables.
        op.execute("ALTER TABLE projection_checkpoint RENAME COLUMN position TO projected")
    for table in filter(exists, _EARLIER_TABLES):
        op.execute(f"DELETE FROM {table}" if is_sqlite else f"TRUNCATE {table}")
    if exists("message_search"):
        delete_all = "INSERT INTO message_search (message_search) VALUES ('delete-all')"
        op.execute(delete_all if is_sqlite else "TRUNCATE message_search")
