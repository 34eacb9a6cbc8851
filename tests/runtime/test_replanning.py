"""The plan strategy acts on a result by planning again."""

import json
from pathlib import Path

import pytest

from legate import Agent, Reply, tool
from legate.testing import FunctionModel, ScriptedModel, assert_replays, call
from tests.kit import assert_sound, data, scripted, send, sent


@tool(effect="read")
def subscribed(who: str) -> bool:
    """Whether someone wants mail."""
    return who == "ada"


def steps(*calls, **more):
    return json.dumps({"steps": [{"tool": c.name, "arguments": c.arguments} for c in calls]} | more)


def planning(app, replies, **options):
    return scripted(app, replies, strategy="plan", tools=[subscribed, send], **options)


LOOK, SEND = call("subscribed", who="ada"), call("send", to="ada")


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize(("who", "mailed"), [("ada", ["ada"]), ("bob", [])])
def test_a_plan_that_asks_for_more_is_followed_by_one_that_has_seen_its_results(
    app, native, who, mailed
):
    def reply(request):
        match [message.text for message in request.messages if message.role == "tool"]:
            case []:
                assert "more" in request.output_schema["anyOf"][0]["properties"]
                return steps(call("subscribed", who=who), more=True)
            case ["true"]:
                return steps(call("send", to=who), more=True)
        return '{"answer": "Done."}'

    model = FunctionModel(reply, native_tools=native)
    agent = Agent("a", model=model, tools=[subscribed, send], planning_strategy="plan", app=app)
    result = agent.ask("Mail them if they are subscribed.")
    assert (result.status, result.answer, sent()) == ("success", "Done.", mailed)
    assert_sound(app)


@pytest.mark.parametrize(
    "again",
    [
        [SEND],
        [steps(SEND)],
        [f"```json\n{steps(SEND)}\n```"],
        [f"She is, so next: {steps(SEND)}", steps(SEND)],
        [Reply(text=steps(SEND)[:-9], truncated=True), steps(SEND)],
    ],
)
def test_a_plan_in_reply_to_results_is_run_and_is_not_the_answer(app, again):
    agent, model = planning(app, [steps(LOOK), *again, "Mailed."])
    assert (agent.ask("go").answer, sent()) == ("Mailed.", ["ada"])
    assert "- send: " in model.requests[1].system
    assert_sound(app)


@pytest.mark.parametrize("more", [True, False])
def test_a_model_that_keeps_planning_a_write_makes_it_once(app, more):
    result = planning(app, [steps(SEND, more=more)] * 3 + ["I sent it."])[0].ask("go")
    assert (result.status, result.best_effort, result.answer) == (
        "incomplete",
        "loop",
        "I sent it.",
    )
    assert sent() == ["ada"]
    assert [step["reused"] for step in data(app, "step.started")] == [False, True, True]
    assert_sound(app)


@pytest.mark.parametrize(("strategy", "mailed"), [("plan", ["ada"]), ("react", [])])
def test_a_model_that_only_ever_writes_plans_has_given_no_answer(app, strategy, mailed):
    model = FunctionModel(lambda request: steps(LOOK, SEND))
    agent = Agent("a", model=model, tools=[subscribed, send], planning_strategy=strategy, app=app)
    result = agent.ask("go")
    assert (result.status, result.answer, sent()) == ("error", None, mailed)
    assert result.error_message.endswith("and then gave no answer")
    assert_sound(app)


def test_a_typed_answer_may_have_steps_of_its_own(app):
    recipe = {"steps": [{"tool": "whisk"}]}
    agent, _ = planning(app, [steps(LOOK), json.dumps(recipe)], output_type={"type": "object"})
    assert agent.ask("go").answer == recipe


@pytest.mark.parametrize("strategy", ["plan", "react"])
def test_a_run_of_the_first_behaviour_replays_as_recorded_and_against_today(app, strategy):
    """One took a second plan for its answer, and the other took a repeated read for a loop."""
    file = Path(__file__).with_name("behaviour-1") / f"{strategy}.json"
    assert app.sessions.replay(file).ok
    model = ScriptedModel([])
    assert_replays(file, Agent("a", model=model, tools=[subscribed], planning_strategy=strategy))


@pytest.mark.parametrize("answer", ["Mailed her.", '{"mailed": true}', "["])
def test_a_next_plan_is_in_no_stream(app, answer):
    agent, _ = planning(app, [steps(LOOK), steps(SEND), answer])
    assert "".join(item for item in agent.stream("go") if isinstance(item, str)) == answer
