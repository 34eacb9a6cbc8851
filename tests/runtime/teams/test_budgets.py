import asyncio
import itertools

import pytest

from legate import Agent, Legate, ModelError, Reply, Usage
from legate.testing import FunctionModel, call
from tests.kit import assert_sound, send, spawn
from tests.runtime.teams.kit import results_in, says

pytestmark = pytest.mark.slow

PRICES = {"input": 10, "output": 10}
CHEAP = Usage(input_tokens=1, output_tokens=1)
LIMITS = {"steps": 4, "tokens": 3500, "cost": 0.035}


class Workers:
    """Makes agents whose calls take `sizes` in tokens, and then 1,000 each, at a cent for 1,000."""

    def __init__(self, *sizes, together=1):
        self.calls = 0
        self._sizes = itertools.chain(sizes, itertools.repeat(1000))
        self._barrier = asyncio.Barrier(together) if together > 1 else None

    def agent(self, name="worker", **options):
        options = {"prices": PRICES} | options
        return Agent(name, model=FunctionModel(self._reply), planning_strategy="react", **options)

    async def _reply(self, request):
        self.calls += 1
        size = next(self._sizes)
        await (self._barrier.wait() if self._barrier else asyncio.sleep(0.01))
        return Reply(text="ok", usage=Usage(output_tokens=size, cost=size / 100_000))


def delegator(name, target, tasks, here=False, **options):
    """An agent that hands out tasks all at once, and then claims success whatever came of them."""

    def reply(request):
        if results_in(request):
            return Reply(text="done", usage=CHEAP)
        given = {"target_agent_name": target.name, "use_calling_session": here}
        calls = [call("delegate_task", task=f"task {n}", **given) for n in range(tasks)]
        return Reply(calls=calls, usage=CHEAP)

    options = {"prices": PRICES, "tools": ["delegate_task"]} | options
    return says(name, reply, can_delegate_to=[target], **options)


def parallel(workers, **options):
    children = [workers.agent(f"worker{n}") for n in range(12)]
    return Agent("top", type="parallel", sub_agents=children, **options)


def linked(workers, **options):
    return delegator("top", workers.agent(), 12, **options)


def nested(workers, **options):
    return delegator("top", delegator("middle", workers.agent(), 4), 3, **options)


TEAMS = [parallel, linked, nested]


@pytest.mark.parametrize("measure", LIMITS)
@pytest.mark.parametrize("scope", ["run", "session", "day"])
@pytest.mark.parametrize("team", TEAMS)
def test_a_team_passes_its_budget_by_one_call_at_most_and_fails(app, team, scope, measure):
    workers, limit = Workers(), f"{scope}_{measure}"
    result = team(workers, budget={limit: LIMITS[measure]}, app=app).ask("go")
    assert (result.status, f"the budget {limit} is" in result.error_message) == ("error", True)
    if measure == "steps":
        assert sum(row.calls for row in app.usage([])) == 4
    else:
        assert workers.calls in (3, 4)
    assert_sound(app)


@pytest.mark.parametrize("limit", ["run_tokens", "day_tokens"])
@pytest.mark.parametrize("team", TEAMS)
def test_small_replies_do_not_let_large_ones_through_together(app, team, limit):
    workers = Workers(1, 1, 1)
    assert team(workers, budget={limit: 3500}, app=app).ask("go").status == "error"
    assert workers.calls <= 3 + 4


def test_a_very_long_reply_makes_later_calls_keep_as_much_room(app):
    workers = Workers(*[100_000] * 12)
    first = workers.agent("first")
    flow = Agent(
        "flow",
        type="sequential",
        sub_agents=[first, linked(workers)],
        budget={"run_tokens": 450_000},
        app=app,
    )
    assert flow.ask("go").status == "error"
    assert workers.calls <= 5


@pytest.mark.parametrize("limit", ["run_cost", "day_cost"])
def test_a_model_priced_at_nothing_is_held_to_the_cost_that_it_reports(app, limit):
    workers, free = Workers(), {"input": 0, "output": 0}
    top = delegator("top", workers.agent(prices=free), 12, prices=free, budget={limit: 0.035})
    assert (top.ask("go").status, workers.calls) == ("error", 4)


def test_a_delegate_s_session_budget_covers_its_tasks_in_the_calling_session(app):
    workers = Workers()
    worker = workers.agent(budget={"session_tokens": 3500})
    delegator("top", worker, 12, here=True, app=app).ask("go")
    assert workers.calls in (3, 4)


@pytest.mark.parametrize("team", TEAMS)
async def test_a_generous_budget_lets_all_calls_run_at_once(app, team):
    budget = {"run_tokens": 10**6, "session_cost": 100, "day_tokens": 10**6, "day_cost": 100}
    assert (await team(Workers(together=12), budget=budget, app=app).ask_async("go")).success


@pytest.mark.parametrize("limit", ["run_tokens", "session_tokens", "day_tokens"])
@pytest.mark.parametrize("team", TEAMS)
def test_calls_that_fit_wait_for_their_turn_and_all_succeed(app, team, limit):
    workers = Workers()
    assert team(workers, budget={limit: 15_000}, app=app).ask("go").success
    assert workers.calls == 12
    assert_sound(app)


def test_a_budget_reached_in_a_linked_session_fails_the_run_though_room_is_left(app):
    worker = Workers().agent(instruction="word " * 4000)
    top = delegator("top", worker, 1, budget={"run_tokens": 3500}, app=app)
    result = top.ask("go", session_id="s")
    assert (result.status, len(top.requests)) == ("error", 1)
    assert result.error_message.startswith("the budget run_tokens is 3500")
    assert_sound(app)


def test_linked_sessions_that_resume_together_share_the_budget(app):
    def reply(request):
        if results_in(request):
            return Reply(text="ok", usage=Usage(output_tokens=1000))
        return Reply(calls=[call("send", to="ada")], usage=CHEAP)

    worker = says("worker", reply, 0.01, tools=[send])
    top = delegator("top", worker, 8, safety="approve_writes", budget={"run_tokens": 3500}, app=app)
    for request in top.ask("go", session_id="s").pending:
        app.pending.approve(request.id, resume=False)
    assert (top.resume("s").status, len(worker.requests)) == ("error", 8 + 4)
    assert_sound(app)


def test_a_failed_call_makes_room_for_those_that_wait(app):
    children = [says("bad", ModelError("down"), 0.01), says("good")]
    flow = Agent("f", type="parallel", sub_agents=children, budget={"run_tokens": 3500}, app=app)
    assert "good done" in flow.ask("go").answer


@pytest.mark.parametrize("limit", ["run_tokens", "day_tokens"])
async def test_a_cancel_reaches_calls_that_wait_and_frees_their_room(app, limit):
    children = [says(f"slow{n}", delay=600) for n in range(3)]
    flow = Agent("f", type="parallel", sub_agents=children, budget={limit: 3500}, app=app)
    run = asyncio.create_task(flow.ask_async("go", session_id="s"))
    while not any(child.requests for child in children):
        await asyncio.sleep(0.01)
    await asyncio.to_thread(app.sessions.cancel, "s")
    assert (await run).status == "cancelled"
    assert sum(len(child.requests) for child in children) == 1
    assert (await says("f", budget={limit: 3500}, app=app).ask_async("go")).success
    assert_sound(app)


async def test_a_run_that_waits_for_its_day_can_time_out(app):
    slow = says("a", delay=600, budget={"day_tokens": 3500}, app=app)
    run = asyncio.create_task(slow.ask_async("go", session_id="s"))
    while not slow.requests:
        await asyncio.sleep(0.01)
    hurried = says("a", budget={"day_tokens": 3500}, timeout=0.1, app=app)
    assert (await hurried.ask_async("go")).error_message == "the run ran out of time"
    await asyncio.to_thread(app.sessions.cancel, "s")
    assert ((await run).status, hurried.requests) == ("cancelled", [])


async def test_runs_at_once_share_a_day_s_tokens(app):
    workers = Workers()
    agent = workers.agent(budget={"day_tokens": 3500}, app=app)
    results = await asyncio.gather(*(agent.ask_async("go") for _ in range(12)))
    assert (workers.calls, sum(result.success for result in results)) == (4, 4)


async def test_teams_that_hold_each_other_s_days_do_not_deadlock(app):
    budget = {"day_tokens": 15_000}
    teams = [
        delegator(top, Workers().agent(below, budget=budget), 3, budget=budget, app=app)
        for top, below in ("ab", "ba")
    ]
    results = await asyncio.gather(*(team.ask_async("go") for team in teams))
    assert [result.status for result in results] == ["success", "success"]


def test_processes_share_a_day_s_tokens(app):
    code = """
        import asyncio
        from tests.runtime.teams.test_budgets import Workers
        workers = Workers()
        agent = workers.agent(budget={"day_tokens": 9500})
        async def main():
            await asyncio.gather(*(agent.ask_async("go") for _ in range(20)))
        asyncio.run(main())
        print(workers.calls)
    """
    processes = [spawn(code) for _ in range(3)]
    assert sum(int(process.communicate(timeout=120)[0]) for process in processes) == 10


def test_no_call_waits_for_one_whose_process_has_died():
    code = """
        import os
        from tests.runtime.teams.kit import says
        says("a", lambda request: os._exit(9), budget={"day_tokens": 3500}).ask("go")
    """
    process = spawn(code)
    process.communicate(timeout=120)
    assert process.returncode == 9
    with Legate() as app:
        assert says("a", budget={"day_tokens": 3500}, app=app).ask("go").success
