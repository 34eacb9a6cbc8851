"""Finding a plan, and what is shown of it."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from legate.application.finding import read_session
from legate.application.waiting import result_of
from legate.domain import plan_events as p
from legate.domain.actions import PlanBudget
from legate.domain.change_plans import ChangePlan, PlanStatus
from legate.domain.errors import NotFoundError
from legate.domain.limits import Spend
from legate.domain.values import Frozen, canonical
from legate.projections.records import Pending
from legate.store.log import Log
from legate.store.recorder import Name
from legate.store.rows import to_datetime
from legate.store.stream import Stream

GOAL = "goal"


class PlanRow(Frozen):
    """`error` says what stopped its last step."""

    id: str
    goal: str
    status: PlanStatus
    agent: str
    resources: list[str]
    error: str | None
    created_at: datetime
    updated_at: datetime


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
    """`met` is None until it has been checked or ticked."""

    number: int
    text: str
    check: str | None
    met: bool | None


class PlanDetail(PlanRow):
    """`estimate` is of the operations, and `actual` what they used. `spent` adds the strategy.

    `digest` names the diff under review, and `changed` are the resources in it.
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


def find_plan(log: Log, reference: str) -> Stream[ChangePlan]:
    """By its id, a unique prefix of that, or `last`."""
    found = log.names("plan", canonical(reference), limit=2) if reference else []
    if reference == "last":
        found = [name for name, _ in zip(log.newest_first("plan"), range(1), strict=False)]
    if len(found) != 1:
        fault = "more than one plan starts with" if found else "unknown plan"
        raise NotFoundError(f"{fault} {reference!r}; `legate plan list` shows them")
    return Stream(log, "plan", found[0].name, ChangePlan())


def row_of(log: Log, name: Name) -> PlanRow:
    return _read(log, name)[1]


def detail_of(log: Log, name: Name) -> PlanDetail:
    plan, row, correctors = _read(log, name)
    session = read_session(log, plan.under_way.opened.session) if plan.under_way else None
    running, executing = session.spent if session else Spend(), plan.status == "executing"
    actual = plan.spent([each for each in plan.attempts if each.opened.decision])
    last = plan.outcome(plan.current[-1].id) if plan.current else None
    return PlanDetail(
        **dict(row),
        action=plan.created.action,
        read_only=plan.order.read_only,
        decisions=list(_tree(plan, correctors)),
        checks=list(plan.findings),
        done=list(_done(plan)),
        estimate=plan.estimate,
        actual=actual.plus(running) if executing else actual,
        spent=plan.spent().plus(running),
        budget=plan.budget,
        sessions=[each.opened.session for each in plan.attempts],
        pending=result_of(log, session).pending if session and session.started else [],
        digest=plan.digest if plan.differences or plan.status == "review" else None,
        changed=[each.resource for each in plan.differences],
        answer=last.answer if last else None,
    )


def _read(log: Log, name: Name) -> tuple[ChangePlan, PlanRow, dict[str, str]]:
    plan, correctors, events = ChangePlan(), {}, list(log.read(name))
    for recorded in events:
        plan.evolve(recorded.event)
        if isinstance(recorded.event, p.Corrected):
            correctors[recorded.event.decisions[0].id] = log.actor_name(recorded.actor_id)
    row = PlanRow(
        id=plan.id,
        goal=plan.order.goal,
        status=plan.status,
        agent=plan.order.agent,
        resources=list(plan.order.resources),
        error=plan.error,
        created_at=to_datetime(events[0].time),
        updated_at=to_datetime(events[-1].time),
    )
    return plan, row, correctors


def _tree(plan: ChangePlan, correctors: dict[str, str]) -> Iterator[DecisionRow]:
    """Each node after its parent."""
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


def outline(decisions: list[DecisionRow]) -> list[tuple[int, DecisionRow]]:
    """With their depths. A line of decisions stays level, and each replaced one branches off."""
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
