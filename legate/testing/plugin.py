"""The pytest plugin: a temporary default store, and a test for each export in a folder.

It is loaded in every run, whether or not that tests an agent, so it imports little.
"""

import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from legate import isolation
from legate.domain.errors import NotFoundError
from legate.testing.recordings import recordings_in
from legate.testing.temporary_store import TemporaryStore

_ISOLATED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "Legate's default store: temporary (the default), or configured for the real one"
    parser.addini("legate_store", about, default="temporary")


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _isolate(early_config)  # A conftest.py may import the application.


def pytest_configure(config: pytest.Config) -> None:
    if _ISOLATED not in config.stash:  # A conftest.py has named the plugin.
        _isolate(config)
    config.addinivalue_line(
        "markers",
        "recordings(folder): run once for each exported Legate session in a folder, relative to "
        "the test's file, with its path as the argument `recording`",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if marker := metafunc.definition.get_closest_marker("recordings"):
        folder = metafunc.definition.path.parent / _folder(*marker.args, **marker.kwargs)
        try:
            files = recordings_in(folder)
        except NotFoundError as error:
            raise pytest.Collector.CollectError(str(error)) from None
        metafunc.parametrize("recording", files, ids=[file.stem for file in files])


def _isolate(config: pytest.Config) -> None:
    if (choice := config.getini("legate_store")) not in ("temporary", "configured"):
        raise pytest.UsageError(f"legate_store is temporary or configured, not {choice!r}")
    config.stash[_ISOLATED], home, stack = True, None, ExitStack()
    config.add_cleanup(stack.close)
    if choice == "temporary":
        home = Path(tempfile.gettempdir(), f"legate-test-{os.urandom(12).hex()}").resolve()
        stack.callback(shutil.rmtree, home, ignore_errors=True)
        config.pluginmanager.register(TemporaryStore(home), "legate-store")
    stack.enter_context(isolation.isolated(home))


def _folder(folder: str = "recordings") -> str:
    return folder
