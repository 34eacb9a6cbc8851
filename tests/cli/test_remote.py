"""`--server`, from a folder whose own store stays empty."""

import json
import os
import shlex
import signal
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
from fastapi import FastAPI

from legate import Agent, Legate
from legate.api import create_app
from legate.testing import FunctionModel
from tests.api.protocols.conftest import GATE, obey, pay, wait
from tests.api.serving import TOKEN, eventually, served
from tests.kit import add

ODD = "team/ann@example.com ?#%2F"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    home = tmp_path_factory.mktemp("service")
    with Legate(home=home, api_token=TOKEN) as app:
        tools = [add, pay, wait, "ask_user"]
        options = {"model": FunctionModel(obey), "planning_strategy": "react", "app": app}
        clerk = Agent("clerk", tools=tools, can_delegate_to=[Agent("till", **options)], **options)
        clerk.ask("add these\u2028now", session_id=ODD, user_id="ann", state={"colour": "red"})
        clerk.ask("pay", session_id="waiting")
        site = FastAPI()
        site.mount("/legate", create_app(app))
        with served(site) as http:
            yield SimpleNamespace(app=app, home=home, url=str(http.base_url.join("legate")))


@pytest.fixture
def there(cli, service, home):
    os.environ["LEGATE_API_TOKEN"] = TOKEN
    yield lambda *arguments, **options: cli(*arguments, "--server", service.url, **options)
    assert not (home / "legate.db").exists()


READS = [
    ("agent", "list"),
    ("agent", "status", "clerk"),
    ("agent", "history", "clerk"),
    ("agent", "export", "clerk"),
    ("session", "list"),
    ("session", "list", "--limit", "1"),
    ("session", "list", "legate", "ann", "--status", "success"),
    ("session", "show", ODD),
    ("session", "show", "wait"),
    ("session", "events", ODD, "--limit", "3"),
    ("session", "request", ODD, "5"),
    ("session", "state", ODD, "--at", "1"),
    ("session", "search", "these"),
    ("session", "diff", ODD, "waiting"),
    ("session", "replay", ODD, "waiting"),
    ("pending", "list"),
    ("audit", "log", "--name", ODD),
    ("audit", "verify"),
    ("audit", "public-key"),
    ("usage", "--by", "user", "--by", "day", "--since", "2020-01-01T00:00+01:00"),
    ("tool", "list"),
    ("tool", "info", "echo"),
]


@pytest.mark.slow
@pytest.mark.parametrize("arguments", READS, ids=" ".join)
def test_a_read_prints_what_it_would_on_the_server(there, cli, service, monkeypatch, arguments):
    for more in ((), ("--json",)):
        remote = there(*arguments, *more)
        with monkeypatch.context() as local:
            local.setenv("LEGATE_HOME", str(service.home))
            assert remote.out.replace(f" --server {service.url}", "") == cli(*arguments, *more).out


def test_a_run_is_noted_as_it_goes_and_can_be_continued(there):
    first = there("agent", "execute", "clerk", "add", "--state", "n=1", "--user", "bob")
    assert first.out == "Got 5\n"
    assert "→ add(a=2, b=3)" in first.err
    short = first.err.split()[-1]
    again = there("session", "execute", "clerk", "more", "--session-id", short, "--json").json
    assert again["result"]["content"]["result"] == "Heard add | more"
    assert there("session", "state", short, "--set", "m=2").json == {"n": 1, "m": 2}
    assert there("agent", "execute", "clerk", "hi", "--transfer-to", "till").out == "Heard hi\n"
    assert "the model broke" in there("agent", "execute", "clerk", "break", status=1).err


def test_the_commands_that_it_suggests_work_as_pasted(there, cli, service):
    waiting = there("agent", "execute", "clerk", "pay", status=3)
    line = next(line for line in waiting.err.splitlines() if "Run it:" in line)
    assert cli(*shlex.split(line.partition("legate ")[2])).out == "Got paid\n"
    assert service.app.audit.log(action="pending.decided")[0].actor == "api"


def test_decisions_take_a_prefix(there):
    def asked(text):
        return there("agent", "execute", "clerk", text, "--json", status=3).json["pending"][0]["id"]

    assert there("pending", "answer", asked("ask")[:8], "Green").out == "Got Green\n"
    assert there("pending", "resolve", asked("ask"), "--result", "7").out == "Got 7\n"
    assert "too dear" in there("pending", "deny", asked("pay"), "--reason", "too dear").out


def test_a_chat_streams_and_decides(there):
    said = there("agent", "chat", "clerk", stdin=b"hello\npay\nyes\n")
    assert said.out == "Heard hello\nGot paid\n"


def test_a_fork_is_exported_verified_cancelled_and_erased(there, service):
    fork = there("session", "fork", ODD, "--at", "1", "--input", "pay", "--json", status=3).json
    short = fork["session_id"][:8]
    there("session", "resume", short, status=3)
    there("session", "cancel", short)
    there("session", "export", short, "-o", "fork.json")
    there("audit", "checkpoint", "-o", "checkpoint.json")
    key = service.app.audit.public_key()
    assert there("audit", "verify", "fork.json", "--public-key", key, "--json").json["ok"]
    assert there("audit", "verify", "--checkpoint", "checkpoint.json", "--json").json["ok"]
    assert there("session", "replay", "fork.json", "waiting", "--json").json["identical"] == 2
    erased = there("session", "delete", short, "--force", "--json").json["erased"]
    assert erased == [json.loads(Path("fork.json").read_text())["session_id"]]


def test_a_prefix_of_a_name_changes_no_session(there):
    assert "give its whole id" in there("session", "delete", "wait", "--force", status=1).err
    started = there("agent", "execute", "clerk", "hi", "--session-id", "waitin", "--json").json
    assert started["session_id"] == "waitin"
    there("session", "delete", "waitin", "--force")


def test_an_agent_is_stopped_and_started(there):
    there("agent", "stop", "till", "--force")
    assert "is stopped" in there("agent", "execute", "till", "hi", status=1).err
    there("agent", "start", "till")
    there("agent", "execute", "till", "hi")


@pytest.mark.slow
def test_ctrl_c_cancels_the_run_and_tail_follows_it(there, start, service):
    GATE.clear()
    os.environ["LEGATE_SERVER"] = service.url
    asking = start("agent", "execute", "clerk", "wait", "--session-id", "slow")
    assert "wait()" in asking.stderr.readline()
    tail = start("session", "tail", "slow", "--json")
    assert json.loads(tail.stdout.readline())["seq"] == 1
    asking.send_signal(signal.SIGINT)
    assert asking.wait(60) == 130
    assert eventually(lambda: service.app.sessions.get("slow").status == "cancelled")
    there("session", "delete", "slow", "--force")
    assert json.loads(tail.communicate(timeout=60)[0].splitlines()[-1])["type"] == "session.erased"


def test_faults_are_named(refused, service, home):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nobody = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert "no answer from" in refused("usage", "--server", nobody, "--token", "t")
    options = "--server", service.url
    assert "LEGATE_API_TOKEN" in refused(*options, "session", "list")
    assert "not this server's" in refused(*options, "--token", "wrong", "session", "list")
    auditor = service.app.tokens.create("reader", "auditor").token
    assert "role operator" in refused(
        *options, "--token", auditor, "agent", "execute", "clerk", "hi"
    )
    options += "--token", TOKEN
    assert "unknown session" in refused(*options, "session", "show", "..")
    assert "only locally" in refused(*options, "agent", "delete", "clerk", "--force", status=2)
    for url in ("", "example.com", "http://ann:secret@127.0.0.1"):
        assert "takes a URL" in refused("usage", "--server", url)
    elsewhere = service.url.removesuffix("/legate")
    assert "as a Legate server" in refused("usage", "--server", elsewhere, "--token", TOKEN)
    assert "for a --server" in refused("usage", "--token", TOKEN, status=2)
    assert not (home / "legate.db").exists()
