"""What stands between a plan's phases."""

from collections.abc import Sequence

from legate.domain import plan_events as p
from legate.domain.change_plans import ChangePlan
from legate.domain.errors import ConfigurationError, ConflictError, ReconciliationBlockedError
from legate.domain.invariants import reconcile
from legate.plans import checking
from legate.plans.desk import Desk
from legate.plans.sandboxes.base import BASE


def reached(plan: ChangePlan) -> str:
    """The checkpoint of the last decision that has been carried out."""
    return next((each.id for each in reversed(plan.current) if plan.outcome(each.id)), BASE)


def reconciled(desk: Desk, gate: p.Gate, seen: bool = False) -> list[p.Finding]:
    """Record which invariants are in force, and each whose check fails."""
    enforced, label = reconcile(desk.invariants()), reached(desk.plan)
    wanted = checking.of_invariants(enforced)
    findings = checking.run(desk.workspace, wanted, label, seen or label == BASE)
    checked = [each.invariant for each in enforced if each.invariant.check]
    violations = [
        p.InvariantViolated(gate=gate, invariant=invariant, output=finding.output)
        for invariant, finding in zip(checked, findings, strict=True)
        if finding.blocks
    ]
    desk.record(p.Reconciled(gate=gate, enforced=enforced), *violations)
    return findings


def validate(desk: Desk, gate: p.Gate, seen: bool) -> None:
    """Run every check on the finished work."""
    invariants = reconciled(desk, gate, seen)
    own = checking.run(desk.workspace, checking.of_plan(desk.plan), reached(desk.plan), seen)
    desk.record(p.Checked(findings=(*own, *invariants)))


def refuse_failures(findings: Sequence[p.Finding]) -> None:
    if failed := [each for each in findings if each.blocks]:
        violated = any(each.kind == "invariant" for each in failed)
        kind = ReconciliationBlockedError if violated else ConflictError
        raise kind("; ".join(map(_failure, failed)))


def refuse_unticked(plan: ChangePlan, ticked: Sequence[int]) -> None:
    manual = {n: item.text for n, item in enumerate(plan.order.done, 1) if not item.check}
    for number in set(ticked) - manual.keys():
        raise ConfigurationError(f"the definition of done has no item {number} to tick")
    if left := [f"{number} ({text})" for number, text in manual.items() if number not in ticked]:
        raise ConflictError(f"the definition of done has unticked items: {', '.join(left)}")


def _failure(finding: p.Finding) -> str:
    what = {
        "check": f"the check {finding.text!r} fails",
        "done": f"{finding.text!r} is not done",
        "invariant": f"the invariant {finding.text!r} does not hold",
    }
    return f"{what[finding.kind]} ({', '.join(finding.output.splitlines()[-2:])[-300:]})"
