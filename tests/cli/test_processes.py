"""What only a real process shows: signals, pipes and terminals."""

import json
import os
import pty
import resource
import select
import signal
import threading
from pathlib import Path

import httpx
import pytest

from tests.kit import assert_sound, scripted

pytestmark = pytest.mark.slow

NOISY = """
    import atexit, os, subprocess
    from legate import tool

    print("loading")
    atexit.register(print, "leaving")

    @tool
    def noisy():
        "Prints in every way."
        print("running")
        os.write(1, b"raw\\n")
        subprocess.run(["echo", "child"])
        return "é"
"""


def test_a_project_cannot_spoil_json(start, project):
    project("tools/noisy.py", NOISY)
    os.environ["PYTHONIOENCODING"] = "ascii"
    process = start("tool", "execute", "noisy", "--json")
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, json.loads(output)["result"]) == (0, "é")
    assert set(errors.split()) == {"loading", "running", "raw", "child", "leaving"}


def test_a_closed_pipe_is_quiet(start, app):
    scripted(app, ["line\n" * 50_000])[0].ask("Go")
    process = start("session", "show", "last", "--full")
    assert process.stdout.readline().startswith("Session")
    process.stdout.close()
    assert process.stderr.read() == ""
    assert process.wait(60) == 1


def test_tail_follows_another_process(start, app):
    agent, _ = scripted(app, ["First.", "Second."])
    agent.ask("One", session_id="s")
    text, lines = start("session", "tail", "s"), start("session", "tail", "s", "--json")
    events = map(json.loads, lines.stdout)
    for answer in ("First.", "Second."):
        assert any(f"answer   {answer}" in line for line in text.stdout)
        assert any(event["data"].get("answer") == answer for event in events)
        if answer == "First.":
            agent.ask("Two", session_id="s")
    text.send_signal(signal.SIGINT)
    assert (text.wait(60), text.stderr.read()) == (130, "")


def test_tail_ends_at_an_erasure(start, app):
    scripted(app, ["First."])[0].ask("One", session_id="s")
    text, lines = start("session", "tail", "s"), start("session", "tail", "s", "--json")
    for process, end in ((text, "answer"), (lines, "run.finished")):
        assert any(end in line for line in process.stdout)
    app.sessions.delete("s")
    assert (text.wait(60), lines.wait(60)) == (0, 0)
    assert "erased   by " in text.stdout.read()
    assert json.loads(lines.stdout.read())["type"] == "session.erased"


def test_a_full_disk_fails_an_export_and_keeps_the_earlier_file(start, app):
    scripted(app, ["word " * 200_000])[0].ask("Go")
    app.sessions.list()
    app.audit.public_key()
    Path("out").mkdir()
    Path("out/s.json").write_text("earlier")
    for command in (["session", "export", "last"], ["db", "backup"]):
        process = start(*command, "-o", "out/s.json", "--force", preexec_fn=small_disk)
        output, errors = process.communicate(timeout=60)
        assert (process.returncode, output, len(errors.splitlines())) == (1, "", 1)
        assert {p.name: p.read_text() for p in Path("out").iterdir()} == {"s.json": "earlier"}
    assert app.audit.verify().ok


def test_a_full_disk_fails_a_run_and_leaves_the_log_valid(start, server, app):
    server.script = [os.urandom(500_000).hex()]
    process = start("agent", "execute", "helper", "Hi", preexec_fn=small_disk)
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, output, len(errors.splitlines())) == (1, "", 1)
    assert len(server.requests) == 1
    assert_sound(app)


def small_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))


def hang(server):
    """Make the server's next reply wait. Gives the events of its arrival and its release."""
    asked, released = threading.Event(), threading.Event()

    def script(_):
        server.script = ["Still here."]
        asked.set()
        released.wait(60)
        return "Too late."

    server.script = script
    return asked, released


def test_ctrl_c_cancels_a_run_and_exits_130(start, server, app):
    asked, released = hang(server)
    process = start("agent", "execute", "helper", "Hi")
    assert asked.wait(60)
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate(timeout=60)
    released.set()
    assert (process.returncode, output, errors) == (130, "", "")
    assert app.sessions.get("last").status == "cancelled"


def test_cancel_reaches_a_run_in_another_process(cli, refused, start, server):
    asked, released = hang(server)
    process = start("agent", "execute", "helper", "Hi", "--session-id", "s")
    assert asked.wait(60)
    assert "live process" in refused("session", "resume", "s")
    assert "The run of session s is cancelled." in cli("session", "cancel", "s").out
    released.set()
    assert process.wait(60) == 1
    assert "the run was cancelled" in process.stderr.read()


def test_ctrl_c_in_a_chat_cancels_only_the_turn(start, server, app):
    asked, released = hang(server)
    ours, theirs = pty.openpty()
    process = start("agent", "chat", "helper", stdin=theirs, stdout=theirs, stderr=theirs)

    def read_prompt():
        seen = b""
        while b"you> " not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096)
        return seen.decode()

    read_prompt()
    os.write(ours, b"One\n")
    assert asked.wait(60)
    process.send_signal(signal.SIGINT)
    assert "Cancelled." in read_prompt()
    released.set()
    os.write(ours, b"Two\n")
    assert "Still here." in read_prompt()
    os.write(ours, b"exit\n")
    assert process.wait(60) == 0
    os.close(ours)
    os.close(theirs)
    assert [run.status for run in app.sessions.runs("last")] == ["cancelled", "success"]


def test_web_start_announces_where_and_how(start, refused):
    process = start("web", "start", "--port", "0", "--json")
    announced = json.loads(process.stdout.readline())
    headers = {"authorization": f"Bearer {announced['token']}"}
    response = httpx.get(f"{announced['url']}/api/v1/sessions", headers=headers, trust_env=False)
    assert response.json()["items"] == []
    assert "cannot listen" in refused("web", "start", "--port", announced["url"].split(":")[-1])
    process.send_signal(signal.SIGINT)
    assert (process.wait(60), process.stdout.read()) == (0, "")
