"""The aggregate of a change plan: its phase, its tree of decisions, and what is to be reviewed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Literal

from legate.domain.change_plan import events as p
from legate.domain.change_plan.actions import Order, PlanBudget
from legate.domain.change_plan.invariants import Enforced
from legate.domain.events import DomainEvent, Erased
from legate.domain.limits import Spend
from legate.domain.values import digest

PlanStatus = Literal[
    "created",
    "strategizing",
    "strategized",
    "executing",
    "review",
    "applying",
    "applied",
    "rolling_back",
    "rolled_back",
    "rejected",
    "answered",
]
OPEN: tuple[PlanStatus, ...] = ("created", "strategizing", "strategized", "executing", "review")
"""The statuses in which a plan has changed nothing real, and may still do so."""
UNFINISHED: tuple[PlanStatus, ...] = ("applying", "rolling_back")
"""The statuses in which real resources are being changed."""
ENDED: tuple[PlanStatus, ...] = ("applied", "rolled_back", "rejected", "answered")

_STATUS_AFTER: dict[type[DomainEvent], PlanStatus] = {
    p.Strategized: "strategized",
    p.ApplyBegun: "applying",
    p.ApplyRefused: "review",
    p.Applied: "applied",
    p.Rejected: "rejected",
    p.RollbackBegun: "rolling_back",
    p.RollbackRefused: "applied",
    p.RolledBack: "rolled_back",
}


def status_after(event: DomainEvent, status: PlanStatus, read_only: bool) -> PlanStatus:
    """Return a plan's status after an event. The aggregate and the read model share this."""
    match event:
        case p.SessionOpened():
            return "executing" if event.decision else "strategizing"
        case p.Corrected() if status == "review":
            return "executing"
        case p.Executed():
            return "answered" if read_only else "review"
    return _STATUS_AFTER.get(type(event), status)


def error_after(event: DomainEvent, error: str | None) -> str | None:
    """Return what stopped a plan's last step, after an event. Most events clear it."""
    match event:
        case p.Checked() | p.StopRequested():
            return error
        case p.InvariantViolated():
            return f"the invariant {event.invariant.text!r} does not hold"
    return getattr(event, "error", None)


@dataclass
class Attempt:
    """One session's work on a decision, or on the strategy."""

    opened: p.SessionOpened
    closed: p.SessionClosed | None = None

    @property
    def succeeded(self) -> bool:
        return bool(self.closed and not self.closed.error)


@dataclass
class ChangePlan:
    """The state of a change plan. Its rules are in `commands.py`."""

    created: p.PlanCreated = field(init=False)
    status: PlanStatus = "created"
    budget: PlanBudget = field(default_factory=PlanBudget)
    enforced: tuple[Enforced, ...] = ()
    attempts: list[Attempt] = field(default_factory=list)
    decisions: list[p.Decided] = field(default_factory=list)
    """Every version of every decision."""
    current: list[p.Decided] = field(default_factory=list)
    """The versions in force."""
    estimate: Spend | None = None
    differences: tuple[p.Difference, ...] = ()
    findings: tuple[p.Finding, ...] = ()
    checked: bool = False
    ticked: tuple[int, ...] = ()
    error: str | None = None
    """What stopped the last step."""
    rejection: str | None = None
    """The reason that was given for rejecting it."""
    erased: bool = False

    @property
    def id(self) -> str:
        return self.created.name

    @property
    def order(self) -> Order:
        return self.created.order

    @property
    def diff(self) -> str:
        return "".join(each.diff for each in self.differences)

    @property
    def digest(self) -> str:
        return digest([each.model_dump(exclude_defaults=True) for each in self.differences])[:16]

    @property
    def finals(self) -> dict[int, str]:
        """What cannot be rolled back, by a number to tick that follows the definition of done."""
        texts = (f"{each.resource}: {text}" for each in self.differences for text in each.final)
        return dict(enumerate(texts, len(self.order.done) + 1))

    @property
    def under_way(self) -> Attempt | None:
        return next((each for each in self.attempts[-1:] if not each.closed), None)

    @property
    def next_decision(self) -> p.Decided | None:
        return next((each for each in self.current if not self.outcome(each.id)), None)

    @property
    def carried_out(self) -> list[str]:
        """The ids of the current decisions that have been carried out, in order."""
        return [each.id for each in self.current if self.outcome(each.id)]

    def outcome(self, decision: str | None) -> p.SessionClosed | None:
        done = (each for each in self.attempts if each.opened.decision == decision)
        return next((each.closed for each in done if each.succeeded), None)

    def spent(self, attempts: Sequence[Attempt] | None = None) -> Spend:
        counted = self.attempts if attempts is None else attempts
        return reduce(Spend.plus, (each.closed.spent for each in counted if each.closed), Spend())

    def evolve(self, event: DomainEvent) -> None:
        match event:
            case p.PlanCreated():
                self.created, self.budget = event, event.order.budget
            case p.BudgetSet():
                self.budget = event.budget
            case p.Reconciled():
                self.enforced = event.enforced
            case p.SessionOpened():
                self.attempts.append(Attempt(event))
            case p.SessionClosed():
                self.attempts[-1].closed = event
            case p.Strategized():
                self.estimate = event.estimate
                self._decide(event.decisions)
            case p.Corrected():
                self._decide(event.decisions)
                self.differences = self.findings = ()
            case p.Executed():
                self.differences, self.findings, self.checked = event.differences, (), False
            case p.Checked():
                self.findings, self.checked = event.findings, True
            case p.ApplyBegun():
                self.ticked = event.ticked
            case p.ApplyRefused():
                self.ticked = ()
            case p.Rejected():
                self.rejection = event.reason or None
            case Erased():
                self.erased = True
        self.status = status_after(event, self.status, self.order.read_only)
        self.error = error_after(event, self.error)

    def _decide(self, decisions: Sequence[p.Decided]) -> None:
        self.decisions += decisions
        self.current[decisions[0].number - 1 :] = decisions
