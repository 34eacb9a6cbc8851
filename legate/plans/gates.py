"""Run a plan's invariants and checks between its phases, and record the findings."""

from collections.abc import Iterable, Iterator

from legate.domain.change_plan import commands
from legate.domain.change_plan.events import Finding, Gate
from legate.domain.change_plan.invariants import reconcile
from legate.plans import checks
from legate.plans.ports import UnitOfWork
from legate.plans.sandboxes.base import BASE


def checkpoint_of(uow: UnitOfWork) -> str:
    """Return the checkpoint of the last decision that has been carried out."""
    return uow.plan.carried_out[-1] if uow.plan.carried_out else BASE


def check_invariants(uow: UnitOfWork, gate: Gate, trusted: bool = False) -> list[Finding]:
    """Record which invariants are in force, and each whose check fails."""
    enforced, label = reconcile(uow.invariants()), checkpoint_of(uow)
    findings = _run(uow, checks.of_invariants(enforced), trusted or label == BASE)
    uow.execute(commands.enforce, gate, enforced, findings)
    return findings


def check_all(uow: UnitOfWork, gate: Gate, trusted: bool) -> None:
    """Run the invariants and the plan's own checks on the finished work."""
    invariants = check_invariants(uow, gate, trusted)
    own = _run(uow, checks.of_plan(uow.plan.created), trusted)
    uow.execute(commands.record_checks, [*own, *invariants])


def _run(uow: UnitOfWork, wanted: Iterable[checks.Wanted], trusted: bool) -> list[Finding]:
    """Run checks until a stop is requested. A check that a stop has killed gives no finding."""

    def until_stopped() -> Iterator[checks.Wanted]:
        for each in wanted:
            uow.raise_if_stopped()
            yield each

    findings = checks.run(uow.workspace, until_stopped(), checkpoint_of(uow), trusted)
    uow.raise_if_stopped()
    return findings
