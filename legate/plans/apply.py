"""The steps that end a plan: apply, rollback and reject.

Each records its intention before it changes anything, so that `complete` can finish it after a
crash.
"""

from collections.abc import Callable, Sequence

from legate.domain.change_plan import commands
from legate.domain.change_plan.aggregate import OPEN, UNFINISHED
from legate.domain.change_plan.resources import in_order
from legate.domain.errors import ConflictError
from legate.plans import gates
from legate.plans.faults import FAULTS, reason_of
from legate.plans.ports import UnitOfWork
from legate.plans.sandboxes.base import PartlyApplied, Sandbox


def apply(uow: UnitOfWork, digest: str | None, ticked: Sequence[int]) -> None:
    def dry_run() -> None:
        uow.workspace.restore(gates.checkpoint_of(uow))
        _check_finals(uow)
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

    An apply that cannot be finished is undone, as far as it can be.
    """
    plan = uow.plan
    if plan.status == "applying":
        try:
            _apply_each(uow, dry_run=False)
        except FAULTS as failure:
            uow.execute(commands.finish_apply, reason_of(failure), _undo_each(uow, failure))
        else:
            uow.execute(commands.finish_apply)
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


def _check_finals(uow: UnitOfWork) -> None:
    """Raise if a rebase found a final part, and ended before the review had it.

    They are counted, as their texts are masked in the log.
    """
    for each in uow.plan.differences:
        if len(uow.workspace.sandboxes[each.resource].final()) > len(each.final):
            raise ConflictError(
                f"a part of the change of {each.resource} is final, and the review did not say "
                f"so; `legate plan rebase {uow.plan.id}` makes a new diff"
            )


def _apply_each(uow: UnitOfWork, dry_run: bool) -> None:
    for sandbox, token in _changed(uow):
        sandbox.apply(token, dry_run=dry_run)


def _roll_back_each(uow: UnitOfWork, dry_run: bool) -> None:
    for sandbox, _ in reversed(_changed(uow)):
        sandbox.rollback(dry_run=dry_run)


def _undo_each(uow: UnitOfWork, failure: Exception) -> list[str]:
    """Undo an apply that has failed, and say what of it remains."""
    remains = [reason_of(failure)] if isinstance(failure, PartlyApplied) else []
    try:
        for sandbox, _ in reversed(_changed(uow)):
            try:
                sandbox.undo()
            except PartlyApplied as partly:
                remains.append(reason_of(partly))
    except FAULTS as error:
        raise ConflictError(
            f"plan {uow.plan.id} could be neither applied ({reason_of(failure)}) nor undone "
            f"({reason_of(error)}); `legate plan recover` tries again"
        ) from None
    return remains


def _changed(uow: UnitOfWork) -> list[tuple[Sandbox, str]]:
    """Return the sandboxes in the diff with their tokens, each after those that it depends on.

    Those with final parts come last if they can, as a conflict after them could not be undone.
    """
    needs = {each.name: each.depends_on for each in uow.plan.created.resources}
    direct = [name for each in uow.plan.differences for name in needs[each.resource]]
    needed = in_order(direct, needs, "resource")
    ordered = sorted(uow.plan.differences, key=lambda d: bool(d.final) and d.resource not in needed)
    found = [(uow.workspace.sandboxes[d.resource], d.token) for d in ordered]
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
