import os

import pytest

from legate import Legate
from tests.api.serving import TOKEN
from tests.application.webhooks.kit import SECRET, Receiver
from tests.cli.conftest import cli, project, refused, start  # noqa: F401


@pytest.fixture(autouse=True)
def environment(home, monkeypatch):
    os.environ.update(HOOK_SECRET=SECRET, LEGATE_ALLOW_PRIVATE_TOOL_URLS="1")
    monkeypatch.setattr("legate.application.periodic._POLL_S", 0.02)
    monkeypatch.setattr("legate.application.webhooks.outbound._FIRST_WAIT_S", 0.02)


@pytest.fixture
def legate(environment):
    with Legate(api_token=TOKEN) as legate:
        yield legate


@pytest.fixture
def receiver():
    """Starts one on loopback."""
    started = []

    def receiver(*statuses, **options):
        started.append(Receiver(*statuses, **options))
        return started[-1]

    yield receiver
    for each in started:
        each.close()
