"""The phases in which the agent works: Strategize and Execute, and corrections of either.

Each function goes on from wherever the log says that the plan is.
"""

from collections.abc import Callable

from legate.domain import plan_events as p
from legate.domain.errors import ConflictError
from legate.plans import briefs, gates
from legate.plans.desk import Desk
from legate.plans.sandboxes.base import BASE

MAX_DIFF_CHARS = 2_000_000


def strategize(desk: Desk) -> None:
    plan = desk.plan
    plan.require("strategized", "created", "strategizing")
    if plan.status == "created":
        if desk.workspace.folder.exists():  # What stopped an earlier try may have been mended.
            desk.workspace.close()
        desk.workspace.open()
        gates.refuse_failures(gates.reconciled(desk, "strategize"))
    desk.workspace.require()
    closed = _work(desk, None, lambda: briefs.to_strategize(plan, desk.workspace))
    if not closed:
        return None
    operations = briefs.operations_in(closed.answer, plan.order.goal)
    if len(operations) > briefs.MAX_OPERATIONS and not closed.error:
        error = f"the strategy has more than {briefs.MAX_OPERATIONS} operations"
        closed = closed.model_copy(update={"error": error})
    if closed.error:
        return desk.record(closed)
    estimate = briefs.estimate(operations, closed.spent)
    desk.record(closed, p.Strategized(decisions=plan.chain(operations), estimate=estimate))
    return None


def execute(desk: Desk) -> None:
    plan, workspace = desk.plan, desk.workspace
    plan.require("executed", "created", "strategizing", "strategized", "executing", "review")
    if not plan.current:
        strategize(desk)
    if not plan.current or (plan.status == "review" and plan.checked):
        return
    workspace.require()
    if plan.status == "strategized":
        gates.refuse_failures(gates.reconciled(desk, "execute"))
    while decision := plan.next_decision:
        closed = _work(desk, decision, lambda: briefs.to_execute(plan, workspace, decision))
        if closed and not closed.error:
            workspace.checkpoint(decision.id)
        if closed:
            desk.record(closed)
        if not closed or closed.error:
            return
    _conclude(desk)


def correct(desk: Desk, number: int, text: str, reason: str) -> None:
    """An invariant that fails now is recorded, and stops nothing until the plan is applied."""
    corrected = desk.plan.correct(number, text, reason)
    desk.workspace.require()
    desk.record(*abandoned(desk), corrected)
    gates.reconciled(desk, "correct")
    if desk.plan.status == "executing":
        execute(desk)


def rebase(desk: Desk) -> None:
    plan = desk.plan
    plan.require("rebased", "strategized", "review")
    desk.workspace.require()
    done = [each.id for each in plan.current if plan.outcome(each.id)]
    for name, sandbox in desk.workspace.sandboxes.items():
        labels = done if name in desk.workspace.writable else []
        sandbox.rebase(labels)
        sandbox.restore(labels[-1] if labels else BASE)
    if plan.status == "review":
        _conclude(desk)


def abandoned(desk: Desk) -> list[p.SessionClosed]:
    if not (attempt := desk.plan.under_way):
        return []
    desk.cancel(attempt.opened.session)
    spent = (desk.outcome(attempt.opened.session) or p.SessionClosed()).spent
    return [p.SessionClosed(spent=spent, error="it was given up")]


def _work(
    desk: Desk, decision: p.Decided | None, task: Callable[[], str]
) -> p.SessionClosed | None:
    """A session that was cut short is resumed. After one that failed, another starts afresh."""
    plan, workspace = desk.plan, desk.workspace
    ended = plan.under_way and desk.outcome(plan.under_way.opened.session)
    if ended and ended.error:
        desk.record(ended)
    if not plan.under_way:
        workspace.restore(gates.reached(plan))
        session = f"{p.SESSION_PREFIX}{plan.id}-{len(plan.attempts) + 1}"
        desk.record(p.SessionOpened(session=session, decision=decision and decision.id))
    workspace.undo_unfinished()
    session = plan.attempts[-1].opened.session
    try:
        desk.converse(session, task(), may_write=decision is not None)
    finally:
        workspace.quieten()
    return desk.outcome(session)


def _conclude(desk: Desk) -> None:
    plan, workspace = desk.plan, desk.workspace
    workspace.restore(gates.reached(plan))
    differences = workspace.differences()
    if sum(len(each.diff) for each in differences) > MAX_DIFF_CHARS:
        raise ConflictError(
            f"the diff has more than {MAX_DIFF_CHARS:,} characters, which no one could review; "
            "correct the plan, or reject it"
        )
    if not plan.order.read_only:
        desk.record(p.Executed(differences=tuple(differences)))
        return gates.validate(desk, "check", seen=False)
    with desk.unsettled():
        desk.record(p.Executed())
        workspace.close()
    return None
