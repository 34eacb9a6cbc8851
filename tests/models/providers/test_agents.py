"""Agents on the providers, from a question to the log."""

import json
import os

import pytest
from pydantic import BaseModel

from legate import Agent, Legate, Partial, tool
from tests.kit import run_python
from tests.models.providers.peers import SERVERS
from tests.servers.anthropic import AnthropicServer
from tests.servers.base import Turn, call
from tests.servers.openai import OpenAIServer

pytestmark = pytest.mark.slow

THINKS_UNASKED = "claude-opus-5-5"
PLAN = json.dumps({"steps": [{"tool": "add", "arguments": {"a": 1, "b": 2}, "reason": "To add."}]})


@tool(effect="read")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


class Sum(BaseModel):
    total: int


def adding(thought="I should add."):
    return [Turn("Adding.", [call("add", a=1, b=2)], thought), Turn("3", thought="Done.")]


@pytest.mark.parametrize("make", SERVERS)
def test_both_strategies_answer_and_replay(serve, app, make):
    server = serve(make([*adding(), PLAN, '{"total": 3}']))
    react = Agent("react", model=server.model, tools=[add]).ask("1 + 2?")
    assert (react.answer, react.usage.total_tokens) == ("3", 36)
    plan = Agent("plan", model=server.model, tools=[add], planning_strategy="plan", output_type=Sum)
    assert plan.ask("1 + 2?").answer == Sum(total=3)
    assert app.sessions.replay().ok
    assert (len(server.requests), server.refusals) == (4, [])


@pytest.mark.parametrize("make", [OpenAIServer, *SERVERS])
def test_a_typed_answer_streams_in_parts(serve, app, make):
    text = "a rather long answer, which comes in several pieces"
    server = serve(make([f'{{"text": "{text}"}}']))
    schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    items = Agent("a", model=server.model, output_type=schema).stream("Go", partial=True)
    *earlier, last = [each.value["text"] for each in items if isinstance(each, Partial)]
    assert earlier
    assert all(map(text.startswith, earlier))
    assert (last, server.refusals) == (text, [])


def test_a_session_moves_through_every_provider_and_strategy(serve, app):
    servers = [serve(make()) for make in (OpenAIServer, *SERVERS, OpenAIServer)]
    for server in servers:
        os.environ.update(server.env)
        server.script = [PLAN, "3", *adding(f"Says {server.model}.")]
        for strategy in ("plan", "react"):
            agent = Agent("sums", model=server.model, tools=[add], planning_strategy=strategy)
            assert agent.ask("1 + 2?", session_id="s").answer == "3"
        assert server.refusals == []
    for server in servers[1:-1]:
        said = json.dumps(server.requests)
        assert said.count("Says ") == said.count(f"Says {server.model}.")
    assert app.sessions.replay("s").ok


def test_a_fork_in_the_middle_of_a_turn_goes_on_with_any_model(serve, app):
    server = serve(AnthropicServer([*adding(), "Same."], THINKS_UNASKED))
    agent = Agent("sums", model=server.model, tools=[add])
    agent.ask("1 + 2?", session_id="s")
    at = next(event.seq for event in app.sessions.events("s") if event.type == "tool.finished")
    assert app.sessions.fork("s", at).answer == "Same."
    assert server.requests[2] == server.requests[1]
    assert server.requests[2]["messages"][1]["content"][0]["thinking"] == "I should add."
    for make in SERVERS:
        other = serve(make(["Other."]))
        assert app.sessions.fork("s", at, model=other.model).answer == "Other."
        assert "I should add." not in json.dumps(other.requests)
        assert other.refusals == []


def test_another_process_sends_the_reasoning_back(serve):
    server = serve(AnthropicServer([*adding(), "Still 3."], THINKS_UNASKED))
    Agent("sums", model=server.model, tools=[add]).ask("1 + 2?", session_id="s")
    code = f"""
from legate import Agent
agent = Agent("sums", model={server.model!r}, tools=["calculator"])
print(agent.ask("Sure?", session_id="s").answer)
"""
    assert run_python(code) == "Still 3.\n"
    assert server.requests[2]["messages"][:3] == server.requests[1]["messages"]
    assert server.refusals == []


def test_a_secret_in_a_thought_is_not_stored_and_breaks_no_request(serve, home):
    server = serve(AnthropicServer(name=THINKS_UNASKED))
    server.script = adding(f"The key is {server.key}.")
    assert (
        Agent("sums", model=server.model, tools=[add]).ask("1 + 2?", session_id="s").answer == "3"
    )
    assert server.refusals == []
    events = str([event.data for event in Legate().sessions.events("s")])
    assert "The key is [secret]." in events
    assert server.key not in events


async def test_an_answer_streams(serve):
    server = serve(AnthropicServer([Turn("One and two are three.", thought="Hm.")]))
    stream = Agent("sums", model=server.model).stream_async("1 + 2?")
    texts = [item async for item in stream if isinstance(item, str)]
    assert len(texts) > 1
    assert "".join(texts) == "One and two are three."
