"""The pytest plugin: a test marked `recordings(folder)` runs once for each export there."""

import pytest

from legate.domain.errors import NotFoundError
from legate.testing.recordings import recordings_in


def pytest_configure(config: pytest.Config) -> None:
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


def _folder(folder: str = "recordings") -> str:
    return folder
