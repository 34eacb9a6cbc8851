import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from legate import Legate
from tests.kit import assert_sound
from tests.servers.openai import OpenAIServer

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"

# What each prints, in order: where possible, what Legate worked out and no script says.
EXPECTED = {
    "00_quickstart": ["Lisbon", "run.started", "run.finished", "Tagus"],
    "01_simple_agent": ["running: True", "I heard: Testing", "running: False"],
    "02_multi_tool_agent": [
        "tool calculator: 14.0",
        "tool random_number: ",
        "tool delegate_task: Bonne chance !",
    ],
    "03_custom_tool": ["called directly: 4.5", "tool postage: 12.0"],
    "04_agent_instructions": ["230 C", "Sorry", "told: You give baking advice in metric units."],
    "05_state_and_sessions": [
        "'user:books': ['Emma', 'Dracula'], 'app:loans': 2",
        "'temp:last_title': 'Ulysses', 'user:books': ['Ulysses'], 'app:loans': 3",
        "tool.finished",
    ],
    "06_callbacks": [
        "before agent: How did I pay",
        "before model",
        "after model: calls find_payment",
        "before tool: {'order': 'A-7'}",
        "after tool",
        "before model: A-7: 30 euros, card ****1111",
        "after agent",
        "1111. (Accounts)",
    ],
    "07_async_jobs": ["'status': 'pending'", "'completed'", "Leeds holds 1,204 lamps"],
    "08_loop_agent": ["counter: 10", "counter: 7", "counter: 4", "Chosen: Warm light, every room"],
    "09_sequential_workflow": ["{'July': 120", "agent gatherer", "agent analyst", "agent reporter"],
    "10_parallel_workflow": [
        *["child.started"] * 2,
        *["child.finished"] * 2,
        "Demand: Students",
        "Risk: The town",
    ],
    "11_agent_delegation": ["calculator: 912.0", "to_mathematician: 912", "57 for each shop."],
    "12_http_client_tool": [
        '/posts/2 answered 404 Not Found: {"error": "no such post"}',
        "tool publish: {'number': 2}",
        "tool read_post: {'title': 'New lamps'}",
    ],
    "13_authentication": ['"your_key": "[secret]"', "401", "used: [['warehouse'], []]"],
    "14_mcp_client": [
        "tool stock: 12",
        "waiting for approval: order {'item': 'lamps', 'count': 8}",
        "tool order: 20",
        "identical replays, with the server stopped: 1",
    ],
    "15_mcp_server": [
        "tools: ['stock', 'refund', 'resume_session']",
        "stock: {'product': 'lamp', 'left': 12}",
        "refund: suspended",
        "after approval: Refunded A-7.",
        "A session of mcp/refund: success",
        "A session of mcp/stock: success",
    ],
    "16_webhooks": ['received {"paid": "A-7"}, signature valid', "'response_status': 202"],
    "17_oauth2": ["suspended", "calendar.read, with PKCE S256", "next_appointment: dentist"],
    "18_service_account": [
        "verified robot@example.com for storage.read",
        "tool count_files: 17\n  tool count_files: 15",
    ],
    "19_agent_over_mcp": [
        "tools: ['run_agent_tutor', 'resume_session']",
        "answer: That makes 84.",
        "user: What is 12 times 7?",
        "tool: 84.0",
        "user: What did I ask?",
    ],
    "20_travel_planner_sequential": [
        "agent destination: Porto",
        "agent itinerary",
        "tool calculator: 420.0",
        "agent trip_summary",
    ],
    "21_travel_planner_parallel": [*["_researcher: "] * 3, "agent trip_writer: Ride the metro"],
    "22_project_graph": [
        "review: {'ok': False",
        "draft: We are closed for stocktaking",
        "review: {'ok': True",
        "Posted: We are closed for stocktaking",
    ],
    "23_langgraph_step": [
        "recorded: {'lamps': 12, 'total': 270.0}",
        "graph runs: 1\nidentical replays: 1\ngraph runs after the replay: 1\n",
    ],
    "24_github_push": [
        "ping: 204\nwrong key: 401\npush: 202 github-lamps/shop\nredelivered, same run: True",
        "user: Pushed to refs/heads/main: Round prices to cents; Drop",
        "['ignored', 'refused', 'accepted', 'repeated']",
    ],
    "25_change_plan": [
        "+    return a + b",
        "before: a - b",
        "[True, True]",
        "after: a + b",
        "it: 2",
    ],
}


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(EXAMPLES, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))


def run(example):
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_each_example_has_an_expectation_and_is_listed():
    names = {path.stem for path in EXAMPLES.glob("[!_]*.py")}
    assert names == set(EXPECTED)
    readme = (EXAMPLES / "README.md").read_text()
    assert [name for name in names if f"({name}.py)" not in readme] == []


@pytest.mark.parametrize("name", EXPECTED)
def test_an_example_shows_its_point_and_replays_from_a_store_of_its_own(name, copy, home):
    rest = printed = run(copy / f"{name}.py")
    for piece in EXPECTED[name]:
        _, found, rest = rest.partition(piece)
        assert found, f"{piece!r} is missing or out of order in:\n{printed}"

    assert not home.exists()
    [store] = copy.rglob(".legate")
    with Legate(home=store) as app:
        assert {session.status for session in app.sessions.list()} == {"success"}
        assert_sound(app)


def test_the_examples_that_store_credentials_share_a_store_and_can_run_again(copy):
    for name in ("13_authentication", "16_webhooks", "24_github_push", "16_webhooks"):
        assert EXPECTED[name][-1] in run(copy / f"{name}.py")


def test_legate_model_takes_the_place_of_the_script(copy, serve, monkeypatch):
    server = serve(OpenAIServer(lambda body: "From the server."))
    monkeypatch.setenv("LEGATE_MODEL", server.model)
    printed = run(copy / "10_parallel_workflow.py")
    assert printed.startswith(f"Model: {server.model}\n")
    assert printed.endswith("Demand: From the server.\nRisk: From the server.\n")
