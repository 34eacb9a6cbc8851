"""`fallback_models` and `model_settings`."""

import socket

import pytest
import yaml

from legate import Agent, ConfigurationError, ModelError, Plan, Reply, Usage, tool
from legate.runtime import behaviour
from legate.testing import FunctionModel, ScriptedModel, call
from tests.kit import add, assert_sound, data
from tests.servers.anthropic import AnthropicServer
from tests.servers.base import Call, Failure, Turn
from tests.servers.gemini import GeminiServer
from tests.servers.ollama import OllamaServer
from tests.servers.openai import OpenAIServer

DOWN = ModelError("overloaded", status=529, retryable=True, retry_after=0)
MILLION = Usage(input_tokens=1_000_000)


def named(name, replies, **traits):
    model = ScriptedModel(replies)
    vars(model).update(name=name, **traits)
    return model


def attempts(app):
    events = (e for e in app.sessions.events("last") if "model" in e.data)
    return [(e.data["model"], e.type.removeprefix("model.")) for e in events]


def test_each_attempt_is_recorded_under_its_model_and_the_turn_stays_there(app):
    first, second = named("a/1", [DOWN, DOWN, "Back."]), named("b/2", [ModelError("no key")])
    third = named("c/3", [call("add", a=1, b=2), "3."])
    agent = Agent("a", tools=[add], model=first, fallback_models=[second, third], max_retries=1)
    assert agent.ask("Add.", session_id="s").answer == "3."
    assert agent.ask("Again.", session_id="s").answer == "Back."
    failed = [("a/1", "failed")] * 2 + [("b/2", "failed")]
    assert attempts(app) == [*failed, *[("c/3", "responded")] * 2, ("a/1", "responded")]
    assert third.requests[0].model == "c/3"
    assert_sound(app)
    assert app.sessions.replay("s", current=True).ok


def test_when_all_fail_the_error_names_each(app):
    models = [named(name, [ModelError(f"{name} is down")]) for name in ("a/1", "b/2")]
    result = Agent("a", model=models[0], fallback_models=models[1:]).ask("Hi.")
    assert result.error_message == "a/1 failed: a/1 is down; then b/2 failed: b/2 is down"


def test_a_fallback_is_asked_in_its_own_way_and_at_its_own_price(app):
    replies = ['{"tool": "add", "arguments": {"a": 1, "b": 2}}', '{"answer": "3"}']
    small = named("b/2", [Reply(text=text, usage=MILLION) for text in replies], native_tools=False)
    settings = {"max_output_tokens": 50, "extra": {"service_tier": "flex"}}
    first = named("a/1", [ModelError("down")])
    options = {"model_settings": settings, "prices": {"input": 1, "output": 1}}
    result = Agent("a", tools=[add], model=first, fallback_models=[small], **options).ask("Add.")
    assert (result.answer, result.usage.cost) == ("3", None)
    assert first.requests[0].settings.extra == {"service_tier": "flex"}
    sent = small.requests[0]
    assert (sent.tools, sent.settings.max_output_tokens, sent.settings.extra) == ((), 50, {})
    assert_sound(app)


def test_the_history_is_fitted_to_a_fallbacks_window(app):
    first = named("a/1", ["Noted."] * 3 + [ModelError("down")])
    small = named("b/2", ["Short."] * 9, context_window=1000)
    agent = Agent("a", model=first, fallback_models=[small])
    answers = [agent.ask("Lamps. " * 120, session_id="s").answer for _ in range(4)]
    assert (answers[-1], len(data(app, "history.compacted"))) == ("Short.", 1)
    assert_sound(app)


@pytest.mark.parametrize("window", [None, 100_000])
def test_a_small_fallbacks_summary_is_for_it_alone(app, window):
    down = ModelError("down")
    first = named("a/1", ["Noted."] * 3 + [down, down, "Back."], context_window=window)
    small = named("b/2", ["Short."] * 9, context_window=1000)
    agent = Agent("a", model=first, fallback_models=[small])
    texts = [f"Fact {n}. " + "Lamps. " * 120 for n in range(3)] + ["One?", "Two?", "Three?"]
    answers = [agent.ask(text, session_id="s").answer for text in texts]
    assert answers[3:] == ["Short.", "Short.", "Back."]
    assert [each["fallback"] for each in data(app, "history.compacted")] == ["b/2"]
    assert "Short." in small.requests[-1].system
    assert [m.text for m in first.requests[-1].messages if m.role == "user"] == texts
    assert first.requests[-1].system == first.requests[0].system
    assert_sound(app)


def test_a_summary_by_a_fallback_of_the_same_size_is_the_agents(app):
    first = named("a/1", ["Noted."] * 2 + [ModelError("down"), "Back."], context_window=1000)
    other = named("b/2", ["Short."] * 9, context_window=1000)
    agent = Agent("a", model=first, fallback_models=[other])
    answers = [agent.ask(text, session_id="s").answer for text in ["Lamps. " * 120] * 3 + ["Hi."]]
    assert (answers[-1], len(data(app, "history.compacted"))) == ("Back.", 1)
    assert "Short." in first.requests[-1].system


def test_a_planners_question_and_a_sub_agent_fall_back_too(app):
    class Asks:
        async def plan(self, context):
            return Plan(answer=await context.ask_model("Well?"))

    models = {
        "model": ScriptedModel([ModelError("down")]),
        "fallback_models": [ScriptedModel(["Yes."])],
    }
    flow = Agent("f", type="sequential", sub_agents=[Agent("a", planner=Asks())], **models)
    assert flow.ask("Hi.").answer == "Yes."
    assert_sound(app)


def test_a_run_that_waited_goes_on_with_its_fallback_by_name(app, monkeypatch):
    @tool(approval=True)
    def pay() -> str:
        return "paid"

    with (
        GeminiServer([Failure(400)]) as first,
        OpenAIServer([Call("pay", {}), "Paid.", "Forked."]) as second,
    ):
        for name, value in (first.env | second.env).items():
            monkeypatch.setenv(name, value)
        agent = Agent("a", tools=[pay], model=first.model, fallback_models=[second.model])
        (request,) = agent.ask("Pay.", session_id="s").pending
        assert app.pending.approve(request.id).answer == "Paid."
        last = max(e.seq for e in app.sessions.events("s") if e.type == "tool.finished")
        assert app.sessions.fork("s", last).answer == "Forked."
        assert app.sessions.fork("s", last, model=ScriptedModel(["Other."])).answer == "Other."
    assert len(first.requests) == 1
    assert_sound(app)


@pytest.mark.slow
@pytest.mark.parametrize("claude_calls", [0, 1])
def test_a_run_that_waited_returns_to_its_model_if_the_fallback_is_down(app, serve, claude_calls):
    paid = []

    @tool(approval=True)
    def pay() -> str:
        paid.append(1)
        return "paid"

    before = [Turn(calls=[Call("add", {"a": 1, "b": 2})], thought="Hmm.")] * claude_calls
    first = serve(AnthropicServer([*before, Failure(400), "Paid."]))
    second = serve(GeminiServer([Call("pay", {}), Failure(400)]))
    options = {"fallback_models": [second.model], "model_settings": {"reasoning": "low"}}
    agent = Agent("a", tools=[add, pay], model=first.model, **options)
    (request,) = agent.ask("Pay.").pending
    assert (app.pending.approve(request.id).answer, paid) == ("Paid.", [1])
    assert first.refusals == second.refusals == []
    assert_sound(app)


def test_a_step_gives_each_model_one_chance(app):
    down = ModelError("down")
    first, third = named("a/1", [down, down]), named("c/3", [down])
    second = named("b/2", [call("add", a=1, b=2), down])
    result = Agent("a", tools=[add], model=first, fallback_models=[second, third]).ask("Add.")
    assert result.error_message == "b/2 failed: down; then c/3 failed: down; then a/1 failed: down"
    assert_sound(app)


def test_a_model_that_blocked_the_turn_is_not_returned_to(app):
    first = named("a/1", [ModelError("no", blocked=True), "Back."])
    second = named("b/2", [call("add", a=1, b=2), ModelError("down")])
    result = Agent("a", tools=[add], model=first, fallback_models=[second]).ask("Add.")
    assert result.error_message == "b/2 failed: down"


def test_an_older_run_does_not_return_to_its_model(app, monkeypatch):
    monkeypatch.setitem(behaviour._VERSIONS, behaviour.BEHAVIOUR, behaviour._VERSIONS[2])
    first = named("a/1", [ModelError("down"), "Back."])
    second = named("b/2", [call("add", a=1, b=2), ModelError("down")])
    result = Agent("a", tools=[add], model=first, fallback_models=[second]).ask("Add.")
    assert result.error_message == "b/2 failed: down"


def test_a_model_that_is_returned_to_gets_its_whole_history(app):
    def small(request):
        if not request.tools:
            return "Short."
        return ModelError("down") if request.messages[-1].role == "tool" else call("add", a=1, b=2)

    first, second = named("a/1", ["Noted."] * 3 + [ModelError("down"), "3."]), FunctionModel(small)
    vars(second).update(name="b/2", context_window=1200)
    agent = Agent("a", tools=[add], model=first, fallback_models=[second])
    texts = [f"Fact {n}. " + "Lamps. " * 120 for n in range(3)] + ["Add."]
    assert [agent.ask(text, session_id="s").answer for text in texts][-1] == "3."
    assert [each["fallback"] for each in data(app, "history.compacted")] == ["b/2"]
    assert [m.text for m in first.requests[-1].messages if m.role == "user"] == texts
    assert first.requests[-1].system == first.requests[0].system
    assert_sound(app)


def test_a_fallback_without_its_key_is_known_before_it_is_needed(app):
    agent = Agent("a", model=ScriptedModel(["Hi."]), fallback_models=["gemini/gemini-x"])
    with pytest.raises(ConfigurationError, match="GOOGLE_API_KEY"):
        agent.ask("Hi.")


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"model_settings": {"max_tokens": 5}}, "no key 'max_tokens'; it has max_output_tokens"),
        ({"model_settings": {"reasoning": "max"}}, "model_settings.reasoning"),
        ({"model_settings": {"max_output_tokens": 0}}, "greater than 0"),
        ({"fallback_models": "openai/gpt-5"}, "fallback_models is a list"),
        ({"fallback_models": [5]}, "a model has `name`"),
    ],
)
def test_bad_options_are_refused(options, fault):
    with pytest.raises(ConfigurationError, match=fault):
        Agent("a", **options)


def test_settings_read_from_yaml_as_people_write_them(app):
    written = yaml.safe_load("{reasoning: off, stop: END}")
    settings = Agent("a", model_settings=written).definition.model_settings
    assert (settings.reasoning, settings.stop) == ("off", ("END",))


def test_a_change_of_settings_shows_in_a_replay_against_today(app):
    Agent("a", model=ScriptedModel(["Hi."])).ask("Hi.", session_id="s")
    today = Agent("a", model=ScriptedModel([]), model_settings={"seed": 1})
    (divergence,) = app.sessions.replay("s", current=True).divergences
    assert (today.name, divergence.cause.split(":")[0]) == ("a", "model settings")


@pytest.mark.parametrize(
    ("prices", "cost"), [({}, 2.0), ({"cache_read": 0.2, "cache_write": 2.5}, 0.6 + 0.12 + 0.25)]
)
def test_own_prices_count_cache_reads_and_writes(app, prices, cost):
    usage = Usage(input_tokens=1_000_000, cached_tokens=600_000, cache_write_tokens=100_000)
    model = ScriptedModel([Reply(text="Hi.", usage=usage)])
    result = Agent("a", model=model, prices={"input": 2, "output": 9, **prices}).ask("Hi.")
    assert result.usage.cost == pytest.approx(cost)


def test_a_server_that_is_down_at_the_start_is_fallen_back_from(app, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{closed.getsockname()[1]}")
    agent = Agent("a", model="ollama/small", fallback_models=[ScriptedModel(["Hi."])])
    assert agent.ask("Hi.").answer == "Hi."
    assert "cannot reach Ollama" in data(app, "model.failed")[0]["error"]


@pytest.mark.parametrize(
    "options",
    [{"context_window": 2048}, {"model_settings": {"extra": {"options": {"num_ctx": 2048}}}}],
)
def test_ollama_is_told_the_window_that_requests_are_kept_within(app, serve, options):
    server = serve(OllamaServer(["Hi."]))
    Agent("a", model=server.model, **options).ask("Hi.", session_id="s")
    seq = next(e.seq for e in app.sessions.events("s") if e.type == "model.requested")
    assert server.requests[0]["options"]["num_ctx"] == app.sessions.context("s", seq).window == 2048


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extra", "is_known"),
    [
        ({"service_tier": "auto"}, True),
        ({"service_tier": "priority"}, False),
        ({"speed": "fast"}, False),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, False),
        ({"tools": [{"googleSearch": {}}]}, False),
        ({"cache_control": {"type": "ephemeral", "ttl": "1h"}}, False),
    ],
)
def test_a_call_at_other_rates_has_no_list_price(app, extra, is_known):
    model = named("anthropic/claude-haiku-4-5", [Reply(text="Hi.", usage=MILLION)])
    result = Agent("a", model=model, model_settings={"extra": extra}).ask("Hi.")
    assert (result.usage.cost is not None) == is_known


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"budget": {"run_cost": 1}}, "its fallback openai-responses/m has no known price"),
        ({"model_settings": {"stop": "END"}}, "openai-responses/m: .* no stop sequences"),
        ({"model_settings": {"extra": {"tools": []}}, "tools": [add]}, "would replace its tools"),
    ],
)
def test_what_could_never_serve_is_refused_before_any_call(app, monkeypatch, options, cause):
    first = named("a/1", ["Hello."])
    with OpenAIServer([]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        agent = Agent("a", model=first, fallback_models=["openai-responses/m"], **options)
        with pytest.raises(ConfigurationError, match=cause):
            agent.ask("Hi.")
    assert not first.requests
