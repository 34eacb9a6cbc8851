import os
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from legate import Agent, StoreError
from legate.testing import FunctionModel
from tests.api.serving import eventually
from tests.kit import assert_sound, read_every_file, sql

pytestmark = pytest.mark.postgres

parrot = FunctionModel(lambda request: request.messages[-1].text)


def tables_and_indexes(cluster):
    """The bytes of all of the store's, and of the planner's statistics."""
    name = os.environ["LEGATE_DATABASE_URL"].rpartition("/")[2]
    ((oid,),) = cluster.administer(f"SELECT oid FROM pg_database WHERE datname = '{name}'")
    return read_every_file(cluster.folder / "data" / "base" / str(oid))


def talk(app, cluster, users):
    agent = Agent("a", model=parrot, app=app)
    for number in range(30):
        for user in users:
            text = f"{user}word{number} " * (number * 20 + 1)
            agent.ask(text, session_id=f"{user}-{number}", user_id=f"{user}@example.com")
    app.sessions.list()
    name = os.environ["LEGATE_DATABASE_URL"].rpartition("/")[2]
    cluster.administer("ANALYZE", name)
    cluster.administer("CHECKPOINT")
    assert b"zebra@example.com" in tables_and_indexes(cluster)
    return agent


@pytest.mark.parametrize("users", [["zebra", "staying"], ["zebra"]])
def test_no_file_of_a_table_or_an_index_holds_what_was_erased(store, app, users):
    talk(app, store, users)
    app.sessions.delete(user_id="zebra@example.com")
    assert b"zebra" not in tables_and_indexes(store)
    store.administer("CHECKPOINT")
    left = tables_and_indexes(store)
    assert (b"zebra" in left, b"staying" in left) == (False, "staying" in users)
    assert app.audit.verify().problems == []
    words = "SELECT indisvalid FROM pg_index WHERE indexrelid = 'message_search_words'::regclass"
    assert sql(None, words) == [(True,)]


def test_an_erasure_waits_for_an_older_reader_and_others_write_meanwhile(store, app):
    agent = talk(app, store, ["zebra"])
    with psycopg.connect(os.environ["LEGATE_DATABASE_URL"]) as reader, ThreadPoolExecutor(1) as one:
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        reader.execute("SELECT count(*) FROM stored_events")
        erasure = one.submit(app.sessions.delete, user_id="zebra@example.com")
        assert eventually(lambda: not app.sessions.list())
        assert all(agent.ask("Hi.").success for _ in range(20))
        assert not erasure.done()
        reader.commit()
        erasure.result()
    store.administer("CHECKPOINT")
    assert b"zebra" not in tables_and_indexes(store)
    assert_sound(app)


def test_an_erasure_that_may_not_rewrite_the_statistics_says_so(store, app):
    talk(app, store, ["zebra"])
    name = os.environ["LEGATE_DATABASE_URL"].rpartition("/")[2]
    store.administer(f"ALTER DATABASE {name} OWNER TO admin")
    with pytest.raises(StoreError, match="only by the owner of the database"):
        app.sessions.delete(user_id="zebra@example.com")
