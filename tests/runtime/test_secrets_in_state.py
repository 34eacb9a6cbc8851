"""State gives no mask to a tool that writes, and a refusal never invites a second write."""

import os

import pytest

from legate import Agent, ToolContext, tool
from legate.testing import ScriptedModel, call
from tests.kit import assert_sound, scripted, send, sent

SECRET = "hunter2-hunter2"


@pytest.fixture(autouse=True)
def known_secret(home):
    os.environ["LEGATE_API_TOKEN"] = SECRET * 3


@pytest.mark.parametrize(
    ("after", "callback", "told"),
    [
        (lambda context: object(), None, "it has had its effect, so do not repeat it"),
        (lambda context: context.state.update(k=object()), None, "check before repeating it"),
        (lambda context: context.state.add("user:paid"), None, "check before repeating it"),
        (lambda context: None, lambda tool, args, context, result: 1 / 0, "the call ran"),
    ],
)
def test_a_write_that_could_not_be_stored_is_repeated_only_by_a_person(app, after, callback, told):
    @tool
    def pay(to: str, context: ToolContext) -> object:
        """Pay."""
        return [send.run(to), after(context)]

    replies = [call("pay", to="ada"), call("pay", to="Ada L.")]
    agent, model = scripted(app, replies, tools=[pay], after_tool_callback=callback)
    result = agent.ask("go", session_id="s")
    assert told in model.requests[1].messages[-1].text
    assert (result.status, sent()) == ("suspended", ["ada"])
    assert "could repeat it" in result.pending[0].why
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
