import os
import shutil

import pytest

from legate import Legate
from tests.test_examples import EXAMPLES, run

EXPECTED = {
    "13_authentication": ['"your_key": "[secret]"', "401", "used: [['warehouse'], []]"],
    "17_oauth2": ["suspended", "calendar.read, with PKCE S256", "next_appointment: dentist"],
    "18_service_account": [
        "verified robot@example.com for storage.read",
        "tool count_files: 17\n  tool count_files: 15",
    ],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_an_example_shows_its_point_and_replays(name, tmp_path):
    del os.environ["LEGATE_ALLOW_PRIVATE_TOOL_URLS"], os.environ["LEGATE_ALLOW_PRIVATE_AUTH_URLS"]
    copy = shutil.copytree(EXAMPLES, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    printed = run(copy / f"{name}.py")
    assert [piece for piece in EXPECTED[name] if piece not in printed] == [], printed
    with Legate(home=copy / ".legate") as app:
        replay = app.sessions.replay()
    assert replay.identical == replay.sessions > 0
