"""Each event is worded once, and every interface shows that wording."""

from datetime import UTC, datetime

import pytest

from legate.application.views.descriptions import describe, describe_public
from legate.application.views.diff import align
from legate.application.views.steps import label_of
from legate.application.views.timeline import turns_of
from legate.cli.render.timeline import Timeline
from legate.cli.render.tree import by_branch
from legate.domain.events import TOPICS, SessionErased
from legate.domain.session import events as e
from legate.projections.records import Event
from legate.store.rows import Recorded
from tests.kit import scripted

SESSION_EVENTS = [kind for kind in TOPICS.values() if kind.__module__ == e.__name__]
NUMBERS = ["ordinal", "at", "agent_version", "behaviour", "epoch", "number", "budget", "upto"]
SAMPLES = {
    **dict.fromkeys([*NUMBERS, "active_ms", "duration_ms"], 1),
    **dict.fromkeys(["ancestors", "keys", "messages"], ()),
    "changes": [{"op": "set", "key": "n", "value": 1}],
    "decision": "approved",
    "hook": "before_tool",
    "kind": "approval",
    "message": {"role": "assistant"},
    "plan": {"steps": []},
    "reason": "cancelled",
    "reply": {},
    "status": "success",
}


def sample(kind, /, **given):
    required = [name for name, field in kind.model_fields.items() if field.is_required()]
    return kind(**{name: SAMPLES.get(name, "x") for name in required} | given)


def public(seq, event):
    return Event(
        session_id="s",
        seq=seq,
        type=event.topic,
        time=datetime.now(UTC),
        actor="mia",
        run_id=getattr(event, "run_id", None),
        path=list(getattr(event, "path", ())),
        data=event.model_dump(mode="json", exclude={"run_id", "path"}),
    )


def recorded(events, seconds=None):
    blank = Recorded(*[None] * len(Recorded._fields))
    return [
        blank._replace(seq=seq, event=event, time=10**6 * (seconds[seq - 1] if seconds else seq))
        for seq, event in enumerate(events, 1)
    ]


@pytest.mark.parametrize("kind", [*SESSION_EVENTS, SessionErased], ids=lambda kind: kind.topic)
def test_every_session_event_has_a_description(kind):
    described = describe(sample(kind), "mia")
    assert described.label != "event", f"add a case for {kind.topic} to views/descriptions.py"
    assert describe_public(public(1, sample(kind))) == described


def test_an_event_with_a_field_from_a_newer_server_is_shown_as_its_data():
    newer = public(1, sample(e.RunResumed)).model_copy(update={"data": {"epoch": 2, "new": 1}})
    assert describe_public(newer).summary == 'run.resumed {"epoch": 2, "new": 1}'


def run_of_two_children():
    """Two children that alternate in the log, as parallel ones do."""
    a, b = (0, 0, "a"), (1, 0, "b")
    return [
        sample(e.RunStarted, input="Go"),
        sample(e.ChildStarted, agent="a", path=(0,), ordinal=0),
        sample(e.ChildStarted, agent="b", path=(1,), ordinal=0),
        sample(e.ToolRequested, tool="one", arguments={}, path=a),
        sample(e.ToolRequested, tool="two", arguments={}, path=b),
        sample(e.ToolFinished, tool="two", result=2, path=b),
        sample(e.ToolFinished, tool="one", result=1, path=a),
        sample(e.RunFinished, answer="Done"),
    ]


def test_state_set_during_a_run_leaves_each_childs_rows_together(app, capsys):
    scripted(app, ["Hi."])[0].ask("Go")
    events = run_of_two_children()
    events.insert(4, sample(e.StateChanged))
    shown = by_branch([public(seq, event) for seq, event in enumerate(events, 1)])
    Timeline(app.sessions.get("last"), full=False).draw(shown)
    lines = capsys.readouterr().out.partition("Turn 1")[2].splitlines()[2:-1]
    assert [" ".join(line[5:].split()).removesuffix(" 0 ms") for line in lines] == [
        "┌ agent a",
        "│ call one()",
        "state n = 1 set by mia, for the next run",
        "├ agent a goes on",
        "│ result 1",
        "┌ agent b",
        "│ call two()",
        "│ result 2",
    ]


def test_a_diff_puts_state_set_during_a_run_after_that_run():
    during, after = run_of_two_children(), [*run_of_two_children(), sample(e.StateChanged)]
    during.insert(4, sample(e.StateChanged))
    assert all(pair.same for pair in align(recorded(during), recorded(after)))
    (extra,) = [p.a for p in align(recorded(during), recorded(after[:-1])) if not p.same]
    assert (extra.seq, extra.label, extra.text) == (5, "state", "n = 1")


def test_state_set_long_after_a_run_died_is_a_step_that_takes_no_time():
    events = [sample(e.RunStarted), sample(e.ModelRequested), sample(e.StateChanged)]
    (turn,) = turns_of(recorded(events, seconds=[1, 2, 9000]), lambda _: "mia", 0)
    assert turn.busy_ms == 1000
    assert [tuple(label_of(step)) for step in turn.steps] == [
        ("model", "model", "", "open"),
        ("state", "state", "n · set by mia, for the next run", ""),
    ]
