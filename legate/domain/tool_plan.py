"""A plan: tool calls in order, whose arguments may refer to earlier results."""

import re
from collections.abc import Callable, Sequence

from legate.domain.errors import ToolArgumentError
from legate.domain.values import Frozen, Json, as_text, read_json

_REFERENCE = re.compile(
    r"\{\{\s*step[ _]?(?P<step>\d{1,6})(?P<fields>(?:\.[^.\[\]{}]+|\[\d+\])*?)\s*\}\}"
    r"|\[result from (?:step (?P<worded>\d{1,6})|previous step)\]",
    re.IGNORECASE,
)


class Step(Frozen):
    """One call of a plan.

    In `arguments`, `"{{step1}}"` is the first step's result and `"{{step1.items.0.id}}"` a part
    of it. Alone in a string a reference keeps its type; inside other text it becomes text.
    """

    tool: str
    arguments: dict[str, Json] = {}
    reason: str = ""


class Plan(Frozen):
    """Steps to run, an answer, or both.

    An `answer` ends the run once the steps have succeeded, and may refer to their results.
    Without one, the model writes the answer, unless `more` asks for another plan first.
    """

    steps: tuple[Step, ...] = ()
    answer: str | None = None
    more: bool = False


def references(value: Json, done: int) -> list[int]:
    """The numbers of the steps that `value` refers to, when `done` steps precede it."""
    found: list[int] = []
    _map_text(value, lambda text: found.extend(_number(m, done) for m in _REFERENCE.finditer(text)))
    return found


def resolve(value: Json, results: Sequence[Json]) -> Json:
    """`value` with its references replaced. Text inside a result is never read as a reference."""

    def fill(text: str) -> Json:
        if whole := _REFERENCE.fullmatch(text.strip()):
            return _look_up(whole, results)
        return _REFERENCE.sub(lambda match: as_text(_look_up(match, results)), text)

    return _map_text(value, fill)


def _map_text(value: Json, change: Callable[[str], Json]) -> Json:
    if isinstance(value, dict):
        return {key: _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _number(match: re.Match[str], done: int) -> int:
    return int(match["step"] or match["worded"] or done)


def _look_up(match: re.Match[str], results: Sequence[Json]) -> Json:
    value = results[_number(match, len(results)) - 1]
    for field in re.findall(r"[^.\[\]]+", match["fields"] or ""):
        value = _structured(value)
        if isinstance(value, dict) and field in value:
            value = value[field]
        elif isinstance(value, list) and field.isdecimal() and float(field) < len(value):
            value = value[int(float(field))]  # `int` refuses very long text, even of zeros.
        else:
            raise ToolArgumentError(f"{match[0]}: there is no {field!r} in {_shape(value)}")
    return value


def _structured(value: Json) -> Json:
    """Many tools return JSON as text."""
    parsed = read_json(value) if isinstance(value, str) else None
    return value if parsed is None else parsed


def _shape(value: Json) -> str:
    if isinstance(value, dict):
        return f"an object with the fields {', '.join(list(value)[:30]) or '(none)'}"
    return f"a list of {len(value)}" if isinstance(value, list) else "a plain value"
