"""A parallel step inside a loop inside a sequence, whose innermost children write."""

import asyncio
import itertools
import random
from collections import Counter
from pathlib import Path

import pytest

from legate import Agent, Legate, NotFoundError, ToolContext, tool
from legate.testing import call
from tests.crashes.victims import died, instant, note, notes, start
from tests.kit import assert_sound
from tests.runtime.teams.kit import results_in, says

WRITES = ["left 0", "left 1", "right 0", "right 1"]
_chance = random.Random(4)


@tool(approval=lambda what: what == "ask right 1")
def write(what: str, context: ToolContext) -> str:
    """Do what must not happen twice."""
    what = what.removeprefix("ask ")
    instant(f"entering {what}")
    note("effects", context.user_id, what)
    context.state.append("user:written", what)
    instant(f"leaving {what}")
    return what


@tool(effect="read")
def tally(context: ToolContext) -> None:
    """Count the round."""
    context.state.add("round")


def pipeline(app, approval=False, linked=False, longest_delay=0):
    def delay():
        return _chance.random() * longest_delay

    def writing(request):
        what = request.system or request.messages[-1].text
        return (results_in(request) or [call("write", what=what)])[-1]

    def delegating(request):
        task = call("delegate_task", target_agent_name="scribe", task=request.system)
        return (results_in(request) or [task])[-1]

    def side(name):
        options = {"instruction": "ask " * approval + name + " {{ round }}", "output_key": name}
        if linked and name == "right":
            scribe = says("scribe", writing, tools=[write])
            return says(
                name, delegating, tools=["delegate_task"], can_delegate_to=[scribe], **options
            )
        return says(name, writing, delay, tools=[write], **options)

    both = Agent("both", type="parallel", sub_agents=[side("left"), side("right")])
    counter = Agent("counter", type="tool", tools=[tally])
    rounds = Agent("rounds", type="loop", sub_agents=[both, counter], loop_condition="round == 2")
    last = says(
        "last", lambda request: request.system, delay, instruction="{{ left }}, {{ right }}"
    )
    return Agent(
        "pipeline",
        type="sequential",
        sub_agents=[says("first", delay=delay), rounds, last],
        app=app,
    )


def written(user):
    return sorted(what for who, what in notes("effects") if who == user)


def finish(app, agent, name):
    """From wherever it is, as an operator who looks before deciding."""
    try:
        result = agent.resume(name)
    except NotFoundError:
        result = agent.ask("go", session_id=name, user_id=name, state={"round": 0})
    while result.pending:
        request = result.pending[0]
        what = request.arguments["what"].removeprefix("ask ")
        if request.kind == "approval":
            result = app.pending.approve(request.id)
        elif what in written(name):
            result = app.pending.resolve(request.id, result=what)
        else:
            result = app.pending.retry(request.id)
    assert result.answer == "left 1, right 1", result


def work(name, linked):
    with Legate() as app:
        finish(app, pipeline(app, approval=True, linked=linked), name)


@pytest.mark.slow
async def test_200_runs_with_random_delays_replay_identically(app):
    agent, users = pipeline(app, longest_delay=0.02), [f"u{n}" for n in range(200)]
    for some in (users[n : n + 10] for n in range(0, 200, 10)):
        asks = (agent.ask_async("go", session_id=u, user_id=u, state={"round": 0}) for u in some)
        assert {result.answer for result in await asyncio.gather(*asks)} == {"left 1, right 1"}
    orders = {tuple(app.sessions.state(user)["user:written"]) for user in users}
    assert (len(orders), {tuple(sorted(order)) for order in orders}) == (4, {tuple(WRITES)})
    replay = app.sessions.replay()
    assert (replay.identical, replay.divergences) == (200, [])


@pytest.mark.slow
@pytest.mark.parametrize("linked", [False, True])
def test_a_kill_at_any_instant_repeats_no_finished_effect(app, linked):
    agent = pipeline(app, approval=True, linked=linked)
    finish(app, agent, "undisturbed")
    inside = [f"{edge} {what}" for what in WRITES for edge in ("entering", "leaving")]
    # A commit has two instants, so every third one meets each kind at many commits.
    for number, fuse in enumerate(itertools.chain(inside, itertools.count(1, 3))):
        name = f"s{number:03}"
        if not died(start(work, name, linked, fuse=fuse)):
            break
        finish(app, agent, name)
        assert written(name) == WRITES
        state = app.sessions.state(name)
        assert (state["round"], max(Counter(state["user:written"]).values())) == (2, 1)
    assert {label for (label,) in notes("deaths")} == {*inside, "before a commit", "after a commit"}
    assert_sound(app)


def test_a_wait_for_approval_repeats_no_finished_effect(app):
    agent = pipeline(app, approval=True)
    result = agent.ask("go", session_id="s", user_id="s", state={"round": 0})
    assert (result.status, written("s")) == ("suspended", WRITES[:3])
    assert not died(start(work, "s", False))
    assert written("s") == WRITES
    assert len(app.sessions.usage("s")) == 10
    assert_sound(app)


@pytest.mark.slow
def test_a_fork_at_any_event_repeats_no_finished_effect(app):
    agent = pipeline(app)
    finish(app, agent, "s")
    events = app.sessions.events("s")
    for at in range(3, len(events) + 1):
        result = app.sessions.fork("s", at)
        while result.pending:
            request = result.pending[0]
            what = request.arguments["what"]
            if request.kind == "approval":
                result = app.pending.approve(request.id)
            else:
                result = app.pending.resolve(request.id, result=what)
        assert result.answer == "left 1, right 1"
        begun = [e.data["arguments"].get("what") for e in events[:at] if e.type == "tool.requested"]
        anew = [what for _, what in notes("effects")[4:]]
        assert sorted(anew) == [what for what in WRITES if what not in begun]
        replies = sum(event.type == "model.responded" for event in events[:at])
        assert len(app.sessions.usage(result.session_id)) == 10 - replies
        Path("effects").write_text("".join(Path("effects").read_text().splitlines(True)[:4]))
    assert_sound(app)
