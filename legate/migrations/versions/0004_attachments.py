"""The bytes of attachments, which are deleted with their stream's key."""

import sqlalchemy
from alembic import op
from sqlalchemy import BigInteger, Column, Identity, LargeBinary

revision = "0004"
down_revision = "0003"

Text = sqlalchemy.Text().with_variant(sqlalchemy.Text(collation="C"), "postgresql")

_DELETE = "DELETE FROM attachments WHERE stream_id = OLD.stream_id;"
_TRIGGER = "CREATE TRIGGER streams_attachments AFTER DELETE ON streams FOR EACH ROW"


def upgrade() -> None:
    op.create_table(
        "attachments",
        Column("stream_id", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("sealed", LargeBinary, nullable=False),
    )
    if op.get_bind().dialect.name == "sqlite":
        op.execute(f"{_TRIGGER} BEGIN {_DELETE} END")
        return
    op.add_column("attachments", Column("rowid", BigInteger, Identity(), nullable=False))
    op.create_index("attachments_rowid", "attachments", ["rowid"], unique=True)
    for statement in (
        "ALTER TABLE attachments ALTER sealed SET STORAGE EXTERNAL",  # It cannot be compressed.
        "CREATE FUNCTION legate_forget() RETURNS trigger LANGUAGE plpgsql "
        f"AS $$ BEGIN {_DELETE} RETURN NULL; END $$",
        f"{_TRIGGER} EXECUTE FUNCTION legate_forget()",
    ):
        op.get_bind().exec_driver_sql(statement)
