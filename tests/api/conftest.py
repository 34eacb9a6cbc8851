import pytest

from legate import Agent, Legate, Reply, ToolContext, Usage, tool
from legate.api import create_app
from legate.testing import ScriptedModel, call
from tests.api.serving import TOKEN, served


@tool
def remember(colour: str, context: ToolContext) -> str:
    """Keep a colour."""
    context.state["colour"] = colour
    return "kept"


@pytest.fixture
def legate(home):
    with Legate(api_token=TOKEN) as legate:
        yield legate


@pytest.fixture
def api(legate):
    """A client, under /api/v1, of a store that is the test's own."""
    with served(create_app(legate)) as client:
        client.base_url = client.base_url.join("/api/v1")
        yield client


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A store with three sessions, which the tests of a module share and only read."""
    home = tmp_path_factory.mktemp("recorded")
    with Legate(home=home, app_name="shop", api_token=TOKEN) as legate:

        def agent(name, *replies):
            model = ScriptedModel(replies)
            return Agent(name, model=model, tools=[remember], planning_strategy="react", app=legate)

        noted = Reply(text="Noted.", usage=Usage(input_tokens=7, output_tokens=2))
        clerk = agent("clerk", call("remember", colour="green"), noted, "Goodbye.", "Hello.")
        clerk.ask("I like green", session_id="first", user_id="ann", state={"colour": "red"})
        clerk.ask("Bye", session_id="first")
        clerk.ask("Good morning", session_id="second", user_id="bob")
        agent("mute").ask("Anyone there?", session_id="third")
        yield legate


@pytest.fixture(scope="module")
def client(recorded):
    with served(create_app(recorded)) as client:
        yield client
