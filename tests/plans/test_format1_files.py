"""Sandboxes of files as format 1 left them: plain JSON, and contents named by their digests."""

import hashlib
import json
import shutil

import pytest

from legate import ConflictError
from legate.application.plans.queries import find_plan
from legate.application.plans.unit_of_work import workspace_of
from tests.plans import worlds
from tests.plans.conftest import on
from tests.plans.kit import command, executed, write

pytestmark = pytest.mark.slow

SCRIPT = {"Change": [worlds.MEND, write("docs/add.md", "It adds.\n"), command("rm -r old")]}


def sandbox_of(app, plan):
    return workspace_of(app._ctx, find_plan(app._ctx.log, plan.id).aggregate.created).sandboxes[
        "it"
    ]


def write_plainly(folder, **values):
    for key, value in values.items():
        (folder / f"{key}.json").write_text(json.dumps(value))


def in_review(app, script):
    sandbox = sandbox_of(app, plan := executed(app, script))
    kept = {key: sandbox.recall(key) for key in ("opened", "checkpoints", "admin")}
    for file in sandbox.folder.glob("*.sealed"):
        file.unlink()
    write_plainly(sandbox.folder, **{key: value for key, value in kept.items() if value})
    return plan


@on(worlds.Git, worlds.Directory)
def test_a_plan_that_wrote_the_mask_over_a_secret_needs_a_new_review(app, world, confined):
    app.resources.add("db", "mysql", "mysql://ann:first-secret@127.0.0.1/shop")
    world.put("key", "first-secret\n")
    isinstance(world, worlds.Git) and world.commit()
    plan = in_review(app, {"Spoil": [command("echo '[sec''ret]' > key")]})
    with pytest.raises(ConflictError, match="hides a change to masked text"):
        app.plans.apply(plan.id)
    assert app.plans.apply(app.plans.rebase(plan.id).id).status == "applied"


@on(worlds.Git, worlds.Directory, worlds.Bucket)
def test_a_plan_in_review_is_applied_and_rolled_back(app, world, confined):
    before, plan = world.state(), in_review(app, SCRIPT)
    app.plans.apply(plan.id)
    assert world.is_mended()
    app.plans.rollback(plan.id)
    assert world.state() == before


@on(worlds.Directory, worlds.Bucket)
def test_an_applied_plan_is_rolled_back(app, world, confined):
    is_folder = world.type == "directory"
    is_folder and (world.root / "old").chmod(0o700)
    mode = (world.root / "calc.py").stat().st_mode & 0o777 if is_folder else 0o644
    before, plan = world.state(), app.plans.apply(executed(app, SCRIPT).id)
    shutil.rmtree(folder := sandbox_of(app, plan).folder)
    (folder / "blobs").mkdir(parents=True)

    def entry(text):
        (folder / "blobs" / (digest := hashlib.sha256(text.encode()).hexdigest())).write_text(text)
        return [digest, mode]

    applied = {
        "calc.py": [entry(worlds.BROKEN), entry(worlds.MENDED)],
        "docs/add.md": [None, entry("It adds.\n")],
        "old/notes.txt": [entry("stale\n"), None],
    }
    headers = {"ContentType": "text/x-own", "Metadata": {"by": "hand"}}
    own = {"folders": {"old": 0o40700}} if is_folder else {"deleted": {"old/notes.txt": headers}}
    write_plainly(
        folder, opened=True, checkpoints={"base": {}, "changes": {}}, applied=applied, **own
    )
    app.plans.rollback(plan.id)
    assert world.state() == before
    assert not is_folder or (world.root / "old").stat().st_mode == 0o40700
