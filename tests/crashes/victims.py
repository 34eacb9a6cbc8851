"""Real processes that die by SIGKILL, and what they leave in the working folder."""

import fcntl
import itertools
import json
import multiprocessing
import os
import signal
import sqlite3
import threading
from pathlib import Path

from legate.store import writer
from legate.store.sqlite.recorder import SqliteRecorder

# Each is forked from a server that has done the imports, which would take longer than the run.
_processes = multiprocessing.get_context("forkserver")
PRELOADED = [
    "legate.application.app",
    "legate.projections.queries",
    "legate.projections.projector",
    "legate.testing",
    "alembic.command",
    "sqlalchemy.dialects.sqlite",
    "jsonschema",
    "pytest",
]
_processes.set_forkserver_preload(PRELOADED)
_watchers = []

# A child that was forked in the middle of a note would hold the file's lock for good.
_noting = threading.Lock()
os.register_at_fork(
    before=_noting.acquire, after_in_parent=_noting.release, after_in_child=_noting.release
)


def note(file, *fields):
    """A kill leaves all of a line or none: it can cut a write at a page's end, which is undone."""
    with _noting, Path(file).open("a+b", buffering=0) as lines:
        fcntl.flock(lines, fcntl.LOCK_EX)
        size = lines.seek(0, os.SEEK_END)
        if size and os.pread(lines.fileno(), 1, size - 1) != b"\n":
            lines.truncate(Path(file).read_bytes().rfind(b"\n") + 1)
        lines.write(json.dumps(fields).encode() + b"\n")


def notes(file):
    lines = Path(file).read_text().split("\n")[:-1] if Path(file).exists() else []
    return [tuple(json.loads(line)) for line in lines]


def instant(label):
    """A place to die at."""
    for watcher in _watchers:
        watcher(label)


def watch(watcher):
    """Give it the label of each instant of this process. There is one on each side of a commit."""
    commit = SqliteRecorder.commit

    def commit_between_instants(recorder, appends, wait=True):
        instant("before a commit")
        commit(recorder, appends, wait)
        instant("after a commit")

    SqliteRecorder.commit = commit_between_instants
    _watchers.append(watcher)


def checkpoint_often():
    """Make this process checkpoint after a few commits, as its store is too small to need one."""
    connect = sqlite3.connect

    def connect_with_a_short_log(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA wal_autocheckpoint = 40")
        return connection

    sqlite3.connect = connect_with_a_short_log
    writer._BYTES_BETWEEN_CHECKPOINTS = 64 * 1024


def start(work, *arguments, fuse=None):
    """It dies at the instant whose label or number is `fuse`."""
    process = _processes.Process(target=_live, args=(dict(os.environ), fuse, work, arguments))
    process.start()
    return process


def died(process):
    """Wait for the process. It must have been killed, or have done its work."""
    process.join(120)
    status = process.exitcode
    process.kill()
    assert status in (0, -signal.SIGKILL), f"the process ended with {status}"
    return status != 0


def _live(environment, fuse, work, arguments):
    numbers = itertools.count(1)

    def die_at_fuse(label):
        if fuse in (next(numbers), label):
            note("deaths", label)
            os.kill(os.getpid(), signal.SIGKILL)

    os.environ.clear()
    os.environ.update(environment)
    watch(die_at_fuse)
    work(*arguments)
