"""How values read, in a terminal and on a page alike."""

import json
import math
from collections.abc import Mapping
from typing import Any

from legate.domain.ids import GENERATED_ID, SHORT_ID_CHARS

BEST_EFFORT = {
    "iteration_cap": "the agent reached its iteration cap",
    "loop": "the agent kept repeating a call",
    "truncated": "the reply was cut off at the model's output limit",
    "step_failed": "a step of the plan failed",
    "fallback": "there was no valid plan, so the input was echoed",
    "partial": "some of the parallel agents failed",
}
GIVEN_BY = {
    "person": "given by a person",
    "source": "from the source",
    "callback": "given by a callback",
}
PENDING_KINDS = {
    "approval": "Approval",
    "question": "Question",
    "consent": "Consent",
    "unknown_outcome": "Unknown outcome",
}
MOMENTS = {
    "run.started": "user",
    "model.responded": "says",
    "model.failed": "error",
    "plan.made": "plan",
    "tool.requested": "call",
    "tool.finished": "result",
    "pending.opened": "waits",
    "pending.decided": "decided",
    "child.started": "agent",
    "child.finished": "answer",
    "callback.finished": "callback",
    "run.finished": "answer",
}
"""What a comparison of two sessions calls each type of event."""
_CHANGES = {
    "set": "{key} = {value}",
    "add": "{key} += {value}",
    "append": "{key} gains {value}",
    "delete": "{key} is deleted",
}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tokens(input_tokens: int, output_tokens: int) -> str:
    return f"{input_tokens:,} → {output_tokens:,} tokens" if input_tokens or output_tokens else ""


def cost(dollars: float | None) -> str:
    """To three figures or to the cent, so that a small cost does not read as none."""
    if not dollars:
        return "cost unknown" if dollars is None else "$0"
    return f"${dollars:,.{max(2, 2 - math.floor(math.log10(dollars)))}f}"


def spend(steps: int, tokens: int, dollars: float | None) -> str:
    return dotted(count(steps, "step"), count(tokens, "token"), cost(dollars) if tokens else None)


def duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{milliseconds:.0f} ms"
    if milliseconds < 60_000:
        return f"{milliseconds / 1000:.1f} s"
    return "{} min {} s".format(*divmod(round(milliseconds / 1000), 60))


def dotted(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


def literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def text_of(value: object) -> str:
    return value if isinstance(value, str) else literal(value)


def call_text(tool: str, arguments: Mapping[str, Any] | str) -> str:
    if not isinstance(arguments, str):
        arguments = ", ".join(f"{name}={literal(value)}" for name, value in arguments.items())
    return f"{tool}({arguments})"


def change_text(change: Mapping[str, Any]) -> str:
    return _CHANGES[change["op"]].format(key=change["key"], value=literal(change["value"]))


def short_id(session_id: str) -> str:
    """As much of an id as one needs to type."""
    return session_id[:SHORT_ID_CHARS] if GENERATED_ID.fullmatch(session_id) else session_id


def pretty(value: object) -> str:
    """Data, or text that is an object or a list in JSON, indented."""
    if isinstance(value, str):
        from legate.domain.values import read_json  # Help must not wait for pydantic.

        parsed = read_json(value) if value[:1] in ("{", "[") else None
        # Parsing may lose something, such as a key that is given twice.
        if parsed is None or _squeezed(json.dumps(parsed, ensure_ascii=False)) != _squeezed(value):
            return value
        value = parsed
    return json.dumps(value, indent=2, ensure_ascii=False)


def _squeezed(text: str) -> str:
    return "".join(text.split())
