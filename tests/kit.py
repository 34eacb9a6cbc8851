"""Tools and checks that many tests share."""

import os
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing, suppress
from pathlib import Path

from legate import Agent, tool
from legate.testing import ScriptedModel


@tool(effect="read")
def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


@tool(effect="read")
def fail(message: str = "it broke") -> None:
    """Always fails."""
    raise RuntimeError(message)


@tool
def send(to: str) -> str:
    """Send a message, and count it."""
    with Path("sent.txt").open("a") as file:
        print(to, file=file)
    return f"sent to {to}"


def sent():
    return Path("sent.txt").read_text().split() if Path("sent.txt").exists() else []


class WatchedAgent(Agent):
    """An agent on which a test keeps the `requests` that its model got."""

    requests: list


def scripted(app, replies, *, strategy="react", native_tools=True, tools=None, **options):
    """An agent and its model."""
    model = ScriptedModel(replies, native_tools=native_tools)
    tools = [add, fail, send] if tools is None else tools
    agent = Agent("a", model=model, tools=tools, planning_strategy=strategy, app=app, **options)
    return agent, model


def types(app, session_id="last"):
    """The session's event types, without those that only store something."""
    events = app.sessions.events(session_id)
    return [e.type for e in events if e.type not in ("session.started", "content.stored")]


def data(app, event_type, session_id="last"):
    return [e.data for e in app.sessions.events(session_id) if e.type == event_type]


def said(request):
    return [(message.role, message.text) for message in request.messages]


def assert_sound(app):
    """Every session replays identically, and the log verifies."""
    replay = app.sessions.replay()
    assert replay.divergences == []
    assert replay.identical == replay.sessions > 0
    assert (problems := app.audit.verify().problems) == [], problems


def sql(home, script, *parameters):
    """Run SQL behind Legate's back, with the append-only triggers gone."""
    if (url := os.environ.get("LEGATE_DATABASE_URL", "")).startswith("postgres"):
        import psycopg

        with psycopg.connect(url) as connection:
            connection.execute("DROP TRIGGER IF EXISTS stored_events_append_only ON stored_events")
            cursor = connection.execute(script.replace("%", "%%").replace("?", "%s"), parameters)
            return cursor.fetchall() if cursor.description else []
    with closing(sqlite3.connect(home / "legate.db")) as connection, connection:
        connection.execute("DROP TRIGGER IF EXISTS stored_events_no_update")
        connection.execute("DROP TRIGGER IF EXISTS stored_events_no_delete")
        return connection.execute(script, parameters).fetchall()


def spawn(code, *arguments, **options):
    """Start a Python process, in which this module can be imported."""
    preamble = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})\n"
    command = [sys.executable, "-c", preamble + textwrap.dedent(code), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **pipes, **options)


def run_python(code, *arguments, status=0):
    with spawn(code, *arguments) as process:
        try:
            output, errors = process.communicate(timeout=120)
        finally:
            process.kill()
    assert process.returncode == status, errors
    return output


def read_every_file(folder):
    """As a tool that searches a project does. Gives their bytes."""
    contents = []
    for file in Path(folder).rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            contents.append(file.read_bytes())
    return b"".join(contents)
