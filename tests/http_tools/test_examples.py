import shutil

import pytest

from legate import Legate
from tests.kit import assert_sound
from tests.test_examples import EXAMPLES, run


@pytest.fixture
def copy(tmp_path, home):
    folder = shutil.copytree(EXAMPLES, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    yield folder
    assert not home.exists()
    with Legate(home=folder / ".legate") as app:
        assert_sound(app)


def test_a_tool_calls_an_api(copy):
    missing, published, found, _ = run(copy / "12_http_client_tool.py").splitlines()[2:]
    assert missing.endswith('/posts/2 answered 404 Not Found: {"error": "no such post"}')
    assert published == "  tool publish: {'number': 2}"
    assert found == "  tool read_post: {'title': 'New lamps'}"


def test_a_webhook_is_signed_each_time_that_the_example_runs(copy):
    for _ in range(2):
        printed = run(copy / "16_webhooks.py")
        assert 'received {"paid": "A-7"}, signature valid' in printed
        assert "'response_status': 202" in printed
