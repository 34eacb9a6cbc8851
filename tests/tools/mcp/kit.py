"""Entries for the test servers, and what those have heard."""

import json
import subprocess
import sys
import time
from pathlib import Path

from legate import Agent
from legate.testing import FunctionModel, call
from tests.kit import data

RAW = str(Path(__file__).with_name("raw_server.py"))
SDK = str(Path(__file__).with_name("sdk_server.py"))


def stdio(*words, name="raw", **keys):
    return {"name": name, "command": sys.executable, "args": ["-S", RAW, "stdio", *words], **keys}


def obey(request):
    """A model that makes the call that it is told to make, and repeats the result."""
    last = request.messages[-1]
    if last.role == "tool":
        return last.text
    name, _, arguments = last.text.partition(" ")
    return call(name, **json.loads(arguments or "{}"))


def agent_with(app, *servers, name="a", **options):
    model = FunctionModel(obey)
    return Agent(
        name, model=model, planning_strategy="react", mcp_servers=servers, app=app, **options
    )


def outcome(app, agent, tool, session_id=None, **arguments):
    """The `tool.finished` of a run that calls the tool, or else why its outcome is unknown."""
    result = agent.ask(f"{tool} {json.dumps(arguments)}", session_id=session_id)
    if result.status == "suspended":
        (request,) = result.pending
        assert request.kind == "unknown_outcome"
        assert app.pending.resolve(request.id, error="it did not happen").success
        return {"status": "unknown", "error": request.why}
    assert result.success, result.error_message
    return data(app, "tool.finished", result.session_id)[-1]


def offered(app, session_id="last"):
    """The tools of the session's latest request, by name."""
    seq = [e.seq for e in app.sessions.events(session_id) if e.type == "model.requested"][-1]
    return {spec.name: spec for spec in app.sessions.request(session_id, seq).tools}


def heard(method=None):
    file = Path("heard.jsonl")
    lines = map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else [])
    return [line for line in lines if method in (None, line.get("method"))]


def calls():
    return [line["params"]["name"] for line in heard("tools/call")]


def running(pids=None):
    """Which of the servers' processes are left. An orphan that nobody reaps has ended."""
    pids = ",".join(map(str, pids or [line["pid"] for line in heard("start")]))
    rows = subprocess.run(["ps", "-o", "pid=,stat=", "-p", pids], capture_output=True, text=True)
    return [int(row.split()[0]) for row in rows.stdout.splitlines() if "Z" not in row]


def eventually(condition):
    for _ in range(1500):
        if condition():
            return
        time.sleep(0.02)
    raise AssertionError("it never happened")
