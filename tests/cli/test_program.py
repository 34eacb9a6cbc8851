"""What holds for every command."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import legate
from legate.formatting.text import safe
from tests.cli import reference
from tests.kit import run_python, scripted, sql

NASTY = "a\x1b[2J\x07\x9b\u202e\rb [bold red]c[/oops]"
ESCAPED = r"a\u001b[2J\u0007\u009b\u202e\u000db [bold red]c[/oops]"


def test_the_manual_lists_the_real_commands():
    written = reference.MANUAL.read_text("utf-8")
    assert written == reference.manual(), "run `python -m tests.cli.reference`"


def test_every_command_takes_json():
    lacking = [w for w, c in reference.leaves() if not any("--json" in p.opts for p in c.params)]
    assert lacking == []


def test_json_holds_for_one_command_only(cli):
    assert cli("version", "--json").json == {"version": legate.__version__}
    assert cli("--version").out == f"legate {legate.__version__}\n"


def test_help_imports_nothing_heavy():
    output = run_python("""
        from legate.cli import run
        assert run(["--help"]) == 0
        heavy = ["pydantic", "sqlalchemy", "fastapi", "rich", "legate.application"]
        print([name for name in heavy if name in sys.modules])
    """)
    assert output.startswith("Usage: legate")
    assert output.endswith("[]\n")


def test_help_and_version(cli):
    assert cli("help").out == cli("--help").out
    assert cli("help", "session", "show").out == cli("session", "show", "-h").out
    assert cli("help", "db", "--json").json["commands"] == [
        "status",
        "upgrade",
        "backup",
        "restore",
        "copy",
        "rotate-key",
    ]
    assert "Commands:" in cli("agent", status=2).err
    assert cli("version").out == cli("--version").out == f"legate {legate.__version__}\n"
    assert cli("version", "--json").json == {"version": legate.__version__}


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("agnet", "Did you mean 'agent'"),
        ("help agent nope", "no command 'nope'"),
        ("session show", "legate session show --help"),
        ("session list --limit 0", "--limit"),
        ("session replay", "--all"),
        ("session replay last --all", "--all"),
        ("agent execute a hi --state k=word", "double quotes"),
        ("agent execute a hi --state k", "KEY=JSON"),
        ("pending resolve a", "--result or --error"),
        ("pending resolve a --result 1 --error b", "--result or --error"),
        ("pending resolve a --result word", "double quotes"),
        ("session fork a", "--at"),
        ("session fork a --at 1 --input b --result 1", "not both"),
        ("session state a --at 1 --set k=1", "the past cannot be changed"),
        ("session export a --format html --json", "-o FILE"),
        ("session delete", "give one of"),
        ("session delete a --user b", "give one of"),
        ("session delete --older-than 30", "as in 30d"),
        ("audit verify a --checkpoint b", "not both"),
        ("audit verify --public-key a", "needs a FILE"),
        ("usage --by colour", "not 'colour'"),
        ("usage --since yesterday", "2026-03-01"),
        ("db backup", "one file"),
        ("db backup a -o b", "one file"),
        ("tool execute echo message=a message=b", "twice"),
    ],
)
def test_wrong_usage(refused, command, says):
    assert says in refused(*command.split(), status=2)


@pytest.mark.parametrize(
    ("command", "says"),
    [
        *(
            (f"agent {verb} nope", "unknown agent 'nope'")
            for verb in ("status", "start", "stop", "delete", "export", "history", "chat")
        ),
        ("agent execute nope hi --json", "unknown agent 'nope'"),
        ("agent save a -t calculater", "did you mean 'calculator'?"),
        ("agent save a --model gpt", "'gpt' names no model"),
        ("agent save a --temperature 3", "temperature"),
        ("agent save a --unset colour", "unknown key 'colour'"),
        ("agent import nope.yaml", "nope.yaml cannot be read"),
        ("tool info nope", "unknown tool 'nope'"),
        ("tool execute nope", "unknown tool 'nope'"),
        *(
            (f"session {verb} nope", "unknown session 'nope'")
            for verb in ("show", "events", "state", "tail", "replay", "resume", "cancel", "export")
        ),
        ("session delete nope --force", "unknown session 'nope'"),
        ("session delete --older-than 99999999w --force", "1,000 years"),
        ("session fork nope --at 1", "unknown session 'nope'"),
        ("session import nope.json", "nope.json cannot be read"),
        ("pending approve nope", "unknown request 'nope'"),
        ("audit verify nope.json --public-key abc", "64 hex digits"),
        ("session show last", "no sessions yet"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(refused, app, command, says):
    assert says in refused(*command.split())
    assert app.audit.log() == []


def test_a_missing_provider_key_starts_no_session(cli, refused, app):
    cli("agent", "save", "a")
    assert "GOOGLE_API_KEY" in refused("agent", "execute", "a", "hi")
    assert app.sessions.list() == []


def test_a_missing_master_key_is_not_replaced(cli, refused, home):
    cli("db", "upgrade")
    (home / "master.key").unlink()
    assert "master key is missing" in refused("session", "list")
    assert not (home / "master.key").exists()


def test_broken_yaml(refused, project):
    project("agents/a.yaml", "name: a\ntools: [echo\n")
    assert "a.yaml, line 3: broken YAML" in refused("agent", "import", "agents/a.yaml")
    assert "a.yaml, line 3: broken YAML" in refused("agent", "list")


@pytest.mark.parametrize("command", ["db status", "db upgrade", "agent save a", "audit verify"])
def test_a_future_store_is_left_alone(cli, refused, home, command):
    cli("db", "upgrade")
    with closing(sqlite3.connect(home / "legate.db")) as connection, connection:
        connection.execute("UPDATE legate_version SET version_num = '9999'")
    before = (home / "legate.db").read_bytes()
    assert "newer release" in refused(*command.split())
    assert (home / "legate.db").read_bytes() == before


def test_controls_and_markup_are_shown_not_obeyed(cli, app):
    agent, _ = scripted(app, [NASTY], instruction=NASTY, description=NASTY)
    agent.ask(NASTY)
    for command in ("session show last", "session list", "session request last 5", "agent list"):
        assert ESCAPED in cli(*command.split()).out
    for command in ("session events last", "session search bold", "agent status a"):
        assert not set(cli(*command.split()).out) & set("\x1b\x07\x9b\u202e\r")
    events = cli("session", "events", "last", "--json")
    assert events.out.replace("\n", "").isprintable()
    assert events.json[-1]["data"]["answer"] == NASTY


def test_errors_escape_what_they_quote(refused):
    line = refused("agent", "import", "a\x1b[2J\n\udcff.yaml")
    assert line.startswith(r"Error: a\u001b[2J \udcff.yaml")
    assert refused("version", "--\x1b\u202e", status=2).isprintable()


def test_ordinary_text_is_left_as_it_is():
    text = "tab\there\n東京 👩‍👩‍👧 שלום"
    assert safe(text) == text


def test_warnings_follow_the_log_level(cli, app, home, caplog):
    caplog.set_level("WARNING", "legate")  # Restores the level afterwards.
    scripted(app, ["Hi."])[0].ask("Hello")
    sql(home, "UPDATE stored_events SET state = x'00' WHERE topic = 'run.finished'")
    assert "WARNING: an event is unreadable" in cli("projections", "rebuild").err
    os.environ["LEGATE_LOG_LEVEL"] = "error"
    assert cli("projections", "rebuild").err == ""


def test_a_file_that_cannot_be_written(cli, refused):
    cli("agent", "save", "a")
    line = refused("agent", "export", "a", "-o", "nope/a.yaml")
    assert line == "Error: nope/a.yaml cannot be written: there is no folder nope"
    assert not Path("nope").exists()
