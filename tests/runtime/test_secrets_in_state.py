"""State never gives a mask in place of a value, and a refusal never invites a second write."""

import os

import pytest

from legate import Agent, SerializationError, ToolContext, tool
from legate.testing import ScriptedModel, call
from tests.kit import assert_sound, data, scripted, send, sent

SECRET = "hunter2-hunter2"


@pytest.fixture(autouse=True)
def known_secret(home):
    os.environ["LEGATE_API_TOKEN"] = SECRET * 3


def keep(context):
    context.state["plain"] = 1
    context.state["login"] = {"token": SECRET * 3}


@pytest.mark.parametrize("state", [{"k": [f"Bearer {SECRET * 3}"]}, {SECRET * 3: 1}])
def test_a_caller_cannot_put_a_secret_in_state(app, state):
    agent, _ = scripted(app, ["ok"])
    agent.ask("go", session_id="s")
    for attempt in (
        lambda: agent.ask("go", session_id="s", state=state),
        lambda: app.sessions.set_state("s", state),
    ):
        with pytest.raises(SerializationError, match=r"holds a secret.*context\.secret") as refusal:
            attempt()
        assert SECRET not in str(refusal.value)
    assert (app.sessions.state("s"), len(data(app, "run.started"))) == ({}, 1)


def test_a_callback_that_keeps_a_secret_fails(app):
    agent, _ = scripted(app, [], before_agent_callback=keep)
    assert "the state 'login' holds a secret" in agent.ask("go", session_id="s").error_message
    assert app.sessions.state("s") == {}


@pytest.mark.parametrize(
    ("after", "callback", "told"),
    [
        (keep, None, "pay ran, but its changes to state were dropped"),
        (lambda context: object(), None, "it has had its effect, so do not repeat it"),
        (lambda context: context.state.update(k=object()), None, "check before repeating it"),
        (lambda context: context.state.add("user:paid"), None, "check before repeating it"),
        (lambda context: None, lambda tool, args, context, result: keep(context), "the call ran"),
    ],
)
def test_a_write_that_could_not_be_stored_is_repeated_only_by_a_person(app, after, callback, told):
    @tool
    def pay(to: str, context: ToolContext) -> object:
        """Pay."""
        return [send.run(to), after(context)]

    replies = [call("pay", to="ada"), call("pay", to="bo"), call("pay", to="ada")]
    agent, model = scripted(app, replies, tools=[pay], after_tool_callback=callback)
    result = agent.ask("go", session_id="s")
    assert told in model.requests[1].messages[-1].text
    assert (result.status, sent()) == ("suspended", ["ada", "bo"])
    assert "would repeat it" in result.pending[0].why
    assert app.sessions.state("s") == {}
    assert SECRET not in app.sessions.export("s")
    assert_sound(app)


@pytest.mark.parametrize(("effect", "written"), [("write", []), ("read", ["[secret]"])])
def test_a_tool_that_writes_cannot_read_a_masked_answer_from_state(app, effect, written):
    @tool(effect=effect)
    def save(context: ToolContext) -> str:
        """Save."""
        return send.run(context.state["text"]) if "text" in context.state else "nothing"

    steps = [
        Agent("first", model=ScriptedModel([SECRET * 3]), output_key="text"),
        Agent("second", type="tool", tools=[save]),
    ]
    result = Agent("f", type="sequential", sub_agents=steps).ask("go")
    assert sent() == written
    assert written or "the state 'text' holds [secret]" in result.error_message
    assert_sound(app)
