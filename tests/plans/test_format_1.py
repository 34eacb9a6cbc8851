"""Plans that the release of format 1 left in review or applied, made by its own code."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from legate import ConflictError, Legate
from tests.plans import worlds
from tests.plans.conftest import ON_SERVERS

pytestmark = pytest.mark.slow

RELEASE = "3c5c441"
MAKE = """
import sys
from legate import Legate
from tests.plans import kit, worlds

with Legate() as app:
    app.resources.add("it", *sys.argv[1:3])
    plan = kit.executed(app, worlds.Sqlite.script)
    if sys.argv[3] == "applied":
        app.plans.apply(plan.id)
"""
KINDS = [
    pytest.param(kind, id=kind.type, marks=pytest.mark.postgres if kind in ON_SERVERS else ())
    for kind in (worlds.Sqlite, worlds.DuckDb, worlds.PostgreSql, worlds.MySql)
]


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    folder, git = tmp_path_factory.mktemp("release"), ["git", "-C", Path(__file__).parents[2]]
    archive = subprocess.run([*git, "archive", RELEASE, "legate", "tests"], capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the release's commit")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def leave(release, world, status, location=None):
    command = [sys.executable, "-c", MAKE, world.type, location or world.location, status]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(release)}, check=True)


@pytest.mark.parametrize("kind", KINDS)
def test_one_in_review_is_applied_after_a_new_diff(home, release, request, kind):
    leave(release, world := kind(request), "review")
    world.sql("UPDATE items SET price = 8 WHERE id = 2")
    with Legate() as app:
        assert '"name": "pen"' in app.plans.diff("last")
        with pytest.raises(ConflictError, match=r"`legate plan rebase \w+` makes a new diff"):
            app.plans.apply("last")
        assert world.shown in app.plans.diff(app.plans.rebase("last").id)
        app.plans.apply("last")
    assert world.state() == [(1, "pen", 5), (2, "ink", 8), (4, "100% d'art", None)]


@pytest.mark.parametrize("kind", KINDS)
def test_an_applied_one_is_rolled_back_unless_that_loses_an_edit(home, release, request, kind):
    before = (world := kind(request)).state()
    leave(release, world, "applied")
    world.edit()
    with Legate() as app:
        with pytest.raises(ConflictError, match=r"later edits|has changed since"):
            app.plans.rollback("last")
        world.sql("UPDATE items SET price = 5 WHERE id = 1")
        app.plans.rollback("last")
    assert world.state() == before


@pytest.mark.postgres
def test_one_whose_database_is_not_known_is_not_rolled_back(home, release, request):
    os.environ["SHOP_URL"] = (world := worlds.PostgreSql(request)).location
    leave(release, world, "applied", "ENV:SHOP_URL")
    with Legate() as app, pytest.raises(ConflictError, match="may now lead to another database"):
        app.plans.rollback("last")
