import asyncio
import errno
import os
import threading
from contextlib import closing
from pathlib import Path

import pytest
from eventsourcing.persistence import StoredEvent

from legate import StoreError, tool
from legate.store.locks import KeyedLock
from legate.store.recorder import Append, Conflict
from legate.store.sqlite.guard import connect
from legate.store.sqlite.recorder import SqliteRecorder
from legate.testing import call
from tests.kit import scripted


@pytest.fixture
def log(app):
    return app._ctx.log


@pytest.fixture
def commits(log, monkeypatch):
    """Each commit's topics, and whether the disk was synced before the next."""
    seen, commit, sync = [], SqliteRecorder.commit, SqliteRecorder.sync

    def spy(recorder, appends, wait=True):
        seen.append(([event.topic for append in appends for event in append.events], False))
        commit(recorder, appends, wait)

    def spy_on_sync(recorder, own=False):
        sync(recorder, own)
        seen[-1] = seen[-1][0], True

    monkeypatch.setattr(SqliteRecorder, "sync", spy_on_sync)
    monkeypatch.setattr(SqliteRecorder, "commit", spy)
    return seen


def append(*places):
    return Append([StoredEvent(stream, seq, stream, b"") for stream, seq in places], sync=False)


@pytest.mark.sqlite
async def test_waiting_appends_share_a_commit_and_a_conflict_fails_only_its_own(log, commits):
    await log.writer.append(append(("taken", 1)))
    with closing(connect(log.recorder.path)) as another_process:
        another_process.execute("BEGIN IMMEDIATE")
        appends = [append((f"s{n}", 1)) for n in range(20)] + [append(("other", 1), ("taken", 1))]
        tasks = [asyncio.create_task(log.writer.append(each)) for each in appends]
        await asyncio.sleep(0.01)  # The loop goes on while the database is busy.
        assert not any(task.done() for task in tasks)
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert outcomes[:20] == [None] * 20
    assert isinstance(outcomes[20], Conflict)
    assert {row.topic for row in log.notifications(1)} == {f"s{n}" for n in range(20)}
    assert max(len(topics) for topics, _ in commits) > 5


@pytest.mark.sqlite
def test_the_disk_is_synced_before_a_write_and_before_the_answer(app, commits):
    agent, _ = scripted(app, [call("add", a=1, b=1), call("send", to="ada"), "done"])
    agent.start()
    commits.clear()
    agent.ask("go")
    assert [(topics[-2:], sync) for topics, sync in commits] == [
        (["content.stored", "model.requested"], False),
        (["model.responded", "tool.requested"], False),
        (["tool.finished", "model.requested"], False),
        (["model.responded", "tool.requested"], True),
        (["tool.finished", "model.requested"], False),
        (["model.responded", "run.finished"], True),
    ]


@pytest.mark.sqlite
def test_a_result_that_is_given_again_is_synced_as_its_process_may_have_died(app, commits):
    agent, _ = scripted(app, ["done"])
    agent.ask("go", session_id="s")
    commits.append((["run.finished"], False))
    assert agent.resume("s").answer == "done"
    assert commits[-1] == (["run.finished"], True)


@pytest.mark.sqlite
def test_a_write_among_parallel_reads_is_synced_whoever_commits_it(app, commits):
    batch = [call("add", a=1, b=1), call("add", a=1, b=2), call("send", to="ada")]
    scripted(app, [batch, "done"])[0].ask("go")
    assert [sync for topics, sync in commits if "tool.requested" in topics][-1] is True


@pytest.mark.sqlite
async def test_appends_of_one_round_share_a_commit_on_the_loop(log, commits):
    await asyncio.gather(*(log.writer.append(append((f"s{n}", 1))) for n in range(20)))
    assert [len(topics) for topics, _ in commits] == [20]
    twins = [append((name, 1)) for name in ("new", "s0", "newer")]
    outcomes = await asyncio.gather(*map(log.writer.append, twins), return_exceptions=True)
    assert [type(each) for each in outcomes] == [type(None), Conflict, type(None)]


@pytest.mark.sqlite
def test_a_write_does_not_run_if_the_sync_before_it_fails(app, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.EIO, "the disk is gone")

    ran = []
    agent, _ = scripted(app, [call("pay"), "done"], tools=[tool(name="pay")(lambda: ran.append(1))])
    agent.start()
    monkeypatch.setattr(os, "fdatasync", fail)
    with pytest.raises(StoreError, match="the disk is gone"):
        agent.ask("go")
    assert ran == []


@pytest.mark.sqlite
async def test_the_write_ahead_log_stays_small_though_the_loop_never_checkpoints(log):
    for number in range(3000):
        await log.writer.append(Append([StoredEvent("s", number, "t", bytes(9000))], sync=False))
    assert Path(f"{log.recorder.path}-wal").stat().st_size < 10e6


def test_a_closed_store_says_so(app):
    agent, _ = scripted(app, ["one", "two"])
    agent.ask("go")
    app.close()
    with pytest.raises(StoreError, match="closed"):
        agent.ask("go")


async def test_turns_are_taken_in_order_and_a_waiter_may_leave():
    turns, order = KeyedLock(), []

    async def take(name):
        async with turns.hold("key"):
            order.append(name)

    async with turns.hold("key"):
        waiters = [asyncio.create_task(take(name)) for name in "abc"]
        await asyncio.sleep(0)
        waiters[1].cancel()
        other_loop = threading.Thread(target=asyncio.run, args=(take("d"),))
        other_loop.start()
    await asyncio.wait(waiters)
    await asyncio.to_thread(other_loop.join)
    assert order == ["a", "c", "d"]


@pytest.mark.sqlite
async def test_the_watermark_follows_own_commits_and_a_sync_for_others_takes_the_head(log):
    recorder = log.recorder
    await log.writer.append(Append([StoredEvent("s", 1, "t", bytes(range(99)))], sync=True))
    assert recorder.watermark.highest() == recorder.head()
    with closing(SqliteRecorder(recorder.path)) as another_process:
        another_process.commit([Append([StoredEvent("s", 2, "t", bytes(99))], sync=False)])
    assert recorder.watermark.highest().position == recorder.position() - 1
    recorder.sync()
    assert recorder.watermark.highest() == recorder.head()
