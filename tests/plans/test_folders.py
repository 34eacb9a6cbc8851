"""Folders that a plan makes, moves, removes or gives another mode."""

import os

import pytest

from legate import ConflictError
from legate.plans.sandboxes.files.attributes import Attributes
from legate.plans.sandboxes.folders import Directory
from tests.plans.kit import command, executed, worker
from tests.plans.test_live_files import NOBODY, as_root, attributes_in, on_linux

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("confined")]


def mode_of(path):
    return path.stat().st_mode & 0o7777


@on_linux
@as_root
@pytest.mark.parametrize(
    ("line", "source", "target"),
    [
        ("mv old new", "old", "new"),
        ("mv old new; mkdir -m 2770 old", "old", "new"),
        ("mv old/notes.txt calc.py", "old/notes.txt", "calc.py"),
    ],
)
def test_what_is_moved_keeps_its_owner_mode_and_attributes(app, world, line, source, target):
    os.chown(world.root / source, NOBODY, NOBODY)
    (world.root / source).chmod(0o2770 if source == "old" else 0o660)
    os.setxattr(world.root / source, "user.kind", b"uploads")
    before = attributes_in(world.root)
    plan = app.plans.apply(executed(app, {"Move": [command(line)]}).id)
    assert f"owner, group and attributes of {source}\n" in app.plans.diff(plan.id)
    assert attributes_in(world.root)[target] == before[source]
    app.plans.rollback(plan.id)
    assert attributes_in(world.root) == before


def test_a_private_folder_is_moved_as_one_after_a_correction(app, world):
    (world.root / "old").chmod(0o700)
    agent = worker(app, {"Remove": [command("rm -r old")], "~Move": [command("mv old new")]})
    plan = app.plans.correct(executed(app, None, agent=agent).id, 1, "Move")
    app.plans.apply(plan.id)
    assert mode_of(world.root / "new") == 0o700


def test_an_empty_folder_and_a_mode_are_shown_applied_and_rolled_back(app, world):
    (old := world.root / "old").chmod(0o755)
    plan = executed(app, {"Change": [command("chmod 700 old; mkdir -m 750 logs")]})
    assert app.plans.diff(plan.id) == (
        "# new folder logs gets mode 0750\n# folder old goes from mode 0755 to 0700\n"
    )
    app.plans.apply(plan.id)
    assert (mode_of(old), mode_of(world.root / "logs")) == (0o700, 0o750)
    old.chmod(0o711)
    with pytest.raises(ConflictError, match="later edits in it: old"):
        app.plans.rollback(plan.id)
    old.chmod(0o700)
    app.plans.rollback(plan.id)
    assert (mode_of(old), (world.root / "logs").exists()) == (0o755, False)


def test_another_s_change_of_mode_needs_a_new_review(app, world):
    plan = executed(app, {"Change": [command("chmod 700 old")]})
    (world.root / "old").chmod(0o770)
    with pytest.raises(ConflictError, match="the mode of old changed"):
        app.plans.apply(plan.id)
    assert "from mode 0770 to 0700" in app.plans.diff(app.plans.rebase(plan.id).id)


def test_a_move_onto_an_empty_folder_that_was_not_copied_is_refused(app, world):
    (world.root / "new").mkdir()
    plan = executed(app, {"Move": [command("mv old new")]})
    with pytest.raises(ConflictError, match="makes the folder new, which it has already"):
        app.plans.apply(plan.id)


def test_a_folder_that_a_replaced_operation_removed_stays(app, world):
    script = {"Empty": [command("rm old/*")], "Remove": [command("rmdir old")], "~Keep": []}
    agent = worker(app, script)
    plan = executed(app, None, agent=agent)
    assert "# folder old is removed" in app.plans.diff(plan.id)
    app.plans.correct(plan.id, 2, "Keep")
    assert "folder old" not in app.plans.diff(plan.id)
    app.plans.apply(plan.id)
    assert list((world.root / "old").iterdir()) == []


def test_a_removed_folder_that_a_rebase_fills_again_keeps_its_mode(app, world):
    (world.root / "old").chmod(0o700)
    plan = executed(app, {"Remove": [command("rm -r old")]})
    world.put("old/theirs", "x")
    app.plans.apply(app.plans.rebase(plan.id).id)
    assert (mode_of(world.root / "old"), (world.root / "old/theirs").exists()) == (0o700, True)


def test_the_review_gives_the_size_of_what_it_cannot_show(app, world, cli):
    world.put("big.csv", "1,ann,x\n" * 300_000)
    plan = executed(app, {"Cut": [command("seq 1200 > b.txt; rm -r old; echo 1 > big.csv")]})
    sizes = "old file of 2,400,000 bytes, 300,000 lines\nnew file of 2 bytes, 1 line\n"
    assert sizes in app.plans.diff(plan.id)
    assert (
        "3 files, 1 of them deleted: 1,200 lines added, 1 removed, not counting 1 binary or large"
    ) in " ".join(cli("plan", "apply", plan.id, status=2).err.split())


@pytest.fixture
def macos(tmp_path, monkeypatch):
    """Sets the lines that macOS's `ls` gives after a path's own."""
    (ls := tmp_path / "ls").write_text(
        f'#!/bin/sh\necho "-rw-r--r--@ 1 $2"; cat "{tmp_path}/ls-$(basename "$2")" || true\n'
    )
    ls.chmod(0o755)
    monkeypatch.setattr("legate.plans.sandboxes.files.attributes._MACOS_LS", str(ls))
    return lambda name, lines: (tmp_path / f"ls-{name}").write_text(lines)


@pytest.mark.parametrize("lines", ["\tcom.apple.ResourceFork\t286 \n", " 0: user:ann deny read\n"])
@pytest.mark.parametrize(
    ("line", "name"), [("echo >> calc.py", "calc.py"), ("mv old new", "old"), ("rm -r old", "old")]
)
def test_attributes_that_macos_would_lose_are_refused(app, world, macos, line, name, lines):
    plan, before = executed(app, {"Change": [command(line)]}), world.state()
    macos(name, lines)
    with pytest.raises(ConflictError, match=f"{name} would lose an ACL .* Nothing was changed"):
        app.plans.apply(plan.id)
    assert world.state() == before
    macos(name, "\tcom.apple.provenance\t11 \n")
    assert app.plans.apply(plan.id).status == "applied"


def test_a_rollback_on_macos_loses_no_acl_that_was_set_since(app, world, macos):
    plan = app.plans.apply(executed(app, world.script).id)
    macos("calc.py", " 0: user:ann deny read\n")
    with pytest.raises(ConflictError, match=r"calc\.py would lose an ACL"):
        app.plans.rollback(plan.id)
    macos("calc.py", " 0: user:ann inherited deny read\n")
    app.plans.rollback(plan.id)
    assert not world.is_mended()


@on_linux
@pytest.mark.parametrize("change", ["attribute", "mode", pytest.param("owner", marks=as_root)])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("mv old new", "new"),
        ("mkdir -p new/logs", "new/logs"),
        ("rm calc.py; mkdir calc.py; echo x > calc.py/a", "calc.py"),
    ],
)
def test_a_change_to_a_folder_that_the_plan_made_is_a_later_edit(app, world, line, name, change):
    os.setxattr(world.root / "old", "user.kind", b"uploads")
    before, plan = world.state(), app.plans.apply(executed(app, {"Change": [command(line)]}).id)
    given = Attributes.of(folder := world.root / name)
    other = {"attribute": {"extended": {"user.hold": "01"}}, "mode": {"mode": 0o711}}
    given._replace(**other.get(change, {"owner": NOBODY})).give_to(folder)
    altered = attributes_in(world.root)
    with pytest.raises(ConflictError, match=f"later edits in it: {name}. Nothing was changed"):
        app.plans.rollback(plan.id)
    assert attributes_in(world.root) == altered
    given.give_to(folder)
    app.plans.rollback(plan.id)
    assert world.state() == before


def test_a_changed_folder_that_stays_does_not_stop_a_rollback(app, world):
    plan = app.plans.apply(executed(app, world.script).id)
    world.put("docs/theirs", "x")
    (world.root / "docs").chmod(0o711)
    app.plans.rollback(plan.id)
    assert mode_of(world.root / "docs") == 0o711
    assert [path.name for path in (world.root / "docs").iterdir()] == ["theirs"]


@pytest.mark.parametrize("name", ["new", "calc.py"])
def test_an_undo_keeps_a_folder_that_was_changed_meanwhile(app, world, monkeypatch, name):
    plan = executed(app, {"Add": [command(f"rm -f {name}; mkdir {name}; echo x > {name}/a")]})
    replace = Directory._replace

    def failing(self, path, *rest):
        if path == f"{name}/a":
            (world.root / name).chmod(0o711)
            raise OSError("the disk is full")
        return replace(self, path, *rest)

    monkeypatch.setattr(Directory, "_replace", failing)
    with pytest.raises(ConflictError, match=f"others have changed the folder {name}"):
        app.plans.apply(plan.id)
    assert mode_of(world.root / name) == 0o711


@on_linux
def test_attributes_of_a_file_that_replaced_a_link_are_a_later_edit(app, world):
    (link := world.root / "link").symlink_to("calc.py")
    plan = app.plans.apply(executed(app, {"Change": [command("rm link; echo x > link")]}).id)
    os.setxattr(link, "user.hold", b"yes")
    with pytest.raises(ConflictError, match="later edits in it: link"):
        app.plans.rollback(plan.id)
