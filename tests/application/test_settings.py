import inspect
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
    named = {name for name in settings._NAMES if not name.startswith("webhooks_")}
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
