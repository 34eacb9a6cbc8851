import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import legate
from legate import (
    Agent,
    ConfigurationError,
    ConflictError,
    Event,
    InvalidPrefixError,
    Legate,
    NotFoundError,
    SerializationError,
    Tool,
    ToolError,
    tool,
)
from legate.testing import FunctionModel, ScriptedModel, call
from tests.domain.test_values import nested
from tests.kit import add, assert_sound, data, run_python, said, scripted, spawn, types

count_messages = FunctionModel(lambda request: str(len(request.messages)))


def test_the_first_example_needs_no_set_up():
    model = ScriptedModel([call("add", a=2, b=2), "4"])
    result = Agent("math", instruction="Use your tools.", tools=[add], model=model).ask("2 + 2?")
    assert (result.answer, result.success, result.error_message) == ("4", True, None)
    assert Legate().sessions.get(result.session_id).agent == "math"
    assert add(2, 2) == 4


@pytest.mark.slow
def test_a_session_goes_on_in_another_process_and_back(app):
    agent = Agent("a", model=count_messages, app=app)
    assert agent.ask("one", session_id="ada@example.com").answer == "1"
    assert (
        run_python("""
        from tests.application.agents.test_agent import Agent, count_messages
        print(Agent("a", model=count_messages).ask("two", session_id="ada@example.com").answer)
    """)
        == "3\n"
    )
    assert agent.ask("three", session_id="ada@example.com").answer == "5"
    assert_sound(app)


async def test_the_blocking_api_works_inside_a_running_loop_and_inside_a_tool(app):
    inner = Agent("inner", model=count_messages)

    @tool(effect="read")
    async def consult() -> str:
        return inner.ask("hello").answer

    assert scripted(app, [call("consult"), "done"], tools=[consult])[0].ask("go").success
    assert {row.agent for row in app.sessions.list()} == {"a", "inner"}
    assert app.sessions.replay().identical == 2


def test_messages_to_a_busy_session_take_turns_across_threads_and_loops(app):
    agent = Agent("a", model=count_messages)

    def ask(number):
        if number % 2:
            return agent.ask("hi", session_id="s").answer
        return asyncio.run(agent.ask_async("hi", session_id="s")).answer

    with ThreadPoolExecutor(8) as threads:
        assert sorted(map(int, threads.map(ask, range(16)))) == list(range(1, 32, 2))
    assert_sound(app)


def test_a_tool_cannot_wait_for_its_own_session(app):
    again = tool(name="again")(lambda: agent.ask("more", session_id="s"))
    agent, _ = scripted(app, [call("again"), "ok"], tools=[again])
    agent.ask("go", session_id="s")
    assert data(app, "tool.finished")[0]["error_class"] == "ConflictError"


def test_a_session_keeps_its_user_and_its_application(app):
    agent = Agent("a", model=count_messages)
    agent.ask("hi", session_id="s", user_id="ada")
    with pytest.raises(ConflictError, match="not a session of 'bob'"):
        agent.ask("hi", session_id="s", user_id="bob")
    with pytest.raises(ConflictError, match="belongs to the application 'legate'"):
        Agent("a", model=count_messages, app=Legate(app_name="shop")).ask("hi", session_id="s")
    assert agent.ask("hi", session_id="s").answer == "3"


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"text": " "}, ConfigurationError, "the input is empty"),
        ({"text": 5}, ConfigurationError, "must be text, not int"),
        ({"text": "x" * (2**24 + 1)}, SerializationError, "the input is larger than 16 MB"),
        ({"session_id": "a\nb"}, ConfigurationError, "session id"),
        ({"user_id": ""}, ConfigurationError, "user id"),
        ({"state": {"k": nested(65)}}, SerializationError, "nests more than 64 deep"),
        ({"state": {"k": object()}}, SerializationError, "has no JSON form"),
        ({"state": {"usr:k": 1}}, InvalidPrefixError, "'usr:k' has a bad prefix"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_question_is_refused_before_anything_is_written(home, arguments, error, message):
    with pytest.raises(error, match=message):
        Agent("a", model=count_messages).ask(**{"text": "hi"} | arguments)
    assert not home.exists()


@pytest.mark.slow
def test_an_input_and_a_result_at_the_limits_are_kept(app):
    big = "x" * 2**24
    tools = [tool(name="big")(lambda: big), tool(name="deep")(lambda: nested(64))]
    agent, _ = scripted(app, [call("big"), call("deep"), "ok"], tools=tools)
    assert agent.ask(big, state={"deep": nested(64)}).success
    assert [finished["result"] for finished in data(app, "tool.finished")] == [big, nested(64)]
    assert_sound(app)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "a/b/c"}, "name: use 1 to 127"),
        ({"planning_strategy": "guess"}, "planning_strategy: Input should be 'plan' or 'react'"),
        ({"max_iterations": 0}, "max_iterations: Input should be greater"),
        ({"tools": [add, add]}, "two tools are named 'add'"),
        ({"tools": "echo"}, r"tools is a list, such as \['echo'\]"),
        ({"model": 4}, "a model has"),
        ({"output_type": threading.Lock().__class__}, "has no JSON form"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ConfigurationError, match=message):
        Agent(**{"name": "a"} | options)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"tools": ["calculater"], "model": count_messages}, NotFoundError, "mean 'calculator'"),
        ({"model": "gpt"}, ConfigurationError, "gpt"),
        ({}, ConfigurationError, "GOOGLE_API_KEY"),
    ],
)
def test_an_agent_that_cannot_start_leaves_nothing(app, options, error, message):
    with pytest.raises(error, match=message):
        Agent("a", **options).ask("hi")
    assert (app.agents.list(), app.sessions.list()) == ([], [])


def test_events_reach_the_caller_once_committed(app):
    seen = []

    def on_event(event):
        seen.append((event, event in app.sessions.events("s")))
        raise RuntimeError("a faulty listener")

    agent, _ = scripted(app, [call("add", a=1, b=1), "2"])
    assert agent.ask("go", session_id="s", on_event=on_event).success
    assert seen == [(event, True) for event in app.sessions.events("s")]


@pytest.mark.parametrize(
    ("strategy", "replies", "pieces"),
    [
        ("react", [call("add", a=1, b=1), "It is 2."], ["It ", "is ", "2."]),
        ("plan", [call("add", a=1, b=1), "It is 2."], ["It ", "is ", "2."]),
        ("plan", ['{"answer": "It is 2."}'], ["It is 2."]),
    ],
)
def test_a_stream_has_every_event_and_the_answers_text(app, strategy, replies, pieces):
    items = list(scripted(app, replies, strategy=strategy)[0].stream("go"))
    assert [item for item in items if isinstance(item, str)] == pieces
    assert [item for item in items if isinstance(item, Event)] == app.sessions.events("last")
    assert items[-1].type == "run.finished"


@tool(effect="read")
async def hang() -> None:
    """Never returns."""
    await asyncio.Event().wait()


async def test_a_cancelled_caller_leaves_an_honest_record_and_a_usable_session(app):
    began = asyncio.Event()

    @tool(effect="read")
    async def slow() -> None:
        began.set()
        await asyncio.Event().wait()

    agent, model = scripted(app, [call("slow"), "still here"], tools=[slow])
    asking = asyncio.create_task(agent.ask_async("go", session_id="s"))
    await began.wait()
    assert app.sessions.get("s").status == "running"
    asking.cancel()
    with pytest.raises(asyncio.CancelledError):
        await asking
    assert app.sessions.get("s").status == "cancelled"
    assert data(app, "tool.finished")[0]["status"] == "error"
    assert (await agent.ask_async("hello?", session_id="s")).answer == "still here"
    assert "cancelled during this call" in said(model.requests[1])[2][1]
    assert_sound(app)


def test_leaving_a_stream_cancels_its_run(app):
    stream = scripted(app, [call("hang")], tools=[hang])[0].stream("go")
    next(item for item in stream if item.type == "tool.requested")
    stream.close()
    assert types(app)[-3:] == ["tool.requested", "tool.finished", "run.finished"]
    assert_sound(app)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_a_session_goes_on_after_its_process_was_ended_in_a_write(app, sent):
    with spawn("""
        import logging, sys, time
        logging.basicConfig(stream=sys.stdout)
        from legate import tool
        from tests.kit import scripted, add
        from legate.testing import call
        slow = tool(name="slow")(lambda: (print("in", flush=True), time.sleep(600)))
        scripted(None, [call("slow")], tools=[slow])[0].ask("go", session_id="s")
    """) as process:
        process.stdout.readline()
        assert [row.id for row in app.sessions.list(status="running")] == ["s"]
        process.send_signal(sent)
        if sent == signal.SIGINT:
            assert "waits for a write" in process.stdout.readline()
            process.send_signal(sent)
        process.communicate()
    assert [row.id for row in app.sessions.list(status="interrupted")] == ["s"]
    assert_sound(app)
    agent, model = scripted(app, ["still here"])
    assert agent.ask("hello?", session_id="s").answer == "still here"
    assert [role for role, _ in said(model.requests[0])] == ["user", "assistant", "tool", "user"]
    assert [finished["status"] for finished in data(app, "tool.finished")] == ["unknown"]
    assert [each.kind for each in app.pending.list()] == ["unknown_outcome"]
    assert_sound(app)


class Connection(Tool):
    """Query the database."""

    name = "query"
    effect = "read"

    def __init__(self, broken=False):
        self.history, self.broken = [], broken

    def activate(self):
        if self.broken:
            raise OSError("no route")
        self.history.append("open")

    async def deactivate(self):
        self.history.append("close")

    def run(self, table: str) -> list:
        return [*self.history, table]


def test_a_tool_object_is_active_while_any_of_its_agents_is(app):
    connection = Connection()
    agent, model = scripted(app, [call("query", table="t"), "ok"], tools=[connection])
    with Agent("other", tools=[connection], model=count_messages):
        agent.ask("go")
    assert (agent.running, connection.history) == (True, ["open"])
    agent.stop()
    agent.stop()
    assert (agent.running, connection.history) == (False, ["open", "close"])
    assert model.requests[0].tools[0].description == "Query the database."
    assert data(app, "tool.finished")[0]["result"] == ["open", "t"]


def test_a_failed_activation_undoes_the_others():
    good, bad = Connection(), Connection(broken=True)
    bad.name = "bad"
    with pytest.raises(ToolError, match="bad failed to activate: OSError: no route"):
        Agent("a", tools=[good, bad], model=count_messages).start()
    assert good.history == ["open", "close"]


def test_a_known_secret_is_masked_before_the_run_uses_it(app, monkeypatch):
    secret = "sk-marker secret 123"
    monkeypatch.setenv("OPENAI_API_KEY", secret)
    leak = tool(name="leak")(lambda: {secret: secret})
    replies = [call("leak"), call("fail", message=secret), f"It is {secret}!"]
    agent, model = scripted(app, replies, tools=[leak, "echo"], instruction=f"Use {secret}")
    items = list(agent.stream(f"my key is {secret}", state={"key": secret}))
    assert "".join(item for item in items if isinstance(item, str)) == "It is [secret]!"
    assert "marker" not in repr((items, model.requests, app.agents.list()))
    assert_sound(app)


def test_every_public_name_imports():
    assert all(getattr(legate, name) for name in legate.__all__)
