"""The tables of the read models.

A row's `position` is the log position of the event that made it, so a rebuild gives the same rows.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Float,
    Index,
    MetaData,
    Table,
    TypeDecorator,
)

from legate.store.rows import to_datetime

metadata = MetaData()

ERA = 8192
"""The log positions in one era. Sessions are indexed by time within each era."""
KEYS_A_SESSION = 2**24
"""A message's `search_key` is its session's position times this, plus its `seq`."""


Integer = sqlalchemy.Integer().with_variant(BigInteger(), "postgresql")
Text = sqlalchemy.Text().with_variant(sqlalchemy.Text(collation="C"), "postgresql")


class Key(TypeDecorator[str]):
    """Indexed text, such as the name that a model gives a tool. PostgreSQL refuses a long one."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value[:300]


class Time(TypeDecorator[datetime]):
    """Microseconds since 1970 in the table, a datetime when read."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | int | None, dialect: Dialect) -> int | None:
        if not isinstance(value, datetime):
            return value
        aware = value if value.tzinfo else value.replace(tzinfo=UTC)
        return (aware - to_datetime(0)) // timedelta(microseconds=1)

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else to_datetime(value)


def _table(name: str, /, *indexes: str, **columns: Any) -> Table:
    """Declare a read model. Each index is given as its columns, separated by spaces."""
    indexed = {column for index in indexes for column in index.split()}
    columns |= {
        column: Key for column, kind in columns.items() if column in indexed and kind is Text
    }
    return Table(
        name,
        metadata,
        Column("position", Integer, primary_key=True, autoincrement=False),
        *(Column(column, kind) for column, kind in columns.items()),
        *(Index(f"{name}_{index.split()[0]}", *index.split()) for index in indexes),
    )


_IN_RUN = {"session": BigInteger, "seq": Integer, "run_id": Text, "time": Time}
_TOKENS = {"input_tokens": BigInteger, "output_tokens": BigInteger}

checkpoint = Table("projection_checkpoint", metadata, Column("projected", BigInteger))

sessions = _table(
    "sessions",
    "stream_id",
    "id",
    "agent",
    "user_id",
    "status",
    "parent_stream",
    "source",
    "queued",
    "app_name",
    era=Integer,
    stream_id=Text,
    parent_stream=Text,
    id=Text,
    agent=Text,
    app_name=Text,
    user_id=Text,
    status=Text,
    title=Text,
    source=Text,
    ancestors=Text,
    created_at=Time,
    updated_at=Time,
    events=Integer,
    runs=Integer,
    queued=Integer,
    **_TOKENS,
)
Index("sessions_created_at", sessions.c.era, sessions.c.created_at)
Index("sessions_updated_at", sessions.c.era, sessions.c.updated_at)
runs = _table(
    "runs",
    "session run_id",
    **_IN_RUN,
    agent=Text,
    agent_version=Integer,
    status=Text,
    error=Text,
    best_effort=Text,
    finished_at=Time,
)
messages = _table(
    "messages",
    "session",
    "search_key",
    **_IN_RUN,
    search_key=BigInteger,
    child=Text,
    role=Text,
    text=Text,
    calls=JSON,
    tool=Text,
    call_id=Text,
    is_error=Boolean,
)
tool_calls = _table(
    "tool_calls",
    "session run_id",
    "tool session",
    **_IN_RUN,
    address=Text,
    child=Text,
    tool=Text,
    effect=Text,
    arguments=JSON,
    status=Text,
    error=Text,
    finished_seq=Integer,
    duration_ms=Integer,
)
usage = _table(
    "usage",
    "session",
    **_IN_RUN,
    child=Text,
    model=Text,
    failed=Boolean,
    cost=Float,
    duration_ms=Integer,
    **_TOKENS,
    cached_tokens=BigInteger,
    reasoning_tokens=BigInteger,
)
pending = _table(
    "pending",
    "session run_id",
    "id",
    "status",
    **_IN_RUN,
    address=Text,
    id=Text,
    kind=Text,
    tool=Text,
    arguments=JSON,
    why=Text,
    credential=Text,
    url=Text,
    expires_at=Time,
    status=Text,
    decision=Text,
    deferred=Boolean,
    is_live=Boolean,
    details=JSON,
)
audit = _table(
    "audit",
    "name",
    "stream_id",
    time=Time,
    actor=Text,
    action=Text,
    stream_id=Text,
    kind=Text,
    name=Text,
    seq=Integer,
    detail=Text,
)
run_statuses = _table(
    "run_statuses",
    "stream_id run_id",
    stream_id=Text,
    run_id=Text,
    status=Text,
    agent=Text,
    input=Text,
    request_id=Text,
    answer=Text,  # As JSON. In a column of that type, SQLite would round a bare number.
    error=Text,
    best_effort=Text,
    usages=JSON,
    has_decisions=Boolean,
    started_seq=Integer,
    last_seq=Integer,
    updated_at=Time,
)
timers = _table(
    "timers",
    "fired app_name due_at",
    "stream_id",
    "root_stream",
    stream_id=Text,
    root_stream=Text,  # That of the topmost session, for a delegated task.
    app_name=Text,
    name=Text,
    kind=Text,
    id=Text,
    call=Text,  # The run and the address. None while the call is deferred.
    due_at=Time,
    fired=Boolean,
)
agents = _table("agents", "name", name=Text, latest=JSON, stopped=Boolean, deleted=Boolean)
credentials = _table("credentials", name=Text, type=Text, vault_entry=Text)
auth_schemes = _table("auth_schemes", name=Text, type=Text, options=JSON)
url_mappings = _table(
    "url_mappings", pattern=Text, credential=Text, scheme=Text, regex=Boolean, agent=Text
)
plans = _table(
    "plans",
    "stream_id",
    "status",
    stream_id=Text,
    id=Text,
    goal=Text,
    status=Text,
    agent=Text,
    resources=JSON,
    read_only=Boolean,
    error=Text,
    created_at=Time,
    updated_at=Time,
)

READ_MODELS = tuple(table for table in metadata.tables.values() if table is not checkpoint)
OF_A_SESSION = tuple(table for table in READ_MODELS if "session" in table.c)
"""Erasing a session deletes its rows from these."""
OF_A_STREAM = tuple(table for table in READ_MODELS if "stream_id" in table.c)
"""Erasing a session, a user or a plan deletes its stream's rows from these."""
NAMES = (*(table.name for table in READ_MODELS), "message_search")
