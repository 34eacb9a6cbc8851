"""The canonical JSON form that every value takes before a run uses it."""

import base64
import dataclasses
import hashlib
import json
import math
import re
from collections.abc import Callable, Mapping, Set, Sized
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from functools import partial
from typing import Annotated, Any

import pydantic_core
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from legate.domain.data_values import Items, is_missing, plain_form, with_nanoseconds
from legate.domain.errors import SerializationError

Json = Any
Count = Annotated[int, Field(ge=0, lt=2**48)]
"""Bounded, so that a sum of counts fits a database's integer."""

_swapping = ContextVar("swapping", default=False)

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 64
# JSON parsers, Python's among them, refuse integers of more than 4,300 digits.
_MAX_INTEGER_BITS = 14_000
_PYDANTIC_WORDS = {
    r"(^|(?<=: ))Value error, |, unable to parse string as an? \w+$": "",
    r"a valid (tuple|list|set|frozenset)$": "a list",
    r"a valid dictionary( or instance of \w+| or object to extract fields from)$": (
        "an object of keys and values"
    ),
}

# `JSONEncoder.encode` would build this anew for every value, which costs more than a small one.
_encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, json.JSONEncoder().default, json.encoder.encode_basestring, None, ":", ",", 0, 0, 1
)


def to_json(value: Json) -> str:
    """Compact JSON, with characters outside ASCII as they are."""
    return "".join(_encode(value, 0))


class Frozen(BaseModel):
    """An immutable record. An unknown field is refused, never dropped."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def digest(value: Json) -> str:
    """A 128-bit name for a canonical value."""
    return hashlib.sha256(to_json(value).encode()).hexdigest()[:32]


def as_text(value: Json) -> str:
    """A string as it is, anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def texts_in(value: Json) -> list[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in texts_in(item)]
    return [value] if isinstance(value, str) else []


def read_json(text: str) -> Json:
    """The canonical value that `text` spells, or None if it spells none within the limits."""
    try:
        return canonical(json.loads(text))
    except (ValueError, RecursionError, SerializationError):
        return None


def plainly(message: str) -> str:
    """A message of pydantic's, without the Python in it: its reader wrote YAML, JSON or options."""
    for pattern, plain in _PYDANTIC_WORDS.items():
        message = re.sub(pattern, plain, message)
    return message


def explain(error: ValidationError) -> str:
    """A validation error as one line that names each field at fault."""
    faults = [
        (".".join(map(str, fault["loc"])), plainly(fault["msg"])) for fault in error.errors()[:5]
    ]
    return "; ".join(f"{field}: {message}" if field else message for field, message in faults)


def canonical(
    value: object,
    what: str = "the value",
    mask: Callable[[str], str] = str,
    swap: Callable[[object], object] | None = None,
) -> Json:
    """A copy of `value` that survives a trip through JSON unchanged, with `mask` applied to text.

    `swap` is given each part that is not JSON already, and returns it or what is to stand for it.
    Raises SerializationError, naming `what`, as soon as it meets a limit or a foreign type.
    """
    if type(value) is str and value.isascii() and len(value) <= MAX_BYTES:
        return mask(value)
    return _Canonicaliser(what, mask, swap).convert(value, 0)


def limiter(what: str) -> Callable[[object], Json]:
    """Return a check for the items of one list, which raises once they pass a limit together."""
    return partial(_Canonicaliser(what, str).convert, depth=1)


def kept_whole(part: object) -> object | None:
    """What a model's serializer returns so that `swap` is given the model. None with no `swap`."""
    return _Whole(part) if _swapping.get() else None


class _Whole:
    """A type that pydantic does not know, and so leaves as it is."""

    def __init__(self, part: object) -> None:
        self.part = part


class _Canonicaliser:
    def __init__(
        self, what: str, mask: Callable[[str], str], swap: Callable[[object], object] | None = None
    ) -> None:
        self._swap = swap
        self._what = what
        self._mask = mask
        self._size = 0

    def convert(self, value: object, depth: int) -> Json:
        if type(value) is dict:  # The commonest container, ahead of slower tests.
            return self._mapping(value, depth + 1)
        if isinstance(value, Enum):
            return self.convert(value.value, depth)
        if isinstance(value, str):
            return self._text(value)
        if value is None or isinstance(value, bool):
            self._count(4)
            return value
        if isinstance(value, int):
            if value.bit_length() > _MAX_INTEGER_BITS:
                raise self._refusal("holds an integer of more than 4,200 digits")
            self._count(value.bit_length() // 3 + 2)
            return int(value)
        if isinstance(value, float):
            self._count(8)
            return float(value) if math.isfinite(value) else json.dumps(value)
        if isinstance(value, (list, tuple, Items, Set)):
            self._enter(value, depth + 1)
            items = [self.convert(item, depth + 1) for item in value]
            return sorted(items, key=to_json) if isinstance(value, Set) else items
        if isinstance(value, Mapping):
            return self._mapping(value, depth + 1)
        return self.convert(self._simpler(value), depth)

    def _enter(self, container: Sized, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self._refusal(f"nests more than {MAX_DEPTH} deep")
        self._count(2 + len(container))

    def _mapping(self, value: Mapping[Any, Any], depth: int) -> dict[str, Json]:
        self._enter(value, depth)
        fields = {}
        for key, item in value.items():
            name = self._text(key) if type(key) is str else as_text(self.convert(key, depth))
            fields[name] = self.convert(item, depth)
        if len(fields) < len(value):
            raise self._refusal("has keys that are the same once written as text")
        return fields

    def _text(self, text: str) -> str:
        self._count(len(text))
        if not text.isascii():
            encoded = text.encode(errors="backslashreplace")
            self._count(len(encoded) - len(text))
            text = encoded.decode()
        return self._mask(str.__str__(text))

    def _simpler(self, value: object) -> object:
        if isinstance(value, _Whole):
            value = value.part
        if self._swap and (other := self._swap(value)) is not value:
            return other
        if isinstance(value, bytes | bytearray | memoryview):
            return {"base64": base64.b64encode(value).decode()}
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if is_missing(value):  # Ahead of pydantic, which takes pandas' NaT for a date.
            return None
        if exact := with_nanoseconds(value):
            return exact
        is_iterator = hasattr(value, "__next__")
        token = _swapping.set(self._swap is not None)
        try:
            with suppress(TypeError, ValueError):
                if isinstance(value, BaseModel):
                    return value.model_dump()
                if not is_iterator:  # pydantic would drain it, and it need not end.
                    return pydantic_core.to_jsonable_python(value)
        finally:
            _swapping.reset(token)
        if (plain := plain_form(value)) is not value:
            return plain
        reason = f"holds a value of type {type(value).__name__}, which has no JSON form"
        raise self._refusal(f"{reason}; make a {'list' if is_iterator else 'dict or text'} of it")

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > MAX_BYTES:
            raise self._refusal("is larger than 16 MB")

    def _refusal(self, reason: str) -> SerializationError:
        return SerializationError(f"{self._what} {reason}")
