"""Forks, diffs and replays against today's agent."""

import re
import sys

import pytest

from legate.cli.render.word_diff import marked
from tests.kit import assert_sound, scripted, sent
from tests.servers.base import call

SUM = call("calculator", operand1=5, operand2=3, operation="add")
FILLER = "".join(f"Keep to rule {number} of the house. " for number in range(20))


@pytest.fixture
def sums(cli, server):
    """Session `s`: its call is event 7, the result 8 and the answer 11."""
    server.script = [SUM, "It is 8."]
    cli("agent", "execute", "helper", "5 + 3?", "--session-id", "s")
    return server


def test_a_fork_with_another_result(cli, sums, app):
    sums.script = ["It is 9."]
    assert cli("session", "fork", "s", "--at", 8, "--result", 9, "--as", "f").out == "It is 9.\n"
    shown = cli("session", "show", "f").out
    assert "10 → 5 tokens · cost unknown\nEvents marked ┆ are inherited from s." in shown
    assert "  3┆ user     5 + 3?" in shown
    assert "  8  forked   from s at event 7" in shown
    assert cli("session", "diff", "s", "f").out.splitlines() == [
        "- session s",
        "+ session f",
        "",
        "  3  user     5 + 3?",
        '  7  call     calculator {"operand1": 5, "operand2": 3, "operation": "add"}',
        "  8- result   8.0",
        " 10+ result   9",
        " 11- answer   It is [-8-].",
        " 13+ answer   It is {+9+}.",
        "",
        "Different in 2 of 4 steps.",
    ]
    assert cli("session", "diff", "s", "f", "--json").json["identical"] is False
    assert cli("session", "diff", "s", "s").out.endswith("The same 4 steps.\n")
    assert_sound(app)


def test_a_fork_with_another_input_and_model(cli, sums):
    sums.script = [SUM, "Still 8."]
    options = ["--input", "3 + 5?", "--model", "openai/other", "--recorded-tools"]
    fork = cli("session", "fork", "s", "--at", 1, *options)
    assert (fork.out, sums.requests[-1]["model"]) == ("Still 8.\n", "other")
    assert "← (from the source) 8.0" in fork.err
    assert re.search("result   8.0 +from the source", cli("session", "show", "last").out)


def test_a_fork_with_nothing_to_run(cli, sums):
    assert cli("session", "fork", "s", "--at", 11).out == "It is 8.\n"
    assert cli("session", "fork", "s", "--at", 1).out == ""
    assert cli("session", "fork", "s", "--at", 1, "--as", "f", "--json").json["session_id"] == "f"


def test_writes_in_a_fork_wait_unless_allowed(cli, server, project):
    project(
        "tools/mail.py", "from tests import kit\nfrom legate import tool\nsend = tool(kit.send.run)"
    )
    cli("agent", "save", "helper", "-t", "send")
    server.script = [call("send", to="ada"), "Sent.", "Sent again."]
    cli("agent", "execute", "helper", "Go", "--session-id", "s")
    assert "a write in a fork" in cli("session", "fork", "s", "--at", 6, status=3).err
    assert sent() == ["ada"]
    assert cli("session", "fork", "s", "--at", 6, "--allow-writes").out == "Sent again.\n"
    assert sent() == ["ada", "ada"]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("--at 12", "no event 12: the session has 11"),
        ("--at 0", "no event 0"),
        ("--at 3 --result 1", "tool.requested"),
        ("--at 3 --as s", "already a session"),
        ("--at 3 --model gpt", "names no model"),
    ],
)
def test_a_refused_fork_changes_nothing(refused, sums, app, options, says):
    before = app.audit.log()
    assert says in refused("session", "fork", "s", *options.split())
    assert app.audit.log() == before


def test_a_long_diff_fits_and_shows_the_change(cli, app):
    for name, word in (("a", "zebra"), ("b", "giraffe")):
        agent, _ = scripted(app, [*["Yes."] * 5, f"{FILLER}{word} {FILLER}"])
        for _ in range(6):
            agent.ask(FILLER, session_id=name)
    text = cli("session", "diff", "a", "b").out
    assert max(map(len, text.splitlines())) <= 80
    assert all(part in text for part in ("[-zebra-]", "{+giraffe+}", "5 more steps", "--full"))
    assert cli("session", "diff", "a", "b", "--full").out.count("house") == 20 * 10


def test_replay_groups_by_cause_and_shows_the_changed_word(cli, server, monkeypatch):
    server.script = lambda _: "Hi."
    for number, word in enumerate(["kind", *["polite"] * 12]):
        cli("agent", "save", "helper", "--instruction", f"{FILLER}Be {word}. {FILLER}")
        cli("agent", "execute", "helper", "Hello", "--session-id", f"s{number:02}")
    cli("agent", "save", "helper", "--instruction", f"{FILLER}Be rude. {FILLER}")
    cli("session", "replay", "--all")
    replay = cli("session", "replay", "--all", "--current", status=1)
    assert re.findall(r"^\d.*", replay.out, re.M) == [
        "12 sessions · system prompt: 'polite.' is now 'rude.'",
        "1 session · system prompt: 'kind.' is now 'rude.'",
    ]
    assert (replay.out.count("Be [-polite-]."), replay.out.count("Be {+rude+}.")) == (1, 2)
    assert "and 1 more" in " ".join(replay.out.split())
    assert max(map(len, replay.out.splitlines())) <= 80
    assert (replay.err, len(server.requests)) == ("", 13)

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "\rReplayed 12 of 13\r" in cli("session", "replay", "--all").err


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("say it once", "say it once more", ("say it once", "say it once{+ more+}")),
        (
            "it is red or not so",
            "it is sky blue not so",
            ("it is [-red or-] not so", "it is {+sky blue+} not so"),
        ),
        ("one thing", "another", ("one thing", "another")),
        ("", "new", ("", "new")),
    ],
)
def test_marks(old, new, expected):
    assert marked(old, new) == expected
