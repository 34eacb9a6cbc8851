"""Commands and queries on change plans."""

import builtins
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack, get_args

from legate.application.arguments import type_checked
from legate.application.context import AppContext
from legate.application.plans import receipts, stopping
from legate.application.plans.actions import Terms, order_of
from legate.application.plans.invariants import open_set
from legate.application.plans.queries import (
    PlanDetail,
    detail_of,
    find_plan,
    own_sessions,
    plan_ref,
    rows_of,
)
from legate.application.plans.unit_of_work import (
    PlanUnitOfWork,
    lock_plan,
    recover_plans,
    workspace_of,
)
from legate.application.repositories import resources
from legate.application.repositories.named import find
from legate.application.repositories.sessions import read_session
from legate.application.results import OnEvent, Result
from legate.application.runs.runner import Runner
from legate.application.runs.suspension import result_of
from legate.application.sessions.erasure import erase_sessions, purge
from legate.application.sync import run_blocking, threaded
from legate.domain.change_plan import commands
from legate.domain.change_plan.actions import ActionSaved, Criterion
from legate.domain.change_plan.aggregate import UNFINISHED, ChangePlan, PlanStatus
from legate.domain.change_plan.invariants import make_invariant, set_name
from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError
from legate.domain.validation import listed, parsed, text_of, unknown
from legate.plans import apply, checks, execute
from legate.projections.records import Page, PlanRow
from legate.store.stream import Stream
from legate.store.tombstones import erase_stream


@type_checked
class Plans:
    """Create, run, review and apply change plans. An id may be a unique prefix, or `last`.

    If the agent fails in a step, the returned plan has an `error`, and if it waits for a person,
    `pending` requests. A step that a gate blocks, or that is stopped, raises ConflictError. Every
    command but `stop` first does what `recover` does; queries never write.
    """

    def __init__(self, ctx: AppContext, runner: Runner) -> None:
        self._ctx = ctx
        self._runner = runner

    def create(
        self,
        goal: str | None = None,
        *,
        action: str | None = None,
        arguments: Mapping[str, str] | None = None,
        invariants: Sequence[str | Mapping[str, Any]] = (),
        **terms: Unpack[Terms],
    ) -> PlanDetail:
        """Create a plan from a goal, or from a saved action and its arguments. Nothing runs yet."""
        ctx, log, id = self._ctx, self._ctx.log, os.urandom(6).hex()
        recover_plans(self._ctx, self._runner)
        if (goal is None) == (action is None) or (arguments and action is None):
            raise ConfigurationError("give either a goal, or an action and its arguments")
        saved = None if action is None else find(log, "action", ActionSaved, action)
        base = saved.order if saved else None
        order = order_of(ctx, base.goal if base else goal or "", terms, base)
        needed = resources.for_plan(log, order.resources)
        created = commands.create(id, order, ctx.settings.app_name, needed, saved, arguments or {})
        checks.check_runnable(workspace_of(ctx, created), checks.of_plan(created))
        given = ({"text": each} if isinstance(each, str) else each for each in listed(invariants))
        items = (parsed(Criterion, each, "an invariant") for each in given)
        own = [make_invariant(each.text, each.check, "plan", id) for each in items]
        stream, scope = Stream(log, "plan", id, ChangePlan()), open_set(log, set_name("plan", id))
        ctx.execute_masked(stream, lambda _: [created], (scope, lambda known: known.add(*own)))
        return detail_of(ctx, stream.name)

    def get(self, id: str) -> PlanDetail:
        """Return a plan with its decisions, checks and cost."""
        return detail_of(self._ctx, plan_ref(self._ctx.log, id))

    def status(self, id: str) -> PlanRow:
        """Return a plan's status, as `list` shows it."""
        name = plan_ref(self._ctx.log, id)
        if not (rows := rows_of(self._ctx, {"stream_id": name.stream_id})):
            raise NotFoundError(f"plan {name.name} has been erased")
        return rows[0]

    def list(
        self, *, status: str | None = None, limit: int | None = None, cursor: str | None = None
    ) -> Page[PlanRow]:
        """List plans, the newest first."""
        if status not in (None, *get_args(PlanStatus)):
            raise ConfigurationError(unknown("status", status, get_args(PlanStatus)))
        return rows_of(self._ctx, {"status": status}, limit, cursor)

    def diff(self, id: str) -> str:
        """Return what applying the plan changes, as a unified diff."""
        plan = find_plan(self._ctx.log, id).aggregate
        commands.require(plan, "diff")
        return plan.diff

    def strategize(self, id: str, *, on_event: OnEvent | None = None) -> PlanDetail:
        """Open the sandbox, and have the agent decide on the operations."""
        return self._run(id, execute.strategize, on_event)

    def execute(self, id: str, *, on_event: OnEvent | None = None) -> PlanDetail:
        """Carry out the remaining operations in the sandbox, strategizing if need be, and check."""
        return self._run(id, execute.execute, on_event)

    def correct(
        self,
        id: str,
        decision: int,
        text: str,
        *,
        reason: str = "",
        on_event: OnEvent | None = None,
    ) -> PlanDetail:
        """Replace a decision. If the work has begun, it is redone from that one on."""
        new = text_of(text, "a decision"), reason and text_of(reason, "a reason")
        return self._run(id, lambda uow: execute.correct(uow, decision, *new), on_event)

    def check(self, id: str) -> PlanDetail:
        """Run the checks again."""
        return self._run(id, execute.check)

    def rebase(self, id: str) -> PlanDetail:
        """Move the plan onto its resources as they are now, for a new diff and new checks."""
        return self._run(id, execute.rebase)

    def stop(self, id: str) -> PlanDetail:
        """Stop the step that any process is taking on the plan, if any. `execute` goes on with it.

        Waits up to 30 seconds: the plan still has `progress` if its step has yet to end. Raises
        ConflictError if an apply or a rollback has begun.
        """
        stream = find_plan(self._ctx.log, id)
        stopping.stop(self._ctx, stream)
        return detail_of(self._ctx, stream.name)

    def apply(
        self, id: str, *, digest: str | None = None, ticked: Sequence[int] = ()
    ) -> PlanDetail:
        """Make the change real, if every gate lets it pass.

        With `digest`, only if the diff is still that one. `ticked` are the numbers of the items
        in the plan's `done` that you vouch for, or accept as final.
        """
        return self._run(id, lambda uow: apply.apply(uow, digest, ticked))

    def reject(self, id: str, *, reason: str = "") -> PlanDetail:
        """End the plan, and remove its sandbox."""
        said = reason and text_of(reason, "a reason")
        return self._run(id, lambda uow: apply.reject(uow, said), closing=True)

    def rollback(self, id: str) -> PlanDetail:
        """Undo an applied plan, unless that would overwrite a later edit."""
        return self._run(id, apply.rollback)

    def set_budget(self, id: str, budget: Mapping[str, float | None]) -> PlanDetail:
        """Change the given limits of the plan's budget. None removes a limit."""
        return self._run(id, lambda uow: uow.execute(commands.set_budget, budget))

    def delete(self, id: str) -> None:
        """Erase a plan that has ended, with its sessions, invariants and files."""
        ctx = self._ctx
        recover_plans(self._ctx, self._runner)
        with lock_plan(self._ctx, self._runner, id) as uow:
            commands.require(uow.plan, "delete")
            uow.workspace.close()
            found = (ctx.log.find("session", name) for name in own_sessions(ctx.log, uow.plan))
            erase_sessions(self._runner, list(filter(None, found)))
            invariants = ctx.log.find("invariant", set_name("plan", uow.plan.id))
            for name in filter(None, (invariants, uow.stream.name)):
                run_blocking(erase_stream(ctx.log, name, run_blocking(ctx.actor_id())))
            receipts.remove(ctx.settings, uow.plan.id)
        purge(ctx)

    def recover(self) -> builtins.list[PlanRow]:
        """Complete each apply or rollback that a crash on this machine interrupted.

        An apply that cannot be completed is undone. Returns the plans that it found.
        """
        ctx = self._ctx
        rows = (row for status in UNFINISHED for row in self.list(status=status))
        ended = [row.id for row in rows if receipts.lost_ending(ctx.settings, row.id, row.status)]
        return [self.status(id) for id in recover_plans(ctx, self._runner, ended)]

    create_async = threaded(create)
    get_async = threaded(get)
    status_async = threaded(status)
    list_async = threaded(list)
    diff_async = threaded(diff)
    strategize_async = threaded(strategize)
    execute_async = threaded(execute)
    correct_async = threaded(correct)
    check_async = threaded(check)
    rebase_async = threaded(rebase)
    stop_async = threaded(stop)
    apply_async = threaded(apply)
    reject_async = threaded(reject)
    rollback_async = threaded(rollback)
    set_budget_async = threaded(set_budget)
    delete_async = threaded(delete)
    recover_async = threaded(recover)

    def _run(
        self,
        id: str,
        step: Callable[[PlanUnitOfWork], object],
        on_event: OnEvent | None = None,
        closing: bool = False,
    ) -> PlanDetail:
        """Take a step under the plan's lock. Only a `closing` one may follow a lost ending."""
        recover_plans(self._ctx, self._runner)
        with lock_plan(self._ctx, self._runner, id, on_event) as uow:
            if not closing:
                _refuse_if_ended(uow)
            step(uow)
        return detail_of(self._ctx, uow.stream.name)


@threaded
def resume_plan(
    runner: Runner, id: str, session_id: str, on_event: OnEvent | None, wait: bool
) -> Result | None:
    """Continue a plan if it waits for this session, and return its latest session's result."""
    log = runner.ctx.log
    if not (log.find("plan", id) and read_session(log, session_id).open_run):
        return None
    with lock_plan(runner.ctx, runner, id, on_event, wait) as uow:
        attempt = uow.plan.under_way
        if not attempt or attempt.opened.session != session_id:
            return None
        _refuse_if_ended(uow)
        (execute.execute if attempt.opened.decision else execute.strategize)(uow)
        return result_of(log, read_session(log, uow.plan.attempts[-1].opened.session))


def _refuse_if_ended(uow: PlanUnitOfWork) -> None:
    if ending := uow.lost_ending():
        raise ConflictError(f"{ending}. Nothing was changed")
