"""A project for the web and the terminal UI to work on, and the model that answers in it."""

import json
import threading
from pathlib import Path

from tests.servers.base import Call, Raw, Turn, encode
from tests.servers.openai import OpenAIServer, delta_chunk

TOOLS = '''
from pathlib import Path

from legate import ToolContext, tool


@tool(effect="read")
def find_order(order_id: str, context: ToolContext) -> dict:
    """Look up an order."""
    context.state["order"] = order_id
    return {"item": "desk lamp", "price": 42.5}


@tool(approval=True)
def refund(order_id: str, amount: float) -> str:
    """Pay an amount back."""
    with Path("refunds.txt").open("a") as file:
        print(amount, file=file)
    return f"refunded {amount}"
'''
CLERK = {
    "model": OpenAIServer.model,
    "instruction": "You work in a lamp shop.",
    "planning_strategy": "react",
    "tools": ["find_order", "refund", "ask_user"],
}


def make_project():
    Path("legate.toml").touch()
    Path("tools").mkdir()
    Path("tools/shop.py").write_text(TOOLS)


def refunds():
    file = Path("refunds.txt")
    return [float(line) for line in file.read_text().split()] if file.exists() else []


class Clerk:
    """`Refund X` finds the order and refunds its price. `Slowly` halts until `go_on` is set."""

    def __init__(self):
        self.go_on = threading.Event()

    def __call__(self, body):
        last = body["messages"][-1]
        verb, _, rest = next(m for m in body["messages"][::-1] if m["role"] == "user")[
            "content"
        ].partition(" ")
        if last["role"] == "tool" and '"price"' in last["content"] and verb == "Refund":
            price = json.loads(last["content"])["price"]
            return Call("refund", {"order_id": rest, "amount": price})
        if last["role"] == "tool":
            return f"**Done:** {last['content']}"
        if verb in ("Refund", "Find"):
            return Turn("Let me look.", [Call("find_order", {"order_id": rest})])
        if verb == "Ask":
            return Call("ask_user", {"question": rest})
        if verb == "Slowly":
            return Raw(self._halves(), content_type="text/event-stream")
        return f"You said:\n\n{last['content']}"

    def _halves(self):
        yield b"data: %b\n\n" % encode(delta_chunk({"content": "The first half, " + "." * 99}))
        self.go_on.wait(60)
        yield b"data: %b\n\n" % encode(delta_chunk({"content": " and the second."}, "stop"))
        yield b"data: [DONE]\n\n"


DOUBLE = '''from legate import tool


@tool(effect="read")
def double(n: int) -> int:
    """Double a number."""
    return 2 * n
'''
DOUBLER = "name: doubler\nplanning_strategy: react\ntools: [double]\n"
