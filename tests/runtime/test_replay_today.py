"""Replays against today's limits, approval rules and callbacks."""

from pathlib import Path

import pytest

from legate import Agent, Reply, tool
from legate.testing import ScriptedModel, assert_replays, call

pytestmark = pytest.mark.slow


def shop(app, approval=False, replies=None, **options):
    @tool(approval=approval)
    def refund(amount: int) -> str:
        """Refund an amount."""
        with Path("paid").open("a") as file:
            file.write("x")
        return "refunded " * 50

    model = ScriptedModel(replies or [call("refund", amount=80), "Done.", "Done."])
    return Agent("shop", tools=[refund], model=model, app=app, **options)


def cause(app, then, now, rules=False, team=lambda app, agent: agent):
    """Record a session with some options, and replay it with those and then with others."""
    agent = team(app, shop(app, **then))
    for pending in agent.ask("Refund me", session_id="s").pending:
        app.pending.approve(pending.id)
    before = app._ctx.log.position(), Path("paid").exists() and Path("paid").read_text()
    same = app.sessions.replay("s", current=True, rules=rules)
    assert (same.divergences, same.unchecked) == ([], [])
    agent = team(app, shop(app, **now))
    found = app.sessions.replay("s", current=True, rules=rules).divergences
    assert before == (app._ctx.log.position(), Path("paid").exists() and Path("paid").read_text())
    return found[0].cause if found else None


def in_workflow(app, agent):
    return Agent("flow", type="sequential", sub_agents=[agent], app=app)


def budget(**limits):
    return {"budget": limits}


PLAN = {"planning_strategy": "plan"}
CUT = "max_result_chars: the model would see another part of refund's result"
NEEDS, NO_LONGER = "approval: refund now needs it", "approval: refund no longer needs it"


@pytest.mark.parametrize("team", [lambda app, agent: agent, in_workflow], ids=["alone", "team"])
@pytest.mark.parametrize(
    ("then", "now", "expected"),
    [
        ({}, {"safety": "read_only"}, "safety: refund is now refused"),
        ({"safety": {"deny": ["refund"]}}, {}, "safety: refund is no longer refused"),
        (PLAN | {"safety": "read_only"}, PLAN, "safety: refund is no longer refused"),
        ({}, {"safety": {"allow": ["refund"]}}, None),
        ({}, {"safety": "approve_writes"}, NEEDS),
        ({"safety": "approve_writes"}, {}, NO_LONGER),
        ({"approval": True}, {"safety": "approve_writes"}, None),
        ({}, {"max_result_chars": 100}, CUT),
        ({"max_result_chars": 100}, {}, CUT),
        ({}, {"max_result_chars": 1000}, None),
        ({}, budget(run_steps=1), "budget: run_steps would now stop the run"),
        ({}, budget(run_tokens=20), "budget: run_tokens would now stop the run"),
        ({}, budget(day_steps=1), "budget: day_steps would now stop the run"),
        ({}, budget(run_steps=2, run_tokens=5000), None),
        (budget(run_steps=1), {}, "budget: run_steps, which stopped the run, has changed"),
        ({}, {"approval": True}, None),
    ],
)
def test_todays_limits_are_checked_by_default(app, then, now, expected, team):
    assert cause(app, then, now, team=team) == expected


def test_a_sessions_budget_counts_its_earlier_runs(app):
    agent = shop(app, replies=["Hi."] * 3)
    for _ in range(3):
        agent.ask("Hi", session_id="s")
    for steps in (2, 3):
        agent = shop(app, **budget(session_steps=steps))
        assert app.sessions.replay(current=True).ok == (steps == 3)


def test_a_delegated_task_is_held_to_its_callers_profile_and_its_own_rules(app):
    def boss(approval=False, **options):
        model = ScriptedModel(
            [call("delegate_task", target_agent_name="shop", task="Refund"), "Done."]
        )
        return Agent(
            "boss",
            model=model,
            tools=["delegate_task"],
            can_delegate_to=[shop(app, approval)],
            app=app,
            **options,
        )

    def causes():
        return [each.cause for each in app.sessions.replay(rules=True).divergences]

    (agent := boss()).ask("Refund me")
    assert (Path("paid").read_text(), causes()) == ("x", [])
    agent = boss(safety={"deny": ["refund"]})
    assert causes() == ["safety: refund is now refused"]
    agent = boss(safety={"deny": ["delegate_task"]})
    assert causes() == ["safety: delegate_task is now refused"]
    agent = boss(approval=True)
    assert (agent.name, causes()) == ("boss", [NEEDS])


def test_a_jobs_callback_runs_in_the_jobs_session(app):
    @tool(background=True, effect="read")
    def report() -> str:
        """Make a report."""
        return "secret plans"

    def reporter(screen):
        model = ScriptedModel([call("report"), "Started."])
        return Agent("a", model=model, tools=[report], after_tool_callback=screen, app=app)

    (agent := reporter(lambda t, a, c, result: None)).ask("Report")
    app.jobs.wait()
    assert app.sessions.replay(rules=True).identical == 2
    agent = reporter(lambda t, a, c, result: "withheld")
    [found] = app.sessions.replay(rules=True).divergences
    assert (agent.name, found.cause) == ("a", "after_tool_callback: it now rewrites")


def test_a_call_that_waited_through_another_message_and_its_fork_replay(app):
    agent = shop(app, before_tool_callback=lambda t, a, c: None, **over(50))
    [pending] = agent.ask("Refund me", session_id="s").pending
    agent.ask("Well?", session_id="s")
    assert app.pending.approve(pending.id).success
    at = next(each.seq for each in app.sessions.events("s") if each.type == "tool.requested")
    app.sessions.fork("s", at)
    replay = app.sessions.replay(rules=True)
    assert (replay.divergences, replay.identical) == ([], 2)


def over(limit):
    return {"approval": lambda amount: amount > limit}


HOOKS = {
    "before_agent": (lambda context: None, lambda context: "No.", "blocks"),
    "before_model": (lambda request, context: None, lambda r, c: Reply(text="No."), "blocks"),
    "after_model": (lambda reply, context: None, lambda reply, context: "Other.", "rewrites"),
    "before_tool": (lambda t, a, c: None, lambda t, a, c: "No.", "blocks"),
    "after_tool": (lambda t, a, c, result: None, lambda t, a, c, result: "Other.", "rewrites"),
    "after_agent": (lambda context, answer: None, lambda context, answer: "Other.", "rewrites"),
}


@pytest.mark.parametrize(
    ("then", "now", "expected"),
    [
        (over(100), over(50), NEEDS),
        (over(50), over(100), NO_LONGER),
        (over(50), over(60), None),
        ({}, {"approval": True}, NEEDS),
        ({"safety": "approve_writes"}, over(50), None),
    ],
)
def test_todays_approval_rules_run_on_request(app, then, now, expected):
    assert cause(app, then, now, rules=True) == expected


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("change", ["stricter", "laxer", "new", "new and harmless"])
@pytest.mark.parametrize("team", [lambda app, agent: agent, in_workflow], ids=["alone", "team"])
def test_todays_callbacks_run_on_request(app, hook, change, team):
    passes, acts, verb = HOOKS[hook]
    name = f"{hook}_callback"
    then, now, expected = {
        "stricter": (passes, acts, f"{name}: it now {verb}"),
        "laxer": (acts, passes, f"{name}: it now passes"),
        "new": (None, acts, f"{name}: it now {verb}"),
        "new and harmless": (None, passes, None),
    }[change]
    assert cause(app, {name: then}, {name: now}, rules=True, team=team) == expected


@pytest.mark.parametrize("needs", ["another agent", "state", "credentials"])
def test_a_callback_that_needs_more_than_a_replay_has_is_reported(app, needs):
    agent = shop(app)
    agent.ask("Refund me", session_id="s")
    judge = Agent("judge", model=(model := ScriptedModel("No.")), app=app)
    screen = {
        "another agent": lambda context: judge.ask(context.input).answer,
        "state": lambda context: context.state.get("app:closed"),
        "credentials": lambda context: context.secret("key"),
    }[needs]
    agent, position = shop(app, before_agent_callback=screen), app._ctx.log.position()
    replay = app.sessions.replay(rules=True)
    assert replay.ok
    assert needs in replay.unchecked[0]
    assert (model.requests, app._ctx.log.position()) == ([], position)


def test_a_recording_of_a_waiting_call_fails_once_the_rule_lets_it_through(app):
    shop(app, **over(50)).ask("Refund me", session_id="s")
    Path("s.json").write_text(app.sessions.export("s"))
    assert_replays("s.json", shop(None, **over(100)))
    with pytest.raises(AssertionError, match=r'(?s)no longer needs it.*"amount": ?80'):
        assert_replays("s.json", shop(None, **over(100)), rules=True)


def test_a_rule_gets_only_the_dependencies_of_an_override(app):
    opened = []

    def limit(context):
        opened.append(context.user_id)
        return 100

    agent = shop(app, lambda amount, context: amount > context.deps, deps=limit)
    assert agent.ask("Refund me", session_id="s", user_id="ann").success
    replay = app.sessions.replay("s", rules=True)
    assert (replay.ok, replay.unchecked) == (
        True,
        ["the approval rule of refund uses `context.deps`"],
    )

    def lower(context):
        yield 50
        opened.append("closed")

    with agent.override(deps=lower):
        assert app.sessions.replay("s", rules=True).divergences[0].cause == NEEDS
    assert opened == ["ann", "closed"]
