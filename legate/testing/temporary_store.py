"""The pytest plugin's store. Until a test has used it, it is only a path."""

from __future__ import annotations

import warnings
from collections.abc import Generator
from contextlib import suppress
from functools import partial
from os import stat
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from legate.application.sessions.cleanup import Baseline


class TemporaryStore:
    """Hooks that remove what a test has left, and keep what imports and wider fixtures made."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._kept: dict[object, Baseline] = {}
        """What the store held after each set-up that changed it, for as long as that lasts."""
        self._clean = self._stamp()

    def pytest_collection_finish(self) -> None:
        self._keep("imports")

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[Any]) -> Generator[None, Any, Any]:
        if fixturedef.scope == "function":
            return (yield)
        before = self._stamp()
        value = yield
        if self._stamp() != before:
            self._keep(fixturedef)
            fixturedef.addfinalizer(partial(self._release, fixturedef))
        return value

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        try:
            return (yield)
        finally:
            if self._stamp() not in ([], self._clean):
                self._clean_up()

    def _keep(self, owner: object) -> None:
        if self._stamp():
            from legate.application.sessions.cleanup import baseline_of

            self._kept[owner] = baseline_of(self._home)
            self._clean = self._stamp()

    def _release(self, owner: object) -> None:
        self._kept.pop(owner, None)
        self._clean = []

    def _clean_up(self) -> None:
        from legate.application.sessions.cleanup import Baseline, return_to

        for id in return_to(self._home, next(reversed(self._kept.values()), Baseline())):
            warnings.warn(f"a test has left the Legate session {id!r} running", stacklevel=1)
        self._clean = self._stamp()

    def _stamp(self) -> list[tuple[int, int]]:
        """What changes with any write, by any process. It is empty if there is no store."""
        found = []
        for name in ("legate.db", "legate.db-wal"):
            with suppress(OSError):
                found.append(stat(self._home / name))  # noqa: PTH116  A test may patch `os` or Path.
        return [(each.st_size, each.st_mtime_ns) for each in found]
