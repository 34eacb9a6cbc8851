"""Real processes that die by SIGKILL, and what they leave in the working folder."""

import fcntl
import itertools
import json
import multiprocessing
import os
import signal
from pathlib import Path

from legate.store.sqlite import SqliteRecorder

# Each is forked from a server that has done the imports, which would take longer than the run.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        "legate.application.app",
        "legate.projections.queries",
        "legate.projections.projector",
        "legate.testing",
        "alembic.command",
        "sqlalchemy.dialects.sqlite",
        "jsonschema",
        "pytest",
    ]
)
_instants = itertools.count(1)
_fuse = None


def note(file, *fields):
    """A kill leaves all of a line or none: it can cut a write at a page's end, which is undone."""
    with Path(file).open("a+b", buffering=0) as lines:
        fcntl.flock(lines, fcntl.LOCK_EX)
        size = lines.seek(0, os.SEEK_END)
        if size and os.pread(lines.fileno(), 1, size - 1) != b"\n":
            lines.truncate(Path(file).read_bytes().rfind(b"\n") + 1)
        lines.write(json.dumps(fields).encode() + b"\n")


def notes(file):
    lines = Path(file).read_text().split("\n")[:-1] if Path(file).exists() else []
    return [tuple(json.loads(line)) for line in lines]


def instant(label):
    """A place to die at. A fuse names it by its label, or by its number among all such places."""
    if _fuse in (next(_instants), label):
        note("deaths", label)
        os.kill(os.getpid(), signal.SIGKILL)


def start(work, *arguments, fuse=None):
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
    global _fuse
    _fuse = fuse
    os.environ.clear()
    os.environ.update(environment)
    commit = SqliteRecorder.commit

    def commit_between_instants(recorder, appends):
        instant("before a commit")
        commit(recorder, appends)
        instant("after a commit")

    SqliteRecorder.commit = commit_between_instants
    work(*arguments)
