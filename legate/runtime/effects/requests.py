"""The requests that a tool call puts to a person, and its sleeps."""

from datetime import UTC, datetime, timedelta
from typing import Any

from legate.domain.messages import NOT_FROM_USER
from legate.domain.session.aggregate import Session
from legate.domain.session.events import PendingKind, PendingOpened, ToolJoined, ToolRequested
from legate.domain.session.run import Step, request_of
from legate.domain.values import digest
from legate.formatting.wording import utc
from legate.runtime.journal import at_of
from legate.tools.builtin import sleep, wake_time
from legate.tools.tool import parameters_of

_KEPT = ("attachments", "approvers", "excludes_user")
_ISO = "%Y-%m-%dT%H:%M:%SZ"
_ENDED_EARLY = (
    f"{NOT_FROM_USER} Only the first of your identical sleeps is over. The others would have "
    "ended at {}. If one was for a separate request, that is not due yet: do what is due now, "
    "and then sleep until its time."
)


def new_request(
    session: Session, call: ToolRequested, kind: PendingKind, why: str, timeout: float | None = None
) -> PendingOpened:
    """A call's later request keeps the earlier one's edit, files and number of approvers."""
    run = session.require_open_run()
    step, edit = run.steps.get(call.address, []), run.edit_at(call.address)
    so_far, earlier = len(step), request_of(step)
    kept: dict[str, Any] = {name: getattr(earlier, name) for name in _KEPT} if earlier else {}
    if edit is not None:
        kept["original_arguments"] = call.arguments
    return PendingOpened(
        **at_of(call),
        id=digest([session.name, call.run_id, call.address, so_far])[:16],
        kind=kind,
        tool=call.tool,
        arguments=call.arguments if edit is None else edit,
        **kept,
        why=why,
        expires_at=datetime.now(UTC) + timedelta(seconds=timeout) if timeout else None,
    )


def new_sleep(session: Session, call: ToolRequested) -> PendingOpened:
    """The wait of a call of `sleep`. Raises ToolArgumentError if it names no time to come."""
    assert isinstance(call.arguments, dict)
    _, named = parameters_of(sleep).bind(call.arguments, None)
    until = wake_time(**named)
    opened = new_request(session, call, "sleep", f"until {utc(until)}")
    return opened.model_copy(update={"expires_at": until})


def woken(step: Step, asked: PendingOpened) -> dict[str, Any]:
    """The outcome of a sleep. Its notice names the later ends of the calls that joined it."""
    now = datetime.now(UTC)
    times = {"slept_until": asked.expires_at, "now": now}
    fields: dict[str, Any] = {"result": {k: format(t, _ISO) for k, t in times.items()}}
    ends = [each.until for each in step if isinstance(each, ToolJoined) and each.until]
    if later := [format(end, _ISO) for end in sorted(ends) if end > now]:
        fields["notice"] = _ENDED_EARLY.format(", ".join(later))
    return fields


def has_expired(pending: PendingOpened) -> bool:
    return pending.expires_at is not None and pending.expires_at <= datetime.now(UTC)
