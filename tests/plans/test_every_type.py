"""What holds for a resource of any type."""

import pytest

from legate import ConflictError
from tests.kit import assert_sound
from tests.plans import worlds
from tests.plans.conftest import EVERY_TYPE, on
from tests.plans.kit import executed, results, worker

pytestmark = [on(*EVERY_TYPE), pytest.mark.slow]


def test_a_plan_mends_it_only_when_applied_and_can_be_rolled_back(app, world, home):
    before = world.state()
    plan = executed(app, world.script, checks=[world.check])
    assert (plan.status, plan.changed) == ("review", ["it"]), results(app, plan)
    assert world.shown in app.plans.diff(plan.id)
    assert world.state() == before

    plan = app.plans.apply(plan.id, digest=plan.digest)
    assert (plan.status, [check.passed for check in plan.checks]) == ("applied", [True])
    assert world.is_mended()
    assert not list(home.rglob("work"))

    assert app.plans.rollback(plan.id).status == "rolled_back"
    assert world.state() == before
    assert not (home / "sandboxes" / plan.id).exists()
    assert not isinstance(world, worlds.Git) or not world.leftovers()
    assert_sound(app)


def test_a_failing_check_stops_apply_and_rejecting_leaves_nothing(app, world, home):
    before = world.state()
    plan = executed(app, world.script, checks=["exit 7"])
    with pytest.raises(ConflictError, match=r"check 'exit 7' fails \(exit status 7\). Nothing was"):
        app.plans.apply(plan.id)
    assert app.plans.reject(plan.id).status == "rejected"
    assert world.state() == before
    assert not (home / "sandboxes" / plan.id).exists()
    assert not isinstance(world, worlds.Git) or not world.leftovers()
    assert world.shown in app.plans.diff(plan.id)


def test_a_base_that_has_moved_stops_apply(app, world):
    plan = executed(app, world.script)
    world.edit()
    edited = world.state()
    with pytest.raises(ConflictError, match="the base of it has moved"):
        app.plans.apply(plan.id)
    assert world.state() == edited
    assert app.plans.get(plan.id).status == "review"


def test_rollback_refuses_to_overwrite_a_later_edit(app, world):
    plan = app.plans.apply(executed(app, world.script).id)
    world.edit()
    edited = world.state()
    with pytest.raises(ConflictError, match="would overwrite later edits in it"):
        app.plans.rollback(plan.id)
    assert world.state() == edited
    assert app.plans.get(plan.id).status == "applied"


def test_a_correction_returns_to_the_checkpoint_and_the_check_tells(app, world):
    before, agent = world.state(), worker(app, world.script | {"~Do nothing": []})
    plan = executed(app, None, agent=agent, checks=[world.check])
    app.plans.correct(plan.id, 1, "Do nothing")
    assert [check.passed for check in app.plans.check(plan.id).checks] == [False]
    app.plans.correct(plan.id, 1, next(iter(world.script)))
    assert world.state() == before
    app.plans.apply(plan.id)
    assert world.is_mended()
