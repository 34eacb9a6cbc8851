from pathlib import Path

import pytest

from legate import Agent, Legate, tool
from legate.runtime import prompts
from legate.testing import ScriptedModel, call
from tests import airline
from tests.kit import add, run_python, scripted
from tests.servers.openai import OpenAIServer

RECORDED = {"instruction": "Be brief.\nNever guess a sum.", "tools": [add]}


@pytest.fixture
def recorded(app):
    agent, _ = scripted(app, [call("add", a=1, b=2), "3", "Bye."], **RECORDED)
    agent.ask("1 + 2?", session_id="s")
    agent.ask("Thanks.", session_id="s")


def add_floats(a: float, b: int) -> int:
    """Add two integers."""


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            {"instruction": "Be brief.\nAlways guess a sum."},
            "system prompt: 'Never' is now 'Always'",
        ),
        (
            {"tools": [tool(name="add", effect="read")(add_floats)]},
            "tool add: '\"integer\"' is now",
        ),
        ({"tools": [add, "echo"]}, "tool echo: added"),
        ({"tools": []}, "tool add: removed"),
        ({"temperature": 1}, "temperature: 'None' is now '1.0'"),
        ({"max_history_messages": 0}, "messages: "),
        ({"max_iterations": 1}, "tool add: removed"),
        ({"strategy": "plan"}, "system prompt: nothing is now 'You have these tools"),
    ],
)
def test_a_change_is_named_and_nothing_is_called(app, recorded, change, cause):
    today, model = scripted(app, [], **RECORDED | change)
    (divergence,) = app.sessions.replay("s", current=True).divergences
    assert divergence.cause.startswith(cause)
    assert app.sessions.events("s")[divergence.seq - 1].type == "model.requested"
    assert (model.requests, today.running, app.sessions.replay().identical) == ([], False, 1)


def test_an_unchanged_agent_is_identical_even_where_its_code_is_not(app, recorded):
    code = "import legate; print(legate.Legate().sessions.replay(current=True).identical)"
    assert run_python(code) == "1\n"


def test_a_projects_file_is_what_counts_today(serve, monkeypatch):
    Path("legate.toml").touch()
    Path("agents").mkdir()
    Path("agents/a.yaml").write_text("name: a\ninstruction: Be brief.")
    monkeypatch.setenv("LEGATE_MODEL", serve(OpenAIServer(["ok"])).model)
    Legate().agents.get("a").ask("go")
    monkeypatch.delenv("LEGATE_MODEL")
    assert Legate().sessions.replay(current=True).identical == 1
    Path("agents/a.yaml").write_text("name: a\ninstruction: Be brief.\nmodel: gemini-x")
    (divergence,) = Legate().sessions.replay(current=True).divergences
    assert divergence.cause == "model: 'openai/gpt-test' is now 'gemini/gemini-x'"


def test_a_new_prompt_breaks_no_replay_but_shows_against_today(app, monkeypatch):
    model = ScriptedModel([call("add", a=1, b=2), "3"])
    agent = Agent("a", tools=[add], model=model, planning_strategy="plan")
    agent.ask("go")
    monkeypatch.setitem(prompts._PLAN, "plan", "Answer in verse.")
    same, changed = app.sessions.replay(), app.sessions.replay(current=True)
    assert (same.identical, same.ok, bool(same)) == (1, True, True)
    assert (changed.identical, changed.ok, bool(changed)) == (0, False, False)
    assert "+Answer in verse." in app.sessions.replay(current=True).divergences[0].diff


@airline.needs_data
@pytest.mark.slow
def test_one_changed_word_shows_in_every_real_conversation(app, serve):
    recording, server = airline.load(), serve(OpenAIServer())
    assert len(list(airline.play(recording, server))) == 40
    requests = len(server.requests)
    instruction = recording["system"].replace(
        "explicit user confirmation", "implicit user confirmation", 1
    )
    today = airline.airline_agent(recording, server.model, [], instruction)
    progress = []
    replay = app.sessions.replay(current=True, on_progress=lambda *counts: progress.append(counts))
    assert (replay.sessions, replay.identical, progress[-1]) == (40, 0, (40, 40))
    assert {each.cause for each in replay.divergences} == {
        "system prompt: 'explicit' is now 'implicit'"
    }
    assert all("implicit user confirmation" in each.diff for each in replay.divergences)
    assert (len(server.requests), today.running) == (requests, False)


def test_a_changed_word_is_found_in_a_long_repetitive_prompt(app):
    filler = "Keep to the rules of the house. " * 40
    scripted(app, ["ok"], instruction=f"{filler}Be polite. {filler}")[0].ask("go")
    today, _ = scripted(app, [], instruction=f"{filler}Be rude. {filler}")
    (divergence,) = app.sessions.replay(current=True).divergences
    assert (divergence.cause, today.running) == ("system prompt: 'polite.' is now 'rude.'", False)
