"""Print a plan's status, decisions and checks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from legate.cli.remote.options import command_prefix
from legate.cli.render import layout
from legate.cli.render.pending import print_request
from legate.cli.render.terminal import Screen, Style, err, out, print_error
from legate.formatting import wording

if TYPE_CHECKING:
    from legate.application.plans.queries import PlanDetail
    from legate.domain.change_plan.events import Finding
    from legate.domain.limits import Spend

_NEXT = {
    **dict.fromkeys(("created", "strategizing"), ("strategize", "execute")),
    "strategized": ("execute", "correct"),
    "executing": ("execute", "correct", "reject"),
    "review": ("diff", "apply", "correct", "reject"),
    "applied": ("rollback",),
}
_MARKS = {"done": "✓", "replaced": "✗", "begun": "…", "to do": "○"}
_OUTPUT_LINES = 12


def print_detail(plan: PlanDetail) -> None:
    limits, now = plan.budget.model_dump(exclude_none=True), plan.progress
    values = {
        "Plan": plan.id,
        "Goal": plan.goal,
        "Status": plan.status.replace("_", " ") + (" (read-only)" if plan.read_only else ""),
        "Running": now and now.step,
        "Its agent is": now and now.activity,
        "Stopped by": None if now else plan.error,
        "Rejected because": plan.rejection,
        "Action": plan.action,
        "Agent": plan.agent,
        "Resources": plan.resources,
        "Changes": plan.changed,
        "Estimated": plan.estimate and _spend(plan.estimate),
        "Actual": plan.actual.steps and _spend(plan.actual),
        "With strategy": plan.spent.steps and _spend(plan.spent),
        "Budget": [f"{key}={limit:.10g}" for key, limit in limits.items()],
    }
    layout.fields({name: value for name, value in values.items() if value})
    if plan.decisions[1:]:
        out.line()
        print_tree(plan, whole=False)
    print_checks(plan, out)
    print_finals(plan, out)


def print_tree(plan: PlanDetail, whole: bool = True) -> None:
    """Print the decisions. Unless `whole`, print only those in force, one to a line."""
    from legate.application.plans.queries import outline

    for depth, node in outline(plan.decisions):
        if not whole and (node.kind == "goal" or node.status == "replaced"):
            continue
        lead = "│ " * (depth if whole else depth - 1)
        style: Style = "dim" if node.status == "replaced" else ""
        if node.kind != "operation":
            mark = "Goal: " if node.kind == "goal" else "■ Invariant: "
            out.line(
                (lead, "dim"),
                (mark, "bold"),
                node.text,
                (node.reason and f" ({node.reason})", "dim"),
            )
            continue
        notes = [node.by and f"corrected by {node.by}", node.partial and "cut short by a limit"]
        said = ", ".join(note for note in [*notes, style and "replaced"] if note)
        head = f"{_MARKS[node.status or 'to do']} {node.number}. {node.text}"
        out.line((lead, "dim"), (head, style), (said and f" ({said})", "dim" if style else "warn"))
        below = {"because": node.reason, "outcome": node.answer, "session": node.session_id}
        for name, text in below.items() if whole else ():
            if text:
                out.hint(layout.clip(f"{lead}     {name}: {text}", layout.width()))


def print_checks(plan: PlanDetail, screen: Screen) -> None:
    by_hand = [item for item in plan.done if not (item.check or item.final)]
    if plan.checks or by_hand:
        screen.line()
    for finding in plan.checks:
        _print_finding(finding, screen)
    for item in by_hand:
        how = "" if item.met else f" (to tick: --tick {item.number})"
        screen.line(("✓ ", "good") if item.met else "○ ", f"done: {item.text}", (how, "dim"))


def print_finals(plan: PlanDetail, screen: Screen) -> None:
    """Print the parts of the change that cannot be rolled back."""
    if not plan.finals or plan.status == "rejected":
        return
    when = " once it is applied" if plan.status == "review" else ""
    screen.line()
    screen.line((f"This plan cannot be rolled back{when}, as these parts of it are final:", "bad"))
    for item in plan.finals:
        how = " (accepted)" if item.met else f" (to accept: --tick {item.number})"
        screen.line((f"! {item.text}", "bad"), (how, "dim"))


def print_rejection(plan: PlanDetail) -> None:
    if plan.rejection:
        err.warn(f"The plan was rejected because: {plan.rejection}")


def print_next_steps(plan: PlanDetail) -> None:
    """Print on standard error what the plan waits for, or which commands can come next."""
    for request in plan.pending:
        err.line()
        print_request(request, err)
    if plan.pending:
        err.warn("The plan waits, and goes on once that is decided.")
    elif verbs := _next_verbs(plan):
        err.hint(f"Next: {command_prefix()} plan {'|'.join(verbs)} {plan.id}")


def exit_status(plan: PlanDetail) -> int:
    if plan.error and not plan.pending and plan.status in ("strategizing", "executing"):
        print_error(plan.error)
        return 1
    return 3 if plan.pending else 0


def _next_verbs(plan: PlanDetail) -> tuple[str, ...]:
    if plan.status == "applied" and (plan.progress or plan.finals):
        return ()
    verbs = _NEXT.get(plan.status, ())
    return ("show", "stop") if verbs and plan.progress else verbs


def _print_finding(finding: Finding, screen: Screen) -> None:
    failed: Style = "bad" if finding.severity == "error" else "warn"
    marks: dict[bool | None, tuple[str, Style]] = {
        True: ("✓ ", "good"),
        False: ("✗ ", failed),
        None: ("○ ", ""),
    }
    kind = finding.kind if finding.severity == "error" else finding.severity
    screen.line(marks[finding.passed], f"{kind}: {finding.text}")
    if not finding.passed or finding.severity == "info":
        for line in finding.output.splitlines()[-_OUTPUT_LINES:]:
            screen.hint(f"    {line}")


def _spend(spend: Spend) -> str:
    return wording.spend(spend.steps, spend.tokens, spend.cost)
