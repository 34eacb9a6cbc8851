import pytest

from legate import Legate
from tests.api.serving import TOKEN


@pytest.fixture
def app(home):
    with Legate(api_token=TOKEN) as app:
        yield app


@pytest.fixture(params=["auto", "legacy"])
def mode(request):
    """Protocol 2026-07-28, and those with a handshake."""
    return request.param
