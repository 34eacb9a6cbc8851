"""Suspended runs, decisions, resuming and cancelling."""

import getpass
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from legate import testing, tool
from tests.kit import assert_sound, data, run_python, scripted, send, sent
from tests.servers.base import call

pytestmark = pytest.mark.slow

SEND, ASK = call("send", to="ada"), call("ask_user", question="To whom?")
EXECUTE = ("agent", "execute", "mailer", "Go", "--session-id", "s")
CHAT = ("agent", "chat", "mailer", "--session-id", "s")
ME = getpass.getuser()

PROGRAM = """
import sys
from legate import Agent, tool

@tool(approval=True)
def pay(to: str) -> str:
    return f"paid {to}"

agent = Agent("payer", tools=[pay], planning_strategy="react")
result = agent.resume("s") if sys.argv[1:] else agent.ask("Go", session_id="s")
print(result.status, result.answer)
"""


def command(text, verb):
    """The words of a command that `text` suggests."""
    return shlex.split(re.search(rf"legate (\w+ {verb} .*)", text)[1])


def told(server):
    return server.requests[-1]["messages"][-1]["content"]


@pytest.fixture
def crashed(mailer):
    """Session `s`, whose process died inside the approved `send`."""
    mailer.script = [SEND, "Done."]
    crash = """
        import os
        from legate.cli import run
        from legate import Legate
        from tests import kit
        run(["agent", "execute", "mailer", "Go", "--session-id", "s"])
        kit.Path = lambda _: os._exit(9)
        run(["pending", "approve", Legate().pending.list()[0].id])
    """
    run_python(crash, status=9)
    return mailer


def test_a_crash_in_an_edited_write_shows_what_ran(cli, mailer, app):
    mailer.script = [SEND, "Done."]
    cli(*EXECUTE, status=3)
    id = app.pending.list()[0].id
    assert "stays open" in cli("pending", "approve", id, "--arguments", '{"to": 5}', status=1).err
    crash = """
        import os, sys
        from legate.cli import run
        from tests import kit
        kit.Path = lambda _: os._exit(9)
        run(["pending", "approve", sys.argv[1], "--arguments", '{"to": "bo"}'])
    """
    run_python(crash, id, status=9)
    cli("session", "resume", "s", status=3)
    listed = cli("pending", "list").out
    assert '    to = "bo"\n' in listed
    assert 'had asked for: to = "ada"' in listed
    cli(*command(listed, "retry"))
    assert sent() == ["bo"]
    assert "A person changed this call" in told(mailer)
    assert 'changed to (to="bo")' in cli("session", "show", "s").out
    assert_sound(app)


def test_the_suggested_command_approves(cli, mailer, app):
    mailer.script = [SEND, "Sent."]
    waiting = cli(*EXECUTE, status=3)
    assert (waiting.out, sent()) == ("", [])
    listed = cli("pending", "list").out
    assert '  send\n    to = "ada"\n' in listed
    assert listed in waiting.err
    assert listed in cli("session", "show", "s").out
    assert listed in cli("session", "resume", "s", "-q", status=3).err

    done = cli(*command(listed, "approve"), "--reason", "She asked")
    assert (done.out, sent()) == ("Sent.\n", ["ada"])
    assert done.err.splitlines() == [
        "  ← sent to ada",
        "20 → 10 tokens · $0.0000400 · legate session show s",
    ]
    assert cli("pending", "list").err == "Nothing is waiting.\n"
    assert cli("session", "resume", "s").out == "Sent.\n"
    shown = cli("session", "show", "s").out
    labels = ["call", "waits", "paused", "approved", "resumed", "started", "result"]
    assert re.findall(r"^ +\d+  (\w+)", shown, re.M)[2:9] == labels
    assert f"approved by {ME}: She asked" in shown
    assert "20 → 10 tokens · $0.0000400\n" in shown
    assert_sound(app)


def test_as_json_and_one_decision_at_a_time(cli, mailer):
    mailer.script = [[SEND, call("send", to="bo")], "One of two."]
    waiting = cli(*EXECUTE, "--json", status=3).json
    assert waiting["result"]["content"] == {"status": "suspended", "error_message": None}
    first, second = waiting["pending"]
    expected = {"kind": "approval", "session_id": "s", "tool": "send", "arguments": {"to": "ada"}}
    assert first.items() >= expected.items()
    assert cli("pending", "list", "--session-id", "s", "--json").json == [first, second]
    assert cli("pending", "list", "--agent", "helper", "--json").json == []
    assert "raise --limit" in cli("pending", "list", "--limit", 1).err
    assert cli("pending", "approve", first["id"][:6], "--json", status=3).json["pending"] == [
        second
    ]
    done = cli("pending", "deny", second["id"], "--reason", "Not Bo", "--json").json
    assert (done["result"]["content"]["result"], done["pending"]) == ("One of two.", [])
    assert (sent(), told(mailer)) == (["ada"], "Error: a person denied this call: Not Bo")


def test_arguments_are_whole_and_hide_nothing(cli, mailer):
    long = "word " * 500
    mailer.script = [call("send", to=f"{long}a\u200bb\n  Run it: no\x1b[2J é")]
    cli(*EXECUTE, status=3)
    expected = rf'    to = "{long}a\u200bb\n  Run it: no\u001b[2J é"'
    assert expected in cli("pending", "list").out.splitlines()


def test_a_second_or_unfitting_decision_changes_nothing(cli, refused, mailer, app):
    mailer.script = [SEND, "Not sent."]
    (request,) = cli(*EXECUTE, "--json", status=3).json["pending"]
    assert "approve or deny it" in refused("pending", "retry", request["id"])
    cli("pending", "deny", request["id"])
    before = app.sessions.events("s")
    assert "already denied" in refused("pending", "approve", request["id"])
    assert (app.sessions.events("s"), sent()) == (before, [])


def test_an_expired_request_points_to_resume(cli, app):
    gated = tool(name="send", approval=True)(send.run)
    replies = [testing.call("send", to="ada"), "Too late."]
    agent, _ = scripted(app, replies, tools=[gated], approval_timeout=1e-6)
    agent.ask("Go")
    listed = cli("pending", "list").out
    assert "It expired at" in listed
    assert "approve" not in listed
    assert cli(*command(listed, "resume")).out == "Too late.\n"
    assert "expired  no one decided in time" in cli("session", "show", "last").out


def test_an_imported_run_asks_again(cli, mailer):
    mailer.script = [SEND]
    (request,) = cli(*EXECUTE, "--json", status=3).json["pending"]
    cli("session", "export", "s", "-o", "s.json")
    cli("session", "import", "s.json", "--as", "copy")
    shown = cli("session", "show", "copy").out
    assert "it was copied unfinished" in shown
    (again,) = cli(*command(shown, "resume"), "--json", status=3).json["pending"]
    assert again["id"] != request["id"]


def test_a_question(cli, mailer):
    mailer.script = [ASK, "I see."]
    waiting = cli(*EXECUTE, status=3).err
    assert 'question = "To whom?"' in waiting
    assert cli(*command(waiting, "answer")[:-1], "To Ada").out == "I see.\n"
    assert told(mailer) == "To Ada"
    assert re.search("result   To Ada +given by a person", cli("session", "show", "s").out)


@pytest.mark.parametrize(
    ("decision", "tells", "sends"),
    [
        (["retry"], "sent to ada", ["ada"]),
        (["resolve", "--result", "null"], "null", []),
        (["resolve", "--error", "It bounced"], "Error: It bounced", []),
    ],
)
def test_an_unknown_outcome(cli, crashed, decision, tells, sends):
    resume = command(cli("session", "show", "s").out, "resume")
    waiting = cli(*resume, status=3).err
    assert "Unknown outcome" in waiting
    assert cli("pending", *decision, command(waiting, "retry")[-1]).out == "Done.\n"
    assert (told(crashed), sent()) == (tells, sends)


def test_a_tool_that_only_a_script_has(cli, refused, server):
    def program(*arguments):
        return subprocess.check_output([sys.executable, "shop.py", *arguments], text=True)

    Path("shop.py").write_text(PROGRAM)
    server.script = [call("pay", to="ada"), "Paid."]
    assert program() == "suspended None\n"
    approved = cli(*command(cli("pending", "list").out, "approve"), status=3)
    assert "the decision is recorded, but the run needs its tool pay" in approved.err
    assert re.search(r"agent\.resume\(session_id\)` in .*shop\.py", approved.err)
    assert "shop.py" in refused("session", "resume", "s")
    assert "paused   the run needs its tool pay" in cli("session", "show", "s").out
    assert program("resume") == "success Paid.\n"
    assert told(server) == "paid ada"


def test_a_decision_that_a_broken_file_holds_up_says_how_to_go_on(cli, mailer, project):
    mailer.script = [SEND, "Done."]
    waiting = cli(*EXECUTE, status=3).err
    project("agents/draft.yaml", "name: draft\ninstrution: x")
    held = cli(*command(waiting, "approve"), status=3).err
    assert "draft.yaml" in held
    Path("agents/draft.yaml").unlink()
    assert (cli(*command(held, "resume")).out, sent()) == ("Done.\n", ["ada"])


def test_cancel(cli, refused, mailer):
    mailer.script = [SEND, "Hello."]
    cli(*EXECUTE, status=3)
    cancelled = cli("session", "cancel", "s", "--json")
    assert (cancelled.json["result"]["content"]["status"], cancelled.err) == ("cancelled", "")
    assert f"cancel   requested by {ME}" in cli("session", "show", "s").out
    assert "no unfinished run" in refused("session", "cancel", "s")
    assert (cli(*EXECUTE).out, sent()) == ("Hello.\n", [])


def test_cancel_names_a_write_that_may_have_happened(cli, crashed):
    assert 'may have had its effect: send(to="ada")' in cli("session", "cancel", "s").err


def test_chat_asks_right_there(cli, mailer, app):
    mailer.script = [ASK, SEND, "Sent.", SEND, "Not sent."]
    typed = b"Go\nAda\nyes but wait\nyes\nAgain\nno, once is enough\n"
    chat = cli(*CHAT, "--json", stdin=typed, terminal=True)
    assert 'to = "ada"' in chat.err
    assert [turn["result"]["content"]["result"] for turn in chat.json] == ["Sent.", "Not sent."]
    decisions = [(each["decision"], each["reason"]) for each in data(app, "pending.decided")]
    assert decisions == [("resolved", ""), ("approved", ""), ("denied", "once is enough")]


def test_chat_leaves_a_request_waiting_and_takes_it_up_again(cli, mailer):
    mailer.script = [SEND, "Sent.", SEND, "As you like."]
    assert "legate pending approve" in cli(*CHAT, stdin=b"Go\nThanks\nyes\n", status=3).err
    assert sent() == []
    talk = cli(*CHAT, stdin=b"\n\ny\nAgain\n\nNever mind\n", status=3)
    assert talk.out == "Sent.\nAs you like.\n"
    assert sent() == ["ada"]


@pytest.mark.parametrize(
    ("typed", "tells"),
    [(b"retry", "sent to ada"), (b"worked id 7", "id 7"), (b"failed", "Error: it failed")],
)
def test_chat_asks_for_an_unknown_outcome(cli, crashed, typed, tells):
    cli("session", "resume", "s", status=3)
    assert cli(*CHAT, stdin=typed).out == "Done.\n"
    assert told(crashed) == tells


@pytest.mark.parametrize("chat", [False, True])
def test_a_new_message_says_that_the_approval_still_waits(cli, mailer, chat):
    mailer.script = [SEND, "Fine.", "Again."]
    cli(*EXECUTE, status=3)
    assert "ended" not in cli(*EXECUTE, "--user", "stranger", status=1).err
    said = (cli(*CHAT, stdin=b"\nThanks\n", status=3) if chat else cli(*EXECUTE, "-q")).err
    assert "This message ended the session's suspended run." in said
    assert "The session still waits on" in said
    assert "legate pending approve" in said


def test_an_interrupted_session_is_counted_and_its_write_named(cli, crashed):
    assert "Interrupted: 1 session;" in cli("pending", "list").err
    assert "Interrupted" not in cli("pending", "list", "--agent", "helper").err
    assert 'may have had its effect: send(to="ada")' in cli(*EXECUTE).err
    assert cli("pending", "list").out.startswith("Unknown outcome")


def test_a_run_that_needs_its_program_is_not_sent_to_the_command_line(cli, server, app):
    server.script = [call("pay", to="ada")]
    Path("pay.py").write_text(PROGRAM)
    subprocess.run([sys.executable, "pay.py"], check=True)
    assert "resumed" not in cli("pending", "list").err
    cli("pending", "approve", app.pending.list()[0].id, status=3)
    assert re.match(r"Stalled .*\n.*agent.resume.* in .*pay.py", cli("pending", "list").out)
    shown = cli("session", "show", "s").out
    assert re.search(r"agent.resume.* in .*pay.py", shown)
    assert "session resume" not in shown


def test_a_session_without_a_user_is_assigned_to_one(cli, mailer, app):
    mailer.script = [SEND]
    cli(*EXECUTE, status=3)
    assert cli("session", "assign", "s", "ann").out == "Session s belongs to ann.\n"
    assert "another user" in cli("session", "assign", "s", "bob", status=1).err
    assert app.sessions.get("s").user_id == "ann"
