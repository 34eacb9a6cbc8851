"""The events of a change plan. (`plan.made` is a session's, and about a strategy's steps.)"""

from collections.abc import Callable
from typing import Literal, Self

from legate.domain.change_plan.actions import Order, PlanBudget, Severity
from legate.domain.change_plan.invariants import Enforced, Invariant
from legate.domain.change_plan.resources import Resource
from legate.domain.events import DomainEvent
from legate.domain.limits import Spend
from legate.domain.values import Frozen

Gate = Literal["strategize", "execute", "correct", "check", "apply"]


class Operation(Frozen):
    """One change in a strategy. `steps` is how many model calls it is expected to take."""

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
    """A check's result. `passed` is None if it was not run, and `output` then says why."""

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
    """A plan's diff for one resource. `token` lets its sandbox recognise this exact change."""

    resource: str
    diff: str
    token: str
    final: tuple[str, ...] = ()
    """What of it cannot be rolled back."""


class PlanEvent(DomainEvent):
    pass


class PlanCreated(PlanEvent):
    """A plan is created. `resources` have all their fields, and dependencies come first."""

    topic = "plan.created"
    name: str
    order: Order
    project: str
    resources: tuple[Resource, ...]
    action: str | None = None
    arguments: dict[str, str] = {}

    def masked(self, mask: Callable[[str], str]) -> Self:
        resources = tuple(each.masked(mask) for each in self.resources)
        return super().masked(mask).model_copy(update={"resources": resources})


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
    """A session is opened to carry out a `decision`, or without one to make the strategy."""

    topic = "plan.session_opened"
    session: str
    decision: str | None = None


class SessionClosed(PlanEvent):
    """The open session ended, well unless it has an `error`. `partial`: it hit a limit."""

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
    """A decision is corrected. It and each decision after it get a new version."""

    topic = "plan.corrected"
    decisions: tuple[Decided, ...]


class Executed(PlanEvent):
    topic = "plan.executed"
    differences: tuple[Difference, ...] = ()


class Checked(PlanEvent):
    topic = "plan.checked"
    findings: tuple[Finding, ...] = ()


class StopRequested(PlanEvent):
    """The actor asked the command that is at work on the plan to stop."""

    topic = "plan.stop_requested"


class Halted(PlanEvent):
    """A step ended early, on request or by a fault outside its sessions. It can be repeated."""

    topic = "plan.halted"
    error: str


class ApplyBegun(PlanEvent):
    """The actor approved the diff with this `digest`, and `ticked` these items as done."""

    topic = "plan.apply_begun"
    digest: str
    ticked: tuple[int, ...] = ()


class ApplyRefused(PlanEvent):
    """An apply was refused or undone. The resources are unchanged, unless `error` says so."""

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
