"""A write happens once, however its run ends and whatever the model asks for next."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.error import HTTPError

import httpx
import pytest
from requests.exceptions import ChunkedEncodingError

from legate import Agent, ToolContext, tool
from legate.testing import FunctionModel, ScriptedModel, call
from tests.application.runs.shop import Shop, inbox, stubborn, until
from tests.application.runs.test_deferred_calls import lead
from tests.kit import assert_sound, data

UNKNOWN = [("unknown_outcome", "refund")]


class Gate:
    """Holds a tool's thread until it is opened."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self):
        self.reached.set()
        assert self.opened.wait(30)


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.opened.set()


def hung(app, **options):
    """An agent whose refund is made, and then never answers."""
    keys = []

    @tool(timeout=0.05, **options)
    async def refund(amount: int, context: ToolContext, note: str = "") -> str:
        keys.append(context.idempotency_key)
        await asyncio.sleep(30 if len(keys) == 1 else 0)
        return f"paid {amount}"

    options = {"model": FunctionModel(stubborn), "planning_strategy": "react", "app": app}
    return Agent("shop", tools=[refund], **options), keys


@pytest.mark.parametrize("stop", ["stream", "cancel", "timeout"])
def test_a_write_that_has_begun_finishes_and_is_not_repeated_unasked(app, gate, stop):
    shop = Shop(app, hold=gate, agent={"timeout": 0.5} if stop == "timeout" else {})

    def run():
        for item in (stream := shop.agent.stream("refund 30", session_id="s")):
            if stop == "stream" and getattr(item, "type", "") == "tool.requested":
                assert gate.reached.wait(30)
                stream.close()

    with ThreadPoolExecutor(2) as pool:
        running = pool.submit(run)
        assert gate.reached.wait(30)
        if stop == "cancel":
            pool.submit(app.sessions.cancel, "s")
        threading.Timer(0.7, gate.opened.set).start()
        running.result()
    assert app.sessions.get("s").status == ("error" if stop == "timeout" else "cancelled")
    assert [each.status for each in app.sessions.tool_calls("s")] == ["success"]
    assert (shop.paid, inbox(app)) == ([30], [])
    (repeat,) = shop.ask("refund 30").pending
    assert ("has just made this write" in repeat.why, shop.paid) == (True, [30])
    app.pending.deny(repeat.id)
    assert shop.ask("refund 30").success  # By now an answer has reported the first.
    assert_sound(app)


@pytest.mark.parametrize("effect", ["write", "idempotent"])
def test_a_time_out_waits_for_a_person_and_a_retry_keeps_the_key(app, effect):
    agent, keys = hung(app, effect=effect)
    (request,) = agent.ask("refund 30", session_id="s").pending
    assert (request.kind, "within 0.05 s" in request.why) == ("unknown_outcome", True)
    assert agent.ask("thanks", session_id="s").pending == [request]
    assert agent.ask("refund 30", session_id="s").pending == [request]
    reworded, _ = agent.ask("refund 30 again", session_id="s").pending
    assert (reworded.kind, "may have had its effect" in reworded.why) == ("approval", True)
    app.sessions.cancel("s")
    assert (app.pending.list(), len(keys)) == ([request], 1)
    assert app.pending.retry(request.id).answer == "Report: paid 30"
    assert (keys, inbox(app)) == ([keys[0]] * 2, [])
    assert agent.ask("refund 5", session_id="s").success
    assert_sound(app)


def test_an_idempotent_tool_that_has_no_key_just_fails(app):
    @tool(effect="idempotent", timeout=0.01)
    async def refund(amount: int) -> None:
        await asyncio.sleep(30)

    agent = Agent("a", tools=[refund], model=FunctionModel(stubborn), planning_strategy="react")
    assert "did not finish within" in agent.ask("refund 1").answer
    assert inbox(app) == []


def test_a_person_who_says_that_it_failed_lets_the_model_try_again(app):
    agent, keys = hung(app)
    app.pending.resolve(agent.ask("refund 30", session_id="s").pending[0].id, error="no payment")
    assert (agent.ask("refund 30", session_id="s").answer, len(keys)) == ("Report: paid 30", 2)


@pytest.mark.parametrize("message", [None, "thanks", "refund 30"])
def test_a_late_result_settles_the_request_and_the_model_reports_it(app, gate, message):
    shop = Shop(app, hold=gate, timeout=0.05)
    shop.ask("refund 30")
    if message:
        shop.ask(message)
    assert inbox(app) == UNKNOWN
    gate.opened.set()
    until(lambda: not inbox(app))
    assert app.sessions.resume("s").answer == "Report: paid 30"
    assert ([each["decision"] for each in data(app, "pending.decided")], shop.paid) == (
        ["settled"],
        [30],
    )
    assert_sound(app)


def test_a_late_result_keeps_its_changes_and_cannot_be_repeated(app, gate):
    @tool(timeout=0.05)
    def refund(context: ToolContext) -> str:
        gate()
        context.state.add("user:refunds")
        return "paid"

    model = FunctionModel(lambda _: call("refund"))
    agent = Agent("a", tools=[refund], model=model, planning_strategy="react", app=app)
    agent.ask("go", session_id="s", user_id="ann")
    gate.opened.set()
    until(lambda: inbox(app) == [("approval", "refund")])
    app.jobs.wait()
    assert app.sessions.state("s") == {"user:refunds": 1}
    assert_sound(app)


def test_a_late_result_after_its_loop_has_ended_is_told_with_the_next_message(app, gate):
    shop = Shop(app, hold=gate, timeout=0.05)
    asyncio.run(shop.agent.ask_async("refund 30", session_id="s"))
    asyncio.run(shop.agent.ask_async("thanks", session_id="s"))
    gate.opened.set()
    until(lambda: not inbox(app))
    (repeat,) = shop.ask("refund 30").pending
    assert shop.heard[-2].endswith("succeeded, with the result: paid 30")
    assert (repeat.kind, shop.paid) == ("approval", [30])
    assert_sound(app)


def test_a_loop_that_ends_in_a_write_leaves_a_request(app, gate):
    shop = Shop(app, hold=gate)

    async def leave():
        task = asyncio.create_task(shop.agent.ask_async("refund 30", session_id="s"))
        await asyncio.to_thread(gate.reached.wait, 30)
        return task

    asyncio.run(leave())
    assert inbox(app) == UNKNOWN
    assert_sound(app)


@pytest.mark.parametrize(("listens", "kinds"), [(True, UNKNOWN), (False, [])])
@pytest.mark.parametrize("own_client", [False, True])
def test_a_lost_reply_is_unknown_and_a_refused_connection_is_not(
    app, monkeypatch, listens, kinds, own_client
):
    monkeypatch.setenv("LEGATE_ALLOW_PRIVATE_TOOL_URLS", "1")
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        if listens:
            server.listen()

            def hang_up():
                with server.accept()[0] as connection:
                    connection.recv(9999)

            threading.Thread(target=hang_up).start()

        def refund(amount: int, context: ToolContext) -> None:
            try:
                httpx.post(url, trust_env=False) if own_client else context.http.post(url)
            except Exception as error:
                raise RuntimeError("the bank is down") from error

        Agent("a", tools=[refund], model=FunctionModel(stubborn), planning_strategy="react").ask(
            "refund 1"
        )
    assert inbox(app) == kinds


@pytest.mark.parametrize("how", ["transfer", "task"])
@pytest.mark.parametrize("cancelled", [False, True])
def test_delegating_again_does_not_get_round_it(app, gate, how, cancelled):
    shop = Shop(app, hold=gate, timeout=0.05)
    agent = lead(app, shop, how)
    (request,) = agent.ask("refund 30", session_id="s").pending
    if cancelled:
        app.sessions.cancel("s")
    agent.ask("refund 30 again", session_id="s")
    assert inbox(app) == [*UNKNOWN, ("approval", "refund")]
    assert app.pending.resolve(request.id, result="seen").answer.endswith("Report: seen")
    assert (len(data(app, "tool.started", request.session_id)), inbox(app)) == (
        0,
        [("approval", "refund")],
    )
    assert_sound(app)


@pytest.mark.parametrize("how", ["transfer", "task"])
def test_a_delegate_that_wrote_and_then_failed_does_not_write_again(app, how):
    def fails_after(request):
        return RuntimeError("down") if request.messages[-1].role == "tool" else stubborn(request)

    shop = Shop(app, model=fails_after)
    again = (
        call("agent_transfer_to_shop", task="refund 30")
        if how == "transfer"
        else call("delegate_task", target_agent_name="shop", task="refund 30")
    )
    options = {"tools": ["delegate_task"], "planning_strategy": "react", "app": app}
    agent = Agent("lead", can_delegate_to=[shop.agent], model=ScriptedModel([again] * 2), **options)
    assert (agent.ask("go").pending[0].kind, shop.paid) == ("approval", [30])


def test_a_job_that_timed_out_is_not_started_again(app, gate):
    shop = Shop(app, hold=gate, timeout=0.05, background=True)
    shop.ask("refund 30")
    until(lambda: inbox(app) == UNKNOWN)
    assert shop.ask("refund 30").pending[0].kind == "approval"
    gate.opened.set()
    until(lambda: inbox(app) == [("approval", "refund")])
    app.jobs.wait()
    assert shop.paid == [30]
    assert_sound(app)


@pytest.mark.parametrize("background", [False, True])
def test_a_write_whose_arguments_hold_a_mask_is_refused(app, background):
    shop = Shop(app, background=background)
    assert "stands for a secret" in shop.ask("refund 1 postgres://a:[secret]@db").answer
    app.jobs.wait()
    assert shop.paid == []


@pytest.mark.parametrize(
    ("error", "requests"),
    [
        (HTTPError("http://bank.test", 504, "Gateway Timeout", None, None), UNKNOWN),
        (HTTPError("http://bank.test", 400, "Bad Request", None, None), []),
        (ChunkedEncodingError("the reply broke off"), UNKNOWN),
        (asyncio.CancelledError(), UNKNOWN),
        (httpx.DecodingError("a reply came, and cannot be read"), UNKNOWN),
    ],
)
def test_other_clients_lost_replies_are_recognised(app, error, requests):
    def fail():
        raise error

    Shop(app, hold=fail).ask("refund 80")
    assert inbox(app) == requests


@pytest.mark.parametrize(
    ("replies", "tries", "posts", "kinds"),
    [
        ([None], 1, 1, [("approval", "refund")]),
        ([504], 1, 1, [("approval", "refund")]),
        ([None, 409], 2, 2, [("approval", "refund")]),
        ([None, 200, 200], 2, 3, []),
        ([400, 200], 1, 2, []),
    ],
)
def test_a_lost_reply_that_the_tool_catches_holds_its_next_call(
    app, monkeypatch, replies, tries, posts, kinds
):
    monkeypatch.setenv("LEGATE_ALLOW_PRIVATE_TOOL_URLS", "1")
    received = []

    class Bank(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(status := replies[len(received)])
            if status:
                self.send_response_only(status)
                self.end_headers()

    def refund(amount: int, context: ToolContext) -> str:
        for _ in range(tries):
            with suppress(Exception):
                return str(context.http.post(f"http://127.0.0.1:{server.server_port}/"))
        return "failed"

    with HTTPServer(("127.0.0.1", 0), Bank) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        model = ScriptedModel([call("refund", amount=1), call("refund", amount=2), "Done."])
        Agent("a", tools=[refund], model=model).ask("refund 1")
        server.shutdown()
    assert (len(received), inbox(app)) == (posts, kinds)


def losing_first_reply(paid):
    @tool
    def refund(amount: int) -> str:
        """Pay money back."""
        paid.append(amount)
        if len(paid) == 1:
            raise ConnectionResetError
        return "paid"

    return refund


def test_a_tasks_write_that_was_resolved_and_not_yet_reported_is_not_repeated(app):
    def reply(request):
        return call("delegate_task", target_agent_name="shop", task=request.messages[-1].text)

    paid = []
    shop = Agent("shop", tools=[losing_first_reply(paid)], model=FunctionModel(stubborn))
    desk = Agent(
        "desk", tools=["delegate_task"], can_delegate_to=[shop], model=FunctionModel(reply)
    )
    (request,) = desk.ask("refund 80", session_id="s").pending
    app.pending.resolve(request.id, result="paid", resume=False)
    desk.ask("refund  80", session_id="s")
    assert (paid, inbox(app)) == ([80], [("approval", "refund")])
    assert_sound(app)


def test_a_workflow_that_stopped_after_a_write_does_not_repeat_it_when_run_again(app):
    def pays(request):
        last = request.messages[-1]
        return call("refund", amount=80) if last.text.startswith("refund") else last.text

    paid, echo = [], FunctionModel(lambda request: request.messages[-1].text)
    pay = Agent(
        "pay",
        instruction="They said {{ answer }}.",
        tools=[losing_first_reply(paid)],
        model=FunctionModel(pays),
    )
    flow = Agent("flow", type="sequential", sub_agents=[Agent("echo", model=echo), pay])
    (request,) = flow.ask("refund 80", session_id="s").pending
    flow.ask("thanks", session_id="s")
    assert app.pending.resolve(request.id, result="paid").best_effort == "call_only"
    flow.ask("thanks", session_id="s")
    flow.ask("refund 80", session_id="s")
    assert (paid, inbox(app)) == ([80], [("approval", "refund")])
    assert_sound(app)
