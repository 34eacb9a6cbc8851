"""Server-sent events, read as a browser would."""

import asyncio
import json
import socket
import threading
from contextlib import contextmanager
from itertools import islice

import pytest

from legate import Agent, Reply
from legate.application.server.event_pages import EventPages
from legate.testing import ScriptedModel
from tests.api.serving import TOKEN, client_of, eventually, ok, problem
from tests.api.test_queue import clerk, holding, server_process
from tests.kit import run_python

SLOW_TOOL = """
    import time
    from pathlib import Path
    from legate import Agent, Legate, tool
    from legate.api.server import serve
    from legate.testing import FunctionModel, call

    @tool(effect="read")
    def work() -> str:
        while Path("hold").exists():
            time.sleep(0.01)
        return "worked"

    def reply(request):
        return "Done." if request.messages[-1].role == "tool" else call("work")

    with Legate() as app:
        options = {"tools": [work], "planning_strategy": "react", "app": app}
        agent = Agent("slow", model=FunctionModel(reply), **options)
        serve(app, "127.0.0.1", 0, lambda url, token, link: print(url, flush=True))
"""


@contextmanager
def frames(client, path, last=None, **query):
    headers = {} if last is None else {"Last-Event-ID": str(last)}
    with client.stream("GET", path, params=query, headers=headers) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield parsed(response)


def parsed(response):
    rest = b""
    for chunk in response.iter_bytes():
        *whole, rest = (rest + chunk).split(b"\n\n")
        for frame in (each.decode() for each in whole if not each.startswith(b":")):
            fields = dict(line.split(": ", 1) for line in frame.split("\n"))
            yield {"id": fields.get("id"), "is": fields["event"], **json.loads(fields["data"])}


def until(stream, type):
    found = []
    for frame in stream:
        found.append(frame)
        if frame.get("type") == type:
            return found
    pytest.fail(f"the stream ended before {type}")


class Dictation:
    """Says its first words, and the rest once it may."""

    name, native_tools = "testing/dictation", True

    def __init__(self, first, rest):
        self.first, self.rest = first, rest
        self.begun, self.may_go_on = threading.Event(), threading.Event()

    async def respond(self, request, on_text=None):
        on_text(self.first)
        self.begun.set()
        while not self.may_go_on.is_set():
            await asyncio.sleep(0.01)
        for piece in self.rest:
            on_text(piece)
        return Reply(text=self.first + "".join(self.rest))


def test_ids_are_seqs_and_a_reader_goes_on_after_any(client, recorded):
    events = [event.model_dump(mode="json") for event in recorded.sessions.events("first")]
    expected = [{"id": str(event["seq"]), "is": "event", **event} for event in events]
    for after in range(len(events) + 1):
        with frames(
            client, "/api/v1/sessions/first/stream", after, after=1, follow=False
        ) as stream:
            assert list(stream) == expected[after:]


def test_one_who_comes_in_the_middle_of_a_reply_gets_all_its_text(api, legate):
    model = Dictation("One\n\ndata: two ", ["three\u2028", "four"])
    agent = Agent("talker", model=model, app=legate)
    ok(api.post(f"/agents/{agent.name}/runs", json={"input": "go", "session_id": "s"}), 202)
    assert model.begun.wait(60)
    with frames(api, "/sessions/s/stream") as stream:
        until(stream, "model.requested")
        texts = [next(stream)["text"]]
        model.may_go_on.set()
        *pieces, responded = until(stream, "model.responded")
    assert {(piece["is"], piece["id"]) for piece in pieces} == {("text", None)}
    assert (
        "".join(texts + [piece["text"] for piece in pieces]) == responded["data"]["reply"]["text"]
    )


@pytest.mark.slow
def test_both_streams_show_what_another_process_writes(api, legate):
    clerk(legate).ask("here", session_id="s")
    seq = legate.sessions.get("s").events
    with frames(api, "/sessions/s/stream", seq) as one, frames(api, "/stream", after="now") as log:
        run_python(
            "from legate import Legate; from tests.api.test_queue import clerk\n"
            "with Legate() as app: clerk(app).ask('there', session_id='s')"
        )
        own, whole = until(one, "run.finished"), until(log, "run.finished")
    assert own[-1]["data"]["answer"] == "there"
    assert [each["seq"] for each in whole if each["name"] == "s"] == [each["seq"] for each in own]
    with frames(api, "/stream", whole[-2]["id"], follow=False) as rest:
        assert list(rest) == whole[-1:]


def test_the_log_shows_the_audit_trail_but_no_secret_and_no_erased_session(api, legate):
    legate.auth.create_credential("shop", "api_key", api_key="MARKER-secret")
    token = legate.tokens.create("ann", "auditor").token
    clerk(legate).ask("MARKER-private", session_id="MARKER@example.com")
    legate.sessions.delete("MARKER@example.com")
    with frames(api, "/stream", follow=False) as stream:
        entries = list(stream)
    assert {"agent.defined", "session.erased"} < {entry["type"] for entry in entries}
    assert "shop" in str(entries)
    assert "MARKER" not in str(entries)
    assert token not in str(entries)


def test_a_stream_ends_with_its_session_or_its_token(api, legate):
    clerk(legate).ask("hi", session_id="s")
    token, seq = legate.tokens.create("ann", "auditor").token, legate.sessions.get("s").events
    with client_of(api.base_url, token) as ann, frames(ann, "/sessions/s/stream", seq) as stream:
        legate.tokens.revoke("ann")
        clerk(legate).ask("after", session_id="s")
        assert list(stream) == []
    with frames(api, "/sessions/s/stream") as stream:
        next(stream)
        legate.sessions.delete("s")
        assert list(stream)[-1]["type"] == "session.erased"


@pytest.mark.parametrize(
    ("path", "last", "status"),
    [
        ("/sessions/nobody/stream", "", 404),
        ("/sessions/first/stream", "x", 422),
        ("/sessions/first/stream", "999", 422),
        ("/sessions/first/stream?after=-1", "", 422),
        ("/stream", "999999", 422),
        ("/stream?after=" + "9" * 30, "", 422),
    ],
)
def test_a_bad_place_is_refused(client, path, last, status):
    assert problem(client.get(f"/api/v1{path}", headers={"Last-Event-ID": last}), status)


@pytest.mark.slow
def test_a_reader_that_takes_nothing_holds_up_no_run_and_is_read_nothing_more(
    api, legate, monkeypatch
):
    read, of_session = [], EventPages.of_session
    monkeypatch.setattr(
        EventPages, "of_session", lambda *given: read.append(given[2]) or of_session(*given)
    )
    replies = [f"{number} " + "x" * 2**20 for number in range(24)]
    agent = Agent("wordy", model=ScriptedModel(replies), max_history_messages=0, app=legate)
    run = {"input": "go", "session_id": "s", "wait": True}
    ok(api.post(f"/agents/{agent.name}/runs", json=run))
    with socket.socket() as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        reader.connect((api.base_url.host, api.base_url.port))
        head = f"GET /api/v1/sessions/s/stream HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}"
        reader.sendall(f"{head}\r\n\r\n".encode())
        for _ in replies[1:]:
            assert ok(api.post("/agents/wordy/runs", json=run))["success"]
        assert 0 < max(read) < legate.sessions.get("s").events / 2


@pytest.mark.slow
def test_a_run_needs_no_listener_and_each_missed_event_comes_once(app):
    path = "/sessions/s/stream"
    with server_process(SLOW_TOOL) as (_, api):
        with holding():
            ok(api.post("/agents/slow/runs", json={"input": "go", "session_id": "s"}), 202)
            with frames(api, path) as stream:
                seen = list(islice(stream, 2))
            with frames(api, path, seen[-1]["id"]) as stream:
                seen += until(stream, "tool.requested")
        assert eventually(lambda: app.sessions.get("s").status == "success")
    with server_process(SLOW_TOOL) as (_, api), frames(api, path, seen[-1]["id"]) as stream:
        seen += until(stream, "run.finished")
        with holding():
            ok(api.post("/agents/slow/runs", json={"input": "again", "session_id": "s"}), 202)
            seen += until(stream, "tool.requested")
            assert ok(api.post("/sessions/s/cancel"))["status"] == "cancelled"
        seen += until(stream, "run.finished")
    ids = [frame["id"] for frame in seen if frame["is"] == "event"]
    assert ids == [str(event.seq) for event in app.sessions.events("s")]
