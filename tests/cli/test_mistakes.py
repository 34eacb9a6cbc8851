"""Easy mistakes do no harm, and are told apart."""

import re
from pathlib import Path
from typing import get_args

import pytest

from legate.projections.records import SessionStatus
from tests.cli.reference import leaves


@pytest.fixture
def recorded(cli, server):
    server.script = ["Hello."]
    cli("agent", "execute", "helper", "-", "--session-id", "s12", "--user", "u", stdin=b"Hi\r\n")


def test_erasing_twice_does_not_reach_a_longer_id(cli, refused, recorded):
    cli("session", "fork", "s12", "--at", "1", "--as", "s1")
    assert cli("session", "delete", "s1", "--force").out == "Erased 1 session:\n  s1\n"
    assert "whole id" in refused("session", "delete", "s1", "--force")
    assert cli("session", "delete", "--user-id", "u", "--force", "--json").json["erased"] == ["s12"]


def test_input_loses_its_line_ending(app, recorded):
    assert app.sessions.messages("s12")[0].text == "Hi"


def test_a_fork_with_nothing_to_run_says_so(cli, recorded):
    said = cli("session", "fork", "s12", "--at", "1", "--as", "f").err
    assert "nothing ran" in said
    assert "legate agent chat helper --session-id f" in said


@pytest.mark.parametrize("name", ["master.key", "legate.db", "legate.db-wal", "legate.db-locks"])
def test_no_command_writes_over_the_store(cli, refused, recorded, home, name):
    Path("link").symlink_to(home / name)
    for target in (home / name, "link"):
        for command in (("session", "export", "s12"), ("audit", "checkpoint"), ("db", "backup")):
            assert "is the store's" in refused(*command, "-o", target, "--force")
        assert "is the store's" in refused("agent", "export", "helper", "-o", target)
    cli("audit", "verify")


@pytest.mark.parametrize("verb", ["verify", "checkpoint"])
def test_a_missing_store_is_not_intact(refused, home, verb):
    assert refused("audit", verb) == f"Error: there is no store at {home / 'legate.db'}"
    assert "No such file" in refused("session", "replay", "nosuch.json")
    assert not (home / "legate.db").exists()


def test_an_unknown_agent_outside_a_project_names_the_store(refused, home):
    said = refused("agent", "execute", "helper", "Hi")
    assert "this folder is no project" in said
    assert str(home / "legate.db") in said


def test_a_file_of_another_kind_is_not_damage(cli, refused, recorded):
    cli("session", "export", "s12", "-o", "page.html")
    cli("audit", "checkpoint", "-o", "point.json")
    cli("db", "backup", "copy.db")
    kinds = {"page.html": "an HTML page", "point.json": "a checkpoint", "copy.db": "a database"}
    for file, kind in kinds.items():
        assert f"it is {kind}" in refused("audit", "verify", file)
        assert f"it is {kind}" in refused("session", "import", file)


def test_a_file_that_cannot_be_read_names_the_cause(refused, project):
    Path("key.txt").write_text("a" * 64, "utf-16")
    assert "not UTF-8" in refused("audit", "verify", "s.json", "--public-key", "key.txt")
    assert "No such file" in refused("audit", "verify", "s.json", "--public-key", "no.txt")
    project("tools/wide.py", "")
    Path("tools/wide.py").write_text("x = 1\n", "utf-16")
    assert "save the file as UTF-8" in refused("tool", "list")


def test_limits_are_merged_shown_and_removed_one_by_one(cli, refused):
    def budget(*options):
        found = cli("agent", "save", "a", *options, "--json").json["definition"]["budget"]
        return {key: value for key, value in found.items() if value is not None}

    prices = "--prices", "input=1", "--prices", "output=2"
    budget("--budget", "run_steps=3", "--safety", "read-only", *prices)
    assert budget("--budget", "day_steps=9", "--prices", "input=5") == {
        "run_steps": 3,
        "day_steps": 9,
    }
    assert budget("--unset", "budget.run_steps") == {"day_steps": 9}
    shown = cli("agent", "status", "a").out
    for part in ('{"day_steps": 9}', '{"read_only": true}', '{"input": 5.0, "output": 2.0}'):
        assert part in shown
    assert budget("--unset", "budget", "--budget", "run_steps=1") == {"run_steps": 1}
    assert "no key 'steps'" in refused("agent", "save", "a", "--unset", "budget.steps")


def test_an_agent_outlives_its_file_until_it_is_deleted(cli, refused, project):
    project("agents/a.yaml", "name: a")
    cli("agent", "stop", "a", "--force")  # A command saves what the file defines.
    assert "then delete it again" in refused("agent", "delete", "a", "--force")
    Path("agents/a.yaml").unlink()
    assert "`legate agent delete a` removes it" in cli("agent", "list").err
    cli("agent", "delete", "a", "--force")
    assert cli("agent", "list", "--json").json == []


@pytest.mark.parametrize(
    ("line", "advice"),
    [("budget: 5", "an object of keys and values"), ("safety: {deny: echo}", "a list")],
)
def test_a_definition_is_faulted_without_python(refused, line, advice):
    Path("a.yaml").write_text(f"name: a\n{line}")
    assert refused("agent", "import", "a.yaml").endswith(f"should be {advice}")


def test_a_list_takes_every_status_and_tells_an_agent_from_an_application(cli, recorded):
    for status in get_args(SessionStatus):
        assert len(cli("session", "list", "--status", status, "--json").json) == (
            status == "success"
        )
    assert "'--status': 'x' is not one of" in cli("session", "list", "--status", "x", status=2).err
    found = cli("session", "list", "helper")
    assert "follows --agent" in found.out + found.err


def test_a_skill_that_does_not_load_is_not_called_missing(cli, project):
    project("skills/refunds.yaml", "name: [")
    listed = cli("skill", "list")
    assert "refunds is malformed" in listed.err
    assert "There are no skills" not in listed.out + listed.err


def test_help_names_no_python_type(cli):
    for words, _ in leaves():
        assert not re.search(r"<(str|int|path|list)", cli(*words, "--help").out), words


def test_a_providers_error_has_the_status_and_the_url(cli, server, monkeypatch):
    root = server.env["OPENAI_BASE_URL"].removesuffix("/v1")
    monkeypatch.setenv("OPENAI_BASE_URL", root.replace("//", "//ann:hunter2@"))
    said = cli("agent", "execute", "helper", "Hi", status=1).err
    assert re.search(rf"\(HTTP 4\d\d from {root}/chat/completions\)", said)
    monkeypatch.setenv("OPENAI_BASE_URL", "nonsense")
    assert "8000/v1" in cli("doctor", status=1).out
