import os
import time
from types import SimpleNamespace

import pytest

from tests.application.credentials.provider import Provider


@pytest.fixture(autouse=True)
def loopback(home):
    os.environ.update(LEGATE_ALLOW_PRIVATE_TOOL_URLS="1", LEGATE_ALLOW_PRIVATE_AUTH_URLS="1")


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def clock(monkeypatch):
    """Set `ahead` to age the tokens by so many seconds."""
    clock = SimpleNamespace(ahead=0, time=lambda: time.time() + clock.ahead)
    monkeypatch.setattr("legate.auth.provider.time", clock)
    return clock
