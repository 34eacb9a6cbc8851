"""A typed answer while it is written."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from legate.domain.errors import SerializationError
from legate.domain.values import Json, canonical
from legate.runtime.masking import Masker

_GROWTH = 32
"""A reply is parsed again once it has grown by this part, so that all parsing is linear."""

_OF_CALLS = frozenset({"steps", "tool", "function", "arguments", "parameters"})
_KINDS: dict[str, type] = {"object": dict, "array": list, "string": str}


@dataclass(frozen=True)
class Partial:
    """A typed answer so far. Each one replaces the one before."""

    value: Any
    """The JSON, parsed but not validated. Fields may be missing, and the last text cut short."""


OnPartial = Callable[[Partial], None]


class PartialStream:
    """Passes on the answer in one reply as it grows, and nothing of a call or a plan.

    If the reply is `wrapped`, the model was asked to put its answer under the key `answer`.
    """

    def __init__(
        self, schema: dict[str, Json], wrapped: bool, mask: Masker, emit: OnPartial
    ) -> None:
        self._schema = schema
        self._wrapped = wrapped
        self._mask = mask
        self._emit = emit
        self._pieces: list[str] = []
        self._size = self._parsed = 0
        self._last: Json = None

    def write(self, text: str) -> None:
        self._pieces.append(text)
        self._size += len(text)
        if self._size - self._parsed > self._parsed // _GROWTH:
            self.flush()

    def flush(self) -> None:
        self._parsed, self._pieces = self._size, ["".join(self._pieces)]
        value = self._answer_in(self._parse(self._pieces[0]))
        if value and value != self._last:
            self._last = value
            self._emit(Partial(canonical(value)))  # A copy, which the caller may change.

    def _parse(self, reply: str) -> Json:
        # Otherwise an amount of 1250 would show as 12 first.
        text = self._without_secrets(reply.rstrip("0123456789.+-"))
        text = text.lstrip().removeprefix("```").removeprefix("json")
        try:
            value = from_json(text, allow_partial="trailing-strings", allow_inf_nan=False)
            return self._held_back(canonical(value, mask=self._mask))
        except (ValueError, TypeError, SerializationError):
            return None

    def _held_back(self, value: Json) -> Json:
        """Cut what may begin a secret off the last text, as escapes can hide that in the JSON."""
        match value:
            case str():
                return self._without_secrets(value)
            case [*earlier, last]:
                return [*earlier, self._held_back(last)]
            case dict() if value:
                key = next(reversed(value))
                return value | {key: self._held_back(value[key])}
        return value

    def _without_secrets(self, text: str) -> str:
        text = self._mask(text)
        return text[: len(text) - self._mask.unfinished(text)]

    def _answer_in(self, value: Json) -> Json:
        fields = self._schema.get("properties", {})
        if self._wrapped and isinstance(value, dict) and [*value] == ["answer"]:
            value = value["answer"]
        elif self._wrapped and not (isinstance(value, dict) and value.keys() <= fields.keys()):
            return None
        first = value[0] if isinstance(value, list) and value else value
        own = fields if first is value else _fields_of(self._schema.get("items"))
        if isinstance(first, dict) and _OF_CALLS.intersection(first).difference(own):
            return None
        return (
            value if isinstance(value, _KINDS.get(str(self._schema.get("type")), object)) else None
        )


def _fields_of(schema: Json) -> Json:
    return schema.get("properties", {}) if isinstance(schema, dict) else {}
