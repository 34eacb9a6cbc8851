import pytest

from legate import Agent, ConfigurationError, ConflictError, Legate, ModelError, Reply, Usage
from legate.testing import ScriptedModel, call
from tests.kit import assert_sound, data, said, send, sent
from tests.runtime.teams.kit import calling, results_in, says

WAYS = ["transfer", "calling session", "own session"]


def boss(app, helper, way, name="boss", **options):
    target = helper if isinstance(helper, str) else helper.name
    if way == "transfer":
        reply, tools = calling(f"agent_transfer_to_{target}", task="Do it."), []
    else:
        here = way == "calling session"
        reply = calling(
            "delegate_task", target_agent_name=target, task="Do it.", use_calling_session=here
        )
        tools = ["delegate_task"]
    return says(name, reply, tools=tools, can_delegate_to=[helper], app=app, **options)


def sender(**options):
    return says("helper", calling("send", to="ada"), tools=[send], **options)


def linked(app):
    (row,) = [row for row in app.sessions.list() if row.parent]
    return row


@pytest.mark.parametrize("way", WAYS)
def test_a_delegate_s_answer_is_the_result_of_the_call(app, way):
    helper = says("helper", description="Knows things.", output_key="found")
    agent = boss(app, helper, way)
    assert agent.ask("first", session_id="s").answer == "helper done"
    agent.ask("second", session_id="s")
    assert "Knows things." in agent.requests[0].tools[0].description
    own = way == "own session"
    assert (said(helper.requests[-1]) == [("user", "Do it.")]) == own
    assert app.sessions.state("last") == ({} if own else {"found": "helper done"})
    assert [row.parent for row in app.sessions.list()] == ["s", "s"] * own + [None]
    assert [row.agent for row in app.usage(["agent"])] == ["boss", "helper"]
    assert_sound(app)
    assert app.sessions.replay(current=True).divergences == []


def test_a_plan_can_hand_on_a_step_s_result(app):
    helper = says("helper")
    plan = [call("echo", message="the facts"), call("agent_transfer_to_helper", task="{{step1}}")]
    agent = Agent(
        "boss",
        model=ScriptedModel([plan, "ok"]),
        planning_strategy="plan",
        tools=["echo"],
        can_delegate_to=[helper],
        app=app,
    )
    assert agent.ask("go").answer == "ok"
    assert said(helper.requests[0]) == [("user", "the facts")]
    assert_sound(app)


@pytest.mark.parametrize("way", WAYS)
def test_a_delegate_s_failure_is_no_success(app, way):
    result = boss(app, says("helper", ModelError("down")), way).ask("go")
    assert result.answer == "Error: helper failed: testing/function failed: down"
    assert_sound(app)


def test_transfer_to_skips_the_agent_s_own_model(app):
    agent = says("boss", sub_agents=[sender()], safety="read_only", app=app)
    result = agent.transfer_to("helper", "Send it.")
    assert result.answer == "Error: this agent is read-only, and send is not"
    assert agent.requests == []
    with pytest.raises(ConfigurationError, match="unknown agent 'other'; there are: helper"):
        agent.transfer_to("other", "Send it.")
    assert_sound(app)


def test_only_listed_agents_take_a_task(app):
    other = says("other", app=app)
    other.start()
    reply = calling("delegate_task", target_agent_name="other", task="x")
    agent = says("boss", reply, tools=["delegate_task"], can_delegate_to=[says("helper")], app=app)
    assert agent.ask("go").answer == "Error: not allowed: unknown agent 'other'; there are: helper"
    assert other.requests == []


@pytest.mark.parametrize("way", WAYS)
def test_cycles_and_depth_are_refused(app, way):
    a = boss(app, boss(app, "a", way, "b"), way, "a")
    assert a.ask("go").answer == "Error: that would be a cycle: a → b → a"
    last = says("last")
    top = boss(app, boss(app, last, way, "middle"), way, "top", max_delegation_depth=1)
    assert "may not be handed on any further, after top → middle" in top.ask("go").answer
    assert last.requests == []
    assert_sound(app)


@pytest.mark.parametrize("way", WAYS)
def test_budgets_cover_delegates(app, way):
    def endless(request):
        calls = (call("echo", message=str(len(request.messages))),)
        return Reply(calls=calls, usage=Usage(input_tokens=5, output_tokens=5))

    helper = says("helper", endless, tools=["echo"])
    agent = boss(app, helper, way, budget={"session_steps": 4})
    result = agent.ask("go", session_id="s")
    assert (result.status, "session_steps is 4" in result.error_message) == ("error", True)
    assert "session_steps is 4" in agent.ask("again", session_id="s").error_message
    assert (len(agent.requests), len(helper.requests)) == (1, 3)
    assert_sound(app)


@pytest.mark.parametrize("way", WAYS)
def test_an_approval_two_delegates_down_suspends_and_resumes_the_whole_run(app, way):
    agent = boss(app, boss(app, sender(), way, "middle"), way, safety="approve_writes")
    result = agent.ask("go", session_id="s")
    (request,) = result.pending
    assert (result.status, request.tool, sent()) == ("suspended", "send", [])
    assert app.pending.list(session_id="s") == [request]
    events = app.sessions.get("s").events
    assert agent.resume("s").pending == [request]
    assert app.sessions.get("s").events == events
    result = app.pending.approve(request.id)
    assert (result.session_id, result.answer, sent()) == ("s", "sent to ada", ["ada"])
    assert_sound(app)


def test_cancelling_a_waiting_run_ends_its_linked_session(app):
    agent = boss(app, sender(safety="approve_writes"), "own session")
    (request,) = agent.ask("go", session_id="s").pending
    app.sessions.cancel("s")
    assert app.sessions.get(request.session_id).status == "cancelled"
    with pytest.raises(ConflictError, match="ended with its run"):
        app.pending.approve(request.id)
    assert sent() == []
    assert_sound(app)


def test_a_task_that_no_one_waits_for_cannot_be_approved(app, monkeypatch):
    agent = boss(app, sender(safety="approve_writes"), "own session")
    (request,) = agent.ask("go", session_id="s").pending
    with monkeypatch.context() as patch:  # As if the process had died between the two ends.
        patch.setattr("legate.domain.session.run.Run.abandoned", [])
        app.sessions.cancel("s")
    assert app.pending.list() == [request]
    with pytest.raises(ConflictError, match="ended with its run"):
        app.pending.approve(request.id)
    assert sent() == []


@pytest.mark.parametrize("way", WAYS)
def test_a_time_out_reaches_a_running_delegate(app, way):
    result = boss(app, says("helper", delay=60), way, timeout=0.3).ask("go")
    assert result.error_message == "the run ran out of time"
    assert {row.status for row in app.sessions.list()} <= {"error", "cancelled"}
    assert_sound(app)


def test_a_cancelled_task_is_an_error_to_its_caller(app):
    agent = boss(app, sender(safety="approve_writes"), "own session")
    (request,) = agent.ask("go", session_id="s").pending
    app.sessions.cancel(request.session_id)
    assert agent.resume("s").answer == "Error: helper failed: the run was cancelled"


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_no_fork_repeats_a_delegate_s_write_unasked(app, way):
    agent = boss(app, sender(), way)
    agent.ask("go", session_id="s")
    for session in app.sessions.list():
        for at in range(1, session.events + 1):
            result = app.sessions.fork(session.id, at)
            assert result.success or result.pending, (session.id, at)
    assert sent() == ["ada"]
    assert_sound(app)


@pytest.mark.parametrize("way", WAYS)
def test_a_fork_can_give_another_answer_for_a_delegate(app, way):
    agent = boss(app, says("helper"), way)
    agent.ask("go", session_id="s")
    for event in app.sessions.events("s"):
        if event.type in ("tool.requested", "tool.finished"):
            assert app.sessions.fork("s", event.seq, result="other").answer == "other"
    assert_sound(app)


def test_a_linked_session_goes_with_its_parent_and_takes_no_messages(app, home):
    agent = boss(app, says("helper", "zebra-secret"), "own session")
    agent.ask("go", session_id="s")
    child = linked(app).id
    with pytest.raises(ConflictError, match="takes no messages"):
        agent.ask("hello", session_id=child)
    with pytest.raises(ConflictError, match="is linked to 's', and goes with it"):
        app.sessions.delete(child)
    assert app.sessions.delete("s", dry_run=True).erased == ["s", child]
    assert app.sessions.delete("s").erased == ["s", child]
    assert not any(
        b"zebra" in file.read_bytes()
        for file in home.glob("legate.db*")
        if "locks" not in file.name
    )
    assert app.audit.verify().problems == []


@pytest.mark.parametrize("way", WAYS)
def test_a_new_plan_does_not_repeat_a_task_that_failed_after_a_write(app, way):
    def reply(request):
        return ModelError("down") if results_in(request) else call("send", to="ada")

    delegation = boss(app, says("helper", reply, tools=[send]), way, planning_strategy="plan")
    result = delegation.ask("go")
    assert sent() == ["ada"]
    (outcome,) = [each for each in data(app, "tool.finished") if each["tool"] != "send"]
    assert (outcome["status"], result.success) == ("unknown", False)
    assert outcome["error"].count("may be partly done") == 1
    assert_sound(app)


def test_transfer_to_passes_the_agent_s_own_guards(app):
    def closed(context):
        raise PermissionError("closed")

    guarded = says("a", sub_agents=[sender()], before_agent_callback=closed, app=app)
    denied = says("b", sub_agents=[sender()], safety={"deny": ["agent_transfer_to_*"]}, app=app)
    assert "closed" in guarded.transfer_to("helper", "go").error_message
    assert "not allowed" in denied.transfer_to("helper", "go").error_message
    assert sent() == []
    assert_sound(app)


def test_a_budget_counts_a_task_that_still_waits(app):
    for _ in range(3):
        with Legate() as other:
            limits = {"safety": "approve_writes", "budget": {"session_steps": 3}}
            result = boss(other, sender(), "own session", **limits).ask("go", session_id="s")
    assert "session_steps is 3: 3 used" in result.error_message


def test_an_answer_given_in_a_fork_holds_in_its_copies(app):
    agent = boss(app, sender(), "transfer")
    agent.ask("go", session_id="s")
    at = next(e.seq for e in app.sessions.events("s") if e.type == "tool.requested")
    app.sessions.fork("s", at, result="other", new_id="fork")
    app.sessions.import_file(app.sessions.export("fork").encode(), new_id="imported")
    at = next(e.seq for e in app.sessions.events("fork") if e.type == "tool.finished")
    assert (app.sessions.fork("fork", at, allow_writes=True).answer, sent()) == ("other", ["ada"])
    assert_sound(app)
