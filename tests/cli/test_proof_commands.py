"""Exports, checkpoints, backups and erasure."""

import json
import os
import shutil
from pathlib import Path

import pytest

from legate import Legate
from tests.kit import assert_sound, scripted, sql

TEXT = "Zebra é \u202e\x9b\r\n\u2028"
OTHER_KEY = "ab" * 32


@pytest.fixture(autouse=True)
def sessions(app):
    agent, _ = scripted(app, ["Noted.", "Hello."])
    agent.ask(TEXT, session_id="s", user_id="mia")
    agent.ask("Hi", session_id="t", user_id="bo")


@pytest.fixture
def exported(cli):
    cli("session", "export", "s", "-o", "s.json")
    return Path("s.json")


def test_a_file_verifies_and_replays_with_no_store(cli, exported):
    Path("key").write_text(cli("audit", "public-key").out)
    Path("piped.json").write_text(cli("session", "export", "s").out)
    assert exported.stat().st_mode & 0o777 == 0o600
    os.environ["LEGATE_HOME"] = "elsewhere"
    for file in ("s.json", "piped.json"):
        assert "was not checked" in cli("audit", "verify", file).out
        assert "signed by the given key" in cli("audit", "verify", file, "--public-key", "key").out
    assert "2 identical" in cli("session", "replay", "s.json", "piped.json").out
    wrong = cli("audit", "verify", exported, "--public-key", OTHER_KEY, status=1).out
    assert wrong.startswith("export s: it is signed by another key")
    assert not Path("elsewhere").exists()


def test_import(cli, refused, exported, app):
    key = cli("audit", "public-key", "--json").json["public_key"]
    assert "already a session 's'" in refused("session", "import", exported)
    assert "not checked" in cli("session", "import", exported, "--as", "copy").err
    assert_sound(app)
    os.environ["LEGATE_HOME"] = "elsewhere"
    assert "another key" in refused("session", "import", exported, "--public-key", OTHER_KEY)
    imported = cli("session", "import", exported, "--public-key", key, "--json")
    assert (imported.json["id"], imported.err) == ("s", "")
    shown = cli("session", "show", "s").out
    assert "┆ answer   Noted." in shown
    assert f"signed by {key[:16]}" in shown


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda text: text[:-40], "cut off"),
        (lambda text: text.replace("Zebra", "Horse"), "event 3"),
        (lambda text: text.replace('"exported_at": "2', '"exported_at": "1'), "signature"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "newer release"),
    ],
    ids=["cut", "altered", "header", "newer"],
)
def test_a_spoiled_export_is_refused(cli, refused, exported, app, spoil, says):
    exported.write_text(spoil(exported.read_text()))
    before = app.audit.log()
    verdict = cli("audit", "verify", exported, status=1)
    assert says in verdict.out + verdict.err
    assert says in refused("session", "replay", exported)
    assert says in refused("session", "import", exported, "--as", "copy")
    assert app.audit.log() == before


def test_a_page(cli):
    assert cli("session", "export", "s", "-o", "s.html", "--json").json["format"] == "html"
    for page in (Path("s.html").read_text(), cli("session", "export", "s", "--format=html").out):
        assert page.startswith("<!doctype html>")
        assert "Zebra é <mark>U+202E</mark>" in page


@pytest.mark.parametrize("command", ["session export s", "audit checkpoint", "db backup"])
def test_a_file_is_replaced_only_on_request(cli, refused, command):
    write, file = [*command.split(), "-o"], Path("file")
    assert "no folder nope" in refused(*write, "nope/file")
    assert "not a regular file" in refused(*write, ".", "--force")
    file.write_text("earlier")
    assert "--force" in refused(*write, file, status=2)
    assert file.read_text() == "earlier"
    cli(*write, file, "--force")
    assert file.stat().st_size > 100
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_checkpoint_needs_only_the_public_key(cli, home):
    key = cli("audit", "checkpoint", "-o", "signed", "--json").json["public_key"]
    assert (
        cli("audit", "checkpoint").json["streams"]
        == json.loads(Path("signed").read_text())["streams"]
    )
    verify = ["audit", "verify", "--checkpoint", "signed"]
    assert "was not checked" in cli(*verify).out
    assert "another key" in cli(*verify, "--public-key", OTHER_KEY, status=1).out
    (home / "master.key").unlink()
    assert "No seal was opened" in cli(*verify, "--public-key", key).out
    sql(home, "DELETE FROM stored_events WHERE topic = 'run.finished'")
    assert "are missing" in cli(*verify, "--public-key", key, status=1).out


def test_a_backup_opens_with_the_master_key(cli, home):
    Path("restored").mkdir()
    assert "master key is not in it" in cli("db", "backup", "restored/legate.db").err
    shutil.copy(home / "master.key", "restored")
    with Legate(home="restored") as restored:
        assert [row.id for row in restored.sessions.list()] == ["t", "s"]
        assert_sound(restored)


def test_a_backup_does_not_replace_the_store(refused, home):
    assert "is the store" in refused("db", "backup", home / "legate.db", "--force")


def test_delete_asks_first_and_names_the_copies(cli, refused, app):
    app.sessions.fork("s", 7, new_id="my fork")
    assert "--force" in refused("session", "delete", "s", status=2)
    declined = cli("session", "delete", "--user", "mia", stdin=b"\n", terminal=True, status=1)
    assert "Really erase 2 sessions for good?" in declined.err
    assert len(app.sessions.list()) == 3
    erased = cli("session", "delete", "s", stdin=b"y\n", terminal=True).out
    assert erased.startswith("Erased 1 session:\n  s\n")
    assert erased.endswith("  legate session delete 'my fork'\n")
    assert "unknown session" in refused("session", "show", "s")
    assert_sound(app)


def test_delete_by_user_and_age(cli):
    def delete(*options):
        return cli("session", "delete", *options, "--json").json

    nothing = {"erased": [], "copies": [], "user_state": False}
    assert delete("--older-than", "12h") == delete("--user", "zoe") == nothing
    assert delete("--user", "bo", "--force")["erased"] == ["t"]
    assert delete("--older-than", "0s", "--force")["erased"] == ["s"]
    cli("audit", "verify")
