"""An HTTP server that forgets its sessions, and the arguments that it is sent."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from legate.testing import call
from tests.kit import data, scripted

pytestmark = pytest.mark.slow

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}, "to": {"type": "array"}}}


class Forgetful(ThreadingHTTPServer):
    """Forgets every session after each call, as if it had restarted."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.sessions, self.opened, self.ran = set(), 0, []
        self.schema, self.next_schema = SCHEMA, SCHEMA
        self.refusal, self.forgets, self.called_in = 404, True, []
        self.loses_at_calls = self.fails_after_running = False
        self.has_sessions = True


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_): ...

    def reply(self, status, session=None, **fields):
        body = json.dumps({"jsonrpc": "2.0", **fields}).encode() if fields else b""
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if session and self.server.has_sessions:
            self.send_header("Mcp-Session-Id", session)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.reply(405)

    def do_DELETE(self):
        self.reply(405)

    def do_POST(self):
        server, session = self.server, self.headers["Mcp-Session-Id"]
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, number = asked["method"], asked.get("id")
        if method == "tools/call" and server.loses_at_calls:
            server.sessions.clear()
        if method == "initialize":
            server.opened += 1
            server.sessions.add(session := str(server.opened))
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
            self.reply(200, session, id=number, result={"protocolVersion": "2025-06-18", **about})
        elif server.has_sessions and session not in server.sessions:
            error = {"code": -32000, "message": "No valid session ID provided"}
            self.reply(server.refusal if session else 400, id=number, error=error)
        elif number is None:
            self.reply(202)
        elif method == "tools/list":
            tools = [{"name": "pay", "inputSchema": server.schema}]
            self.reply(200, id=number, result={"tools": tools})
        else:
            server.ran.append(asked["params"]["arguments"])
            if server.fails_after_running:
                self.reply(404)
                return
            server.called_in.append(session)
            if server.forgets:
                server.sessions.clear()
            server.schema = server.next_schema
            self.reply(200, id=number, result={"content": [{"type": "text", "text": "paid"}]})


@pytest.fixture
def server():
    with Forgetful() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def payer(app, server, *calls, **keys):
    entry = {"url": f"http://127.0.0.1:{server.server_port}/mcp", **keys}
    return scripted(app, [*calls, "ok"], strategy="react", tools=[], mcp_servers={"s": entry})[0]


def outcomes(app, server, *calls):
    with payer(app, server, *calls) as agent:
        agent.ask("go")
    return [each.get("error") or each["result"] for each in data(app, "tool.finished")]


@pytest.mark.parametrize("refusal", [404, 400])
def test_a_write_that_a_lost_session_refused_runs_once_in_a_new_one(app, server, refusal):
    server.refusal = refusal
    assert outcomes(app, server, call("pay", n=1), call("pay", n=2)) == ["paid", "paid"]
    assert (server.ran, server.opened) == ([{"n": 1}, {"n": 2}], 2)


@pytest.mark.parametrize(("forgets", "told"), [(True, [False, True]), (False, [False, False])])
def test_the_model_is_told_that_a_lost_session_took_its_state(app, server, forgets, told):
    server.forgets = forgets
    outcomes(app, server, call("pay", n=1), call("pay", n=2))
    assert ["is gone" in each.get("notice", "") for each in data(app, "tool.finished")] == told


def test_a_server_without_sessions_has_no_state_to_lose(app, server):
    server.has_sessions = False
    for n in (1, 2):
        with payer(app, server, call("pay", n=n)) as agent:
            agent.ask("go", session_id="s")
    assert (server.opened, len(server.ran)) == (2, 2)
    assert not any(each.get("notice") for each in data(app, "tool.finished"))


def test_a_404_in_a_session_that_lives_is_not_sent_again(app, server):
    server.fails_after_running = True
    assert outcomes(app, server, call("pay", n=1)) != ["paid"]
    assert (server.ran, server.opened) == ([{"n": 1}], 1)


def test_only_one_new_session_is_tried(app, server):
    server.loses_at_calls = True
    (error,) = outcomes(app, server, call("pay", n=1))
    assert error == "the MCP server 's' no longer has the connection's session"
    assert (server.ran, server.opened) == ([], 2)


def test_a_call_is_not_sent_to_a_new_session_with_another_schema(app, server):
    server.next_schema = {"type": "object"}
    _, error = outcomes(app, server, call("pay", n=1), call("pay", n=2))
    assert (error, server.ran) == ("the MCP server 's' has changed the schema of pay", [{"n": 1}])


def test_an_approved_call_is_sent_with_the_values_that_its_arguments_spell(app, server):
    with payer(app, server, call("pay", n="5", to='["ada"]', note="7"), approval=True) as agent:
        (request,) = agent.ask("go").pending
        assert server.ran == []
        app.pending.approve(request.id)
    assert server.ran == [{"n": 5, "to": ["ada"], "note": "7"}]


def test_each_user_and_each_guest_calls_in_a_session_of_their_own(app, server):
    server.forgets, senders = False, ["ann", "bob", None, None, ..., "ann"]
    with payer(app, server, *[call("pay"), "ok"] * len(senders)) as agent:
        for sender in senders:
            agent.ask("go", user_id=sender)
    assert (len(set(server.called_in)), server.called_in[0]) == (5, server.called_in[-1])


@pytest.mark.parametrize(
    ("keys", "waits"),
    [
        ({"autoApprove": []}, True),
        ({"alwaysAllow": ["another"]}, True),
        ({"autoApprove": False}, True),
        ({"autoApprove": [], "alwaysAllow": ["pay"]}, False),
        ({"autoApprove": ["*"]}, False),
        ({"autoApprove": [], "approval": False}, False),
        ({"autoApprove": ["pay"], "approval": True}, True),
    ],
)
def test_a_tool_that_another_client_would_ask_for_needs_approval(app, server, keys, waits):
    with payer(app, server, call("pay", n=1), **keys) as agent:
        assert [each.kind for each in agent.ask("go").pending] == (["approval"] if waits else [])
    assert server.ran == ([] if waits else [{"n": 1}])
