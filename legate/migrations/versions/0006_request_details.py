"""A request's approvers, edit and attachments."""

from alembic import op
from sqlalchemy import JSON, Column, inspect

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    if not inspect(op.get_bind()).has_table("pending"):  # `projections rebuild` makes it anew.
        return
    op.add_column("pending", Column("details", JSON))
    op.execute("UPDATE pending SET details = 'null'")  # As a rebuild would write it.
