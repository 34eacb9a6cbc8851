import random
import re

import pytest

from legate import Agent, ModelError, tool
from legate.domain.session.context import tokens_in, tokens_of
from legate.testing import FunctionModel, call
from tests.kit import WatchedAgent, assert_sound, data, run_python, send, sent

WORDS = "the lamp was ordered on Monday and should reach 14 Elm Street by Friday".split()  # noqa: SIM905


@tool(effect="read")
def lookup(size: int) -> str:
    """Gives so many words."""
    return " ".join(WORDS[n % len(WORDS)] for n in range(size))


def summarises(request):
    return request.system.startswith("You keep the summary")


def talker(app, window=8000, tools=(lookup,), **options):
    """Its summaries keep every FACT. A message such as `lookup 5 6` is calls, one after another."""

    def reply(request):
        agent.requests.append(request)
        if summarises(request):
            return "Noted: " + " ".join(
                dict.fromkeys(re.findall(r"FACT-\w+", request.messages[0].text))
            )
        asked = max(n for n, message in enumerate(request.messages) if message.role == "user")
        verb, *rest = request.messages[asked].text.split()
        made = sum(message.role == "tool" for message in request.messages[asked:])
        if verb in ("lookup", "send") and rest[made:]:
            return call(
                verb, **({"size": int(rest[made])} if verb == "lookup" else {"to": rest[made]})
            )
        return "Very well. " * 5

    options = {"planning_strategy": "react", "context_window": window, "tools": tools} | options
    agent = WatchedAgent("talker", model=FunctionModel(reply), app=app, **options)
    agent.requests = []
    return agent


def size(request):
    return tokens_in(request.system) + tokens_of(request.messages)


@pytest.mark.parametrize("turns", [100, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_long_conversation_stays_within_its_window_and_replays(app, turns):
    agent, chance = talker(app), random.Random(1)
    agent.ask("Remember FACT-first", session_id="s")
    for number in range(1, turns):
        text = (
            f"lookup {chance.randrange(400)}"
            if number % 3 == 0
            else lookup(chance.randrange(1, 90))
        )
        assert agent.ask(text, session_id="s").success
    assert 5000 < max(map(size, agent.requests)) <= 6000
    assert turns // 100 <= len(data(app, "history.compacted")) <= turns // 10
    assert "FACT-first" in agent.requests[-1].system
    assert app.sessions.messages("s", limit=1)[0].text == "Remember FACT-first"
    assert len(data(app, "run.finished")) == turns
    assert_sound(app)

    last = [e.seq for e in app.sessions.events("s") if e.type == "model.requested"][-1]
    assert app.sessions.request("s", last) == agent.requests[-1]
    context = app.sessions.context("s", last)
    assert (context.window, [each.reason for each in context.left_out]) == (8000, ["summarised"])
    assert sum(each.tokens for each in context.fragments) == pytest.approx(context.tokens, abs=3)


def chat_through_two_compactions(app, agent):
    for _ in range(40):
        agent.ask(lookup(60), session_id="s")
    assert len(data(app, "history.compacted", "s")) >= 2
    assert max(map(size, agent.requests)) <= 1500
    transcripts = "".join(r.messages[0].text for r in agent.requests if summarises(r))
    assert_sound(app)
    return transcripts


def test_an_approval_left_pending_outlives_a_summary_and_the_prompt_stays_bounded(app):
    agent = talker(app, 2000, [tool(name="send", approval=True)(send.run)])
    (request,) = agent.ask("send ann", session_id="s").pending
    assert "still waits for a person" in chat_through_two_compactions(app, agent)
    assert (app.pending.approve(request.id).success, sent()) == (True, ["ann"])


def test_a_call_orphaned_by_a_crash_is_closed_and_the_prompt_stays_bounded(app):
    crash = """
        import os, legate
        from tests.knowledge.test_compaction import talker
        send = legate.tool(name="send")(lambda to: os._exit(9))
        talker(None, 2000, [send]).ask("send ann", session_id="s")
    """
    run_python(crash, status=9)
    assert "may or may not have had its effect" in chat_through_two_compactions(
        app, talker(app, 2000)
    )
    assert data(app, "tool.finished", "s")[0]["status"] == "unknown"


def test_one_long_turn_has_its_older_results_cut_and_the_log_keeps_them(app):
    agent = talker(app, 2000)
    assert agent.ask("lookup 500 501 502 10").best_effort is None
    results = [m.text for m in agent.requests[-1].messages if m.role == "tool"]
    assert ["more characters]" in text for text in results] == [True, True, False, False]
    assert size(agent.requests[-1]) <= 1500
    assert data(app, "tool.finished")[0]["result"] == lookup(500)
    last = [e.seq for e in app.sessions.events("last") if e.type == "model.requested"][-1]
    assert [each.reason for each in app.sessions.context("last", last).left_out] == [
        "it did not fit"
    ] * 2
    assert_sound(app)


def test_a_message_that_cannot_fit_is_refused_and_the_session_goes_on(app):
    agent = talker(app, 2000)
    refused = agent.ask("FACT-big " + lookup(50_000), session_id="s")
    assert "a context_window of 2,000 has room for 1,500" in refused.error_message
    assert agent.ask("hello", session_id="s").success
    assert (max(map(size, agent.requests)) <= 1500, "FACT-big" in agent.requests[-1].system) == (
        True,
        True,
    )


def test_a_history_from_a_larger_window_is_summarised_in_parts(app):
    wide = talker(app, None)
    for number in range(12):
        wide.ask(f"FACT-{number} {lookup(200)}", session_id="s")
    narrow = talker(app, 2000)
    narrow.ask("hello", session_id="s")
    assert sum(map(summarises, narrow.requests)) > 2
    assert max(map(size, narrow.requests)) <= 1500
    assert all(f"FACT-{number}" in str(narrow.requests[-1]) for number in range(12))
    assert_sound(app)


def test_a_summary_passes_the_callbacks_and_a_failed_one_loses_nothing(app):
    seen, failing = [], True

    def watch(request, context):
        seen.append(summarises(request))
        if seen[-1] and failing:
            raise ModelError("not now")

    agent = talker(app, 2000, before_model_callback=watch)
    while (result := agent.ask(lookup(200), session_id="s")).success:
        pass
    assert ("not now" in result.error_message, data(app, "history.compacted")) == (True, [])
    failing = False
    while not data(app, "history.compacted"):
        assert agent.ask(lookup(200), session_id="s").success
    at = next(e.seq for e in app.sessions.events("s") if e.type == "history.compacted")
    for seq in (at - 2, at - 1, at):
        assert app.sessions.fork("s", seq).success
    assert_sound(app)


def test_a_models_own_window_is_used_if_the_agent_sets_none(app):
    model = FunctionModel(lambda request: lookup(100))
    model.context_window = 1500
    agent = Agent("a", model=model, app=app)
    for _ in range(8):
        agent.ask("more", session_id="s")
    assert data(app, "history.compacted")
    assert app.sessions.replay(current=True).divergences == []


def test_the_end_of_a_long_message_reaches_the_summary(app):
    agent = talker(app)
    for text in ("lamp " * 3200 + "FACT-zebra", "lamp " * 500, "And now?"):
        assert agent.ask(text, session_id="s").success
    assert [each["summary"] for each in data(app, "history.compacted")] == ["Noted: FACT-zebra"]
    assert max(map(size, agent.requests)) <= 6000
