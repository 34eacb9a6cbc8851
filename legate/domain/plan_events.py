"""The events of a change plan. (`plan.made` is a session's, and about a strategy's steps.)"""

from typing import Literal

from legate.domain.actions import Order, PlanBudget, Severity
from legate.domain.events import DomainEvent
from legate.domain.invariants import Enforced, Invariant
from legate.domain.limits import Spend
from legate.domain.resources import Resource
from legate.domain.values import Frozen

SESSION_PREFIX = "plan-"
"""A plan's sessions are named for it, and numbered."""

Gate = Literal["strategize", "execute", "correct", "check", "apply"]


class Operation(Frozen):
    """`steps` is how many calls of the model it is expected to take."""

    text: str
    reason: str = ""
    steps: int = 3


class Decided(Frozen):
    """A version of the plan's operation `number`. It builds on what its `parent` left."""

    number: int
    version: int
    parent: str | None
    operation: Operation

    @property
    def id(self) -> str:
        return f"{self.number}.{self.version}"


class Finding(Frozen):
    """What a command said. `passed` is None where it was not run, and `output` then says why."""

    kind: Literal["check", "done", "invariant"]
    text: str
    command: str
    severity: Severity = "error"
    passed: bool | None = None
    output: str = ""

    @property
    def blocks(self) -> bool:
        return self.passed is False and self.severity == "error"


class Difference(Frozen):
    """What a plan does to one resource. By `token` its sandbox knows this very change again."""

    resource: str
    diff: str
    token: str


class PlanEvent(DomainEvent):
    pass


class PlanCreated(PlanEvent):
    """`resources` come each after those that it depends on, with all their fields."""

    topic = "plan.created"
    name: str
    order: Order
    project: str
    resources: tuple[Resource, ...]
    action: str | None = None
    arguments: dict[str, str] = {}


class BudgetSet(PlanEvent):
    topic = "plan.budget_set"
    budget: PlanBudget


class Reconciled(PlanEvent):
    topic = "plan.reconciled"
    gate: Gate
    enforced: tuple[Enforced, ...] = ()


class InvariantViolated(PlanEvent):
    topic = "plan.invariant_violated"
    gate: Gate
    invariant: Invariant
    output: str = ""


class SessionOpened(PlanEvent):
    """An agent is to work on a `decision`, or without one on the strategy."""

    topic = "plan.session_opened"
    session: str
    decision: str | None = None


class SessionClosed(PlanEvent):
    """Without an `error` its work is done. `partial` says that the agent ran into a limit."""

    topic = "plan.session_closed"
    spent: Spend = Spend()
    answer: str = ""
    error: str | None = None
    partial: bool = False


class Strategized(PlanEvent):
    topic = "plan.strategized"
    decisions: tuple[Decided, ...]
    estimate: Spend


class Corrected(PlanEvent):
    """The new version of a decision, and of each that follows it."""

    topic = "plan.corrected"
    decisions: tuple[Decided, ...]


class Executed(PlanEvent):
    topic = "plan.executed"
    differences: tuple[Difference, ...] = ()


class Checked(PlanEvent):
    topic = "plan.checked"
    findings: tuple[Finding, ...] = ()


class ApplyBegun(PlanEvent):
    """Its actor approves the diff with this `digest`, and ticks these items of what is done."""

    topic = "plan.apply_begun"
    digest: str
    ticked: tuple[int, ...] = ()


class ApplyRefused(PlanEvent):
    """Nothing was changed, or all that was has been undone."""

    topic = "plan.apply_refused"
    error: str


class Applied(PlanEvent):
    topic = "plan.applied"


class Rejected(PlanEvent):
    topic = "plan.rejected"
    reason: str = ""


class RollbackBegun(PlanEvent):
    topic = "plan.rollback_begun"


class RollbackRefused(PlanEvent):
    topic = "plan.rollback_refused"
    error: str


class RolledBack(PlanEvent):
    topic = "plan.rolled_back"
