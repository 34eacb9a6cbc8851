import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from legate import Legate
from tests.kit import assert_sound

EXAMPLES = Path(__file__).parents[2] / "examples"
EXPECTED = {
    "15_mcp_server": [
        "tools: ['stock', 'refund', 'resume_session']",
        "stock: {'product': 'lamp', 'left': 12}",
        "refund: suspended",
        "after approval: Refunded A-7.",
        "A session of mcp/refund: success",
        "A session of mcp/stock: success",
    ],
    "19_agent_over_mcp": [
        "tools: ['run_agent_tutor', 'resume_session']",
        "answer: That makes 84.",
        "  user: What is 12 times 7?",
        "  tool: 84.0",
        "  user: What did I ask?",
    ],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_an_example_talks_to_its_server_and_replays(name, tmp_path, home):
    copy = shutil.copytree(EXAMPLES, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    command = [sys.executable, copy / f"{name}.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    assert [line for line in done.stdout.splitlines() if line in EXPECTED[name]] == EXPECTED[name]
    assert not home.exists()
    with Legate(home=copy / ".legate") as app:
        assert_sound(app)
