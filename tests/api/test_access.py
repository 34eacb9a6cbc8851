"""Roles, hosts, origins and the request rate."""

import os

import pytest
from fastapi.routing import iter_route_contexts

from legate import Legate
from legate.api import create_app
from legate.api.hardening import Buckets, check_hosts
from tests.api.serving import TOKEN, client_of, filled, ok, problem, served
from tests.api.test_queue import server_process

ROLES = ("auditor", "operator", "admin")
NO_TOKEN = {
    "GET /healthz",
    "GET /readyz",
    "GET /openapi.json",
    "GET /auth/callback",
    "POST /webhooks/agents/{name}/trigger",
}
AUDITORS_MAY_POST = {
    *("/sessions/replay", "/sessions/{session_id}/replay", "/exports/replay"),
    *("/audit/verify", "/audit/verify/checkpoint", "/audit/verify/export", "/audit/checkpoint"),
    *("/ui/session/replay", "/ui/session/verify", "/ui/session/export", "/ui/sign-out"),
    *("/ui/audit/verify", "/ui/audit/checkpoint"),
}
ONLY_ADMINS_GET = ("/tokens", "/new-agent", "/generate", "/agents/{name}/edit", "/ui/tools/source")
OPERATORS = {
    "POST /agents/{name}/runs",
    *(f"POST /pending/{{pending_id}}/{word}" for word in ("approve", "deny", "retry", "resolve")),
    *(f"POST /sessions/{{session_id}}/{word}" for word in ("resume", "cancel", "fork")),
    "POST /sessions/{session_id}/assign",
    "POST /sessions/{session_id}/runs/{run_id}/cancel",
    *("PATCH /sessions/{session_id}/state", "DELETE /sessions/{session_id}/state/{key}"),
    *("POST /plans", "POST /plans/recover", "POST /ui/plans/create", "POST /ui/plans/step"),
    *(f"POST /plans/{{plan_id}}/{word}" for word in ("strategize", "execute", "correct", "check")),
    *(f"POST /plans/{{plan_id}}/{word}" for word in ("rebase", "apply", "reject", "rollback")),
    "POST /plans/{plan_id}/stop",
    *("GET /knowledge/search", "POST /knowledge/query"),
    "POST /v1/chat/completions",
    "POST /a2a/{name}",
    "POST /agui/{name}",
    *(f"POST /ui/session/{word}" for word in ("resume", "cancel", "fork")),
    *("POST /ui/inbox/decide", "POST /ui/chat/send", "POST /ui/chat/example"),
    *(f"{method} /mcp" for method in ("GET", "POST", "DELETE")),
}


def least_role(method, path):
    if f"{method} {path}" in NO_TOKEN:
        return None
    if f"{method} {path}" in OPERATORS:
        return "operator"
    if method == "GET":
        return "admin" if path in ONLY_ADMINS_GET else "auditor"
    return "auditor" if path in AUDITORS_MAY_POST else "admin"


@pytest.mark.slow
def test_every_route_refuses_the_roles_below_its_own(legate):
    """`pytest -s` prints the table."""
    app, found, expected = create_app(legate), {}, {}
    tokens = {None: "wrong"} | {role: legate.tokens.create(role, role).token for role in ROLES}
    routes = [(m, r.path_format) for r in iter_route_contexts(app.routes) for m in r.methods or ()]
    with served(app) as client:

        def admits(role, method, path):
            headers = {"Authorization": f"Bearer {tokens[role]}"}
            # An unknown parameter ends a stream, and keeps a command from doing anything.
            response = client.request(method, f"{filled(path)}?unknown=1", headers=headers)
            assert response.status_code < 500
            return response.status_code != (403 if role else 401)

        for method, path in (r for r in routes if r[0] != "HEAD" and r[1] != "/ui/sign-in"):
            expected[method, path] = least_role(method, path.removeprefix("/api/v1"))
            admitted = [role for role in tokens if admits(role, method, path)]
            least = found[method, path] = admitted[0]
            assert admitted == list(tokens)[list(tokens).index(least) :]
            print(method, path, "refuses", [role for role in tokens if role not in admitted])
    assert found == expected
    assert len(found) > 80


def test_a_command_is_recorded_under_its_tokens_name(api, legate):
    with client_of(api.base_url, legate.tokens.create("ann", "admin").token) as ann:
        ok(ann.put("/agents/echoer", json={"type": "tool", "tools": ["echo"]}), 201)
        run = {"input": '{"message": "hi"}', "session_id": "s", "wait": True}
        assert ok(ann.post("/agents/echoer/runs", json=run))["answer"] == "hi"
        assert {event.actor for event in legate.sessions.events("s")} == {"token:ann"}
        ok(ann.get("/sessions/s/export"))
        ok(ann.delete("/sessions/s"))
    done = {row.action for row in legate.audit.log(actor="token:ann")}
    assert {"agent.defined", "export.made", "session.erased"} <= done


def test_a_bucket_fills_at_its_rate_and_no_further():
    now = [0.0]
    buckets = Buckets(4, lambda: now[0])

    def taken(caller):
        return sum(buckets.take(caller) for _ in range(10))

    assert (taken("ann"), taken("ann"), taken("bob")) == (4, 0, 4)
    now[0] = 0.5
    assert taken("ann") == 2
    now[0] = 100
    assert taken("ann") == 4


@pytest.mark.slow
def test_a_flood_is_refused_and_costs_no_one_else(home, monkeypatch):
    monkeypatch.setattr("legate.api.hardening.Buckets", lambda rate: Buckets(rate, lambda: 0))
    os.environ["LEGATE_RATE_LIMIT"] = "2"
    with Legate(api_token=TOKEN) as legate, served(create_app(legate)) as client:

        def ask(token):
            return client.get("/api/v1/sessions", headers={"Authorization": f"Bearer {token}"})

        assert [ask(f"guess{n}").status_code for n in range(3)] == [401, 401, 429]
        assert [ask(TOKEN).status_code for _ in range(2)] == [200, 200]
        assert "rate_limit" in problem(refusal := ask(TOKEN), 429)
        assert refusal.headers["Retry-After"] == "1"
        ok(ask(legate.tokens.create("ann", "auditor").token))
        ok(client.get("/readyz"))


def answered(client, *hosts):
    url = client.base_url.join("/api/v1/sessions")
    return [host for host in hosts if client.get(url, headers={"Host": host}).is_success]


def test_only_the_allowed_hosts_are_answered(home):
    os.environ["LEGATE_ALLOWED_HOSTS"] = "Agents.example.com, *.corp.example:8443"
    good = ("agents.example.com:80", "a.corp.example", "localhost", "10.1.2.3:4567", "[::1]:1")
    bad = ("example.com", "agents.example.com.evil.test", "evilcorp.example", "[", "")
    with Legate(api_token=TOKEN) as legate, served(create_app(legate)) as client:
        assert answered(client, *good, *bad) == list(good)
        assert "LEGATE_ALLOWED_HOSTS" in problem(client.get("/", headers={"Host": "a.test"}), 400)
        ok(client.get("/healthz", headers={"Host": "a.test"}))


def test_the_name_that_it_listens_on_is_answered_beside_the_allowed_ones(home):
    os.environ["LEGATE_ALLOWED_HOSTS"] = "agents.example.com"
    with Legate(api_token=TOKEN) as legate:
        check_hosts(app := create_app(legate), legate._ctx.settings, "box.internal")
        with served(app) as client:
            hosts = ("box.internal", "agents.example.com", "rebound.test")
            assert answered(client, *hosts) == list(hosts[:2])


@pytest.mark.slow
def test_legates_own_server_checks_hosts_unasked(home):
    os.environ["LEGATE_PUBLIC_URL"] = "https://agents.example.com"
    with server_process() as (_, client):
        hosts = ("localhost:1", "agents.example.com", "rebound.test")
        assert answered(client, *hosts) == list(hosts[:2])


@pytest.mark.parametrize("origins", ["", "https://app.example.com/"])
def test_other_origins_are_shut_out_unless_named(home, origins):
    os.environ["LEGATE_CORS_ORIGINS"] = origins
    asking = {"Access-Control-Request-Method": "PUT", "Access-Control-Request-Headers": "if-match"}
    with Legate(api_token=TOKEN) as legate, served(create_app(legate)) as client:
        for origin in ("https://app.example.com", "https://evil.test"):
            allowed = origin if origin + "/" == origins else None
            for response in (
                client.options("/api/v1/agents/a", headers={"Origin": origin} | asking),
                client.get("/api/v1/agents/a", headers={"Origin": origin}),
            ):
                assert response.headers.get("Access-Control-Allow-Origin") == allowed
