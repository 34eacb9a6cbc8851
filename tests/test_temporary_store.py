"""The pytest plugin's store, as a project's own test run meets it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SHOP = '''
import dotenv
from legate import Agent, Legate, ToolContext, tool
from legate.api import create_app
from legate.testing import FunctionModel, call

dotenv.load_dotenv()

@tool(effect="read")
def visit(context: ToolContext) -> list:
    """Count a visit."""
    for key in ("app:visits", "user:visits"):
        context.state.add(key)
    return [context.state["app:visits"], context.state["user:visits"]]

@tool(approval=True)
def refund() -> str:
    """Refund."""

def reply(request):
    last = request.messages[-1]
    return call(last.text) if last.role == "user" else last.text

app = Legate(api_token="t" * 32)
model, budget = FunctionModel(reply), {"day_steps": 5}
agent = Agent("shop", tools=[visit, refund], model=model, budget=budget)
api = create_app(app)
'''

TESTS = """
import os, subprocess, sys
from unittest.mock import patch
import pytest
from starlette.testclient import TestClient
from legate import Legate
from shop import agent, api, app

def ids(app=app):
    return sorted(row.id for row in app.sessions.list())

@pytest.mark.parametrize("user", ["ann", "ann", "bob"])
def test_each_begins_afresh(user):
    assert (ids(), list(app.pending.list()), app.usage()) == ([], [], [])
    assert agent.ask("visit", session_id="s", user_id=user).answer.replace(" ", "") == "[1,1]"
    assert agent.ask("refund", session_id="s").status == "suspended"
    client = TestClient(api, headers={"Authorization": "Bearer " + "t" * 32})
    asked = {"input": "refund", "session_id": "http"}
    sent = client.post("/api/v1/agents/shop/runs", json=asked, headers={"Idempotency-Key": "k"})
    assert sent.is_success, sent.text
    assert ids() == ["http", "s"]

class TestSeeded:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def seed(cls):
        agent.ask("visit", session_id="seed", user_id="ann")

    @pytest.mark.parametrize("n", range(2))
    def test_a_wider_fixture_keeps_its_data(self, n):
        assert ids() == ["seed"]
        assert agent.ask("visit", user_id="ann").answer.replace(" ", "") == "[2,2]"

def test_a_child_shares_it(tmp_path):
    assert ids() == []
    code = "import legate.testing as t, legate; "
    code += "legate.Agent('c', model=t.ScriptedModel('Hi')).ask('Hi', session_id='child')"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
    assert ids() == ["child"]

def test_an_empty_environment_changes_nothing():
    with patch.dict(os.environ, clear=True):
        assert Legate().config.database == app.config.database

def test_a_named_store_is_used(tmp_path, monkeypatch):
    assert Legate(home=tmp_path).config.database == tmp_path / "legate.db"
    monkeypatch.setenv("LEGATE_HOME", str(tmp_path / "own"))
    assert Legate().config.database == tmp_path / "own" / "legate.db"
"""

WHERE = """
from legate import Legate

def test_where():
    print("\\nstore:", Legate().config.database)
"""


def run_pytest(*options, **files):
    for name, text in files.items():
        Path(f"{name}.py").write_text(text)
    Path("tmp").mkdir(exist_ok=True)
    plugins = ["-p", "legate.testing.plugin", "-p", "no:cacheprovider"]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TMPDIR": str(Path("tmp").resolve())}
    command = [sys.executable, "-m", "pytest", "-q", *plugins, *options]
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    return done.stdout + done.stderr


@pytest.mark.sqlite
@pytest.mark.parametrize("options", [(), ("-p", "xdist.plugin", "-n", "2", "--dist", "loadscope")])
def test_a_projects_tests_start_afresh_and_reach_no_configured_store(home, options):
    Path("legate.toml").write_text('database_url = "sqlite:///real/toml.db"')
    Path(".env").write_text(f"LEGATE_DATABASE_URL=sqlite:///{Path.cwd()}/real/dotenv.db")
    output = run_pytest(*options, shop=SHOP, conftest="import shop", test_shop=TESTS)
    assert "8 passed" in output.splitlines()[-1], output
    assert not home.exists()
    assert not Path("real").exists()
    assert list(Path("tmp").glob("legate-*")) == []


def test_a_database_in_the_environment_is_used_only_if_the_project_says_so():
    os.environ["LEGATE_DATABASE_URL"] = url = "postgresql://127.0.0.1/production"
    assert "tmp/legate-test-" in run_pytest("-s", test_where=WHERE)
    Path("pytest.ini").write_text("[pytest]\nlegate_store = configured")
    assert f"store: {url}" in run_pytest("-s")
    assert "temporary or configured, not 'real'" in run_pytest("-o", "legate_store=real")


def test_other_tests_pay_for_no_import_file_or_fixture():
    plain = """
import os, sys

def test_plain(request):
    assert request.fixturenames == ["request"]
    assert not {"pydantic", "sqlite3", "legate.application"} & sys.modules.keys()
    assert not [name for name in os.listdir("tmp") if "legate" in name]
"""
    assert "1 passed" in (output := run_pytest(test_plain=plain)), output
