"""An agent that a tool, a callback or a job asks spends from its caller's budgets."""

import asyncio
import json
import os
import signal
import threading
from pathlib import Path

import pytest

from legate import Agent, Legate, Plan, Reply, Usage, tool
from legate.testing import FunctionModel, call
from tests.kit import assert_sound, data, send, sent, spawn
from tests.runtime.teams.kit import results_in, says

HUNDRED = Usage(input_tokens=60, output_tokens=40, cost=0.01)
ONE = Usage(input_tokens=1, cost=0)


def helper(**options):
    return says("helper", Reply(text="ok", usage=HUNDRED), **options)


def asking(other, way="sync", times=1, **options):
    """A tool that asks another agent, and takes no notice of its failures."""

    def sync() -> list:
        return [other.ask("go").answer for _ in range(times)]

    def own_loop() -> list:
        return [asyncio.run(other.ask_async("go")).answer for _ in range(times)]

    async def gathered() -> list:
        results = await asyncio.gather(*(other.ask_async("go") for _ in range(times)))
        return [result.answer for result in results]

    async def blocking() -> list:
        return sync()

    ways = {"sync": sync, "own loop": own_loop, "async": gathered, "blocking": blocking}
    return tool(name="consult", effect="read", **options)(ways[way])


def boss(consult, at_once=1, name="boss", **options):
    """Calls its tool when told "go", and otherwise checks the job whose id it is told, twice."""

    def reply(request):
        if results := results_in(request):
            return Reply(text=results[-1], usage=ONE)
        if (text := request.messages[-1].text) == "go":
            return Reply(calls=[call("consult")] * at_once, usage=ONE)
        return Reply(calls=[call("check_job_status", job_id=text, wait_seconds=30)] * 2, usage=ONE)

    return says(name, reply, tools=[consult], **options)


def ask(agent, on_own_loop):
    return asyncio.run(agent.ask_async("go")) if on_own_loop else agent.ask("go")


def tokens(app):
    return {row.agent: row.input_tokens + row.output_tokens for row in app.usage(["agent"])}


every_way = pytest.mark.parametrize("way", ["sync", "own loop", "async", "blocking"])
both_loops = pytest.mark.parametrize("on_own_loop", [False, True])


@every_way
@both_loops
def test_its_usage_is_in_the_caller_s_result_and_once_in_the_report(app, way, on_own_loop):
    middle = boss(asking(helper(), way, times=2), name="middle")
    result = ask(boss(asking(middle)), on_own_loop)
    assert (result.usage.total_tokens, result.usage.cost) == (204, 0.02)
    assert tokens(app) == {"boss": 2, "middle": 2, "helper": 200}
    assert_sound(app)


@every_way
@both_loops
@pytest.mark.parametrize("limit", [{"run_steps": 5}, {"session_tokens": 350}])
def test_a_budget_stops_it_and_then_its_caller(app, way, on_own_loop, limit):
    other = helper()
    result = ask(boss(asking(other, way, times=3), at_once=3, budget=limit), on_own_loop)
    assert (result.status, len(other.requests)) == ("error", 4)
    assert result.error_message.startswith(f"the budget {next(iter(limit))} is")
    assert result.usage.total_tokens == 401
    assert_sound(app)


@pytest.mark.parametrize("callback", [None, lambda *_: "screened"])
def test_a_tool_that_ignores_the_refusal_gives_no_success(app, callback):
    options = {"budget": {"run_steps": 1}, "after_tool_callback": callback}
    result = Agent("t", type="tool", tools=[asking(helper(), times=2)], **options).ask("go")
    assert (result.status, result.usage.total_tokens) == ("error", 100)
    assert result.error_message.startswith("the budget run_steps is 1")
    assert_sound(app)


def test_a_day_is_counted_in_the_store_of_its_budget(app, tmp_path):
    with Legate(home=tmp_path / "other") as elsewhere:
        other = helper(app=elsewhere)
        agent = boss(asking(other, times=2), budget={"day_steps": 6}, app=app)
        assert [agent.ask("go").status for _ in range(2)] == ["success", "error"]
        assert (tokens(app), tokens(elsewhere)) == ({"boss": 3}, {"helper": 300})


def test_an_agent_that_asks_itself_counts_its_day_once(app):
    @tool(effect="read")
    def consult() -> str:
        """Ask."""
        return agent.ask("again").answer

    def reply(request):
        return call("consult") if request.messages[-1].text == "go" else "ok"

    agent = says("a", reply, tools=[consult], budget={"day_steps": 3})
    assert (agent.ask("go").status, agent.ask("again").status) == ("success", "error")


def test_a_blocking_ask_does_not_wait_for_calls_on_the_loop_that_it_blocks(app):
    began, ended = asyncio.Event(), asyncio.Event()

    async def slow(request):
        began.set()
        await ended.wait()
        return "slow"

    @tool(effect="read")
    async def consult() -> str:
        """Ask."""
        await began.wait()
        answer = helper().ask("go").answer
        ended.set()
        return answer

    both = [Agent("slow", model=FunctionModel(slow)), Agent("t", type="tool", tools=[consult])]
    result = Agent("p", type="parallel", sub_agents=both, budget={"run_tokens": 3000}).ask("go")
    assert result.answer == "slow:\nslow\n\nt:\nok"


def test_a_blocking_ask_in_async_code_is_refused_under_a_daily_budget(app):
    other = helper()
    result = boss(asking(other, "blocking"), budget={"day_steps": 9}).ask("go")
    assert "use `await agent.ask_async" in result.answer
    assert other.requests == []


def test_a_callback_s_judge_is_counted_and_one_that_was_refused_passes_nothing(app):
    judge = helper()

    def screen(context, answer):
        return "No." if judge.ask(answer).answer == "bad" else None

    options = {"after_agent_callback": screen, "budget": {"session_steps": 3}}
    agent = says("a", Reply(text="hi", usage=ONE), **options)
    assert agent.ask("go", session_id="s").usage.total_tokens == 101
    result = agent.ask("go", session_id="s")
    assert (result.status, result.answer, len(judge.requests)) == ("error", None, 1)
    assert_sound(app)


def ruled(judge, waits):
    """A tool that asks the judge once, as its approval rule does."""
    return asking(judge, approval=lambda: judge.ask("risky?").answer == "ok" and waits)


@pytest.mark.parametrize("waits", [False, True])
def test_an_approval_rule_s_judge_is_counted_once(app, waits):
    first = boss(ruled(helper(), waits))
    result = first.ask("go", session_id="s")
    if waits:
        assert result.usage.total_tokens == 101
        result = app.pending.approve(result.pending[0].id)
    assert (result.status, result.usage.total_tokens) == ("success", 202)
    with Legate() as later:
        agent = boss(ruled(helper(app=later), waits), budget={"session_steps": 4}, app=later)
        assert "4 used" in agent.ask("go", session_id="s").error_message
    assert_sound(app)


def test_a_call_whose_rule_s_judge_was_refused_is_not_made(app):
    judge = helper()
    result = boss(ruled(judge, True), budget={"run_steps": 1}).ask("go", session_id="s")
    assert "before this call: the budget run_steps is 1" in result.error_message
    (end,) = (each.data for each in app.sessions.events("s") if each.type == "tool.finished")
    assert (end["status"], len(judge.requests)) == ("refused", 0)
    assert_sound(app)


def test_a_call_that_joins_a_waiting_one_does_not_count_its_rule_again(app):
    asks = Reply(calls=[call("consult")], usage=ONE)
    options = {"tools": [ruled(helper(), True)], "budget": {"session_steps": 4}}
    agent = says("a", lambda request: asks, **options)
    results = [agent.ask("go", session_id="s") for _ in range(4)]
    assert [each.status for each in results] == ["suspended"] * 3 + ["error"]
    assert [each.usage.total_tokens for each in results] == [101, 1, 1, 0]
    assert "4 used" in results[-1].error_message


@pytest.mark.parametrize(("steps", "status", "asked"), [(3, "success", 3), (2, "error", 2)])
def test_a_planner_s_helper_is_counted(app, steps, status, asked):
    other = helper()

    class Asking:
        def plan(self, context):
            return Plan(steps=[], answer=" ".join(str(other.ask("go").answer) for _ in range(3)))

    options = {"planner": Asking(), "budget": {"session_steps": steps}}
    result = says("a", "unused", **options).ask("go", session_id="s")
    assert (result.status, result.usage.total_tokens) == (status, 100 * asked)
    with Legate() as later:
        again = says("a", "unused", app=later, **options).ask("go", session_id="s")
    assert (f"{steps} used" in again.error_message, len(other.requests)) == (True, asked)
    assert_sound(app)


def test_a_later_process_knows_what_the_session_s_nested_runs_spent(app):
    boss(asking(helper(), times=2)).ask("go", session_id="s")
    with Legate() as later:
        agent = boss(asking(helper(app=later)), budget={"session_steps": 4}, app=later)
        assert "4 used" in agent.ask("go", session_id="s").error_message


def test_a_task_that_outlives_the_run_asks_on_its_own_account(app):
    other, go, tasks = helper(), asyncio.Event(), []

    async def later():
        await go.wait()
        return await other.ask_async("go")

    @tool(effect="read")
    async def consult() -> None:
        """Start a task."""
        tasks.append(asyncio.create_task(later()))

    async def main():
        await boss(consult, budget={"run_steps": 2}).ask_async("go")
        go.set()
        return await tasks[0]

    assert asyncio.run(main()).answer == "ok"


def test_a_job_is_counted_by_the_first_check_that_finds_it_ended(app):
    agent = boss(asking(helper(), times=2, background=True), budget={"session_steps": 8})
    job_id = json.loads(agent.ask("go", session_id="s").answer)["job_id"]
    checks = [agent.ask(job_id, session_id=each) for each in ("other", "s", "s")]
    assert [each.usage.total_tokens for each in checks] == [2, 202, 2]
    assert "8 used" in agent.ask("go", session_id="s").error_message
    assert tokens(app) == {"boss": 8, "helper": 200}
    assert_sound(app)


@pytest.mark.parametrize("scope", ["run", "session", "day"])
def test_jobs_share_the_budget_of_a_run_that_has_ended(app, scope):
    other, go = helper(), threading.Event()

    @tool(effect="read", background=True)
    def consult() -> list:
        """Ask."""
        go.wait()
        return [other.ask("go").answer for _ in range(3)]

    try:
        result = boss(consult, at_once=3, budget={f"{scope}_steps": 6}).ask("go", session_id="s")
    finally:
        go.set()
    ids = [each["result"]["job_id"] for each in data(app, "tool.finished", "s")]
    ends = [json.loads(boss(consult).ask(job_id).answer) for job_id in ids]
    assert (result.status, len(other.requests)) == ("success", 4)
    assert any(f"{scope}_steps is 6" in each.get("error_message", "") for each in ends)


def dying_boss():
    other = says("helper", lambda request: send.run("helper"))

    @tool(effect="read", background=True)
    def consult() -> list:
        """Ask, or with the file `die` in place end the process."""
        if Path("die").exists():
            Path("die").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return [other.ask("go").answer for _ in range(5)]

    return boss(consult, budget={"run_steps": 3})


@pytest.mark.slow
def test_a_job_in_another_process_has_what_was_left_when_it_started(app):
    Path("die").touch()
    code = "from tests.runtime.teams.test_nested_runs import dying_boss\n"
    assert spawn(code + "dying_boss().ask('go', session_id='s')").wait() == -signal.SIGKILL
    (started,) = data(app, "tool.started", "s")
    status = json.loads(dying_boss().ask(started["session"]).answer)
    assert "the budget of boss has too little left" in status["error_message"]
    assert sent() == ["helper"] * 2


def boss_of_three_jobs():
    other = says("helper", lambda request: send.run("helper"))

    @tool(effect="read", background=True)
    def consult(number: int) -> list:
        """Ask, or with the file `die` in place wait for the process to be killed."""
        if Path("die").exists():
            threading.Event().wait()
        return [other.ask("go").answer for _ in range(9)]

    def reply(request):
        if results_in(request):
            os.kill(os.getpid(), signal.SIGKILL)
        return [call("consult", number=number) for number in range(3)]

    return Agent("boss", tools=[consult], model=FunctionModel(reply), budget={"run_steps": 10})


@pytest.mark.slow
def test_jobs_that_are_resumed_share_what_was_left(app):
    Path("die").touch()
    code = "from tests.runtime.teams.test_nested_runs import boss_of_three_jobs as boss\n"
    assert spawn(code + "boss().ask('go', session_id='s')").wait() == -signal.SIGKILL
    Path("die").unlink()
    app.register(boss_of_three_jobs())
    for started in data(app, "tool.started", "s"):
        assert "too little left" in app.sessions.resume(started["session"]).error_message
    assert len(sent()) == 9
