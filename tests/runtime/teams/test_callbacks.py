from dataclasses import replace

import pytest

from legate import Agent, ConfigurationError, Reply
from legate.domain.agent.definition import HOOKS
from legate.testing import call
from tests.kit import assert_sound, data, run_python, said, scripted, send, sent
from tests.runtime.teams.kit import calling, says

both_strategies = pytest.mark.parametrize("strategy", ["plan", "react"])


def sending(app, strategy="react", **callbacks):
    return scripted(app, [call("send", to="ada"), "Sent."], strategy=strategy, **callbacks)


@both_strategies
@pytest.mark.parametrize("is_async", [False, True])
def test_the_six_run_in_order_and_never_in_a_replay(app, strategy, is_async):
    seen = []

    def noting(hook):
        async def note_async(*arguments):
            seen.append(hook)

        return note_async if is_async else lambda *arguments: seen.append(hook)

    agent, _ = sending(app, strategy, **{f"{hook}_callback": noting(hook) for hook in HOOKS})
    assert agent.ask("go").answer == "Sent."
    assert_sound(app)
    assert app.sessions.replay(current=True).divergences == []
    model = ["before_model", "after_model"]
    assert seen == ["before_agent", *model, "before_tool", "after_tool", *model, "after_agent"]
    assert [each["hook"] for each in data(app, "callback.finished")] == seen


@both_strategies
@pytest.mark.parametrize("hook", HOOKS)
def test_one_that_raises_fails_its_step(app, strategy, hook):
    def guard(*arguments):
        raise PermissionError("no")

    agent, model = sending(app, strategy, **{f"{hook}_callback": guard})
    result = agent.ask("go")
    failure = f"{hook}_callback failed: PermissionError: no"
    if hook.endswith("tool"):
        (shown,) = [m.text for m in model.requests[-1].messages if m.role == "tool"]
        assert failure in shown
        assert "sent to ada" not in str(model.requests)
    else:
        assert (result.status, result.answer, result.error_message) == ("error", None, failure)
    assert sent() == ["ada"] * (hook in ("after_tool", "after_agent"))
    assert_sound(app)


def test_agent_callbacks_skip_the_turn_or_replace_its_answer(app):
    def closed(context):
        context.state.add("app:asked")
        return "We are closed." if context.input == "late" else None

    agent = says(
        "a",
        "secret",
        before_agent_callback=closed,
        after_agent_callback=lambda context, answer: answer[0],
        app=app,
    )
    assert agent.ask("late", session_id="s").answer == "We are closed."
    assert [item for item in agent.stream("early", session_id="s") if isinstance(item, str)] == [
        "s"
    ]
    agent.ask("again", session_id="s")
    assert [text for role, text in said(agent.requests[-1]) if role == "assistant"] == [
        "We are closed.",
        "s",
    ]
    assert app.sessions.state("s") == {"app:asked": 3}
    assert_sound(app)


@pytest.mark.parametrize(
    ("before", "system", "prompt"),
    [
        (lambda request, context: "other", "Help.", "other"),
        (lambda request, context: replace(request, system="New."), "New.", "go"),
    ],
)
def test_before_model_rewrites_the_request_that_is_recorded(app, before, system, prompt):
    agent = says("a", instruction="Help.", before_model_callback=before, app=app)
    agent.ask("go")
    (seq,) = [e.seq for e in app.sessions.events("last") if e.type == "model.requested"]
    for request in (agent.requests[0], app.sessions.request("last", seq)):
        assert (request.system, said(request)) == (system, [("user", prompt)])
    assert_sound(app)


@both_strategies
def test_model_callbacks_give_or_replace_the_reply(app, strategy):
    def cached(request, context):
        return None if len(request.messages) > 1 else Reply(calls=(call("send", to="bo"),))

    def shout(reply, context):
        return reply.text.upper()

    agent, model = scripted(
        app, ["sent."], strategy=strategy, before_model_callback=cached, after_model_callback=shout
    )
    assert (agent.ask("go").answer, sent(), len(model.requests)) == ("SENT.", ["bo"], 1)
    assert_sound(app)


@both_strategies
@pytest.mark.parametrize(
    ("callbacks", "shown", "written"),
    [
        (
            {"before_tool_callback": lambda tool, args, context: f"no {tool.name} to {args['to']}"},
            "no send to ada",
            [],
        ),
        ({"after_tool_callback": lambda tool, args, context, result: result[:4]}, "sent", ["ada"]),
    ],
)
def test_tool_callbacks_skip_the_call_or_replace_its_result(
    app, strategy, callbacks, shown, written
):
    agent, model = sending(app, strategy, **callbacks)
    agent.ask("go")
    assert [m.text for m in model.requests[-1].messages if m.role == "tool"] == [shown]
    assert sent() == written
    assert_sound(app)


def test_a_workflow_s_callbacks_cover_the_agents_beneath_it(app):
    seen = []
    child = says(
        "child",
        calling("send", to="ada"),
        tools=[send],
        before_tool_callback=lambda *_: seen.append("child"),
    )
    flow = Agent(
        "f",
        type="sequential",
        sub_agents=[child],
        before_agent_callback=lambda context: seen.append(context.agent),
        before_tool_callback=lambda tool, args, context: seen.append(f"f over {context.agent}"),
        after_agent_callback=lambda context, answer: f"<{answer}>",
        app=app,
    )
    assert flow.ask("go").answer == "<sent to ada>"
    assert seen == ["f", "f over child", "child"]
    assert_sound(app)


@pytest.mark.slow
def test_a_process_without_the_guard_does_not_go_on_unguarded(app):
    def guard(tool, args, context, result):
        return "hidden"

    agent = says(
        "a",
        calling("ask_user", question="?"),
        tools=["ask_user"],
        after_tool_callback=guard,
        app=app,
    )
    (request,) = agent.ask("go", session_id="s").pending
    code = "import legate, sys; print(legate.Legate().pending.resolve(sys.argv[1], result='x'))"
    assert "the run needs its after_tool_callback" in run_python(code, request.id)
    with pytest.raises(ConfigurationError, match="after_tool_callback"):
        app.agents.get("a")
    assert agent.resume("s").answer == "hidden"
    assert_sound(app)
