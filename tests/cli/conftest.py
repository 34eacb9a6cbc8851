import io
import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from legate.cli import run
from tests.servers.openai import OpenAIServer

_MAIL = """
    from legate import tool
    from tests import kit

    send = tool(name="send", approval=True)(kit.send.run)
"""
_MAILER = """
    name: mailer
    tools: [send, ask_user]
    planning_strategy: react
    prices: {input: 1, output: 2}
"""


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def eighty_columns(home):
    os.environ["COLUMNS"] = "80"


@pytest.fixture
def cli(capfd, monkeypatch):
    """Runs a command in this process, and checks its exit status."""

    def cli(*arguments, status=0, stdin=b"", terminal=False):
        stream = io.TextIOWrapper(io.BytesIO(stdin), "utf-8")
        stream.isatty = lambda: terminal
        monkeypatch.setattr(sys, "stdin", stream)
        capfd.readouterr()
        outcome = Outcome(run([str(each) for each in arguments]), *capfd.readouterr())
        assert outcome.status == status, outcome
        return outcome

    return cli


@pytest.fixture
def refused(cli):
    """Runs a command that must fail with one line and no output, and gives the line."""

    def refused(*arguments, status=1, **options):
        outcome = cli(*arguments, status=status, **options)
        assert outcome.out == ""
        (line,) = outcome.err.splitlines()
        assert line.startswith("Error: ")
        return line

    return refused


@pytest.fixture
def start():
    """Starts a command in a process of its own."""
    started = []

    def start(*arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-m", "legate", *arguments]
        started.append(subprocess.Popen(command, text=True, **pipes | options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def server(cli):
    """A model server, and the saved agent `helper` that uses it."""
    with OpenAIServer() as server:
        os.environ.update(server.env, LEGATE_MODEL=server.model)
        cli("agent", "save", "helper", "-t", "calculator", "--planning-strategy", "react")
        yield server


@pytest.fixture
def project(monkeypatch):
    """Writes a file of a project."""
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def write(name, text):
        Path("legate.toml").touch()
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(textwrap.dedent(text))

    return write


@pytest.fixture
def mailer(project, server):
    """A project's agent `mailer` on the model server. Its tool `send` needs approval."""
    project("tools/mail.py", _MAIL)
    project("agents/mailer.yaml", _MAILER)
    return server
