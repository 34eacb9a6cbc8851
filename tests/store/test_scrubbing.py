"""After an erasure no file holds the content, and other writers go on meanwhile."""

import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from legate import Agent, Legate, StoreError
from legate.projections import fts_merge
from legate.store.sqlite import scrubbing
from legate.testing import FunctionModel
from tests.api.serving import eventually
from tests.kit import assert_sound, read_every_file, sql

pytestmark = pytest.mark.sqlite

parrot = FunctionModel(lambda request: request.messages[-1].text)


def word(number):
    """It starts like no other, since the index leaves out what a word shares with the last."""
    return f"{chr(0x4E00 + number)}mark{number}z"


def talk(agent, chance, number):
    others = [f"{chance.getrandbits(32):x}" for _ in range(chance.choice([1, 30, 600]))]
    own = {"session_id": word(number), "user_id": word(number)}
    agent.ask(" ".join([word(number), *others]), **own)


def traces(home, numbers):
    left = read_every_file(home)
    return [number for number in numbers if f"mark{number}z".encode() in left]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_no_order_of_turns_and_erasures_leaves_a_trace(app, home, seed, monkeypatch):
    monkeypatch.setattr(fts_merge, "_PAGES_A_STEP", 2)
    chance, agent, living = random.Random(seed), Agent("a", model=parrot, app=app), set()
    for round in range(6):
        for _ in range(chance.choice([3, 60])):
            living.add(number := 100 * round + chance.randrange(40))
            talk(agent, chance, number)
            if chance.random() < 0.3:
                app.sessions.list(q="anything")
        gone = chance.sample(sorted(living), chance.choice([1, min(len(living), 8)]))
        for number in gone:
            app.sessions.delete(word(number))
            assert traces(home, [number]) == []
        living -= set(gone)
        assert traces(home, sorted(living)) == sorted(living)
    assert sql(home, "PRAGMA integrity_check") == [("ok",)]
    assert app.audit.verify().problems == []


def test_an_index_that_has_shrunk_keeps_no_word(app, home):
    chance, agent = random.Random(0), Agent("a", model=parrot, app=app)
    for user in ("one", "other"):
        agent.ask(" ".join(f"{chance.getrandbits(32):x}" for _ in range(3000)), user_id=user)
        app.sessions.list()
    for user in ("no one", "one", "other"):
        app.sessions.delete(user_id=user)
    for number in range(3):
        agent.ask(word(number), user_id="small")
        app.sessions.list()
        app.sessions.delete(user_id="small")
        assert traces(home, [number]) == []


@pytest.mark.parametrize("meanwhile", [False, True])
def test_the_copies_that_rearranged_pages_keep_are_removed(app, home, monkeypatch, meanwhile):
    recorder, chance = app._ctx.log.recorder, random.Random(0)

    def add(mark, rows):
        with recorder.transaction(write=True) as transaction:
            transaction.execute("CREATE TABLE IF NOT EXISTS notes (text PRIMARY KEY) WITHOUT ROWID")
            texts = (f"{chance.random()}{mark * chance.randint(1, 20)}" for _ in range(rows))
            transaction.executemany("INSERT INTO notes VALUES (?)", zip(texts))

    for _ in range(20):
        add(word(1), 10)
        add(word(2), 200)
    with recorder.transaction(write=True) as transaction:
        transaction.execute("DELETE FROM notes WHERE text LIKE '%mark1z'")
    sql(home, "PRAGMA wal_checkpoint(TRUNCATE)")
    assert traces(home, [1]) == [1], "secure_delete alone was enough, so this shows nothing"

    def after_other_writes(pages, root, clean_tree=scrubbing._Pages.clean_tree):
        add("", 10)
        clean_tree(pages, root)

    if meanwhile:
        monkeypatch.setattr(scrubbing._Pages, "clean_tree", after_other_writes)
    recorder.scrub(["notes"])
    add("", 500)
    assert traces(home, [1, 2]) == [2]
    assert sql(home, "PRAGMA integrity_check") == [("ok",)]


def test_others_write_while_an_erasure_waits_for_a_reader(app, home):
    agent = Agent("a", model=parrot, app=app)
    talk(agent, random.Random(0), 1)
    with closing(sqlite3.connect(home / "legate.db")) as reader, ThreadPoolExecutor(1) as thread:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM streams").fetchall()
        with Legate() as other:
            erasure = thread.submit(other.sessions.delete, word(1))
            assert eventually(lambda: not app.sessions.list())
            assert all(agent.ask("Hi.").success for _ in range(20))
            assert not erasure.done()
            reader.execute("COMMIT")
            erasure.result()
    assert traces(home, [1]) == []


def test_a_reader_that_stays_fails_the_erasure_and_the_next_one_finishes(app, home, monkeypatch):
    monkeypatch.setattr(scrubbing, "BUSY_TIMEOUT_S", 0.2)
    talk(Agent("a", model=parrot, app=app), random.Random(0), 1)
    with app._ctx.log.recorder.transaction(write=False) as reader:
        reader.execute("SELECT * FROM streams").fetchall()
        with pytest.raises(StoreError, match=r"a reader keeps .* from being emptied"):
            app.sessions.delete(word(1))
    assert app.sessions.delete(user_id="no one").erased == []
    assert traces(home, [1]) == []


def test_an_erasure_writes_far_less_than_the_store_holds(app, home):
    agent, chance = Agent("a", model=parrot, app=app), random.Random(0)
    for _ in range(20):
        agent.ask("Hi.", state={"filler": chance.randbytes(250_000).hex()})
    talk(agent, chance, 1)
    app.sessions.delete(user_id="no one")
    before = (home / "legate.db").read_bytes()
    app.sessions.delete(word(1))
    after, pages = (home / "legate.db").read_bytes(), range(0, len(before), 4096)
    assert sum(before[at : at + 4096] != after[at : at + 4096] for at in pages) < len(pages) / 10


def test_a_store_that_someone_set_to_vacuum_itself_is_scrubbed_whole(home):
    with Legate() as app:
        for number in range(2):
            talk(Agent("a", model=parrot, app=app), random.Random(0), number)
    with closing(sqlite3.connect(home / "legate.db")) as connection:
        connection.executescript("PRAGMA auto_vacuum = FULL; VACUUM")
    with Legate() as app:
        app.sessions.delete(word(0))
        assert traces(home, range(2)) == [1]
        assert_sound(app)


@pytest.mark.slow
def test_the_search_index_outlasts_a_thousand_erasures(app):
    chance, agent = random.Random(0), Agent("a", model=parrot, app=app)
    agent.ask(" ".join(["lamp", *(f"{chance.getrandbits(32):x}" for _ in range(3000))]))
    for _ in range(1300):
        app._ctx.projector.purge()
    assert len(app.sessions.list(q="lamp")) == 1
    assert app.audit.verify().problems == []


@pytest.mark.slow
def test_erasures_beside_busy_writers_and_a_reader_of_the_files_damage_nothing(app, home):
    chance, done = random.Random(0), threading.Event()
    for number in range(40):
        talk(Agent("a", model=parrot, app=app), chance, number)

    def write():
        with Legate() as other:
            agent = Agent("a", model=parrot, app=other)
            while not done.is_set():
                talk(agent, chance, 1000 + chance.randrange(500))
                other.sessions.list(limit=1)
                read_every_file(home)

    with ThreadPoolExecutor(4) as threads:
        writers = [threads.submit(write) for _ in range(2)]
        try:
            list(threads.map(app.sessions.delete, map(word, range(40))))
        finally:
            done.set()
        assert [each.result() for each in writers] == [None, None]
    assert traces(home, range(40)) == []
    assert sql(home, "PRAGMA integrity_check") == [("ok",)]
    assert_sound(app)
