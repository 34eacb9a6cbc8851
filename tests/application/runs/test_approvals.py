import asyncio
import getpass
import shutil
import sys
import time
from datetime import date

import pytest

from legate import (
    Agent,
    ConfigurationError,
    ConflictError,
    Legate,
    NotFoundError,
    Tool,
    ToolContext,
    tool,
)
from legate.runtime.context.compaction import Past
from legate.runtime.context.encoding import Shown
from legate.store.log import Log
from legate.testing import ScriptedModel, call
from tests.kit import add, assert_sound, data, run_python, said, scripted, send, sent, types
from tests.servers import base
from tests.servers.openai import OpenAIServer


def gated(**options):
    return tool(name="send", **{"approval": True} | options)(send.run)


@pytest.mark.parametrize("strategy", ["plan", "react"])
def test_a_gated_call_waits_and_runs_once_approved(app, strategy):
    agent, _ = scripted(app, [call("send", to="ada"), "Sent."], tools=[gated()], strategy=strategy)
    waiting = agent.ask("go", session_id="s")
    (request,) = waiting.pending
    assert (waiting.status, waiting.success, sent()) == ("suspended", False, [])
    assert (request.kind, request.tool, request.arguments) == ("approval", "send", {"to": "ada"})
    assert app.pending.list() == waiting.pending
    assert app.sessions.get("s").status == "suspended"
    assert_sound(app)

    before = app.sessions.events("s")
    assert agent.resume("s") == waiting
    assert app.sessions.events("s") == before

    done = app.pending.approve(request.id[:8], reason="She asked for it")
    assert (done.answer, done.run_id, sent()) == ("Sent.", waiting.run_id, ["ada"])
    assert agent.resume("s") == done
    (decision,) = app.audit.log(action="pending.decided")
    assert decision.actor == getpass.getuser()
    assert decision.detail == f"{request.id}: approved, She asked for it"
    assert app.pending.list() == []
    assert_sound(app)


def test_a_denial_reaches_the_model_and_no_second_decision_counts(app):
    agent, model = scripted(app, [call("send", to="ada"), "Not sent."], tools=[gated()])
    (request,) = agent.ask("go").pending
    assert app.pending.deny(request.id, reason="wrong person").answer == "Not sent."
    assert said(model.requests[1])[-1] == ("tool", "Error: a person denied this call: wrong person")
    before = app.sessions.events("last")
    with pytest.raises(ConflictError, match="already denied"):
        app.pending.approve(request.id)
    assert (sent(), app.sessions.events("last")) == ([], before)


def test_a_decision_must_fit_its_request(app):
    (request,) = scripted(app, [call("send", to="ada")], tools=[gated()])[0].ask("go").pending
    with pytest.raises(ConflictError, match="approve or deny it"):
        app.pending.retry(request.id)
    with pytest.raises(ConfigurationError, match="either a result or an error"):
        app.pending.resolve(request.id)
    with pytest.raises(NotFoundError, match="unknown request 'zz'"):
        app.pending.approve("zz")
    assert app.pending.list() == [request]


def pay(to: str, amount: int = 500) -> str:
    return send(to)


@pytest.mark.parametrize(
    "rule", [lambda amount: amount > 100, lambda arguments: arguments["amount"] > 100]
)
@pytest.mark.parametrize(
    ("arguments", "waits"), [({"amount": 5}, False), ({"amount": "500"}, True), ({}, True)]
)
def test_a_rule_sees_the_arguments_as_the_tool_would(app, rule, arguments, waits):
    replies = [call("pay", to="ada", **arguments), "ok"]
    result = scripted(app, replies, tools=[tool(approval=rule)(pay)])[0].ask("go")
    assert (result.status == "suspended", sent() == []) == (waits, waits)
    assert_sound(app)


def test_a_rule_that_fails_asks_for_approval(app):
    schema = {"type": "object", "properties": {"to": {"type": "string"}}}
    broken = Tool.from_schema("t", "", schema, print, approval=lambda a: a["amount"] > 100)
    (request,) = scripted(app, [call("t", to="ada")], tools=[broken])[0].ask("go").pending
    assert request.why == "the approval rule of t failed: KeyError: 'amount'"


def test_no_one_is_asked_to_approve_invalid_arguments(app):
    assert scripted(app, [call("send"), "Oops."], tools=[gated()])[0].ask("go").answer == "Oops."
    assert "pending.opened" not in types(app)


def test_an_approval_is_for_one_call_only(app):
    agent, _ = scripted(app, [call("send", to="ada"), call("send", to="ada")], tools=[gated()])
    (first,) = agent.ask("go").pending
    (second,) = app.pending.approve(first.id).pending
    assert (first.id != second.id, sent()) == (True, ["ada"])


def test_an_expired_approval_cannot_be_given(app):
    tools = [gated(approval_timeout=0.001)]
    agent, model = scripted(app, [call("send", to="ada"), "Too late."], tools=tools)
    (request,) = agent.ask("go").pending
    time.sleep(0.002)
    with pytest.raises(ConflictError, match="expired at"):
        app.pending.approve(request.id)
    assert agent.resume("last").answer == "Too late."
    assert said(model.requests[1])[-1][1] == "Error: no one approved this call in time"
    assert (sent(), app.pending.list()) == ([], [])
    assert_sound(app)


async def test_a_waiting_call_parks_while_its_sibling_goes_on_and_can_be_decided_meanwhile(app):
    release = asyncio.Event()
    slow = tool(name="slow", effect="read")(lambda: release.wait())
    replies = [[call("send", to="ada"), call("slow")], "Both done."]
    agent, _ = scripted(app, replies, tools=[gated(), slow])
    asking = asyncio.create_task(agent.ask_async("go", session_id="s"))
    while not (waiting := app.pending.list()):
        await asyncio.sleep(0.01)
    deciding = asyncio.create_task(asyncio.to_thread(app.pending.approve, waiting[0].id))
    while app.pending.list():
        await asyncio.sleep(0.01)
    release.set()
    assert [result.answer for result in await asyncio.gather(asking, deciding)] == [
        "Both done."
    ] * 2
    assert sent() == ["ada"]
    assert "run.suspended" not in types(app)
    assert_sound(app)


def test_a_question_suspends_until_it_is_answered(app):
    replies = [call("ask_user", question="Which size?"), "Large it is."]
    agent, model = scripted(app, replies, tools=["ask_user"])
    (request,) = agent.ask("A coffee").pending
    assert (request.kind, request.arguments) == ("question", {"question": "Which size?"})
    assert app.pending.resolve(request.id, result="large").answer == "Large it is."
    assert said(model.requests[1])[-1] == ("tool", "large")
    assert_sound(app)


def test_a_cancel_closes_what_waits(app):
    agent, model = scripted(app, [call("send", to="ada"), "As you wish."], tools=[gated()])
    (request,) = agent.ask("go", session_id="s").pending
    assert app.sessions.cancel("s").status == "cancelled"
    assert agent.ask("Never mind", session_id="s").answer == "As you wish."
    assert said(model.requests[1])[2][1].endswith("before this call")
    with pytest.raises(ConflictError, match="ended with its run"):
        app.pending.approve(request.id)
    with pytest.raises(ConflictError, match="no unfinished run"):
        app.sessions.cancel("s")
    assert [run.status for run in app.sessions.runs("s")] == ["cancelled", "success"]
    assert sent() == []
    assert_sound(app)


def test_a_process_without_the_tool_records_the_decision_and_says_how_to_go_on(app, serve):
    server = serve(OpenAIServer([base.call("send", to="ada"), "Sent."]))
    agent = Agent("mail", model=server.model, tools=[gated()], planning_strategy="react")
    (request,) = agent.ask("go", session_id="s").pending
    said_there = run_python(
        "import legate; print(legate.Legate().pending.approve(sys.argv[1]).error_message)",
        request.id,
    )
    assert "the decision is recorded, but the run needs its tool send" in said_there
    assert "call `agent.resume(session_id)` in " in said_there
    assert (app.sessions.get("s").status, sent()) == ("suspended", [])
    assert (agent.resume("s").answer, sent()) == ("Sent.", ["ada"])
    assert_sound(app)


def test_a_denial_needs_no_tool(app, serve):
    server = serve(OpenAIServer([base.call("send", to="ada"), "Not sent."]))
    agent = Agent("mail", model=server.model, tools=[gated()], planning_strategy="react")
    (request,) = agent.ask("go").pending
    code = "import legate; print(legate.Legate().pending.deny(sys.argv[1]).answer)"
    assert run_python(code, request.id) == "Not sent.\n"


def test_a_resume_uses_the_recorded_definition_and_refuses_other_tools(app):
    first, _ = scripted(app, [call("send", to="ada")], tools=[gated()], instruction="Old.")
    (request,) = first.ask("go", session_id="s").pending
    del first
    run_python("import legate; legate.Legate().pending.approve(sys.argv[1])", request.id)
    for tools, message in [
        ([add], "needs its tool send, and this agent does not have it"),
        (
            [tool(name="send")(lambda address: 1)],
            "arguments no longer fit",
        ),
    ]:
        with pytest.raises(ConfigurationError, match=message):
            scripted(app, ["no"], tools=tools)[0].resume("s")
        assert [message in each.why for each in app.pending.list()] == [True]
    agent, model = scripted(app, ["Sent."], tools=[gated(), add], instruction="New.")
    assert agent.resume("s").answer == "Sent."
    assert (model.requests[0].system, len(model.requests[0].tools)) == ("Old.", 1)


def test_a_newer_agent_of_the_same_name_does_not_take_a_run_over(app):
    ours, _ = scripted(app, [call("send", to="ada"), "Sent."], tools=[gated()])
    (request,) = ours.ask("go").pending
    theirs, _ = scripted(app, [], tools=[gated()])
    assert (app.pending.approve(request.id).answer, theirs.running) == ("Sent.", False)


def test_a_stopped_agent_is_not_resumed(app):
    agent, _ = scripted(app, [call("send", to="ada"), "Sent."], tools=[gated()])
    (request,) = agent.ask("go").pending
    app.agents.stop("a")
    assert "agent 'a' is stopped" in app.pending.approve(request.id).error_message
    assert sent() == []


def test_a_typed_answer_survives_a_wait(app):
    replies = [call("send", to="ada"), '["2030-01-02"]']
    agent, _ = scripted(app, replies, tools=[gated()], output_type=list[date])
    done = app.pending.approve(agent.ask("go").pending[0].id)
    assert done.answer == agent.resume("last").answer == [date(2030, 1, 2)]


def test_a_persons_state_applies_from_the_next_run(app):
    @tool(approval=True)
    def peek(context: ToolContext):
        return dict(context.state)

    agent, _ = scripted(app, [call("peek"), "ok"] * 2, tools=[peek])
    (request,) = agent.ask("go", session_id="s", state={"n": 1}).pending
    assert app.sessions.set_state("s", {"n": 2}) == {"n": 2}
    app.pending.approve(request.id)
    app.pending.approve(agent.ask("go", session_id="s").pending[0].id)
    assert [finished["result"] for finished in data(app, "tool.finished")] == [{"n": 1}, {"n": 2}]
    assert Legate().sessions.state("s") == {"n": 2}
    assert_sound(app)


@pytest.mark.parametrize("strategy", ["plan", "react"])
@pytest.mark.parametrize(
    ("safety", "reason"),
    [
        ("read-only", "this agent is read-only, and send is not"),
        ({"deny": ["se*"]}, "this agent is not allowed to use send"),
        ({"allow": ["add"]}, "this agent is not allowed to use send"),
        ({"allow": ["*"], "deny": ["send"]}, "this agent is not allowed to use send"),
    ],
)
def test_each_profile_refuses_its_tool(app, strategy, safety, reason):
    replies = [call("send", to="ada"), call("add", a=1, b=2), "3"]
    agent, model = scripted(app, replies, strategy=strategy, safety=safety)
    assert agent.ask("go").answer == "3"
    assert reason in model.requests[1].messages[-1].text
    assert (sent(), data(app, "tool.finished")[-1]["result"]) == ([], 3)
    assert_sound(app)


def test_a_profile_can_gate_every_write(app):
    replies = [call("add", a=1, b=2), call("send", to="ada")]
    (request,) = (
        scripted(app, replies, safety="approve_writes", approval_timeout=60)[0].ask("go").pending
    )
    assert (request.tool, sent(), request.expires_at is not None) == ("send", [], True)


@pytest.mark.parametrize(
    ("safety", "message"),
    [({"deny": ["sned"]}, "unknown tool 'sned'; did you mean 'send'"), ("safe", "give read_only")],
)
def test_a_misspelt_profile_is_refused(safety, message):
    with pytest.raises(ConfigurationError, match=message):
        Agent("a", tools=[send], model=ScriptedModel([]), safety=safety)


async def test_a_decision_can_leave_the_run_to_the_callers_own_loop(app):
    agent, _ = scripted(app, [call("send", to="ada"), "Sent."], tools=[gated()])
    (request,) = (await agent.ask_async("go")).pending
    decided = app.pending.approve(request.id, resume=False)
    assert (decided.status, decided.pending, sent()) == ("suspended", [], [])
    assert (await agent.resume_async("last")).answer == "Sent."


def test_a_listener_can_decide_for_its_own_run(app):
    def approve(event):
        if event.type == "pending.opened":
            app.pending.approve(event.data["id"])

    agent, _ = scripted(app, [call("send", to="ada"), "Sent."], tools=[gated()])
    assert agent.ask("go", on_event=approve).answer == "Sent."
    assert_sound(app)


@pytest.mark.sqlite
def test_a_store_left_with_a_waiting_run_opens_elsewhere_and_goes_on(home, tmp_path):
    run_python("""
        from tests.application.runs.test_approvals import call, gated, scripted
        scripted(None, ["Hello."])[0].ask("Hi", session_id="old")
        scripted(None, [call("send", to="ada")], tools=[gated()])[0].ask("go", session_id="s")
    """)
    (tmp_path / "kept").mkdir()
    for name in ("legate.db", "master.key"):
        shutil.copy(home / name, tmp_path / "kept")
    with Legate(home=tmp_path / "kept") as app:
        agent, _ = scripted(app, ["Sent."], tools=[gated()])
        assert app.pending.approve(app.pending.list()[0].id).answer == "Sent."
        assert (agent.resume("old").answer, sent()) == ("Hello.", ["ada"])
        assert_sound(app)


def test_a_run_that_does_not_replay_is_not_resumed_and_blocks_nothing(app, monkeypatch):
    agent, _ = scripted(app, ["Hi.", call("send", to="ada"), "Fine."], tools=[gated()])
    agent.ask("Hello", session_id="s")
    (request,) = agent.ask("go", session_id="s").pending
    monkeypatch.setattr(Past, "before", lambda _, others: Shown(range(0), others))
    assert "does not replay" in app.pending.approve(request.id).error_message
    assert (agent.ask("again", session_id="s").answer, sent()) == ("Fine.", [])


def test_a_time_out_cuts_a_rule_short(app):
    gated = tool(approval=lambda to: asyncio.sleep(600))(send.run)
    agent, _ = scripted(app, [call("send", to="ada")], tools=[gated], timeout=0.5)
    assert agent.ask("go").error_message == "the run ran out of time"
    assert sent() == []
    assert_sound(app)


def test_a_rule_or_a_listener_that_exits_ends_neither_the_run_nor_the_process(app):
    gated = tool(approval=lambda to: sys.exit(1))(send.run)
    agent, _ = scripted(app, [call("send", to="ada")], tools=[gated])
    (request,) = agent.ask("go", on_event=lambda event: sys.exit(1)).pending
    assert "SystemExit" in request.why


@pytest.mark.parametrize("command", ["cancel", "approve"])
def test_nothing_follows_a_tombstone(app, monkeypatch, command):
    agent, _ = scripted(app, [call("send", to="ada")], safety="approve_writes")
    (request,) = agent.ask("go", session_id="s").pending
    read = Log.open

    def erase_first(log, name, after=0, page=500):
        if name.kind == "session" and page > 1:  # Not a look at its first event alone.
            monkeypatch.setattr(Log, "open", read)
            run_python("import legate; legate.Legate().sessions.delete('s')")
        return read(log, name, after, page)

    app.pending.list()
    monkeypatch.setattr(Log, "open", erase_first)
    with pytest.raises(NotFoundError, match="has been erased"):
        app.sessions.cancel("s") if command == "cancel" else app.pending.approve(request.id)
    assert app.audit.verify().problems == []
