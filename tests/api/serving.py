"""A real server on loopback, and what its tests share."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx
import uvicorn

TOKEN = "s3cret-token"


@contextmanager
def served(asgi):
    """A client that has the token, of a server that runs on a thread."""
    server = uvicorn.Server(uvicorn.Config(asgi, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with client_of(url) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def web_start():
    """What a real `legate web start` announces."""
    command = [sys.executable, "-m", "legate", "web", "start", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())
        finally:
            process.kill()


def client_of(url, token=TOKEN):
    headers = {"Authorization": f"Bearer {token}"}
    # Plain HTTP needs no certificates, and loading them is the dearest part of a client.
    return httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False)


def problem(response, status):
    """The detail of a response that has to be a problem document with this status."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    document = response.json()
    assert document.keys() == {"type", "title", "status", "detail"}
    assert document["status"] == status
    return document["detail"]


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def filled(path, session_id="first"):
    """A path of the schema, with its parameters."""
    return path.format(
        session_id=session_id,
        name="clerk",
        plan_id="0" * 12,
        id="0" * 8,
        run_id="0" * 12,
        other_id="second",
        seq=5,
        key="colour",
        index=0,
        digest="0" * 64,
        pending_id="0" * 16,
    )


def eventually(condition):
    give_up = time.monotonic() + 60
    while not condition() and time.monotonic() < give_up:
        time.sleep(0.02)
    return condition()


def pages(client, path, limit):
    """Each page's items."""
    query = {"limit": limit}
    while True:
        page = ok(client.get(path, params=query))
        yield page["items"]
        if not page["next_cursor"]:
            return
        query["cursor"] = page["next_cursor"]
