import itertools
import shutil

import pytest

from tests.kit import assert_sound
from tests.plans import worlds
from tests.plans.conftest import EVERY_TYPE, on
from tests.plans.dying import dies
from tests.plans.kit import command, executed, run_sql, worker

pytestmark = pytest.mark.slow

NOT_TWICE = {
    "git": command("echo once >> log.txt"),
    "directory": command("echo once >> log.txt"),
    "sqlite": run_sql("UPDATE items SET price = price + 1"),
    "postgresql": run_sql("UPDATE items SET price = price + 1"),
}


@on(worlds.Git, worlds.Directory, worlds.Sqlite, worlds.PostgreSql)
def test_killed_again_and_again_a_plan_comes_to_the_same_diff(app, world, confined):
    script = world.script | {"Add once": [NOT_TWICE[world.type]]}
    agent = worker(app, script)
    calm = app.plans.reject(executed(app, None, agent=agent).id)
    plan, before = app.plans.create("Mend it", agent=agent.name, resources=["it"]), world.state()
    met, instant = [], 0
    while dies(instant, script, "execute", plan.id):
        met.append(app.plans.get(plan.id).status)
        instant = (instant + 1) if len(met) % 4 else instant // 2 + len(met) // 8
    plan = app.plans.get(plan.id)
    assert set(met) >= {"created", "strategizing", "executing"}
    assert (plan.status, plan.pending, plan.sessions[4:]) == ("review", [], [])
    assert app.plans.diff(plan.id) == app.plans.diff(calm.id)
    assert world.state() == before
    app.plans.apply(plan.id)
    shutil.rmtree("project", ignore_errors=True)
    assert_sound(app)


@on(*EVERY_TYPE)
def test_a_kill_at_any_instant_of_apply_or_rollback_is_mended_by_the_next_command(app, world, home):
    before, agent, mended = world.state(), worker(app, world.script), set()
    for instant in itertools.count(step=1 if world.type in ("git", "directory", "mysql") else 2):
        plan = executed(app, None, agent=agent)
        died = dies(instant, {}, "apply", plan.id)
        app.plans.recover()
        if (status := app.plans.get(plan.id).status) == "review":
            assert world.state() == before
            app.plans.apply(plan.id)
        assert world.is_mended()
        mended.add((died, status))

        died |= dies(instant, {}, "rollback", plan.id)
        app.plans.recover()
        if app.plans.get(plan.id).status == "applied":
            assert world.is_mended()
            app.plans.rollback(plan.id)
        assert world.state() == before
        left = (each for each in (home / "sandboxes").rglob("*") if each.parent.name != "receipts")
        assert sorted(each.name for each in left) == ["receipts", "unsettled"]
        assert not isinstance(world, worlds.Git) or not world.leftovers()
        if not died:
            break
    assert mended == {(True, "review"), (True, "applied"), (False, "applied")}
    assert "recovery" in {row.actor for row in app.audit.log() if row.action == "plan.applied"}


@on(worlds.Git)
def test_a_merge_that_died_with_the_machine_is_completed(app, world, tmp_path, monkeypatch):
    """This git leaves what a killed one does: its lock, a file written, and one just created."""
    plan = executed(app, world.script)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").write_text(f"""#!/bin/sh
case "$*" in *--ff-only*)
    touch .git/index.lock; sed -i 's/a - b/a + b/' calc.py; mkdir docs; touch docs/add.md
    kill -9 $PPID $$;;
esac
exec {shutil.which("git")} "$@"
""")
    (tmp_path / "bin/git").chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
        assert dies(None, {}, "apply", plan.id)
    app.plans.recover()
    assert [row.status for row in app.plans.list()] == ["applied"]
    assert (world.git("status", "--porcelain"), world.is_mended()) == ("", True)


def test_an_edit_after_the_crash_is_kept_and_the_rest_undone(app, world):
    for instant in itertools.count():
        plan = executed(app, world.script)
        dies(instant, {}, "apply", plan.id)
        if world.is_mended():
            break
        app.plans.recover()
        app.plans.rollback(plan.id) if app.plans.get(plan.id).status == "applied" else None
    world.put("docs/add.md", "mine")
    app.plans.recover()
    plan = app.plans.get(plan.id)
    assert (plan.status, "docs/add.md" in plan.error) == ("review", True)
    assert (world.is_mended(), (world.root / "docs/add.md").read_text()) == (False, "mine")
