"""Real conversations: GPT-4o as an airline agent, from Sierra's tau-bench (MIT licence).

The data set is not part of this repository. AIRLINE_CONVERSATIONS names the file.
"""

import json
import os
from pathlib import Path

import pytest

from legate import Agent, Tool
from tests.servers.base import Call, Turn

_BESIDE = Path(__file__).parents[2] / "shared/data/airline-conversations.json"
FILE = Path(os.environ.get("AIRLINE_CONVERSATIONS", _BESIDE))
needs_data = pytest.mark.skipif(not FILE.exists(), reason="the airline conversations are absent")

ENDED = "The recording ends here."


def load():
    return json.loads(FILE.read_text())


def airline_agent(recording, model, results, instruction=None):
    """An agent whose tools give, in order, the items of the list `results`."""
    messages = [m for each in recording["conversations"] for m in each["messages"]]
    names = sorted({message["name"] for message in messages if message["role"] == "tool"})
    tools = [Tool.from_schema(n, n, {"type": "object"}, lambda _: results.pop(0)) for n in names]
    return Agent(
        "airline",
        instruction=instruction or recording["system"],
        model=model,
        tools=tools,
        planning_strategy="react",
        max_iterations=50,
    )


def play(recording, server):
    """Hold each conversation. Yields it, with the answers that the agent gave."""
    results = []
    agent = airline_agent(recording, server.model, results)
    for conversation in recording["conversations"]:
        messages = conversation["messages"]
        server.script = [*(_turn(m) for m in messages if m["role"] == "assistant"), ENDED]
        results[:] = [message["content"] for message in messages if message["role"] == "tool"]
        questions = [message["content"] for message in messages if message["role"] == "user"]
        session_id = f"airline-{conversation['id']}"
        yield conversation, [agent.ask(text, session_id=session_id).answer for text in questions]


def _turn(message):
    calls = [
        Call(each["function"]["name"], each["function"]["arguments"], each["id"])
        for each in message.get("tool_calls", ())
    ]
    return Turn(message["content"] or "", calls)
