"""The aggregate of a change plan: its phase, its tree of decisions, and what is to be reviewed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Literal

from legate.domain import plan_events as p
from legate.domain.actions import Order, PlanBudget
from legate.domain.errors import ConflictError, NotFoundError
from legate.domain.events import DomainEvent, Erased
from legate.domain.invariants import Enforced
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
"""Those in which a plan has changed nothing real, and may yet."""

_STATUS_AFTER: dict[type[DomainEvent], PlanStatus] = {
    p.Strategized: "strategized",
    p.Executed: "review",
    p.ApplyBegun: "applying",
    p.ApplyRefused: "review",
    p.Applied: "applied",
    p.Rejected: "rejected",
    p.RollbackBegun: "rolling_back",
    p.RollbackRefused: "applied",
    p.RolledBack: "rolled_back",
}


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
    """`decisions` has every version, and `current` those in force. `error` ended the last step."""

    created: p.PlanCreated = field(init=False)
    status: PlanStatus = "created"
    budget: PlanBudget = field(default_factory=PlanBudget)
    enforced: tuple[Enforced, ...] = ()
    attempts: list[Attempt] = field(default_factory=list)
    decisions: list[p.Decided] = field(default_factory=list)
    current: list[p.Decided] = field(default_factory=list)
    estimate: Spend | None = None
    differences: tuple[p.Difference, ...] = ()
    findings: tuple[p.Finding, ...] = ()
    checked: bool = False
    ticked: tuple[int, ...] = ()
    error: str | None = None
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
        return digest([each.model_dump() for each in self.differences])[:16]

    @property
    def under_way(self) -> Attempt | None:
        return next((each for each in self.attempts[-1:] if not each.closed), None)

    @property
    def next_decision(self) -> p.Decided | None:
        return next((each for each in self.current if not self.outcome(each.id)), None)

    def outcome(self, decision: str | None) -> p.SessionClosed | None:
        done = (each for each in self.attempts if each.opened.decision == decision)
        return next((each.closed for each in done if each.succeeded), None)

    def spent(self, attempts: Sequence[Attempt] | None = None) -> Spend:
        counted = self.attempts if attempts is None else attempts
        return reduce(Spend.plus, (each.closed.spent for each in counted if each.closed), Spend())

    def evolve(self, event: DomainEvent) -> None:
        if not isinstance(event, p.Reconciled | p.Checked):
            self.error = getattr(event, "error", None)
        self.status = _STATUS_AFTER.get(type(event), self.status)
        match event:
            case p.PlanCreated():
                self.created, self.budget = event, event.order.budget
            case p.BudgetSet():
                self.budget = event.budget
            case p.Reconciled():
                self.enforced = event.enforced
            case p.InvariantViolated():
                self.error = f"the invariant {event.invariant.text!r} does not hold"
            case p.SessionOpened():
                self.attempts.append(Attempt(event))
                self.status = "executing" if event.decision else "strategizing"
            case p.SessionClosed():
                self.attempts[-1].closed = event
            case p.Strategized():
                self.estimate = event.estimate
                self._decide(event.decisions)
            case p.Corrected():
                self._decide(event.decisions)
                self.differences = self.findings = ()
                self.status = "executing" if self.status == "review" else self.status
            case p.Executed():
                self.differences, self.findings, self.checked = event.differences, (), False
                self.status = "answered" if self.order.read_only else "review"
            case p.Checked():
                self.findings, self.checked = event.findings, True
            case p.ApplyBegun():
                self.ticked = event.ticked
            case p.ApplyRefused():
                self.ticked = ()
            case Erased():
                self.erased = True

    def require(self, verb: str, *statuses: PlanStatus) -> None:
        if self.status not in statuses:
            state = "in review" if self.status == "review" else self.status.replace("_", " ")
            early = self.status in OPEN[:-1] and "review" in statuses
            hint = f"; `legate plan execute {self.id}` comes first" * early
            raise ConflictError(f"plan {self.id} is {state}, so it cannot be {verb}{hint}")

    def chain(self, operations: Sequence[p.Operation], first: int = 1) -> tuple[p.Decided, ...]:
        """New versions of the decisions from the number `first` on."""
        made = self.current[: first - 1]
        for number, operation in enumerate(operations, first):
            version = 1 + sum(each.number == number for each in self.decisions)
            parent = made[-1].id if made else None
            made.append(
                p.Decided(number=number, version=version, parent=parent, operation=operation)
            )
        return tuple(made[first - 1 :])

    def correct(self, number: int, text: str, reason: str) -> p.Corrected:
        self.require("corrected", "strategized", "executing", "review")
        if not 1 <= number <= len(self.current):
            raise NotFoundError(
                f"plan {self.id} has no decision {number}; it has 1 to {len(self.current)}"
            )
        old, *later = (each.operation for each in self.current[number - 1 :])
        new = p.Operation(text=text, reason=reason, steps=old.steps)
        return p.Corrected(decisions=self.chain([new, *later], number))

    def _decide(self, decisions: Sequence[p.Decided]) -> None:
        self.decisions += decisions
        self.current[decisions[0].number - 1 :] = decisions
