import errno
import os
import shutil
import subprocess
import sys
import threading

import pytest

from legate import Agent, Legate, tool
from legate.api import create_app
from legate.application.server import readiness
from legate.store import writer
from legate.testing import FunctionModel, call
from tests.api.serving import TOKEN, eventually, ok, problem, served

RUNS = "/api/v1/agents/a/runs"


@pytest.fixture
def app(monkeypatch):
    monkeypatch.setattr(readiness, "_PATIENCE_S", 0.5)
    with Legate(api_token=TOKEN) as app:
        yield app


def obstacle(client):
    assert eventually(lambda: client.get("/readyz").status_code == 503)
    return problem(client.get("/readyz"), 503)


def recovers(client):
    return eventually(lambda: client.get("/readyz").status_code == 200)


def test_a_server_whose_runs_loop_is_blocked_is_not_ready(app):
    go_on = threading.Event()

    @tool(effect="read")
    async def block() -> None:
        """Wait without yielding."""
        go_on.wait(60)

    model = FunctionModel(lambda request: "Done." if request.messages[1:] else call("block"))
    _agent = Agent("a", model=model, tools=[block], planning_strategy="react", app=app)
    (api := create_app(app)).state.service.runs_apart = True  # As in `legate web start`.
    with served(api) as client:
        asking = threading.Thread(target=client.post, args=[RUNS], kwargs={"json": {"input": "Go"}})
        asking.start()
        try:
            assert eventually(lambda: "event loop" in client.get("/readyz").text)
            ok(client.get("/healthz"))
        finally:
            go_on.set()
            asking.join()
        assert recovers(client)


@pytest.mark.sqlite
def test_a_server_whose_disk_fails_is_not_ready_until_it_can_write(app, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    _agent = Agent("a", model=FunctionModel(lambda request: "Done."), app=app)
    with served(create_app(app)) as client:
        ok(client.post(RUNS, json={"input": "Go", "wait": True}))
        assert recovers(client)
        with monkeypatch.context() as disk:
            disk.setattr(os, "fdatasync", fail)
            problem(client.post(RUNS, json={"input": "Go"}), 503)
            assert obstacle(client).startswith("the store cannot be written")
        assert recovers(client)


def test_a_server_whose_commit_is_stuck_is_not_ready(app, monkeypatch):
    monkeypatch.setattr(writer, "_STUCK_S", 0.1)
    _agent = Agent("a", model=FunctionModel(lambda request: "Done."), app=app)
    with served(create_app(app)) as client, Legate() as other:
        ok(client.post(RUNS, json={"input": "Go", "wait": True}))
        assert recovers(client)
        asking = threading.Thread(target=client.post, args=[RUNS], kwargs={"json": {"input": "Go"}})
        with other._ctx.log.recorder.transaction(write=True):
            asking.start()
            assert obstacle(client).startswith("the store")
        asking.join()
        assert recovers(client)


@pytest.mark.sqlite
@pytest.mark.slow
def test_a_server_whose_store_is_replaced_says_so_and_exits(home):
    command = [sys.executable, "-m", "legate", "web", "start", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            shutil.move(home, "elsewhere")
            assert server.wait(60) == 1
        finally:
            server.kill()
        assert b"were moved or replaced while this process" in server.stderr.read()
