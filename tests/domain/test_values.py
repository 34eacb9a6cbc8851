import dataclasses
import enum
import itertools
import json
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from legate import SerializationError
from legate.domain.messages import Message
from legate.domain.values import MAX_BYTES, canonical, to_json
from legate.runtime.context.encoding import _encoded


class Colour(enum.Enum):
    RED = "red"


class Reading(BaseModel):
    level: float
    at: date


@dataclasses.dataclass
class Point:
    x: int
    tags: set[str]


def nested(depth):
    value = 0
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("value", "form"),
    [
        (b"\xff\x00", {"base64": "/wA="}),
        ("a\0b", "a\0b"),
        ("a\ud800", "a\\ud800"),
        (float("nan"), "NaN"),
        (float("-inf"), "-Infinity"),
        (Decimal("1.10"), "1.10"),
        (datetime(2024, 5, 1, 12, tzinfo=UTC), "2024-05-01T12:00:00Z"),
        ({3, 1, 2}, [1, 2, 3]),
        (2**70, 2**70),
        ((1, (2,)), [1, [2]]),
        ({1: "a", None: "b"}, {"1": "a", "null": "b"}),
        (Colour.RED, "red"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Path("a/b"), "a/b"),
        (
            Reading(level=float("inf"), at=date(2024, 5, 1)),
            {"level": "Infinity", "at": "2024-05-01"},
        ),
        (Point(1, {"b", "a"}), {"x": 1, "tags": ["a", "b"]}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_kind_of_value_has_its_documented_form(value, form):
    assert canonical(value) == form


def test_the_limits_are_inclusive():
    assert canonical(nested(64)) == nested(64)
    assert len(canonical("x" * MAX_BYTES)) == MAX_BYTES


def cycle():
    value = []
    value.append(value)
    return value


def doubling():
    value = "x" * 1000
    for _ in range(60):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: nested(65), "nests more than 64 deep"),
        (cycle, "nests more than 64 deep"),
        (lambda: "x" * (MAX_BYTES + 1), "larger than 16 MB"),
        (lambda: "é" * (MAX_BYTES // 2 + 1), "larger than 16 MB"),
        (doubling, "larger than 16 MB"),
        (lambda: 10**5000, "integer of more than"),
        (object, "object, which has no JSON form"),
        (itertools.count, "count, which has no JSON form"),
        (lambda: {1: "a", "1": "b"}, "keys that are the same"),
    ],
)
def test_a_value_without_a_form_is_refused_by_name(make, reason):
    with pytest.raises(SerializationError, match=f"^the result .*{reason}"):
        canonical(make(), "the result")


anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters())
    | st.binary()
    | st.decimals()
    | st.datetimes(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("abc"), inner) | st.tuples(inner),
    max_leaves=10,
)


@given(anything)
def test_a_canonical_value_survives_json_and_is_its_own_form(value):
    form = canonical(value)
    assert to_json(json.loads(to_json(form).encode())) == to_json(form) == to_json(canonical(form))


def test_compact_json_is_what_the_standard_encoder_writes():
    value = {"é\n\x1f": [1e-7, 1e22, 10**30, None, True, (1.0, "\U0001f600")], 3: {}}
    assert to_json(value) == json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    assert to_json("é") == '"é"'
    with pytest.raises(TypeError, match="set is not JSON serializable"):
        to_json({1})


@pytest.mark.parametrize("text", ["", "".join(map(chr, range(0x250))), "\u2028\U0001f600\uffff"])
def test_a_digest_covers_a_plain_message_as_the_standard_encoder_writes_it(text):
    message = Message(role="tool", text=text, tool="t", is_error=True)
    assert _encoded(message) == to_json(message.model_dump(exclude_defaults=True)).encode()
