"""Who may let a call run, and when enough people have."""

from typing import NamedTuple

from legate.domain.errors import ConfigurationError, ConflictError
from legate.domain.events import DomainEvent
from legate.domain.session import events as e
from legate.domain.session.aggregate import Session
from legate.domain.session.run import endorsed
from legate.domain.values import Json, to_json

_MAX_NAME_CHARS = 256
_SHOWN_CHARS = 300


class Approval(NamedTuple):
    """A person's leave for a call, with any `arguments` of theirs and the `revision` they saw."""

    by: str
    arguments: dict[str, Json] | None = None
    revision: int | None = None


def checked_name(actor: str) -> str:
    if not (0 < len(name := actor.strip()) <= _MAX_NAME_CHARS and name.isprintable()):
        raise ConfigurationError(
            f"an actor is a name of 1 to {_MAX_NAME_CHARS} printable characters"
        )
    return name


def is_own_user(session: Session, person: str) -> bool:
    user = session.started and session.started.user_id
    return bool(user and _identity(user) == _identity(person))


def count(
    session: Session, request: e.PendingOpened, decision: e.Decision, given: Approval, reason: str
) -> DomainEvent:
    """The decision if this approval is the last that is needed, and otherwise an endorsement."""
    _check_seen(request, given)
    if request.excludes_user and is_own_user(session, given.by):
        raise ConflictError(
            f"{given.by} is the run's own user, and cannot approve request {request.id}"
        )
    is_edit = given.arguments not in (None, request.arguments)
    if not is_edit and _identity(given.by) in map(_identity, request.approved_by):
        raise ConflictError(
            f"{given.by} has already approved request {request.id}, which needs "
            f"{request.approvers} different people"
        )
    after = endorsed(request, given.by, given.arguments)
    fields = request.model_dump(include={"run_id", "path", "ordinal", "id"})
    fields |= {"by": given.by, "reason": reason}
    if len(after.approved_by) < request.approvers:
        if is_edit:
            fields |= {"arguments": after.arguments, "replaces": request.arguments}
        return e.PendingEndorsed(**fields)
    if is_edit or after.original_arguments is not None:
        fields |= {"arguments": after.arguments, "replaces": after.original_arguments}
    return e.PendingDecided(**fields, decision=decision)


def _check_seen(request: e.PendingOpened, given: Approval) -> None:
    """Refuse an approval from someone who may be looking at the request as it was before."""
    spells_out = given.revision is None and given.arguments == request.arguments
    if not spells_out and (given.revision or 0) != request.revision:
        raise ConflictError(
            f"request {request.id} is at revision {request.revision}, with the arguments "
            f"{to_json(request.arguments)[:_SHOWN_CHARS]}; "
            "look at it again, and approve that revision"
        )


def _identity(person: str) -> str:
    """`Ann`, `ann` and the token `ann` are one person."""
    return person.strip().casefold().removeprefix("mcp:").removeprefix("token:")
