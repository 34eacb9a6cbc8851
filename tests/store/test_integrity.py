import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from legate import IntegrityError
from legate.store.rows import Row, _link, tombstone
from legate.testing import call
from tests.kit import scripted, sql

ROW = "originator_id = ? AND originator_version = ?"


@pytest.fixture
def stream(app):
    """The id of the stream of session `s`, which has 11 events. Session `t` is beside it."""
    for session_id in ("s", "t"):
        agent, _ = scripted(app, [call("send", to="walrus"), "done"])
        agent.ask("tell the walrus", session_id=session_id, user_id="ada@example.com")
    return app._ctx.log.find("session", "s").stream_id


def places(app):
    verification = app.audit.verify()
    assert verification.ok == (not verification.problems)
    return [(problem.name, problem.seq) for problem in verification.problems]


def state_of(home, stream, seq):
    return sql(home, f"SELECT state FROM stored_events WHERE {ROW}", stream, seq)[0][0]


def put(home, stream, seq, column, value):
    sql(home, f"UPDATE stored_events SET {column} = ? WHERE {ROW}", value, stream, seq)


@pytest.mark.sqlite
def test_the_table_refuses_changes(app, home, stream):
    with closing(sqlite3.connect(home / "legate.db")) as connection:
        for change in ("UPDATE stored_events SET topic = 'x'", "DELETE FROM stored_events"):
            with pytest.raises(sqlite3.IntegrityError, match="append-only"):
                connection.execute(change)
    verification = app.audit.verify()
    assert (verification.ok, verification.streams, verification.events) == (True, 4, 24)


def test_no_row_holds_text_or_names_in_the_clear(home, stream):
    rows = repr(sql(home, "SELECT * FROM stored_events"))
    assert "walrus" not in rows
    assert "ada@" not in rows


@settings(max_examples=150)
@given(seq=st.integers(1, 11), offset=st.integers(0, 400), bit=st.integers(0, 7))
def test_any_flipped_bit_is_found_at_its_event(app, home, stream, seq, offset, bit):
    state = state_of(home, stream, seq)
    changed = bytearray(state)
    changed[offset % len(state)] ^= 1 << bit
    put(home, stream, seq, "state", bytes(changed))
    found = places(app)
    put(home, stream, seq, "state", state)
    assert found == [("s", seq)]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("topic", "tool.finished"),
        ("topic", None),
        ("state", b""),
        ("state", "text"),
        ("state", None),
        ("state", "not UTF-8"),
        ("originator_version", 99),
        ("originator_version", "five"),
        ("originator_id", "elsewhere"),
        ("rowid", 1000),
    ],
)
@pytest.mark.sqlite
def test_a_changed_column_is_found(app, home, stream, column, value):
    put(home, stream, 5, column, value)
    sql(home, "UPDATE stored_events SET state = CAST(x'ff00' AS TEXT) WHERE state = 'not UTF-8'")
    assert ("s", 5) in places(app)


@pytest.mark.parametrize("seq", [1, 5, 10])
def test_a_removed_row_is_found(app, home, stream, seq):
    sql(home, f"DELETE FROM stored_events WHERE {ROW}", stream, seq)
    assert places(app) == [("s", seq)]


def test_a_cut_tail_is_found_once_the_read_models_have_seen_it(app, home, stream):
    app.sessions.list()
    sql(home, f"DELETE FROM stored_events WHERE {ROW}", stream, 11)
    assert places(app) == [("s", 11)]


def test_a_removed_stream_is_found(app, home, stream):
    sql(home, "DELETE FROM stored_events WHERE originator_id = ?", stream)
    assert places(app) == [("s", 1)]


def test_swapped_rows_are_found(app, home, stream):
    first, second = state_of(home, stream, 5), state_of(home, stream, 9)
    put(home, stream, 5, "state", second)
    put(home, stream, 9, "state", first)
    assert places(app) == [("s", 5), ("s", 9)]


def test_swapped_versions_are_found(app, home, stream):
    for old, new in ((5, -1), (6, 5), (-1, 6)):
        put(home, stream, old, "originator_version", new)
    assert places(app)[0] == ("s", 5)


def test_rehashing_does_not_hide_a_changed_time_from_the_key(app, home, stream):
    log = app._ctx.log
    previous, last = (Row.split(row) for row in log.recorder.select_events(stream, gt=9, limit=2))
    forged = Row(stream, 11, last.topic, last.header[:5] + bytes(8) + last.header[13:], *[b""] * 4)
    link = _link(previous.hash, forged.place(), last.commitment)
    put(home, stream, 11, "state", forged.header + link + last.commitment + last.nonce + last.body)
    assert places(app) == [("s", 11)]


def test_a_missing_key_and_a_changed_name_are_found(app, home, stream):
    sql(home, "UPDATE streams SET name = 'other' WHERE name = 't'")
    assert places(app) == [("other", 1)]
    sql(home, "DELETE FROM streams WHERE name = 's'")
    assert (stream, 1) in places(app)


def test_a_damaged_session_refuses_to_be_read_and_hides_no_other(app, home, stream):
    put(home, stream, 5, "topic", "run.started")
    with pytest.raises(IntegrityError, match="session 's', event 5: its seal does not open"):
        app.sessions.replay("s")
    assert app.sessions.get("t").status == "success"
    assert [(row.name, row.seq) for row in app.audit.log(action="event.unreadable")] == [("s", 5)]


@pytest.mark.parametrize("kind", ["agent", "actor"])
@pytest.mark.sqlite
def test_a_tombstone_hides_no_stream_that_is_never_erased(app, home, stream, kind):
    log = app._ctx.log
    (name,) = log.names(kind)
    row = tombstone("session", Row.split(log.recorder.last_row(name.stream_id)), 1, "00" * 16)
    sql(home, "INSERT INTO stored_events VALUES (?, ?, ?, ?)", *vars(row).values())
    sql(home, "DELETE FROM streams WHERE stream_id = ?", name.stream_id)
    assert any("never erased" in problem.reason for problem in app.audit.verify().problems)
