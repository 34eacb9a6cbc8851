"""An agent that is made for one customer, with a model that repeats, rewords and ignores notes."""

import asyncio
import re

from legate import Agent, ToolContext, tool
from legate.testing import FunctionModel, call
from tests.crashes.victims import instant, note, notes

DEFINITIONS = ("first", "wider", "narrower", "read_only", "approve_writes", "without")
_TRIES = 3


def reply(request):
    """Pursue the latest order until it has told the customer that it is paid."""
    instant("inside the model")
    messages = request.messages
    order = next(m.text for m in reversed(messages) if m.text.startswith("order "))
    if any(m.text == f"I have paid {order}." for m in messages):
        return "You are welcome."
    turn = messages[max(n for n, m in enumerate(messages) if m.role == "user") :]
    calls = [c for m in messages for c in m.calls if c.arguments["order"] == order]
    paid = re.findall(rf"paid {order} as '(\w*)'", " ".join(m.text for m in messages))
    if sum(m.role == "tool" for m in turn) >= _TRIES or len(calls) >= 4 * _TRIES:
        return f"I have paid {order}." if paid else "I give up."
    if paid and messages[-1].text.startswith(f"paid {order}"):
        return f"I have paid {order}."
    return call("refund", order=order, words=paid[0] if paid else "x" * (len(calls) // 2))


def agent_for(app, user, definition="first", **options):
    """An order that is `big` needs approval. One that is `slow` or `hung` is so the first time."""

    async def pay(order, words, context):
        instant("entering refund")
        is_first = not any(line[1] == order for line in notes("payments"))
        note("payments", context.session_id, order, user, context.user_id)
        instant("leaving refund")
        if is_first:
            await asyncio.sleep(30 if "hung" in order else 0.1 if "slow" in order else 0)
        return f"paid {order} as '{words}'"

    async def first(order: str, words: str, context: ToolContext) -> str:
        return await pay(order, words, context)

    async def wider(order: str, words: str, context: ToolContext, urgent: bool = False) -> str:
        return await pay(order, words, context)

    async def narrower(order: str, words: str, context: ToolContext, account: str) -> str:
        return await pay(order, words, context)

    function = {"wider": wider, "narrower": narrower}.get(definition, first)
    refund = tool(function, name="refund", timeout=0.3, approval=lambda order: "big" in order)
    return Agent(
        "shop",
        model=FunctionModel(reply),
        tools=["echo"] if definition == "without" else [refund],
        safety=definition if definition in ("read_only", "approve_writes") else None,
        app=app,
        **options,
    )
