"""What `mypy --strict` makes of a user's program."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import legate

pytestmark = pytest.mark.slow

RIGHT = """
from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, Optional, assert_type

from pydantic import BaseModel

from legate import Agent, Reply, Request, Result, Tool, ToolContext, tool
from legate.testing import ScriptedModel, call, tool_context

if TYPE_CHECKING:
    from decimal import Decimal


class Ticket(BaseModel):
    team: str


@dataclass
class Shop:
    user: str | None


async def open_shop(context: ToolContext) -> AsyncIterator[Shop]:
    yield Shop(context.user_id)


def generated(context: ToolContext) -> Iterator[Shop]:
    yield Shop(None)


async def awaited(context: ToolContext) -> Shop:
    return Shop(None)


@tool(approval=lambda amount, context: amount > 100)
def refund(amount: int, context: ToolContext[Shop]) -> str:
    return f"{context.deps.user} {amount}"


@tool
async def rate(context: ToolContext[Decimal], scale: float = 1) -> float:
    return scale


@tool
def untyped(context: ToolContext) -> Any:
    return context.deps.anything


def greet(context: ToolContext[Shop]) -> None: ...
def for_numbers(context: ToolContext[int]) -> None: ...
async def screen(request: Request, context: ToolContext[Shop]) -> Reply | None: ...
def count(request: Request, context: ToolContext) -> int: return 1
def guard(tool: Any, arguments: dict[str, Any], context: ToolContext) -> None: ...


tools = [refund, rate, untyped]
plain: list[Tool] = [refund, rate]
agent = Agent(
    "shop",
    tools=tools,
    model=ScriptedModel([call("refund", amount=1), '{"team": "billing"}'] * 3),
    output_type=Ticket,
    deps=open_shop,
    before_model_callback=screen,
    before_tool_callback=guard,
    after_agent_callback=lambda context, answer: print(context.deps.user),
)
assert_type(agent, Agent[Ticket, Shop])
result = agent.ask("Refund.")
team: str = result.answer.team
if result.answer is None:
    raise SystemExit(result.error_message)
assert_type(result.unwrap(), Ticket)
assert_type(asyncio.run(agent.ask_async("Again.")).unwrap(), Ticket)
assert_type(agent.resume(result.session_id).unwrap(), Ticket)

assert_type(refund(5, tool_context(deps=Shop("ann"))), str)
assert_type(asyncio.run(rate(tool_context(), scale=2)), float)
with agent.override(deps=Shop("bob")), agent.override(deps=awaited, tools=[refund]):
    agent.ask("Once more.").unwrap().team

assert_type(Agent("a", deps=generated, before_agent_callback=greet), Agent[Any, Shop])
assert_type(Agent("b", deps=awaited), Agent[Any, Shop])
assert_type(Agent("c", deps=lambda context: Shop(None)), Agent[Any, Shop])
assert_type(Agent("d", deps=asynccontextmanager(open_shop)), Agent[Any, Shop])
assert_type(Agent("e", output_type=list[Ticket]), Agent[list[Ticket], Any])
assert_type(Agent[Ticket, Shop]("f", output_type=Ticket, deps=awaited), Agent[Ticket, Shop])

# What programs without these types do.
either = Agent("g", output_type=Ticket | Shop, model=ScriptedModel(['{"user": "ann"}'])).ask("Who?")
if isinstance(either.answer, Shop):
    print(either.answer.user)
Agent("h", output_type=Literal["yes", "no"])
Agent("i", output_type=Optional[Ticket])
Agent("j", output_type=Annotated[int, "a count"])
Agent("k", output_type={"type": "object"}, after_tool_callback="checks:after")
team_of: list[Agent] = [agent, Agent("l", tools=[*plain, "calculator", greet])]
Agent("m", type="sequential", sub_agents=team_of)
bare: Result = Agent("n", model=ScriptedModel(["Hi."])).ask("Hello.")
bare.answer.upper()


class Helper(Agent):
    def __init__(self) -> None:
        super().__init__("helper", output_type=Ticket, before_agent_callback=greet)
"""

# Reading the providers' SDKs takes most of the time, and no public type comes from them.
WITHOUT_SDKS = """
[mypy]
follow_imports = skip
[mypy-legate.*,pydantic.*,pydantic_core.*]
follow_imports = silent
"""

MISTAKES = {
    "result.answer.team": "result.answer.teem",
    "{context.deps.user}": "{context.deps.usr}",
    "print(context.deps.user)": "print(context.deps.usr)",
    ".unwrap().team": ".unwrap().teem",
    "before_model_callback=screen": "before_model_callback=count",
    "before_tool_callback=guard": "before_tool_callback=greet",
    "ted, before_agent_callback=greet": "ted, before_agent_callback=for_numbers",
    "refund(5,": 'refund("5",',
    "scale=2": "scael=2",
    'deps=Shop("bob")': 'deps="bob"',
    '"b", deps=awaited': '"b", deps=lambda: Shop(None)',
}


def test_mypy_finds_each_planted_mistake_and_nothing_in_the_right_program():
    wrong, planted = RIGHT, set()
    for right, mistake in MISTAKES.items():
        assert RIGHT.count(right) == 1, right
        wrong = wrong.replace(right, mistake)
        planted.add(("wrong", RIGHT[: RIGHT.index(right)].count("\n") + 1))
    Path("right.py").write_text(RIGHT)
    Path("wrong.py").write_text(wrong)
    Path("mypy.ini").write_text(WITHOUT_SDKS)
    options = ["--strict", f"--cache-dir={os.devnull}"]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "right.py", "wrong.py"],
        env=os.environ | {"MYPYPATH": str(Path(legate.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    errors = re.findall(r"^(\w+)\.py:(\d+): error", checked.stdout, re.MULTILINE)
    assert {(file, int(line)) for file, line in errors} == planted, checked.stdout


def test_the_right_program_runs():
    Path("right.py").write_text(RIGHT)
    subprocess.run([sys.executable, "right.py"], check=True)
