"""How a plan is shown: its standing, its tree and its diff."""

from __future__ import annotations

from typing import TYPE_CHECKING

from legate.cli import layout
from legate.cli.remote import program
from legate.cli.terminal import Screen, Style, complain, err, out
from legate.cli.waiting import print_request
from legate.domain import wording

if TYPE_CHECKING:
    from legate.application.plans.reading import PlanDetail
    from legate.domain.limits import Spend
    from legate.domain.plan_events import Finding

_NEXT = {
    **dict.fromkeys(("created", "strategizing"), ("strategize", "execute")),
    "strategized": ("execute", "correct"),
    "executing": ("execute", "reject"),
    "review": ("diff", "apply", "correct", "reject"),
    "applied": ("rollback",),
}
_LINES: dict[str, Style] = {"+": "good", "-": "bad", "@": "tool", "#": "warn", "d": "bold"}
_MARKS = {"done": "✓", "replaced": "✗", "begun": "…", "to do": "○"}
_OUTPUT_LINES = 12


def print_detail(plan: PlanDetail) -> None:
    limits = plan.budget.model_dump(exclude_none=True)
    values = {
        "Plan": plan.id,
        "Goal": plan.goal,
        "Status": plan.status.replace("_", " ") + " (read-only)" * plan.read_only,
        "Stopped by": plan.error,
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


def print_tree(plan: PlanDetail, whole: bool = True) -> None:
    """Unless `whole`, only what is in force, a line each."""
    from legate.application.plans.reading import outline

    for depth, node in outline(plan.decisions):
        if not whole and (node.kind == "goal" or node.status == "replaced"):
            continue
        lead = "│ " * (depth - (not whole))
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
                out.line((layout.clip(f"{lead}     {name}: {text}", layout.width()), "dim"))


def print_checks(plan: PlanDetail, screen: Screen) -> None:
    by_hand = [item for item in plan.done if not item.check]
    if plan.checks or by_hand:
        screen.line()
    for finding in plan.checks:
        _print_finding(finding, screen)
    for item in by_hand:
        how = "" if item.met else f" (to tick: --tick {item.number})"
        screen.line(("✓ ", "good") if item.met else "○ ", f"done: {item.text}", (how, "dim"))


def print_diff(diff: str, screen: Screen) -> None:
    for line in diff.removesuffix("\n").split("\n") if diff else ():
        screen.text(line.removesuffix("\r"), _LINES.get(line[:1], ""))


def print_standing(plan: PlanDetail) -> None:
    """On standard error: what it waits for, or what stopped it, and what can come next."""
    for request in plan.pending:
        err.line()
        print_request(request, err)
    if plan.pending:
        err.line(("The plan waits, and goes on once that is decided.", "warn"))
    elif verbs := _NEXT.get(plan.status):
        err.line((f"Next: {program()} plan {'|'.join(verbs)} {plan.id}", "dim"))


def exit_status(plan: PlanDetail) -> int:
    if plan.error and not plan.pending and plan.status in ("strategizing", "executing"):
        complain(plan.error)
        return 1
    return 3 if plan.pending else 0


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
            screen.line((f"    {line}", "dim"))


def _spend(spend: Spend) -> str:
    return wording.spend(spend.steps, spend.tokens, spend.cost)
