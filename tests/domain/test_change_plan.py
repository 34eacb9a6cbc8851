"""The rules of change plans, and of the resources, actions and invariants that they use."""

import pytest

from legate import ConfigurationError, ConflictError, NotFoundError, ReconciliationBlockedError
from legate.domain.change_plan import commands, resources
from legate.domain.change_plan import events as p
from legate.domain.change_plan.actions import PlanBudget, make_order, save_action
from legate.domain.change_plan.aggregate import ChangePlan
from legate.domain.change_plan.invariants import (
    Enforced,
    InvariantAdded,
    InvariantRemoved,
    InvariantSet,
    make_invariant,
)
from legate.domain.limits import Spend
from tests.domain.deciding import given

TERMS = {"agent": "coder", "resources": ["it"]}
A, B = p.Operation(text="a"), p.Operation(text="b")
FIRST = p.Decided(number=1, version=1, parent=None, operation=A)
SECOND = p.Decided(number=2, version=1, parent="1.1", operation=B)
DIFF = p.Difference(resource="it", diff="+x\n", token="t")
FINAL = p.Executed(differences=(DIFF.model_copy(update={"final": ("a", "b")}),))
SPENT = Spend(steps=2, tokens=200, cost=0.5)


def opened(number, decision=None):
    return p.SessionOpened(session=f"plan-p-{number}", decision=decision)


def created(**terms):
    return p.PlanCreated(name="p", order=make_order("g", TERMS | terms), project="x", resources=())


def failed(kind="check", severity="error"):
    return p.Finding(kind=kind, text="t", command="c", severity=severity, passed=False, output="no")


STRATEGY = [opened(1), p.SessionClosed(), p.Strategized(decisions=(FIRST, SECOND), estimate=SPENT)]
WORK = [*STRATEGY, opened(2, "1.1"), p.SessionClosed(), opened(3, "2.1"), p.SessionClosed()]
REVIEW = [*WORK, p.Executed(differences=(DIFF,))]
APPLIED = [*REVIEW, p.ApplyBegun(digest="d"), p.Applied()]
HISTORIES = {
    "created": [],
    "strategizing": STRATEGY[:1],
    "strategized": STRATEGY,
    "executing": WORK[:4],
    "review": REVIEW,
    "applying": APPLIED[:-1],
    "applied": APPLIED,
    "rolling_back": [*APPLIED, p.RollbackBegun()],
    "rolled_back": [*APPLIED, p.RollbackBegun(), p.RolledBack()],
    "rejected": [p.Rejected()],
}


def plan(status, *more, **terms):
    return given(ChangePlan(), created(**terms), *HISTORIES[status], *more)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("strategize", "created strategizing"),
        ("execute", "created strategizing strategized executing review"),
        ("correct", "strategized executing review"),
        ("check", "review"),
        ("rebase", "strategized review"),
        ("apply", "review"),
        ("stop", "created strategizing strategized executing review"),
        ("reject", "created strategizing strategized executing review"),
        ("budget", "created strategizing strategized executing review"),
        ("rollback", "applied"),
        ("diff", "review applying applied rolling_back rolled_back rejected"),
        ("delete", "applied rolled_back rejected"),
    ],
)
def test_which_statuses_allow_a_step(step, expected):
    for status in HISTORIES:
        scenario = plan(status)
        assert scenario.aggregate.status == status
        if status in expected.split():
            commands.require(scenario.aggregate, step)
        else:
            scenario.when(commands.require, step).refuses(ConflictError, "so it cannot be")


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        (commands.set_budget, [{}]),
        (commands.enforce, ["execute", [], []]),
        (commands.open_session, []),
        (commands.adopt_strategy, [p.SessionClosed(), [A]]),
        (commands.correct, [1, "c", "", Spend()]),
        (commands.submit, [[]]),
        (commands.record_checks, [[]]),
        (commands.request_stop, []),
        (commands.begin_apply, [None, []]),
        (commands.begin_rollback, []),
        (commands.reject, ["", Spend()]),
    ],
)
def test_a_plan_that_is_being_applied_takes_no_other_command(command, arguments):
    plan("applying").when(command, *arguments).refuses(ConflictError, "plan p is applying")


def test_a_plan_from_an_action_has_its_parameters_filled():
    action = save_action("fix", make_order("Fix {{what}} in {{where}}", TERMS), {"where": "calc"})
    made = commands.create("p", action.order, "x", [], action, {"what": "add"})
    assert (made.order.goal, made.action) == ("Fix add in calc", "fix")
    with pytest.raises(ConfigurationError, match="needs a value for what"):
        commands.create("p", action.order, "x", [], action, {})
    with pytest.raises(ConfigurationError, match="unknown parameter 'when'"):
        save_action("fix", action.order, {"when": "now"})


def test_a_budget_changes_only_in_the_limits_that_are_given():
    scenario = plan("created", budget={"steps": 4, "tokens": 9})
    scenario.when(commands.set_budget, {"steps": None, "cost": 2}).then(
        p.BudgetSet(budget=PlanBudget(tokens=9, cost=2))
    )
    scenario.when(commands.set_budget, {"step": 1}).refuses(ConfigurationError, "no key 'step'")


def test_one_session_at_a_time_works_on_the_first_decision_that_is_not_done():
    plan("created").when(commands.open_session).then(opened(1))
    plan("strategized").when(commands.open_session).then(opened(2, "1.1"))
    plan("executing").when(commands.open_session).then()
    plan("executing", p.SessionClosed()).when(commands.open_session).then(opened(3, "2.1"))
    plan("executing", p.SessionClosed(error="x")).when(commands.open_session).then(opened(3, "1.1"))
    plan("strategized").when(commands.close_session, p.SessionClosed()).then()


def test_a_strategy_becomes_a_chain_of_decisions_with_an_estimate():
    outcome, estimate = p.SessionClosed(spent=SPENT), Spend(steps=6, tokens=2400, cost=6)
    plan("strategizing").when(commands.adopt_strategy, outcome, [A, B]).then(
        outcome, p.Strategized(decisions=(FIRST, SECOND), estimate=estimate)
    )


def test_a_strategy_that_failed_or_is_too_long_decides_nothing():
    failure = p.SessionClosed(error="down")
    plan("strategizing").when(commands.adopt_strategy, failure, [A]).then(failure)
    plan("strategizing").when(commands.adopt_strategy, p.SessionClosed(), [A] * 51).then(
        p.SessionClosed(error="the strategy has more than 50 operations")
    )


def test_a_correction_closes_the_open_session_and_renews_the_later_decisions():
    new = p.Decided(number=1, version=2, parent=None, operation=p.Operation(text="c", reason="r"))
    later = p.Decided(number=2, version=2, parent="1.2", operation=B)
    plan("executing").when(commands.correct, 1, "c", "r", SPENT).then(
        p.SessionClosed(spent=SPENT, error="it was given up"), p.Corrected(decisions=(new, later))
    )
    plan("review").when(commands.correct, 3, "c", "", SPENT).refuses(NotFoundError, "has 1 to 2")


def test_only_finished_work_of_a_reviewable_size_goes_to_review():
    plan("executing").when(commands.submit, [DIFF]).refuses(ConflictError, "operations left")
    done, huge = plan("created", *WORK), DIFF.model_copy(update={"diff": "é" * 8_000_001})
    done.when(commands.submit, [DIFF]).then(p.Executed(differences=(DIFF,)))
    done.when(commands.submit, [huge]).refuses(ConflictError, "holds at most 16,000,000")
    plan("review").when(commands.submit, [DIFF]).then()
    assert plan("review", read_only=True).aggregate.status == "answered"


def test_a_failing_invariant_is_recorded_and_blocks():
    told, checked = (make_invariant(t, c, "plan", "p") for t, c in [("s", None), ("t", "c")])
    enforced, findings = (
        (Enforced(invariant=told), Enforced(invariant=checked)),
        [failed("invariant")],
    )
    plan("strategized").when(commands.enforce, "execute", enforced, findings).then(
        p.Reconciled(gate="execute", enforced=enforced),
        p.InvariantViolated(gate="execute", invariant=checked, output="no"),
    )
    with pytest.raises(ReconciliationBlockedError, match=r"'t' does not hold \(no\)"):
        commands.require_invariants(findings)


def test_an_apply_begins_with_the_reviewed_diff_and_every_item_ticked():
    warned = plan("review", p.Checked(findings=(failed(severity="warning"),)), done=["x", "y"])
    digest = warned.aggregate.digest
    warned.when(commands.begin_apply, digest, [2, 1, 2]).then(
        p.ApplyBegun(digest=digest, ticked=(1, 2))
    )
    warned.when(commands.begin_apply, "other", [1, 2]).refuses(ConflictError, "has changed")


@pytest.mark.parametrize(
    ("findings", "ticked", "error", "refusal"),
    [
        ([], [1], "the base has moved", "the base has moved"),
        ([failed()], [1], None, "the check 't' fails (no)"),
        ([failed("done")], [1], None, "'t' is not done (no)"),
        ([], [], None, "the definition of done has unticked items: 1 (x)"),
        ([], [1, 2], None, "the definition of done has no item 2 to tick"),
    ],
)
def test_a_gate_that_stops_an_apply_is_recorded(findings, ticked, error, refusal):
    scenario = plan("review", p.Checked(findings=findings), done=["x"])
    scenario.when(commands.begin_apply, None, ticked, error).then(p.ApplyRefused(error=refusal))


def test_each_final_part_needs_a_tick_that_is_numbered_after_the_definition_of_done():
    scenario = plan("review", FINAL, done=["x"])
    assert scenario.aggregate.finals == {2: "it: a", 3: "it: b"}
    scenario.when(commands.begin_apply, None, [1, 2]).then(
        p.ApplyRefused(error="what cannot be rolled back needs its own tick: 3 (it: b)")
    )
    scenario.when(commands.begin_apply, None, [1, 2, 3]).then(
        p.ApplyBegun(digest=scenario.aggregate.digest, ticked=(1, 2, 3))
    )


def test_final_parts_belong_to_the_reviewed_diff_and_go_with_a_correction():
    assert plan("review", FINAL).aggregate.digest != plan("review").aggregate.digest
    assert plan("review", FINAL, p.Corrected(decisions=(SECOND,))).aggregate.finals == {}


def test_a_plan_with_a_final_part_is_not_rolled_back():
    plan("review", FINAL, *APPLIED[-2:]).when(commands.begin_rollback).then(
        p.RollbackRefused(error="a part of the change cannot be rolled back (it: a; it: b)")
    )


def test_an_open_plan_records_once_why_its_step_ended():
    halted = p.Halted(error="stopped")
    plan("executing").when(commands.request_stop).then(p.StopRequested())
    plan("executing").when(commands.halt, "stopped").then(halted)
    plan("executing", halted, p.StopRequested()).when(commands.halt, "stopped").then()
    plan("applied").when(commands.halt, "stopped").then()


def test_an_apply_finishes_once():
    plan("applying").when(commands.finish_apply).then(p.Applied())
    plan("applying").when(commands.finish_apply, "disk full").then(
        p.ApplyRefused(error="disk full; the apply was undone")
    )
    plan("applied").when(commands.finish_apply).then()


def test_a_rollback_begins_and_finishes_or_records_why_not():
    plan("applied").when(commands.begin_rollback).then(p.RollbackBegun())
    plan("applied").when(commands.begin_rollback, "edited").then(p.RollbackRefused(error="edited"))
    plan("rolling_back").when(commands.finish_rollback).then(p.RolledBack())
    plan("rolling_back").when(commands.finish_rollback, "edited").then(
        p.RollbackRefused(error="the rollback stopped partway: edited")
    )
    plan("rolled_back").when(commands.finish_rollback).then()


def test_a_rejection_closes_the_open_session():
    plan("review").when(commands.reject, "no", SPENT).then(p.Rejected(reason="no"))
    plan("executing").when(commands.reject, "", SPENT).then(
        p.SessionClosed(spent=SPENT, error="it was given up"), p.Rejected()
    )


def test_an_invariant_is_removed_only_from_the_set_that_has_it():
    rule = make_invariant("Be brief", None, "project", "x")
    added = InvariantAdded(name="project:x", invariant=rule)
    given(InvariantSet()).when(InvariantSet.add, rule).then(added)
    given(InvariantSet()).when(InvariantSet.remove, rule.id).then()
    given(InvariantSet(), added).when(InvariantSet.remove, rule.id).then(
        InvariantRemoved(invariant=rule)
    )
    with pytest.raises(ConfigurationError, match="only a global invariant"):
        make_invariant("Be brief", None, "project", "x", non_overridable=True)


def resource(name, *needs):
    return resources.Resource(name=name, type="tested", location="/", depends_on=needs)


KNOWN = {"db": resource("db"), "app": resource("app", "db")}
TYPES = {"resource": (), "tested": ("resource",), "idle": ("resource",)}


def test_the_registry_takes_what_keeps_it_consistent():
    assert resources.add_resource(KNOWN, resource("app"), True).resource.depends_on == ()
    assert resources.remove_resource(KNOWN, "app") == resources.ResourceRemoved()
    assert resources.add_type(TYPES, "new", ["tested"], {}).parents == ("tested",)
    assert resources.remove_type(TYPES, KNOWN.values(), "idle") == resources.TypeRemoved()


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        (resources.add_resource, [KNOWN, resource("db"), False], "already a resource 'db'"),
        (resources.add_resource, [KNOWN, resource("db", "app"), True], "makes a cycle"),
        (resources.add_resource, [KNOWN, resource("new", "dbb"), False], "unknown resource 'dbb'"),
        (resources.remove_resource, [KNOWN, "db"], "depend on 'db': app"),
        (resources.add_type, [TYPES, "idle", [], {}], "already a resource type"),
        (resources.add_type, [TYPES, "new", ["resource", "idle"], {}], "before its own child"),
        (resources.remove_type, [TYPES, KNOWN.values(), "tested"], "'tested': db, app"),
    ],
)
def test_the_registry_refuses_what_would_not(command, arguments, message):
    with pytest.raises((ConfigurationError, ConflictError, NotFoundError), match=message):
        command(*arguments)
