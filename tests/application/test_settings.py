import inspect
import os
from pathlib import Path

import pytest

from legate import Agent, ConfigurationError, Legate, configure
from legate.application import settings
from legate.application.settings import load_settings
from legate.testing import ScriptedModel


def test_each_source_gives_way_to_the_one_before(monkeypatch):
    Path("legate.toml").write_text('\ufeffmodel = "toml"\r\n')
    assert load_settings().model == "toml"
    Path(".env").write_text("\ufeffLEGATE_MODEL = dotenv\r\n")
    assert load_settings().model == "dotenv"
    monkeypatch.setenv("LEGATE_MODEL", "environment")
    assert load_settings().model == "environment"
    configure(model="configured")
    assert load_settings().model == "configured"
    assert load_settings(model="argument").model == "argument"
    configure(model="")
    assert load_settings().model == "environment"


def test_every_setting_can_be_configured():
    named = {name for name in settings.SETTINGS if not name.startswith("webhooks_")}
    assert inspect.signature(configure).parameters.keys() == named | {"webhooks"}
    configure(max_runs=3, worker=False, allowed_hosts=["a.example", "b.example"])
    found = load_settings()
    assert (found.max_runs, found.worker) == (3, False)
    assert found.allowed_hosts == ("a.example", "b.example")


def test_a_projects_store_is_in_it_and_out_of_git(tmp_path, monkeypatch):
    monkeypatch.delenv("LEGATE_HOME")
    Path("legate.toml").touch()
    Path("src").mkdir()
    monkeypatch.chdir("src")
    Legate().sessions.list()
    assert (tmp_path / ".legate/.gitignore").read_text() == "*\n"
    (tmp_path / ".env").write_text("LEGATE_HOME=data")
    assert load_settings().database == load_settings().database == tmp_path / "data/legate.db"


def test_an_argument_for_either_place_beats_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("LEGATE_DATABASE_URL", "sqlite:///elsewhere.db")
    assert load_settings().database == tmp_path / "elsewhere.db"
    assert load_settings(home="mine").database == tmp_path / "mine/legate.db"


def test_configure_applies_to_agents_that_start_afterwards(tmp_path):
    configure(home=tmp_path / "other", app_name="shop")
    Agent("a", model=ScriptedModel(["ok"])).ask("go")
    assert Legate(home=tmp_path / "other").sessions.get("last").app_name == "shop"


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("modle = 'x'", "did you mean 'model'"),
        ("model = 3", "model must be text"),
        ("model = ", "cannot be read as TOML"),
        ("master_key = 'x'", "set LEGATE_MASTER_KEY"),
        ("log_level = 'loud'", "unknown log level 'loud'"),
        ("database_url = 'postgresql://u:hunter2@h/d'", "has a password"),
        ("database_url = 'mysql://u:hunter2@h/d'", r"\(mysql:\.\.\.\) is not sqlite:///PATH"),
    ],
)
def test_a_bad_setting_is_named(toml, message):
    Path("legate.toml").write_text(toml)
    with pytest.raises(ConfigurationError, match=message):
        Legate()


def test_the_settings_in_force_can_be_read_without_the_secrets():
    settings = Legate(app_name="shop", api_token="a secret token").settings
    assert (settings["app_name"], settings["max_runs"]) == ("shop", 100)
    assert "a secret token" not in str(settings)


def test_dotenv_only_fills_the_gaps_of_the_environment(monkeypatch):
    Path("legate.toml").touch()
    Path(".env").write_text("SHOP_KEY=file\nSHOP_EMPTY=file\nSHOP_NEW=file")
    monkeypatch.setenv("SHOP_KEY", "mine")
    monkeypatch.setenv("SHOP_EMPTY", "")
    before = dict(os.environ)
    load_settings()
    assert dict(os.environ) == before | {"SHOP_EMPTY": "file", "SHOP_NEW": "file"}


def test_an_unread_dotenv_is_named_only_for_a_variable_that_is_needed():
    Path(".env").write_text("SHOP_KEY=1\nLEGATE_MASTER_KEY=2")
    mentions = ConfigurationError("no tool is called SHOP_KEY")
    assert settings.with_dotenv_hint(mentions, load_settings()) is mentions
    with Legate("sqlite:///shop/legate.db", home="shop") as app:
        app.sessions.list()
    Path("shop/master.key").unlink()
    with pytest.raises(ConfigurationError, match=r"\.env sets LEGATE_MASTER_KEY, but is read"):
        Legate("sqlite:///shop/legate.db", home="shop").sessions.list()


def test_each_type_of_setting_is_read_from_toml_and_from_text(monkeypatch):
    Path("legate.toml").write_text(
        "max_runs = 7\ncors_origins = ['a', 'b']\n[webhooks]\nlistener_enabled = false"
    )
    monkeypatch.setenv("LEGATE_WEBHOOKS_LISTEN_PORT", "81")
    monkeypatch.setenv("LEGATE_ENV", "Production")
    found = load_settings()
    assert (found.max_runs, found.cors_origins) == (7, ("a", "b"))
    assert (found.webhooks.listener_enabled, found.webhooks.listen_port) == (False, 81)
    assert (found.env, found.allow_runtime_tool_load) == ("production", False)
    monkeypatch.setenv("LEGATE_WEBHOOKS_LISTEN_PORT", "0")
    with pytest.raises(ConfigurationError, match="webhooks_listen_port is a whole number from 1"):
        load_settings()
