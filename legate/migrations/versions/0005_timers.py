"""The read model of what is due, and when."""

import sqlalchemy
from alembic import op
from sqlalchemy import BigInteger, Boolean, Column

revision = "0005"
down_revision = "0004"

Integer = sqlalchemy.Integer().with_variant(BigInteger(), "postgresql")
Text = sqlalchemy.Text().with_variant(sqlalchemy.Text(collation="C"), "postgresql")

_EARLIER_TABLES = (
    *("sessions", "runs", "messages", "tool_calls", "usage", "pending", "audit", "run_statuses"),
    *("agents", "credentials", "auth_schemes", "url_mappings", "plans"),
)


def upgrade() -> None:
    _empty_earlier_tables()
    texts = ("stream_id", "root_stream", "app_name", "name", "kind", "id", "call")
    op.create_table(
        "timers",
        Column("position", Integer, primary_key=True, autoincrement=False),
        *(Column(name, Text) for name in texts),
        Column("due_at", BigInteger),
        Column("fired", Boolean),
    )
    for indexed in (["fired", "app_name", "due_at"], ["stream_id"], ["root_stream"]):
        op.create_index(f"timers_{indexed[0]}", "timers", indexed)


def _empty_earlier_tables() -> None:
    """All read models share one checkpoint, so the next query fills them all from the log.

    A missing table is left for `legate projections rebuild`, which needs the store to open.
    """
    connection = op.get_bind()
    exists = sqlalchemy.inspect(connection).has_table
    is_sqlite = connection.dialect.name == "sqlite"
    if exists("projection_checkpoint"):
        op.execute("UPDATE projection_checkpoint SET projected = 0")
    for table in filter(exists, _EARLIER_TABLES):
        op.execute(f"DELETE FROM {table}" if is_sqlite else f"TRUNCATE {table}")
    if exists("message_search"):
        delete_all = "INSERT INTO message_search (message_search) VALUES ('delete-all')"
        op.execute(delete_all if is_sqlite else "TRUNCATE message_search")
