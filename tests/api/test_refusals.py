import sqlite3
from contextlib import closing
from http.client import HTTPConnection

import pytest

from legate import Agent, ConfigurationError, Legate
from legate.api import create_app
from legate.testing import ScriptedModel
from tests.api.serving import TOKEN, filled, problem, served


def send(client, method, path, authorization, body=None):
    json = {"Content-Type": "application/json"}
    request = client.build_request(method, path, headers=json, content=body)
    headers = [pair for pair in request.headers.raw if pair[0].lower() != b"authorization"]
    if authorization is not None:
        headers.append((b"Authorization", authorization))
    return client.send(type(request)(method, request.url, headers=headers, content=body))


def nested(depth):
    return b"[" * depth + b"]" * depth


def damage(legate, script):
    with closing(sqlite3.connect(legate._ctx.settings.database, timeout=60)) as connection:
        connection.executescript(script)


@pytest.mark.parametrize("body", [None, b"{}", b"{not JSON"])
def test_only_the_probes_and_the_schema_need_no_token(client, body):
    schema = send(client, "GET", "/openapi.json", None).json()
    opened = []
    for path, operations in schema["paths"].items():
        for method in operations:
            response = send(client, method, filled(path), None, body)
            if response.is_success:
                opened.append(path)
            else:
                assert "Authorization: Bearer" in problem(response, 401)
                assert response.headers["www-authenticate"] == "Bearer"
    assert opened == ["/healthz", "/readyz"]


@pytest.mark.parametrize(
    "header",
    [
        b"",
        b"Bearer",
        b"Bearer wrong",
        b"Bearer \xff\xfe\xe9",
        f"Bearer {TOKEN[:-1]}".encode(),
        f"Bearer {TOKEN}x".encode(),
        f"Basic {TOKEN}".encode(),
        TOKEN.encode(),
    ],
)
def test_a_wrong_token_is_refused_before_anything_is_looked_at(client, header):
    response = send(client, "GET", "/api/v1/sessions/nobody/events?limit=x", header)
    assert TOKEN not in problem(response, 401)
    assert response.headers["www-authenticate"].startswith("Bearer")


def test_a_token_may_be_any_text():
    with Legate(api_token="clé-secrète-voilà") as legate, served(create_app(legate)) as client:
        assert send(client, "GET", "/api/v1/audit", "bearer clé-secrète-voilà".encode()).is_success
        problem(send(client, "GET", "/api/v1/audit", "Bearer clé-secrète-voilá".encode()), 401)


def test_there_is_no_app_without_a_token(app):
    with pytest.raises(ConfigurationError, match="LEGATE_API_TOKEN"):
        create_app(app)


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("nothing", 404, "Not Found"),
        ("sessions/", 404, "Not Found"),
        ("sessions/nobody", 404, "nobody"),
        ("sessions/%00%FF%ED%A0%80/events", 404, "unknown session"),
        ("sessions/first/state?at=999", 404, "no event 999"),
        (f"sessions/first/requests/{10**30}", 404, "no event"),
        ("sessions/first/requests/1", 404, "not model.requested"),
        ("sessions/first/requests/0", 422, "seq"),
        ("sessions/first/requests/x", 422, "seq"),
        ("sessions/first/state?at=-1", 422, "at"),
        ("sessions/first/state?seq=1", 422, "seq"),
        ("sessions/first/events?cursor=x", 422, "cursor"),
        (f"sessions/first/events?cursor={10**30}", 422, "cursor"),
        ("sessions?limit=0", 422, "limit"),
        ("sessions?limit=1001", 422, "limit"),
        ("sessions?status=fine", 422, "'success'"),
        ("sessions?since=yesterday", 422, "since"),
        ("sessions?until=2026", 422, "until"),
        ("sessions?q=%20", 422, "q"),
        ("sessions?q=%1C", 422, "search"),
        ("sessions?user=ann", 422, "user"),
        ("audit?limit=%FF", 422, "limit"),
        ("sessions/first/diff/nobody", 404, "nobody"),
        ("sessions/first/export?format=pdf", 422, "'html'"),
        ("pending?session_id=nobody", 404, "nobody"),
        ("usage?by=colour", 422, "'day'"),
        ("usage?since=2026", 422, "since"),
    ],
)
def test_bad_input_gets_a_problem_that_names_it(client, path, status, cause):
    assert cause in problem(client.get(f"/api/v1/{path}"), status)


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("sessions/first/fork", b"", 422, "required"),
        ("sessions/first/fork", b'{"at": ', 422, "JSON"),
        ("sessions/first/fork", b'{"at": "\xff"}', 400, "body"),
        ("sessions/first/fork", b'{"at": %b}' % (b"9" * 5000), 400, "body"),
        ("sessions/first/fork", b'{"at": true}', 422, "at"),
        ("sessions/first/fork", b'{"at": 999}', 404, "no event 999"),
        ("sessions/first/fork", b'{"at": 1, "\\ud800": 1}', 422, "body"),
        ("sessions/first/fork", b'{"at": 1, "input": " "}', 422, "empty"),
        ("sessions/first/fork", b'{"at": 1, "input": "a", "result": null}', 422, "not both"),
        ("sessions/first/fork", b'{"at": 1, "new_id": "second"}', 409, "already"),
        ("sessions/first/fork", b'{"at": 5, "model": "x\\ud800"}', 422, "model"),
        ("sessions/first/fork", b'{"at": 1, "result": %b}' % nested(65), 422, "64 deep"),
        ("sessions/first/fork", b'{"at": 1, "result": %b}' % nested(10**5), 400, "body"),
        ("sessions/first/cancel", b"", 409, "no unfinished run"),
        ("sessions/first/resume", b'{"wait": false}', 422, "wait"),
        ("sessions/first/replay?current=true", b"", 422, "current"),
        ("sessions/replay", b'{"session_ids": []}', 422, "session_ids"),
        ("sessions/replay", b'{"session_ids": ["home/legate.db"]}', 404, "unknown session"),
        ("sessions/erase", b"{}", 422, "one of"),
        ("sessions/erase", b'{"user_id": "ann", "older_than_seconds": 0}', 422, "one of"),
        ("sessions/erase", b'{"older_than_seconds": -1}', 422, "older_than_seconds"),
        ("sessions/erase", b'{"user_id": "ann", "dryrun": true}', 422, "dryrun"),
        ("sessions/erase?dry_run=true", b'{"user_id": "ann"}', 422, "dry_run"),
        (f"pending/{'0' * 16}/approve", b"", 404, "unknown request"),
        (f"pending/{'0' * 16}/resolve", b"{}", 422, "either"),
        ("audit/verify", b'{"checkpoint": "checkpoint.json"}', 422, "checkpoint"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_command_is_refused_and_changes_nothing(client, path, body, status, cause):
    before = client.get("/api/v1/audit").json()
    headers = {"Content-Type": "application/json"}
    assert cause in problem(client.post(f"/api/v1/{path}", content=body, headers=headers), status)
    assert client.get("/api/v1/audit").json() == before


@pytest.mark.parametrize("reference", ["fir", "last"])
def test_a_command_takes_only_the_whole_id(client, reference):
    path = f"/api/v1/sessions/{reference}"
    assert client.get(path).is_success
    for response in (
        client.post(f"{path}/resume"),
        client.post(f"{path}/cancel"),
        client.post(f"{path}/fork", json={"at": 1}),
        client.patch(f"{path}/state", json={"a": 1}),
        client.delete(path),
    ):
        assert "whole id" in problem(response, 404)


@pytest.mark.parametrize(("path", "megabytes"), [("first/fork", 16), ("import", 128)])
def test_a_large_body_is_refused_before_it_is_sent(client, path, megabytes):
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Length": megabytes * 2**20 + 1}
    with closing(HTTPConnection(client.base_url.host, client.base_url.port, 60)) as connection:
        connection.request("POST", f"/api/v1/sessions/{path}", headers=headers)
        response = connection.getresponse()
        assert response.headers["content-type"] == "application/problem+json"
        assert (response.status, f"{megabytes} MB".encode() in response.read()) == (413, True)


def test_a_body_of_no_stated_length_is_counted(client):
    pieces = [b" " * 2**20] * 17
    problem(client.post("/api/v1/sessions/first/fork", content=iter(pieces)), 413)
    assert "not JSON" in problem(client.post("/api/v1/sessions/import", content=iter(pieces)), 422)


def test_a_wrong_method_is_told_the_right_ones(client):
    response = client.get("/api/v1/sessions/first/replay")
    problem(response, 405)
    assert response.headers["allow"] == "POST"
    assert client.put("/api/v1/sessions/first/state").headers["allow"] == "GET, PATCH"


def test_a_damaged_event_is_the_servers_fault(legate):
    agent = Agent("a", model=ScriptedModel(["ok"]), planning_strategy="react", app=legate)
    agent.ask("hi", session_id="s")
    with closing(sqlite3.connect(legate._ctx.settings.database)) as connection:
        triggers = connection.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'")
        unguard = "".join(f"DROP TRIGGER {name};" for (name,) in triggers)
    damage(legate, f"{unguard} DELETE FROM stored_events WHERE originator_version = 3")
    with served(create_app(legate)) as client:
        assert "event 3" in problem(client.get("/api/v1/sessions/s/events"), 500)


def test_broken_read_models_make_the_server_unready_until_rebuilt(legate, home):
    with served(create_app(legate)) as client:
        damage(legate, "DROP TABLE projection_checkpoint")
        assert "projections rebuild" in problem(client.get("/api/v1/sessions"), 503)
        assert str(home) not in problem(client.get("/readyz"), 503)
        assert client.get("/healthz").json() == {"status": "ok"}
        legate._ctx.projector.rebuild()
        assert client.get("/readyz").json() == {"status": "ok"}


def test_a_bug_is_a_problem_that_tells_nothing(legate, monkeypatch):
    monkeypatch.setattr(legate.audit, "log", lambda **_: {}["private"])
    with served(create_app(legate)) as client:
        assert "private" not in problem(client.get("/api/v1/audit"), 500)


@pytest.mark.parametrize("headers", [{}, {"Content-Type": "application/x-www-form-urlencoded"}])
def test_json_without_its_content_type_is_told_so(client, headers):
    response = client.post("/api/v1/sessions/first/fork", content=b'{"at": 1}', headers=headers)
    assert "Content-Type: application/json" in problem(response, 422)


def test_a_bad_time_is_faulted_without_python(client):
    assert "Value error" not in problem(client.get("/api/v1/sessions?since=soon"), 422)
