import asyncio
import itertools
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from legate import Agent, ConfigurationError, Legate, ModelError, Reply, Usage, tool
from legate.testing import FunctionModel, call
from tests.kit import add, assert_sound, data, scripted, send, sent, spawn, types
from tests.servers.gemini import GeminiServer
from tests.servers.openai import OpenAIServer

USED = Usage(input_tokens=900, output_tokens=100)
PRICES = {"input": 10, "output": 10}


def spender(app=None, answers=False, **options):
    """An agent whose every model call takes 1,000 tokens and a cent, and the calls it made."""
    made = []

    def respond(request):
        made.append(request)
        if answers:
            return Reply(text="ok", usage=USED)
        return Reply(calls=[call("add", a=len(made), b=0)], usage=USED)

    options = {"planning_strategy": "react", "prices": PRICES, "app": app} | options
    return Agent("a", model=FunctionModel(respond), tools=[add], **options), made


def set_clock(monkeypatch, days):
    monkeypatch.setattr(time, "time_ns", lambda: int((time.time() + days * 86400) * 1e9))


LIMITS = [("steps", 3), ("tokens", 3900), ("cost", 0.039)]


@pytest.mark.parametrize(("measure", "limit"), LIMITS)
def test_a_runs_budget_stops_it_before_the_call_that_would_pass_it(app, measure, limit):
    agent, made = spender(app, budget={f"run_{measure}": limit})
    result = agent.ask("go", session_id="s")
    assert (result.status, len(made), result.usage.total_tokens) == ("error", 3, 3000)
    assert result.error_message.startswith(f"the budget run_{measure} is {limit}: ")
    assert result.usage.cost == pytest.approx(0.03)
    assert types(app)[-2:] == ["run.stopped", "run.finished"]
    agent.ask("again", session_id="s")
    assert len(made) == 6
    assert_sound(app)


@pytest.mark.parametrize(("measure", "limit"), LIMITS)
def test_a_sessions_budget_spans_its_runs_and_processes(app, measure, limit):
    def ask(session_id):
        with Legate() as restarted:
            agent, _ = spender(restarted, answers=True, budget={f"session_{measure}": limit})
            return agent.ask("go", session_id=session_id).success

    assert [ask(session_id) for session_id in "sssst"] == [True, True, True, False, True]
    assert_sound(app)


@pytest.mark.parametrize(("measure", "limit"), LIMITS)
def test_a_days_budget_spans_an_agents_sessions_and_starts_again(app, measure, limit, monkeypatch):
    agent, made = spender(app, budget={f"day_{measure}": limit, "run_steps": 2})
    assert "run_steps" in agent.ask("go").error_message
    assert f"day_{measure}" in agent.ask("go").error_message
    assert len(made) == 3
    set_clock(monkeypatch, days=1)
    assert "run_steps" in agent.ask("go").error_message
    assert_sound(app)


def test_what_is_spent_under_a_clock_that_ran_ahead_locks_no_day_before_it(app, monkeypatch):
    agent, _ = spender(app, answers=True, budget={"day_steps": 1})
    for days in (365, 0, 1):
        set_clock(monkeypatch, days)
        assert [agent.ask("go").status for _ in range(2)] == ["success", "error"]
    assert_sound(app)


@pytest.mark.slow
def test_processes_share_one_days_budget(app):
    code = """
        import asyncio
        from tests.application.runs.test_limits import spender
        agent, made = spender(answers=True, budget={"day_steps": 25})
        async def main():
            await asyncio.gather(*(agent.ask_async("go") for _ in range(20)))
        asyncio.run(main())
        print(len(made))
    """
    processes = [spawn(code) for _ in range(3)]
    assert sum(int(process.communicate(timeout=120)[0]) for process in processes) == 25


def test_a_first_request_that_is_too_large_is_not_made(app):
    agent, made = spender(app, budget={"run_tokens": 1000})
    assert "would take about" in agent.ask("word " * 2000).error_message
    assert made == []


def test_a_money_budget_does_not_treat_an_unknown_price_as_zero(app):
    agent, made = spender(app, budget={"run_cost": 100}, prices=None)
    assert "a price is unknown: set `prices`" in agent.ask("go").error_message
    assert made == []


def test_a_misspelt_budget_is_refused():
    with pytest.raises(ConfigurationError, match=r"budget has no key 'tokens'; .*run_tokens"):
        spender(budget={"tokens": 5})


def test_usage_is_priced_from_the_list_and_an_unknown_price_stays_unknown(app, serve):
    serve(OpenAIServer(itertools.repeat("ok")))
    serve(GeminiServer(itertools.repeat("ok")))
    listed = Agent("a", model="gemini-2.5-pro").ask("go", user_id="ada").usage
    assert listed.cost == pytest.approx((10 * 0.75 + 5 * 3.75) / 1e6)
    # This server is another company's, whatever its model is called.
    assert Agent("a", model="openai/gpt-4o").ask("go", user_id="bob").usage.cost is None
    assert Agent("b", model="gemini-2.5-flash").ask("go", user_id="ada").usage.cost > 0
    scripted(app, [ModelError("down")])[0].ask("go")

    (a, b), (day,) = app.usage(["agent"]), app.usage(["day"])
    assert (a.calls, a.cost, a.known_cost, a.unpriced_calls) == (3, None, listed.cost, 1)
    assert (b.input_tokens, b.cost) == (10, b.known_cost)
    assert (day.day, day.calls) == (str(app.sessions.get("last").created_at.date()), 4)
    assert [(row.user_id, row.calls) for row in app.usage(["user"])] == [
        (None, 1),
        ("ada", 2),
        ("bob", 1),
    ]
    assert [row.model for row in app.usage(user_id="bob")] == ["openai/gpt-4o"]
    assert app.usage([], since=datetime.now(UTC) + timedelta(days=1)) == []


@pytest.mark.parametrize("strategy", ["plan", "react"])
def test_a_run_that_is_out_of_time_ends_honestly_and_the_session_goes_on(app, strategy):
    hang = tool(name="hang", effect="read")(lambda: asyncio.Event().wait())
    agent, _ = scripted(app, [call("hang")], tools=[hang], timeout=1, strategy=strategy)
    result = agent.ask("go", session_id="s")
    assert (result.status, result.error_message) == ("error", "the run ran out of time")
    assert scripted(app, ["ok"])[0].ask("again", session_id="s").success
    assert "success" not in {finished["status"] for finished in data(app, "tool.finished")}
    assert_sound(app)


def test_time_spent_suspended_does_not_count(app, monkeypatch):
    gated = tool(name="send", approval=True)(send.run)
    agent, _ = scripted(app, [call("send", to="ada"), "Sent."], tools=[gated], timeout=600)
    (request,) = agent.ask("go").pending
    monkeypatch.setattr("legate.store.stream.now", lambda: 2**52)
    assert (app.pending.approve(request.id).answer, sent()) == ("Sent.", ["ada"])
    assert data(app, "run.suspended")[0]["active_ms"] < 600_000


def test_a_cancel_stops_every_branch_and_says_who_asked(app):
    began = threading.Event()
    hang = tool(name="hang", effect="read")(lambda: began.set() or asyncio.Event().wait())
    gated = tool(name="send", approval=True)(send.run)
    batch = [call("add", a=1, b=1), call("send", to="ada"), call("hang")]
    agent, _ = scripted(app, [batch], tools=[add, gated, hang])
    results = []
    asking = threading.Thread(target=lambda: results.append(agent.ask("go", session_id="s")))
    asking.start()
    began.wait()
    while {row.status for row in app.sessions.tool_calls("s")} != {"success", "waiting", "running"}:
        pass
    cancelled = Legate().sessions.cancel("s")
    asking.join()
    assert (cancelled.status, [cancelled]) == ("cancelled", results)
    statuses = {row.tool: row.status for row in app.sessions.tool_calls("s")}
    assert statuses == {"add": "success", "send": "refused", "hang": "error"}
    assert (len(app.audit.log(action="run.cancel_requested")), app.pending.list()) == (1, [])
    assert_sound(app)


def by_length(replies):
    """A model that counts four characters a token."""
    replies = iter(replies)

    def respond(request):
        reply, asked = next(replies), sum(len(message.text) for message in request.messages)
        usage = Usage(input_tokens=asked // 4 + 1, output_tokens=len(reply.text) // 4)
        return reply.model_copy(update={"usage": usage})

    return FunctionModel(respond)


def test_every_step_of_a_plan_counts_towards_the_next_request(app):
    @tool(effect="read")
    def page(length: int) -> str:
        return "x" * length

    model = by_length([Reply(calls=[call("page", length=16_000), call("page", length=1)])])
    result = Agent("a", model=model, tools=[page], budget={"run_tokens": 2000}).ask("go")
    assert result.error_message.startswith("the budget run_tokens is 2000")


def test_one_long_answer_blocks_no_later_run(app):
    model = by_length([Reply(text="x" * 2400), Reply(text="ok")])
    agent = Agent("a", model=model, budget={"run_tokens": 1000})
    assert [agent.ask("go", session_id="s").success for _ in range(2)] == [True, True]


@pytest.mark.parametrize("limit", ["session_tokens", "day_tokens"])
def test_a_model_that_reports_no_usage_is_not_free(app, limit):
    agent, _ = scripted(app, ["x" * 2000] * 2, tools=[], budget={limit: 600})
    assert [agent.ask("go", session_id="s").success for _ in range(2)] == [True, False]
    assert data(app, "model.responded")[0]["estimated"]
    assert_sound(app)


@pytest.mark.parametrize(("model", "cost"), [("gemini-2.5-pro", 2625e-8), ("openai/own", 0.02)])
def test_an_agents_prices_are_not_those_of_another_model(app, serve, model, cost):
    serve(OpenAIServer(itertools.repeat("ok")))
    serve(GeminiServer(itertools.repeat("ok")))
    prices = {"input": 1000, "output": 2000}
    app.agents.save("a", model="openai/own", prices=prices, planning_strategy="react")
    app.agents.get("a").ask("go", session_id="s")
    at = next(e.seq for e in app.sessions.events("s") if e.type == "run.started")
    forked, persona = app.sessions.fork("s", at, model=model), app.agents.load("a", model).ask("go")
    assert [forked.usage.cost, persona.usage.cost] == pytest.approx([cost, cost])
    assert len(app.agents.history("a")) == 1
    assert_sound(app)
