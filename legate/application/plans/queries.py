"""Queries on change plans. None of them writes to the log."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Literal, TypeVar

from legate.application.context import AppContext
from legate.application.plans.agent_runner import is_namesake
from legate.application.plans.progress import Progress, is_running, progress_of
from legate.application.plans.receipts import lost_ending
from legate.application.repositories.sessions import read_outline, read_session
from legate.application.runs.suspension import result_of
from legate.domain.change_plan import events as p
from legate.domain.change_plan.actions import PlanBudget
from legate.domain.change_plan.aggregate import UNFINISHED, ChangePlan
from legate.domain.errors import IntegrityError, NotFoundError
from legate.domain.limits import Spend
from legate.domain.session.aggregate import Session
from legate.domain.values import Frozen, canonical
from legate.projections.records import Page, Pending, PlanRow
from legate.store.log import Log
from legate.store.recorder import StreamRef
from legate.store.rows import to_datetime
from legate.store.stream import Stream

R = TypeVar("R", bound=PlanRow)

GOAL = "goal"
_WORKING = ("strategizing", "executing")


class DecisionRow(Frozen):
    """A node of the tree. An operation's id is its number and its version.

    `by` is the person who corrected it, and `partial` says that its agent ran into a limit.
    """

    id: str
    parent: str | None
    kind: Literal["goal", "invariant", "operation"]
    text: str
    reason: str = ""
    number: int | None = None
    status: Literal["to do", "begun", "done", "replaced"] | None = None
    by: str | None = None
    session_id: str | None = None
    answer: str | None = None
    partial: bool = False


class DoneRow(Frozen):
    """An item of the definition of done. `met` is None until it has been checked or ticked."""

    number: int
    text: str
    check: str | None
    met: bool | None
    final: bool = False
    """True if it names a part of the change that cannot be rolled back."""


class PlanDetail(PlanRow):
    """A change plan with its decisions, checks and cost.

    `estimate` and `actual` are the cost of the operations, and `spent` includes the strategy.
    `digest` identifies the diff under review, and `changed` are the resources in it.
    """

    action: str | None
    read_only: bool
    decisions: list[DecisionRow]
    checks: list[p.Finding]
    done: list[DoneRow]
    estimate: Spend | None
    actual: Spend
    spent: Spend
    budget: PlanBudget
    sessions: list[str]
    pending: list[Pending]
    digest: str | None
    changed: list[str]
    answer: str | None
    progress: Progress | None
    """What it is doing, while a command is at work on it."""

    @property
    def finals(self) -> list[DoneRow]:
        """The items of `done` that name what cannot be rolled back."""
        return [item for item in self.done if item.final]


def plan_ref(log: Log, reference: str) -> StreamRef:
    """Find a plan by its id, a unique prefix of that, or `last`."""
    if reference == "last":
        found = list(islice(log.newest_first("plan"), 1))
    else:
        found = log.names("plan", canonical(reference), limit=2) if reference else []
    if len(found) != 1:
        fault = "more than one plan starts with" if found else "unknown plan"
        raise NotFoundError(f"{fault} {reference!r}; `legate plan list` shows them")
    return found[0]


def find_plan(log: Log, reference: str) -> Stream[ChangePlan]:
    return Stream(log, "plan", plan_ref(log, reference).name, ChangePlan())


def rows_of(
    ctx: AppContext,
    equal: Mapping[str, str | None],
    limit: int | None = None,
    cursor: str | None = None,
) -> Page[PlanRow]:
    """Return the read model's rows whose columns have these values, newest first."""
    page = ctx.queries.plans(equal, limit, cursor)
    return Page((_explained(ctx, _with_rejection(ctx.log, r)) for r in page), page.next_cursor)


def own_sessions(log: Log, plan: ChangePlan) -> list[str]:
    named = (each.opened.session for each in plan.attempts)
    return [name for name in named if not is_namesake(read_outline(log, name), plan)]


def detail_of(ctx: AppContext, name: StreamRef) -> PlanDetail:
    """Describe a plan from one reading of its stream, so that its status and diff agree."""
    log = ctx.log
    is_live = is_running(log, name.name)  # Asked first, so that a plan at rest is read at rest.
    plan, correctors, events = ChangePlan(), {}, list(log.read(name))
    for recorded in events:
        plan.evolve(recorded.event)
        if isinstance(recorded.event, p.Corrected):
            correctors[recorded.event.decisions[0].id] = log.actor_name(recorded.actor_id)
    session = _open_session(log, plan)
    running, executing = session.spent if session else Spend(), plan.status == "executing"
    actual = plan.spent([each for each in plan.attempts if each.opened.decision])
    last = plan.outcome(plan.current[-1].id) if plan.current else None
    detail = PlanDetail(
        id=plan.id,
        goal=plan.order.goal,
        status=plan.status,
        agent=plan.order.agent,
        resources=list(plan.order.resources),
        error=plan.error,
        rejection=plan.rejection,
        created_at=to_datetime(events[0].time),
        updated_at=to_datetime(events[-1].time),
        action=plan.created.action,
        read_only=plan.order.read_only,
        decisions=list(_tree(plan, correctors)),
        checks=list(plan.findings),
        done=list(_done(plan)),
        estimate=plan.estimate,
        actual=actual.plus(running) if executing else actual,
        spent=plan.spent().plus(running),
        budget=plan.budget,
        sessions=own_sessions(log, plan),
        pending=_pending(log, session),
        digest=plan.digest if plan.differences or plan.status == "review" else None,
        changed=[each.resource for each in plan.differences],
        answer=last.answer if last else None,
        progress=progress_of(log, plan) if is_live else None,
    )
    return _explained(ctx, detail)


def _open_session(log: Log, plan: ChangePlan) -> Session | None:
    return read_session(log, plan.under_way.opened.session) if plan.under_way else None


def _pending(log: Log, session: Session | None) -> list[Pending]:
    return result_of(log, session).pending if session and session.started else []


def _with_rejection(log: Log, row: PlanRow) -> PlanRow:
    """Add the reason of a rejection from its one event, as the stream may hold a huge diff."""
    name = log.find("plan", row.id) if row.status == "rejected" else None
    if name and (seq := log.recorder.latest_seq(name.stream_id, p.Rejected.topic, None)):
        with suppress(IntegrityError):  # One damaged plan must not hide the others.
            event = next(log.read(name, seq - 1, page=1)).event
            assert isinstance(event, p.Rejected)
            return row.model_copy(update={"rejection": event.reason or None})
    return row


def _explained(ctx: AppContext, row: R) -> R:
    """Say in the `error` why a plan is not as its status suggests, and what to do about it."""
    error = lost_ending(ctx.settings, row.id, row.status) or _interruption(row)
    if not error or is_running(ctx.log, row.id):
        return row
    plan = Stream(ctx.log, "plan", row.id, ChangePlan()).aggregate
    if plan.status != row.status:
        return row  # Its process finished after the row was read.
    if error == _interruption(row) and _pending(ctx.log, _open_session(ctx.log, plan)):
        return row
    return row.model_copy(update={"error": error})


def _interruption(row: PlanRow) -> str | None:
    """Return the error of a plan in mid-step, for the case that no one is at work on it."""
    if row.status in UNFINISHED:
        step = "apply" if row.status == "applying" else "rollback"
        return f"the {step} was interrupted; `legate plan recover` on its machine completes it"
    if row.status in _WORKING and not row.error:
        return f"the work was interrupted; `legate plan execute {row.id}` goes on with it"
    return None


def _tree(plan: ChangePlan, correctors: dict[str, str]) -> Iterator[DecisionRow]:
    """Yield the nodes of the decision tree, each after its parent."""
    sessions = {each.opened.decision: each.opened.session for each in plan.attempts}
    yield DecisionRow(
        id=GOAL, parent=None, kind="goal", text=plan.order.goal, session_id=sessions.get(None)
    )
    for enforced in plan.enforced:
        own = enforced.invariant
        yield DecisionRow(
            id=own.id, parent=GOAL, kind="invariant", text=own.text, reason=enforced.reason
        )
    for each in plan.decisions:
        done = plan.outcome(each.id)
        status = "done" if done else "begun" if each.id in sessions else "to do"
        yield DecisionRow(
            id=each.id,
            parent=each.parent or GOAL,
            kind="operation",
            text=each.operation.text,
            reason=each.operation.reason,
            number=each.number,
            status=status if each in plan.current else "replaced",
            by=correctors.get(each.id),
            session_id=sessions.get(each.id),
            answer=done.answer if done else None,
            partial=bool(done and done.partial),
        )


def _done(plan: ChangePlan) -> Iterator[DoneRow]:
    passed = {each.command: each.passed for each in plan.findings if each.kind == "done"}
    for number, item in enumerate(plan.order.done, 1):
        met = passed.get(item.check) if item.check else number in plan.ticked or None
        yield DoneRow(number=number, text=item.text, check=item.check, met=met)
    for number, text in plan.finals.items():
        met = number in plan.ticked or None
        yield DoneRow(number=number, text=text, check=None, met=met, final=True)


def outline(decisions: list[DecisionRow]) -> list[tuple[int, DecisionRow]]:
    """Order the tree for drawing, with depths. Replaced decisions are indented one level more."""
    children: dict[str | None, list[DecisionRow]] = {}
    for each in decisions:
        children.setdefault(each.parent, []).append(each)

    def line(node: DecisionRow, depth: int) -> Iterator[tuple[int, DecisionRow]]:
        yield depth, node
        below = children.get(node.id, [])
        operations = [each for each in below if each.kind == "operation"]
        depth += node.kind == "goal"
        yield from ((depth, each) for each in below if each.kind == "invariant")
        for older in operations[:-1]:
            yield from line(older, depth + 1)
        for newest in operations[-1:]:
            yield from line(newest, depth)

    return list(line(decisions[0], 0))
