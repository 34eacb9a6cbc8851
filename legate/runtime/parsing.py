"""Reading JSON, and calls written as JSON, in a model's text."""

import json
import re

from legate.domain.messages import ToolCall
from legate.domain.values import Json, as_text, read_json

_TAGGED = re.compile(r"<tool_call>([^<]*+(?:<(?!/?tool_call>)[^<]*+)*+)")
_FENCED = re.compile(r"```[\w-]*+((?:[^`]++|`(?!``))*+)```")
_OPENING = re.compile(r'\{\s*+["}]|\[\s*+["{\[]|(?<![\w\]])\[(?=[-\d.\s]++,)')
_STEPS = re.compile(r'"steps"\s*:\s*\[')
_STEP_TOOL = re.compile(r'"tool"\s*:\s*"([^"]*)')


def unfenced(text: str) -> str:
    """`text` without the Markdown fence that models like to put around JSON."""
    text = text.strip()
    if text.startswith("```") and text.endswith("```"):
        return text[3:-3].removeprefix("json").strip()
    return text


def unwrapped(text: str) -> str:
    """The one JSON value that `text` has in a fence, or else amid prose. Otherwise `text` itself.

    No part of a broken value is taken for a whole one, and of several values none is chosen.
    """
    if read_json(text) is not None:
        return text
    fenced = [block.strip() for block in _FENCED.findall(text) if read_json(block) is not None]
    found = set(fenced or _values_in(text))
    return found.pop() if len(found) == 1 else text


def _values_in(text: str) -> list[str]:
    values, end = [], 0
    while opening := _OPENING.search(text, end):
        try:
            _, end = json.JSONDecoder().raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            return []
        values.append(text[opening.start() : end])
    return values


def read_object(text: str) -> Json:
    return read_json(unfenced(text))


def looks_like_json(text: str) -> bool:
    return unfenced(text).removeprefix("```json").lstrip().startswith("{")


def written_calls(text: str) -> list[ToolCall]:
    """The calls in a text that is nothing but calls, or that tags them. Otherwise none."""
    if not (blocks := _TAGGED.findall(text)):
        blocks = [text] if unfenced(text).startswith(("{", "[")) else []
    items: list[Json] = []
    for block in blocks:
        value = read_object(block)
        items += value if isinstance(value, list) else [value]
    calls = [call for item in items if (call := _call(item))]
    return calls if len(calls) == len(items) else []


def planned_tools(text: str) -> list[str]:
    """The tools named by a plan in `text`, even one that is cut off or set in prose."""
    steps = _STEPS.search(text)
    return _STEP_TOOL.findall(text, steps.end()) if steps else []


def _call(item: Json) -> ToolCall | None:
    match item:
        case {"function": dict(inner)}:
            return _call(inner)
        case (
            {"tool": str(name), "arguments": given}
            | {"name": str(name), "arguments": given}
            | {"name": str(name), "parameters": given}
        ):
            arguments = read_json(given) if isinstance(given, str) else given or {}
            return ToolCall(
                name=name, arguments=arguments if isinstance(arguments, dict) else as_text(given)
            )
    return None
