import getpass
from datetime import UTC, datetime, timedelta

import pytest

from legate import ConfigurationError, NotFoundError, StoreError
from legate.testing import call
from tests.kit import scripted, sql


@pytest.fixture(autouse=True)
def sessions(app):
    agent, _ = scripted(app, [call("send", to="Zoë"), "Told her.", "Hello.", ValueError("no")])
    agent.ask("Tell her about the café", session_id="one", user_id="ada")
    agent.ask('100% "quoted" OR NOT\0 (x*', session_id="other", user_id="bob")
    agent.ask("Fail", session_id="three", user_id="ada")


def ids(rows):
    return [row.id for row in rows]


def test_sessions_are_filtered_and_newest_first(app):
    later = datetime.now(UTC) + timedelta(days=1)
    assert ids(app.sessions.list()) == ["three", "other", "one"]
    assert ids(app.sessions.list(user_id="ada", status="success")) == ["one"]
    assert ids(app.sessions.list(tool="send", agent="a", until=later)) == ["one"]
    assert app.sessions.list(since=later) == app.sessions.list(app_name="shop") == []


@pytest.mark.parametrize("query", ["list", "events", "messages", "usage"])
def test_pages_join_up_to_the_whole(app, query):
    arguments = () if query == "list" else ("one",)
    read = getattr(app.sessions, query)
    pages = [read(*arguments, limit=1)]
    while pages[-1].next_cursor:
        pages.append(read(*arguments, limit=1, cursor=pages[-1].next_cursor))
    assert [row for page in pages for row in page] == read(*arguments)
    assert len(pages) == len(read(*arguments)) > 1
    with pytest.raises(ConfigurationError, match="unknown cursor"):
        read(*arguments, cursor="1; DROP")


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("CAFE tell", ["one"]),
        ("zoe", ["one"]),
        ('"quoted" OR NOT\0 (x*', ["other"]),
        ("café OR hello", []),
        ('"', []),
        ("text:\ud800", []),
    ],
    ids=ascii,
)
def test_search_takes_words_not_syntax(app, words, found):
    assert ids(app.sessions.list(q=words)) == found


def test_a_match_says_where_it_is(app):
    (row,) = app.sessions.list(q="told")
    assert row.snippet == "Told her."
    assert app.sessions.events("one")[row.seq - 1].type == "run.finished"


def test_runs_calls_and_messages(app):
    assert [(m.role, m.text) for m in app.sessions.messages("one")] == [
        ("user", "Tell her about the café"),
        ("assistant", ""),
        ("tool", "sent to Zoë"),
        ("assistant", "Told her."),
    ]
    (sent,) = app.sessions.tool_calls("one")
    assert (sent.tool, sent.arguments, sent.status) == ("send", {"to": "Zoë"}, "success")
    (run,) = app.sessions.runs("three")
    assert (run.status, run.error) == ("error", "testing/scripted failed: ValueError: no")


def test_the_audit_log_says_who_did_what(app):
    rows = app.audit.log(name="one")[::-1]
    assert {row.actor for row in rows} == {getpass.getuser()}
    assert [(row.action, row.detail) for row in rows] == [
        ("session.started", "for user ada"),
        ("run.started", "a, version 1"),
        ("tool.requested", "send (write)"),
        ("run.finished", "success"),
    ]


def test_an_id_may_be_a_unique_prefix_or_last(app):
    assert [app.sessions.get(each).id for each in ("on", "last")] == ["one", "three"]
    for reference, message in [("o", "such as one, other"), ("%", "unknown"), ("", "unknown")]:
        with pytest.raises(NotFoundError, match=message):
            app.sessions.get(reference)


def test_only_a_model_request_has_a_request(app):
    with pytest.raises(NotFoundError, match=r"event 1 is session\.started"):
        app.sessions.request("one", 1)
    with pytest.raises(NotFoundError, match="no event 99: the session has 11"):
        app.sessions.request("one", 99)


def test_dropped_read_models_are_rebuilt(app, home):
    before = app.sessions.messages("one")
    sql(home, "DROP TABLE messages")
    with pytest.raises(StoreError, match="legate projections rebuild"):
        app.sessions.messages("one")
    app._ctx.projector.rebuild()
    assert app.sessions.messages("one") == before
    assert app._ctx.projector.status().lag == 0
