import os
from pathlib import Path

import pytest

from tests.servers.base import Call, Failure, Turn


def faults(cli):
    report = cli("doctor", "--json", status=1).json
    assert not report["ok"]
    return {check["name"]: check["detail"] for check in report["checks"] if not check["ok"]}


def test_db_status_creates_nothing_and_upgrade_does(cli, home):
    assert cli("db", "status", "--json").json["state"] == "missing"
    assert not home.exists()
    upgraded = cli("db", "upgrade", "--json").json
    assert (upgraded["state"], upgraded["revision"]) == ("current", upgraded["latest"])
    before = {file: file.read_bytes() for file in home.iterdir() if file.is_file()}
    assert "up to date" in cli("db", "status").out
    assert {file: file.read_bytes() for file in home.iterdir() if file.is_file()} == before


def test_doctor_sends_no_prompt(cli, server):
    lines = cli("doctor").out.splitlines()
    names = ["settings", "project", "store", "master", "model"]
    assert [line.split()[:2] for line in lines] == [["ok", name] for name in names]
    assert server.requests == []


def test_doctor_live_makes_one_call_and_says_what_works(cli, server):
    server.script = [Call("get_weather", {"city": "Oslo"}), "Sunny.", Failure(401, "Bad key.")]
    assert "works: it calls tools; it used 15 tokens" in cli("doctor", "--live").out
    assert len(server.requests) == 1
    assert "did not call the tool: 'Sunny.'" in cli("doctor", "--live", status=1).out
    assert "Bad key. (HTTP 401" in cli("doctor", "--live", status=1).out


def test_doctor_live_sends_the_settings_that_agents_give(cli, server):
    cli("agent", "save", "terse", "--model-settings", '{"top_p": 0.5}')
    server.script = [Call("get_weather", {"city": "Oslo"})] * 2
    assert 'with {"top_p": 0.5} works' in cli("doctor", "--live").out
    assert 0.5 in [request.get("top_p") for request in server.requests]


def test_doctor_live_says_what_is_wrong_with_a_call(cli, server):
    for reply, fault in [
        (Call("get_weather", {"town": "Oslo"}), """with wrong arguments: '{"town"""),
        (Call("get_weather", '{"city": '), "with wrong arguments"),
        (Call("weather", {"city": "Oslo"}), "called 'weather', and not get_weather"),
        (Turn("I will", finish="length"), "cut off at the output limit"),
    ]:
        server.script = [reply]
        assert fault in cli("doctor", "--live", status=1).out


def test_doctor_names_a_missing_key_and_makes_no_store(cli, home):
    assert "GOOGLE_API_KEY" in faults(cli)["model"]
    assert not home.exists()


def test_doctor_ignores_a_default_model_that_no_agent_uses(cli, project):
    project(".env", "OPENAI_API_KEY=sk-test-0123456789")
    project("agents/a.yaml", "name: a\nmodel: openai/gpt-test")
    assert "openai/gpt-test" in cli("doctor").out


def test_doctor_downloads_nothing(cli):
    pytest.importorskip("xllamacpp")
    os.environ.update(LEGATE_MODEL="local/default", LEGATE_MODEL_CACHE="cache")
    assert "local/default" in cli("doctor").out
    assert not Path("cache").exists()
    os.environ["LEGATE_MODEL"] = "local/nope.gguf"
    assert "no such file" in faults(cli)["model"]


def test_doctor_finds_a_wrong_or_exposed_master_key(cli, server, home):
    (home / "master.key").chmod(0o644)
    assert "chmod 600" in faults(cli)["master key"]
    os.environ["LEGATE_MASTER_KEY"] = "another"
    assert "is not the key" in faults(cli)["master key"]


@pytest.mark.parametrize(
    ("file", "text", "check", "says"),
    [
        ("legate.toml", "modle = 'x'", "settings", "did you mean 'model'?"),
        ("tools/t.py", "1 / 0", "project", "t.py, line 1: ZeroDivisionError"),
        ("agents/a.yaml", "name: a\ntools: [nope]", "project", "unknown tool 'nope'"),
        ("home/legate.db", "not a database " * 99, "store", "not a database"),
        ("home", "a file", "store", "cannot be written"),
    ],
    ids=["settings", "tool", "agent", "store", "home"],
)
def test_doctor_finds(cli, project, file, text, check, says):
    project(file, text)
    assert says in faults(cli)[check]
