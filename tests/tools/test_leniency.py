"""A tool from a schema, as an MCP server's is, forgives the same slips as a function."""

import pytest
from pydantic import BaseModel

from legate import Tool, ToolArgumentError, tool
from legate.testing import call
from legate.tools.tool import parameters_of, spec_of
from tests.kit import data, scripted


class Line(BaseModel):
    count: int
    tags: list[str] = []
    size: int | None = 1


@tool
def order(
    numbers: list[int],
    times: int = 1,
    price: float = 0,
    rush: bool = False,
    note: str = "",
    line: Line | None = None,
    pair: tuple[int, str] = (0, ""),
    stock: dict[str, int] | None = None,
): ...


SCHEMA = spec_of(order).parameters
from_schema = Tool.from_schema("order", "", SCHEMA, lambda arguments: arguments)


def sent(made, **arguments):
    return parameters_of(made).bind(arguments, None)[0][0]


@pytest.mark.parametrize(
    ("slip", "meant"),
    [
        ({"numbers": "[1, 2]"}, {"numbers": [1, 2]}),
        ({"numbers": '["1"]'}, {"numbers": [1]}),
        ({"times": "3"}, {"times": 3}),
        ({"times": "3.0"}, {"times": 3}),
        ({"times": None}, {}),
        ({"price": "1.5"}, {"price": 1.5}),
        ({"rush": "false"}, {"rush": False}),
        ({"rush": 1}, {"rush": True}),
        ({"note": 7}, {"note": "7"}),
        ({"note": 7.0}, {"note": "7"}),
        ({"note": True}, {"note": "true"}),
        ({"line": '{"count": "2"}'}, {"line": {"count": 2}}),
        ({"line": {"count": 2, "tags": None, "size": None}}, {"line": {"count": 2, "size": None}}),
        ({"pair": ["1", 2]}, {"pair": [1, "2"]}),
        ({"stock": {"tea": "2"}}, {"stock": {"tea": 2}}),
    ],
    ids=str,
)
def test_a_slip_is_corrected_for_both_kinds_of_tool(slip, meant):
    slip, meant = {"numbers": []} | slip, {"numbers": []} | meant
    assert repr(sent(from_schema, **slip)) == repr(meant)
    assert parameters_of(order).bind(slip, None) == parameters_of(order).bind(meant, None)


@pytest.mark.parametrize("made", [order, from_schema], ids=["function", "schema"])
@pytest.mark.parametrize(
    "wrong",
    [
        {"numbers": None},
        {"numbers": "1, 2"},
        {"times": "1.5"},
        {"times": True},
        {"rush": 2},
        {"line": {"count": None}},
        {"stock": {"tea": None}},
        {"note": ["a"]},
        {"line": '{"count": 1, "count": 1000}'},
    ],
    ids=str,
)
def test_what_has_no_one_meaning_is_refused(made, wrong):
    with pytest.raises(ToolArgumentError, match=f"^{next(iter(wrong))}"):
        parameters_of(made).bind({"numbers": []} | wrong, None)


def test_an_argument_that_fits_is_left_alone_beside_one_that_does_not():
    anything = {"anyOf": [{"type": "integer"}, {}]}
    schema = {"properties": {"a": anything, "b": anything, "n": {"type": "integer"}}}
    made = Tool.from_schema("t", "", schema, print)
    assert sent(made, a="1", b=None, n="1") == {"a": "1", "b": None, "n": 1}


def test_the_rule_sees_what_is_sent_after_the_approval(app):
    seen = []
    made = Tool.from_schema("order", "", SCHEMA, lambda a: a, approval=lambda a: [seen.append(a)])
    replies = [call("order", numbers="[500]", times=None), "ok"]
    agent, _ = scripted(app, replies, tools=[made], strategy="react")
    (request,) = agent.ask("go").pending
    app.pending.approve(request.id)
    assert seen == [data(app, "tool.finished")[0]["result"]] == [{"numbers": [500]}]
