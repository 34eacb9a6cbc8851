"""Sessions as turns and steps, a stretch at a time."""

import json
import time

import pytest

from legate import Agent, tool
from legate.application.views import browser as browsing
from legate.application.views.browser import Browser
from legate.application.views.steps import facts_of, label_of, sections_of
from legate.testing import FunctionModel, call
from tests.kit import add, scripted


def browse(app, at=None):
    return Browser(app._ctx, app.sessions.get("last"), at)


def outline(app):
    browser = browse(app)
    steps = browser.ending_at(browser.at).turns[-1].steps
    labels = [(step.depth, label_of(step)) for step in steps]
    return ["  " * depth + label.title for depth, label in labels if label.kind != "minor"]


def seqs_in(stretch):
    steps = [step for turn in stretch.turns for step in (turn.run, *turn.steps) if step]
    return sorted(recorded.seq for step in steps for recorded in step.events)


def adder(name, app, calls=1, **options):
    def reply(request):
        done = [message.role for message in request.messages][::-1].index("user") // 2
        return call("add", a=done, b=1) if done < calls else "done"

    options |= {"tools": [add], "planning_strategy": "react", "max_iterations": 99}
    return Agent(name, model=FunctionModel(reply), app=app, **options)


def test_parallel_children_keep_their_own_steps_together(app):
    Agent("both", type="parallel", sub_agents=[adder("a", app), adder("b", app)], app=app).ask("Go")
    steps = ["  testing/function", "  add", "  testing/function"]
    assert outline(app) == ["a", *steps, "b", *steps]


def test_a_plans_step_is_one_with_its_call(app):
    steps = [
        {"tool": "add", "arguments": {"a": 1, "b": 2}, "reason": "It is asked for."},
        {"tool": "add", "arguments": {"a": "{{step1}}", "b": 2}},
    ]
    scripted(app, [json.dumps({"steps": steps}), "5"], strategy="plan")[0].ask("Add")
    assert outline(app)[1:4] == ["plan", "1. add", "2. add"]
    seq = app.sessions.tool_calls("last")[0].seq
    parts = dict(sections_of(browse(app).step_detail(seq).step))
    assert parts == {"Why": "It is asked for.", "Arguments": {"a": 1, "b": 2}, "Result": 3}


def test_the_wait_for_a_person_is_not_on_the_axis(app):
    @tool(approval=True)
    def pay() -> None:
        """Pay."""

    agent, _ = scripted(app, [call("pay"), "Paid."], tools=[pay])
    request = agent.ask("Pay").pending[0]
    time.sleep(0.05)
    app.pending.approve(request.id)
    times = {event.type: event.time for event in app.sessions.events("last")}
    busy = (
        times["run.suspended"]
        - times["run.started"]
        + (times["run.finished"] - times["run.resumed"])
    )
    closeup = browse(app).step_detail(app.sessions.tool_calls("last")[0].seq)
    assert closeup.turn.busy_ms == pytest.approx(busy.total_seconds() * 1000)
    assert "Approved by" in facts_of(closeup.step, closeup.turn)


@pytest.mark.parametrize("size", [3, 10, 25])
def test_stretches_cover_each_event_once_and_any_can_be_looked_at(app, monkeypatch, size):
    monkeypatch.setattr(browsing, "MAX_EVENTS", size)
    for calls in (0, 1, 8, 0, 2):
        adder("a", app, calls).ask("Go", session_id="s")
    browser, backwards, forwards = browse(app), [], []
    while len(backwards) < browser.at:
        backwards[:0] = seqs_in(browser.ending_at(browser.at - len(backwards)))
    while len(forwards) < browser.at:
        forwards += seqs_in(browser.starting_at(len(forwards) + 1))
    assert backwards == forwards == list(range(1, browser.at + 1))
    starts = [run.seq for run in app.sessions.runs("s")]
    for event in app.sessions.events("s"):
        stretch, closeup = browser.around(event.seq), browser.step_detail(event.seq)
        assert event.seq in seqs_in(stretch)
        assert len(seqs_in(stretch)) <= size
        assert all(label_of(step).title for turn in stretch.turns for step in turn.steps)
        assert closeup.turn.number == sum(seq <= event.seq for seq in starts)
        if event.type == "model.requested":
            assert closeup.request == app.sessions.request("s", event.seq)
