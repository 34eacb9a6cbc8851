import time
from datetime import UTC, datetime

import pytest

from legate import Agent, Legate, tool
from legate.api import create_app
from legate.application.protocols.messages import words_of
from legate.application.repositories.sessions import open_session
from legate.application.sync import run_blocking
from legate.domain.session import decisions
from legate.testing import FunctionModel, ScriptedModel, call
from tests.api.serving import TOKEN, eventually, ok, served
from tests.application.timers.kit import reminder, wake
from tests.kit import assert_sound, data, run_python, scripted, sent

pytestmark = pytest.mark.slow


def statuses(app, session_id="s"):
    return [run.status for run in app.sessions.runs(session_id)]


def test_a_run_sleeps_in_no_inbox_and_wakes_once(app):
    agent = reminder(app, 1.2, timeout=1)
    result = agent.ask("Go", session_id="s")
    assert (result.status, result.pending, app.pending.list()) == ("suspended", [], [])
    assert app.sessions.get("s").wakes_at == result.wakes_at > datetime.now(UTC)
    assert "sleeps until" in words_of(result)
    assert (app.timers.wake(), agent.resume("s").status) == ([], "suspended")
    assert [each.answer for each in wake(app)] == ["Done."]
    assert (app.timers.wake(), sent(), app.sessions.get("s").wakes_at) == ([], ["ann"], None)
    assert [each["decision"] for each in data(app, "pending.decided")] == ["woken"]
    assert_sound(app)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "either seconds"),
        ({"seconds": 1, "until": "2031-01-01T00:00Z"}, "either seconds"),
        ({"seconds": -1}, "next ten years"),
        ({"seconds": 1e300}, "next ten years"),
        ({"until": "2001-01-01T00:00Z"}, "it is now"),
        ({"until": "2031-01-01T00:00"}, "needs a timezone"),
        ({"until": "2031-01-01T00:00", "timezone": "Mars/Base"}, "unknown timezone"),
        ({"until": "tomorrow"}, "not a date"),
    ],
)
def test_a_bad_time_is_refused_with_its_cause(app, arguments, cause):
    agent, model = scripted(app, [call("sleep", **arguments), "Sorry."], tools=["sleep"])
    assert agent.ask("Go").success
    assert cause in model.requests[-1].messages[-1].text


def test_until_is_on_the_clocks_of_its_zone(app):
    year = datetime.now(UTC).year + 2
    until = call("sleep", until=f"{year}-07-01T09:00", timezone="Europe/Paris")
    agent, _ = scripted(app, [until], tools=["sleep"])
    assert agent.ask("Go").wakes_at == datetime(year, 7, 1, 7, tzinfo=UTC)


@pytest.mark.parametrize("is_overdue", [False, True])
def test_a_message_is_answered_and_the_sleep_still_ends(app, is_overdue):
    agent = reminder(app, 0.5)
    agent.ask("Go", session_id="s")
    assert not is_overdue or eventually(app.timers.due)
    assert agent.ask("Hello", session_id="s").answer == "Hi."
    assert [each.answer for each in wake(app)] == ["Done."]
    assert (sent(), app.timers.due()) == (["ann"], [])
    assert_sound(app)


@pytest.mark.parametrize("is_deferred", [False, True])
def test_a_cancelled_or_erased_sleep_never_wakes(app, is_deferred):
    agent = reminder(app, 0.6)
    for session_id, end in (("s", app.sessions.cancel), ("t", app.sessions.delete)):
        agent.ask("Go", session_id=session_id)
        if is_deferred:
            agent.ask("Hello", session_id=session_id)
        end(session_id)
    time.sleep(0.6)
    assert (app.timers.due(), sent()) == ([], [])
    assert_sound(app)


def test_a_model_may_poll_with_the_same_sleep(app):
    agent, _ = scripted(app, [call("sleep", seconds=0.1)] * 3 + ["Done."], tools=["sleep"])
    agent.ask("Go", session_id="s")
    assert [wake(app)[0].status for _ in range(3)] == ["suspended", "suspended", "success"]
    assert app.sessions.runs("s")[0].best_effort is None


def test_a_workflow_goes_on_after_a_sleep(app):
    last = Agent("last", model=ScriptedModel(["Last."]), app=app)
    flow = Agent("flow", type="sequential", sub_agents=[reminder(app), last], app=app)
    assert flow.ask("Go").wakes_at
    assert [each.answer for each in wake(app)] == ["Last."]
    assert_sound(app)


def boss_of(app, helper):
    def reply(request):
        last = request.messages[-1]
        if last.role == "tool":
            return f"Told: {last.text}"
        task = call("delegate_task", target_agent_name=helper.name, task="Go")
        return "Hi." if last.text == "Hello" else task

    tools = ["delegate_task"]
    return Agent("boss", model=FunctionModel(reply), tools=tools, sub_agents=[helper], app=app)


@pytest.mark.parametrize("is_deferred", [False, True])
def test_a_delegated_task_sleeps(app, is_deferred):
    boss = boss_of(app, reminder(app, 0.5))
    assert boss.ask("Go", session_id="s").wakes_at == app.sessions.get("s").wakes_at is not None
    assert not is_deferred or boss.ask("Hello", session_id="s").answer == "Hi."
    (result,) = wake(app)
    assert (result.session_id, "Done." in result.answer, sent()) == ("s", True, ["ann"])
    assert app.timers.due() == []
    assert_sound(app)


@tool(approval=True, approval_timeout=0.7)
def pay() -> str:
    """Pay."""
    return "paid"


@pytest.mark.parametrize("is_deferred", [False, True])
@pytest.mark.parametrize("is_delegated", [False, True])
def test_a_server_lets_an_approval_expire_and_the_run_go_on(home, is_deferred, is_delegated):
    def reply(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else "Hi." if last.text == "Hello" else call("pay")

    with Legate(api_token=TOKEN) as app:
        payer = Agent("payer", model=FunctionModel(reply), tools=[pay], app=app)
        agent = boss_of(app, payer) if is_delegated else payer
        with served(create_app(app)):
            assert agent.ask("Go", session_id="s").pending
            assert not is_deferred or agent.ask("Hello", session_id="s").answer == "Hi."
            assert eventually(lambda: "no one approved" in app.sessions.messages("s")[-1].text)
            assert eventually(lambda: statuses(app)[-1] == "success")
        assert (app.pending.list(), app.timers.due()) == ([], [])
        assert_sound(app)


def test_a_crash_after_the_waking_strands_nothing(app):
    agent = reminder(app)
    agent.ask("Go", session_id="s")
    assert eventually(app.timers.due)
    stream, now = open_session(app._ctx.log, "s"), datetime.now(UTC)
    run_blocking(app._ctx.execute(stream, lambda session: decisions.expire(session, now)))
    assert [each.fired for each in app.timers.due()] == [True]
    assert [each.answer for each in app.timers.wake()] == ["Done."]


def test_a_fork_does_not_wake(app):
    agent = reminder(app, 0.3)
    agent.ask("Go", session_id="s")
    app.sessions.fork("s", app.sessions.get("s").events, new_id="copy")
    assert [each.session_id for each in wake(app)] == ["s"]
    assert sent() == ["ann"]


@pytest.mark.parametrize("is_deferred", [False, True])
def test_a_restored_sleep_repeats_no_write(home, tmp_path, is_deferred):
    with Legate() as app:
        agent = reminder(app, 0.8)
        agent.ask("Go", session_id="s")
        assert not is_deferred or agent.ask("Hello", session_id="s").success
        app.db.backup(tmp_path / "backup")
        wake(app)
    with Legate() as app:
        app.db.restore(tmp_path / "backup", reason="a test")
    with Legate() as app:
        app.register(reminder(app))
        app.timers.wake()
        kinds = [each.kind for each in app.pending.list()]
    assert (sent(), kinds) == (["ann"], ["unknown_outcome" if is_deferred else "restored"])


def test_a_run_without_its_code_holds_up_no_other(home, caplog):
    run_python("""
        from legate import Legate
        from tests.application.timers.kit import reminder
        reminder(Legate(), 0.1, "elsewhere").ask("Go", session_id="stuck")
    """)
    with Legate(api_token=TOKEN) as app:
        agent = reminder(app)
        with served(create_app(app)) as client:
            result = ok(client.post("/api/v1/agents/a/runs", json={"input": "Go", "wait": True}))
            assert (result["status"], bool(result["wakes_at"])) == ("suspended", True)
            assert eventually(lambda: statuses(app, result["session_id"]) == ["success"])
        assert caplog.text.count("the run is not resumed") <= 2
        assert [each.name for each in app.timers.due()] == ["stuck"]
        assert any("1 due" in each.detail for each in app.diagnose())
        del agent


PROGRAM = """
    import sys
    from legate import Agent, tool
    from legate.testing import FunctionModel, call

    def agent_for(user):
        @tool
        def note() -> None:
            "Note."
            print("noted for", user)

        def reply(request):
            last = request.messages[-1]
            if last.role == "user":
                return "Hi." if last.text == "Hello" else call("sleep", seconds=0.1)
            return call("note") if "slept_until" in last.text else "Done."

        return Agent("a", model=FunctionModel(reply), tools=["sleep", note])

    user = sys.argv[1]
    agent = {}
    agent.ask(sys.argv[2], user_id=user)
"""


def test_the_next_program_catches_up_but_not_with_another_users_closure(app):
    program = PROGRAM.format("agent_for(user)")
    run_python(program, "ann", "Go")
    time.sleep(1.2)
    assert run_python(program, "bob", "Hello") == ""
    assert [each.fired for each in app.timers.due()] == [True]


def test_the_next_program_catches_up(home, monkeypatch):
    program = """
        import sys
        from tests.application.timers.kit import reminder
        agent = reminder(None, 0.1)
        agent.ask(sys.argv[1])
    """
    run_python(program, "Go")
    time.sleep(1.2)
    with monkeypatch.context() as patch:
        patch.setenv("LEGATE_CATCH_UP", "false")
        run_python(program, "Hello")
    assert sent() == []
    run_python(program, "Hello")
    assert sent() == ["ann"]


# Its exit waits for what it has begun to wake.
CATCHES_UP = """
    from legate import Agent, Legate
    from legate.testing import ScriptedModel
    from tests.application.timers.kit import reminder
    def ask_another():
        Agent("other", model=ScriptedModel(["Hi."])).ask("Hello")
    {}
"""


def overdue(app):
    assert eventually(app.timers.due)
    time.sleep(1)


def test_a_program_catches_up_only_with_the_agents_that_it_has_or_asks(app):
    nap = Agent("nap", type="tool", tools=["sleep"], arguments={"seconds": 0.1}, app=app)
    nap.ask("Go", session_id="s")
    overdue(app)
    run_python(CATCHES_UP.format("ask_another()"))
    assert [each.fired for each in app.timers.due()] == [False]
    run_python(CATCHES_UP.format("Legate().agents.get('nap').ask('Go')"))
    assert statuses(app) == ["success"]


def test_an_async_programs_factory_is_never_called_on_another_loop(app):
    nap = Agent("nap", type="tool", tools=["sleep"], arguments={"seconds": 0.1}, app=app)
    nap.ask("Go", session_id="s")
    overdue(app)
    run_python("""
        import asyncio
        from legate import Agent

        async def pool(context):
            yield asyncio.get_running_loop()

        nap = Agent("nap", type="tool", tools=["sleep"], arguments={"seconds": 99}, deps=pool)
        asyncio.run(nap.ask_async("Go"))
    """)
    assert [each.fired for each in app.timers.due()] == [False]


def test_catching_up_gives_no_real_run_an_override(app):
    agent = reminder(app, 0.1)
    agent.ask("Go", session_id="s")
    overdue(app)
    fake = "agent.override(model=ScriptedModel(['Fake.']))"
    # It is never left, so it covers all of the catching up.
    steps = f"agent = reminder(None); (fake := {fake}).__enter__(); ask_another()"
    run_python(CATCHES_UP.format(steps))
    app.timers.wake()
    assert (app.sessions.messages("s")[-1].text, sent()) == ("Done.", ["ann"])


@pytest.mark.parametrize(
    "later", [call("note", text="later"), call("agent_transfer_to_aide", task="Go")]
)
def test_a_call_that_follows_a_sleep_in_one_reply_is_not_made_early(app, later):
    noted = []

    def note(text: str) -> str:
        noted.append(text)
        return "noted"

    aide = Agent(
        "aide", model=ScriptedModel([call("note", text="later"), "Noted."]), tools=[note], app=app
    )
    replies = [[call("note", text="now"), call("sleep", seconds=0.2), later], later, "Done."]
    agent, model = scripted(app, replies, tools=["sleep", note], can_delegate_to=[aide])
    assert (agent.ask("Go", session_id="s").is_asleep, noted) == (True, ["now"])
    assert ([each.answer for each in wake(app)], noted) == (["Done."], ["now", "later"])
    assert "make it again when the sleep is over" in model.requests[1].messages[-1].text
    assert_sound(app)


@pytest.mark.parametrize("is_deferred", [False, True])
def test_a_sleep_that_joins_another_is_told_its_own_end(app, is_deferred):
    nap = call("sleep", seconds=3600)
    replies = [nap, nap, *["Hi."] * is_deferred, "Tea."]
    agent, model = scripted(app, replies, tools=["sleep"])
    first = agent.ask("Tea in an hour", session_id="s").wakes_at
    assert agent.ask("Eggs in an hour", session_id="s").wakes_at == first
    if is_deferred:
        agent.ask("Hello", session_id="s")
    stream = open_session(app._ctx.log, "s")
    run_blocking(app._ctx.execute(stream, lambda session: decisions.expire(session, first)))
    assert agent.resume("s").answer == "Tea."
    (until,) = [each["until"] for each in data(app, "tool.joined") if each.get("until")]
    assert datetime.fromisoformat(until) > first
    assert f"would have ended at {until[:19]}Z" in model.requests[-1].messages[-1].text
    assert_sound(app)
