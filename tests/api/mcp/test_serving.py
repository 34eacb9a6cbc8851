"""The two transports, and the commands that start them."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from fastapi import FastAPI
from mcp import Client, StdioServerParameters, stdio_client

from legate.api import McpOffer, create_app
from tests.api.mcp.clients import connected, names, session_of, text
from tests.api.serving import client_of, eventually, problem, served
from tests.kit import add, assert_sound, run_python

pytestmark = pytest.mark.slow

LEGATE = [sys.executable, "-m", "legate"]
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
HELLO = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}
TOOLS = """
import atexit, pathlib, subprocess, sys, time
from legate import tool

print("loading")
if "serve" in sys.argv:
    atexit.register(print, "leaving")

@tool(effect="read")
def noisy() -> str:
    print("printing")
    subprocess.run(["sh", "-c", "cat; echo from a child"])
    return "quiet"

@tool(approval=True)
def refund() -> str:
    return "refunded"

@tool
def wait(answer: str) -> str:
    pathlib.Path("waiting").touch()
    while pathlib.Path("waiting").exists():
        time.sleep(0.01)
    return answer
"""


@pytest.fixture
def project():
    for name, content in {
        "legate.toml": "",
        "tools/shop.py": TOOLS,
        "agents/parrot.yaml": "{name: parrot, type: tool, tools: [echo], arguments: {message: Hi}}",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)


async def test_the_official_client_over_stdio(project, app):
    arguments = ["mcp", "serve", "-t", "refund", "-a", "parrot", "--user", "ann"]
    server = StdioServerParameters(
        command=sys.executable, args=["-m", "legate", *arguments], env=dict(os.environ)
    )
    with Path("errors").open("w") as errors:
        async with Client(stdio_client(server, errors)) as client:
            assert await names(client) == ["refund", "run_agent_parrot", "resume_session"]
            assert text(await client.call_tool("run_agent_parrot", {"prompt": "Speak"})) == "Hi"
            waiting = await client.call_tool("refund")
            # The project has the tool, so whoever approves also runs it.
            request = waiting.structured_content["pending"][0]
            assert app.pending.approve(request["id"]).answer == "refunded"
            resumed = await client.call_tool("resume_session", {"session_id": session_of(waiting)})
            assert text(resumed) == "refunded"
    assert Path("errors").read_text().splitlines() == ["loading", "leaving"]
    assert [row.user_id for row in app.sessions.list()] == ["ann", "ann"]
    assert_sound(app)


def test_standard_output_has_only_the_protocol_and_ctrl_c_ends_it(project):
    ready = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    call = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "noisy"}}
    command = [*LEGATE, "mcp", "serve", "--tool", "noisy"]
    with subprocess.Popen(command, text=True, **PIPES) as process:
        try:
            print(*map(json.dumps, (HELLO, ready, call)), sep="\n", file=process.stdin, flush=True)
            hello, result = (json.loads(process.stdout.readline())["result"] for _ in range(2))
            process.send_signal(signal.SIGINT)  # With standard input still open.
            assert process.wait(timeout=60) == 0
        finally:
            process.kill()
        assert hello["serverInfo"]["name"] == "legate"
        assert result["content"] == [{"type": "text", "text": "quiet"}]
        assert process.stdout.read() == ""
        assert process.stderr.read() == "loading\nprinting\nfrom a child\nleaving\n"


def test_a_wrong_name_is_one_line():
    command = [*LEGATE, "mcp", "serve", "--tool", "eco"]
    done = subprocess.run(command, text=True, timeout=60, **PIPES)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "Error: unknown tool 'eco'; did you mean 'echo'?\n"


async def test_web_start_serves_it_and_a_stop_lets_a_call_finish(project):
    command = [*LEGATE, "web", "start", "--port", "0", "--json", "--mcp-tool", "wait"]
    with subprocess.Popen(command, text=True, **PIPES) as process:
        try:
            url, token, _ = json.loads(process.stdout.readline()).values()
            async with (
                connected(f"{url}/mcp", token, mode="legacy") as older,
                connected(f"{url}/mcp", token) as client,
                client.listen(resource_subscriptions=["legate://sessions/a"]) as news,
            ):
                assert await names(older) == ["wait"]
                calling = asyncio.create_task(older.call_tool("wait", {"answer": "done"}))
                assert await asyncio.to_thread(eventually, Path("waiting").exists)
                process.terminate()
                assert [each async for each in news] == []
                await asyncio.sleep(0.6)  # Past the SDK's next look at whether to cut its streams.
                Path("waiting").unlink()
                assert text(await calling) == "done"
                ended = await asyncio.to_thread(process.communicate, timeout=60)
            assert (process.returncode, ended) == (0, ("", "loading\n"))
        finally:
            process.kill()


async def test_mounted_it_is_behind_the_token_and_the_limit(app):
    site = FastAPI()
    site.mount("/legate", create_app(app, mcp=McpOffer(tools=[add, "echo"])))
    with served(site) as http:
        url = str(http.base_url.join("/legate/mcp"))
        for method in ("POST", "GET", "DELETE"):
            bare = http.request(method, url, json=HELLO, headers={"Authorization": ""})
            assert "Bearer TOKEN" in problem(bare, 401)
        with client_of(url, "another") as stranger:
            assert "not this server's" in problem(stranger.post(url, json=HELLO), 401)
        assert "16 MB" in problem(http.post(url, content=b" " * (16 * 1024 * 1024 + 1)), 413)
        page = {"Origin": "https://example.com"}
        assert http.post(url, json=HELLO, headers=page).status_code == 403
        async with connected(url) as client:
            assert text(await client.call_tool("add", {"a": 1, "b": 2})) == "3"
    with served(site) as http:  # On another event loop.
        async with connected(str(http.base_url.join("/legate/mcp"))) as client:
            assert text(await client.call_tool("add", {"a": 2, "b": 2})) == "4"


def test_the_sdk_is_not_imported_before_its_first_request():
    output = run_python("""
        from legate import Legate
        from legate.api import McpOffer, create_app, mcp_caller
        from tests.api.serving import TOKEN, served

        with served(create_app(Legate(api_token=TOKEN), mcp=McpOffer(tools=["echo"]))) as http:
            http.get("/api/v1/sessions")
            http.post("/mcp", headers={"Authorization": ""})
        print([name for name in sys.modules if name.partition(".")[0] in ("mcp", "mcp_types")])
    """)
    assert output == "[]\n"
