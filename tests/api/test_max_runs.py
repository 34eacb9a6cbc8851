"""`max_runs` bounds every run that a server starts, whichever way it comes."""

import asyncio
import json
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from legate import Agent, Legate, tool
from legate.api import McpOffer, create_app
from legate.application.runs.pool import RunPool
from legate.testing import FunctionModel, call
from tests.api.mcp.clients import connected
from tests.api.serving import TOKEN, eventually, ok, problem, served
from tests.kit import assert_sound, run_python
from tests.runtime.teams.kit import results_in

pytestmark = pytest.mark.slow

MAX_RUNS, RUNS = 2, 6


class Gauge:
    """A tool that counts how many of its calls are under way, and holds them until released."""

    def __init__(self):
        self.now = self.peak = self.calls = 0
        self.released = threading.Event()

    async def work(self) -> str:
        """Work."""
        self.now, self.calls = self.now + 1, self.calls + 1
        self.peak = max(self.peak, self.now)
        while not self.released.is_set():
            await asyncio.sleep(0.01)
        self.now -= 1
        return "done"

    def agent(self, legate, **options):
        model = FunctionModel(lambda request: (results_in(request) or [call("work")])[-1])
        tools = [tool(name="work", **options)(self.work)]
        legate.register(agent := Agent("a", model=model, tools=tools, app=legate))
        return agent

    def bounded(self, send, items):
        """Send them all at once, and release the calls once the slots have been full a while."""
        with ThreadPoolExecutor(len(items)) as threads:
            responses = threads.map(send, items)
            assert eventually(lambda: self.now >= MAX_RUNS)
            time.sleep(0.3)
            self.released.set()
            responses = list(responses)
        assert eventually(lambda: (self.calls, self.now) == (len(items), 0))
        assert self.peak == MAX_RUNS
        return responses


@pytest.fixture
def legate(home):
    os.environ["LEGATE_MAX_RUNS"] = str(MAX_RUNS)
    with Legate(api_token=TOKEN) as legate:
        yield legate


@pytest.fixture
def gauge():
    gauge = Gauge()
    yield gauge
    gauge.released.set()


def test_approvals(api, legate, gauge):
    agent = gauge.agent(legate, approval=True)
    ids = [agent.ask("go").pending[0].id for _ in range(RUNS)]
    responses = gauge.bounded(lambda id: api.post(f"/pending/{id}/approve"), ids)
    assert [ok(each)["answer"] for each in responses] == ["done"] * RUNS
    assert_sound(legate)


def test_resumes_forks_and_messages_share_the_slots(api, legate, gauge):
    agent = gauge.agent(legate, approval=True)
    waiting = [agent.ask("go") for _ in range(2)]
    for each in waiting:
        legate.pending.approve(each.pending[0].id, resume=False)
    del agent, each
    legate.register(_agent := gauge.agent(legate))
    gauge.released.set()
    source = _agent.ask("go").session_id
    gauge.__init__()
    requests = [
        *((f"/sessions/{each.session_id}/resume", None) for each in waiting),
        *[(f"/sessions/{source}/fork", {"at": 3, "allow_writes": True})] * 2,
        *[("/agents/a/runs", {"input": "go", "wait": True})] * 2,
    ]
    responses = gauge.bounded(lambda each: api.post(each[0], json=each[1]), requests)
    assert [ok(each)["status"] for each in responses] == ["success"] * RUNS


def test_background_jobs(api, legate, gauge):
    _agent = gauge.agent(legate, background=True)
    gauge.bounded(lambda _: api.post("/agents/a/runs", json={"input": "go"}), range(RUNS))


def test_mcp_calls(legate, gauge):
    offer = McpOffer(agents=[gauge.agent(legate)])

    async def ask(url):
        async with connected(url) as client:
            return await client.call_tool("run_agent_a", {"prompt": "go"})

    with served(create_app(legate, mcp=offer)) as client:
        url = str(client.base_url.join("/mcp"))
        results = gauge.bounded(lambda _: asyncio.run(ask(url)), range(RUNS))
    assert [each.is_error for each in results] == [False] * RUNS


def test_a_delegated_task_works_in_its_parents_slot(api, legate):
    helper = Agent("helper", model=FunctionModel(lambda _: "helped"), app=legate)

    def reply(request):
        task = call("delegate_task", target_agent_name="helper", task="help")
        return (results_in(request) or [task])[-1]

    options = {"can_delegate_to": [helper], "planning_strategy": "react", "app": legate}
    _agent = Agent("a", model=FunctionModel(reply), tools=["delegate_task"], **options)
    with ThreadPoolExecutor(RUNS) as threads:
        body = {"input": "go", "wait": True}
        answers = threads.map(lambda _: ok(api.post("/agents/a/runs", json=body)), range(RUNS))
        assert [each["answer"] for each in answers] == ["helped"] * RUNS
    assert len(legate.sessions.list(agent="helper")) == RUNS


@pytest.mark.parametrize("wait_seconds", [0, 20])
def test_a_job_works_in_the_slot_of_the_run_that_checks_it(api, legate, wait_seconds):
    everyone = threading.Barrier(MAX_RUNS)

    @tool(background=True)
    def report() -> str:
        """Report."""
        return "done"

    async def reply(request):
        match [json.loads(each) for each in results_in(request)]:
            case []:
                await asyncio.to_thread(everyone.wait, 30)
                return call("report")
            case [job]:
                return call("check_job_status", job_id=job["job_id"], wait_seconds=wait_seconds)
            case [job, {"job_status": "pending"}] if not wait_seconds:
                await asyncio.to_thread(
                    eventually, lambda: legate.sessions.get(job["job_id"]).status == "success"
                )
                return call("check_job_status", job_id=job["job_id"])
            case [*_, status]:
                return status["job_status"]

    options = {"tools": [report], "planning_strategy": "react", "app": legate}
    legate.register(Agent("a", model=FunctionModel(reply), **options))
    with ThreadPoolExecutor(RUNS) as threads:
        body = {"input": "go", "wait": True}
        answers = threads.map(lambda _: ok(api.post("/agents/a/runs", json=body)), range(RUNS))
        assert [each["answer"] for each in answers] == ["completed"] * RUNS
    assert_sound(legate)


def test_a_run_shares_its_slot_with_one_job_at_a_time(api, legate, gauge):
    def reply(request):
        jobs = [json.loads(each)["job_id"] for each in results_in(request)]
        if len(jobs) == RUNS:
            return [call("check_job_status", job_id=each, wait_seconds=1) for each in jobs]
        return "started" if jobs else [call("work")] * RUNS

    tools = [tool(name="work", effect="idempotent", background=True)(gauge.work)]
    options = {"tools": tools, "planning_strategy": "react", "app": legate}
    legate.register(Agent("a", model=FunctionModel(reply), **options))
    assert ok(api.post("/agents/a/runs", json={"input": "go", "wait": True}))["answer"] == "started"
    gauge.released.set()
    assert eventually(lambda: (gauge.calls, gauge.now) == (RUNS, 0))
    assert gauge.peak == MAX_RUNS


async def test_an_awaited_job_keeps_the_slot_that_its_run_leaves():
    pool, started = RunPool(1), []
    ends = {name: asyncio.Event() for name in ("run", "job", "next")}

    async def work(name):
        started.append(name)
        await ends[name].wait()

    run, job, next_run = (
        asyncio.create_task(pool.run(partial(work, name), at_once=name == "job")) for name in ends
    )
    ends["next"].set()
    await asyncio.sleep(0.05)
    ends["run"].set()
    await run
    await asyncio.sleep(0.05)
    assert started == ["run", "job"]
    ends["job"].set()
    await asyncio.gather(job, next_run)
    assert pool.running == 0


def asking_for(calls, legate, gauge):
    def reply(request):
        if request.messages[-1].text == "hello" or results_in(request):
            return "ok"
        return [call("work") for _ in range(calls)]

    tools = [tool(name="work", approval=True)(gauge.work)]
    legate.register(agent := Agent("a", model=FunctionModel(reply), tools=tools, app=legate))
    return agent


def test_the_decisions_of_one_run_take_one_slot(api, legate, gauge):
    agent = asking_for(3, legate, gauge)
    with ThreadPoolExecutor(3) as threads:
        clicks = threads.map(
            api.post, [f"/pending/{p.id}/approve" for p in agent.ask("go").pending]
        )
        assert eventually(lambda: gauge.now and not legate.pending.list())
        assert ok(api.post("/agents/a/runs", json={"input": "hello", "wait": True}))["answer"]
        gauge.released.set()
        assert {ok(each)["status"] for each in clicks} == {"success"}


@pytest.mark.parametrize("delegated", [False, True])
def test_a_start_takes_up_an_approved_call_while_another_still_waits(legate, gauge, delegated):
    agent = asking_for(2, legate, gauge)
    if delegated:

        @tool(approval=True)
        def sign() -> None:
            """Sign."""

        calls = [call("delegate_task", target_agent_name="a", task="go"), call("sign")]
        options = {"tools": ["delegate_task", sign], "planning_strategy": "react", "app": legate}
        model = FunctionModel(lambda _: calls)
        agent = Agent("boss", model=model, can_delegate_to=[agent], **options)
    first = next(each for each in agent.ask("go").pending if each.tool == "work")
    legate.pending.approve(first.id, resume=False)
    gauge.released.set()
    with served(create_app(legate)):
        assert eventually(lambda: gauge.calls == 1)


def test_a_fork_that_waits_for_a_slot_does_not_bring_back_an_erased_source(api, legate, gauge):
    agent = gauge.agent(legate)
    gauge.released.set()
    legate.register(agent)
    agent.ask("private", session_id="source", user_id="ann")
    gauge.released.clear()
    for _ in range(MAX_RUNS):
        ok(api.post("/agents/a/runs", json={"input": "go"}), 202)
    assert eventually(lambda: gauge.now == MAX_RUNS)
    with ThreadPoolExecutor(1) as thread:
        fork = thread.submit(api.post, "/sessions/source/fork", json={"at": 3})
        time.sleep(0.3)
        legate.sessions.delete(user_id="ann")
        gauge.released.set()
        assert "source" in problem(fork.result(), 404)
    assert legate.sessions.list(user_id="ann") == []


def test_a_job_that_waits_for_a_slot_is_not_interrupted(api, legate, gauge):
    def reply(request):
        return "started" if results_in(request) else [call("work")] * RUNS

    tools = [tool(name="work", effect="idempotent", background=True)(gauge.work)]
    legate.register(Agent("a", model=FunctionModel(reply), tools=tools, app=legate))
    assert ok(api.post("/agents/a/runs", json={"input": "go", "wait": True}))["answer"] == "started"
    assert eventually(lambda: gauge.now == MAX_RUNS)
    assert [row.status for row in legate.sessions.list() if row.parent] == ["running"] * RUNS
    listing = "from legate import Legate; print(len(Legate().sessions.list(status='running')))"
    assert run_python(listing) == f"{RUNS}\n"
    gauge.released.set()
    assert eventually(lambda: not legate.sessions.list(status="running"))
