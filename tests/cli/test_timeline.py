import json
import os
import re

import pytest
from rich.cells import cell_len

from legate import ModelError, Reply, ToolContext, tool
from legate.cli.render.timeline import Timeline, print_timeline
from legate.testing import call
from tests.kit import add, run_python, scripted


@tool
def remember(word: str, context: ToolContext) -> str:
    """Keep a word."""
    context.state["word"] = word
    return word


def rows(text):
    """The lines of the turns, without what differs from run to run."""
    turns = text.partition("\nTurn 1 ")[2].partition("\n\nWhat a model")[0]
    lines = turns.splitlines()[1:]
    return [re.sub(r" +[\d.]+ m?s$", "", line) for line in lines]


def plan(*steps):
    return json.dumps({"steps": [{"tool": t, "arguments": a, "reason": r} for t, a, r in steps]})


def test_a_react_turn(cli, app):
    busy = ModelError("busy", retryable=True, retry_after=0)
    written = '<tool_call>{"name": "add", "arguments": {"a": 1, "b": 2}}</tool_call>'
    replies = [busy, call("remember", word="hi"), written, call("add", a=1, b=2), "It is 3."]
    agent, model = scripted(app, replies, tools=[add, remember], max_iterations=3)
    agent.ask("Go", session_id="s", user_id="mia", state={"n": 1})
    text = cli("session", "show", "s").out
    assert text.startswith("Session s · incomplete\nagent a · user mia · 1 turn\n")
    assert rows(text) == [
        "  1  state    n = 1",
        "  3  user     Go",
        f"  5  model    {model.name}",
        "  6  retry    busy",
        f"  7  model    {model.name}",
        '  9  call     remember(word="hi")' + "write".rjust(47),
        " 10  result   hi",
        '     state    word = "hi"',
        f" 11  model    {model.name}",
        " 13  note     recovered 1 call that the model wrote as text",
        " 14  call     add(a=1, b=2)",
        " 15  result   3",
        f" 16  model    {model.name}",
        " 18  call     add(a=1, b=2)",
        " 19  result   3",
        f" 21  model    {model.name}",
        " 23  answer   It is 3.",
        "              incomplete: the run reached max_iterations before it had finished",
    ]
    assert text.endswith("legate session request s 5\n")
    for seq in re.findall(r"(\d+)  model", text):
        cli("session", "request", "s", seq)


def test_plans_and_their_steps(cli, app):
    send = ("send", {"to": "bo"}, "")
    first = plan(("send", {"to": "bo"}, "Tell Bo"), ("fail", {}, ""))
    second = plan(send, ("add", {"a": "{{step1.x}}", "b": 1}, ""))
    replies = [plan(("nope", {}, "")), first, second]
    scripted(app, replies, strategy="plan", max_replans=1)[0].ask("Go")
    drawn = [row[5:] for row in rows(cli("session", "show", "last").out) if "model " not in row]
    assert drawn[1].startswith("rejected step 1: unknown tool 'nope'")
    assert drawn[2].startswith('         the reply: {"steps"')
    assert drawn[4:12] == [
        "plan     2 steps",
        '         1. send(to="bo")',
        "            Tell Bo",
        "         2. fail()",
        'step 1   send(to="bo")' + "write".rjust(53),
        "result   sent to bo",
        "step 2   fail()",
        "error    RuntimeError: it broke",
    ]
    assert drawn[15] == "step 1   send is not run again: an earlier plan made this call"
    assert drawn[16] == "step 2   add: {{step1.x}}: there is no 'x' in a plain value"
    assert drawn[17].startswith("failed   step 2 (add) failed")


def test_parallel_calls_and_their_results_bear_one_mark(cli, app):
    both = Reply(text="Trying both.", calls=(call("add", a=1, b=2), call("fail")))
    scripted(app, [both, "Done."])[0].ask("Go")
    assert {row[5:] for row in rows(cli("session", "show", "last").out)} >= {
        "says     Trying both.",
        "call     [1/2] add(a=1, b=2)",
        "call     [2/2] fail()",
        "result   [1/2] 3",
        "error    [2/2] RuntimeError: it broke",
    }


@pytest.mark.parametrize("width", [40, 60, 80, 120])
def test_long_text_fits_the_width_and_full_shows_it_all(app, capsys, width):
    os.environ["COLUMNS"] = str(width)
    long = "東京 é\tword " * 100 + "x" * 300 + " END"
    agent, _ = scripted(app, [call("remember", word=long), long], tools=[remember])
    agent.ask(long, session_id="s")
    for full in (False, True):
        print_timeline(app, "s", full=full)
        text = capsys.readouterr().out
        assert max(map(cell_len, text.partition("\n\nWhat a model")[0].splitlines())) == width
        assert text.count("END") == (5 if full else 0)
        assert ("--full" in text) is not full


def test_an_interrupted_run(cli, app):
    crash = """
        import os
        from legate import Agent
        from legate.testing import FunctionModel
        Agent("a", model=FunctionModel(lambda _: os._exit(9))).ask("Go", session_id="s")
    """
    run_python(crash, status=9)
    text = cli("session", "show", "s").out
    assert text.startswith("Session s · interrupted\n")
    assert rows(text)[1] == "  5  model    no reply"
    assert "its process died" in rows(text)[2]
    scripted(app, ["Back."])[0].ask("Again", session_id="s")
    assert rows(cli("session", "show", "s").out)[1:3] == [
        "  5  model    no reply",
        "  7  failed   the run was interrupted",
    ]


def test_an_event_with_no_drawing_of_its_own_still_shows(app, capsys):
    scripted(app, ["Hi."])[0].ask("Go")
    event = app.sessions.events("last")[0].model_copy(update={"type": "new.kind", "data": {"a": 1}})
    Timeline(app.sessions.get("last"), full=False).draw([event])
    assert capsys.readouterr().out.endswith('  1  event    new.kind {"a": 1}\n')
