"""Links, permissions and names that could lose a user's work, or leave a plan stuck."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from legate import ConflictError
from tests.plans import worlds
from tests.plans.conftest import on
from tests.plans.kit import command, executed, write

pytestmark = pytest.mark.slow

WITHOUT_ROOTS_RIGHTS = """
import os
from pathlib import Path
import pytest
from legate import ConfigurationError, Legate
from legate.plans.shell import programs
from legate.plans.sandboxes.disk import remove
from tests.plans import worlds
from tests.plans.kit import executed

world = worlds.Directory()
(world.root / "lost+found").mkdir(0)
with Legate() as app, pytest.raises(ConfigurationError, match="found may not be read; leave it"):
    executed(app, world.register(app).script)
os.environ["PATH"] = f"{world.root}/lost+found/bin"
assert not any(world.root in each.parents for each in programs())
(world.root / "old").chmod(0o500)
remove(world.root)
assert not world.root.exists()
"""


def applied(app, *calls):
    return app.plans.apply(executed(app, {"Change": list(calls)}).id)


@on(worlds.Directory)
def test_rollback_does_not_write_through_a_later_link(app, world, confined):
    plan = applied(app, command("rm -r old"))
    Path("elsewhere").mkdir()
    Path("elsewhere/notes.txt").write_text("later")
    (world.root / "old").symlink_to("../elsewhere")
    with pytest.raises(ConflictError, match=r"later edits in it: old/notes\.txt"):
        app.plans.rollback(plan.id)
    assert Path("elsewhere/notes.txt").read_text() == "later"


@on(worlds.Directory)
def test_rollback_does_not_begin_where_a_later_file_is_in_its_way(app, world, confined):
    plan = applied(app, command("rm calc.py; mkdir calc.py; echo new > calc.py/in"))
    world.put("calc.py/mine", "later")
    before = world.state()
    with pytest.raises(ConflictError, match=r"later edits in it: calc\.py\. Nothing"):
        app.plans.rollback(plan.id)
    assert world.state() == before


@on(worlds.Directory)
def test_a_private_folder_is_moved_as_one(app, world, confined):
    (world.root / "old").chmod(0o700)
    applied(app, command("mv old new"))
    assert (world.root / "new").stat().st_mode & 0o777 == 0o700


@pytest.mark.skipif(sys.platform != "linux", reason="sets an extended attribute")
@on(worlds.Directory)
def test_a_replaced_file_keeps_its_attributes_and_is_newer(app, world):
    os.setxattr(file := world.root / "calc.py", "user.origin", b"mine")
    os.utime(file, (0, 0))
    applied(app, write("calc.py", ""))
    assert (os.getxattr(file, "user.origin"), file.stat().st_mtime > 0) == (b"mine", True)


@on(worlds.Git)
def test_an_untracked_link_on_the_way_stops_apply(app, world):
    Path("big").mkdir()
    (world.root / "data").symlink_to("../big")
    plan = executed(app, {"Add": [write("data/README", "x")]})
    with pytest.raises(ConflictError, match=r"remove data\. Nothing was changed"):
        app.plans.apply(plan.id)
    assert app.plans.reject(plan.id).status == "rejected"


@on(worlds.Git)
def test_a_tracked_link_can_become_a_folder(app, world, confined):
    (world.root / "link").symlink_to("old")
    world.commit()
    applied(app, command("rm link; mkdir link; echo own > link/notes.txt"))
    notes = [(world.root / each / "notes.txt").read_text() for each in ("link", "old")]
    assert notes == ["own\n", "stale\n"]


@on(worlds.Git)
def test_a_failed_apply_leaves_a_file_that_the_user_had_emptied(app, world):
    world.git("update-index", "--assume-unchanged", "calc.py")
    world.put("calc.py", "")
    plan = executed(app, world.script)
    with pytest.raises(ConflictError, match="the apply was undone"):
        app.plans.apply(plan.id)
    assert (world.root / "calc.py").read_text() == ""


def test_a_checkout_with_a_colon_in_its_path_and_a_file_named_head(app):
    world = worlds.Git(name='a:"b').register(app)
    world.put("HEAD", "a file")
    world.commit()
    plan = app.plans.apply(executed(app, world.script).id)
    assert world.is_mended()
    app.plans.rollback(plan.id)
    assert not world.is_mended()


def test_folders_that_may_not_be_read_or_written():
    lowered = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    repository = {"PYTHONPATH": str(Path(__file__).parents[2])}
    program = [*lowered, sys.executable, "-c", WITHOUT_ROOTS_RIGHTS]
    done = subprocess.run(program, env=os.environ | repository, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="Python sets them on Linux only")
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("echo x > new", "new"),
        ("mv calc.py new; chmod +x new", "new"),
        ("mv calc.py test_calc.py", "test_calc.py"),
    ],
)
def test_attributes_that_a_rollback_would_drop_are_a_later_edit(app, world, confined, line, name):
    os.setxattr(world.root / "calc.py", "user.origin", b"mine")
    before, plan = world.state(), app.plans.apply(executed(app, {"Change": [command(line)]}).id)
    os.setxattr(world.root / name, "user.hold", b"yes")
    with pytest.raises(ConflictError, match=f"later edits in it: {name}. Nothing was changed"):
        app.plans.rollback(plan.id)
    os.removexattr(world.root / name, "user.hold")
    app.plans.rollback(plan.id)
    assert world.state() == before
