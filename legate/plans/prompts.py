"""The prompts that a plan sends its agent, and the parser of the strategy that comes back."""

import re

from legate.domain.change_plan.aggregate import ChangePlan
from legate.domain.change_plan.events import Decided, Operation
from legate.domain.values import Json, as_text
from legate.plans import checks
from legate.plans.workspace import Workspace
from legate.runtime.parsing import read_object, unwrapped

_SUMMARY_CHARS = 1000
_ITEM = re.compile(r"^(?:\d+[.)]|[-*])\s+(.+)$", re.M)

_STRATEGIZE = """\
Do not start on it yet. Look at what you need to, then reply with only your strategy: as few \
operations as will do, in order, as a numbered list. Each is one line: a change to make, then \
"because" and the reason."""
_EXECUTE = """\
Carry out operation {number} now with your tools, and no later one: {text}
You work in a sandbox, which a person will review. End with a sentence on what you did."""


def task(plan: ChangePlan, workspace: Workspace, decision: Decided | None) -> str:
    """Return the message that asks for a decision to be carried out, or for the strategy."""
    if not decision:
        return "\n\n".join([*_setting(plan, workspace), _STRATEGIZE])
    strategy = ["Strategy:"]
    for each in plan.current:
        strategy.append(f"{each.number}. {each.operation.text}")
        if done := plan.outcome(each.id):
            strategy.append(f"   Done: {done.answer[:_SUMMARY_CHARS]}")
    request = _EXECUTE.format(number=decision.number, text=decision.operation.text)
    if decision.operation.reason:
        request += f"\nThe reason: {decision.operation.reason}"
    return "\n\n".join([*_setting(plan, workspace), "\n".join(strategy), request])


def operations_in(reply: str, goal: str) -> list[Operation]:
    """Parse a strategy from JSON or from a list. Any other reply gives one operation: the goal."""
    given = read_object(unwrapped(reply))
    given = given.get("operations") if isinstance(given, dict) else given
    items = given if isinstance(given, list) else _ITEM.findall(reply)
    found = [each for each in map(_operation, items) if each.text]
    return found or [Operation(text=goal, reason=reply.strip()[:_SUMMARY_CHARS])]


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
        if each.runs_commands:
            kind = "a container image, whose files only commands reach, each in a new container"
        access = None if name in workspace.writable else "read-only"
        about = [kind, access, each.fields["description"]]
        resources.append(f"{name}: {'; '.join(filter(None, about))}")
    commands = [each.command for each, _ in checks.of_plan(plan.created) if each.kind == "check"]
    sections = {
        "Resources": resources,
        "Invariants, which must stay true": [each.invariant.text for each in plan.enforced],
        "Checks, which must pass in the end": commands,
        "It is done when": [item.text for item in plan.order.done],
    }
    listed = ("\n- ".join([f"{title}:", *items]) for title, items in sections.items() if items)
    return [f"Goal: {plan.order.goal}", *listed]
