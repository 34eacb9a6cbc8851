"""Legate as a user gets it: in a clean environment, away from the clone."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.api.web.visitors import Visitor

pytestmark = pytest.mark.real_servers

ROOT = Path(__file__).parents[2]
UV = (sys.executable, "-m", "uv", "--quiet")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_a_wheel(source):
    """By way of the source distribution."""
    run(*UV, "build", "--python", sys.executable, "--out-dir", "dist", source)
    return next(Path("dist").glob("*.whl"))


def from_git(source):
    git = ("git", "-C", source, "-c", "user.name=Ada", "-c", "user.email=ada@example.com")
    for command in ("init", "add .", "commit -m Release"):
        run(*git, *command.split())
    return f"legate-agents @ git+{source.as_uri()}"


@pytest.mark.parametrize(
    ("packaged", "python"),
    [(as_a_wheel, sys.executable), (from_git, "python3.13")],
    ids=["wheel", "git"],
)
def test_it_scaffolds_runs_serves_and_replays(packaged, python, tmp_path):
    for name in ("LEGATE_HOME", "PYTHONPATH"):
        os.environ.pop(name, None)
    ignored = shutil.ignore_patterns(".*", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    run(*UV, "venv", "--no-python-downloads", "--python", python, "clean")
    pinned = ("--constraint", ROOT / "constraints.txt")
    run(*UV, "pip", "install", "--python", "clean", *pinned, packaged(source), "pytest")
    shutil.rmtree(source)

    legate = tmp_path / "clean/bin/legate"
    run(legate, "scaffold", "shop")
    os.chdir("shop")
    assert run(legate, "agent", "execute", "greeter", "Ada", "--quiet") == "Hello, Ada!\n"
    assert json.loads(run(legate, "session", "replay", "last", "--json"))["identical"] == 1
    assert "1 passed" in run(legate.with_name("pytest"))

    command = [legate, "web", "start", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            announced = json.loads(server.stdout.readline())
            with Visitor(announced["url"], announced["token"]) as admin:
                assert "Hello, Ada!" in admin.read("/sessions/last")
                assert "Quickstart" in admin.read("/docs")
                assets = re.findall(r'"(/ui/static/[^"]+)"', admin.get("/").text)
                assert {admin.get(each).status_code for each in assets} == {200}
        finally:
            server.kill()
