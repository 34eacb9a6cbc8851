"""The phases that touch real things: Apply and its rollback, and what ends a plan without them.

An intention is recorded before anything changes, so whoever comes next can `settle` it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from legate.domain import plan_events as p
from legate.domain.change_plans import OPEN
from legate.domain.errors import ConflictError, LegateError
from legate.plans import gates
from legate.plans.desk import Desk
from legate.plans.sandboxes.base import Sandbox
from legate.plans.working import abandoned

_FAULTS = (LegateError, OSError)


def apply(desk: Desk, digest: str | None, ticked: Sequence[int]) -> None:
    plan = desk.plan
    plan.require("applied", "review")
    if digest not in (None, plan.digest):
        raise ConflictError(f"plan {plan.id} has changed since that diff; look at it again")
    desk.workspace.require()
    with desk.holding_resources():
        with _refusing(desk, p.ApplyRefused):
            desk.workspace.restore(gates.reached(plan))
            _apply_each(desk, dry_run=True)
            gates.validate(desk, "apply", seen=True)
            gates.refuse_failures(plan.findings)
            gates.refuse_unticked(plan, ticked)
        with desk.unsettled():
            desk.record(p.ApplyBegun(digest=plan.digest, ticked=tuple(sorted(set(ticked)))))
            settle(desk)
    if plan.error:
        raise ConflictError(plan.error)


def rollback(desk: Desk) -> None:
    desk.plan.require("rolled back", "applied")
    with desk.holding_resources():
        with _refusing(desk, p.RollbackRefused):
            for sandbox, _ in reversed(_changed(desk)):
                sandbox.rollback(dry_run=True)
        with desk.unsettled():
            desk.record(p.RollbackBegun())
            settle(desk)
    if desk.plan.error:
        raise ConflictError(desk.plan.error)


def reject(desk: Desk, reason: str) -> None:
    desk.plan.require("rejected", *OPEN)
    with desk.unsettled():
        desk.record(*abandoned(desk), p.Rejected(reason=reason))
        settle(desk)


def settle(desk: Desk) -> None:
    """Finish what was begun or else undo it, and clear away what the plan no longer needs."""
    plan = desk.plan
    if plan.status == "applying":
        try:
            _apply_each(desk, dry_run=False)
        except _FAULTS as failure:
            _undo(desk, _cause(failure))
        else:
            desk.record(p.Applied())
    elif plan.status == "rolling_back":
        try:
            for sandbox, _ in reversed(_changed(desk)):
                sandbox.rollback(dry_run=False)
        except _FAULTS as failure:
            desk.record(p.RollbackRefused(error=f"the rollback stopped partway: {_cause(failure)}"))
        else:
            desk.record(p.RolledBack())
    if plan.status not in OPEN:
        kept = [each.resource for each in plan.differences if plan.status == "applied"]
        desk.workspace.close(keeping=kept)


def _undo(desk: Desk, cause: str) -> None:
    try:
        for sandbox, _ in reversed(_changed(desk)):
            sandbox.undo()
    except _FAULTS as failure:
        raise ConflictError(
            f"plan {desk.plan.id} could be neither applied ({cause}) nor undone "
            f"({_cause(failure)}); the next plan command tries again"
        ) from None
    desk.record(p.ApplyRefused(error=f"{cause}; the apply was undone"))


def _apply_each(desk: Desk, dry_run: bool) -> None:
    for sandbox, token in _changed(desk):
        sandbox.apply(token, dry_run=dry_run)


def _changed(desk: Desk) -> list[tuple[Sandbox, str]]:
    """Each after those that it depends on."""
    found = [(desk.workspace.sandboxes[d.resource], d.token) for d in desk.plan.differences]
    for sandbox, _ in found:
        if not sandbox.recall("opened"):
            raise ConflictError(f"{sandbox.folder} was deleted, or is on another machine")
    return found


@contextmanager
def _refusing(desk: Desk, refused: type[p.ApplyRefused | p.RollbackRefused]) -> Iterator[None]:
    try:
        yield
    except _FAULTS as failure:
        desk.record(refused(error=_cause(failure)))
        raise ConflictError(f"{desk.plan.error}. Nothing was changed") from None


def _cause(failure: Exception) -> str:
    if isinstance(failure, OSError) and failure.filename:
        return f"{failure.filename2 or failure.filename}: {failure.strerror}"
    return str(failure)
