"""Closing any descriptor of a file drops a process's POSIX locks on it, SQLite's among them."""

import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from eventsourcing.persistence import StoredEvent

from legate import Legate, StoreError, tool
from legate.store.file_locks import SHARED, Range
from legate.store.recorder import Append
from legate.store.sqlite import scrubbing
from legate.testing import call
from tests.kit import read_every_file, run_python, scripted, spawn, sql

pytestmark = [pytest.mark.sqlite, pytest.mark.slow]

TALK = """
    from legate import Agent
    from legate.testing import FunctionModel
    agent = Agent("other", model=FunctionModel(lambda request: "Hello."))
    agent.start()
    print(flush=True)
    for _ in range(int(sys.argv[1])):
        assert agent.ask("Hi.", state={"filler": __import__("os").urandom(100_000).hex()}).success
"""


def test_a_process_that_read_the_files_keeps_all_it_acknowledges_after_another_has_closed(home):
    code = """
        import os
        from legate import Legate
        from tests.kit import read_every_file, run_python, scripted
        agent, _ = scripted(Legate(), ["Hello."] * 6)
        agent.ask("Hi.")
        read_every_file(os.environ["LEGATE_HOME"])
        run_python("from legate import Legate; Legate().tokens.list()")
        for _ in range(5):
            assert agent.ask("Hi.").success
        os.kill(os.getpid(), 9)
    """
    run_python(code, status=-signal.SIGKILL)
    with Legate() as app:
        assert len(app.sessions.list()) == 6
        assert app.audit.verify().problems == []


def test_reading_the_files_in_the_middle_of_a_commit_lets_no_other_writer_in(app, home):
    recorder = app._ctx.log.recorder
    with spawn("input()\n" + "if True:" + TALK, 1, stdin=-1) as other:
        with recorder.transaction(write=True) as transaction:
            transaction.execute("CREATE TABLE mine AS SELECT 'kept' AS value")
            read_every_file(home)
            other.stdin.write("\n")
            other.stdin.flush()
            time.sleep(1.5)
            assert recorder.position() == 0
        assert other.wait() == 0, other.stderr.read()
    assert sql(home, "SELECT value FROM mine") == [("kept",)]
    assert sql(home, "PRAGMA integrity_check") == [("ok",)]
    assert len(app.sessions.list()) == 1


def test_reading_the_files_in_the_middle_of_a_read_leaves_its_moment_whole(app, home):
    scripted(app, ["Hello."])[0].ask("Hi.")
    recorder, everything = app._ctx.log.recorder, "SELECT * FROM stored_events ORDER BY rowid"
    before = recorder.query(everything)
    with recorder.transaction(write=False) as moment:
        moment.execute("SELECT * FROM master_key").fetchall()
        read_every_file(home)
        run_python(TALK, 60)  # Enough for a checkpoint, after which the log starts from its top.
        assert moment.execute(everything).fetchall() == before
    assert len(app.sessions.list()) == 61


def test_a_run_whose_tool_read_the_files_cannot_be_taken_over(app, home):
    take_over = """
        from legate import ConflictError, Legate
        try:
            Legate().sessions.resume("s")
        except ConflictError as error:
            print(error)
    """

    @tool
    def search() -> str:
        """Search every file."""
        read_every_file(home)
        return run_python(take_over).strip()

    agent, model = scripted(app, [call("search"), "Done."], tools=[search])
    assert agent.ask("Go.", session_id="s").success
    assert model.requests[-1].messages[-1].text == "session 's' is running in a live process"


async def test_reads_that_overlap_without_end_stop_neither_checkpoints_nor_erasure(app, home):
    log, done = app._ctx.log, threading.Event()

    def keep_reading():
        while not done.is_set():
            with log.recorder.access(write=False):
                time.sleep(0.01)

    with ThreadPoolExecutor(4) as threads:
        try:
            readers = [threads.submit(keep_reading) for _ in range(4)]
            for number in range(1, 400):
                await log.writer.append(
                    Append([StoredEvent("s", number, "t", bytes(10**5))], False)
                )
            assert (home / "legate.db-wal").stat().st_size < 25e6
            log.recorder.scrub()
        finally:
            done.set()
    assert [each.result() for each in readers] == [None] * 4


@pytest.mark.parametrize("step", ["try_lock", "unlock"])
def test_a_read_that_ctrl_c_cuts_short_leaves_no_lock(app, monkeypatch, step):
    recorder, lock = app._ctx.log.recorder, Range.try_lock

    def interrupted(self, file, mode=SHARED):
        lock(self, file, mode)
        raise KeyboardInterrupt

    with monkeypatch.context() as ctrl_c:
        ctrl_c.setattr(Range, step, interrupted)
        with pytest.raises(KeyboardInterrupt):
            recorder.position()
    monkeypatch.setattr(scrubbing, "BUSY_TIMEOUT_S", 1)
    with Legate() as other:
        scripted(other, ["Hello."])[0].ask("Hi.", session_id="s")
        assert other.sessions.delete("s").erased == ["s"]


def test_the_last_to_close_leaves_all_in_the_one_file(home):
    with Legate() as first:
        with Legate() as second:
            scripted(second, ["Hello."])[0].ask("Hi.")
            first.sessions.list()
        assert (home / "legate.db-wal").exists()
        read_every_file(home)
    assert not (home / "legate.db-wal").exists()
    assert sql(home, "SELECT count(*) FROM sessions") == [(1,)]


def test_a_store_whose_files_are_gone_acknowledges_nothing_more(app, home):
    agent, _ = scripted(app, ["Hello.", call("send", to="ada"), "Done."])
    agent.ask("Hi.")
    shutil.rmtree(home)
    with pytest.raises(StoreError, match="moved or replaced while this process had them open"):
        agent.ask("Send.")
    assert not Path("sent.txt").exists()
