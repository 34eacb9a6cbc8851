"""Runs whose model ends a reply with nothing in it, or at the end of its window."""

import json

import pytest

from legate import Agent, tool
from legate.testing import ScriptedModel, call
from tests.kit import assert_sound, data
from tests.servers.anthropic import AnthropicServer, message
from tests.servers.base import Call, Raw, Turn
from tests.servers.gemini import GeminiServer
from tests.servers.hosted import MistralServer
from tests.servers.openai import OpenAIServer
from tests.servers.responses import ResponsesServer

NUDGE = "Those calls are done."
FULL = "model_context_window_exceeded"


@pytest.mark.slow
@pytest.mark.parametrize("kind", [AnthropicServer, GeminiServer, MistralServer, ResponsesServer])
def test_a_model_that_is_silent_after_a_result_is_asked_to_answer(app, serve, kind):
    paid = []

    @tool
    def pay() -> str:
        paid.append(1)
        return "paid"

    def reply(body):
        if len(server.requests) == 1:
            return Call("pay", {})
        return "Paid." if NUDGE in json.dumps(body) else Turn()

    server = serve(kind(reply))
    result = Agent("a", tools=[pay], model=server.model).ask("Pay.")
    assert (result.answer, paid, len(server.requests)) == ("Paid.", [1], 3)
    assert_sound(app)


@pytest.mark.parametrize("strategy", ["react", "plan"])
def test_the_nudge_is_sent_once_and_stays_out_of_the_history(app, strategy):
    model = ScriptedModel([call("echo", message="hi"), "", "", "Done.", "Bye."])
    agent = Agent("a", tools=["echo"], model=model, planning_strategy=strategy)
    assert [agent.ask(text, session_id="s").answer for text in ("Echo.", "Bye.")] == [
        "Done.",
        "Bye.",
    ]
    nudges = [sum(NUDGE in m.text for m in request.messages) for request in model.requests]
    assert nudges == [0, 0, 1, 1, 0]
    assert_sound(app)
    assert app.sessions.replay("s", current=True).ok


def test_an_empty_reply_to_the_user_is_asked_for_again_as_it_was(app):
    model = ScriptedModel(["", "Hello."])
    assert Agent("a", tools=["echo"], model=model).ask("Hi.").answer == "Hello."
    assert model.requests[0].messages == model.requests[1].messages


@pytest.mark.slow
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("kind", "finish", "text"),
    [
        (AnthropicServer, FULL, "Half a"),
        (AnthropicServer, FULL, ""),
        (MistralServer, "model_length", "Half a"),
        (OpenAIServer, FULL, "Half a"),
    ],
)
def test_a_reply_that_meets_the_windows_end_is_asked_for_after_a_summary(
    app, serve, kind, finish, text, streamed
):
    server = serve(kind(lambda body: "Noted."))
    agent = Agent("a", model=server.model)
    for _ in range(4):
        agent.ask("Lamps. " * 200, session_id="s")
    server.script = lambda body: Turn(text, finish=finish) if len(str(body)) > 5000 else "Whole."
    if streamed:
        list(agent.stream("Well?", session_id="s"))
    else:
        agent.ask("Well?", session_id="s")
    assert data(app, "run.finished")[-1]["answer"] == "Whole."
    (failed,) = data(app, "model.failed")
    assert (failed["overflow"], failed["usage"]["output_tokens"]) == (True, 5)
    assert agent.ask("And?", session_id="s").status == "success"
    assert_sound(app)


@pytest.mark.slow
def test_a_reply_that_fills_the_window_by_itself_is_kept(app, serve):
    endless = message([{"type": "text", "text": "And so on"}], FULL, output_tokens=60_000)
    result = Agent("a", model=serve(AnthropicServer([Raw(endless)])).model).ask("Go on.")
    assert (result.status, result.answer) == ("incomplete", "And so on")
