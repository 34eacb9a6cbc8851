import os
import textwrap
from pathlib import Path

import pytest

from legate import ConfigurationError, ConflictError, LegateError
from legate.plans import resource_types
from tests.plans import worlds
from tests.plans.kit import call, executed, results, run_sql, worker, write


def test_a_type_with_two_parents_merges_their_fields(app):
    app.resources.add_type(
        "python", ["workspace"], {"checks": ["true"], "env": {"A": "1"}, "timeout": 9}
    )
    app.resources.add_type(
        "linted", ["git"], {"checks": ["echo $A$B"], "env": {"B": "2"}, "timeout": 5}
    )
    both = app.resources.add_type("service", ["python", "linted"], {"owner": "ops"})
    assert both.usable
    assert {key: both.fields[key] for key in ("checks", "env", "timeout", "owner", "shared")} == {
        "checks": ["echo $A$B", "true"],
        "env": {"A": "1", "B": "2"},
        "timeout": 9,
        "owner": "ops",
        "shared": [".venv", "node_modules"],
    }
    world = worlds.Git()
    added = app.resources.add(
        "it", "service", world.root, fields={"env": {"B": "3"}, "shared": None}
    )
    assert added.fields["shared"] == []
    plan = app.plans.apply(executed(app, world.script).id)
    assert [check.output for check in plan.checks] == ["13", ""]
    with pytest.raises(ConflictError, match="of the type 'python': service"):
        app.resources.remove_type("python")


def test_dependencies_come_along_read_only_and_never_form_a_cycle(app):
    library, shop = (
        worlds.Directory(name="library").register(app, "lib"),
        worlds.Sqlite().register(app, "db"),
    )
    app.resources.add("it", "directory", worlds.Directory().root, depends_on=["lib", "db"])
    with pytest.raises(ConfigurationError, match=r"cycle: (it|lib) → (it|lib) → "):
        app.resources.add("lib", "directory", library.root, depends_on=["it"], replace=True)
    with pytest.raises(ConflictError, match="depend on 'lib': it"):
        app.resources.remove("lib")
    calls = [
        call("read_file", path="lib/calc.py"),
        write("lib/x", ""),
        write("x", ""),
        write("it/x", "x\n"),
    ]
    plan = executed(app, {"Try": [*calls, run_sql("DELETE FROM items")]})
    assert results(app, plan) == [
        worlds.BROKEN,
        "lib may only be read",
        "a path begins with one of: lib, it",
        "wrote it/x",
        "attempt to write a readonly database",
    ]
    assert "+++ b/it/x\n" in app.plans.diff(plan.id)
    assert len(shop.state()) == 3


@pytest.mark.parametrize(
    ("type", "location", "fields", "message"),
    [
        ("gti", ".", {}, "unknown resource type 'gti'; did you mean 'git'"),
        ("files", ".", {}, "only lends its fields"),
        ("git", "project", {}, "is not a git checkout"),
        ("directory", "nowhere", {}, "nowhere is missing"),
        ("directory", "", {}, "a location is text"),
        ("file", "project", {}, "is not a file"),
        ("sqlite", "project/calc.py", {}, "file is not a database"),
        ("duckdb", "project/calc.py", {}, "not a valid DuckDB"),
        ("sqlite", "home/legate.db", {}, "Legate's own"),
        ("postgresql", "host/db", {}, "such as postgresql://"),
        ("postgresql", "ENV:LEGATE_DATABASE_URL", {}, "LEGATE_DATABASE_URL"),
        ("mysql", "mysql://h/db", {"credential": "hunter22"}, "unknown credential '…'"),
        ("cloud.s3", "bucket", {}, "such as s3://"),
        ("directory", "project", {"timeuot": 1}, "did you mean 'timeout'"),
        ("directory", "project", {"timeout": "soon"}, "positive"),
        ("directory", "project", {"ignore": "*.log"}, "a list of texts"),
    ],
)
def test_a_bad_resource_is_refused_with_the_cause(app, type, location, fields, message):
    worlds.Directory()
    with pytest.raises(LegateError, match=message):
        app.resources.add("it", type, location, fields=fields)
    assert app.resources.list() == []


def test_a_password_in_a_url_becomes_a_credential(app):
    added = app.resources.add("db", "postgresql", "postgresql://ann:p%40ss-word@db.example/shop")
    assert (added.location, added.fields["credential"]) == (
        "postgresql://db.example/shop",
        "resource-db",
    )
    assert [each.type for each in app.auth.credentials()] == ["basic"]
    assert "ss-word" not in str(app.audit.log())


def test_a_package_adds_a_type_by_its_entry_point(app, monkeypatch):
    Path("site/notes-1.dist-info").mkdir(parents=True)
    Path("site/notes-1.dist-info/METADATA").write_text("Name: notes\nVersion: 1\n")
    Path("site/notes-1.dist-info/entry_points.txt").write_text(
        "[legate.resources]\nnotes = notes:TYPE\n"
    )
    source = """
        from legate.plans import CopiedFiles, ResourceType

        KEPT = {"a.txt": b"a", "../escape": b""}

        class Notes(CopiedFiles):
            def listing(self): return {path: len(text) for path, text in KEPT.items()}
            def download(self, path, target): target.write_bytes(KEPT[path])
            def upload(self, path, source): KEPT[path] = source.read_bytes()
            def delete(self, path): del KEPT[path]

        TYPE = ResourceType("notes", ["files"], sandbox=Notes)
    """
    Path("site/notes.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(os.path.abspath("site"))  # noqa: PTH100
    monkeypatch.setattr(resource_types, "_installed", resource_types._installed.__wrapped__)
    app.resources.add("it", "notes", "anywhere")
    script = {"Note": [write("b.txt", "b")]}
    with pytest.raises(ConfigurationError, match="/escape', which cannot be a file's path"):
        executed(app, script)
    import notes

    del notes.KEPT["../escape"]
    plan = app.plans.apply(executed(app, {"Note": [write("a.txt", "A"), write("b.txt", "b")]}).id)
    assert notes.KEPT == {"a.txt": b"A", "b.txt": b"b"}
    app.plans.rollback(plan.id)
    assert notes.KEPT == {"a.txt": b"a"}


def test_each_resource_has_its_own_credential_or_is_not_added(app):
    names = ["x" * 60 + end for end in "ab"]
    added = [app.resources.add(n, "postgresql", f"postgresql://ann:{n}@db/shop") for n in names]
    assert len({each.fields["credential"] for each in added}) == 2
    for url in ("postgresql://:password@db/shop", "postgresql://db:5432/shop?user=ann@corp"):
        with pytest.raises(ConfigurationError, match=r"username|%40"):
            app.resources.add("other", "postgresql", url)
    assert (len(app.resources.list()), len(app.auth.credentials())) == (2, 2)


def test_a_password_that_is_part_of_the_type_and_the_location_leaves_them_whole(app):
    added = app.resources.add("db", "postgresql", "postgresql://postgres:postgres@db/postgres")
    assert (added.type, added.location) == ("postgresql", "postgresql://db/postgres")
    assert app.plans.create("Look", agent=worker(app, {}).name, resources=["db"]).id
