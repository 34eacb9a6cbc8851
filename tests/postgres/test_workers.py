"""Servers and workers that share one PostgreSQL store."""

import json
import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from legate import Legate, tool
from legate.api import create_app
from tests.api.serving import eventually, ok, problem, served
from tests.api.web import shop
from tests.application.webhooks.kit import SECRET, Receiver
from tests.kit import assert_sound, data
from tests.postgres.fleet import submit
from tests.runtime.teams import test_nested_runs as nested
from tests.servers.openai import OpenAIServer

pytestmark = pytest.mark.postgres


@pytest.fixture
def app(fleet):
    with Legate(autoload=False) as app:
        yield app


def status(app, session_id):
    return app.sessions.get(session_id).status


def test_messages_to_any_server_run_in_order_on_a_worker(fleet, app):
    servers = [fleet.server(LEGATE_MAX_BACKLOG="6") for _ in range(2)]
    for n in range(6):
        submit(servers[n % 2], f"m{n}", "s")
    more = {"input": "more", "session_id": "never"}
    assert eventually(lambda: "legate_queue_depth 6" in servers[0].get("../../metrics").text)
    time.sleep(0.5)
    assert "6 messages are waiting" in problem(
        servers[0].post("/agents/clerk/runs", json=more), 429
    )
    assert fleet.sent() == []
    workers = {worker.pid for worker in fleet.workers(2)}
    assert int(submit(servers[0], "m6", "s", wait=True)["answer"]) in workers
    assert [to for to, _ in fleet.sent()] == [f"m{n}" for n in range(7)]
    job = json.loads(submit(servers[1], "job", wait=True)["answer"])["job_id"]
    assert eventually(lambda: status(app, job) == "success")
    assert fleet.sent()[-1] in [("job", pid) for pid in workers]
    assert fleet.log() == ""
    assert_sound(app)


def test_jobs_share_their_runs_budget_where_there_are_workers(store, app):
    other = nested.helper()

    @tool(effect="read", background=True)
    def consult() -> list:
        """Ask."""
        return [other.ask("go").answer for _ in range(3)]

    agent = nested.boss(consult, at_once=3, budget={"run_steps": 6})
    app.register(agent)
    app.tokens.create("any", "admin")
    with served(create_app(app)):
        agent.ask("go", session_id="s")
        jobs = [each["session"] for each in data(app, "tool.started", "s")]
        assert eventually(lambda: all(status(app, job) in ("success", "error") for job in jobs))
    assert (len(jobs), len(other.requests) in (4, 5)) == (3, True)


def test_a_workers_text_streams_from_a_server_and_its_events_are_delivered(fleet, app):
    with OpenAIServer(clerk := shop.Clerk()) as provider:
        receiver = Receiver()
        variables = {"HOOK_SECRET": SECRET, "LEGATE_ALLOW_PRIVATE_TOOL_URLS": "1"}
        fleet.environment |= provider.env | variables
        os.environ.update(variables)
        app.agents.save("talker", model=provider.model, planning_strategy="react")
        app.subscriptions.add(
            "all", receiver.url, events=["run.finished"], secret="ENV:HOOK_SECRET"
        )
        api, _ = fleet.server(), fleet.workers(1)
        body = {
            "model": "talker",
            "stream": True,
            "messages": [{"role": "user", "content": "Slowly"}],
        }
        with api.stream("POST", "../../v1/chat/completions", json=body) as response:
            lines = response.iter_lines()
            assert any("The first half" in line for line in lines)
            clerk.go_on.set()
            assert any("the second" in line for line in lines)
        assert eventually(lambda: receiver.got)
        receiver.close()


def test_a_live_worker_keeps_its_claim_and_a_frozen_one_cannot_append(fleet, app):
    api, workers = fleet.server(), {worker.pid: worker for worker in fleet.workers(2)}
    Path("held").touch()
    submit(api, "held")
    ((_, pid),) = eventually(fleet.sent)
    time.sleep(6)  # Three leases.
    with ThreadPoolExecutor() as pool:
        for refusal in pool.map(api.post, ["/sessions/held/resume"] * 2):
            assert "running in a live process" in problem(refusal, 409)
    assert (status(app, "held"), app.pending.list()) == ("running", [])

    workers[pid].send_signal(signal.SIGSTOP)
    (request,) = eventually(app.pending.list)
    assert request.kind == "unknown_outcome"
    assert eventually(lambda: status(app, "held") == "suspended")
    events = app.sessions.events("held")
    Path("held").unlink()
    workers[pid].send_signal(signal.SIGCONT)
    assert eventually(lambda: "has taken over session 'held'" in fleet.log())
    assert app.sessions.events("held") == events

    assert (
        ok(api.post(f"/pending/{request.id}/resolve", json={"result": "sent"}))["answer"] == "sent"
    )
    assert fleet.sent() == [("held", pid)]
    assert "Traceback" not in fleet.log()
    assert_sound(app)


def test_a_run_outlasts_a_restart_of_the_database_and_a_stop_waits_for_it(fleet, store, app):
    api, workers = fleet.server(), {worker.pid: worker for worker in fleet.workers(2)}
    Path("held").touch()
    submit(api, "held")
    ((_, pid),) = eventually(fleet.sent)
    store.stop("immediate")
    store.start()
    assert submit(api, "after", wait=True)["success"]
    workers[pid].terminate()
    time.sleep(1)
    assert (status(app, "held"), workers[pid].poll()) == ("running", None)
    Path("held").unlink()
    assert workers[pid].wait(60) == 0
    assert app.sessions.messages("held")[-1].text == str(pid)
    assert "Traceback" not in fleet.log()


def test_a_message_outlasts_no_worker_and_one_that_lacks_its_agent(fleet, app, cli):
    assert submit(fleet.server(), "kept", wait=True).keys() == {"session_id", "run_id"}
    assert "no worker is alive" in fleet.log()
    Path("agents").rename("away")
    (lacking,) = fleet.workers(1)
    assert eventually(lambda: "needs Python objects" in fleet.log())
    Path("away").rename("agents")
    lacking.kill()
    (worker,) = fleet.workers(1)
    assert eventually(lambda: status(app, "kept") == "success")

    os.environ["LEGATE_NEW_MASTER_KEY"] = "another key that is long enough"
    cli("db", "rotate-key", "--force")
    assert worker.wait(60) == 1
    assert "Error: the store's master key has been rotated" in fleet.log()


def test_the_sweep_finds_work_whose_job_was_lost(fleet, store, app):
    submit(fleet.server(), "lost")
    database = os.environ["LEGATE_DATABASE_URL"].rpartition("/")[2]
    assert eventually(lambda: store.administer("TABLE procrastinate_jobs", database))
    ((arguments,),) = store.administer("DELETE FROM procrastinate_jobs RETURNING args", database)
    assert list(arguments) == ["stream_id"]
    fleet.workers(1)
    assert eventually(lambda: status(app, "lost") == "success")


def test_500_sessions_finish_through_kills_pauses_and_a_restart(fleet, store, app):
    """`pytest -s` prints what happened."""
    fleet.environment |= {"SEND_SECONDS": "0.1", "LEGATE_MAX_RUNS": "5"}
    servers, workers, chance = [fleet.server(), fleet.server()], fleet.workers(3), random.Random(8)
    names, resolved = [f"s{n}" for n in range(500)], Counter()

    def written(count):
        assert eventually(lambda: len(fleet.sent()) >= count), fleet.log()

    def writer_of(name):
        assert eventually(lambda: name in dict(fleet.sent()))
        return [worker.pid for worker in workers].index(dict(fleet.sent())[name])

    Path("s0").touch()  # So that at least the first kill meets a write that is under way.
    with ThreadPoolExecutor(4) as clients:
        accepted = clients.map(lambda name: submit(servers[int(name[1:]) % 2], name), names)
        for count, fault in enumerate(["kill", "pause", "restart", "kill", "pause", "kill"]):
            written(30 + 70 * count)
            victim = workers.pop(chance.randrange(3) if count else writer_of("s0"))
            if fault == "kill":
                victim.kill()
                (victim,) = fleet.workers(1)
            elif fault == "pause":
                victim.send_signal(signal.SIGSTOP)
                time.sleep(3)
                victim.send_signal(signal.SIGCONT)
            else:
                store.stop("immediate")
                store.start()
            workers.append(victim)
        tickets = list(accepted)

    def all_finished():
        for request in app.pending.list():
            happened = request.arguments["to"] in dict(fleet.sent())
            verb, body = ("resolve", {"result": 0}) if happened else ("retry", {})
            ok(servers[0].post(f"/pending/{request.id}/{verb}", json=body))
            resolved[verb] += 1
        return len(app.sessions.list(status="success")) == len(names)

    assert eventually(all_finished), fleet.log()
    print("unknown outcomes:", dict(resolved), "writers:", len({pid for _, pid in fleet.sent()}))
    assert sorted(to for to, _ in fleet.sent()) == sorted(names)
    assert resolved
    for name, ticket in zip(names, tickets, strict=True):
        assert [run.run_id for run in app.sessions.runs(name)] == [ticket["run_id"]]
    assert "Traceback" not in fleet.log()
    assert_sound(app)


POOLS = '''
import multiprocessing
import time

from legate import Agent, tool


@tool(effect="read")
def give_up() -> str:
    """Leave a pool whose child is busy, which ends that with SIGTERM."""
    for _ in range(3):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply_async(time.sleep, [600]).wait(0.05)
    return "gave up"


pools = Agent("pools", type="tool", tools=[give_up])
'''


@pytest.mark.parametrize("who", ["server", "worker"])
def test_a_tools_pool_of_processes_ends_its_children_and_not_their_parent(fleet, who):
    (fleet.folder / "agents/pools.py").write_text(POOLS)
    api = fleet.server(LEGATE_WORKER=str(who == "server"))
    fleet.workers(int(who == "worker"))
    for _ in range(2):
        response = api.post("/agents/pools/runs", json={"input": "Go.", "wait": True})
        assert response.json()["answer"] == "gave up"
    assert {process.poll() for process in fleet.processes} == {None}


SHELL = '''
import subprocess

from legate import Agent, tool
from legate.testing import FunctionModel, call


@tool
def pay() -> None:
    """Pay in a child process, which then takes its time."""
    subprocess.run("echo paid $$ >> sent.txt; exec sleep 20", shell=True, check=True)


model = FunctionModel(lambda request: call("pay"))
shell = Agent("shell", model=model, tools=[pay], planning_strategy="react")
'''


@pytest.mark.parametrize("who", ["server", "worker"])
def test_a_write_whose_child_dies_of_the_stop_signal_is_not_made_again(fleet, app, who):
    (fleet.folder / "agents/shell.py").write_text(SHELL)
    api = fleet.server(LEGATE_WORKER=str(who == "server"))
    fleet.workers(int(who == "worker"))
    api.post("/agents/shell/runs", json={"input": "Pay."})
    assert eventually(fleet.sent)
    fleet.processes[-1].terminate()
    time.sleep(0.1)
    os.kill(fleet.sent()[0][1], signal.SIGTERM)
    assert fleet.processes[-1].wait(60) == 0
    assert [request.kind for request in app.pending.list()] == ["unknown_outcome"]
    assert len(fleet.sent()) == 1
