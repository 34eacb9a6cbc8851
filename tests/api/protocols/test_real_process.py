"""`legate web start`, and three clients that know nothing of Legate."""

import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import openai
import pytest
from a2a import types as a2a
from a2a.client import ClientConfig, ClientFactory

from tests.api.protocols.test_a2a import answer, request, send
from tests.api.serving import eventually, web_start
from tests.api.test_queue import asked, holding, server_process
from tests.kit import assert_sound
from tests.servers.openai import OpenAIServer

pytestmark = pytest.mark.slow


@pytest.fixture
def model(app, serve):
    model = serve(OpenAIServer(["Hello, Ann.", "You are Ann."]))
    app.agents.save("greeter", model=model.model)
    yield model
    said = [each["content"] for each in model.requests[-1]["messages"]]
    assert said == ["I am Ann.", "Hello, Ann.", "Who am I?"]
    assert [row.runs for row in app.sessions.list()] == [2]
    assert_sound(app)


def test_openais_client(model):
    with web_start() as server:
        client = openai.OpenAI(base_url=f"{server['url']}/v1", api_key=server["token"])
        assert [each.id for each in client.models.list()] == ["greeter"]
        messages = [{"role": "user", "content": "I am Ann."}]
        reply = client.chat.completions.create(model="greeter", messages=messages)
        messages += [reply.choices[0].message, {"role": "user", "content": "Who am I?"}]
        chunks = client.chat.completions.create(model="greeter", messages=messages, stream=True)
        assert "".join(each.choices[0].delta.content or "" for each in chunks) == "You are Ann."


async def test_the_a2a_client_goes_on_after_a_kill(model):
    async with httpx.AsyncClient() as http:
        factory = ClientFactory(ClientConfig(httpx_client=http, streaming=False))
        with web_start() as server:
            http.headers["Authorization"] = f"Bearer {server['token']}"
            first = await send(
                await factory.create_from_url(f"{server['url']}/a2a/greeter"), "I am Ann."
            )
        with web_start() as server:
            assert server["token"] is None
            client = await factory.create_from_url(f"{server['url']}/a2a/greeter")
            assert await client.get_task(a2a.GetTaskRequest(id=first.id)) == first
            assert answer(await send(client, "Who am I?", context_id=first.id)) == "You are Ann."


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl(model):
    with web_start() as server:

        def curl(path, *options):
            headers = "-H", f"Authorization: Bearer {server['token']}"
            command = ["curl", "-sSfN", *headers, *options, f"{server['url']}/api/v1{path}"]
            return subprocess.check_output(command, text=True, timeout=60)

        def say(**body):
            options = "-H", "Content-Type: application/json", "-d", json.dumps(body)
            return json.loads(curl("/agents/greeter/runs", *options))

        session_id = say(input="I am Ann.")["session_id"]
        assert say(input="Who am I?", session_id=session_id, wait=True)["answer"] == "You are Ann."
        events = curl(f"/sessions/{session_id}/stream?follow=false")
        assert events.startswith("id: 1\nevent: event\ndata: {")
        assert events.count('"type":"run.finished"') == 2


async def test_a_stop_lets_clients_hear_how_their_runs_ended(home):
    with server_process() as (process, api), holding():
        url = str(api.base_url.join("/")).rstrip("/")
        command = [
            sys.executable,
            "-m",
            "legate",
            "agent",
            "execute",
            "clerk",
            "one",
            "--server",
            url,
        ]
        async with httpx.AsyncClient(headers=api.headers, timeout=60) as http:
            factory = ClientFactory(ClientConfig(httpx_client=http))
            updates = (await factory.create_from_url(f"{url}/a2a/clerk")).send_message(
                request("two")
            )
            await anext(updates)
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as cli:
                assert eventually(lambda: len(asked()) == 2)
                process.terminate()
                assert eventually(lambda: api.get(f"{url}/readyz").status_code == 503)
                await asyncio.sleep(0.6)  # The streams' library looks for a stop twice a second.
                Path("hold").unlink()
                *_, end = [each async for each in updates]
                assert (cli.communicate(timeout=60)[0], cli.returncode) == ("one\n", 0)
        assert end.status_update.status.state == a2a.TaskState.TASK_STATE_COMPLETED
        assert process.wait(60) == 0
