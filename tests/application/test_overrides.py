import asyncio
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from legate import Agent, ConfigurationError, LegateError, ToolAuthError, ToolContext, tool
from legate.testing import FunctionModel, ScriptedModel, call, tool_context

pytestmark = pytest.mark.slow


@tool(approval=True)
def pay(context: ToolContext):
    return f"paid with {context.deps}"


@tool(name="pay", approval=True)
def pretend(context: ToolContext):
    return f"pretended with {context.deps}"


def paying():
    return FunctionModel(lambda r: r.messages[-1].text if r.messages[1:] else call("pay"))


def test_it_holds_for_an_approval_and_saves_the_agent_as_written(app):
    agent = Agent("shop", model="openai/gpt-5", fallback_models=["openai/gpt-5-mini"])
    with agent.override(model=paying(), tools=[pretend], deps="play money"):
        waiting = agent.ask("Pay.")
        assert app.pending.approve(waiting.pending[0].id).answer == "pretended with play money"
        assert app.sessions.replay(waiting.session_id).ok
    (version,) = app.agents.history("shop")
    assert version.definition == agent.definition
    with pytest.raises(ConfigurationError, match="OPENAI_API_KEY"):
        agent.ask("Pay.")


def test_overrides_nest_and_cover_a_run_that_began_before(app):
    agent = Agent("shop", model=paying(), tools=[pay], deps=lambda context: "money")
    first, second, third = (agent.ask("Pay.").pending[0].id for _ in range(3))
    with agent.override(deps=lambda context: "beans"):
        with agent.override(tools=[pretend]):
            assert app.pending.approve(first).answer == "pretended with beans"
        assert app.pending.approve(second).answer == "paid with beans"
    assert app.pending.approve(third).answer == "paid with money"


def test_in_a_team_it_covers_the_agent_and_those_that_use_its_model(app):
    heir = Agent("heir", tools=[pay])
    flow = Agent("flow", type="sequential", sub_agents=[heir], model="openai/gpt-5")
    with flow.override(model=paying(), deps="beans"), heir.override(tools=[pretend]):
        waiting = flow.ask("Pay.")
        assert app.pending.approve(waiting.pending[0].id).answer == "pretended with beans"


def test_another_agent_of_the_name_is_left_alone():
    one, other = (Agent("shop", model=ScriptedModel([text])) for text in ("one", "other"))
    with one.override(model=ScriptedModel(["fake"])):
        assert other.ask("Hi.").answer == "other"


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"model": 3}, "a model has `name`"),
        ({"tools": "pay"}, "tools is a list"),
        ({"tools": [pay, pretend]}, "two tools are named 'pay'"),
    ],
)
def test_a_bad_override_is_refused(given, cause):
    with pytest.raises(ConfigurationError, match=cause):
        Agent("shop").override(**given)


def test_a_tool_is_called_by_itself_with_no_store(home):
    @tool
    async def charge(context: ToolContext):
        context.state.add("user:spent", context.deps)
        return context.secret("bank")

    context = tool_context(deps=2, user_id="ann", state={"user:spent": 1}, secrets={"bank": "key"})
    assert (asyncio.run(charge(context)), context.state["user:spent"]) == ("key", 3)
    assert pay(tool_context(deps="beans")) == "paid with beans"
    with pytest.raises(ToolAuthError, match=r"tool_context\(secrets="):
        context.secret("mail")
    assert not home.exists()


def test_its_http_client_reaches_the_tests_own_server():
    context = tool_context()

    async def fetch(url):
        return await context.http.get(url)

    Path("price").write_text("4")
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/price"
        assert (context.http.get(url).text, asyncio.run(fetch(url)).text) == ("4", "4")
        server.shutdown()


def test_unwrap_says_why_there_is_no_answer():
    with pytest.raises(LegateError, match="suspended: pay needs approval"):
        Agent("shop", model=paying(), tools=[pay]).ask("Pay.").unwrap()
