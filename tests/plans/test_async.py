"""The async twins of plans and their parts."""

import asyncio
import socket
import threading

import pytest

from legate import ConfigurationError, Legate, tool
from legate.api import create_app
from legate.testing import call
from tests.api.serving import TOKEN, eventually, served
from tests.plans.kit import worker


async def test_a_plans_tools_run_on_the_callers_loop(app, world):
    loops = []

    @tool(effect="read")
    async def look() -> None:
        loops.append(asyncio.get_running_loop())

    agent = worker(app, {"Look": [call("look")], **world.script}, tools=[look])
    plan = await app.plans.create_async("Mend", agent=agent.name, resources=["it"])
    plan = await app.plans.execute_async(plan.id)
    assert (await app.plans.apply_async(plan.id, digest=plan.digest)).status == "applied"
    assert (loops, world.is_mended()) == ([asyncio.get_running_loop()], True)
    with pytest.raises(ConfigurationError, match="id must be str, not int"):
        await app.plans.get_async(1)


@pytest.mark.slow
def test_a_step_goes_on_when_its_client_leaves(world):
    began, may_end = threading.Event(), threading.Event()

    @tool(effect="read")
    def dawdle() -> bool:
        began.set()
        return may_end.wait(30)

    with Legate(api_token=TOKEN) as legate, served(create_app(legate)) as client:
        agent = worker(legate, {"Wait": [call("dawdle")], **world.script}, tools=[dawdle])
        plan = legate.plans.create("Mend", agent=agent.name, resources=["it"])
        url, path = client.base_url, f"/api/v1/plans/{plan.id}"
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with socket.create_connection((url.host, url.port)) as leaving:
            head = f"Host: {url.host}\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 0"
            leaving.sendall(f"POST {path}/execute HTTP/1.1\r\n{head}\r\n\r\n".encode())
            assert began.wait(30)
        assert client.get(path, headers=headers).json()["status"] == "executing"
        may_end.set()
        eventually(lambda: legate.plans.status(plan.id).status == "review")
        assert world.shown in legate.plans.diff(plan.id)
