"""Repositories and folders, as people really have them."""

import os
import shutil
import subprocess
import sys

import pytest

from legate import ConfigurationError, ConflictError
from tests.plans import worlds
from tests.plans.conftest import on
from tests.plans.kit import call, command, executed, results, worker, write

pytestmark = pytest.mark.slow

both = on(worlds.Git, worlds.Directory)


@on(worlds.Git)
def test_a_plan_fixes_a_failing_test_and_is_merged_as_one_commit(app, world):
    world.put(
        "test_calc.py", "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n"
    )
    world.commit()
    (hook := world.root / ".git/hooks/post-merge").write_text("#!/bin/sh\ntouch hooked\n")
    hook.chmod(0o755)
    tests = f"{sys.executable} -m pytest -q -p no:cacheprovider"
    tests = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {tests} -c /dev/null --rootdir ."
    assert (
        subprocess.run(f"PYTHONDONTWRITEBYTECODE=1 {tests}", shell=True, cwd=world.root).returncode
        == 1
    )
    plan = executed(app, world.script, goal="Fix the test\n\nIt fails.", checks=[tests])
    assert len(world.leftovers()) == 3
    assert "1 passed" in app.plans.apply(plan.id).checks[0].output
    assert world.git("log", "-1", "--format=%B").split("\n\n")[0] == "Fix the test"
    assert world.git("log", "-1", "--format=%(trailers:valueonly)").strip() == plan.id
    assert (world.git("status", "--porcelain"), world.git("fsck", "--no-dangling")) == ("", "")


@on(worlds.Git)
@pytest.mark.parametrize("path", ["calc.py", "docs/add.md"])
def test_a_dirty_working_tree_stops_apply(app, world, path):
    plan = executed(app, world.script)
    world.put(path, "mine\n")
    world.put("untracked.txt", "harmless\n")
    before = world.state()
    with pytest.raises(ConflictError, match=f"is dirty: commit, stash or remove {path}. Nothing"):
        app.plans.apply(plan.id)
    assert world.state() == before
    world.git("checkout", path) if path == "calc.py" else (world.root / path).unlink()
    assert app.plans.apply(plan.id).status == "applied"


@on(worlds.Git)
def test_another_branch_is_a_base_that_has_moved(app, world):
    plan = executed(app, world.script)
    world.git("switch", "-qc", "feature")
    with pytest.raises(ConflictError, match="it is on feature, and the plan began on main"):
        app.plans.apply(plan.id)


@both
def test_a_merge_conflict_is_named_and_cannot_be_rebased(app, world):
    plan = executed(app, world.script)
    world.edit()
    for step in (app.plans.apply, app.plans.rebase):
        with pytest.raises(ConflictError, match=r"merge conflict with it in calc\.py"):
            step(plan.id)


@on(worlds.Git, worlds.Directory, worlds.Bucket)
def test_rebase_takes_in_what_moved_and_corrections_build_on_it(app, world):
    agent = worker(app, world.script | {"~Read": [call("read_file", path="new.txt")]})
    plan = executed(app, None, agent=agent, checks=["cat new.txt"])
    world.put("new.txt", "theirs")
    isinstance(world, worlds.Git) and world.commit()
    with pytest.raises(ConflictError, match=r"the check 'cat new\.txt' fails"):
        app.plans.apply(plan.id)
    app.plans.rebase(plan.id)
    assert "new.txt" not in app.plans.diff(plan.id)
    assert results(app, app.plans.correct(plan.id, 2, "Read"))[-1] == "theirs"
    assert app.plans.apply(plan.id).checks[0].output == "theirs"
    assert world.is_mended()


@both
def test_rollback_keeps_later_work_on_other_files(app, world):
    plan = app.plans.apply(executed(app, world.script).id)
    world.put("later.txt", "kept")
    isinstance(world, worlds.Git) and world.commit()
    app.plans.rollback(plan.id)
    assert (world.is_mended(), (world.root / "later.txt").read_text()) == (False, "kept")


@both
def test_every_kind_of_change_is_applied_and_taken_back(app, world, confined):
    world.put("swap", "a file\n")
    isinstance(world, worlds.Git) and world.commit()
    before = world.state()
    line = (
        "rm -r old swap; echo was a folder > old; mkdir swap; echo x > swap/in; chmod +x calc.py; "
        r"ln -s calc.py link; printf '\0\377' > bin; printf 'caf\351' > latin; : > empty; "
        "echo x > 'we ird\"\n+x'; echo y > -é*"
    )
    plan = executed(app, {"Churn": [command(line)]})
    diff = app.plans.diff(plan.id)
    for part in ("new mode 100755", "mode 120000", "Binary files /dev/null and b/bin", r"+caf\xe9"):
        assert part in diff
    assert '\n+x"' not in diff
    app.plans.apply(plan.id)
    assert [(world.root / n).read_bytes() for n in ("old", "swap/in", "bin")] == [
        b"was a folder\n", b"x\n", b"\0\377",
    ]  # fmt: skip
    assert ((world.root / "link").is_symlink(), os.access(world.root / "calc.py", os.X_OK)) == (
        True,
        True,
    )
    app.plans.rollback(plan.id)
    assert world.state() == before


@both
def test_a_windows_file_keeps_its_line_ends_and_the_diff_is_a_patch(app, world, tmp_path):
    (world.root / "win.txt").write_bytes("\ufeffun\r\ndeux\r\ntrois".encode())
    isinstance(world, worlds.Git) and world.commit()
    edit = call("edit_file", path="win.txt", old="un\ndeux", new="un\nété")
    plan = executed(app, {"Edit": [edit, write("new/a b.txt", "x\n")]})
    patch = app.plans.diff(plan.id).encode()
    subprocess.run(["git", "apply", "--check"], input=patch, cwd=world.root, check=True)
    app.plans.apply(plan.id)
    assert (world.root / "win.txt").read_bytes() == "\ufeffun\r\nété\r\ntrois".encode()


@on(worlds.Git)
def test_the_agent_can_hide_nothing_from_the_diff_or_the_checks(app, world, confined):
    line = "echo '* -diff' >.gitattributes; echo cheat >.gitignore; :>cheat; echo evil >>calc.py"
    plan = executed(app, {"Hide": [command(line), write("cheat", "x")]}, checks=["test -e cheat"])
    assert "\n+evil\n" in app.plans.diff(plan.id)
    assert results(app, plan)[1] == "cheat is not a file that a plan on it can change"
    assert plan.checks[0].passed is False


@on(worlds.Git)
def test_a_repository_made_in_the_sandbox_runs_nothing_outside(app, world, confined, tmp_path):
    line = (
        f"git log; git init -q sub; git -C sub config core.fsmonitor 'touch {tmp_path}/ran'; "
        "echo x > sub/f; echo 'gitdir: sub/.git' > .git"
    )
    plan = executed(app, {"Nest": [command(line), write("sub/.git/config", "")]})
    assert "By hand" in results(app, plan)[0]["output"]
    app.plans.apply(plan.id)
    assert ((world.root / "sub/f").exists(), (tmp_path / "ran").exists()) == (True, False)
    assert not world.leftovers()


def test_what_is_ignored_or_legates_own_is_not_copied(app, tmp_path):
    world = worlds.Directory()
    for path in ("run.log", ".git/config", "__pycache__/x"):
        world.put(path, "x")
    app.resources.add("it", "directory", tmp_path, fields={"ignore": ["*.log", "project/old"]})
    plan = executed(app, {"Look": [call("list_files"), write("a.log", "")]})
    assert results(app, plan) == [
        "project/calc.py\nproject/test_calc.py",
        "a.log is not a file that a plan on it can change",
    ]


@pytest.mark.parametrize("limit", ["max_files", "max_bytes"])
def test_a_folder_past_its_limit_is_refused(app, limit):
    worlds.Directory().register(app, **{limit: 2})
    with pytest.raises(ConfigurationError, match=f"too large to copy: its field {limit} is 2"):
        executed(app, {})


def test_a_failure_in_one_resource_undoes_the_others(app):
    repository = worlds.Git(name="repository").register(app, "repo")
    shop, folder = worlds.Sqlite().register(app, "db"), worlds.Directory().register(app)
    writes = [write("repo/calc.py", "x"), write("it/calc.py", "x"), write("it/taken/x", "x")]
    plan = executed(app, {"Write": writes, **shop.script}, "repo", "db", "it")
    os.mkfifo(folder.root / "taken")  # No listing shows it, and no folder can be made there.
    before = [each.state() for each in (repository, shop, folder)], repository.git("log")
    with pytest.raises(ConflictError, match="taken: File exists; the apply was undone"):
        app.plans.apply(plan.id)
    assert ([each.state() for each in (repository, shop, folder)], repository.git("log")) == before
    (folder.root / "taken").unlink()
    assert app.plans.apply(plan.id).changed == ["repo", "db", "it"]
    assert shop.is_mended()


def test_rollback_gives_folders_back_as_they_were(app, world, confined):
    (world.root / "empty").mkdir()
    (world.root / "old").chmod(0o700)
    before = world.state()
    plan = executed(app, {"Churn": [command("rm -r old"), write("empty/new", "x")]})
    app.plans.apply(plan.id)
    assert not (world.root / "old").exists()
    app.plans.rollback(plan.id)
    assert (world.state(), (world.root / "old").stat().st_mode & 0o777) == (before, 0o700)


@both
def test_a_conflict_that_a_correction_has_removed_no_longer_stops_a_rebase(app, world):
    agent = worker(app, {"Write": [write("n", "x")], "~Other": [write("b", "x")]})
    plan = executed(app, None, agent=agent)
    world.put("n/k", "mine")
    isinstance(world, worlds.Git) and world.commit()
    with pytest.raises(ConflictError, match="merge conflict with it in n"):
        app.plans.rebase(plan.id)
    app.plans.correct(plan.id, 1, "Other")
    assert app.plans.apply(app.plans.rebase(plan.id).id).status == "applied"


@on(worlds.Git)
def test_a_sparse_checkout_with_a_submodule(app, world):
    library = worlds.Git(name="library")
    world.git("-c", "protocol.file.allow=always", "submodule", "add", library.root, "sub")
    world.commit()
    world.git("sparse-checkout", "set", "elsewhere")
    plan = executed(app, {"Write": [write("old/notes.txt", "new"), write("sub/a/new", "x")]})
    assert results(app, plan)[1] == "sub/a/new is not a file that a plan on it can change"
    app.plans.apply(plan.id)
    assert (world.git("show", "HEAD:old/notes.txt"), (world.root / "old").exists()) == (
        "new",
        False,
    )


@on(worlds.Git)
def test_rejecting_removes_the_branch_though_the_sandbox_was_deleted(app, world, home):
    plan = executed(app, world.script)
    shutil.rmtree(home / "sandboxes")
    with pytest.raises(ConflictError, match="it was deleted, or is on another machine"):
        app.plans.apply(plan.id)
    app.plans.reject(plan.id)
    assert not world.leftovers()


@both
def test_a_file_that_has_hard_links_is_refused(app, world, tmp_path):
    os.link(world.root / "calc.py", other := tmp_path / "other name")
    plan, before = executed(app, {"Write": [write("calc.py", "x")]}), world.state()
    with pytest.raises(ConflictError, match=r"a hard link gives calc\.py another name"):
        app.plans.apply(plan.id)
    assert world.state() == before
    assert other.samefile(world.root / "calc.py")
    other.unlink()
    app.plans.apply(plan.id)
    assert (world.root / "calc.py").read_text() == "x"
