import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import FastAPI

from legate import Agent, ConfigurationError, Legate, StoreError
from legate.api import create_app
from legate.api.server import serve
from legate.testing import ScriptedModel
from tests.api.serving import TOKEN, client_of, eventually, problem, served
from tests.kit import data, spawn

PROGRAM = """
from legate import Legate
from legate.api.server import serve

with Legate() as app:
    serve(app, "127.0.0.1", 0, lambda url, token, link: print(url, token, flush=True))
print("closed")
"""

STUCK = """
import os, threading
from legate import Legate, tool
from legate.api import server
from legate.testing import call
from tests.kit import scripted

@tool(approval=True)
def work():
    print("working", flush=True)
    threading.Event().wait()

os.environ["LEGATE_DRAIN_SECONDS"] = "1"
with Legate() as app:
    agent, _ = scripted(app, [call("work")], tools=[work])
    (request,) = agent.ask("go", session_id="s").pending
    server.serve(app, "127.0.0.1", 0, lambda *said: print(*said[:2], request.id, flush=True))
"""


def ask(legate):
    Agent("a", model=ScriptedModel(["ok"]), planning_strategy="react", app=legate).ask("hi")


def never(url, token, link):
    pytest.fail(f"announced {url}")


@pytest.mark.slow
def test_a_process_announces_itself_serves_and_stops(monkeypatch):
    monkeypatch.setenv("LEGATE_API_TOKEN", TOKEN)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], **pipes) as process:
        try:
            url, announced = process.stdout.readline().split()
            assert announced == "None"
            with client_of(url) as client:
                assert client.get("/api/v1/sessions").json() == {"items": [], "next_cursor": None}
                problem(client.get("/api/v1/audit", headers={"Authorization": "Bearer None"}), 401)
                process.send_signal(signal.SIGINT)  # With the connection still open.
                assert process.communicate(timeout=60) == ("closed\n", "")
            assert process.returncode == 0
        finally:
            process.kill()


@pytest.mark.slow
def test_a_first_token_is_masked_and_a_stop_leaves_a_long_run_interrupted(app):
    with spawn(STUCK) as process:
        try:
            url, token, pending_id = process.stdout.readline().split()
            assert len(token) >= 32
            with client_of(url, token) as client, ThreadPoolExecutor(1) as pool:
                path = f"/api/v1/pending/{pending_id}/approve"
                pool.submit(client.post, path, json={"reason": f"with {token}"})
                assert process.stdout.readline() == "working\n"
                process.terminate()
                assert process.wait(timeout=60) == 0
        finally:
            process.kill()
    assert data(app, "pending.decided", "s")[0]["reason"] == "with [secret]"
    assert app.sessions.get("s").status == "interrupted"


def test_a_taken_port_is_one_line(app):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ConfigurationError) as refusal:
            serve(app, "127.0.0.1", port, never)
    assert str(refusal.value) == f"cannot listen on '127.0.0.1:{port}': Address already in use"


@pytest.mark.parametrize(
    ("host", "port", "cause"),
    [("", 0, "empty"), ("é" * 99, 0, "hostname"), ("127.0.0.1", 70000, "0-65535")],
)
def test_a_bad_address_is_refused(app, host, port, cause):
    with pytest.raises(ConfigurationError, match=cause):
        serve(app, host, port, never)


def test_a_store_that_will_not_open_stops_the_start(home):
    home.mkdir()
    (home / "legate.db").write_text("no database " * 100)
    with Legate() as app, pytest.raises(StoreError):
        serve(app, "127.0.0.1", 0, never)


def test_the_read_models_follow_the_log_unasked_until_the_server_stops(legate):
    projector, threads = legate._ctx.projector, set(threading.enumerate())
    with served(create_app(legate)):
        with Legate() as another:
            ask(another)
        assert eventually(lambda: projector.status().lag == 0)
    assert [thread for thread in set(threading.enumerate()) - threads if not thread.daemon] == []


def test_following_outlives_a_failure_and_reports_it_once(legate, monkeypatch, caplog):
    projector, attempts = legate._ctx.projector, []
    catch_up = projector.catch_up

    def flaky():
        attempts.append(None)
        if len(attempts) < 6 or len(caplog.messages) < 2:
            raise StoreError("the disk is full")
        catch_up()

    monkeypatch.setattr(projector, "catch_up", flaky)
    ask(legate)
    with served(create_app(legate)):
        assert eventually(lambda: projector.status().lag == 0)
    assert sorted(caplog.messages) == [
        "the read models cannot follow the log: the disk is full",
        "what is due cannot be woken: the disk is full",
    ]


@pytest.mark.slow
def test_it_mounts_in_another_app_and_leaves_that_alone(legate):
    site = FastAPI()
    site.get("/hello")(lambda: "hello")
    site.mount("/legate", create_app(legate))
    with served(site) as client:
        assert client.get("/hello", headers={"Authorization": ""}).json() == "hello"
        assert client.get("/nothing").json() == {"detail": "Not Found"}
        problem(client.get("/legate/nothing"), 404)
        assert client.put("/legate/api/v1/audit").headers["allow"] == "GET"
        problem(client.get("/legate/api/v1/audit", headers={"Authorization": ""}), 401)
        assert client.get("/legate/openapi.json").json()["servers"] == [{"url": "/legate"}]
        ask(legate)
        assert eventually(lambda: legate._ctx.projector.status().lag == 0)
