"""What a tool's annotations and defaults become. Here they are all postponed."""

from __future__ import annotations

import enum
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired, Optional, Unpack
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, SecretStr
from typing_extensions import Doc, TypedDict

from legate import ConfigurationError, Tool, tool
from legate.tools.tool import parameters_of, spec_of
from tests.tools.calling import outcome, properties, result

if TYPE_CHECKING:
    from fractions import Fraction

    import legate
    from legate import ToolContext


def taking(hint, *default):
    def function(value): ...

    function.__annotations__, function.__defaults__ = {"value": hint}, default
    return function


def received(function, **arguments):
    return parameters_of(tool(function)).bind(arguments, None)[1]


class Size(enum.Enum):
    SMALL = "s"


@dataclass
class Point:
    x: int


class Tree(BaseModel):
    children: list[Tree] = []


class Filters(TypedDict):
    city: str
    limit: NotRequired[Annotated[int, "At most"]]


@pytest.mark.parametrize(
    ("hint", "sent", "value"),
    [
        (Point, {"x": "1"}, Point(1)),
        (Filters, {"city": "Oslo", "limit": "1"}, {"city": "Oslo", "limit": 1}),
        (Size, "s", Size.SMALL),
        (Literal["a", "b"], "b", "b"),
        (Literal[1, 2], "2", 2),
        (Tree, '{"children": [{}]}', Tree(children=[Tree()])),
        (list["Point"], [{"x": 1}], [Point(1)]),
        (Decimal, 0.1, Decimal("0.1")),
        (date, "2030-01-02", date(2030, 1, 2)),
        (UUID, str(UUID(int=1)), UUID(int=1)),
        (Path, "a/b", Path("a/b")),
        (bytes, "é", "é".encode()),
        (set[int], [1, 1], {1}),
        (tuple[int, str], "[1, 2]", (1, "2")),
    ],
)
def test_an_argument_arrives_as_its_type(hint, sent, value):
    got = received(taking(hint), value=sent)["value"]
    assert (got, type(got)) == (value, type(value))


@pytest.mark.parametrize(
    "function",
    [
        taking(Annotated[str, "A day"]),
        taking(Annotated[str, Doc("A day")]),
        taking(Annotated[str, "A day"] | None, None),
        taking(Annotated[str, Field(min_length=1), "A day"]),
        taking(Annotated[str, Field(description="A day"), "a note"]),
        taking(Annotated[str, "a note"], Field("x", description="A day")),
    ],
)
def test_text_in_annotated_describes_a_parameter(function):
    assert properties(function)["value"]["description"] == "A day"


@pytest.mark.parametrize(
    "hint",
    [
        "ToolContext",
        "legate.ToolContext",
        "ToolContext | None",
        "Annotated[ToolContext | None, 'a note']",
        Optional["ToolContext"],
    ],
)
def test_a_context_is_hidden_however_it_is_spelt(hint):
    made = parameters_of(tool(taking(hint)))
    assert (made.schema["properties"], made.bind({}, "it")) == ({}, ((), {"value": "it"}))


def test_a_type_that_no_model_gives_need_not_exist(app):
    def who(context: legate.ToolContext) -> Fraction:
        return context.agent

    def handler(arguments: Fraction, context: ToolContext):
        return context.agent

    assert result(app, who) == result(app, Tool.from_schema("t", "", {}, handler)) == "a"


def test_a_local_type_is_found_while_its_function_runs_or_if_the_tool_uses_it(app):
    class Order(BaseModel):
        n: int

    def factory():
        class Line(BaseModel):
            n: int

        def add(order: Order, line: Line, on: date):
            return [order.n, isinstance(line, Line), on.year]

        date = "a variable"  # noqa: F841
        return add

    assert result(app, factory(), order={"n": 1}, line={"n": 2}, on="2030-01-02") == [1, True, 2030]


class Booking(Tool):
    name = "book"

    class Seat(BaseModel):
        row: int

    def run(self, seat: Seat):
        return seat.row


def test_a_method_may_name_a_type_of_its_class(app):
    assert result(app, Booking(), seat={"row": "3"}) == 3


@pytest.mark.parametrize(
    ("hint", "cure"),
    [
        ("Fraction", "'value' is needed at run time, .*'Fraction'.* outside `if TYPE_CHECKING:`"),
        ("the day to look up", r"'value' is no type; .* Annotated\["),
        (threading.Event, "gives 'value' as JSON, .* functools.partial"),
        (Callable[[], int], "gives 'value' as JSON, .* functools.partial"),
    ],
)
def test_a_type_that_cannot_work_is_refused_with_the_cure(hint, cure):
    with pytest.raises(ConfigurationError, match=cure):
        tool(taking(hint))


def test_other_keywords_are_checked_against_their_type(app):
    def total(**amounts: int):
        return sum(amounts.values())

    assert spec_of(tool(total)).parameters["additionalProperties"] == {"type": "integer"}
    assert result(app, total, a="1", b=2) == 3
    assert outcome(app, total, a="many")["status"] == "refused"


def test_other_keywords_replace_no_checked_argument():
    def pay(amount: int, context: ToolContext, **notes: Any): ...

    got = received(pay, amount=1, parameter_0="all", context="mine")
    assert (got["amount"], got["context"]) == (1, None)


def test_unpacked_keywords_are_parameters(app):
    def search(**filters: Unpack[Filters]):
        return filters

    schema = spec_of(tool(search)).parameters
    assert (schema["required"], schema["additionalProperties"]) == (["city"], False)
    assert schema["properties"]["limit"] == {"description": "At most", "type": "integer"}
    assert result(app, search, city="Oslo") == {"city": "Oslo"}
    assert list(properties(partial(search, city="Oslo"))) == ["limit"]


def test_a_field_as_a_default_gives_the_default_and_the_limits(app):
    function = taking(int, Field(3, ge=1))
    assert received(function) == {"value": 3}
    assert outcome(app, function, value=0)["status"] == "refused"
    assert spec_of(tool(taking(int, Field(ge=1)))).parameters["required"] == ["value"]


@pytest.mark.parametrize("default", [object(), {"lock": threading.Lock()}, iter([1])])
def test_a_default_without_a_json_form_is_the_very_object(default):
    function = taking(Any, default)
    assert properties(function) == {"value": {}}
    assert received(function)["value"] is default


def test_a_default_that_is_a_secret_is_used_but_not_shown():
    def query(
        login: SecretStr = SecretStr("made-up"),  # noqa: B008
        api_key: str = "made-up",
        token: str = Field("made-up-0123456789abcdef"),
        dsn: str = "postgresql://ada:made-up@db/shop",
        headers: dict = {"Authorization": "made-up"},  # noqa: B006
        sort_key: str = "name",
        password: str = "",
    ): ...

    shown = {name: each["default"] for name, each in properties(query).items() if "default" in each}
    assert shown == {"sort_key": "name", "password": ""}
    got = received(query)
    assert got["login"].get_secret_value() == got["api_key"] == "made-up"
