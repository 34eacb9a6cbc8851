"""A first project, and one more agent's file."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from legate import extras


def in_project(*command, **options):
    run = {"cwd": "my shop", "capture_output": True, "text": True}
    return subprocess.run([sys.executable, "-m", *command], **run, **options)


@pytest.mark.slow
def test_a_new_project_runs_and_its_test_notices_a_change(cli):
    del os.environ["LEGATE_HOME"]
    cli("skaffold", "my shop")
    assert (
        in_project("legate", "agent", "execute", "greeter", "Ada", "-q").stdout == "Hello, Ada!\n"
    )
    typed = "print(greeter.ask('Bob').answer, greet('Cy'), len(app.sessions.list()))\n"
    assert "Hello, Bob! Hello, Cy! 2" in in_project("legate", "console", input=typed).stdout
    assert "1 passed" in in_project("pytest").stdout
    agent = Path("my shop/agents/assistant.py")
    agent.write_text(agent.read_text().replace("friendly", "curt"))
    assert "'friendly' is now 'curt'" in in_project("pytest").stdout


def test_a_project_depends_on_this_copys_source_and_replaces_nothing(cli, refused, home):
    files = cli("scaffold", "shop", "--dir", "work", "--json").json
    assert {"work/shop/.env.example", "work/shop/.gitignore"} <= set(files)
    source = Path(extras.__file__).parents[1].as_uri()
    assert Path("work/shop/requirements.txt").read_text() == f"legate-agents @ {source}\npytest\n"
    assert not home.exists()
    Path("work/shop/legate.toml").unlink()
    Path("work/shop/tools/greeting.py").write_text("mine")
    assert "--force replaces it" in refused("scaffold", "shop", "--dir", "work")
    assert not Path("work/shop/legate.toml").exists()
    cli("scaffold", "shop", "--dir", "work", "--force")
    assert "def greet" in Path("work/shop/tools/greeting.py").read_text()
    assert "--dir" in refused("scaffold", "../elsewhere")


def test_an_agent_is_generated_as_a_file_that_loads(cli, refused):
    Path("legate.toml").touch()
    options = ["--instruction", "Say: 'a' # b\nc", "-t", "echo, calculator", "--webhook-enabled"]
    cli("agent", "generate", "team/_helper", *options)
    keys = yaml.safe_load(Path("agents/team__helper.yaml").read_text())
    assert (keys["instruction"], keys["tools"]) == ("Say: 'a' # b\nc", ["echo", "calculator"])
    assert keys["webhook"] == {"secret": "ENV:TEAM__HELPER_WEBHOOK_SECRET"}
    assert (
        cli("agent", "status", "team/_helper", "--json").json["owner"] == "agents/team__helper.yaml"
    )
    assert "--force" in refused("agent", "generate", "team/_helper")
    assert "defines the agent" in refused("agent", "generate", "team/_helper", "--dir", "other")
    assert "unknown tool" in refused("agent", "generate", "other", "--tools", "nothing")
    cli("agent", "generate", "team/_helper", "--force")
