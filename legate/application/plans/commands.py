"""Commands and queries on change plans."""

import builtins
import os
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any, Unpack

from legate.application.arguments import type_checked
from legate.application.blocking import run_blocking
from legate.application.erasing import erase_sessions, purge
from legate.application.finding import read_session
from legate.application.keeping import append, find, listed, parsed, text_of
from legate.application.plans import invariants as rules
from legate.application.plans import registry
from legate.application.plans.actions import Terms, order_of
from legate.application.plans.desk import PlanDesk, at_desk, settle_all, workspace_of
from legate.application.plans.reading import PlanDetail, PlanRow, detail_of, find_plan, row_of
from legate.application.recording import OnEvent
from legate.application.results import Result
from legate.application.running import Runner
from legate.application.waiting import result_of
from legate.domain import plan_events as p
from legate.domain.actions import ActionSaved, Criterion, PlanBudget
from legate.domain.change_plans import OPEN, ChangePlan, PlanStatus
from legate.domain.errors import ConfigurationError
from legate.domain.names import unknown
from legate.plans import applying, checking, gates, working
from legate.projections.records import Page, read_paging
from legate.store.burying import bury
from legate.store.stream import Stream

_ENDED: tuple[PlanStatus, ...] = ("applied", "rolled_back", "rejected", "answered")
_STATUSES = (*OPEN, "applying", "rolling_back", *_ENDED)


@type_checked
class Plans:
    """An id may be a unique prefix, or `last`. Each call first mends what a crash has left.

    A step that an agent fails in gives a plan with an `error`, and one that waits for a person a
    plan with `pending` requests. A gate that stays shut raises ConflictError.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._core = runner.core

    def create(
        self,
        goal: str | None = None,
        *,
        action: str | None = None,
        arguments: Mapping[str, str] | None = None,
        invariants: Sequence[str | Mapping[str, Any]] = (),
        **terms: Unpack[Terms],
    ) -> PlanDetail:
        """From a goal, or from a saved action and its arguments. Nothing runs yet."""
        core, log, id = self._core, self._core.log, os.urandom(6).hex()
        settle_all(self._runner)
        if (goal is None) == (action is None) or (arguments and action is None):
            raise ConfigurationError("give either a goal, or an action and its arguments")
        saved = None if action is None else find(log, "action", ActionSaved, action)
        template = saved.order if saved else None
        order = order_of(core, template.goal if template else goal or "", terms, template)
        fields = {
            "name": id,
            "order": order,
            "project": core.settings.app_name,
            "resources": registry.for_plan(log, order.resources),
            "action": action,
            "arguments": {**(saved.defaults if saved else {}), **(arguments or {})},
        }
        created = parsed(p.PlanCreated, fields, "the plan")
        for name, value in created.arguments.items():
            text_of(value, f"the argument {name}")
        if saved:
            created = created.model_copy(update={"order": order.filled(created.arguments)})
        (draft := ChangePlan()).evolve(created)
        checking.check_runnable(workspace_of(core, created), checking.of_plan(draft))
        given = ({"text": each} if isinstance(each, str) else each for each in listed(invariants))
        items = (parsed(Criterion, each, "an invariant") for each in given)
        own = [rules.checked(each.text, each.check, "plan", id) for each in items]
        stream = Stream(log, "plan", id, ChangePlan())
        append(core, (stream, [created]), *([rules.adding(log, own)] if own else []))
        return detail_of(log, stream.name)

    def get(self, id: str) -> PlanDetail:
        settle_all(self._runner)
        return detail_of(self._core.log, find_plan(self._core.log, id).name)

    def list(
        self, *, status: str | None = None, limit: int | None = None, cursor: str | None = None
    ) -> Page[PlanRow]:
        """The newest first."""
        if status not in (None, *_STATUSES):
            raise ConfigurationError(unknown("status", status, _STATUSES))
        settle_all(self._runner)
        log, start = self._core.log, read_paging(limit, cursor) or 0
        names = enumerate(islice(log.newest_first("plan"), start, None), start)
        rows = ((place, row_of(log, name)) for place, name in names)
        wanted = ((place, row) for place, row in rows if status in (None, row.status))
        page = builtins.list(islice(wanted, limit))
        more = next(wanted, None)
        return Page((row for _, row in page), str(more[0]) if more else None)

    def diff(self, id: str) -> str:
        """What applying it changes, as a unified diff. It is kept in the log."""
        settle_all(self._runner)
        plan = find_plan(self._core.log, id).aggregate
        plan.require("shown as a diff", *_STATUSES[OPEN.index("review") :])
        return plan.diff

    def strategize(self, id: str, *, on_event: OnEvent | None = None) -> PlanDetail:
        """Open the sandbox, and have the agent decide on the operations."""
        return self._do(id, working.strategize, on_event)

    def execute(self, id: str, *, on_event: OnEvent | None = None) -> PlanDetail:
        """Do in the sandbox what is left to do, the strategy included, and run the checks."""
        return self._do(id, working.execute, on_event)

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
        return self._do(id, lambda desk: working.correct(desk, decision, *new), on_event)

    def check(self, id: str) -> PlanDetail:
        """Run the checks again."""

        def check(desk: PlanDesk) -> None:
            desk.plan.require("checked", "review")
            desk.workspace.require()
            gates.validate(desk, "check", seen=True)

        return self._do(id, check)

    def rebase(self, id: str) -> PlanDetail:
        """Put the plan on top of what its resources are now, for a new diff and new checks."""
        return self._do(id, working.rebase)

    def apply(
        self, id: str, *, digest: str | None = None, ticked: Sequence[int] = ()
    ) -> PlanDetail:
        """Make the change real, if every gate lets it pass.

        With `digest`, only if the diff is still that one. `ticked` are the numbers of the items
        of the definition of done that you vouch for.
        """
        return self._do(id, lambda desk: applying.apply(desk, digest, ticked))

    def reject(self, id: str, *, reason: str = "") -> PlanDetail:
        """End the plan, and remove its sandbox."""
        said = reason and text_of(reason, "a reason")
        return self._do(id, lambda desk: applying.reject(desk, said))

    def rollback(self, id: str) -> PlanDetail:
        """Take back an applied plan, unless that would overwrite a later edit."""
        return self._do(id, applying.rollback)

    def set_budget(self, id: str, budget: Mapping[str, float | None]) -> PlanDetail:
        """Change the limits that are given. None takes one away."""

        def change(desk: PlanDesk) -> None:
            desk.plan.require("given a budget", *OPEN)
            new = parsed(PlanBudget, {**dict(desk.plan.budget), **budget}, "the budget")
            desk.record(p.BudgetSet(budget=new))

        return self._do(id, change)

    def delete(self, id: str) -> None:
        """Erase a plan that has ended, with its sessions and what a rollback would need."""
        core = self._core
        settle_all(self._runner)
        with at_desk(self._runner, id) as desk:
            desk.plan.require("deleted before it is applied or rejected", *_ENDED)
            desk.workspace.close()
            found = (core.log.find("session", each.opened.session) for each in desk.plan.attempts)
            erase_sessions(self._runner, list(filter(None, found)))
            run_blocking(bury(core.log, desk.stream.name, run_blocking(core.actor_id())))
        purge(core)

    def _do(
        self, id: str, step: Callable[[PlanDesk], object], on_event: OnEvent | None = None
    ) -> PlanDetail:
        settle_all(self._runner)
        with at_desk(self._runner, id, on_event) as desk:
            step(desk)
        return detail_of(self._core.log, desk.stream.name)


def go_on_for(
    runner: Runner, session_id: str, on_event: OnEvent | None, wait: bool
) -> Result | None:
    """If a plan waits for this session, go on with the plan. Gives its latest session's result."""
    log, id = runner.core.log, session_id.removeprefix(p.SESSION_PREFIX).rpartition("-")[0]
    if not (log.find("plan", id) and read_session(log, session_id).open_run):
        return None
    with at_desk(runner, id, on_event, wait) as desk:
        attempt = desk.plan.under_way
        if not attempt or attempt.opened.session != session_id:
            return None
        (working.execute if attempt.opened.decision else working.strategize)(desk)
        return result_of(log, read_session(log, desk.plan.attempts[-1].opened.session))
