import asyncio
import json

import pytest

from legate import Agent, Plan, Step, tool
from legate.testing import FunctionModel, ScriptedModel, call
from tests.kit import add, assert_sound, data, fail, run_python, said, scripted, sent, types


def plan(*steps):
    return json.dumps({"steps": [{"tool": name, "arguments": given} for name, given in steps]})


def planning(app, replies, **options):
    return scripted(app, replies, strategy="plan", **options)


@tool(effect="read")
def order() -> dict:
    """The order."""
    return {"lines": [{"quantity": 4}]}


def test_a_step_uses_the_result_of_the_step_that_it_names(app):
    steps = plan(
        ("order", {}),
        ("add", {"a": 1, "b": 1}),
        ("add", {"a": "{{step1.lines.0.quantity}}", "b": "{{step2}}"}),
    )
    agent, model = planning(app, [steps, "It is 6."], tools=[add, order])
    assert agent.ask("go").answer == "It is 6."
    assert data(app, "tool.requested")[2]["arguments"] == {"a": 4, "b": 2}
    assert said(model.requests[1])[-1] == ("tool", "6")
    step = ["step.started", "message.added", "tool.requested", "tool.finished"]
    assert types(app) == [
        *("run.started", "model.requested", "model.responded", "plan.made"),
        *step * 3,
        *("model.requested", "model.responded", "run.finished"),
    ]
    assert_sound(app)


@pytest.mark.parametrize(
    "reply", ['{"answer": "Hello."}', '{"steps": [], "answer": "Hello."}', "Hello."]
)
def test_an_answer_needs_no_tool_and_one_request(app, reply):
    agent, model = planning(app, [reply])
    assert agent.ask("Hi").answer == "Hello."
    assert len(model.requests) == 1


def test_an_answer_written_before_the_results_is_ignored(app):
    guess = json.dumps(json.loads(plan(("add", {"a": 2, "b": 2}))) | {"answer": "5"})
    assert planning(app, [guess, "4"])[0].ask("2 + 2?").answer == "4"


def test_a_scripts_calls_are_plans(app):
    agent, _ = planning(app, [call("add", a=1, b=2), call("add", a=3, b=4), "7"])
    assert agent.ask("go").answer == "7"
    assert [finished["result"] for finished in data(app, "tool.finished")] == [3, 7]
    assert_sound(app)


def test_a_later_turn_sees_the_conversation_but_not_the_plans(app):
    agent, model = planning(app, [plan(("add", {"a": 1, "b": 2})), "3", '{"answer": "3 again"}'])
    agent.ask("1 + 2?", session_id="s")
    agent.ask("Again?", session_id="s")
    assert said(model.requests[2]) == [
        *[("user", "1 + 2?"), ("assistant", ""), ("tool", "3"), ("assistant", "3")],
        ("user", "Again?"),
    ]


@pytest.mark.parametrize(
    ("second_step", "reason"),
    [
        (("sum", {}), "step 2: unknown tool 'sum'"),
        (("add", {"a": 1}), "step 2: b: Field required"),
        (("add", {"a": 1, "b": "two"}), "step 2: b: Input should be a valid integer"),
        (("add", {"a": "{{step1}}"}), "step 2: the argument 'b' is missing"),
        (("add", {"a": "{{step2}}", "b": 1}), "step 2: it refers to step 2"),
        (("add", {"a": "{{step0}}", "b": 1}), "step 2: it refers to step 0"),
        (("add", [1, 2]), "steps.1.arguments: Input should be a valid dictionary"),
    ],
)
def test_an_invalid_plan_is_refused_before_its_first_step(app, second_step, reason):
    agent, model = planning(app, [plan(("send", {"to": "ada"}), second_step), '{"answer": "no"}'])
    agent.ask("go")
    assert data(app, "reply.rejected")[0]["reason"].startswith(reason)
    assert reason in model.requests[1].messages[-1].text
    assert sent() == []
    assert_sound(app)


@pytest.mark.parametrize("replies", [['{"steps": []}'], ['{"steps": [{"tool"'] * 3])
def test_without_a_plan_fallback_mode_decides(app, replies):
    failed = planning(app, replies)[0].ask("Say this")
    assert (failed.status, failed.answer) == ("error", None)
    assert failed.error_message.startswith("there was no valid plan: ")
    echoed = planning(app, replies, fallback_mode="echo")[0].ask("Say this")
    assert (echoed.answer, echoed.best_effort) == ("Say this", "fallback")
    assert_sound(app)


def test_a_new_plan_after_a_failed_step_repeats_no_write(app):
    first = plan(("send", {"to": "ada"}), ("fail", {}), ("send", {"to": "never"}))
    second = plan(("send", {"to": "ada"}), ("send", {"to": "{{step1}}"}))
    agent, model = planning(app, [first, second, "done"])
    result = agent.ask("go")
    assert (result.answer, result.best_effort) == ("done", None)
    assert "step 2 (fail) failed: RuntimeError: it broke" in model.requests[1].messages[-1].text
    assert sent() == ["ada", "sent", "to", "ada"]
    assert [step["reused"] for step in data(app, "step.started")] == [False, False, True, False]
    assert_sound(app)


def test_a_missing_field_fails_its_step(app):
    steps = plan(("order", {}), ("add", {"a": "{{step1.total}}", "b": 1}))
    agent, _ = planning(app, [steps], tools=[add, order], max_replans=0)
    assert "no 'total' in an object with the fields lines" in agent.ask("go").error_message
    assert_sound(app)


def test_planning_again_is_bounded(app):
    agent, model = planning(app, [plan(("fail", {}))] * 9)
    result = agent.ask("go")
    assert result.status == "error"
    assert result.error_message == "step 1 (fail) failed: RuntimeError: it broke"
    assert len(model.requests) == 3


def test_giving_up_after_a_failed_step_is_marked(app):
    agent, _ = planning(app, [plan(("fail", {})), '{"answer": "That did not work."}'])
    assert agent.ask("go").best_effort == "step_failed"


class Doubler:
    """Doubles a number from the model until it passes 10."""

    async def plan(self, context):
        number = context.results[0] if context.results else int(await context.ask_model("Start?"))
        if number > 10:
            return Plan(answer=f"reached {number}")
        return Plan(steps=[Step(tool="add", arguments={"a": number, "b": number})], more=True)


def test_a_planner_of_ones_own_replays_without_its_code(app):
    agent = Agent("a", model=ScriptedModel(["3"]), tools=[add], planner=Doubler())
    assert agent.ask("go").answer == "reached 12"
    assert len(data(app, "plan.made")) == 3
    assert run_python("import legate; print(legate.Legate().sessions.replay().identical)") == "1\n"


def test_a_planners_answer_can_use_results_with_no_model_call(app):
    class Fixed:
        def plan(self, context):
            step = Step(tool="add", arguments={"a": 1, "b": len(context.input)})
            return Plan(steps=[step], answer="It is {{step1}}.")

    agent = Agent("a", model=ScriptedModel([]), tools=[add], planner=Fixed())
    assert agent.ask("four").answer == "It is 5."


def test_a_planner_that_raises_fails_the_run(app):
    class Broken:
        def plan(self, context):
            raise KeyError("route")

    result = Agent("a", model=ScriptedModel([]), tools=[fail], planner=Broken()).ask("go")
    assert "the planner failed: KeyError: 'route'" in result.error_message
    assert_sound(app)


def test_a_planner_may_give_up_on_the_model(app):
    class Impatient:
        async def plan(self, context):
            try:
                return Plan(answer=await asyncio.wait_for(context.ask_model("Well?"), 0.05))
            except TimeoutError:
                return Plan(answer="Never mind.")

    model = FunctionModel(lambda request: asyncio.sleep(600))
    assert Agent("a", model=model, planner=Impatient()).ask("go").answer == "Never mind."
    assert_sound(app)


def test_a_time_out_cuts_a_planner_short(app):
    class Stuck:
        async def plan(self, context):
            await asyncio.sleep(600)

    result = Agent("a", model=ScriptedModel([]), planner=Stuck(), timeout=0.05).ask("go")
    assert result.error_message == "the run ran out of time"
    assert_sound(app)


def test_a_new_plan_repeats_no_write_that_may_have_happened(app):
    made = []

    @tool
    async def pay() -> object:
        made.append("paid")
        return object()

    result = planning(app, [plan(("pay", {}))] * 3, tools=[pay])[0].ask("go")
    assert "an earlier plan made this call, and it may have had its effect" in result.error_message
    assert made == ["paid"]
    assert_sound(app)


def test_a_result_becomes_text_for_a_parameter_that_takes_only_text(app):
    steps = plan(("order", {}), ("echo", {"message": "{{step1}}"}))
    planning(app, [steps, "Done."], tools=[order, "echo"])[0].ask("go")
    assert json.loads(data(app, "tool.finished")[1]["result"]) == order()
    assert_sound(app)
