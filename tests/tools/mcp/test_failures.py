"""Servers that die, hang or babble."""

import json
import os
import signal
import socket
import sys
from pathlib import Path

import pytest

from legate import McpConnectionError, McpProtocolError
from tests.kit import assert_sound
from tests.tools.mcp.kit import (
    agent_with,
    calls,
    eventually,
    heard,
    offered,
    outcome,
    running,
    stdio,
)

pytestmark = pytest.mark.slow

TRANSPORTS = ["stdio", "http", "sse"]


@pytest.mark.parametrize(
    ("transport", "cause"),
    [
        ("stdio", "exited with status 3; it last wrote: "),
        ("http", "closed the connection before it answered"),
        ("sse", "closed its event stream"),
    ],
)
def test_a_server_that_exits_in_a_write_leaves_its_outcome_unknown(app, entry, transport, cause):
    with agent_with(app, entry(transport)) as agent:
        died = outcome(app, agent, "die", "s")
        assert died["status"] == "unknown"
        assert died["error"].startswith(f"the MCP server 'raw' {cause}")
        after = outcome(app, agent, "echo", "s", text="again")
    if transport == "stdio":
        assert "out of cheese" in died["error"]
        assert (after["result"], calls()) == ("again", ["die", "echo"])
    else:  # Nothing starts it again, so the next call is known not to have been sent.
        assert (after["status"], calls()) == ("error", ["die"])
        assert "'raw' cannot be reached at http://127.0.0.1:" in after["error"]
    assert_sound(app)


def test_a_read_that_gets_no_answer_has_simply_failed(app, capfd):
    with agent_with(app, stdio(effects={"die": "read"})) as agent:
        assert outcome(app, agent, "die")["status"] == "error"
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_call_that_is_never_answered_times_out_and_the_server_stays(app, entry, transport):
    with agent_with(app, entry(transport, timeout=0.5)) as agent:
        hung = outcome(app, agent, "hang", "s")
        assert hung["status"] == "unknown"
        assert hung["error"].startswith("the MCP server 'raw' did not answer within 0.5 s")
        assert outcome(app, agent, "echo", "s", text="on")["result"] == "on"
        eventually(lambda: heard("notifications/cancelled"))
    assert calls() == ["hang", "echo"]


def test_a_server_that_answers_nothing_any_more_is_replaced(app):
    with agent_with(app, stdio("--tells", timeout=0.5)) as agent:
        assert outcome(app, agent, "freeze")["status"] == "unknown"
        assert [int(outcome(app, agent, "pid")["result"])] == running()
    assert len(heard("start")) == 2


def test_a_server_that_was_killed_between_calls_is_started_again(app):
    with agent_with(app, stdio()) as agent:
        first = outcome(app, agent, "pid")["result"]
        os.kill(int(first), signal.SIGKILL)
        assert outcome(app, agent, "pid")["result"] not in (first, None)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_server_that_hangs_at_its_start_prevents_the_run(app, entry, transport):
    agent = agent_with(app, entry(transport, "--mute", start_timeout=0.3))
    with pytest.raises(McpConnectionError, match=r"'raw' did not start within 0\.3 s"):
        agent.ask("pid")
    assert list(app.sessions.list()) == []
    if transport == "stdio":
        eventually(lambda: not running())


@pytest.mark.parametrize(
    ("how", "tool", "cause"),
    [
        ("stdio", "babble", "keeps writing what is not JSON-RPC: 'blah blah'"),
        ("stdio", "huge", "sent a message of more than 16 MB"),
        ("stdio", "flood", "did not answer within 0.5 s"),
        ("http", "babble", "sent a reply that is not JSON-RPC"),
        ("http", "huge", "sent a message of more than 16 MB"),
        ("http", "flood", "did not answer within 0.5 s"),
        ("http --json", "huge", "sent a message of more than 16 MB"),
        ("sse", "babble", "keeps writing what is not JSON-RPC"),
        ("sse", "huge", "sent a message of more than 16 MB"),
    ],
)
def test_a_babbling_server_fails_the_call(app, entry, how, tool, cause):
    with agent_with(app, entry(*how.split(), timeout=0.5 if tool == "flood" else 20)) as agent:
        failed = outcome(app, agent, tool)
    assert failed["status"] == "unknown"
    assert failed["error"].startswith(f"the MCP server 'raw' {cause}")


def test_a_result_of_the_wrong_shape_fails_the_call(app):
    with agent_with(app, stdio()) as agent:
        failed = outcome(app, agent, "reply", content="words")
    assert "'raw' sent a reply that is not valid MCP: content: " in failed["error"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"command": "no-such-program"}, "could not be started: No such file .*: no-such-program"),
        ({"cwd": "nowhere"}, "could not be started: No such file .*/nowhere"),
        ({"args": ["\0"]}, "could not be started: embedded null"),
        ({"args": ["-c", "import nothing"]}, "exited with status 1; .*No module named 'nothing'"),
        ({"args": ["-c", "print('usage: x')"]}, "exited with status 0; it last wrote: usage: x"),
    ],
)
def test_a_program_that_does_not_start_is_explained_in_a_line(app, keys, cause):
    agent = agent_with(app, {"name": "bad", "command": sys.executable} | keys)
    with pytest.raises(McpConnectionError, match=f"^the MCP server 'bad' {cause}") as raised:
        agent.start()
    assert "\n" not in str(raised.value)


def test_an_optional_server_may_be_missing(app, caplog):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        gone = {"name": "gone", "url": f"http://127.0.0.1:{closed.getsockname()[1]}/mcp"}
        with agent_with(app, gone | {"optional": True}, stdio(tools=["pid"])) as agent:
            assert agent.ask("pid").success
    assert list(offered(app)) == ["pid"]
    assert "'gone' cannot be reached" in caplog.text


@pytest.mark.parametrize(
    ("status", "recorded", "cause"),
    [
        (429, "error", "answered HTTP 429 Too Many Requests"),
        (404, "error", "no longer has the connection's session"),
        (502, "unknown", "answered HTTP 502 Bad Gateway"),
        (200, "unknown", "answered with text/plain, which is not MCP"),
    ],
)
def test_a_call_that_gets_an_http_error_is_not_sent_again(app, entry, status, recorded, cause):
    with agent_with(app, entry("http", "--json")) as agent:
        Path("refusal.json").write_text(json.dumps([status, {}, "tools/call"]))
        failed = outcome(app, agent, "pid")
        assert (failed["status"], calls()) == (recorded, ["pid"])
        assert failed["error"].startswith(f"the MCP server 'raw' {cause}")
        Path("refusal.json").unlink()
        assert outcome(app, agent, "pid")["status"] == "success"


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_url_that_is_no_mcp_server_is_explained(app, entry, transport):
    Path("refusal.json").write_text(json.dumps([200, {"kind": "text/html"}, None]))
    with pytest.raises(McpProtocolError, match="'raw' answered with text/html, which is not MCP"):
        agent_with(app, entry(transport)).start()
