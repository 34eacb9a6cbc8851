"""When a server's process starts and ends, and who may use it meanwhile."""

import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from legate.tools.mcp import stdio as transport
from tests.kit import run_python
from tests.tools.mcp.kit import agent_with, calls, eventually, heard, outcome, running, stdio

pytestmark = pytest.mark.slow


async def test_servers_are_opened_used_and_closed_by_different_tasks(app):
    entries = {name: stdio(name=name, effects={"wait": "read"}) for name in ("one", "two")}
    agents = [agent_with(app, entry, name=name) for name, entry in entries.items()]
    bystander = asyncio.create_task(asyncio.Event().wait())

    async def each_in_order(method):
        for agent in agents:
            await getattr(agent, method)()

    await asyncio.create_task(each_in_order("start_async"))
    first, *rest = (asyncio.create_task(agents[n % 2].ask_async("wait")) for n in range(10))
    await asyncio.to_thread(eventually, lambda: len(calls()) == 10)
    first.cancel()
    await asyncio.to_thread(eventually, lambda: heard("notifications/cancelled"))
    Path("go").touch()

    assert [result.answer for result in await asyncio.gather(*rest)] == ["wait ran at home"] * 9
    with pytest.raises(asyncio.CancelledError):
        await first
    assert len(running()) == len(heard("start")) == 2
    await asyncio.create_task(each_in_order("stop_async"))
    assert running() == []
    assert len(heard("notifications/cancelled")) == 1
    assert bystander.cancel()


def test_threads_with_loops_of_their_own_start_one_process_between_them(app):
    agent = agent_with(app, stdio())
    assert heard() == []
    with ThreadPoolExecutor(4) as threads:
        answers = set(threads.map(lambda _: asyncio.run(agent.ask_async("pid")).answer, range(8)))
    assert answers == {str(line["pid"]) for line in heard("start")}
    assert len(answers) == 1
    agent.stop()


def test_an_idle_server_stops_and_only_a_call_starts_it_again(app):
    with agent_with(app, stdio("--parent", idle_timeout=0.1), tools=["calculator"]) as agent:
        outcome(app, agent, "grow")
        eventually(lambda: not running())
        starts = len(heard("start"))
        assert agent.ask("calculator").success
        assert len(heard("start")) == starts
        assert outcome(app, agent, "echo", text="awake")["result"] == "awake"


def test_only_a_session_that_used_a_stopped_server_is_told_that_its_state_is_gone(app):
    with agent_with(app, stdio(idle_timeout=0.1)) as agent:
        assert agent.ask('echo {"text": "a"}', session_id="s").answer == "a"
        eventually(lambda: not running())
        assert agent.ask('echo {"text": "b"}').answer == "b"
        assert agent.ask('echo {"text": "c"}', session_id="s").answer.endswith("is gone.\nc")


def test_a_call_outlasts_the_idle_timeout(app):
    with agent_with(app, stdio(idle_timeout=0.05, timeout=0.4)) as agent:
        assert "did not answer within 0.4 s" in outcome(app, agent, "hang")["error"]


def test_stopping_ends_a_server_that_ignores_signals_and_its_children(app, monkeypatch):
    monkeypatch.setattr(transport, "_GRACE_SECONDS", 0.1)
    with agent_with(app, stdio("--stubborn", "--parent")):
        assert len(running()) == 2
    eventually(lambda: not running())


def test_agents_with_the_same_entry_share_it_until_the_last_stops(app):
    with agent_with(app, stdio(), name="one") as one:
        with agent_with(app, stdio(), name="two") as two:
            assert two.ask("pid").answer == one.ask("pid").answer
        assert len(running()) == 1
    assert running() == []


def test_an_agent_that_is_dropped_leaves_no_process(app):
    assert agent_with(app, stdio("--parent")).ask("fail").success
    eventually(lambda: gc.collect() < 0 or not running())


def test_the_end_of_the_program_leaves_no_process_and_a_fork_disturbs_none():
    code = """
        import os
        from tests.tools.mcp.kit import agent_with, stdio

        agent = agent_with(None, stdio("--parent"))
        before = agent.ask("pid").answer
        if not os.fork():
            sys.exit()
        os.wait()
        print(agent.ask("pid").answer == before)
    """
    assert run_python(code) == "True\n"
    assert len(heard("start")) == 2
    eventually(lambda: not running())
