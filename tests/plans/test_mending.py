"""What a plan says after a fault, a crash or a restore, and what deleting it leaves."""

import pytest

from legate import ConflictError, Legate
from legate.testing import call
from tests.kit import send
from tests.plans.kit import executed, worker
from tests.plans.test_queries import interrupted

pytestmark = pytest.mark.slow


def restored(app, file="backup.db"):
    app.close()
    with Legate() as idle:
        idle.db.restore(file)
    return Legate()


@pytest.mark.parametrize("step", ["check", "execute"])
def test_an_invariants_error_goes_once_it_is_mended(app, world, step):
    plan = executed(app, world.script)
    app.invariants.add("Rule", check="false")
    assert app.plans.check(plan.id).error == "the invariant 'Rule' does not hold"
    with pytest.raises(ConflictError, match="does not hold"):
        app.plans.apply(plan.id)
    app.invariants.add("Rule", check="true")
    assert getattr(app.plans, step)(plan.id).error is app.plans.status(plan.id).error is None


def test_deleting_a_plan_erases_its_own_invariants(app, world, home):
    app.invariants.add("Be brief")
    plan = executed(app, world.script, invariants=["Spare Ann's sums"])
    assert any("Ann's" in row.detail for row in app.audit.log())
    app.plans.delete(app.plans.reject(plan.id).id)
    assert [each.text for each in app.invariants.list()] == ["Be brief"]
    assert not any(b"Ann's" in file.read_bytes() for file in home.rglob("*") if file.is_file())
    assert not list(home.rglob(f"{plan.id}*"))
    assert app.audit.verify().problems == []


def test_a_plan_that_was_approved_and_not_resumed_says_how_to_go_on(app, world):
    agent = worker(app, {"Tell": [call("send", to="ann")]}, tools=[send])
    plan = executed(app, None, agent=agent)
    assert plan.error is app.plans.status(plan.id).error is None
    app.pending.approve(plan.pending[0].id, resume=False)
    hint = f"the work was interrupted; `legate plan execute {plan.id}` goes on with it"
    assert app.plans.get(plan.id).error == app.plans.status(plan.id).error == hint
    assert app.plans.execute(plan.id).status == "review"


def test_a_plan_that_was_applied_after_the_backup_is_not_applied_again(app, world):
    plan = executed(app, world.script)
    app.db.backup("backup.db")
    app.plans.apply(plan.id)
    world.edit()
    before, cause = world.state(), "already applied, and its changes stay, but the store has been"
    with restored(app) as app:
        assert cause in app.plans.get(plan.id).error
        for step in (app.plans.apply, app.plans.execute, app.plans.rebase, app.plans.rollback):
            with pytest.raises(ConflictError, match=cause):
                step(plan.id)
        assert cause in app.plans.reject(plan.id).error
        app.plans.delete(plan.id)
    assert world.state() == before


def test_a_plan_that_was_rolled_back_after_the_backup_is_not_rolled_back_again(app, world):
    plan = app.plans.apply(executed(app, world.script).id)
    app.db.backup("backup.db")
    app.plans.rollback(plan.id)
    app.plans.apply(executed(app, world.script).id)
    with restored(app) as app, pytest.raises(ConflictError, match="was already rolled back"):
        app.plans.rollback(plan.id)
    assert world.is_mended()


def test_an_apply_that_the_backup_caught_halfway_is_recorded_and_not_repeated(app, world):
    plan = interrupted(app, world)
    app.db.backup("backup.db")
    app.plans.recover()
    with restored(app) as app:
        assert "`legate plan recover` ends the step" in app.plans.status(plan.id).error
        assert [(row.status, row.error) for row in app.plans.recover()] == [("applied", None)]
        assert (app.plans.rollback(plan.id).status, world.is_mended()) == ("rolled_back", False)
