"""Stores of any size with the same shape, so that a query gives as many rows at every size."""

import asyncio
from pathlib import Path

from legate import Agent, Legate, Request, tool
from legate.testing import FunctionModel, call

RARE = 10
_USERS = ("ann", "bob", "cem", "dee")
_AT_ONCE = 50


@tool(effect="read")
async def look_up(order: int) -> str:
    """Find an order."""
    return f"order {order} has shipped"


@tool(effect="read")
async def refund(order: int) -> str:
    """Say what a refund would come to."""
    return f"order {order} cost 12 euros"


def session_id(number: int) -> str:
    return f"s{number:07}"


def fill(home: Path, size: int) -> None:
    """Run one turn in each of `size` new sessions."""
    with Legate(home=home, app_name="shop") as shop, Legate(home=home, app_name="desk") as desk:
        asyncio.run(_fill(_agent("clerk", shop), _agent("manager", desk), size))


async def _fill(clerk: Agent, manager: Agent, size: int) -> None:
    numbers = iter(range(size))

    async def work() -> None:
        for number in numbers:
            if number % (size // RARE) == size // RARE // 2:
                agent, user, text = manager, "zoe", "Refund the quince in order"
            else:
                agent, user = clerk, _USERS[number % 4]
                text = "Track my order" if user == "bob" else "Thanks for my order"
            early = "Preview: " if number < size // 4 else ""
            result = await agent.ask_async(
                f"{early}{text} {number}", session_id=session_id(number), user_id=user
            )
            assert result.success == (agent is clerk), result

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))


def _agent(name: str, app: Legate) -> Agent:
    model = FunctionModel(_reply)
    return Agent(name, tools=[look_up, refund], model=model, planning_strategy="react", app=app)


async def _reply(request: Request) -> object:
    last = request.messages[-1]
    if last.tool == "refund":
        raise ValueError("no refunds today")
    for word, name in (("Track", "look_up"), ("Refund", "refund")):
        if word in last.text:
            return call(name, order=int(last.text.split()[-1]))
    return "Glad to help."
