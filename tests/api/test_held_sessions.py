"""Messages and decisions that a server gets for sessions which a restore has held."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from legate import Agent, Legate, tool
from legate.api import create_app
from legate.testing import FunctionModel, call
from tests.api.serving import TOKEN, eventually, ok, served
from tests.kit import assert_sound
from tests.runtime.teams.kit import results_in

pytestmark = pytest.mark.slow


class Bank:
    def __init__(self):
        self.began = 0
        self.may_reply, self.may_pay = threading.Event(), threading.Event()
        self.may_pay.set()

    def pay(self) -> str:
        """Pay."""
        self.began += 1
        self.may_pay.wait(30)
        return "paid"

    async def reply(self, request):
        while not self.may_reply.is_set():
            await asyncio.sleep(0.01)
        wants = request.messages[-1].text == "pay"
        return call("pay") if wants else (results_in(request) or ["hello"])[-1]

    def agent(self, app):
        model, tools = FunctionModel(self.reply), [tool(self.pay)]
        app.register(agent := Agent("a", model=model, tools=tools, app=app))
        return agent


def send(api, text, session_id, **more):
    return api.post("/api/v1/agents/a/runs", json={"input": text, "session_id": session_id} | more)


def decide(api, request, decision):
    return ok(api.post(f"/api/v1/pending/{request.id}/{decision}"))


@pytest.fixture
def bank(monkeypatch):
    """Restores a store in which `busy` had a run and a message, and `new` only a message."""
    bank = Bank()
    monkeypatch.setenv("LEGATE_MAX_RUNS", "1")
    with Legate(api_token=TOKEN) as app, served(create_app(app)) as api:
        _agent = bank.agent(app)
        ok(send(api, "pay", "busy"), 202)
        assert eventually(lambda: app.sessions.get("busy").runs)
        ok(send(api, "thanks", "busy"), 202)
        ok(send(api, "hi", "new"), 202)
        app.db.backup("monday.db")
        bank.may_reply.set()
        assert eventually(lambda: bank.began)
    monkeypatch.delenv("LEGATE_MAX_RUNS")
    with Legate() as app:
        assert app.db.restore("monday.db").held == 3
    bank.began = 0
    return bank


@pytest.fixture
def api(bank, legate):
    with served(create_app(legate)) as client:
        yield client


def test_a_session_whose_first_message_was_held_takes_more(bank, api, legate):
    _agent = bank.agent(legate)
    decide(api, legate.pending.list(session_id="new")[0], "retry")
    assert ok(send(api, "again", "new", wait=True))["answer"] == "hello"


def test_deciding_a_held_message_leaves_the_live_run_its_session(bank, api, legate):
    _agent = bank.agent(legate)
    run, message = legate.pending.list(session_id="busy")
    bank.may_pay.clear()
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(decide, api, run, "retry")
        assert eventually(lambda: bank.began)
        decide(api, message, "retry")
        bank.may_pay.set()
        assert result.result()["answer"] == "paid"
    assert eventually(lambda: legate.sessions.get("busy").runs == 2)
    assert (bank.began, legate.pending.list(session_id="busy")) == (1, [])
    assert legate.sessions.replay("busy").divergences == []


def test_a_message_to_a_held_session_waits_behind_its_run(bank, legate):
    _agent = bank.agent(legate)
    run, message = legate.pending.list(session_id="busy")
    with served(create_app(legate)) as api:
        decide(api, message, "deny")
        ok(send(api, "anyone?", "busy"), 202)
        (write,) = legate.pending.approve(run.id).pending
    with served(create_app(legate)) as api:
        decide(api, legate.pending.list(session_id="new")[0], "retry")
        ok(send(api, "again", "new", wait=True))
        assert legate.pending.list() == [write]
        assert ok(api.post(f"/api/v1/pending/{write.id}/resolve", json={"result": "paid"}))
        assert eventually(lambda: legate.sessions.get("busy").runs == 2)
    assert bank.began == 0
    assert_sound(legate)
