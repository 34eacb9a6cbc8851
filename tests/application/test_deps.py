import asyncio
import contextvars
import json
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from legate import Agent, ConfigurationError, ToolContext, tool
from legate.testing import FunctionModel, ScriptedModel, call

pytestmark = pytest.mark.slow

signed_in = contextvars.ContextVar("signed_in", default=None)


@dataclass
class Shop:
    user: str
    api_key: str = "sk-very-secret-value"


class Pool:
    def __init__(self):
        self.log, self.is_down = [], False

    async def shop(self, context):
        if self.is_down:
            raise ConnectionError("cannot reach postgresql://shop:hunter2hunter2@db/shop")
        self.log.append(f"open {context.user_id} {signed_in.get()}")
        yield Shop(context.user_id)
        self.log.append("close")


@pytest.fixture
def pool():
    return Pool()


@tool(effect="read")
def whoami(context: ToolContext[Shop]):
    return context.deps.user


@tool(approval=lambda amount, context: amount > 10 and context.deps.user != "vip")
def pay(amount: int, context: ToolContext[Shop]):
    return f"paid {context.deps.user} {amount}"


def calling(*calls):
    """A model that makes these calls, and answers with the last result."""

    def reply(request):
        last = request.messages[-1]
        if last.role == "tool":
            return last.text
        return "Hello." if last.text == "hi" else list(calls)

    return FunctionModel(reply)


def recorded(app, session_id):
    return json.dumps([event.data for event in app.sessions.events(session_id)], default=str)


def factories(log):
    def plain(context):
        return Shop(context.user_id)

    async def coroutine(context):
        return Shop(context.user_id)

    def generator(context):
        thread = threading.current_thread()
        yield Shop(context.user_id)
        log.append(thread is threading.current_thread())

    async def async_generator(context):
        task = asyncio.current_task()
        yield Shop(context.user_id)
        log.append(task is asyncio.current_task())

    return [
        *(plain, coroutine, lambda context: coroutine(context), generator, async_generator),
        *(contextmanager(generator), asynccontextmanager(async_generator)),
    ]


@pytest.mark.parametrize("kind", range(7))
def test_every_kind_of_factory_gives_deps_and_cleans_up_where_it_began(kind):
    log = []
    deps = factories(log)[kind]
    agent = Agent("shop", tools=[whoami], model=calling(call("whoami")), deps=deps)
    assert agent.ask("Who?", user_id="ann").answer == "ann"
    assert log == [True] * (kind > 2)


def test_rules_and_callbacks_get_them_and_a_replay_calls_no_factory(app, pool):
    seen = []
    agent = Agent(
        "shop",
        tools=[pay],
        model=calling(call("pay", amount=50)),
        deps=pool.shop,
        before_agent_callback=lambda context: seen.append(context.deps.user),
    )
    result = agent.ask("Pay.", user_id="vip")
    assert (result.answer, seen) == ("paid vip 50", ["vip"])
    assert app.sessions.replay(result.session_id).ok
    assert pool.log == ["open vip None", "close"]
    assert "sk-very" not in recorded(app, result.session_id)


def typed_rule(c: ToolContext[Shop], arguments):
    return arguments["amount"] > 10 and c.deps.user == "ann"


@pytest.mark.parametrize(
    "rule",
    [typed_rule, lambda context: context.deps.user == "ann", lambda a, context: a and context.deps],
)
def test_a_rule_takes_the_context_by_type_or_by_name(pool, rule):
    paying = tool(pay.run, approval=rule)
    agent = Agent("shop", tools=[paying], model=calling(call("pay", amount=50)), deps=pool.shop)
    assert agent.ask("Pay.", user_id="ann").pending[0].why == "pay needs approval"


def test_a_resume_calls_it_again_for_the_sessions_user_in_a_clean_context(app, pool):
    agent = Agent("shop", tools=[pay], model=calling(call("pay", amount=50)), deps=pool.shop)
    waiting = agent.ask("Pay.", user_id="ann")
    assert pool.log == ["open ann None", "close"]

    def approve():
        signed_in.set("staff")
        return app.pending.approve(waiting.pending[0].id)

    assert contextvars.copy_context().run(approve).answer == "paid ann 50"
    assert pool.log == ["open ann None", "close"] * 2


@pytest.mark.parametrize("kind", ["llm", "tool"])
def test_a_factory_that_raises_fails_a_new_run_which_replays(app, pool, kind):
    pool.is_down, model = True, ScriptedModel([])
    agent = Agent("shop", type=kind, tools=[whoami], model=model, deps=pool.shop)
    result = agent.ask("Who?")
    assert (result.status, model.requests) == ("error", [])
    assert "deps factory of 'shop' failed: ConnectionError" in result.error_message
    assert "hunter2" not in recorded(app, result.session_id)
    assert app.sessions.replay(result.session_id).ok


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("second_message", [False, True])
def test_an_approved_call_outlasts_a_pool_that_is_down(app, pool, second_message, guarded):
    agent = Agent(
        "shop",
        tools=[pay],
        model=calling(call("pay", amount=50)),
        deps=pool.shop,
        before_tool_callback=(lambda tool, arguments, context: None) if guarded else None,
    )
    waiting = agent.ask("Pay.", user_id="ann")
    if second_message:
        agent.ask("hi", session_id=waiting.session_id)
    pool.is_down = True
    parked = app.pending.approve(waiting.pending[0].id)
    assert parked.status == "suspended"
    assert "ConnectionError" in parked.error_message
    (stalled,) = app.pending.list()
    assert (stalled.kind, stalled.tool) == ("stalled", "pay")
    assert app.pending.retry(stalled.id).status == "suspended"
    pool.is_down = False
    assert app.pending.retry(stalled.id).answer == "paid ann 50"
    assert not list(app.pending.list())
    assert app.sessions.replay(waiting.session_id).ok


def test_secrets_are_masked_in_a_tools_error_and_in_the_factorys(app, pool, caplog):
    def leak(context: ToolContext[Shop]):
        raise ValueError(f"refused: {context.deps}")

    def factory(context):
        token = "tok-" + "0123456789"
        yield Shop("ann")
        raise ValueError(f"cannot revoke {token}")

    result = Agent("shop", tools=[leak], model=calling(call("leak")), deps=factory).ask("Go.")
    assert result.success
    assert "api_key='[secret]'" in result.answer
    assert "failed to clean up: ValueError: cannot revoke [secret]" in caplog.text


@pytest.mark.parametrize("opening", [False, True])
def test_a_timeout_cleans_up_even_while_it_opens(opening):
    log = []

    async def factory(context):
        try:
            await asyncio.sleep(60 * opening)
            yield
        finally:
            log.append("close")

    @tool(effect="read")
    async def hang():
        await asyncio.sleep(60)

    agent = Agent("shop", tools=[hang], model=calling(call("hang")), deps=factory, timeout=0.3)
    assert (agent.ask("Go.").error_message, log) == ("the run ran out of time", ["close"])


def test_a_sub_agent_has_its_own_or_else_those_of_the_nearest_agent_above(app, pool):
    def step(name, **options):
        return Agent(
            name, tools=[whoami], model=calling(call("whoami")), output_key=name, **options
        )

    steps = [step("a"), step("b", deps=lambda context: Shop("own"))]
    flow = Agent(
        "flow",
        type="sequential",
        sub_agents=steps,
        deps=pool.shop,
        answer="{{ state.a }} {{ state.b }}",
    )
    assert flow.ask("Who?", user_id="ann").answer == "ann own"
    assert pool.log == ["open ann None", "close"]


def test_a_sub_agents_factory_fails_only_that_agent(app, pool):
    pool.is_down = True
    steps = [Agent("a", model=calling(), deps=pool.shop), Agent("b", model=calling())]
    result = Agent("flow", type="parallel", sub_agents=steps).ask("hi")
    assert result.status == "incomplete"
    assert "ConnectionError" in result.error_message
    assert app.sessions.replay(result.session_id).ok


def test_a_delegated_task_borrows_them_also_after_an_outage(app, pool):
    clerk = Agent("clerk", tools=[pay], model=calling(call("pay", amount=50)))
    task = call("delegate_task", target_agent_name="clerk", task="Pay.")
    boss = Agent(
        "boss",
        tools=["delegate_task"],
        can_delegate_to=[clerk],
        model=calling(task),
        deps=pool.shop,
    )
    waiting = boss.ask("Pay.", user_id="ann")
    pool.is_down = True
    assert app.pending.approve(waiting.pending[0].id).status == "suspended"
    pool.is_down = False
    (stalled,) = app.pending.list()
    assert "paid ann 50" in app.pending.retry(stalled.id).answer
    assert pool.log == ["open ann None", "close"] * 2


def test_a_sub_agents_job_opens_its_own(app, pool):
    job = tool(whoami.run, background=True, effect="read")
    clerk = Agent("clerk", tools=[job], model=calling(call("whoami")))
    flow = Agent("flow", type="sequential", sub_agents=[clerk], deps=pool.shop)
    job_id = json.loads(flow.ask("Who?", user_id="ann").answer)["job_id"]
    flow._runner.jobs.wait()
    assert app.sessions.resume(job_id).answer == "ann"
    assert sorted(pool.log) == ["close", "close", "open ann None", "open ann None"]


def test_an_approved_job_waits_if_its_own_call_of_the_factory_fails(app, pool):
    def factory(context):
        if pool.is_down and context.session_id != "chat":
            raise ConnectionError("the pool is full")
        return Shop(context.user_id)

    job, pool.is_down = tool(whoami.run, background=True, approval=True), True
    agent = Agent("shop", tools=[job], model=calling(call("whoami")), deps=factory)
    app.pending.approve(agent.ask("Who?", session_id="chat", user_id="ann").pending[0].id)
    app.jobs.wait()
    (stalled,) = app.pending.list()
    pool.is_down = False
    assert app.pending.retry(stalled.id).answer == "ann"


def test_a_fork_calls_it(app, pool):
    agent = Agent("shop", tools=[whoami], model=calling(call("whoami")), deps=pool.shop)
    first = agent.ask("Who?", user_id="ann")
    at = next(e.seq for e in app.sessions.events(first.session_id) if e.type == "run.started")
    assert app.sessions.fork(first.session_id, at=at).answer == "ann"
    assert pool.log == ["open ann None", "close"] * 2


PROGRAM = """
import sys
from legate import Agent, Legate, ToolContext, tool
from legate.testing import FunctionModel, call

@tool(approval=True)
def pay(context: ToolContext):
    return f"paid {context.deps}"

model = FunctionModel(lambda r: r.messages[-1].text if len(r.messages) > 1 else call("pay"))

def make(how):
    closure, plain = lambda context: how, lambda context: context.user_id
    deps = {"none": None, "closure": closure, "path": "shop:user"}.get(how, plain)
    return Agent("shop", tools=[pay], model=model, deps=deps)

agent, app = make(sys.argv[1]), Legate()
if not (waiting := list(app.pending.list())):
    result = agent.ask("Pay.", user_id="ann")
else:
    decide = app.pending.retry if waiting[0].kind == "stalled" else app.pending.approve
    result = decide(waiting[0].id)
print(result.status, result.answer or result.error_message)
"""


def test_another_process_goes_on_only_with_a_factory_that_holds_no_state():
    Path("main.py").write_text(PROGRAM)
    Path("shop.py").write_text("def user(context):\n    return context.user_id\n")

    def run(how):
        return subprocess.check_output([sys.executable, "main.py", how], text=True)

    assert run("plain") == "suspended None\n"
    assert "needs its deps factory" in run("none")
    assert "the deps factory of the agent 'shop' here holds state" in run("closure")
    assert run("path") == "success paid ann\n"


@pytest.mark.parametrize(
    ("deps", "cause"),
    [
        (Shop("ann"), "not a Shop; write deps=lambda context"),
        (lambda: None, r"deps must take \(context\)"),
        ("shop.open", "deps: give a function, or its place"),
        ("nowhere:open", "deps: nowhere:open cannot be imported"),
    ],
)
def test_what_is_no_factory_is_refused(deps, cause):
    with pytest.raises(ConfigurationError, match=cause):
        Agent("shop", model=calling(), deps=deps).ask("hi")
