import asyncio
import random
import re

import pytest
from pydantic import BaseModel

from legate import (
    Agent,
    ConfigurationError,
    ConflictError,
    LegateError,
    ModelError,
    Reply,
    ToolContext,
    Usage,
    tool,
)
from legate.testing import FunctionModel, ScriptedModel, call
from tests.kit import assert_sound, data, said, send, sent
from tests.runtime.teams.kit import asked, calling, results_in, says


@tool(effect="read")
def count(context: ToolContext) -> int:
    """Count a round."""
    context.state.add("rounds")
    return context.state["rounds"]


def test_the_hierarchy_is_walked_in_both_directions(app):
    leaf, other = says("leaf"), says("other")
    middle = Agent("middle", type="parallel", sub_agents=[leaf])
    root = Agent("root", type="sequential", sub_agents=[middle, "other"], app=app)
    assert root.sub_agents == [middle, other]
    with pytest.raises(AttributeError, match="fixed when it is made"):
        root.sub_agents.append(other)
    assert (leaf.parent_agent, other.parent_agent, root.parent_agent) == (middle, root, None)
    assert leaf.root_agent is root.root_agent is root
    assert (root.find_sub_agent("middle"), root.find_sub_agent("leaf")) == (middle, None)
    assert [root.find_agent(name) for name in ("root", "leaf", "none")] == [root, leaf, None]


def test_a_sequence_keeps_the_request_in_view_and_gives_the_last_answer(app):
    first, second = says("first", output_key="draft"), says("second")
    flow = Agent("flow", type="sequential", sub_agents=[first, second], app=app)
    result = flow.ask("Write a poem.")
    assert (result.answer, result.agent, result.best_effort) == ("second done", "flow", None)
    assert asked(first) == "Write a poem."
    assert asked(second) == "Write a poem.\n\nWhat first answered:\nfirst done"
    assert app.sessions.state("last") == {"draft": "first done"}
    flow.ask("Shorter.", session_id=result.session_id)
    assert said(first.requests[-1]) == [
        ("user", "Write a poem."),
        ("assistant", "second done"),
        ("user", "Shorter."),
    ]
    assert {row.name for row in app.agents.list()} == {"flow", "first", "second"}
    assert_sound(app)


def test_a_failure_ends_a_sequence_and_names_the_child(app):
    late = says("late")
    flow = Agent(
        "flow", type="sequential", sub_agents=[says("a", ModelError("down")), late], app=app
    )
    result = flow.ask("go")
    assert (result.status, result.error_message) == (
        "error",
        "a failed: testing/function failed: down",
    )
    assert late.requests == []
    assert_sound(app)


def test_parallel_children_are_in_flight_together(app):
    everyone = asyncio.Barrier(8)

    async def reply(request):
        await everyone.wait()
        return request.system

    children = [Agent(f"c{n}", instruction=f"part {n}") for n in range(8)]
    options = {"model": FunctionModel(reply), "timeout": 30, "app": app}
    result = Agent("all", type="parallel", sub_agents=children, **options).ask("go")
    assert result.answer == "\n\n".join(f"c{n}:\npart {n}" for n in range(8))
    assert_sound(app)


def test_a_parallel_step_reports_each_failure_and_time_out(app):
    children = [says("good"), says("bad", ModelError("down")), says("slow", delay=60, timeout=0.1)]
    result = Agent("all", type="parallel", sub_agents=children, app=app).ask("go")
    assert (result.status, result.best_effort) == ("incomplete", "partial")
    assert result.error_message == (
        "some of the parallel agents failed; "
        "bad failed: testing/function failed: down; slow failed: it ran out of time"
    )
    assert result.answer.startswith("good:\ngood done\n\nbad failed")
    stuck = [says("one", delay=60), says("two", delay=60)]
    result = Agent("none", type="parallel", sub_agents=stuck, child_timeout=0.1, app=app).ask("go")
    assert result.error_message == "one failed: it ran out of time; two failed: it ran out of time"
    assert not result.success
    assert_sound(app)


def test_a_child_that_runs_out_of_time_leaves_the_request_that_it_waits_on(app):
    waits = says("waits", calling("send", to="ada"), tools=[send], safety="approve_writes")
    inner = Agent("inner", type="parallel", sub_agents=[waits, says("slow", delay=60)], timeout=1)
    result = Agent("outer", type="parallel", sub_agents=[inner, says("ok")], app=app).ask("go")
    assert result.status == "incomplete"
    assert result.error_message.endswith("; inner failed: it ran out of time")
    assert (len(app.pending.list()), sent()) == (1, [])
    assert_sound(app)


@pytest.mark.parametrize(
    ("condition", "rounds", "best_effort"),
    [
        ("rounds >= 3", 3, None),
        ("rounds > 99", 4, "iteration_cap"),
        (None, 4, None),
        ("answer == '2'", 2, None),
    ],
)
def test_a_loop_ends_on_its_condition_or_its_cap(app, condition, rounds, best_effort):
    worker = says("worker", calling("count"), tools=[count])
    options = {"loop_condition": condition, "max_iterations": 4, "app": app}
    result = Agent("loop", type="loop", sub_agents=[worker], **options).ask("Count.")
    assert (result.answer, result.best_effort) == (str(rounds), best_effort)
    assert asked(worker) == f"Count.\n\nWhat worker answered:\n{rounds - 1}"
    assert_sound(app)


def test_a_loop_runs_out_of_time(app):
    options = {"max_iterations": 10**6, "timeout": 0.2, "app": app}
    result = Agent("loop", type="loop", sub_agents=[says("w", delay=0.01)], **options).ask("go")
    assert (result.status, result.error_message) == ("error", "the run ran out of time")
    assert_sound(app)


def test_a_workflow_can_build_a_typed_answer_from_state(app):
    class Trip(BaseModel):
        city: str
        days: int

    children = [
        says("where", "Lisbon", output_key="city"),
        says("long", "3", output_type=int, output_key="days"),
    ]
    answer = '{"city": {{ city | tojson }}, "days": {{ days }}}'
    flow = Agent(
        "f", type="parallel", sub_agents=children, answer=answer, output_type=Trip, app=app
    )
    assert flow.ask("go").answer == Trip(city="Lisbon", days=3)
    assert_sound(app)


def test_a_workflow_s_budget_and_profile_cover_its_children(app):
    costly = Reply(text="ok", usage=Usage(input_tokens=10, output_tokens=10))
    children = [says(f"c{n}", costly, delay=0.01) for n in range(5)]
    flow = Agent("f", type="parallel", sub_agents=children, budget={"run_steps": 3}, app=app)
    result = flow.ask("go")
    assert "for f, the budget run_steps is 3" in result.error_message
    assert sum(len(child.requests) for child in children) == 3
    assert {row.agent for row in app.usage(["agent"])} < {f"c{n}" for n in range(5)}
    inner = Agent(
        "inner", type="sequential", sub_agents=[says("w", calling("send", to="a"), tools=[send])]
    )
    result = Agent(
        "g", type="sequential", sub_agents=[inner], safety={"deny": ["send"]}, app=app
    ).ask("go")
    assert (result.answer, sent()) == ("Error: this agent is not allowed to use send", [])
    assert_sound(app)


def test_a_child_s_own_budget_stops_only_that_child(app):
    greedy = says("greedy", calling("count"), tools=[count], budget={"run_steps": 1})
    result = Agent("f", type="parallel", sub_agents=[greedy, says("ok")], app=app).ask("go")
    assert result.best_effort == "partial"
    assert "greedy failed: the budget run_steps is 1" in result.error_message
    assert_sound(app)


async def test_a_cancel_reaches_every_child(app):
    children = [says("a", delay=60), says("b", delay=60)]
    flow = Agent(
        "f",
        type="sequential",
        sub_agents=[Agent("p", type="parallel", sub_agents=children)],
        app=app,
    )
    run = asyncio.create_task(flow.ask_async("go", session_id="s"))
    while not all(child.requests for child in children):
        await asyncio.sleep(0.01)
    await asyncio.to_thread(app.sessions.cancel, "s")
    assert (await run).status == "cancelled"
    assert [end["status"] for end in data(app, "child.finished")] == ["cancelled"] * 3
    assert_sound(app)


def test_a_stopped_child_takes_no_run_through_its_parent(app):
    flow = Agent("f", type="sequential", sub_agents=[says("child")], app=app)
    flow.start()
    app.agents.stop("child")
    with pytest.raises(ConflictError, match="agent 'child' is stopped"):
        flow.ask("go")


def test_replay_against_today_finds_a_change_in_a_child(app):
    def flow(instruction, condition="answer"):
        child = Agent("child", instruction=instruction)
        options = {"loop_condition": condition, "model": ScriptedModel("hi"), "app": app}
        return Agent("f", type="loop", sub_agents=[child], **options)

    today = flow("Be kind.")
    today.ask("go")
    assert app.sessions.replay(current=True).divergences == []
    today = flow("Be brief.")
    (found,) = app.sessions.replay(current=True).divergences
    assert found.cause == "system prompt: 'kind.' is now 'brief.'"
    today = flow("Be kind.", "not answer")
    (found,) = app.sessions.replay(current=True).divergences
    assert found.cause == "loop_condition of f: nothing is now 'not'"


def test_a_fork_can_put_a_whole_team_on_another_model(app):
    flow = Agent("f", type="sequential", sub_agents=[says("a"), says("b")], app=app)
    source = flow.ask("go").session_id
    at = next(e.seq for e in app.sessions.events(source) if e.type == "child.finished")
    other = ScriptedModel("another")
    assert app.sessions.fork(source, at, model=other).answer == "another"
    assert said(other.requests[0]) == [("user", "go\n\nWhat a answered:\na done")]
    assert_sound(app)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"type": "sequential"}, "sub_agents: an agent of type sequential needs at least one"),
        (
            {"type": "loop", "sub_agents": ["chlid"]},
            "sub_agents.0: unknown agent 'chlid'; did you mean 'child'",
        ),
        ({"type": "loop", "sub_agents": ["child", "f"]}, "sub_agents.1: it makes a cycle: f → f"),
        ({"type": "loop", "sub_agents": "child"}, "sub_agents is a list"),
        (
            {"type": "loop", "sub_agents": ["child"], "loop_condition": "a >"},
            "loop_condition: 'a >' is no expression",
        ),
        (
            {"type": "loop", "sub_agents": ["child"], "tools": ["echo"]},
            "tools is for an agent of type llm",
        ),
        (
            {"type": "loop", "sub_agents": ["child"], "safety": {"deny": ["sned"]}},
            "safety: unknown tool 'sned'",
        ),
        (
            {"before_model_callback": lambda only: None},
            r"before_model_callback must take \(request, context",
        ),
        ({"can_delegate_to": ["nobody"]}, "can_delegate_to.0: unknown agent 'nobody'"),
        ({"output_key": "usr:x"}, "output_key: the state key 'usr:x' has a bad prefix"),
        ({"instruction": "Hello {{ name"}, "instruction: broken template"),
    ],
)
def test_a_bad_team_is_refused_before_anything_is_saved(app, options, message):
    child = says("child", tools=[send])
    with pytest.raises(LegateError, match=f"agent 'f': {message}"):
        Agent("f", app=app, **options).ask("go")
    assert (child.requests, app.agents.list(), app.sessions.list()) == ([], [], [])


def test_namesakes_in_one_team_are_refused():
    with pytest.raises(ConfigurationError, match="two agents of its team are named 'a'"):
        Agent("f", type="parallel", sub_agents=[says("a"), says("a")])


@pytest.mark.slow
def test_b14_parallel_tools_and_agents_lose_no_item(app):
    chance = random.Random(14)

    @tool(effect="read")
    async def put(item: str, context: ToolContext) -> str:
        """Add an item."""
        await asyncio.sleep(chance.random() / 200)
        context.state.append("items", item)
        return item

    def both(request):
        return "ok" if results_in(request) else [call("put", item="t1"), call("put", item="t2")]

    agents = [says(name, calling("put", item=name), tools=[put]) for name in ("a1", "a2")]
    steps = [says("tools", both, tools=[put]), Agent("agents", type="parallel", sub_agents=agents)]
    flow = Agent("f", type="sequential", sub_agents=steps, answer="{{ items }}", app=app)
    orders = set()
    for _ in range(50):
        result = flow.ask("go")
        assert result.answer == app.sessions.state("last")["items"] == ["t1", "t2", "a1", "a2"]
        orders.add(tuple(each["result"] for each in data(app, "tool.finished")))
    assert len(orders) > 1
    assert_sound(app)


def test_b14_a_blind_overwrite_by_a_branch_is_reported(app):
    children = [
        says("a", delay=0.05, output_key="best"),
        says("b", output_key="best", instruction="{{ best | default('none') }}"),
    ]
    Agent("f", type="parallel", sub_agents=children, app=app).ask("go")
    assert app.sessions.state("last") == {"best": "b done"}
    assert [each["keys"] for each in data(app, "state.clashed")] == [["best"]]
    assert children[1].requests[0].system == "none"
    assert_sound(app)


def test_a_run_that_a_budget_has_stopped_keeps_its_request(app):
    waits = says("waits", calling("send", to="ada"), tools=[send])
    busy = says("busy", calling("count"), 0.05, tools=[count])
    limits = {"safety": "approve_writes", "budget": {"run_steps": 2}, "app": app}
    result = Agent("f", type="parallel", sub_agents=[waits, busy], **limits).ask("go")
    assert (result.status, len(result.pending), sent()) == ("error", 1, [])
    assert "run_steps is 2" in result.error_message
    assert_sound(app)


def test_every_partial_failure_is_in_the_result(app):
    steps = [
        Agent(
            f"p{n}", type="parallel", sub_agents=[says(f"ok{n}"), says(f"bad{n}", ModelError("x"))]
        )
        for n in range(2)
    ]
    result = Agent("f", type="sequential", sub_agents=[*steps, says("last")], app=app).ask("go")
    assert (result.best_effort, re.findall(r"bad\d", result.error_message)) == (
        "partial",
        ["bad0", "bad1"],
    )


@pytest.mark.parametrize("kind", ["sequential", "parallel"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("reason", ["partial", "truncated"])
def test_a_child_s_fallback_hides_no_other_child_s_unfinished_work(app, kind, order, reason):
    cut = says("cut", Reply(text="Half", truncated=True))
    if reason == "partial":
        cut = Agent("p", type="parallel", sub_agents=[says("ok"), says("bad", ModelError("x"))])
    echo = says(
        "echo", '{"steps": 1}', tools=[count], planning_strategy="plan", fallback_mode="echo"
    )
    assert echo.ask("go").best_effort == "fallback"
    result = Agent("f", type=kind, sub_agents=[cut, echo][::order], app=app).ask("go")
    assert (result.status, result.best_effort) == ("incomplete", reason)
    assert_sound(app)


def test_a_tool_agent_takes_a_json_object_and_never_falls_back_on_defaults(app):
    agent = Agent("dice", type="tool", tools=["random_number"], app=app)
    assert agent.ask('{"min": 7, "max": 7}').answer == 7
    assert (
        agent.ask('{"min": 7,}').error_message
        == "random_number needs `arguments`, as the input is no JSON object"
    )
    steps = [says("before", '{"min": 9, "max": 9}'), agent]
    assert Agent("f", type="sequential", sub_agents=steps, app=app).ask("go").answer == 9
