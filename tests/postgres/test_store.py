"""What only a store on PostgreSQL has. The other tests run on it with `--postgres`."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from eventsourcing.persistence import StoredEvent

from legate import Legate, LegateError
from legate.application.repositories.deliveries import note_delivery
from legate.store.recorder import Append, Conflict
from legate.testing import call
from tests.kit import assert_sound, scripted, sent
from tests.postgres.cluster import MASTER_KEY, PASSWORD

pytestmark = pytest.mark.postgres


def rows(app):
    return list(app._ctx.log.notifications(0, 10**6))


def test_a_store_moves_there_and_back_with_every_hash_and_a_waiting_run(home, own_cluster, cli):
    os.environ.pop("LEGATE_DATABASE_URL", None)
    os.environ.pop("LEGATE_MASTER_KEY", None)
    with Legate() as app:
        agent, _ = scripted(app, ["Bye", call("send", to="ann"), "Sent."], safety="approve_writes")
        agent.ask("Forget me", session_id="erased")
        app.sessions.delete("erased")
        request = agent.ask("Send", session_id="s").pending[0]
        note_delivery(app._ctx, "a", "id", "refused", "no signature")
        checkpoint, before = app.audit.checkpoint().encode(), rows(app)
    url = own_cluster.new_database()
    outcome = cli("db", "copy", url)
    assert f"{len(before)} events are copied" in outcome.out
    assert "master.key holds" in outcome.err
    assert PASSWORD not in outcome.out + outcome.err
    assert "has events already" in cli("db", "copy", url, status=1).err

    os.environ.update(LEGATE_DATABASE_URL=url, LEGATE_MASTER_KEY=(home / "master.key").read_text())
    with Legate() as app:
        assert rows(app) == before
        assert app.audit.verify(checkpoint=checkpoint).ok
        app.pending.approve(request.id, resume=False)
        assert scripted(app, ["Sent."], safety="approve_writes")[0].resume("s").answer == "Sent."
        assert sent() == ["ann"]
        cli("db", "backup", "back.db")
        with Legate(f"sqlite:///{Path('back.db').absolute()}") as back:
            assert rows(back)[:-2] == rows(app)  # Opening a backup records that it was one.
            assert [each.reason for each in back.webhooks.log()] == ["no signature"]
            assert_sound(back)


def test_what_stops_a_start_is_named_without_the_password(store, refused):
    good = os.environ["LEGATE_DATABASE_URL"]
    Legate().sessions.list()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = good.replace(str(store.port), str(unused.getsockname()[1]))
        for changed, cause in [
            ({"LEGATE_DATABASE_URL": closed}, "Connection refused"),
            (
                {"LEGATE_DATABASE_URL": good.replace(PASSWORD, f"{PASSWORD}x")},
                "authentication failed",
            ),
            ({"LEGATE_DATABASE_URL": f"{good}x"}, "does not exist"),
            ({"LEGATE_DATABASE_URL": f"{good}?sslmod=1"}, "sslmod"),
            ({"LEGATE_DATABASE_URL": good.replace(PASSWORD, f"a@{PASSWORD}")}, "write @ as %40"),
            ({"LEGATE_DATABASE_URL": good.replace(PASSWORD, f"a/{PASSWORD}")}, "/ as %2F"),
            ({"LEGATE_DATABASE_URL": good.replace(PASSWORD, f"{PASSWORD}%")}, "% as %25"),
            (
                {"LEGATE_DATABASE_URL": store.new_database("ENCODING LATIN1 TEMPLATE template0")},
                "UTF8",
            ),
            ({"LEGATE_DATABASE_URL": good.replace(PASSWORD, f"{PASSWORD}%cd")}, "% as %25"),
            ({"LEGATE_DATABASE_URL": good.replace(PASSWORD, f"{PASSWORD}%00")}, "% as %25"),
            ({"LEGATE_DATABASE_URL": f"{good}&password={PASSWORD}"}, "is not postgresql://"),
            ({"LEGATE_MASTER_KEY": "another"}, "is not the key of the store postgresql://legate@"),
            ({"LEGATE_MASTER_KEY": ""}, "needs LEGATE_MASTER_KEY"),
        ]:
            os.environ.update(
                {"LEGATE_DATABASE_URL": good, "LEGATE_MASTER_KEY": MASTER_KEY} | changed
            )
            for command in (["worker"], ["web", "start", "--port", "0"]):
                message = refused(*command)
                assert cause in message
                assert PASSWORD not in message


def test_programs_that_open_a_new_store_together_make_it_once(own_cluster):
    url = own_cluster.new_database()

    def public_key(_):
        with Legate(url, master_key=MASTER_KEY) as app:
            return app.audit.public_key()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(public_key, range(4)))) == 1


def test_text_that_postgresql_refuses_is_kept_and_found(store, app):
    text = "a\0b \uffff0 Crème " + " ".join(f"w{n}" for n in range(200_000)) + " " + "x" * 9000
    tool = os.urandom(5000).hex()
    scripted(app, [call(tool, a="\0"), text])[0].ask(text, session_id="s")
    assert app.sessions.messages("s")[0].text == app.sessions.messages("s")[-1].text == text
    assert app.sessions.tool_calls("s")[0].arguments == {"a": "\0"}
    for filters in ({"q": "CREME w199999"}, {"q": "w7-w8"}, {"q": "x" * 900}, {"tool": tool}):
        assert [row.id for row in app.sessions.list(**filters)] == ["s"]
    assert app.sessions.list(q="w8-w7") == app.sessions.list(user_id="\0") == []
    assert_sound(app)


def test_the_table_refuses_changes(store, app):
    app.audit.public_key()
    with closing(psycopg.connect(os.environ["LEGATE_DATABASE_URL"], autocommit=True)) as connection:
        for change in (
            "UPDATE stored_events SET topic = ''",
            "DELETE FROM stored_events",
            "TRUNCATE stored_events",
        ):
            with pytest.raises(psycopg.Error, match="append-only"):
                connection.execute(change)


def test_a_commit_that_is_sent_twice_is_no_conflict_but_another_is(store, app):
    recorder = app._ctx.log.recorder
    for _ in range(2):
        recorder.commit([Append([StoredEvent("a", 1, "topic", b"ours")], sync=True)])
    with pytest.raises(Conflict):
        recorder.commit([Append([StoredEvent("a", 1, "topic", b"theirs")], sync=True)])
    recorder.commit([Append([StoredEvent("a", 2, "topic", b"")], sync=True)])
    assert [row.id for row in rows(app)] == [1, 2]


def test_a_long_outage_fails_quickly_and_then_passes(store, app, monkeypatch):
    monkeypatch.setattr("legate.store.postgres.server._PATIENCE_S", 0.3)
    agent, _ = scripted(app, ["One", "Two"])
    agent.ask("Hi", session_id="s")
    store.stop()
    try:
        for attempt in (app.sessions.list, lambda: agent.ask("Hi", session_id="s")):
            with pytest.raises(LegateError, match="cannot be reached"):
                attempt()
    finally:
        store.start()
    assert agent.ask("Hi", session_id="s").answer == "Two"
    assert_sound(app)


def test_the_key_is_rotated(store, app, cli, refused):
    scripted(app, ["Hello"])[0].ask("Hi")
    os.environ["LEGATE_NEW_MASTER_KEY"] = new = "another key that is long enough"
    cli("db", "rotate-key", "--force")
    assert "is not the key" in refused("session", "list")
    with pytest.raises(LegateError, match="rotated"):
        scripted(app, ["Hello"])[0].ask("Hi")
    with Legate(master_key=new) as reopened:
        assert_sound(reopened)
