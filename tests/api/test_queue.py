"""Runs that belong to the server."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from legate import Agent, Legate, tool
from legate.api import create_app
from legate.testing import FunctionModel, call
from tests.api.serving import TOKEN, client_of, eventually, ok, problem, served
from tests.kit import assert_sound, send, sent, spawn
from tests.runtime.teams.kit import results_in
from tests.servers.openai import OpenAIServer

SERVER = """
    from legate import Legate
    from legate.api.server import serve
    from tests.api.test_queue import clerk

    with Legate() as app:
        agent = clerk(app)
        serve(app, "127.0.0.1", 0, lambda url, token, link: print(url, flush=True))
"""


def clerk(app):
    """Repeats a message. It sends one that starts with "to", and holds while `hold` exists."""

    async def reply(request):
        text = [message.text for message in request.messages if message.role == "user"][-1]
        if text.startswith("to") and not results_in(request):
            return call("send", to=text)
        with Path("asked").open("a") as file:
            print(text, file=file)
        while Path("hold").exists():
            await asyncio.sleep(0.01)
        return text

    gated = tool(name="send", approval=lambda to: to == "to-boss")(send.run)
    options = {"tools": [gated], "planning_strategy": "react", "app": app}
    return Agent("clerk", model=FunctionModel(reply), **options)


def asked():
    return Path("asked").read_text().split() if Path("asked").exists() else []


@pytest.fixture
def agent(legate):
    return clerk(legate)


@contextmanager
def holding():
    Path("hold").touch()
    try:
        yield
    finally:
        Path("hold").unlink(missing_ok=True)


@contextmanager
def server_process(program=SERVER):
    os.environ["LEGATE_API_TOKEN"] = TOKEN
    with spawn(program) as process:
        try:
            with client_of(f"{process.stdout.readline().strip()}/api/v1") as client:
                yield process, client
        finally:
            process.kill()


def post(api, text, key=None, **more):
    headers = {"Idempotency-Key": key} if key else {}
    return api.post("/agents/clerk/runs", json={"input": text} | more, headers=headers)


def standing(api, ticket):
    return ok(api.get(f"/sessions/{ticket['session_id']}/runs/{ticket['run_id']}"))


def ended(api, ticket):
    assert eventually(lambda: standing(api, ticket)["status"] not in ("queued", "running"))
    return standing(api, ticket)


def test_messages_to_a_busy_session_are_accepted_at_once_and_run_in_order(api, legate, agent):
    operator = {"Authorization": f"Bearer {legate.tokens.create('ci', 'operator').token}"}
    api.headers.update(operator)
    with holding():
        tickets = [ok(post(api, f"m{n}", session_id="s", state={"n": n}), 202) for n in range(4)]
        assert eventually(asked)
        assert [standing(api, each)["status"] for each in tickets] == ["running", *["queued"] * 3]
        assert ok(api.get("/sessions/s"))["queued"] == 3
    assert [ended(api, each)["answer"] for each in tickets] == asked() == ["m0", "m1", "m2", "m3"]
    assert {event.actor for event in legate.sessions.events("s")} == {"token:ci"}
    assert (legate.sessions.state("s"), legate.sessions.get("s").queued) == ({"n": 3}, 0)
    assert_sound(legate)


def test_a_repeated_key_gives_the_first_run(api, legate, agent):
    with ThreadPoolExecutor(5) as pool:
        tickets = list(pool.map(lambda _: ok(post(api, "once", "k"), 202), range(5)))
    assert tickets == [tickets[0]] * 5
    result = ok(post(api, "once", "k", wait=True))
    assert (result["run_id"], result["answer"], asked()) == (tickets[0]["run_id"], "once", ["once"])
    assert "for another request" in problem(post(api, "other", "k"), 409)
    legate.sessions.delete(result["session_id"])
    assert legate._ctx.log.names("request") == []
    assert ok(post(api, "once", "k", wait=True))["run_id"] != result["run_id"]


@pytest.mark.sqlite
def test_a_repeat_is_acknowledged_only_once_its_first_is_synced(api, legate, agent, monkeypatch):
    first = ok(post(api, "once", "k", wait=True))
    synced = []
    monkeypatch.setattr(legate._ctx.log.recorder, "sync", lambda own=False: synced.append(True))
    assert (ok(post(api, "once", "k"), 202)["run_id"], synced) == (first["run_id"], [True])


@pytest.mark.sqlite
def test_runs_and_the_backlog_are_bounded(home):
    os.environ.update(LEGATE_MAX_RUNS="2", LEGATE_MAX_BACKLOG="1")
    with Legate(api_token=TOKEN) as legate, served(create_app(legate)) as api:
        api.base_url, agent = api.base_url.join("/api/v1"), clerk(legate)
        with holding():
            tickets = [ok(post(api, f"m{n}", f"k{n}"), 202) for n in range(3)]
            refused = post(api, "more")
            assert "1 messages are waiting" in problem(refused, 429)
            assert (refused.headers["retry-after"], ok(post(api, "m2", "k2"), 202)) == (
                "1",
                tickets[2],
            )
            assert eventually(lambda: len(asked()) == 2)
            assert standing(api, tickets[2])["status"] == "queued"
        assert [ended(api, each)["success"] for each in tickets] == [True] * 3
        assert ok(post(api, "more", wait=True))["agent"] == agent.name
        assert len(legate.sessions.list()) == 4


def test_a_message_waits_behind_an_approval_unless_it_was_sent_after_the_request(
    api, legate, agent
):
    with holding():
        _, gated, behind = (ok(post(api, m, session_id="s"), 202) for m in ("a", "to-boss", "b"))
    (request,) = ended(api, gated)["pending"]
    assert standing(api, behind)["status"] == "queued"
    legate.pending.approve(request["id"])
    assert (ended(api, behind)["answer"], sent()) == ("b", ["to-boss"])
    again = ok(post(api, "to-boss", session_id="s", wait=True))
    assert ok(post(api, "c", session_id="s", wait=True))["answer"] == "c"
    assert (standing(api, again)["status"], sent()) == ("cancelled", ["to-boss"])
    assert_sound(legate)


def test_a_stopped_agent_refuses_new_and_queued_messages(api, legate, agent):
    with holding():
        first, second = (ok(post(api, m, session_id="s"), 202) for m in "ab")
        assert eventually(asked)
        legate.agents.stop("clerk")
        assert "is stopped" in problem(post(api, "c"), 409)
    assert ended(api, first)["success"]
    assert "is stopped" in ended(api, second)["error_message"]
    assert [run.status for run in legate.sessions.runs("s")] == ["success", "error"]
    assert_sound(legate)


def test_a_fork_leaves_the_queue_behind(api, legate, agent):
    with holding():
        tickets = [ok(post(api, m, session_id="s"), 202) for m in "ab"]
        assert eventually(asked)
        legate.sessions.import_file(legate.sessions.export("s").encode(), new_id="copy")
    ended(api, tickets[1])
    with served(create_app(legate)) as restarted:
        assert ok(restarted.post("/api/v1/agents/clerk/runs", json={"input": "c", "wait": True}))
    copy = legate.sessions.get("copy")
    assert (copy.queued, copy.status, asked()) == (0, "interrupted", ["a", "b", "c"])


def test_an_edited_agent_takes_the_next_run(api, legate, serve):
    model = serve(OpenAIServer(lambda body: body["messages"][0]["content"])).model
    for instruction in ("One.", "Two."):
        legate.agents.save("clerk", instruction=instruction, model=model)
        assert ok(post(api, "go", wait=True))["answer"] == instruction
    legate.agents.delete("clerk")
    assert "unknown agent 'clerk'" in problem(post(api, "go"), 404)


@pytest.mark.slow
def test_a_restart_resumes_what_a_kill_interrupted_and_then_the_queue(app):
    with holding(), server_process() as (process, api):
        tickets = [ok(post(api, m, m, session_id="s"), 202) for m in ("to-ada", "to-bo")]
        assert eventually(asked)
        process.kill()
        process.wait()
    with server_process() as (process, api):
        assert [ended(api, each)["answer"] for each in tickets] == ["to-ada", "to-bo"]
        assert ok(post(api, "to-ada", "to-ada", session_id="s"), 202) == tickets[0]
    assert sent() == ["to-ada", "to-bo"]
    assert [e.actor for e in app.sessions.events("s") if e.type == "run.resumed"] == ["server"]
    assert_sound(app)


@pytest.mark.slow
def test_sigterm_lets_a_run_finish_and_keeps_the_queue(app):
    with server_process() as (process, api), ThreadPoolExecutor(1) as pool:
        with holding():
            waiting = pool.submit(post, api, "a", session_id="s", wait=True)
            assert eventually(asked)
            ok(post(api, "b", session_id="s"), 202)
            process.terminate()
            assert eventually(lambda: api.get(api.base_url.join("/readyz")).status_code == 503)
            assert "shutting down" in problem(post(api, "c"), 429)
            assert ok(api.get("/sessions/s"))["status"] == "running"
        assert (ok(waiting.result())["answer"], process.wait(60)) == ("a", 0)
    session = app.sessions.get("s")
    assert (session.status, session.queued) == ("success", 1)


def test_a_queued_message_can_be_cancelled(api, legate, agent):
    with holding():
        a, b, c = (ok(post(api, text, session_id="s"), 202)["run_id"] for text in "abc")
        for _ in range(2):
            assert ok(api.post(f"/sessions/s/runs/{b}/cancel"))["status"] == "cancelled"
    assert eventually(lambda: ok(api.get(f"/sessions/s/runs/{c}"))["status"] == "success")
    assert asked() == ["a", "c"]
    assert ok(api.get(f"/sessions/s/runs/{b}"))["status"] == "cancelled"
    problem(api.post(f"/sessions/s/runs/{a}/cancel"), 409)
    problem(api.post(f"/sessions/s/runs/{'0' * 12}/cancel"), 404)
    assert legate.sessions.get("s").queued == 0
    assert_sound(legate)


def test_a_cancel_at_any_moment_leaves_each_message_one_end(api, legate, agent):
    ends = {}
    for number in range(40):
        run_id = ok(post(api, f"m{number}", session_id="s"), 202)["run_id"]
        time.sleep(number % 8 / 1000)
        response = api.post(f"/sessions/s/runs/{run_id}/cancel")
        ends[run_id] = "success" if response.status_code == 409 else ok(response)["status"]
    ok(post(api, "last", session_id="s", wait=True))
    assert {run: ok(api.get(f"/sessions/s/runs/{run}"))["status"] for run in ends} == ends
    assert_sound(legate)


def test_erasing_a_session_runs_none_of_its_queued_messages(legate):
    async def reply(request):
        if request.messages[-1].text == "wait":
            await asyncio.sleep(60)
        return call("send", to="ann") if request.messages[-1].role == "user" else "Sent."

    options = {"tools": [send], "planning_strategy": "react", "app": legate}
    _agent = Agent("payer", model=FunctionModel(reply), **options)
    with served(create_app(legate)) as client:
        for text in ("wait", "pay", "wait", "pay"):
            message = {"input": text, "session_id": "s"}
            ok(client.post("/api/v1/agents/payer/runs", json=message), 202)
        assert eventually(lambda: legate.sessions.get("s").status == "running")
        assert ok(client.delete("/api/v1/sessions/s"))["erased"] == ["s"]
    assert (sent(), legate.sessions.list()) == ([], [])
