from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from legate import ConfigurationError, Legate, StoreError, migrations
from legate.projections import tables
from tests.kit import run_python, scripted, sql
from tests.store import schema


@pytest.fixture
def store(home):
    with Legate() as app:
        scripted(app, ["hello"])[0].ask("hi", session_id="s")
    return home


@pytest.mark.sqlite
def test_the_store_and_its_key_are_private(store):
    assert {(store / name).stat().st_mode & 0o777 for name in ("master.key", "legate.db")} == {
        0o600
    }


@pytest.mark.sqlite
def test_a_missing_key_is_an_error_and_is_not_replaced(store):
    secret = (store / "master.key").read_text()
    (store / "master.key").unlink()
    with pytest.raises(ConfigurationError, match="master key is missing"):
        Legate().sessions.list()
    assert not (store / "master.key").exists()
    assert Legate(master_key=secret).sessions.events("s")[-1].data["answer"] == "hello"


def test_a_wrong_key_is_named_by_its_source(store):
    with pytest.raises(ConfigurationError, match="in LEGATE_MASTER_KEY is not the key"):
        Legate(master_key="another secret").sessions.list()


def test_a_key_from_the_environment_leaves_no_file(home, monkeypatch):
    monkeypatch.setenv("LEGATE_MASTER_KEY", "a long secret")
    assert Legate().sessions.list() == []
    assert not (home / "master.key").exists()


@pytest.mark.sqlite
def test_a_future_store_is_refused_and_left_untouched(store):
    sql(store, "UPDATE legate_version SET version_num = '9999'")
    before = {file.name: file.read_bytes() for file in store.iterdir()}
    with pytest.raises(StoreError, match=r"newer release \(schema 9999"):
        Legate().sessions.list()
    assert {file.name: file.read_bytes() for file in store.iterdir()} == before


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes.db").write_text("shopping list " * 100)
    with pytest.raises(StoreError, match=r"notes\.db failed: file is not a database"):
        Legate("sqlite:///notes.db").sessions.list()


def test_a_path_may_hold_any_character(tmp_path):
    with Legate(home=tmp_path / "100% d'été ?#") as app:
        assert scripted(app, ["ok"])[0].ask("go").success
        assert len(app.sessions.list()) == 1


def test_migrations_make_the_tables_that_the_read_models_declare(app):
    with app._ctx.projector.connect() as connection:
        ours = {
            "include_name": lambda name, kind, _: kind != "table" or name in tables.metadata.tables
        }
        context = MigrationContext.configure(connection, opts=ours)
        assert compare_metadata(context, tables.metadata) == []
    files = sorted(Path(migrations.__file__).parent.glob("versions/0*.py"))
    assert tuple(file.name[:4] for file in files) == migrations.REVISIONS


@pytest.mark.sqlite
def test_a_new_store_is_what_the_migrations_would_make():
    found = migrations.SQLITE_SCHEMA.read_text("utf-8")
    assert found == schema.script(), "run `python -m tests.store.schema`"


@pytest.mark.sqlite
def test_a_first_run_imports_nothing_heavy():
    loaded = run_python("""
        from legate import Agent
        from legate.testing import ScriptedModel
        Agent("b", model=ScriptedModel(["ok"])).ask("go")
        print(*sys.modules)
    """).split()
    assert not {"alembic", "sqlalchemy", "fastapi", "google.genai", "jsonschema"} & set(loaded)
