"""The read models of agents, credentials and runs' statuses."""

import os

import pytest

from legate import Legate
from legate.projections import tables
from tests.kit import assert_sound, scripted, sql

ADDED_BY_0003 = [
    table.name
    for table in tables.READ_MODELS
    if table.name not in ("sessions", "runs", "messages", "tool_calls", "usage", "pending", "audit")
]


def fill(app):
    app.agents.save("kept", instruction="One.")
    app.agents.save("kept", instruction="Two\0.")
    app.agents.stop("kept")
    app.agents.save("gone")
    app.agents.delete("gone")
    app.auth.create_credential("crm", "api_key", api_key="first-secret-value")
    app.auth.rotate_credential("crm", api_key="second-secret-value")
    app.auth.create_credential("old", "api_key", api_key="third-secret-value")
    app.auth.create_scheme("header", "api_key")
    app.auth.create_mapping("https://crm.example/*", "crm", "header")
    app.auth.create_mapping("https://old.example/*", "old")
    app.auth.delete_credential("old", with_mappings=True)
    scripted(app, ["a private answer"])[0].ask("a private question", session_id="s")
    app.sessions.list()


def go_back_to_0002(home):
    if os.environ.get("LEGATE_DATABASE_URL"):
        sql(home, "DROP FUNCTION legate_forget CASCADE")
    else:
        sql(home, "DROP TRIGGER streams_attachments")
    sql(home, "DROP TABLE attachments")
    for name in ADDED_BY_0003:
        sql(home, f"DROP TABLE {name}")
    for name in ("decision", "deferred", "is_live", "details"):
        sql(home, f'ALTER TABLE pending DROP COLUMN "{name}"')
    sql(home, "ALTER TABLE projection_checkpoint RENAME COLUMN projected TO position")
    sql(home, "UPDATE legate_version SET version_num = '0002'")


def dump(home):
    return {name: sql(home, f"SELECT * FROM {name} ORDER BY position") for name in ADDED_BY_0003}


def test_they_follow_the_log_and_hold_no_secret(app, home):
    fill(app)
    agents = sql(home, "SELECT name, stopped, deleted FROM agents ORDER BY name")
    assert agents == [("a", False, False), ("gone", False, True), ("kept", True, False)]
    assert sql(home, "SELECT name, type FROM credentials") == [("crm", "api_key")]
    assert sql(home, "SELECT name, type FROM auth_schemes") == [("header", "api_key")]
    assert sql(home, "SELECT credential, scheme FROM url_mappings") == [("crm", "header")]
    assert sql(home, "SELECT status, input FROM run_statuses") == [
        ("success", "a private question")
    ]
    assert "secret-value" not in str(dump(home))
    assert_sound(app)


def test_erasure_leaves_nothing_of_a_session(app, home):
    fill(app)
    assert "a private answer" in str(dump(home))
    app.sessions.delete("s")
    assert "private" not in str(dump(home))


@pytest.mark.parametrize("lost", [None, "messages"])
def test_an_upgrade_fills_them_from_the_log(home, lost):
    with Legate() as app:
        fill(app)
    before = dump(home)
    go_back_to_0002(home)
    if lost:
        sql(home, f"DROP TABLE {lost}")
        with Legate() as app:
            app._ctx.projector.rebuild()
    with Legate() as app:
        assert [row.id for row in app.sessions.list(q="private")] == ["s"]
        assert dump(home) == before
        assert_sound(app)
