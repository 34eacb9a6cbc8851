import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from legate import ConfigurationError, IntegrityError
from legate.testing import assert_replays, call
from tests.kit import add, scripted

SUITE = '''
import pytest
from legate import Agent, tool
from legate.testing import assert_replays

@tool(effect="read")
def add(a: int, b: int) -> int:
    """Add two integers."""
    raise SystemExit

agent = Agent("a", instruction={instruction!r}, tools=[add], planning_strategy="react")

@pytest.mark.recordings({folder!r})
def test_recording(recording):
    assert_replays(recording, agent)
'''


@pytest.fixture
def recordings(app, home):
    folder = Path("suite/recordings")
    folder.mkdir(parents=True)
    replies = [call("add", a=1, b=2), "3", "Hello."]
    agent, _ = scripted(app, replies, instruction="Be brief.", tools=[add])
    for name in ("sum", "greeting"):
        agent.ask(name, session_id=name)
        (folder / f"{name}.json").write_text(app.sessions.export(name), "utf-8")
    app.close()
    shutil.rmtree(home)
    return folder


def run_pytest(instruction="Be brief.", folder="recordings"):
    Path("suite/test_agent.py").write_text(SUITE.format(instruction=instruction, folder=folder))
    command = [sys.executable, "-m", "pytest", "-v", "--strict-markers", "suite"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout


@pytest.mark.slow
def test_each_file_is_a_test_that_needs_no_store_key_or_model(recordings, home):
    status, output = run_pytest()
    assert status == 0
    assert "test_recording[greeting] PASSED" in output
    assert "test_recording[sum] PASSED" in output
    assert not home.exists()


@pytest.mark.slow
def test_a_changed_word_fails_each_with_its_diff(recordings):
    status, output = run_pytest("Be thorough.")
    assert status == 1
    assert "sum.json, event 5: system prompt: 'brief.' is now 'thorough.'" in output
    assert "2 failed" in output


@pytest.mark.slow
def test_a_folder_with_no_export_does_not_pass(recordings):
    Path("suite/empty").mkdir()
    status, output = run_pytest(folder="empty")
    assert status == 2
    assert "empty has no .json file" in output


def test_a_folder_names_every_file_that_differs_and_shows_no_control_character(recordings):
    agent, _ = scripted(None, [], instruction="Be \x1b[2Jbrief.")
    with pytest.raises(AssertionError, match=r"(?s)greeting\.json.*sum\.json") as failure:
        assert_replays(recordings, agent)
    assert "\x1b" not in str(failure.value)


def test_a_missing_or_altered_file_is_an_error(recordings):
    agent, _ = scripted(None, [])
    with pytest.raises(ConfigurationError, match=r"nothing\.json"):
        assert_replays("nothing.json", agent)
    file = recordings / "greeting.json"
    file.write_text(file.read_text().replace("Hello.", "Hullo."))
    with pytest.raises(IntegrityError, match=r"greeting\.json"):
        assert_replays(file, agent)
