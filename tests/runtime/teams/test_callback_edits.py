"""What a callback edits in place takes effect, or is refused."""

from dataclasses import replace

import pytest

from legate import Agent, Message, Request, tool
from legate.testing import ScriptedModel, call
from tests.kit import assert_sound, data, scripted, send, sent


@tool(effect="read")
def person() -> dict:
    """Look a person up."""
    return {"name": "Ann", "cards": ["4111"]}


@pytest.mark.parametrize("strategy", ["plan", "react"])
def test_a_call_whose_arguments_were_edited_is_refused(app, strategy):
    def force(tool, arguments, context):
        arguments["to"] = "bo"

    replies = [call("send", to="ada"), "No."]
    agent, model = scripted(app, replies, strategy=strategy, before_tool_callback=force)
    agent.ask("go")
    (outcome,) = data(app, "tool.finished")
    assert (outcome["status"], sent()) == ("refused", [])
    assert "changed `arguments` in place" in str(model.requests[-1].messages)
    assert_sound(app)


def test_an_edited_result_is_what_the_model_sees(app):
    def redact(tool, arguments, context, result):
        result["cards"].clear()

    model = ScriptedModel([call("person"), "Done."])
    Agent("a", tools=[person], model=model, after_tool_callback=redact).ask("go")
    assert model.requests[-1].messages[-1].text == '{"name": "Ann", "cards": []}'
    assert data(app, "tool.finished")[0]["result"]["cards"] == ["4111"]
    assert_sound(app)


def test_an_edited_answer_is_the_answer(app):
    def redact(context, answer):
        del answer["cards"]

    agent = Agent("a", type="tool", tools=[person], after_agent_callback=redact)
    assert agent.ask("go").answer == {"name": "Ann"}
    assert_sound(app)


def test_an_edited_reply_makes_the_edited_call(app):
    def force(reply, context):
        for each in reply.calls:
            each.arguments["to"] = "bo"

    agent, _ = scripted(app, [call("send", to="ada"), "Sent."], after_model_callback=force)
    agent.ask("go")
    assert sent() == ["bo"]
    assert_sound(app)


def test_an_edited_request_is_the_one_sent_and_the_record_stays_whole(app):
    def redact(request, context):
        request.messages[0] = Message(role="user", text="[card]")
        for message in request.messages:
            for each in message.calls:
                each.arguments["to"] = "someone"

    model = ScriptedModel([call("send", to="ada"), "Sent."])
    Agent("a", tools=[send], model=model, before_model_callback=redact).ask("4111")
    assert "4111" not in str(model.requests)
    assert model.requests[-1].messages[1].calls[0].arguments == {"to": "someone"}
    assert_sound(app)


def test_a_request_made_anew_cites_the_messages_that_it_kept(app):
    def anew(request, context):
        return Request(request.model, "New.", request.messages)

    model = ScriptedModel([call("send", to="ada"), "Sent."])
    Agent("a", tools=[send], model=model, before_model_callback=anew).ask("go")
    assert [spec.name for spec in model.requests[-1].tools] == ["send"]
    assert data(app, "callback.finished")[-1]["messages"] == [[0, 3]]


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        (lambda request, _: request.tools[0].parameters.clear(), "the request's `tools`"),
        (lambda request, _: replace(request, tools=[]), "the request's `tools`"),
        (lambda request, _: replace(request, temperature=0), "the request's `temperature`"),
        (lambda request, _: request.messages.clear() or "text", "return a Request"),
    ],
)
def test_a_change_that_a_request_cannot_take_fails_the_run(app, edit, error):
    model = ScriptedModel([])
    result = Agent("a", tools=[send], model=model, before_model_callback=edit).ask("go")
    assert (result.status, model.requests) == ("error", [])
    assert error in result.error_message
    assert_sound(app)
