"""The commands of a change plan: each takes the plan, and returns events or raises.

Work on sandboxes and sessions is done by `legate.plans`, which passes in what came of it.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

from legate.domain.change_plan import events as p
from legate.domain.change_plan.actions import ActionSaved, Order, PlanBudget
from legate.domain.change_plan.aggregate import ENDED, OPEN, UNFINISHED, ChangePlan, PlanStatus
from legate.domain.change_plan.invariants import Enforced
from legate.domain.change_plan.resources import Resource
from legate.domain.errors import ConflictError, NotFoundError, ReconciliationBlockedError
from legate.domain.limits import Spend
from legate.domain.validation import parsed, text_of

MAX_OPERATIONS = 50
MAX_DIFF_BYTES = 16_000_000  # The rest of an event's 16 MiB is for tokens, names and masks.
_FIRST_REQUEST_TOKENS = 1000
_TOKENS_A_STEP = 300

Step = p.Gate | Literal["rebase", "stop", "reject", "rollback", "budget", "diff", "delete"]

# For each step, how a refusal words it, and the statuses that allow it.
_STEPS: dict[Step, tuple[str, tuple[PlanStatus, ...]]] = {
    "strategize": ("strategized", ("created", "strategizing")),
    "execute": ("executed", OPEN),
    "correct": ("corrected", ("strategized", "executing", "review")),
    "check": ("checked", ("review",)),
    "rebase": ("rebased", ("strategized", "review")),
    "apply": ("applied", ("review",)),
    "stop": ("stopped", OPEN),
    "reject": ("rejected", OPEN),
    "rollback": ("rolled back", ("applied",)),
    "budget": ("given a budget", OPEN),
    "diff": ("shown as a diff", ("review", *UNFINISHED, *ENDED)),
    "delete": ("deleted before it is applied or rejected", ENDED),
}


def require(plan: ChangePlan, step: Step) -> None:
    """Raise ConflictError unless the plan's status allows the step."""
    wording, statuses = _STEPS[step]
    if plan.status in statuses:
        return
    state = "in review" if plan.status == "review" else plan.status.replace("_", " ")
    message = f"plan {plan.id} is {state}, so it cannot be {wording}"
    if plan.status in OPEN and "review" in statuses:
        message += f"; `legate plan execute {plan.id}` comes first"
    raise ConflictError(message)


def require_decision(plan: ChangePlan, number: int) -> None:
    """Raise unless the decision with this number can be corrected."""
    require(plan, "correct")
    if not 1 <= number <= len(plan.current):
        raise NotFoundError(
            f"plan {plan.id} has no decision {number}; it has 1 to {len(plan.current)}"
        )


def require_reviewed(plan: ChangePlan, digest: str | None) -> None:
    """Raise unless the plan is in review, with the diff that the reviewer saw."""
    require(plan, "apply")
    if digest not in (None, plan.digest):
        raise ConflictError(f"plan {plan.id} has changed since that diff; look at it again")


def require_invariants(findings: Sequence[p.Finding]) -> None:
    """Raise if the check of an invariant has failed."""
    if failures := _failures(findings):
        raise ReconciliationBlockedError(failures)


def create(
    id: str,
    order: Order,
    project: str,
    resources: Sequence[Resource],
    action: ActionSaved | None,
    arguments: Mapping[str, str],
) -> p.PlanCreated:
    """Return a plan's first event. An action's parameters are filled from the arguments."""
    fields = {"name": id, "order": order, "project": project, "resources": resources}
    if not action:
        return parsed(p.PlanCreated, fields, "the plan")
    given = {"action": action.name, "arguments": {**action.defaults, **arguments}}
    created = parsed(p.PlanCreated, fields | given, "the plan")
    for name, value in created.arguments.items():
        text_of(value, f"the argument {name}")
    return created.model_copy(update={"order": order.filled(created.arguments)})


def set_budget(plan: ChangePlan, limits: Mapping[str, float | None]) -> list[p.PlanEvent]:
    """Change the given limits and keep the others. None removes a limit."""
    require(plan, "budget")
    return [p.BudgetSet(budget=parsed(PlanBudget, {**dict(plan.budget), **limits}, "the budget"))]


def enforce(
    plan: ChangePlan, gate: p.Gate, enforced: Sequence[Enforced], findings: Sequence[p.Finding]
) -> list[p.PlanEvent]:
    """Record the invariants in force, and violations. Each one with a check has a finding."""
    require(plan, gate)
    checked = [each.invariant for each in enforced if each.invariant.check]
    violations = [
        p.InvariantViolated(gate=gate, invariant=invariant, output=finding.output)
        for invariant, finding in zip(checked, findings, strict=True)
        if finding.blocks
    ]
    return [p.Reconciled(gate=gate, enforced=tuple(enforced)), *violations]


def open_session(plan: ChangePlan) -> list[p.PlanEvent]:
    """Open a session for the next decision, or for the strategy if there is none yet."""
    decision = plan.next_decision
    require(plan, "execute" if decision else "strategize")
    if plan.under_way:
        return []
    session = f"plan-{plan.id}-{len(plan.attempts) + 1}"
    return [p.SessionOpened(session=session, decision=decision.id if decision else None)]


def close_session(plan: ChangePlan, outcome: p.SessionClosed) -> list[p.PlanEvent]:
    """Record how the open session ended, if there is one."""
    return [outcome] if plan.under_way else []


def adopt_strategy(
    plan: ChangePlan, outcome: p.SessionClosed, operations: Sequence[p.Operation]
) -> list[p.PlanEvent]:
    """Close the strategy's session and, unless it failed, make its operations the decisions."""
    require(plan, "strategize")
    if outcome.error:
        return [outcome]
    if len(operations) > MAX_OPERATIONS:
        error = f"the strategy has more than {MAX_OPERATIONS} operations"
        return [outcome.model_copy(update={"error": error})]
    estimate = _estimate(operations, outcome.spent)
    return [outcome, p.Strategized(decisions=_chain(plan, operations, 1), estimate=estimate)]


def correct(
    plan: ChangePlan, number: int, text: str, reason: str, spent: Spend
) -> list[p.PlanEvent]:
    """Replace a decision and renew those after it. An open session is closed, having `spent`."""
    require_decision(plan, number)
    old, *later = (each.operation for each in plan.current[number - 1 :])
    new = p.Operation(text=text, reason=reason, steps=old.steps)
    return [*_abandon(plan, spent), p.Corrected(decisions=_chain(plan, [new, *later], number))]


def submit(plan: ChangePlan, differences: Sequence[p.Difference]) -> list[p.PlanEvent]:
    """Put the finished work up for review. A read-only plan ends here."""
    require(plan, "execute")
    if plan.next_decision or not plan.current:
        raise ConflictError(f"plan {plan.id} has operations left to carry out")
    size = sum(len(each.diff.encode(errors="backslashreplace")) for each in differences)
    if size > MAX_DIFF_BYTES:
        raise ConflictError(
            f"the diff has {size:,} bytes, and a plan holds at most {MAX_DIFF_BYTES:,}; "
            "correct the plan so that it changes less, or reject it"
        )
    if plan.status == "review" and plan.differences == tuple(differences):
        return []
    return [p.Executed(differences=tuple(differences))]


def request_stop(plan: ChangePlan) -> list[p.PlanEvent]:
    """Ask the running step to stop. An apply or a rollback that has begun cannot be."""
    require(plan, "stop")
    return [p.StopRequested()]


def halt(plan: ChangePlan, error: str) -> list[p.PlanEvent]:
    """Record why a step ended early, unless the plan says so already or has ended."""
    return [p.Halted(error=error)] if plan.status in OPEN and plan.error != error else []


def record_checks(plan: ChangePlan, findings: Sequence[p.Finding]) -> list[p.PlanEvent]:
    require(plan, "check")
    return [p.Checked(findings=tuple(findings))]


def begin_apply(
    plan: ChangePlan, digest: str | None, ticked: Sequence[int], error: str | None = None
) -> list[p.PlanEvent]:
    """Begin the apply, or record why not: a dry run's `error`, a check, or an unticked item."""
    require_reviewed(plan, digest)
    if refusal := error or _failures(plan.findings) or _unticked(plan, ticked):
        return [p.ApplyRefused(error=refusal)]
    return [p.ApplyBegun(digest=plan.digest, ticked=tuple(sorted(set(ticked))))]


def finish_apply(
    plan: ChangePlan, error: str | None = None, remains: Sequence[str] = ()
) -> list[p.PlanEvent]:
    """Record that the apply succeeded, or failed with `error` and was undone but for `remains`."""
    if plan.status != "applying":
        return []
    if not error:
        return [p.Applied()]
    parts = dict.fromkeys([error, *(remains or ["the apply was undone"])])
    return [p.ApplyRefused(error="; ".join(parts))]


def begin_rollback(plan: ChangePlan, error: str | None = None) -> list[p.PlanEvent]:
    """Begin the rollback, or record the `error` of its dry run."""
    require(plan, "rollback")
    if plan.finals:
        error = f"a part of the change cannot be rolled back ({'; '.join(plan.finals.values())})"
    return [p.RollbackRefused(error=error) if error else p.RollbackBegun()]


def finish_rollback(plan: ChangePlan, error: str | None = None) -> list[p.PlanEvent]:
    """Record that the rollback succeeded, or that `error` stopped it."""
    if plan.status != "rolling_back":
        return []
    if error:
        return [p.RollbackRefused(error=f"the rollback stopped partway: {error}")]
    return [p.RolledBack()]


def reject(plan: ChangePlan, reason: str, spent: Spend) -> list[p.PlanEvent]:
    """End the plan without applying it. An open session is closed, having `spent`."""
    require(plan, "reject")
    return [*_abandon(plan, spent), p.Rejected(reason=reason)]


def _abandon(plan: ChangePlan, spent: Spend) -> list[p.PlanEvent]:
    return close_session(plan, p.SessionClosed(spent=spent, error="it was given up"))


def _chain(
    plan: ChangePlan, operations: Sequence[p.Operation], first: int
) -> tuple[p.Decided, ...]:
    """Make new versions of the decisions from the number `first` on, each the next one's parent."""
    made = plan.current[: first - 1]
    for number, operation in enumerate(operations, first):
        version = 1 + sum(each.number == number for each in plan.decisions)
        parent = made[-1].id if made else None
        made.append(p.Decided(number=number, version=version, parent=parent, operation=operation))
    return tuple(made[first - 1 :])


def _estimate(operations: Sequence[p.Operation], strategy: Spend) -> Spend:
    """Estimate the operations' cost: requests start as long as the strategy's were, and grow."""
    first = strategy.tokens // max(strategy.steps, 1) or _FIRST_REQUEST_TOKENS
    tokens = sum(first + _TOKENS_A_STEP * n for each in operations for n in range(each.steps))
    cost = None
    if strategy.cost is not None and strategy.tokens:
        cost = strategy.cost * tokens / strategy.tokens
    return Spend(steps=sum(each.steps for each in operations), tokens=tokens, cost=cost)


def _unticked(plan: ChangePlan, ticked: Sequence[int]) -> str | None:
    """Say what is wrong, unless exactly the items without a check and the final ones are ticked."""
    manual = {n: item.text for n, item in enumerate(plan.order.done, 1) if not item.check}
    if surplus := set(ticked) - manual.keys() - plan.finals.keys():
        return f"the definition of done has no item {min(surplus)} to tick"
    if left := [f"{number} ({text})" for number, text in manual.items() if number not in ticked]:
        return f"the definition of done has unticked items: {', '.join(left)}"
    if left := [f"{n} ({text})" for n, text in plan.finals.items() if n not in ticked]:
        return f"what cannot be rolled back needs its own tick: {', '.join(left)}"
    return None


def _failures(findings: Sequence[p.Finding]) -> str:
    """Describe the findings that block the plan, each with the end of its output."""
    wording = {
        "check": "the check {!r} fails",
        "done": "{!r} is not done",
        "invariant": "the invariant {!r} does not hold",
    }
    described = []
    for finding in findings:
        if finding.blocks:
            end = ", ".join(finding.output.splitlines()[-2:])[-300:]
            described.append(f"{wording[finding.kind].format(finding.text)} ({end})")
    return "; ".join(described)
