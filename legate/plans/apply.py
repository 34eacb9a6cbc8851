"""The steps that end a plan: apply, rollback and reject.

Each records its intention before it changes anything, so that `complete` can finish it after a
crash.
"""

from collections.abc import Callable, Sequence

from legate.domain.change_plan import commands
from legate.domain.change_plan.aggregate import OPEN, UNFINISHED
from legate.domain.errors import ConflictError
from legate.plans import gates
from legate.plans.faults import FAULTS, reason_of
from legate.plans.ports import UnitOfWork
from legate.plans.sandboxes.base import Sandbox


def apply(uow: UnitOfWork, digest: str | None, ticked: Sequence[int]) -> None:
    def dry_run() -> None:
        uow.workspace.restore(gates.checkpoint_of(uow))
        _apply_each(uow, dry_run=True)
        with uow.stoppable():
            gates.check_all(uow, "apply", trusted=True)

    commands.require_reviewed(uow.plan, digest)
    uow.workspace.require()
    with uow.lock_resources():
        error = _error_of(dry_run)
        _carry_out(uow, lambda: uow.execute(commands.begin_apply, digest, ticked, error))


def rollback(uow: UnitOfWork) -> None:
    commands.require(uow.plan, "rollback")
    with uow.lock_resources():
        error = _error_of(lambda: _roll_back_each(uow, dry_run=True))
        _carry_out(uow, lambda: uow.execute(commands.begin_rollback, error))


def reject(uow: UnitOfWork, reason: str) -> None:
    commands.require(uow.plan, "reject")
    with uow.recoverable():
        uow.execute(commands.reject, reason, uow.cancel_session())
        complete(uow)


def complete(uow: UnitOfWork) -> None:
    """Finish an apply or rollback that has begun, and remove the sandboxes of an ended plan.

    An apply that cannot be finished is undone.
    """
    plan = uow.plan
    if plan.status == "applying":
        error = _error_of(lambda: _apply_each(uow, dry_run=False))
        if error and (undo_error := _error_of(lambda: _undo_each(uow))):
            raise ConflictError(
                f"plan {plan.id} could be neither applied ({error}) nor undone ({undo_error}); "
                "`legate plan recover` tries again"
            )
        uow.execute(commands.finish_apply, error)
    elif plan.status == "rolling_back":
        error = _error_of(lambda: _roll_back_each(uow, dry_run=False))
        uow.execute(commands.finish_rollback, error)
    if plan.status not in OPEN:
        kept = [each.resource for each in plan.differences if plan.status == "applied"]
        uow.workspace.close(keeping=kept)


def _carry_out(uow: UnitOfWork, begin: Callable[[], None]) -> None:
    """Begin an apply or a rollback and complete it. Raises if it is refused, or fails."""
    with uow.recoverable():
        begin()
        if begun := uow.plan.status in UNFINISHED:
            complete(uow)
    if error := uow.plan.error:
        raise ConflictError(error if begun else f"{error}. Nothing was changed")


def _apply_each(uow: UnitOfWork, dry_run: bool) -> None:
    for sandbox, token in _changed(uow):
        sandbox.apply(token, dry_run=dry_run)


def _roll_back_each(uow: UnitOfWork, dry_run: bool) -> None:
    for sandbox, _ in reversed(_changed(uow)):
        sandbox.rollback(dry_run=dry_run)


def _undo_each(uow: UnitOfWork) -> None:
    for sandbox, _ in reversed(_changed(uow)):
        sandbox.undo()


def _changed(uow: UnitOfWork) -> list[tuple[Sandbox, str]]:
    """Return the sandboxes in the diff with their tokens, each after those that it depends on."""
    found = [(uow.workspace.sandboxes[d.resource], d.token) for d in uow.plan.differences]
    for sandbox, _ in found:
        if not sandbox.recall("opened"):
            raise ConflictError(f"{sandbox.folder} was deleted, or is on another machine")
    return found


def _error_of(work: Callable[[], None]) -> str | None:
    """Do the work, and return the reason if it fails."""
    try:
        work()
    except FAULTS as error:
        return reason_of(error)
    return None
