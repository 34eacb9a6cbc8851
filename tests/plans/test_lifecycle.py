import threading
from pathlib import Path

import pytest

from legate import Agent, ConfigurationError, ConflictError, ModelError, NotFoundError, Reply, tool
from legate.domain.change_plan.events import Operation
from legate.plans.prompts import operations_in
from legate.testing import FunctionModel, call
from tests.kit import assert_sound, send, sent
from tests.plans import worlds
from tests.plans.conftest import on
from tests.plans.kit import executed, results, topics, worker, write

FOUR = {f"Write {n}": [write(f"{n}.txt", f"{n}\n")] for n in ("one", "two", "three", "four")}


@on(worlds.Git, worlds.Directory)
@pytest.mark.slow
def test_correcting_the_second_of_four_decisions_redoes_only_the_last_three(app, world):
    look = {"~Write deux": [call("list_files"), write("deux.txt", "deux\n")]}
    agent = worker(app, FOUR | look)
    first = executed(app, None, agent=agent)
    agent.requests.clear()

    plan = app.plans.correct(first.id, 2, "Write deux", reason="it is French")
    asked = [r.messages[1].text.split("no later one: ")[1].split("\n")[0] for r in agent.requests]
    assert list(dict.fromkeys(asked)) == ["Write deux", "Write three", "Write four"]
    assert results(app, plan)[4].split() == ["calc.py", "one.txt", "test_calc.py", "old/notes.txt"]
    assert [(d.id, d.parent, d.status) for d in plan.decisions[1:]] == [
        ("1.1", "goal", "done"),
        ("2.1", "1.1", "replaced"),
        ("3.1", "2.1", "replaced"),
        ("4.1", "3.1", "replaced"),
        ("2.2", "1.1", "done"),
        ("3.2", "2.2", "done"),
        ("4.2", "3.2", "done"),
    ]
    assert [d.reason for d in plan.decisions if d.number == 2] == ["it is due", "it is French"]
    with pytest.raises(ConflictError, match="has changed since that diff"):
        app.plans.apply(plan.id, digest=first.digest)
    app.plans.apply(plan.id, digest=plan.digest)
    assert {p.stem for p in world.root.glob("*.txt")} == {"one", "deux", "three", "four"}
    assert_sound(app)


def test_a_strategy_can_be_corrected_before_anything_runs(app, world):
    agent = worker(app, world.script | {"~Skip it": []})
    plan = app.plans.strategize(app.plans.create("Mend", agent=agent.name, resources="it").id)
    assert [tool.name for tool in agent.requests[0].tools] == [
        "read_file",
        "list_files",
        "search_files",
    ]
    assert app.plans.correct(plan.id, 2, "Skip it").status == "strategized"
    assert len(agent.requests) == 1
    assert "add.md" not in app.plans.diff(app.plans.execute(plan.id).id)
    with pytest.raises(NotFoundError, match="no decision 3; it has 1 to 2"):
        app.plans.correct(plan.id, 3, "More")


def test_the_estimate_stands_beside_what_was_used(app, world):
    plan = executed(app, world.script)
    assert (plan.estimate.steps, plan.estimate.tokens) == (6, 2 * (120 + 420 + 720))
    assert plan.estimate.cost == pytest.approx(plan.estimate.tokens * 140e-6 / 120)
    assert (plan.actual.steps, plan.actual.tokens, plan.spent.steps) == (4, 480, 5)
    assert plan.spent.cost == pytest.approx(5 * 140e-6)
    assert topics(app, plan) == [
        *("created", "reconciled", "session_opened", "session_closed", "strategized", "reconciled"),
        *("session_opened", "session_closed") * 2,
        *("executed", "reconciled", "checked"),
    ]


def test_a_budget_covers_all_of_its_sessions_and_can_be_raised(app, world):
    agent = worker(app, world.script)
    plan = executed(app, None, agent=agent, budget={"steps": 4})
    assert (plan.status, plan.spent.steps) == ("executing", 4)
    assert plan.error.startswith("the plan's budget of steps, 4, does not cover the next call")
    app.plans.set_budget(plan.id, {"steps": 6})
    plan = app.plans.execute(plan.id)
    assert (plan.status, plan.error, plan.spent.steps) == ("review", None, 6)
    assert_sound(app)


def test_an_operation_that_was_cut_short_is_not_done(app, world):
    def reply(request):
        if "no later one" not in request.messages[-1].text:
            return "1. Mend it, because it is due"
        return Reply(text="Half of", truncated=True)

    plan = executed(app, None, agent=Agent("hasty", model=FunctionModel(reply), app=app))
    assert plan.status == "executing"
    assert plan.error == "the answer was cut off at the model's output limit"


def test_a_failed_operation_starts_again_from_its_checkpoint(app, world):
    script = {"Try": [write("half.txt", "x"), ModelError("the provider is down")]}
    agent = worker(app, script)
    plan = executed(app, None, agent=agent)
    assert "the provider is down" in plan.error
    with pytest.raises(
        ConflictError, match="is executing, so it cannot be applied; `legate plan ex"
    ):
        app.plans.apply(plan.id)
    script["Try"] = [write("whole.txt", "x")]
    diff = app.plans.diff(app.plans.execute(plan.id).id)
    assert ("whole.txt" in diff, "half.txt" in diff) == (True, False)


@pytest.mark.slow
def test_only_an_error_stops_apply_and_every_item_of_done_is_needed(app, world):
    checks = [{"command": "echo untidy; false", "severity": level} for level in ("warning", "info")]
    done = ["It reads well", {"text": "It adds", "check": world.check}]
    plan = executed(app, world.script, checks=[*checks, "touch litter"], done=done)
    with pytest.raises(ConflictError, match=r"unticked items: 1 \(It reads well\)"):
        app.plans.apply(plan.id)
    with pytest.raises(ConflictError, match="no item 2 to tick"):
        app.plans.apply(plan.id, ticked=[1, 2])
    plan = app.plans.apply(plan.id, ticked=[1])
    assert [check.passed for check in plan.checks] == [False, False, True, True]
    assert plan.checks[0].output == "untidy\nexit status 1"
    assert [item.met for item in plan.done] == [True, True]
    assert not (world.root / "litter").exists()
    (approval,) = (row for row in app.audit.log() if row.action == "plan.apply_begun")
    assert approval.detail == f"diff {plan.digest}, ticked 1"


def test_an_item_whose_check_fails_is_not_done(app, world):
    plan = executed(app, {"Idle": []}, done=[{"text": "It adds", "check": world.check}])
    with pytest.raises(
        ConflictError, match=r"'It adds' is not done \(AssertionError, exit status 1"
    ):
        app.plans.apply(plan.id)


def test_a_read_only_plan_has_no_tool_that_writes(app, world, home):
    worlds.Sqlite().register(app, "db")
    tries = [
        write("x", "x"),
        call("send", to="ann"),
        call("run_sql", statement="DELETE FROM items"),
    ]
    agent = worker(app, {"Look": tries}, tools=[send])
    plan = executed(app, None, "it", "db", agent=agent, read_only=True)
    offered = {tool.name for request in agent.requests for tool in request.tools}
    assert offered == {"read_file", "list_files", "search_files", "run_sql"}
    assert "readonly database" in results(app, plan)[2]
    assert (plan.status, plan.answer, sent()) == ("answered", "Did Look.", [])
    assert not (home / "sandboxes" / plan.id).exists()


def test_the_agents_own_write_waits_for_approval_and_then_the_plan_goes_on(app, world):
    agent = worker(app, {"Tell": [call("send", to="ann")], **world.script}, tools=[send])
    plan = executed(app, None, agent=agent)
    assert (plan.status, [each.tool for each in plan.pending], sent()) == (
        "executing",
        ["send"],
        [],
    )
    assert app.plans.execute(plan.id).pending == plan.pending
    with pytest.raises(ConflictError, match=f"is plan {plan.id}'s, and takes no messages"):
        agent.ask("hello", session_id=plan.sessions[-1])

    assert app.pending.approve(plan.pending[0].id).answer == "Did Document it."
    assert (app.plans.get(plan.id).status, sent()) == ("review", ["ann"])
    assert app.agents.status(agent.name).version == 1
    assert app.sessions.replay(current=True).divergences == []
    assert_sound(app)


def test_rejecting_a_plan_closes_the_request_that_it_waits_on(app, world):
    agent = worker(app, {"Tell": [call("send", to="ann")]}, tools=[send])
    app.plans.reject(executed(app, None, agent=agent).id)
    assert (app.pending.list(), sent()) == ([], [])


def test_a_team_shares_the_sandbox_and_a_delegates_write_needs_approval(app, world):
    def help_(request):
        steps = [write("helped.txt", "x"), call("send", to="bob"), "Helped."]
        return steps[sum(message.role == "tool" for message in request.messages)]

    helper = Agent("helper", model=FunctionModel(help_), tools=[send], app=app)
    script = {"Hand on": [call("delegate_task", target_agent_name="helper", task="Help")]}
    agent = worker(app, script, tools=["delegate_task"], can_delegate_to=[helper])
    plan = executed(app, None, agent=agent)
    assert (len(plan.pending), sent()) == (1, []), results(app, plan)
    app.pending.approve(plan.pending[0].id)
    assert ("helped.txt" in app.plans.diff(plan.id), sent()) == (True, ["bob"])
    assert_sound(app)


def test_a_plan_is_locked_while_a_command_works_on_it(app, world):
    began, may_end = threading.Event(), threading.Event()

    @tool(effect="read")
    def dawdle() -> bool:
        began.set()
        return may_end.wait(30)

    agent = worker(app, {"Wait": [call("dawdle")]}, tools=[dawdle])
    plan = app.plans.create("Wait", agent=agent.name, resources=["it"])
    (thread := threading.Thread(target=app.plans.execute, args=[plan.id])).start()
    began.wait(30)
    for command in (app.plans.execute, app.plans.reject):
        with pytest.raises(ConflictError, match="is locked"):
            command(plan.id)
    assert app.plans.get(plan.id).status == "executing"
    may_end.set()
    thread.join()
    assert app.plans.get(plan.id).status == "review"


def test_an_action_is_filled_in_but_its_commands_get_arguments_as_variables(app, world):
    agent, checks = worker(app, world.script), ['test "$LEGATE_ARG_WHAT" = "; false"']
    terms = {"agent": agent.name, "resources": ["it"], "checks": checks, "done": ["{{what}} works"]}
    app.actions.save("mend", "Mend {{ what }} in {{where}}", defaults={"where": "calc"}, **terms)
    with pytest.raises(ConfigurationError, match="needs a value for what"):
        app.plans.create(action="mend")
    with pytest.raises(ConfigurationError, match="unknown parameter 'wat'; did you mean 'what'"):
        app.plans.create(action="mend", arguments={"wat": "x"})
    plan = app.plans.create(action="mend", arguments={"what": "; false"}, checks=["true"])
    app.actions.remove("mend")
    assert (plan.goal, plan.done[0].text) == ("Mend ; false in calc", "; false works")
    plan = app.plans.apply(app.plans.execute(plan.id).id, ticked=[1])
    assert [check.passed for check in plan.checks] == [True, True]


def test_deleting_a_plan_erases_it_with_its_sessions(app, world, home):
    plan = executed(app, world.script, goal="Mend Ann's sums")
    with pytest.raises(ConflictError, match="cannot be deleted before it is applied or rejected"):
        app.plans.delete(plan.id)
    app.plans.delete(app.plans.apply(plan.id).id)
    assert (app.plans.list(), app.sessions.list(), app.audit.verify().problems) == ([], [], [])
    assert not any(b"Ann's" in file.read_bytes() for file in home.rglob("*") if file.is_file())
    assert world.is_mended()


def test_a_known_secret_is_masked_in_the_diff_and_in_checks(app, world):
    app.auth.create_credential("mail", "api_key", api_key="hunter2-hunter2")
    world.put("calc.py", f"{worlds.BROKEN}KEY = 'hunter2-hunter2'\n")
    plan = app.plans.apply(executed(app, world.script, checks=["cat calc.py"]).id)
    assert "hunter2" not in app.plans.diff(plan.id) + plan.checks[0].output
    assert "hunter2-hunter2" in Path(world.root, "calc.py").read_text()


def test_plans_are_listed_newest_first_by_page_and_status(app, world):
    agent = worker(app, {})
    ids = [app.plans.create(f"g{n}", agent=agent.name, resources=["it"]).id for n in range(3)]
    app.plans.reject(ids[1][:8])
    page = app.plans.list(limit=1, status="created")
    rest = app.plans.list(limit=1, status="created", cursor=page.next_cursor)
    assert ([row.id for row in page + rest], rest.next_cursor) == ([ids[2], ids[0]], None)
    assert app.plans.get("last").id == ids[2]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"goal": " "}, "a goal is text of 1 to"),
        ({"goal": None}, "either a goal, or an action"),
        ({"agent": "wroker"}, "did you mean 'worker'"),
        ({"resources": ["itt"]}, "unknown resource 'itt'"),
        ({"resources": []}, "at least one resource"),
        ({"checks": ["sql: SELECT 1"]}, "say which database: the plan has none"),
        ({"checks": [{"command": "x", "severity": "fatal"}]}, "checks.0.severity"),
        ({"budget": {"token": 5}}, "no key 'token'; a plan has steps, tokens and cost"),
        ({"check": ["x"]}, "did you mean 'checks'"),
    ],
)
def test_a_bad_plan_is_refused_by_name(app, world, terms, message):
    agent = worker(app, {})
    with pytest.raises((ConfigurationError, NotFoundError), match=message):
        app.plans.create(**{"goal": "g", "agent": agent.name, "resources": ["it"]} | terms)
    assert app.plans.list() == []


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Sure:\r\n1. Do a, because b\r\n2) Do c\r\n   - in detail", [("Do a", "b"), ("Do c", "")]),
        (
            '```json\n{"operations": [{"text": "a", "reason": "b"}, "c"]}\n```',
            [("a", "b"), ("c", "")],
        ),
        ("I would just mend it.", [("the goal", "I would just mend it.")]),
    ],
)
def test_a_strategy_is_read_in_the_forms_that_models_give(reply, expected):
    assert operations_in(reply, "the goal") == [Operation(text=t, reason=r) for t, r in expected]
