import pytest

import legate
from legate import ConfigurationError, ConflictError, NotFoundError, ReconciliationBlockedError
from tests.plans.kit import executed, topics, worker, write

NO_JUNK = {"text": "There is no junk", "check": "test ! -e junk"}
LITTER = {"Litter": [write("junk", "x")], "~Be tidy": []}


def test_a_plans_invariant_overrides_the_projects_but_not_a_fixed_global_one(app, world):
    app.invariants.add(**NO_JUNK)
    app.invariants.add(
        "Notes stay", check="test -e old/notes.txt", scope="global", non_overridable=True
    )
    agent = worker(app, LITTER)
    own = ["  there is NO  junk", {"text": "notes stay", "check": "false"}]
    plan = executed(app, None, agent=agent, invariants=own)
    assert [(d.text, d.reason) for d in plan.decisions if d.kind == "invariant"] == [
        ("Notes stay", "global scope, not overridable, over the plan one"),
        ("there is NO  junk", "plan scope, over the project one"),
    ]
    assert all("- Notes stay\n- there is NO  junk" in r.messages[1].text for r in agent.requests)
    assert app.plans.apply(plan.id).status == "applied"


def test_each_scope_overrides_the_wider_ones_and_covers_only_its_own(app, world):
    agent = worker(app, {"Idle": []})
    app.actions.save("idle", "Idle", agent=agent.name, resources=["it"])
    with legate.Legate(app_name="other") as other:
        other.invariants.add("Another project's", check="false")
    for place in ({"scope": "global"}, {}, {"action": "idle"}):
        app.invariants.add("Same", **place)
    plans = [
        app.plans.create(action="idle"),
        app.plans.create("g", agent=agent.name, resources="it"),
    ]
    assert [app.plans.strategize(plan.id).decisions[1].reason for plan in plans] == [
        "action scope, over the project one, over the global one",
        "project scope, over the global one",
    ]
    assert [len(app.invariants.list(plan=plans[1].id)), len(app.invariants.list())] == [2, 4]


def test_a_violation_blocks_apply_with_its_event_until_it_is_corrected(app, world):
    before, agent = world.state(), worker(app, LITTER)
    plan = executed(app, None, agent=agent, invariants=[NO_JUNK])
    with pytest.raises(ConflictError, match="the invariant 'There is no junk' does not hold"):
        app.plans.apply(plan.id)
    assert topics(app, plan)[-3:] == ["invariant_violated", "checked", "apply_refused"]
    assert world.state() == before
    app.plans.correct(plan.id, 1, "Be tidy")
    assert app.plans.apply(plan.id).error is None


@pytest.mark.parametrize(("steps", "status"), [(0, "created"), (1, "strategized")])
def test_a_violation_blocks_the_earlier_transitions_too(app, world, steps, status):
    agent = worker(app, LITTER)
    plan = app.plans.create("g", agent=agent.name, resources=["it"])
    steps and app.plans.strategize(plan.id)
    rule = app.invariants.add("Never", check="echo no; false", plan=plan.id)
    with pytest.raises(
        ReconciliationBlockedError, match=r"'Never' does not hold \(no, exit status 1\)"
    ):
        app.plans.execute(plan.id)
    assert (app.plans.get(plan.id).status, len(agent.requests)) == (status, steps)
    assert topics(app, plan)[-1] == "invariant_violated"
    app.invariants.remove(rule.id)
    assert app.plans.execute(plan.id).status == "review"


def test_a_plan_that_could_not_begin_sees_what_was_mended_since(app, world):
    world.put("junk", "x")
    agent = worker(app, world.script)
    with pytest.raises(ConflictError, match="does not hold"):
        executed(app, None, agent=agent, invariants=[NO_JUNK])
    (world.root / "junk").unlink()
    assert app.plans.execute("last").status == "review"


def test_a_correction_reconciles_without_being_blocked(app, world):
    agent = worker(app, LITTER)
    plan = executed(app, None, agent=agent)
    app.invariants.add("Never", check="false")
    assert app.plans.correct(plan.id, 1, "Be tidy").status == "review"
    after = topics(app, plan)[topics(app, plan).index("corrected") :]
    assert after[:4] == ["corrected", "reconciled", "invariant_violated", "session_opened"]


def test_an_invariant_on_a_database_says_nothing_of_a_plan_without_one(app, world):
    app.invariants.add("Prices are positive", check="sql shop: SELECT 0")
    plan = app.plans.apply(executed(app, world.script).id)
    assert [(check.passed, check.output) for check in plan.checks] == [
        (None, "the plan has no such database")
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"non_overridable": True}, "only a global invariant"),
        ({"scope": "globel"}, "did you mean 'global'"),
        ({"scope": "plan"}, "an action, or a plan"),
        ({"action": "none"}, "unknown action"),
        ({"check": " "}, "a check is text"),
    ],
)
def test_a_bad_invariant_is_refused(app, options, message):
    with pytest.raises((ConfigurationError, NotFoundError), match=message):
        app.invariants.add("Rule", **options)
