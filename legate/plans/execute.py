"""The steps of a plan that work in its sandboxes: strategize, execute, correct, rebase and check.

Each goes on from wherever the log says that the plan is, so it can be repeated after a crash.
"""

from legate.domain.change_plan import commands
from legate.domain.change_plan.events import Decided, SessionClosed
from legate.plans import gates, prompts
from legate.plans.ports import UnitOfWork
from legate.plans.sandboxes.base import BASE


def strategize(uow: UnitOfWork) -> None:
    plan, workspace = uow.plan, uow.workspace
    commands.require(plan, "strategize")
    if plan.status == "created":
        if workspace.folder.exists():  # Copy afresh: what stopped an earlier try may be fixed.
            workspace.close()
        workspace.open()
        commands.require_invariants(gates.check_invariants(uow, "strategize"))
    workspace.require()
    if outcome := _run_session(uow, None):
        operations = prompts.operations_in(outcome.answer, plan.order.goal)
        uow.execute(commands.adopt_strategy, outcome, operations)


def execute(uow: UnitOfWork) -> None:
    plan, workspace = uow.plan, uow.workspace
    commands.require(plan, "execute")
    if not plan.current:
        strategize(uow)
    if not plan.current or (plan.status == "review" and plan.checked):
        return
    workspace.require()
    if plan.status == "strategized":
        commands.require_invariants(gates.check_invariants(uow, "execute"))
    while decision := plan.next_decision:
        if not (outcome := _run_session(uow, decision)):
            return
        if not outcome.error:
            workspace.checkpoint(decision.id)
        uow.execute(commands.close_session, outcome)
        if outcome.error:
            return
    _submit(uow)


def correct(uow: UnitOfWork, number: int, text: str, reason: str) -> None:
    commands.require_decision(uow.plan, number)
    uow.workspace.require()
    uow.execute(commands.correct, number, text, reason, uow.cancel_session())
    gates.check_invariants(uow, "correct")  # A violation is recorded, and blocks only later.
    if uow.plan.status == "executing":
        execute(uow)


def rebase(uow: UnitOfWork) -> None:
    commands.require(uow.plan, "rebase")
    uow.workspace.require()
    for name, sandbox in uow.workspace.sandboxes.items():
        labels = uow.plan.carried_out if name in uow.workspace.writable else []
        sandbox.rebase(labels)
        sandbox.restore(labels[-1] if labels else BASE)
    if uow.plan.status == "review":
        _submit(uow)


def check(uow: UnitOfWork) -> None:
    commands.require(uow.plan, "check")
    uow.workspace.require()
    gates.check_all(uow, "check", trusted=True)


def _run_session(uow: UnitOfWork, decision: Decided | None) -> SessionClosed | None:
    """Have the agent work on a decision, or on the strategy. Returns None if it has not ended.

    An interrupted session is resumed. After a failed one, a new one starts from the checkpoint.
    """
    plan, workspace = uow.plan, uow.workspace
    ended = plan.under_way and uow.outcome(plan.under_way.opened.session)
    if ended and ended.error:
        uow.execute(commands.close_session, ended)
    if not plan.under_way:
        workspace.restore(gates.checkpoint_of(uow))
        uow.execute(commands.open_session)
    workspace.undo_unfinished()
    session, task = plan.attempts[-1].opened.session, prompts.task(plan, workspace, decision)
    try:
        uow.converse(session, task, may_write=decision is not None)
    finally:
        workspace.stop_calls()
    return uow.outcome(session)


def _submit(uow: UnitOfWork) -> None:
    workspace = uow.workspace
    workspace.restore(gates.checkpoint_of(uow))
    if uow.plan.order.read_only:
        with uow.recoverable():
            uow.execute(commands.submit, [])
            workspace.close()
    else:
        uow.execute(commands.submit, workspace.differences())
        gates.check_all(uow, "check", trusted=False)
