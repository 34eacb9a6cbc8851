"""Format counts, costs, durations, calls and ids, for terminals and web pages alike."""

import json
import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from legate.domain.ids import GENERATED_ID, SHORT_ID_CHARS

BEST_EFFORT = {
    "iteration_cap": "the agent reached its iteration cap",
    "loop": "the agent kept repeating a call",
    "truncated": "the reply was cut off at the model's output limit",
    "step_failed": "a step of the plan failed",
    "fallback": "there was no valid plan, so the input was echoed",
    "partial": "some of the parallel agents failed",
    "call_only": "a call that had waited was made, without the rest of its workflow",
}
PENDING_KINDS = {
    "approval": "Approval",
    "question": "Question",
    "consent": "Consent",
    "unknown_outcome": "Unknown outcome",
    "restored": "Held after a restore",
    "stalled": "Stalled",
    "sleep": "Sleep",
}
HELD = (
    "the store went back to a point at which this was unfinished, so it may have made writes "
    "that the log has lost"
)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def tokens(input_tokens: int, output_tokens: int) -> str:
    return f"{input_tokens:,} → {output_tokens:,} tokens" if input_tokens or output_tokens else ""


def cost(dollars: float | None) -> str:
    """Format dollars to three significant figures or to the cent, whichever is finer."""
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


def utc(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def dotted(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


def literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def text_of(value: object) -> str:
    return value if isinstance(value, str) else literal(value)


def approvals(given: tuple[str, ...], needed: int) -> str:
    """Who has approved a request, and how many must."""
    so_far = f"Approved by {', '.join(given)}" if given else "No one has approved yet"
    return f"{so_far}: {len(given)} of {needed} approvals."


def call_text(tool: str, arguments: Mapping[str, Any] | str) -> str:
    if not isinstance(arguments, str):
        arguments = ", ".join(f"{name}={literal(value)}" for name, value in arguments.items())
    return f"{tool}({arguments})"


def short_id(session_id: str) -> str:
    """Shorten a generated id to a prefix that commands accept. Other ids stay whole."""
    return session_id[:SHORT_ID_CHARS] if GENERATED_ID.fullmatch(session_id) else session_id


def pretty(value: object) -> str:
    """Indent data as JSON. Text is indented only if it is a JSON object or list."""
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
