"""Queries on plans come from their read model and never write. Only commands recover."""

import itertools

import pytest

from legate import ConflictError, Legate, NotFoundError
from legate.api import create_app
from tests.api.serving import TOKEN, client_of, ok, served
from tests.api.web.visitors import Visitor
from tests.kit import assert_sound, sql
from tests.plans.dying import dies
from tests.plans.kit import executed, worker
from tests.projections.test_read_models import go_back_to_0002

pytestmark = pytest.mark.slow


def interrupted(app, world, verb="apply"):
    """A plan whose process was killed just after it had recorded the beginning of `verb`."""
    plan = executed(app, world.script)
    if verb == "rollback":
        plan = app.plans.apply(plan.id)
    instants = itertools.count()
    while app.plans.get(plan.id).status == plan.status:
        assert dies(next(instants), {}, verb, plan.id)
    return plan


@pytest.mark.parametrize(
    ("verb", "during", "after"),
    [("apply", "applying", "applied"), ("rollback", "rolling_back", "rolled_back")],
)
def test_queries_show_an_interrupted_plan_and_leave_it_alone(app, world, home, verb, during, after):
    plan = interrupted(app, world, verb)
    before = sql(home, "SELECT count(*) FROM stored_events"), world.state()
    hint = f"the {verb} was interrupted; `legate plan recover` on its machine completes it"
    rows = [app.plans.get(plan.id), app.plans.status(plan.id), *app.plans.list(status=during)]
    assert [(row.status, row.error) for row in rows] == [(during, hint)] * 3
    assert world.shown in app.plans.diff(plan.id)
    assert app.resources.list() == [app.resources.get("it")]
    assert "git" in [each.name for each in app.resources.types()]
    assert app.invariants.list(plan=plan.id) == app.actions.list() == app.skills.list() == []
    assert app.knowledge.revisions() == []
    assert (sql(home, "SELECT count(*) FROM stored_events"), world.state()) == before

    assert [(row.status, row.error) for row in app.plans.recover()] == [(after, None)]
    assert (world.is_mended(), app.plans.recover()) == (verb == "apply", [])


async def test_a_plan_that_a_live_process_is_applying_is_not_called_interrupted(app, world):
    plan = interrupted(app, world)
    async with app._ctx.log.locks.hold(("plan", plan.id)):
        assert await app.plans.recover_async() == []
        row = await app.plans.status_async(plan.id)
    assert (row.status, row.error) == ("applying", None)


def test_a_command_recovers_first(app, world):
    plan = interrupted(app, world)
    assert app.plans.rollback(plan.id).status == "rolled_back"


def test_the_command_line_recovers_and_says_when_it_cannot(app, world, home, cli):
    plan = interrupted(app, world)
    assert "`legate plan recover`" in cli("plan", "show", plan.id).out
    folder = home / "sandboxes" / plan.id
    away = folder.rename(home / "away")
    assert "applying" in cli("plan", "recover", status=1).out
    away.rename(folder)
    assert [row["status"] for row in cli("plan", "recover", "--json").json] == ["applied"]
    assert world.is_mended()


def test_the_command_line_asks_before_rolling_back_what_it_has_just_recovered(app, world, cli):
    plan = interrupted(app, world)
    assert "use --force" in cli("plan", "rollback", plan.id, status=2).err
    assert (app.plans.status(plan.id).status, world.is_mended()) == ("applied", True)


def test_a_running_server_recovers_when_it_is_asked_to(app, world):
    with Legate(api_token=TOKEN) as legate, served(create_app(legate)) as client:
        site, plan = str(client.base_url), interrupted(app, world)
        with client_of(f"{site}/api/v1") as api, Visitor(site, TOKEN) as admin:
            assert ok(api.get(f"plans/{plan.id}"))["status"] == "applying"
            assert [row["status"] for row in ok(api.post("plans/recover"))["items"]] == ["applied"]
            app.plans.rollback(plan.id)
            plan = interrupted(app, world)
            assert "Recover" in admin.read(f"plans/{plan.id}")
            assert "Roll back" in admin.press("plans/step", id=plan.id, step="recover")


def test_the_read_model_agrees_with_the_streams_after_a_rebuild_and_an_upgrade(app, world, home):
    agent = worker(app, world.script)
    app.plans.create("Wait", agent=agent.name, resources=["it"])
    executed(app, None, agent=agent, read_only=True)
    executed(app, None, agent=agent, budget={"steps": 2})
    app.plans.list()  # The rows are then changed by a later batch.
    refused = executed(app, None, agent=agent, checks=[r"printf 'a\0b'; false"])
    with pytest.raises(ConflictError, match="Nothing was changed"):
        app.plans.apply(refused.id)
    app.plans.apply(executed(app, None, agent=agent).id)
    rows = app.plans.list()
    assert [row.status for row in rows] == ["applied", "review", "executing", "answered", "created"]
    assert [bool(row.error) for row in rows] == [False, True, True, False, False]
    for row in rows:
        assert dict(row) == app.plans.get(row.id).model_dump(include=set(dict(row)))
    assert_sound(app)

    app._ctx.projector.rebuild()
    assert app.plans.list() == rows
    app.close()
    go_back_to_0002(home)
    with Legate() as upgraded:
        assert upgraded.plans.list() == rows


def test_an_erased_plan_leaves_no_row(app, world, home):
    agent = worker(app, {})
    kept, erased = (app.plans.create(g, agent=agent.name, resources=["it"]) for g in "ab")
    assert app.plans.status(erased.id).goal == "b"
    app.plans.delete(app.plans.reject(erased.id).id)
    assert sql(home, "SELECT id FROM plans") == [(kept.id,)]
    with pytest.raises(NotFoundError, match="unknown plan"):
        app.plans.status(erased.id)
    assert app.audit.verify().problems == []
