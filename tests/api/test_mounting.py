"""Legate's app inside a host's: whose event loop runs tools, and what the host's stop does."""

import asyncio
import os
import threading
from contextlib import asynccontextmanager

import httpx
import pytest
from fastapi import FastAPI
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.testclient import TestClient

from legate import Agent, Legate, tool
from legate.api import create_app
from legate.testing import FunctionModel, call
from tests.api.serving import TOKEN, eventually, ok, served
from tests.api.test_queue import clerk, ended, holding, post
from tests.kit import assert_sound
from tests.runtime.teams.kit import results_in

pytestmark = pytest.mark.slow

AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}
RUNS = "/legate/api/v1/agents/shop/runs"


class Shop:
    """A host whose lifespan opens a connection, which works only on the loop that opened it."""

    def __init__(self, legate, **options):
        self.ledger, self.closed_at = [], None
        self.may_answer = threading.Event()
        self.may_answer.set()

        @tool(approval=lambda amount: amount > 50, **options)
        async def refund(amount: int) -> str:
            """Pay."""
            self._writer.write(b"%d\n" % amount)
            return (await self._reader.readline()).decode().strip()

        def reply(request):
            results = results_in(request)
            return results[-1] if results else call("refund", amount=int(request.messages[-1].text))

        model = FunctionModel(reply)
        self.agent = Agent(
            "shop", model=model, tools=[refund], planning_strategy="react", app=legate
        )
        self.site = FastAPI(lifespan=self.lifespan)
        self.site.mount("/legate", create_app(legate))

    @asynccontextmanager
    async def lifespan(self, _):
        async with await asyncio.start_server(self._bank, "127.0.0.1", 0) as server:
            address = server.sockets[0].getsockname()
            self._reader, self._writer = await asyncio.open_connection(*address)
            yield
            self.closed_at = list(self.ledger)
            self._writer.close()

    async def _bank(self, reader, writer):
        while line := await reader.readline():
            self.ledger.append(int(line))
            await asyncio.sleep(0.05)
            while not self.may_answer.is_set():
                await asyncio.sleep(0.01)
            self.ledger.append("paid")
            writer.write(b"paid\n")


def test_queued_and_approved_calls_use_a_connection_of_the_hosts_loop(legate):
    shop = Shop(legate)
    with served(shop.site) as client:
        assert ok(client.post(RUNS, json={"input": "30", "wait": True}))["answer"] == "paid"
        (request,) = ok(client.post(RUNS, json={"input": "80", "wait": True}))["pending"]
        approved = ok(client.post(f"/legate/api/v1/pending/{request['id']}/approve"))
    assert (approved["answer"], shop.ledger) == ("paid", [30, "paid", 80, "paid"])


def test_a_job_uses_the_hosts_loop_too(legate):
    shop = Shop(legate, background=True)
    with served(shop.site) as client:
        ok(client.post(RUNS, json={"input": "30", "wait": True}))
    assert shop.closed_at == [30, "paid"]
    assert {row.status for row in legate.sessions.list()} == {"success"}


def test_a_hosts_stop_waits_for_runs_before_its_own_shutdown(legate):
    shop = Shop(legate)
    shop.may_answer.clear()
    with served(shop.site) as client:
        ticket = ok(client.post(RUNS, json={"input": "30"}), 202)
        assert eventually(lambda: shop.ledger)
        threading.Timer(0.5, shop.may_answer.set).start()
    assert shop.closed_at == [30, "paid"]
    assert legate.sessions.get(ticket["session_id"]).status == "success"


@pytest.mark.sqlite
@pytest.mark.parametrize("wrap", [lambda app: app, GZipMiddleware], ids=["bare", "wrapped"])
def test_a_run_that_outlasts_the_drain_is_resumed_when_the_host_starts_again(home, wrap):
    os.environ["LEGATE_DRAIN_SECONDS"] = "1"
    with Legate(api_token=TOKEN) as legate:
        shop = Shop(legate)
        shop.may_answer.clear()
        with served(shop.site) as client:
            session_id = ok(client.post(RUNS, json={"input": "30"}), 202)["session_id"]
            assert eventually(lambda: shop.ledger)
        assert legate.sessions.get(session_id).status == "interrupted"

        shop.site = FastAPI(lifespan=shop.lifespan)
        shop.site.mount("/legate", wrap(create_app(legate)))
        with served(shop.site):  # It gets no request.
            (request,) = eventually(legate.pending.list)
        assert (request.kind, shop.ledger) == ("unknown_outcome", [30])
        assert_sound(legate)


async def test_a_host_with_no_lifespan_events_lends_its_loop_all_the_same(legate):
    shop = Shop(legate)
    transport = httpx.ASGITransport(shop.site)
    async with (
        shop.lifespan(None),
        httpx.AsyncClient(
            transport=transport, base_url="http://shop", headers=AUTHORIZED
        ) as client,
    ):
        assert ok(await client.post(RUNS, json={"input": "30", "wait": True}))["answer"] == "paid"


def test_a_run_outlives_the_loop_of_a_bare_test_clients_request(legate):
    _agent = clerk(legate)
    client = TestClient(create_app(legate), base_url="http://test/api/v1", headers=AUTHORIZED)
    with holding():
        ticket = ok(post(client, "hello"), 202)
    assert ended(client, ticket)["answer"] == "hello"
    assert "run.resumed" not in {event.type for event in legate.sessions.events("last")}


@pytest.mark.parametrize("closed", [False, True])
def test_the_app_moves_on_from_a_loop_that_has_stopped(legate, closed):
    _agent, transport = clerk(legate), httpx.ASGITransport(create_app(legate))

    async def ask():
        async with httpx.AsyncClient(transport=transport, headers=AUTHORIZED) as client:
            body = {"input": "hello", "wait": True}
            return ok(await client.post("http://test/api/v1/agents/clerk/runs", json=body))

    with asyncio.Runner() as first:
        assert first.run(ask())["answer"] == "hello"
        if closed:
            first.close()
        assert asyncio.run(ask())["answer"] == "hello"
