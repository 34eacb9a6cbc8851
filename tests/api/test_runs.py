"""Decisions, resume, cancel, forks and state."""

import asyncio
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from pydantic import BaseModel

from legate import Agent, Legate, tool
from legate.api import create_app
from legate.testing import ScriptedModel, call
from tests.api.serving import TOKEN, eventually, ok, problem, served
from tests.kit import assert_sound, data, run_python, said, scripted, send, sent
from tests.servers.openai import OpenAIServer

gated = tool(name="send", approval=True)(send.run)

KILLED_IN_A_WRITE = """
import os
from legate import Legate, tool
from legate.testing import call
from tests.kit import scripted

@tool
def send(to: str) -> str:
    os._exit(9)

scripted(Legate(), [call("send", to="ada")], tools=[send])[0].ask("go", session_id="s")
"""


class Delivery(BaseModel):
    on: date


def seq_of(legate, event_type):
    return next(event.seq for event in legate.sessions.events("s") if event.type == event_type)


def holding(legate, sessions):
    """An agent, the requests of its sessions, and what lets its tool return once approved."""
    release = threading.Event()

    @tool(effect="read", approval=True)
    async def hold() -> str:
        while not release.is_set():
            await asyncio.sleep(0.05)
        return "released"

    agent, _ = scripted(legate, [call("hold")] * sessions + ["Done."] * sessions, tools=[hold])
    return agent, [agent.ask("go").pending[0] for _ in range(sessions)], release


def running(api):
    return len(ok(api.get("/sessions?status=running"))["items"])


def test_an_approval_continues_the_run_in_the_name_of_the_api(legate, api):
    replies = [call("send", to="ada"), '{"on": "2030-01-02"}']
    agent, _ = scripted(legate, replies, tools=[gated], output_type=Delivery)
    agent.ask("go", session_id="s")
    (request,) = ok(api.get("/pending?agent=a&session_id=s"))["items"]
    assert (request["kind"], request["arguments"]) == ("approval", {"to": "ada"})
    assert ok(api.get("/pending?agent=other"))["items"] == []
    waiting = ok(api.post("/sessions/s/resume"))
    assert (waiting["status"], waiting["pending"]) == ("suspended", [request])

    path, before = f"/pending/{request['id']}", len(legate.sessions.events("s"))
    problem(api.post(f"/pending/{request['id'][:8]}/approve"), 422)
    assert "approve or deny" in problem(api.post(f"{path}/retry"), 409)
    done = ok(api.post(f"{path}/approve", json={"reason": "she asked"}))
    assert (done["success"], done["answer"], sent()) == (True, {"on": "2030-01-02"}, ["ada"])
    assert data(legate, "pending.decided")[0]["reason"] == "she asked"
    assert {event.actor for event in legate.sessions.events("s")[before:]} == {"api"}
    assert "already approved" in problem(api.post(f"{path}/deny"), 409)
    assert ok(api.post("/sessions/s/resume")) == done
    assert_sound(legate)


def test_a_denial_reaches_the_model(legate, api):
    agent, model = scripted(legate, [call("send", to="ada"), "Not sent."], tools=[gated])
    (request,) = agent.ask("go").pending
    denied = ok(api.post(f"/pending/{request.id}/deny", json={"reason": "wrong person"}))
    assert (denied["answer"], sent()) == ("Not sent.", [])
    assert "wrong person" in said(model.requests[1])[-1][1]


@pytest.mark.parametrize(
    ("decision", "body", "told"),
    [
        ("retry", None, "sent to ada"),
        ("resolve", {"result": None, "reason": "I looked"}, "null"),
        ("resolve", {"error": "it bounced"}, "Error: it bounced"),
    ],
)
@pytest.mark.slow
def test_a_killed_write_is_resumed_and_decided(legate, api, decision, body, told):
    run_python(KILLED_IN_A_WRITE, status=9)
    _agent, model = scripted(legate, ["Done."], tools=[send])
    (request,) = ok(api.post("/sessions/s/resume"))["pending"]
    assert (request["kind"], sent()) == ("unknown_outcome", [])
    assert ok(api.post(f"/pending/{request['id']}/{decision}", json=body))["answer"] == "Done."
    assert said(model.requests[0])[-1] == ("tool", told)


@pytest.mark.slow
def test_more_runs_than_a_pool_has_threads_hold_up_nothing(legate, api):
    _agent, requests, release = holding(legate, 45)
    with ThreadPoolExecutor(len(requests)) as pool:
        try:
            answers = pool.map(api.post, [f"/pending/{each.id}/approve" for each in requests])
            assert eventually(lambda: running(api) == len(requests))
            assert ok(api.get(api.base_url.join("/readyz"))) == {"status": "ok"}
            first = f"/sessions/{requests[0].session_id}"
            assert "live process" in problem(api.post(f"{first}/resume"), 409)
            assert ok(api.post(f"{first}/cancel"))["status"] == "cancelled"
        finally:
            release.set()
        assert [ok(each)["status"] for each in answers] == ["cancelled"] + ["success"] * 44


def test_a_run_outlives_its_client(legate, api):
    _agent, (request,), release = holding(legate, 1)
    with socket.create_connection((api.base_url.host, api.base_url.port)) as connection:
        head = f"POST /api/v1/pending/{request.id}/approve HTTP/1.1\r\nHost: here\r\n"
        connection.sendall(f"{head}Authorization: Bearer {TOKEN}\r\n\r\n".encode())
        assert eventually(lambda: running(api))
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1) == b""  # The server has seen it leave.
    release.set()
    assert eventually(lambda: not running(api))
    assert legate.sessions.get(request.session_id).status == "success"


def test_a_fork_tells_a_null_result_from_none(legate, api):
    agent, model = scripted(legate, [call("add", a=1, b=2), "Three.", "Same.", "Nothing."])
    agent.ask("go", session_id="s")
    at = seq_of(legate, "tool.finished")
    assert ok(api.post("/sessions/s/fork", json={"at": at}))["answer"] == "Same."
    forked = ok(api.post("/sessions/s/fork", json={"at": at, "result": None, "new_id": "a/b"}))
    assert (forked["session_id"], forked["answer"]) == ("a/b", "Nothing.")
    assert [said(request)[-1][1] for request in model.requests[2:]] == ["3", "null"]
    pairs = ok(api.get("/sessions/s/diff/a%2Fb"))["pairs"]
    differing = [(pair["a"]["text"], pair["b"]["text"]) for pair in pairs if not pair["same"]]
    assert differing == [("3", "null"), ("Three.", "Nothing.")]


@pytest.mark.parametrize(
    ("option", "status", "sends"),
    [
        ({}, "suspended", 1),
        ({"allow_writes": True}, "success", 2),
        ({"recorded_tools": True}, "success", 1),
    ],
)
def test_a_forks_writes_wait_unless_told_otherwise(legate, api, option, status, sends):
    agent, _ = scripted(legate, [call("send", to="ada"), "Sent."] * 2)
    agent.ask("go", session_id="s")
    forked = ok(api.post("/sessions/s/fork", json={"at": 1, "input": "again"} | option))
    assert (forked["status"], len(sent())) == (status, sends)


def test_a_fork_takes_another_model_but_no_local_one(legate, api, serve):
    agent, _ = scripted(legate, ["Mine."])
    agent.ask("go", session_id="s")
    at, other = seq_of(legate, "run.started"), serve(OpenAIServer(["Theirs."])).model
    assert ok(api.post("/sessions/s/fork", json={"at": at, "model": other}))["answer"] == "Theirs."
    local = {"at": at, "model": "local/absent.gguf"}
    assert "LEGATE_MODEL" in problem(api.post("/sessions/s/fork", json=local), 422)
    os.environ["LEGATE_MODEL"] = local["model"]
    with Legate(api_token=TOKEN) as configured, served(create_app(configured)) as client:
        refusal = problem(client.post("/api/v1/sessions/s/fork", json=local), 422)
    assert "LEGATE_MODEL" not in refusal


def test_state_is_set_key_by_key(legate, api):
    scripted(legate, ["ok"])[0].ask("go", session_id="s", state={"a": 1, "b": 2})
    state = ok(api.patch("/sessions/s/state", json={"b": None, "c": [TOKEN]}))
    assert state == ok(api.get("/sessions/s/state")) == {"a": 1, "b": None, "c": ["[secret]"]}
    assert ok(api.delete("/sessions/s/state/c")) == {"a": 1, "b": None}
    assert legate.sessions.events("s")[-1].actor == "api"
    for wrong in ({}, [1], {"user:a": 1}, {"": 1}):
        problem(api.patch("/sessions/s/state", json=wrong), 422)


@pytest.mark.parametrize("number", [12345678901234567890123, 2.0, 10**400], ids=range(3))
def test_a_runs_status_keeps_an_answer_that_is_a_number(api, legate, number):
    options = {"model": ScriptedModel(["ok"]), "after_agent_callback": lambda *_: number}
    result = Agent("a", **options, planning_strategy="react", app=legate).ask("go")
    answer = ok(api.get(f"/sessions/{result.session_id}/runs/{result.run_id}"))["answer"]
    assert (answer, type(answer)) == (number, type(number))
