import asyncio
import json

import pytest

from legate import Agent, Reply, Tool, ToolCall, tool
from legate.testing import FunctionModel, call
from tests.kit import add, assert_sound, data, said, scripted, sent, types


def test_a_turn_is_recorded_step_by_step(app):
    agent, model = scripted(app, [call("add", a=2, b=3), "5"], instruction="Be brief.")
    result = agent.ask("2 + 3?")
    assert (result.answer, result.status, result.best_effort) == ("5", "success", None)
    assert types(app) == [
        "run.started",
        *("model.requested", "model.responded", "tool.requested", "tool.finished"),
        *("model.requested", "model.responded", "run.finished"),
    ]
    assert model.requests[1].system == "Be brief."
    assert said(model.requests[1]) == [("user", "2 + 3?"), ("assistant", ""), ("tool", "5")]
    assert_sound(app)


def test_every_request_is_rebuilt_exactly_from_the_log(app):
    agent, model = scripted(app, [[call("add", a=1, b=1), call("fail")], "one", "two"])
    agent.ask("first", session_id="s")
    agent.ask("second", session_id="s")
    seqs = [e.seq for e in app.sessions.events("s") if e.type == "model.requested"]
    assert [app.sessions.request("s", seq) for seq in seqs] == model.requests


def test_parallel_calls_overlap_and_their_results_keep_the_declared_order(app):
    second_done = asyncio.Event()

    @tool(effect="read")
    async def first() -> str:
        await asyncio.wait_for(second_done.wait(), 30)
        return "one"

    @tool(effect="read")
    async def second() -> str:
        second_done.set()
        return "two"

    agent, model = scripted(app, [[call("first"), call("second")], "ok"], tools=[first, second])
    agent.ask("go")
    assert [finished["tool"] for finished in data(app, "tool.finished")] == ["second", "first"]
    assert said(model.requests[1])[2:] == [("tool", "one"), ("tool", "two")]
    assert_sound(app)


@pytest.mark.parametrize(
    ("bad_call", "status", "observation"),
    [
        (call("fail"), "error", "Error: RuntimeError: it broke"),
        (call("ad", a=1), "refused", "Error: unknown tool 'ad'; did you mean 'add'?"),
        (call("send"), "refused", "Error: to: Field required"),
        (call("send", to="x", cc="y"), "refused", "Error: cc: Extra inputs are not permitted"),
        (ToolCall(name="send", arguments='{"to": "x'), "refused", "Error: the arguments are no"),
    ],
)
def test_a_failed_call_becomes_an_observation(app, bad_call, status, observation):
    agent, model = scripted(app, [bad_call, "sorry"])
    assert agent.ask("go").answer == "sorry"
    seen = model.requests[1].messages[-1]
    assert seen.is_error
    assert seen.text.startswith(observation)
    assert data(app, "tool.finished")[0]["status"] == status
    assert sent() == []


def test_the_iteration_cap_ends_in_a_marked_answer(app):
    agent, model = scripted(app, [*(call("add", a=n, b=1) for n in range(25)), "about 25"])
    result = agent.ask("count")
    assert (result.answer, result.best_effort) == ("about 25", "iteration_cap")
    assert (result.status, result.success) == ("incomplete", False)
    assert model.requests[-1].tools == ()
    assert data(app, "run.finished")[0]["best_effort"] == "iteration_cap"
    assert_sound(app)


def test_a_model_that_never_answers_is_a_failure(app):
    numbers = iter(range(100))
    model = FunctionModel(lambda request: call("add", a=next(numbers), b=0))
    agent = Agent("a", model=model, tools=[add], planning_strategy="react", max_iterations=2)
    result = agent.ask("go")
    assert (result.success, result.answer) == (False, None)
    assert "did not finish in 2 iterations" in result.error_message


@pytest.mark.parametrize("repeated", [call("send", to="ada"), call("no_such_tool")])
def test_the_same_write_or_unknown_call_with_the_same_result_is_a_loop(app, repeated):
    result = scripted(app, [repeated, repeated, "Sent, I think"])[0].ask("go")
    assert (result.answer, result.best_effort) == ("Sent, I think", "loop")
    assert result.status == "incomplete"


@pytest.mark.parametrize(("cap", "end"), [(None, ("success", "done")), (3, ("incomplete", "busy"))])
def test_only_the_cap_ends_the_polling_of_a_read(app, cap, end):
    progress = iter(["busy"] * 10 + ["done"])
    poll = tool(name="poll", effect="read")(lambda: next(progress))

    def reply(request):
        latest = [message.text for message in request.messages if message.role == "tool"][-1:]
        return call("poll") if request.tools and latest != ["done"] else latest[0]

    result = Agent("a", model=FunctionModel(reply), tools=[poll], max_iterations=cap).ask("wait")
    assert (result.status, result.answer) == end
    assert_sound(app)


def test_polling_a_job_is_no_loop(app):
    check = call("check_job_status", job_id="none")
    agent, _ = scripted(app, [check] * 4 + ["No news."], tools=["start_sleepy_job"])
    result = agent.ask("go")
    assert (result.status, result.answer) == ("success", "No news.")


def test_the_same_call_with_a_new_result_goes_on(app):
    progress = iter(["10%", "60%", "done"])
    poll = tool(name="poll", effect="read")(lambda: next(progress))
    agent, _ = scripted(app, [call("poll")] * 3 + ["finished"], tools=[poll])
    assert agent.ask("go").best_effort is None


def test_an_answer_cut_off_at_the_output_limit_is_marked(app):
    agent, _ = scripted(app, [Reply(text="The first three are", truncated=True)])
    assert agent.ask("go").best_effort == "truncated"


CUT_CALL = Reply(calls=(ToolCall(name="note", arguments={"record": "7"}),), truncated=True)


@pytest.mark.parametrize(
    ("second", "status", "written"),
    [(call("note", record="7", text="Hi."), "success", ["Hi."]), (CUT_CALL, "error", [])],
)
def test_a_call_cut_off_at_the_output_limit_is_not_made(app, second, status, written):
    made = []

    @tool
    def note(record: str, text: str = "") -> None:
        made.append(text)

    agent, model = scripted(app, [CUT_CALL, second, "Done."], tools=[note])
    result = agent.ask("go")
    assert (result.status, made) == (status, written)
    assert "cut off at the output limit" in model.requests[1].messages[-1].text
    assert result.success or "raise max_output_tokens" in result.error_message
    assert_sound(app)


def test_a_corrected_answer_cut_off_at_the_output_limit_is_marked(app):
    agent, _ = scripted(app, ["many", Reply(text="12", truncated=True)], output_type=int)
    assert agent.ask("go").status == "incomplete"
    assert_sound(app)


def test_a_long_result_is_shortened_for_the_model_only(app):
    rows = [{"id": n, "text": "x" * 500} for n in range(100)]
    big = tool(name="big", effect="read")(lambda: {"rows": rows, "total": 100})
    agent, model = scripted(app, [call("big"), "ok"], tools=[big], max_result_chars=1000)
    agent.ask("go")
    shown = model.requests[1].messages[-1].text
    assert len(shown) <= 1000
    assert json.loads(shown)["total"] == 100
    assert json.loads(shown)["rows"][0]["id"] == 0
    assert data(app, "tool.finished")[0]["result"]["rows"] == rows
    assert_sound(app)


@pytest.mark.parametrize("strategy", ["react", "plan"])
@pytest.mark.parametrize(("limit", "earlier"), [(0, 0), (4, 0), (5, 5), (9, 5), (None, 10)])
def test_a_history_limit_keeps_whole_turns(app, strategy, limit, earlier):
    turn = [[call("add", a=1, b=1), call("add", a=2, b=2)], "done"]
    agent, model = scripted(app, turn * 2, strategy="react")
    agent.ask("one", session_id="s")
    agent.ask("two", session_id="s")
    agent, model = scripted(app, ["fine"], strategy=strategy, max_history_messages=limit)
    agent.ask("three", session_id="s")
    messages = model.requests[0].messages
    assert len(messages) == earlier + 1
    assert messages[0].role == "user"
    assert_sound(app)


def test_a_model_without_native_calls_is_held_to_a_schema(app):
    replies = ['{"tool": "add", "arguments": {"a": 2, "b": 3}}', '```json\n{"answer": "5"}\n```']
    agent, model = scripted(app, replies, native_tools=False)
    assert agent.ask("2 + 3?").answer == "5"
    first, second = model.requests
    assert first.tools == ()
    assert "add: Add two integers." in first.system
    assert first.output_schema["anyOf"][0]["properties"]["tool"]["enum"] == ["add"]
    assert second.messages[-2].calls[0].arguments == {"a": 2, "b": 3}
    assert second.messages[-1].text == "5"
    assert_sound(app)


def test_broken_json_gets_a_chance_to_be_corrected(app):
    replies = ['{"tool": "send", "arguments": {"to": "x', '{"answer": "never mind"}']
    agent, model = scripted(app, replies, native_tools=False)
    assert agent.ask("go").answer == "never mind"
    assert "cannot be used" in model.requests[1].messages[-1].text
    assert "reply.rejected" in types(app)
    assert sent() == []
    assert_sound(app)


def test_a_schema_tool_gets_the_arguments_with_no_defaults(app):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}, "unit": {"default": "m"}}}
    measure = Tool.from_schema("measure", "", schema, lambda arguments: arguments)
    agent, _ = scripted(app, [call("measure", n=1), call("measure", n="x"), "ok"], tools=[measure])
    agent.ask("go")
    good, bad = data(app, "tool.finished")
    assert good["result"] == {"n": 1}
    assert bad["error"] == "n: 'x' is not of type 'integer'"
