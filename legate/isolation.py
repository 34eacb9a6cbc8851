"""The temporary store that stands in for the configured one during a test run.

The pytest plugin loads this in every run, so it imports nothing else of Legate.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

VARIABLE = "LEGATE_TEST_STORE"
"""Passes it on to child processes."""
PLACES = ("LEGATE_HOME", "LEGATE_DATABASE_URL", "LEGATE_SERVER")


class Isolation(NamedTuple):
    home: Path
    inherited: list[str]
    """Digests of the stores that the environment named when the test run began."""
    start: Path
    """The folder that it began in."""

    def inherits(self, value: str) -> bool:
        return _digest(value) in self.inherited


_own: list[Isolation | None] = []  # Also kept here, as a test may clear the environment.


def current() -> Isolation | None:
    if _own:
        return _own[-1]
    if not (given := os.environ.get(VARIABLE)):
        return None
    home, inherited, start = json.loads(given)
    return Isolation(Path(home), inherited, Path(start))


def named(variable: str) -> str | None:
    """One of the `PLACES`, unless a test run has inherited it."""
    value, isolation = os.environ.get(variable), current()
    return None if value and isolation and isolation.inherits(value) else value


@contextmanager
def isolated(home: Path | None) -> Iterator[None]:
    """Make `home` the default store, also in child processes. None restores the real one."""
    outer, before = current(), os.environ.pop(VARIABLE, None)
    # In a worker of xdist, the environment also has what a conftest.py has named on purpose.
    found = [_digest(value) for name in PLACES if (value := os.environ.get(name))]
    inherited = outer.inherited if outer else found
    _own.append(Isolation(home, inherited, Path.cwd()) if home else None)
    if home:
        os.environ[VARIABLE] = json.dumps([str(home), inherited, str(Path.cwd())])
    try:
        yield
    finally:
        _own.pop()
        os.environ.pop(VARIABLE, None)
        os.environ.update({VARIABLE: before} if before else {})


def _digest(value: str) -> str:
    return hashlib.sha256(os.fsencode(value)).hexdigest()
