from urllib.parse import quote

import pytest
from fastapi import FastAPI

from legate import Agent
from legate.api import create_app
from legate.testing import FunctionModel
from tests.api.serving import problem, served

FIRST = "/api/v1/sessions/first"
LISTS = [
    "/api/v1/sessions",
    "/api/v1/audit",
    *(f"{FIRST}/{part}" for part in ("events", "messages", "runs", "tool-calls", "usage")),
]


def items(client, path, **query):
    return client.get(path, params=query).raise_for_status().json()["items"]


def echo(legate):
    model = FunctionModel(lambda request: "ok")
    return Agent("echo", model=model, planning_strategy="react", app=legate)


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ({}, ["third", "second", "first"]),
        ({"agent": "clerk"}, ["second", "first"]),
        ({"app_name": "shop"}, ["third", "second", "first"]),
        ({"app_name": "other"}, []),
        ({"user_id": "bob"}, ["second"]),
        ({"status": "error"}, ["third"]),
        ({"status": "interrupted"}, []),
        ({"tool": "remember"}, ["first"]),
        ({"q": "MORNING good"}, ["second"]),
        ({"q": '" OR * NEAR( \0'}, []),
        ({"agent": "clerk", "user_id": "ann"}, ["first"]),
        ({"since": "9999-12-31T23:59:59-23:59"}, []),
        ({"until": "0001-01-01"}, []),
    ],
)
def test_sessions_are_filtered(client, query, ids):
    assert [row["id"] for row in items(client, "/api/v1/sessions", **query)] == ids


def test_since_and_until_take_the_times_that_rows_have(client):
    moment = client.get("/api/v1/sessions/second").json()["created_at"]
    assert [r["id"] for r in items(client, "/api/v1/sessions", since=moment)] == ["third", "second"]
    assert [r["id"] for r in items(client, "/api/v1/sessions", until=moment)] == ["first"]


def test_a_search_says_where_it_matched(client):
    (row,) = items(client, "/api/v1/sessions", q="goodbye")
    assert row["snippet"] == "Goodbye."
    assert row["seq"] == items(client, f"{FIRST}/messages")[-1]["seq"]


def test_a_session_and_its_parts(client, recorded):
    assert client.get(FIRST).json() == recorded.sessions.get("first").model_dump(mode="json")
    events = [event.model_dump(mode="json") for event in recorded.sessions.events("first")]
    assert items(client, f"{FIRST}/events") == events
    texts = [message["text"] for message in items(client, f"{FIRST}/messages")]
    assert texts == ["I like green", "", "kept", "Noted.", "Bye", "Goodbye."]
    assert [run["status"] for run in items(client, f"{FIRST}/runs")] == ["success", "success"]
    (call,) = items(client, f"{FIRST}/tool-calls")
    assert (call["tool"], call["arguments"]) == ("remember", {"colour": "green"})
    assert [row["input_tokens"] for row in items(client, f"{FIRST}/usage")] == [0, 7, 0]


def test_state_now_and_earlier(client):
    assert client.get(f"{FIRST}/state").json() == {"colour": "green"}
    assert client.get(f"{FIRST}/state?at=1").json() == {"colour": "red"}


def test_the_request_behind_an_event(client):
    seqs = [e["seq"] for e in items(client, f"{FIRST}/events") if e["type"] == "model.requested"]
    request = client.get(f"{FIRST}/requests/{seqs[1]}").json()
    assert [message["role"] for message in request["messages"]] == ["user", "assistant", "tool"]
    assert [tool["name"] for tool in request["tools"]] == ["remember"]


def test_replay_takes_one_session_and_writes_nothing(client):
    before = items(client, f"{FIRST}/events")
    outcome = client.post(f"{FIRST}/replay").json()
    counts = {"ok": True, "sessions": 1, "identical": 1}
    assert outcome == counts | {"divergences": [], "unchecked": []}
    assert items(client, f"{FIRST}/events") == before


def test_the_audit_trail_is_filtered(client):
    rows = items(client, "/api/v1/audit", action="run.finished")
    assert [row["name"] for row in rows] == ["third", "second", "first", "first"]
    assert {row["kind"] for row in items(client, "/api/v1/audit", name="clerk")} == {"agent"}
    assert items(client, "/api/v1/audit", actor="no such actor") == []


def test_usage_is_grouped_and_filtered(client):
    rows = items(client, "/api/v1/usage", by=["user", "day"], agent="clerk")
    totals = [(row["user_id"], row["calls"], row["input_tokens"]) for row in rows]
    assert totals == [("ann", 3, 7), ("bob", 1, 0)]
    assert [row["agent"] for row in items(client, "/api/v1/usage")] == ["clerk", "mute"]
    assert items(client, "/api/v1/usage", until="2001-01-01") == []


@pytest.mark.parametrize("path", LISTS)
def test_pages_add_up_to_the_list(client, path):
    pages = [client.get(path, params={"limit": 1}).json()]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(client.get(path, params={"limit": 1, "cursor": cursor}).json())
    assert [page["items"] for page in pages] == [[item] for item in items(client, path)]


def test_a_list_is_bounded_unasked_and_sees_new_writes(legate):
    with served(create_app(legate)) as client:
        agent = echo(legate)
        for _ in range(26):
            agent.ask("hi", session_id="s")
        page = client.get("/api/v1/sessions/s/events").json()
        assert (len(page["items"]), page["next_cursor"]) == (100, "100")
        assert len(items(client, "/api/v1/sessions/s/runs")) == 26


@pytest.mark.parametrize("prefix", ["", "/mounted/at é"])
def test_any_id_is_addressable_when_percent_encoded(legate, prefix):
    ids = ["a", "a/events", "a%2Fevents", "/a//b/", "ann+x@example.com", "día 1 日本", "?#%", ".."]
    for session_id in ids:
        echo(legate).ask(f"in {session_id}", session_id=session_id)
    asgi = create_app(legate)
    if prefix:
        asgi = FastAPI()
        asgi.mount(prefix, create_app(legate))
    with served(asgi) as client:
        for session_id in ids:
            segment = quote(session_id, safe="").replace("..", "%2E%2E")
            path = f"{prefix}/api/v1/sessions/{segment}"
            assert client.get(path).json()["id"] == session_id
            assert items(client, f"{path}/messages")[0]["text"] == f"in {session_id}"
        assert "'b/c'" in problem(client.get(f"{prefix}/api/v1/sessions/b%2Fc"), 404)


def test_the_deepest_and_oddest_values_come_back(legate):
    value = [10**400, -0.5, "\0\x1b\u2028😀"]
    for _ in range(62):
        value = [value]
    echo(legate).ask("hi", session_id="s", state={"deep": value})
    with served(create_app(legate)) as client:
        assert client.get("/api/v1/sessions/s/state").json() == {"deep": value}
        assert items(client, "/api/v1/sessions/s/events")[0]["data"]["state"] == {"deep": value}
