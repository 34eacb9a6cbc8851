import asyncio
import sys
import threading
from datetime import date, datetime
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from legate import ConfigurationError, Tool, ToolContext, tool
from legate.testing import call
from legate.tools.tool import spec_of
from tests.kit import assert_sound, data, scripted


def outcome(app, the_tool, **arguments):
    scripted(app, [call(the_tool.name, **arguments), "ok"], tools=[the_tool])[0].ask("go")
    return data(app, "tool.finished")[0]


class Address(BaseModel):
    city: str


@tool
def ship(
    to: Address,
    on: date,
    context: ToolContext,
    count: Annotated[int, Field(ge=1, description="Boxes")] = 1,
    schema: Literal["a", "b"] = "a",
) -> list:
    """Ship boxes."""
    return [to.city, on.year, count, schema, context.agent]


def test_a_signature_becomes_a_schema_without_the_context():
    spec = spec_of(ship)
    assert (spec.description, spec.effect) == ("Ship boxes.", "write")
    assert list(spec.parameters["properties"]) == ["to", "on", "count", "schema"]
    assert spec.parameters["required"] == ["to", "on"]
    count = {"type": "integer", "minimum": 1, "default": 1, "description": "Boxes"}
    assert spec.parameters["properties"]["count"] == count


def test_arguments_arrive_as_their_declared_types(app):
    finished = outcome(app, ship, to={"city": "Oslo"}, on="2030-01-02", count="3", schema="b")
    assert finished["result"] == ["Oslo", 2030, 3, "b", "a"]


@pytest.mark.parametrize("count", [0, 1.5, True, "many"])
def test_an_argument_that_does_not_fit_is_refused(app, count):
    finished = outcome(app, ship, to={"city": "Oslo"}, on="2030-01-02", count=count)
    assert (finished["status"], finished["error_class"]) == ("refused", "ToolArgumentError")
    assert finished["error"].startswith("count: ")


def takes_a_lock(lock: type(threading.Lock())): ...


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tool(effect="delete")(lambda: 0), "effect is 'read', 'idempotent' or 'write'"),
        (lambda: tool(timeout=0)(lambda: 0), "timeout is a positive number"),
        (lambda: tool(lambda *names: 0), "'names' cannot be passed by name"),
        (lambda: tool("search"), "is `name=` missing"),
        (lambda: tool(takes_a_lock), "tool 'takes_a_lock': Unable to generate"),
        (
            lambda: Tool.from_schema("t", "", {"type": "dict"}, print),
            r"not a JSON Schema, at \$.type",
        ),
    ],
)
def test_a_tool_that_cannot_work_is_refused_where_it_is_defined(make, message):
    with pytest.raises(ConfigurationError, match=message):
        make()


@pytest.mark.parametrize(
    "error", [SystemExit(3), StopIteration(), asyncio.CancelledError()], ids=repr
)
def test_no_exception_of_a_tool_ends_the_run(app, error):
    def raises():
        raise error

    assert outcome(app, tool(raises, effect="read"))["status"] == "error"
    assert app.sessions.get("last").status == "success"


def test_a_read_that_times_out_fails(app):
    release = threading.Event()
    finished = outcome(app, tool(name="slow", effect="read", timeout=0.01)(lambda: release.wait()))
    release.set()
    assert (finished["status"], finished["error_class"]) == ("error", "ToolTimeoutError")
    assert "may or may not" not in finished["error"]


def test_a_result_past_the_limit_is_an_error_that_says_the_tool_ran(app):
    finished = outcome(app, tool(name="big")(lambda: "x" * (2**24 + 1)))
    assert finished["error"] == (
        "big ran, but its result is larger than 16 MB; it has had its effect, so do not repeat it"
    )


def test_a_tool_cannot_change_what_was_recorded_of_its_arguments(app):
    spoil = Tool.from_schema("spoil", "", {}, lambda arguments: arguments["items"].append(2))
    agent, model = scripted(app, [call("spoil", items=[1]), "ok"], tools=[spoil])
    agent.ask("go")
    assert model.requests[1].messages[1].calls[0].arguments == {"items": [1]}
    assert_sound(app)


def test_each_call_has_its_ids_and_a_key_of_its_own(app):
    seen = []

    @tool(effect="read")
    def remember(context: ToolContext):
        seen.append(context)

    agent, _ = scripted(app, [[call("remember")] * 2, "ok"] * 2, tools=[remember])
    run_id = agent.ask("go", session_id="s", user_id="ada").run_id
    agent.ask("go", session_id="s")
    assert (seen[0].session_id, seen[0].run_id, seen[3].user_id) == ("s", run_id, "ada")
    assert len({context.idempotency_key for context in seen}) == 4


@tool
def shop(item: str, context: ToolContext) -> dict:
    """Add to the cart."""
    context.state["cart"].append(item)
    context.state.add("visits")
    context.state.pop("coupon", None)
    if item == "bomb":
        sys.exit("not for sale")
    return dict(context.state)


def test_state_is_initial_then_written_by_tools_that_succeed(app):
    replies = [call("shop", item="tea"), call("shop", item="bomb"), "ok", call("shop", item="jam")]
    agent, _ = scripted(app, [*replies, "ok"], tools=[shop])
    initial = {"cart": [], "coupon": "X"}
    agent.ask("go", session_id="s", state=initial)
    assert app.sessions.state("s") == {"cart": ["tea"], "visits": 1}
    agent.ask("go", session_id="s", state={"visits": 10})
    assert data(app, "tool.finished")[-1]["result"] == {"cart": ["tea", "jam"], "visits": 11}
    assert app.sessions.state("s", at=1) == initial == {"cart": [], "coupon": "X"}


def test_parallel_calls_see_the_state_of_the_split_and_merge_in_declared_order(app):
    second_done = asyncio.Event()

    @tool
    async def write(name: str, context: ToolContext) -> list:
        await second_done.wait() if name == "first" else second_done.set()
        context.state["winner"] = name
        context.state.append("all", name)
        return context.state["all"]

    batch = [call("write", name="first"), call("write", name="second")]
    scripted(app, [batch, "ok"], tools=[write])[0].ask("go")
    assert [finished["result"] for finished in data(app, "tool.finished")] == [
        ["second"],
        ["first"],
    ]
    assert app.sessions.state("last") == {"winner": "second", "all": ["first", "second"]}


@pytest.mark.parametrize(
    ("name", "arguments", "result"),
    [
        ("echo", {"message": "hi"}, "hi"),
        ("calculator", {"operand1": 7, "operand2": 2, "operation": "divide"}, 3.5),
        ("calculator", {"operand1": "7", "operand2": 2, "operation": "*"}, 14),
        ("random_number", {"min": 4, "max": 4}, 4),
    ],
)
def test_built_in_tools(app, name, arguments, result):
    assert app.tools.execute(name, arguments).result == result


@pytest.mark.parametrize(("zone", "hours"), [("utc", 0), ("+09:00", 9), ("Asia/Kolkata", 5.5)])
def test_the_time_is_given_in_the_zone_asked_for(app, zone, hours):
    now = app.tools.execute("current_time", {"timezone": zone, "format": "%Y"}).result
    parsed = datetime.fromisoformat(now["iso8601"])
    assert parsed.utcoffset().total_seconds() == hours * 3600
    assert (now["epoch"], now["formatted"]) == (parsed.timestamp(), str(parsed.year))


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("calculator", {"operand1": 1, "operand2": 0, "operation": "/"}, "cannot divide by zero"),
        ("calculator", {"operand1": 1e308, "operand2": 9, "operation": "*"}, "not a finite number"),
        ("random_number", {"min": 2, "max": 1}, "min (2) is greater than max (1)"),
        ("current_time", {"timezone": "../etc"}, "unknown timezone '../etc'"),
    ],
)
def test_built_in_tools_refuse_what_has_no_answer(app, name, arguments, error):
    assert error in app.tools.execute(name, arguments).error


def test_arguments_are_read_as_a_model_means_them(app):
    @tool
    def tag(names: list[str], note: str, count: int = 1) -> list:
        """Tag things."""
        return [names, note, count]

    finished = outcome(app, tag, names='["a"]', note=True, count=None)
    assert finished["result"] == [["a"], "true", 1]
