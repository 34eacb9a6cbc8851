"""Checkouts with other branches, submodules, filters and a person's own commits."""

import os
from pathlib import Path

import pytest

from legate import ConflictError
from legate.plans.sandboxes.git_checkout import Checkout
from tests.plans import worlds
from tests.plans.conftest import on
from tests.plans.kit import command, executed, write

pytestmark = [on(worlds.Git), pytest.mark.slow]


class Killed(BaseException):
    pass


def killed_after_the_merge(app, plan, monkeypatch):
    def advance(*arguments, real=Checkout.advance):
        real(*arguments)
        raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(Checkout, "advance", advance)
        with pytest.raises(Killed):
            app.plans.apply(plan.id)


def recovered(app, plan):
    app.plans.recover()
    return app.plans.get(plan.id)


def with_a_folder(app, *calls):
    folder = worlds.Directory(name="other").register(app, "dir")
    return folder, executed(app, {"Do": [*calls, write("dir/calc.py", "x")]}, "it", "dir")


@pytest.mark.parametrize("words", ["switch -c feature", "switch --detach", "rebase -i HEAD~1"])
def test_a_rollback_is_refused_away_from_the_branch_of_the_apply(app, world, words):
    plan = app.plans.apply(executed(app, world.script).id)
    world.git(*words.split(), env=os.environ | {"GIT_SEQUENCE_EDITOR": "echo break >>"})
    with pytest.raises(ConflictError, match="was applied to main; check that out first"):
        app.plans.rollback(plan.id)
    world.git(*(("rebase", "--abort") if "rebase" in words else ("switch", "main")))
    assert (app.plans.rollback(plan.id).status, world.is_mended()) == ("rolled_back", False)


def test_a_branch_that_was_renamed_is_rolled_back(app, world):
    plan = app.plans.apply(executed(app, world.script).id)
    world.git("branch", "--move", "trunk")
    assert (app.plans.rollback(plan.id).status, world.is_mended()) == ("rolled_back", False)


@pytest.mark.parametrize("line", ["rmdir sub; ln -s old sub", "rmdir sub; echo x > sub"])
def test_a_submodule_s_checkout_is_not_replaced(app, world, confined, line):
    library = worlds.Git(name="library")
    world.git("-c", "protocol.file.allow=always", "submodule", "add", library.root, "sub")
    world.commit()
    world.put("sub/draft.txt", "mine")
    plan = executed(app, {"Replace": [command(line)]})
    with pytest.raises(ConflictError, match=r"sub/draft\.txt.*Nothing was changed"):
        app.plans.apply(plan.id)
    assert (world.root / "sub/draft.txt").read_text() == "mine"


def test_what_a_clean_filter_drops_stops_apply_and_rollback(app, world):
    world.git("config", "filter.strip.clean", "sed /^OUT/d")
    world.put(".gitattributes", "*.nb filter=strip\n")
    world.put("a.nb", "code\n")
    world.commit()
    plan = executed(app, {"Edit": [write("a.nb", "more\n")]})
    for step in (app.plans.apply, app.plans.rollback):
        world.put("a.nb", (world.root / "a.nb").read_text() + "OUT: a result\n")
        world.git("add", "a.nb")
        with pytest.raises(ConflictError, match=r"filter keeps a part of a\.nb out"):
            step(plan.id)
        assert "OUT" in (world.root / "a.nb").rename("saved").read_text()
        world.git("restore", "a.nb")
        step(plan.id)
    assert (world.root / "a.nb").read_text() == "code\n"


def test_an_undo_keeps_an_ignored_file_that_was_written_since(app, world, confined, monkeypatch):
    world.put("state.json", "old")
    world.commit()
    untrack = command("rm state.json; echo state.json > .gitignore", resource="it")
    folder, plan = with_a_folder(app, untrack)
    killed_after_the_merge(app, plan, monkeypatch)
    world.put("state.json", "new")
    folder.edit()
    plan = recovered(app, plan)
    assert (plan.status, (world.root / "state.json").read_text()) == ("review", "new")
    assert "stays in it" in plan.error
    assert "undone" not in plan.error


def test_a_killed_apply_is_completed_though_another_branch_is_checked_out(app, world, monkeypatch):
    world.git("branch", "feature")
    killed_after_the_merge(app, plan := executed(app, world.script), monkeypatch)
    world.git("switch", "feature")
    assert recovered(app, plan).status == "applied"
    world.git("switch", "main")
    assert (app.plans.rollback(plan.id).status, world.is_mended()) == ("rolled_back", False)


@pytest.mark.parametrize("words", ["commit --amend -m other", "reset HEAD~1", "switch -c feature"])
def test_a_commit_that_cannot_be_taken_back_is_not_called_undone(app, world, monkeypatch, words):
    folder, plan = with_a_folder(app, write("it/calc.py", worlds.MENDED))
    killed_after_the_merge(app, plan, monkeypatch)
    world.git(*words.split())
    folder.edit()
    plan = recovered(app, plan)
    assert (plan.status, world.is_mended()) == ("review", True)
    assert "the plan's commit" in plan.error
    assert "undone" not in plan.error


@pytest.mark.parametrize("step", ["apply", "reject"])
@pytest.mark.parametrize("detached", [False, True])
def test_a_person_s_commit_in_the_worktree_is_kept(app, world, step, detached):
    plan = executed(app, world.script)
    worktree = Path(world.git("worktree", "list").splitlines()[1].split()[0])
    detached and world.git("-C", worktree, "switch", "--detach")
    world.git("-C", worktree, "commit", "--allow-empty", "-m", "Mine")
    if step == "apply":
        with pytest.raises(ConflictError, match=r"in no diff.*kept on legate/kept-"):
            app.plans.apply(plan.id)
    getattr(app.plans, step)(plan.id)
    (kept,) = world.leftovers()
    assert world.git("log", "-1", "--format=%s", kept) == "Mine\n"


@pytest.mark.parametrize("options", ["--squash", "--no-commit -s ours"])
def test_a_branch_s_merge_options_are_not_used(app, world, options):
    world.git("config", "branch.main.mergeoptions", options)
    plan = app.plans.apply(executed(app, world.script).id)
    assert world.git("show", "HEAD:calc.py") == worlds.MENDED
    assert app.plans.rollback(plan.id).status == "rolled_back"


def test_a_tracked_file_that_is_ignored_moves_with_its_folder(app, world, confined):
    world.put(".gitignore", "*.txt\n")
    world.commit()
    app.plans.apply(executed(app, {"Move": [command("mv old new; echo > new/own.txt")]}).id)
    assert world.git("ls-files", "new") == "new/notes.txt\n"
