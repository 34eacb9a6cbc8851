"""A running plan shows its progress, and can be stopped from elsewhere."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from legate import ConflictError, Legate
from legate.plans.sandboxes.folders import Directory
from legate.plans.workspace import Workspace
from tests.api.serving import TOKEN, client_of, eventually, ok, problem
from tests.api.web.conftest import chromium  # noqa: F401
from tests.api.web.visitors import Visitor, Window
from tests.kit import assert_sound
from tests.plans.kit import command, executed, topics, worker, write

pytestmark = pytest.mark.slow

HANG = "touch began; sleep 600"
STOPPED = "the step was stopped on request"


@pytest.fixture
def script(confined):
    return {"Write": [write("one.txt", "1")], "Hang": [command(HANG)]}


@pytest.fixture
def elsewhere():
    """Starts a call on another thread."""
    with ThreadPoolExecutor() as threads:
        yield threads.submit


@pytest.fixture
def agent(app, script):
    return worker(app, script)


@pytest.fixture
def plan(app, world, agent):
    return app.plans.create("Mend it", agent=agent.name, resources=["it"])


def has_begun(home):
    return eventually(lambda: list(home.glob("sandboxes/*/resources/it/work/began")))


def test_another_process_stops_a_command_and_execute_goes_on(
    app, plan, script, home, cli, start, elsewhere
):
    running = elsewhere(app.plans.execute, plan.id)
    has_begun(home)
    shown = cli("plan", "show", plan.id)
    stopper = start("plan", "stop", plan.id).communicate()
    assert re.search(r"Operation 2 of 2: Hang\nIts agent is +calling run_command\(", shown.out)
    assert "plan show|stop" in shown.err
    assert stopper[0] == f"Plan {plan.id} is stopped.\n"
    assert str(running.exception()) == STOPPED
    stopped = app.plans.get(plan.id)
    assert (stopped.status, stopped.error, stopped.progress) == ("executing", STOPPED, None)

    assert "is not running" in cli("plan", "stop", plan.id).out
    script["Hang"] = []
    assert app.plans.execute(plan.id).error is None
    assert ("one.txt" in app.plans.diff(plan.id), "began" in app.plans.diff(plan.id)) == (
        True,
        False,
    )
    assert [row.action for row in app.audit.log()].count("plan.stop_requested") == 1
    assert_sound(app)


def test_a_stop_between_operations_keeps_the_first_and_begins_no_second(
    app, plan, monkeypatch, elsewhere
):
    def checkpoint(self, label, real=Workspace.checkpoint):
        elsewhere(app.plans.stop, plan.id)
        eventually(lambda: "stop_requested" in topics(app, plan))
        real(self, label)

    monkeypatch.setattr(Workspace, "checkpoint", checkpoint)
    with pytest.raises(ConflictError, match=STOPPED):
        app.plans.execute(plan.id)
    assert [each.status for each in app.plans.get(plan.id).decisions[1:]] == ["done", "to do"]


@pytest.mark.parametrize("step", ["execute", "apply"])
async def test_a_stop_kills_a_check_and_records_no_finding(
    app, world, home, confined, elsewhere, step
):
    (gate := home.parent / "gate").mkdir()
    world.register(app, "gated", shared=[str(gate)])
    checks = [f"test -e {gate}/open || ({HANG})"] * 2
    agent = worker(app, world.script)
    plan = app.plans.create("Mend", agent=agent.name, resources=["gated"], checks=checks)
    if step == "apply":
        (gate / "open").touch()
        app.plans.execute(plan.id)
        (gate / "open").unlink()
    running = elsewhere(getattr(app.plans, step), plan.id)
    eventually(lambda: list(home.glob("sandboxes/*/resources/gated/work/began")))
    progress = app.plans.get(plan.id).progress
    with Legate() as other:
        stopped = await other.plans.stop_async(plan.id)
    assert (progress.step, STOPPED in str(running.exception())) == ("Running the checks", True)
    assert (stopped.status, stopped.error, world.is_mended()) == ("review", STOPPED, False)
    assert all(each.passed for each in stopped.checks)

    (gate / "open").touch()
    plan = app.plans.execute(plan.id)
    assert (plan.error, [each.passed for each in plan.checks]) == (None, [True, True])
    assert topics(app, plan).count("executed") == 1


def test_an_apply_that_has_begun_is_not_stopped(app, world, site, monkeypatch, elsewhere):
    began, may_end = threading.Event(), threading.Event()

    def apply(self, token, *, dry_run, real=Directory.apply):
        if not dry_run:
            began.set()
            may_end.wait(30)
        real(self, token, dry_run=dry_run)

    plan = executed(app, world.script)
    monkeypatch.setattr(Directory, "apply", apply)
    applying = elsewhere(app.plans.apply, plan.id)
    began.wait(30)
    with client_of(f"{site}/api/v1") as api, Visitor(site, TOKEN) as admin:
        refusal, page = (
            problem(api.post(f"plans/{plan.id}/stop"), 409),
            admin.read(f"plans/{plan.id}"),
        )
    may_end.set()
    assert "is applying, so it cannot be stopped" in refusal
    assert ("Applying the change" in page, "Stop" in page) == (True, False)
    assert (applying.result().status, world.is_mended()) == ("applied", True)


def test_execute_on_the_page_leads_to_the_progress_however_often_it_is_pressed(
    app, plan, site, home
):
    with Visitor(site, TOKEN) as admin, client_of(f"{site}/api/v1") as api:
        admin.press("plans/step", id=plan.id, step="execute")
        has_begun(home)
        page = admin.press("plans/step", id=plan.id, step="execute")
        progress = ok(api.get(f"plans/{plan.id}"))["progress"]
        assert ok(api.post(f"plans/{plan.id}/stop"))["error"] == STOPPED
        assert STOPPED in admin.press("plans/step", id=plan.id, step="stop")
    assert re.search(r"Operation 2 of 2: Hang The agent is calling run_command\(.* Stop", page)
    assert (progress["operation"], progress["operations"]) == (2, 2)
    assert len(app.plans.get(plan.id).sessions) == 3


@pytest.mark.real_servers
def test_the_page_follows_a_plan_and_stops_it(plan, script, site, chromium):  # noqa: F811
    from playwright.sync_api import expect

    with Window(chromium, site) as window:
        page = window.page
        page.goto(f"/?token={TOKEN}")
        page.goto(f"/plans/{plan.id}")
        window.press("Execute")
        expect(page.locator("#progress")).to_contain_text(HANG, timeout=30_000)
        window.press("Stop")
        expect(page.locator(".callout.fault")).to_have_text(STOPPED, timeout=30_000)
        script["Hang"] = [command("sleep 1")]
        window.press("Execute")
        expect(page.locator("#diff")).to_contain_text("one.txt", timeout=30_000)
