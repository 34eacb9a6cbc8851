"""What a provider blocks fails one run, and its session stays usable."""

import json
import re

import pytest

from legate import Agent, ModelError, Reply, tool
from legate.testing import FunctionModel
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


def chat_until_compacted(app, summarise, answer=lambda request: "Yes.", **options):
    """Return the summary and the results of a chat that needs one. Its second turn is vile."""

    def reply(request):
        asked = request.messages[-1].text
        return summarise(asked) if re.search("(user|assistant): ", asked) else answer(request)

    agent = Agent("a", model=FunctionModel(reply), context_window=4000, **options)
    results, summaries = [], []
    while not summaries and len(results) < 20:
        topic = "vile" if len(results) == 1 else f"topic{len(results)}"
        results.append(agent.ask(f"{topic} " + "lamps " * 150, session_id="s"))
        events = app.sessions.events("s")
        summaries = [each.data["summary"] for each in events if each.type == "history.compacted"]
    assert_sound(app)
    return summaries[0], results


def block(asked):
    raise ModelError("filtered", blocked=True)


def test_a_summary_leaves_out_only_what_is_blocked_and_says_so(app):
    def summarise(asked):
        return block(asked) if "vile" in asked else " ".join(re.findall(r"topic\d+", asked))

    summary, results = chat_until_compacted(app, summarise)
    assert all(result.success for result in results)
    assert summary.startswith("topic0 topic2 topic3")
    assert summary.endswith("is missing here.]")


def test_a_blocked_summary_is_not_put_down_to_the_new_message(app):
    requests = []

    def answer(request):
        requests.append(request)
        if "missing here" in request.system:
            raise ModelError("bad key", status=401)
        return "Yes."

    _, results = chat_until_compacted(app, block, answer)
    assert "bad key" in results[-1].error_message
    Agent("a", model=FunctionModel(answer), context_window=4000).ask("Well?", session_id="s")
    assert requests[-1].messages[-2].text.startswith(f"topic{len(results) - 1}")


def test_a_fallback_writes_the_summary_that_is_blocked(app):
    fallback = FunctionModel(lambda request: "All of it.")
    assert chat_until_compacted(app, block, fallback_models=[fallback])[0] == "All of it."


def test_a_summary_that_was_cut_off_says_so(app):
    summary, _ = chat_until_compacted(app, lambda asked: Reply(text="The us", truncated=True))
    assert summary.startswith("The us…")
    assert summary.endswith("is missing here.]")
