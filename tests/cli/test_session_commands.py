import re

import pytest

from legate.runtime import prompter
from legate.runtime.context import frames
from legate.testing import call
from tests.kit import scripted, sql


@pytest.fixture(autouse=True)
def sessions(app):
    replies = [call("add", a=1, b=2), "It is 3.", "Noted.", "Hello."]
    agent, _ = scripted(app, replies, instruction="Be brief.")
    agent.ask("What is 1 + 2?", session_id="sums", user_id="mia", state={"n": 1})
    agent.ask("Remember the zebra", session_id="sums", state={"n": 2})
    agent.ask("Hi", session_id="greeting")


def ids(outcome):
    return [row["id"] for row in outcome.json]


def test_list_filters(cli):
    assert ids(cli("session", "list", "--json")) == ["greeting", "sums"]
    assert ids(cli("session", "list", "legate", "mia", "--json")) == ["sums"]
    for other in (["elsewhere"], ["--agent", "b"], ["--status", "error"]):
        assert ids(cli("session", "list", *other, "--json")) == []


def test_a_long_list_is_cut_for_people_and_whole_for_programs(cli, monkeypatch):
    monkeypatch.setattr("legate.cli.render.lists._SCREENFUL", 1)
    cut, whole = cli("session", "list"), cli("session", "list", "--json")
    assert (len(cut.out.splitlines()), len(whole.json)) == (2, 2)
    assert "raise --limit" in cut.err
    assert whole.err == ""


def test_show_and_events_as_json(cli):
    events, shown = cli("session", "events", "su", "--json"), cli("session", "show", "su", "--json")
    assert set(events.json[0]) >= {"seq", "type", "time", "actor", "run_id", "path", "data"}
    assert (shown.json["id"], shown.json["timeline"]) == ("sums", events.json)
    assert cli("session", "events", "su", "--limit", 2, "--json").json == events.json[:2]


def test_request(cli, refused, app):
    seq = [e.seq for e in app.sessions.events("sums") if e.type == "model.requested"][1]
    text = cli("session", "request", "sums", seq).out
    assert "system\n  Be brief.\n" in text
    assert "assistant\n  add(a=1, b=2)\n\nresult of add\n  3\n\nmade of about " in text
    messages = cli("session", "request", "sums", seq, "--json").json["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "tool"]
    assert "not model.requested" in refused("session", "request", "sums", 1)


def test_state(cli, refused):
    assert cli("session", "state", "sums").json == {"n": 2}
    assert cli("session", "state", "sums", "--at", 3, "--json").json == {"n": 1}
    assert "no event 99" in refused("session", "state", "sums", "--at", 99)
    assert cli("session", "state", "sums", "--set", "m=[1]").json == {"n": 2, "m": [1]}
    assert re.search(r"state    m = \[1\] +set by ", cli("session", "show", "sums").out)


def test_search(cli):
    assert ids(cli("session", "search", "zebra", "remember", "--json")) == ["sums"]
    assert "Remember the zebra" in cli("session", "search", "zebra").out
    assert cli("session", "search", "lion").err == "Nothing matches.\n"


def test_a_match_is_shown_near_the_start_of_its_line(cli, app):
    scripted(app, ["Yes."])[0].ask("extraordinarily " * 8 + "tall Giraffe")
    assert cli("session", "search", "giraffe").out.endswith("  …xtraordinarily tall Giraffe\n")


def test_replay(cli, monkeypatch):
    assert cli("session", "replay", "last").out == "Replayed 1 session: 1 identical.\n"
    everything = cli("session", "replay", "--all", "--json").json
    counts = {"ok": True, "sessions": 2, "identical": 2}
    assert everything == counts | {"divergences": [], "unchecked": []}
    monkeypatch.setattr(
        prompter, "frame_for", lambda made_of, *_: frames.plain_frame(made_of, None)
    )
    text = cli("session", "replay", "sums", status=1).out
    assert text.startswith("1 session · tool add: removed\n  Session sums diverges at event 5:\n")
    assert text.endswith("0 identical, 1 diverged.\n")


def test_audit_log(cli):
    rows = cli("audit", "log", "--name", "sums", "--action", "run.started", "--json").json
    assert [(row["name"], row["action"]) for row in rows] == [("sums", "run.started")] * 2
    assert "agent.defined" in cli("audit", "log").out


@pytest.mark.parametrize(
    "statements",
    [
        ["UPDATE stored_events SET state = CAST(state || x'00' AS BLOB) WHERE {it}"],
        ["DELETE FROM stored_events WHERE {it}"],
        [
            "UPDATE stored_events SET originator_version = 99 WHERE {it}",
            "UPDATE stored_events SET originator_version = 7 WHERE topic = 'tool.finished'",
            "UPDATE stored_events SET originator_version = 8 WHERE {it}",
        ],
    ],
    ids=["changed", "removed", "swapped"],
)
def test_verify_names_the_place(cli, home, statements):
    assert cli("audit", "verify").out.startswith("The log is intact")
    for statement in statements:
        sql(home, statement.format(it="topic = 'tool.requested'"))
    assert "session sums, event 7: " in cli("audit", "verify", status=1).out
    assert cli("audit", "verify", "--json", status=1).json["ok"] is False


def test_projections(cli):
    assert cli("projections", "status", "--json").json["lag"] > 0
    rebuilt = cli("projections", "rebuild", "--json").json
    assert (rebuilt["lag"], rebuilt["rows"]["sessions"]) == (0, 2)
    assert "up to date" in cli("projections", "status").out


def test_a_key_is_unset_and_a_user_is_found_in_any_application(cli):
    assert cli("session", "state", "sums", "--set", "m=3", "--unset", "n").json == {"m": 3}
    assert ids(cli("session", "list", "--user", "mia", "--json")) == ["sums"]
