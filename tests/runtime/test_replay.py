import asyncio
import json
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from legate import Agent, Legate, ModelError, Reply, StoreError, ToolCall, ToolContext, tool
from legate.projections import tables
from legate.runtime import run
from legate.runtime.context.compaction import Past
from legate.runtime.context.encoding import Shown
from legate.runtime.prompter import Prompter
from legate.runtime.strategies import plan, react
from legate.testing import ScriptedModel, call
from tests.domain.test_values import anything
from tests.kit import add, assert_sound, fail, scripted, sent


def test_a_replay_calls_nothing_and_writes_nothing(app):
    agent, model = scripted(app, [call("send", to="ada"), "sent"])
    agent.ask("go")
    position = app._ctx.log.position()
    assert app.sessions.replay("last").identical == 1
    assert (sent(), len(model.requests), app._ctx.log.position()) == (["ada"], 2, position)


def test_a_request_that_differs_is_named_and_shown(app, monkeypatch):
    agent, _ = scripted(app, ["one", "two"])
    agent.ask("remember the walrus", session_id="s")
    agent.ask("second", session_id="s")
    monkeypatch.setattr(Past, "before", lambda _, others: Shown(range(0), others))
    (divergence,) = app.sessions.replay().divergences
    requests = [e.seq for e in app.sessions.events("s") if e.type == "model.requested"]
    assert (divergence.session_id, divergence.seq) == ("s", requests[1])
    removed = [line for line in divergence.diff.splitlines() if line.startswith("-")]
    assert any("remember the walrus" in line for line in removed)


def test_a_replay_that_stops_early_or_goes_further_diverges(app, monkeypatch):
    scripted(app, [call("add", a=1, b=1), "2"])[0].ask("go")

    async def stops_early(turn):
        return await Prompter(turn).conclude("2")

    async def goes_further(turn):
        await react.react(turn)
        return await react.react(turn)

    for strategy in (stops_early, goes_further, plan.plan_and_execute):
        monkeypatch.setattr(run, "react", strategy)
        assert app.sessions.replay().identical == 0


def test_a_run_of_a_newer_behaviour_is_refused(app, monkeypatch):
    scripted(app, ["ok"])[0].ask("go")
    monkeypatch.setattr(run, "BEHAVIOUR", 0)
    with pytest.raises(StoreError, match="newer release"):
        app.sessions.replay()


calls = st.one_of(
    st.builds(call, st.just("add"), a=st.integers(0, 2), b=st.sampled_from([1, "x", "{{step1}}"])),
    st.builds(call, st.just("note"), key=st.sampled_from("ab"), hops=st.integers(0, 30)),
    st.sampled_from([call("fail"), call("odd"), call("nope"), ToolCall(name="add", arguments="{")]),
)
replies = st.one_of(
    st.lists(calls, min_size=1, max_size=4),
    st.lists(calls, min_size=1, max_size=4),
    st.lists(calls, max_size=3).map(
        lambda steps: json.dumps(
            {"steps": [{"tool": c.name, "arguments": c.arguments} for c in steps]}
        )
    ),
    calls.map(lambda c: json.dumps({"name": c.name, "arguments": c.arguments})),
    st.text(st.characters(), max_size=20),
    st.sampled_from(
        ['{"answer": "ok"}', '{"n": 1}', '{"tool": ', Reply(text="cut", truncated=True)]
    ),
    st.builds(ModelError, st.just("down"), retryable=st.booleans(), retry_after=st.just(0)),
)
turns = st.fixed_dictionaries(
    {
        "session": st.sampled_from(["one", "two"]),
        "replies": st.lists(replies, min_size=1, max_size=6),
        "value": anything,
        "native_tools": st.booleans(),
        "options": st.fixed_dictionaries(
            {
                "planning_strategy": st.sampled_from(["plan", "react"]),
                "fallback_mode": st.sampled_from(["error", "echo"]),
                "max_iterations": st.integers(1, 5),
                "max_history_messages": st.none() | st.integers(0, 8),
                "max_result_chars": st.sampled_from([100, 20_000]),
                "output_type": st.sampled_from([None, None, {"required": ["n"], "type": "object"}]),
            }
        ),
    }
)


@tool
async def note(key: str, hops: int, context: ToolContext) -> str:
    """Finishes after others that started later."""
    for _ in range(hops):
        await asyncio.sleep(0)
    context.state[key] = hops
    context.state.append("log", key)
    return "noted " * hops


def play(app, generated, on_event=None):
    odd = tool(name="odd")(lambda: generated["value"])
    model = ScriptedModel([*generated["replies"], "end"], native_tools=generated["native_tools"])
    agent = Agent("a", model=model, tools=[add, fail, note, odd], app=app, **generated["options"])
    run_id = agent.ask("go", session_id=generated["session"], on_event=on_event).run_id
    return run_id, model.requests


@pytest.mark.slow
@settings(max_examples=120)
@given(st.lists(turns, min_size=1, max_size=4))
def test_any_run_replays_identically_and_its_requests_are_rebuilt(generated):
    with tempfile.TemporaryDirectory() as home, Legate(home=home) as app:
        for each in generated:
            run_id, requests = play(app, each)
            events = app.sessions.events(each["session"])
            seqs = [e.seq for e in events if (e.type, e.run_id) == ("model.requested", run_id)]
            assert [app.sessions.request(each["session"], seq) for seq in seqs] == requests
            for request in requests:
                results = sum(message.role == "tool" for message in request.messages)
                assert results == sum(len(message.calls) for message in request.messages)
        assert_sound(app)


def dump(app):
    with app._ctx.projector.connect() as connection:
        rows = [connection.execute(table.select()).all() for table in tables.READ_MODELS]
    return rows, app.sessions.list(q="noted"), app.sessions.list(q="go")


@pytest.mark.slow
@settings(max_examples=40)
@given(st.lists(turns, min_size=1, max_size=4))
def test_rebuilt_read_models_equal_the_live_ones(generated):
    with tempfile.TemporaryDirectory() as home, Legate(home=home) as app:
        projector = app._ctx.projector
        for each in generated:
            play(app, each, on_event=lambda event: projector.catch_up())
        live = dump(app)
        projector.rebuild()
        assert dump(app) == live
        assert len(live[0][1]) == len(generated)
