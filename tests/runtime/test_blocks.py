"""What a provider blocks fails one run, and its session stays usable."""

import json

import pytest

from legate import Agent, tool
from tests.kit import assert_sound
from tests.servers.base import Failure, Turn, call
from tests.servers.openai import OpenAIServer

FILTERED = Failure(400, "The response was filtered.", fields={"code": "content_filter"})


@pytest.fixture
def server(monkeypatch):
    with OpenAIServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.mark.parametrize("in_team", [False, True])
@pytest.mark.parametrize(
    ("failure", "is_kept"),
    [(FILTERED, False), (Turn("Well", finish="content_filter"), False), (Failure(401), True)],
)
def test_a_blocked_message_is_not_sent_again(app, server, failure, is_kept, in_team):
    server.script = [failure, "At nine."]
    agent = Agent("a", model=server.model)
    agent = Agent("team", type="sequential", sub_agents=[agent]) if in_team else agent
    assert agent.ask("Something vile.", session_id="s").status == "error"
    assert agent.ask("When do you open?", session_id="s").answer == "At nine."
    assert ("vile" in json.dumps(server.requests[-1])) == is_kept
    assert "Something vile." in app.sessions.export("s")
    assert_sound(app)


def test_a_blocked_result_is_withheld_and_its_call_is_still_shown(app, server):
    server.script = [call("fetch"), FILTERED, "At nine."]
    agent = Agent("a", model=server.model, tools=[tool(name="fetch")(lambda: "Something vile.")])
    assert agent.ask("Fetch it.", session_id="s").status == "error"
    assert agent.ask("When do you open?", session_id="s").answer == "At nine."
    asked, called, result, *_ = server.requests[-1]["messages"]
    assert (asked["content"], len(called["tool_calls"])) == ("Fetch it.", 1)
    assert "withheld" in result["content"]
    assert_sound(app)
