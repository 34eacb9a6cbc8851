"""Runs that a host's own code starts, and overrides, in an app that has Legate mounted."""

import asyncio
import threading
from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from legate import Agent, Legate, ToolContext, tool
from legate.api import create_app
from legate.testing import FunctionModel, ScriptedModel, call

pytestmark = pytest.mark.slow

TOKEN = "a long random secret"


@pytest.fixture
def site():
    @asynccontextmanager
    async def lifespan(site):
        site.state.loop = asyncio.get_running_loop()
        yield

    site = FastAPI(lifespan=lifespan)
    with Legate(api_token=TOKEN) as site.state.legate:
        site.mount("/legate", create_app(site.state.legate))
        yield site


def agent_on(site, name="shop", **options):
    """An agent that answers whether its factory and its tool were on the host's loop."""

    async def on_host(context):
        return asyncio.get_running_loop() is site.state.loop

    @tool(**options)
    async def where(context: ToolContext):
        site.state.seen = context.deps and await on_host(context)
        site.state.ran.set()
        return str(site.state.seen)

    site.state.ran = threading.Event()
    model = FunctionModel(lambda r: r.messages[-1].text if len(r.messages) > 1 else call("where"))
    return Agent(name, tools=[where], model=model, deps=on_host)


def test_blocking_calls_go_on_the_hosts_loop_while_it_serves(site):
    agent = agent_on(site, approval=True)

    @site.post("/refund")
    def refund():
        return site.state.legate.pending.approve(agent.ask("Go.").pending[0].id).answer

    with TestClient(site) as client:
        assert client.post("/refund").json() == "True"
    assert refund() == "False"


def test_the_job_of_a_hosts_own_run_goes_on_its_loop(site):
    agent = agent_on(site, background=True)

    @site.post("/start")
    async def start():
        await agent.ask_async("Go.")

    with TestClient(site) as client:
        client.post("/start")
        assert site.state.ran.wait(30)
    assert site.state.seen is True


def test_a_blocking_call_that_holds_up_the_loop_does_not_wait_for_it(site):
    inner = agent_on(site)

    def ask_inner():
        return inner.ask("Go.").answer

    model = FunctionModel(lambda r: r.messages[-1].text if r.messages[1:] else call("ask_inner"))
    outer = Agent("outer", tools=[ask_inner], model=model)

    @site.post("/block")
    async def block():
        return outer.ask("Go.").answer

    with TestClient(site) as client:
        assert client.post("/block").json() == "False"


def test_an_override_holds_for_a_mounted_apps_runs_until_it_ends(site):
    agent = Agent("shop", model=FunctionModel(lambda request: "real"))
    with TestClient(site, headers={"Authorization": f"Bearer {TOKEN}"}) as client:

        def ask():
            body = {"input": "Hi.", "wait": True}
            return client.post("/legate/api/v1/agents/shop/runs", json=body).json()

        assert ask()["answer"] == "real"
        with agent.override(model=ScriptedModel(["fake"])):
            assert ask()["answer"] == "fake"
        assert ask()["answer"] == "real"
