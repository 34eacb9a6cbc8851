"""A process works on a model of a disk. Its store is then rebuilt as a cut would have left it."""

import os
import pickle
import random
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest

from tests.crashes import job, synced_job
from tests.crashes.synced_job import HOME, ask, post
from tests.crashes.victims import notes
from tests.kit import spawn

pytestmark = [
    pytest.mark.slow,
    pytest.mark.sqlite,
    pytest.mark.skipif(sys.platform != "linux", reason="needs LD_PRELOAD and /proc"),
]

# Files that may have reached the disk whole, though no one synced them.
SIDE_FILES = ("watermark-legate-db", "legate.db-shm")


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """Gives the cuts of some work, done in the current folder after some `sabotage`."""
    hook = tmp_path_factory.mktemp("hook") / "sync_hook.so"
    source = Path(__file__).with_name("sync_hook.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", hook, source], check=True)

    def record(work, sabotage=""):
        HOME.mkdir(exist_ok=True)
        program = f"from tests.crashes.synced_job import *\n{sabotage}\nrecord({work.__name__})"
        with spawn(program, env=os.environ | {"LD_PRELOAD": str(hook)}) as process:
            try:
                _, errors = process.communicate(timeout=120)
            finally:
                process.kill()
        assert (process.returncode, errors) == (0, "")
        return pickle.loads(Path("cuts").read_bytes())

    return record


@contextmanager
def after(cut, survivors=()):
    """Be in a new folder, which has what the cut left."""
    files = cut.synced | {name: cut.written[name] for name in survivors if name in cut.written}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        HOME.mkdir()
        for name, content in files.items():
            (HOME / name).write_bytes(content)
        for name, content in cut.notes.items():
            Path(name).write_bytes(content)
        yield


def recover(work):
    """Assert that nothing acknowledged is missing, then finish the work and check it."""
    with synced_job.open_app() as app:
        told = {session_id for session_id, *_ in notes("acknowledged")}
        assert told <= {row.id for row in app.sessions.list()}, "an acknowledged session is missing"
        kept = sum(job.assert_kept(app.sessions.events(session_id)) for session_id in told)
        # A read's request is not synced, so a read that is made again may have another key.
        counts = sum(
            (job.check(app, s, keyed=(*job.WRITES, "draft")) for s in work(app)), Counter()
        )
        job.check_store(app, HOME)
    counts["acknowledged events, all kept"] = kept
    return counts


def check(cuts, work, survivors=()):
    """Recover from each cut, and count what they came to. `pytest -s` shows the counts."""
    counts = Counter()
    for cut in cuts:
        with after(cut, survivors):
            try:
                counts += recover(work) + Counter(cuts=1)
            except Exception as error:
                error.add_note(f"The power was cut at {cut.label!r}.")
                raise
    print(dict(counts))
    return counts


def at(cuts, *starts):
    """Those whose labels start so. There must be some of each."""
    for start in starts:
        assert any(cut.label.startswith(start) for cut in cuts), f"no cut at {start!r}"
    return [cut for cut in cuts if cut.label.startswith(starts)]


def one_of_each_kind(cuts, seed):
    chance, labels = random.Random(seed), sorted({cut.label for cut in cuts})
    return [chance.choice([cut for cut in cuts if cut.label == label]) for label in labels]


@pytest.fixture(scope="module")
def cuts(record, tmp_path_factory):
    """Those of a process that creates a store, finishes two sessions in it, and closes it."""
    with chdir(tmp_path_factory.mktemp("first")):
        return record(ask)


@pytest.mark.parametrize("survivors", [(), SIDE_FILES], ids=["only synced", "with side files"])
def test_a_cut_just_before_any_sync_ends_loses_nothing_acknowledged(cuts, survivors):
    """By then the most has been acknowledged that the sync before must answer for."""
    syncs = at(cuts, "syncing legate.db", "syncing master", "syncing the folder", "after closing")
    assert check(syncs, ask, survivors)["acknowledged events, all kept"]


@pytest.mark.parametrize("survivors", [(), SIDE_FILES], ids=["only synced", "with side files"])
def test_a_cut_at_a_commit_or_inside_a_tool_repeats_no_write(cuts, survivors):
    others = [cut for cut in cuts if not cut.label.startswith("syncing")]
    counts = check(one_of_each_kind(others, seed=len(survivors)), ask, survivors)
    assert counts["unknown outcomes, resolved as done"]
    assert counts["unknown outcomes, retried as not done"]


def test_a_cut_in_a_checkpoint_whose_pages_had_reached_the_disk_loses_nothing(cuts):
    checkpoints = [cut for cut in cuts if cut.label == "syncing legate.db"]
    assert any(cut.notes for cut in checkpoints[:-1]), "none came amid the runs"
    check(checkpoints, ask, (*SIDE_FILES, "legate.db"))


@pytest.mark.parametrize(
    ("first", "survivors"), [("entering copy", ()), ("leaving pay", SIDE_FILES)]
)
def test_a_cut_during_recovery_from_a_cut_loses_nothing(record, cuts, first, survivors):
    with after(at(cuts, first)[0], survivors):
        again = record(ask)
    chosen = at(again, "syncing")[:6] + random.Random(0).sample(again, 6)
    assert check(chosen, ask, survivors)["acknowledged events, all kept"]


def test_a_cut_loses_no_message_that_a_server_answered_with_202(record):
    chosen = at(record(post), "after a 202", "entering mail", "leaving pay")
    assert check(chosen, post)["acknowledged events, all kept"]


def test_the_check_fails_if_the_log_is_not_synced(record):
    unsynced = record(ask, sabotage="import os; os.fdatasync = lambda descriptor: None")
    with pytest.raises(AssertionError, match=r"an acknowledged \w+ is missing"):
        check(at(unsynced, "after a result"), ask)
