"""A slow tool runs as a background job: its call returns at once, and a later one collects it."""

import asyncio

from _common import model, show, trace

from legate import Agent, tool
from legate.testing import call


@tool(effect="read", background=True)
async def count_stock(warehouse: str) -> str:
    """Count all that is in a warehouse. It takes a while."""
    await asyncio.sleep(1)
    return f"{warehouse} holds 1,204 lamps"


agent = Agent(
    "stocktaker",
    instruction="Start the count, and then wait for its job to complete.",
    tools=[count_stock],
    planning_strategy="plan",
    model=model(
        # A plan, whose second step takes the job's id from the result of the first.
        [
            call("count_stock", warehouse="Leeds"),
            call("check_job_status", job_id="{{step1.job_id}}", wait_seconds=30),
        ],
        "There are 1,204 lamps in Leeds.",
    ),
)
show(agent.ask("How many lamps are there in Leeds?", on_event=trace))
