"""The requests that a tool call puts to a person."""

from datetime import UTC, datetime, timedelta

from legate.domain.session.aggregate import Session
from legate.domain.session.events import PendingKind, PendingOpened, ToolRequested
from legate.domain.values import digest
from legate.runtime.journal import at_of


def new_request(
    session: Session, call: ToolRequested, kind: PendingKind, why: str, timeout: float | None = None
) -> PendingOpened:
    so_far = len(session.require_open_run().steps.get(call.address, ()))
    return PendingOpened(
        **at_of(call),
        id=digest([session.name, call.run_id, call.address, so_far])[:16],
        kind=kind,
        tool=call.tool,
        arguments=call.arguments,
        why=why,
        expires_at=datetime.now(UTC) + timedelta(seconds=timeout) if timeout else None,
    )


def has_expired(pending: PendingOpened) -> bool:
    return pending.expires_at is not None and pending.expires_at <= datetime.now(UTC)
