"""Applies that cannot be wholly undone, and the order that makes them rare."""

import pytest

from legate import ConflictError
from legate.plans.sandboxes.base import PartlyApplied
from legate.plans.sandboxes.folders import Directory
from legate.plans.sandboxes.s3 import Bucket
from tests.plans import worlds
from tests.plans.conftest import on
from tests.plans.kit import command, executed, write

pytestmark = pytest.mark.slow


def plan_on(app, **needs):
    """A plan that mends a folder for each name, which depends on the given ones."""
    folders = {name: worlds.Directory(name=name) for name in needs}
    for name, folder in folders.items():
        app.resources.add(name, "directory", folder.root, depends_on=needs[name])
    changed = [name for name in needs if name != "unchanged"]
    writes = [write(f"{name}/calc.py", worlds.MENDED) for name in changed]
    return folders, executed(app, {"Mend": writes}, *changed)


def before_each_apply(monkeypatch, act):
    def apply(self, token, *, dry_run, real=Directory.apply):
        dry_run or act(self.name)
        real(self, token, dry_run=dry_run)

    monkeypatch.setattr(Directory, "apply", apply)


def test_an_apply_that_says_what_stays_is_undone_elsewhere(app, monkeypatch):
    def fail(name):
        if name == "b":
            raise PartlyApplied("half of b stays")

    folders, plan = plan_on(app, a=[], b=["a"])
    before_each_apply(monkeypatch, fail)
    with pytest.raises(ConflictError, match=r"^half of b stays$"):
        app.plans.apply(plan.id)
    assert (app.plans.get(plan.id).status, folders["a"].is_mended()) == ("review", False)


def test_an_undo_names_what_others_have_written_and_goes_on(app, monkeypatch):
    folders, plan = plan_on(app, a=[], b=["a"], c=["b"])
    before_each_apply(monkeypatch, lambda name: name == "c" and [folders[n].edit() for n in "bc"])
    with pytest.raises(ConflictError, match=r"not wholly undone in b: .* calc\.py, .* too$"):
        app.plans.apply(plan.id)
    assert (app.plans.get(plan.id).status, folders["a"].is_mended()) == ("review", False)


@pytest.mark.parametrize(
    ("needs", "expected"),
    [
        ({"final": [], "other": []}, ["other", "final"]),
        ({"final": [], "unchanged": ["final"], "other": ["unchanged"]}, ["final", "other"]),
    ],
)
def test_a_resource_with_final_parts_comes_last_unless_it_is_needed(
    app, monkeypatch, needs, expected
):
    monkeypatch.setattr(Directory, "final", lambda self: ["lost"] if self.name == "final" else [])
    (_, plan), order = plan_on(app, **needs), []
    before_each_apply(monkeypatch, order.append)
    app.plans.apply(plan.id, ticked=[1])
    assert order == expected


class Killed(BaseException):
    pass


def inbox_of(world):
    names = (name.removeprefix("site/") for name in world.state())
    return [name for name in names if name.startswith("inbox/")]


def take(world, name):
    if isinstance(world, worlds.Bucket):
        world.client.delete_object(Bucket=world.bucket, Key=f"site/{name}")
    else:
        (world.root / name).unlink()


def interrupted(app, world, verb, failure):
    """A plan that fails while it fills an inbox, once a worker has taken the first job."""
    source, target = ("failed", "inbox") if verb == "apply" else ("inbox", "failed")
    for name in "abc":
        world.put(f"{source}/{name}", name)
    plan = executed(app, {"Move": [command(f"mv {source} {target}")]})
    if verb == "rollback":
        app.plans.apply(plan.id)
    kind = Bucket if isinstance(world, worlds.Bucket) else Directory

    def replace(self, name, *arguments, real=kind._replace):
        if name != "inbox/c":
            return real(self, name, *arguments)
        take(world, "inbox/a")
        raise failure("cut off")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, "_replace", replace)
        with pytest.raises(failure):
            getattr(app.plans, verb)(plan.id)
    return plan


@on(worlds.Directory, worlds.Bucket)
@pytest.mark.parametrize(("verb", "status"), [("apply", "applied"), ("rollback", "rolled_back")])
def test_recovery_does_not_write_again_what_a_worker_has_taken(app, world, confined, verb, status):
    plan = interrupted(app, world, verb, Killed)
    app.plans.recover()
    assert (app.plans.get(plan.id).status, inbox_of(world)) == (status, ["inbox/b", "inbox/c"])


def test_an_undo_names_what_a_worker_has_taken(app, world, confined):
    plan = interrupted(app, world, "apply", ConflictError)
    assert "not wholly undone in it: others have written inbox/a" in app.plans.get(plan.id).error


def test_a_second_rollback_does_not_write_again_what_a_worker_has_taken(app, world, confined):
    plan = interrupted(app, world, "rollback", ConflictError)
    with pytest.raises(ConflictError, match="later edits in it: inbox/a"):
        app.plans.rollback(plan.id)
    assert inbox_of(world) == ["inbox/b"]


@on(worlds.Directory, worlds.Bucket)
def test_a_moved_file_that_a_worker_has_taken_is_a_later_edit(app, world, confined):
    for name in "ab":
        world.put(f"failed/{name}", name)
    plan = executed(app, {"Move": [command("mv failed inbox")]})
    app.plans.apply(plan.id)
    take(world, "inbox/a")
    before = world.state()
    with pytest.raises(ConflictError, match=r"later edits in it: inbox/a\. Nothing was changed"):
        app.plans.rollback(plan.id)
    assert world.state() == before
    world.put("failed/a", "a")
    assert (app.plans.rollback(plan.id).status, inbox_of(world)) == ("rolled_back", [])


def test_a_rollbacks_own_removal_does_not_pass_for_a_workers(app, world, confined):
    def replace(self, *arguments, real=Directory._replace):
        real(self, *arguments)
        raise ConflictError("the reply was lost")

    before, plan = world.state(), executed(app, {"Move": [command("mv old new")]})
    app.plans.apply(plan.id)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Directory, "_replace", replace)
        with pytest.raises(ConflictError, match="reply was lost"):
            app.plans.rollback(plan.id)
    app.plans.rollback(plan.id)
    assert world.state() == before
