"""The agent of the server that is killed. Its one write a turn is counted in a file."""

import asyncio
from pathlib import Path

from legate import Agent, Request, tool
from legate.testing import FunctionModel, call


@tool(effect="write")
async def post(label: str) -> str:
    """Post a letter."""
    with Path("writes.txt").open("a") as file:
        file.write(f"{label}\n")
    await asyncio.sleep(0.05)
    return f"posted {label}"


async def reply(request: Request) -> object:
    await asyncio.sleep(0.05)
    last = request.messages[-1]
    return last.text if last.role == "tool" else call("post", label=last.text)


clerk = Agent("clerk", tools=[post], model=FunctionModel(reply), planning_strategy="react")
