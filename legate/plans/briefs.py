"""What a plan tells its agent, and how it reads the strategy that comes back."""

import re

from legate.domain.change_plans import ChangePlan
from legate.domain.limits import Spend
from legate.domain.plan_events import Decided, Operation
from legate.domain.values import Json, as_text
from legate.plans import checking
from legate.plans.workspace import Workspace
from legate.runtime.replies import read_object

MAX_OPERATIONS = 50
_SUMMARY_CHARS = 1000
_FIRST_REQUEST_TOKENS = 1000
_TOKENS_A_STEP = 300
_ITEM = re.compile(r"^(?:\d+[.)]|[-*])\s+(.+)$", re.M)

_STRATEGIZE = """\
Do not start on it yet. Look at what you need to, then reply with only your strategy: as few \
operations as will do, in order, as a numbered list. Each is one line: a change to make, then \
"because" and the reason."""
_EXECUTE = """\
Carry out operation {number} now with your tools, and no later one: {text}
You work in a sandbox, which a person will review. End with a sentence on what you did."""


def to_strategize(plan: ChangePlan, workspace: Workspace) -> str:
    return "\n\n".join([*_setting(plan, workspace), _STRATEGIZE])


def to_execute(plan: ChangePlan, workspace: Workspace, decision: Decided) -> str:
    steps = []
    for each in plan.current:
        done = plan.outcome(each.id)
        steps.append(f"{each.number}. {each.operation.text}")
        steps += [f"   Done: {done.answer[:_SUMMARY_CHARS]}"] if done else []
    task = _EXECUTE.format(number=decision.number, text=decision.operation.text)
    why = f"\nThe reason: {decision.operation.reason}" * bool(decision.operation.reason)
    return "\n\n".join([*_setting(plan, workspace), "\n".join(["Strategy:", *steps]), task + why])


def operations_in(reply: str, goal: str) -> list[Operation]:
    """A list, as JSON or as lines. Any other reply is the reason for one operation: the goal."""
    given = read_object(reply)
    given = given.get("operations") if isinstance(given, dict) else given
    items = given if isinstance(given, list) else _ITEM.findall(reply)
    found = [each for each in map(_operation, items) if each.text]
    return found or [Operation(text=goal, reason=reply.strip()[:_SUMMARY_CHARS])]


def estimate(operations: list[Operation], strategy: Spend) -> Spend:
    """A request is as long as the strategy's were, and grows within its operation."""
    first = strategy.tokens // max(strategy.steps, 1) or _FIRST_REQUEST_TOKENS
    tokens = sum(first + _TOKENS_A_STEP * n for each in operations for n in range(each.steps))
    priced = strategy.cost is not None and strategy.tokens
    cost = (strategy.cost or 0) * tokens / strategy.tokens if priced else None
    return Spend(steps=sum(each.steps for each in operations), tokens=tokens, cost=cost)


def _operation(item: Json) -> Operation:
    if isinstance(item, dict) and "text" in item:
        text, reason = as_text(item["text"]), as_text(item.get("reason", ""))
    else:
        text, _, reason = as_text(item).partition(" because ")
    return Operation(text=text.strip(" ,\r"), reason=reason.strip())


def _setting(plan: ChangePlan, workspace: Workspace) -> list[str]:
    resources = []
    for name, each in workspace.sandboxes.items():
        several = len(workspace.with_files) > 1
        files = f"files, whose paths begin with {name}/" if several else "files, by relative paths"
        kind = f"a {each.dialect} database" if each.dialect else files
        about = [kind, "read-only" * (name not in workspace.writable), each.fields["description"]]
        resources.append(f"{name}: {'; '.join(filter(None, about))}")
    checks = [each.command for each, _ in checking.of_plan(plan) if each.kind == "check"]
    sections = {
        "Resources": resources,
        "Invariants, which must stay true": [each.invariant.text for each in plan.enforced],
        "Checks, which must pass in the end": checks,
        "It is done when": [item.text for item in plan.order.done],
    }
    listed = ("\n- ".join([f"{title}:", *items]) for title, items in sections.items() if items)
    return [f"Goal: {plan.order.goal}", *listed]
