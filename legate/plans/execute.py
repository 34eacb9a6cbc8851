"""The steps of a plan that work in its sandboxes: strategize, execute, correct, rebase and check.

Each goes on from wherever the log says that the plan is, so it can be repeated after a crash.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from legate.domain.change_plan import commands
from legate.domain.change_plan.events import Decided, SessionClosed
from legate.domain.errors import ReconciliationBlockedError
from legate.plans import gates, prompts
from legate.plans.faults import FAULTS, reason_of
from legate.plans.ports import UnitOfWork
from legate.plans.sandboxes.base import BASE


def strategize(uow: UnitOfWork) -> None:
    commands.require(uow.plan, "strategize")
    with _step(uow):
        _strategize(uow)


def execute(uow: UnitOfWork) -> None:
    plan = uow.plan
    commands.require(plan, "execute")
    if plan.status == "review" and plan.checked and not plan.error:
        return
    with _step(uow):
        if not plan.current:
            _strategize(uow)
        if plan.current:
            _carry_out(uow)


def correct(uow: UnitOfWork, number: int, text: str, reason: str) -> None:
    commands.require_decision(uow.plan, number)
    uow.workspace.require()
    uow.execute(commands.correct, number, text, reason, uow.cancel_session())
    with _step(uow):
        gates.check_invariants(uow, "correct")  # A violation is recorded, and blocks only later.
        if uow.plan.status == "executing":
            _carry_out(uow)


def rebase(uow: UnitOfWork) -> None:
    commands.require(uow.plan, "rebase")
    with _step(uow):
        uow.workspace.require()
        for name, sandbox in uow.workspace.sandboxes.items():
            labels = uow.plan.carried_out if name in uow.workspace.writable else []
            sandbox.rebase(labels)
            sandbox.restore(labels[-1] if labels else BASE)
        if uow.plan.status == "review":
            _submit(uow)


def check(uow: UnitOfWork) -> None:
    commands.require(uow.plan, "check")
    with _step(uow):
        uow.workspace.require()
        gates.check_all(uow, "check", trusted=True)


@contextmanager
def _step(uow: UnitOfWork) -> Iterator[None]:
    """Let the work be stopped, and record on the plan an error that ends it."""
    try:
        with uow.stoppable():
            yield
    except ReconciliationBlockedError:  # The violation is recorded.
        raise
    except FAULTS as error:
        uow.execute(commands.halt, reason_of(error))
        raise


def _strategize(uow: UnitOfWork) -> None:
    plan, workspace = uow.plan, uow.workspace
    if plan.status == "created":
        if workspace.folder.exists():  # Copy afresh: what stopped an earlier try may be fixed.
            workspace.close()
        workspace.open()
        commands.require_invariants(gates.check_invariants(uow, "strategize"))
    workspace.require()
    if outcome := _run_session(uow, None):
        operations = prompts.operations_in(outcome.answer, plan.order.goal)
        uow.execute(commands.adopt_strategy, outcome, operations)
        uow.raise_if_stopped()


def _carry_out(uow: UnitOfWork) -> None:
    """Carry out the operations that are left, and submit the work for review."""
    plan, workspace = uow.plan, uow.workspace
    workspace.require()
    if plan.status == "strategized":
        commands.require_invariants(gates.check_invariants(uow, "execute"))
    while decision := plan.next_decision:
        if not (outcome := _run_session(uow, decision)):
            return
        if not outcome.error:
            workspace.checkpoint(decision.id)
        uow.execute(commands.close_session, outcome)
        uow.raise_if_stopped()
        if outcome.error:
            return
    _submit(uow)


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
