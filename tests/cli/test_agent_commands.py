import json
from pathlib import Path

import pytest

from legate import Usage
from tests.servers.base import Failure, Turn, call

SUM = call("calculator", operand1=5, operand2=3, operation="add")


def test_save_sets_any_key_from_json(cli):
    graph = ['entry_node="a"', 'nodes={"a": {"instruction": "Hi."}}', "max_iterations=2"]
    saved = cli("agent", "save", "g", *(f"--set={each}" for each in graph), "--json").json
    assert (saved["definition"]["type"], saved["definition"]["max_iterations"]) == ("graph", 2)


def test_save_changes_only_the_keys_given(cli):
    cli("agent", "save", "a", "--description", "Adds.", "-t", "echo, calculator")
    cli("agent", "save", "a", "--temperature", 0, "--output-type", '{"type": "object"}')
    assert json.loads(cli("agent", "export", "a", "--format", "json").out) == {
        "name": "a",
        "description": "Adds.",
        "tools": ["echo", "calculator"],
        "temperature": 0,
        "output_type": {"type": "object"},
    }
    saved = cli("agent", "save", "a", "-t", "", "--unset", "temperature", "--unset", "output-type")
    assert saved.out == "Agent a is saved as version 3.\n"
    assert cli("agent", "export", "a").out == "name: a\ndescription: Adds.\n"


def test_list_and_status(cli, server):
    cli("agent", "save", "other")
    status = cli("agent", "status", "helper", "--json").json
    expected = {"agent": "helper", "status": "running", "model": server.model}
    assert status.items() >= (expected | {"tools": ["calculator"]}).items()
    listed = cli("agent", "list", "--limit", 1, "--json")
    assert listed.json == [status]
    assert "raise --limit" in listed.err
    assert cli("agent", "list").out.splitlines()[1].split()[:3] == list(expected.values())


def test_history_and_rollback(cli, refused):
    cli("agent", "save", "a", "--instruction", "One.")
    cli("agent", "save", "a", "--instruction", "Two.")
    restored = cli("agent", "rollback", "a", "--to", 1, "--json").json
    assert (restored["version"], restored["definition"]["instruction"]) == (3, "One.")
    assert cli("agent", "history", "a").out.endswith("instruction (restores version 1)\n")
    assert [v["version"] for v in cli("agent", "history", "a", "--limit=2", "--json").json] == [
        2,
        3,
    ]
    assert "9" in refused("agent", "rollback", "a", "--to", 9)


@pytest.mark.parametrize("file", ["a.yaml", "a.json", None])
def test_an_export_imports_as_it_was(cli, file):
    saved = cli("agent", "save", "a", "--instruction", "Two\nlines \u202e é", "--json").json
    if file:
        assert cli("agent", "export", "a", "-o", file, "--json").json["file"] == file
    else:
        Path(file := "piped.yaml").write_text(cli("agent", "export", "a").out)
    cli("agent", "delete", "a", "--force")
    assert cli("agent", "import", file, "--json").json["definition"] == saved["definition"]


def test_delete_asks_first(cli, refused):
    cli("agent", "save", "a")
    assert "--force" in refused("agent", "delete", "a", status=2)
    cli("agent", "delete", "a", stdin=b"\n", terminal=True, status=1)
    assert len(cli("agent", "list", "--json").json) == 1
    deleted = cli("agent", "delete", "a", "--json", stdin=b"y\n", terminal=True)
    assert deleted.json == {"agent": "a", "status": "deleted"}
    assert cli("agent", "list", "--json").json == []


def test_a_stopped_agent_takes_no_runs(cli, refused, server):
    server.script = ["Hi."]
    assert cli("agent", "stop", "helper", "--force", "-q").out == "stopped\n"
    assert "is stopped" in refused("agent", "execute", "helper", "Hello")
    assert cli("agent", "start", "helper", "--json").json["status"] == "running"
    assert cli("agent", "execute", "helper", "Hello").out == "Hi.\n"


def test_execute_keeps_standard_output_for_the_answer(cli, server):
    server.script = [SUM, "It is 8."] * 2
    outcome = cli("agent", "execute", "helper", "5 + 3?", "--session-id", "s")
    assert outcome.out == "It is 8.\n"
    assert outcome.err.splitlines() == [
        '  → calculator(operand1=5, operand2=3, operation="add")',
        "  ← 8.0",
        "20 → 10 tokens · cost unknown · legate session show s",
    ]
    quiet = cli("session", "execute", "helper", "5 + 3?", "-q")
    assert (quiet.out, quiet.err) == ("It is 8.\n", "")


def test_execute_as_json(cli, server, app):
    server.script = [SUM, "It is 8."]
    options = ["--user-id", "mia", "--state", "cart=[1]", "--json"]
    result = cli("agent", "execute", "helper", "-", *options, stdin="5 + 3, é?\n".encode()).json
    finished = cli("session", "events", "last", "--json").json[-1]
    assert result == {
        "session_id": finished["session_id"],
        "agent": "helper",
        "result": {
            "role": "agent",
            "content": {"status": "success", "result": "It is 8."},
            "timestamp": finished["time"],
        },
        "pending": [],
        "run_id": finished["run_id"],
        "usage": Usage(input_tokens=20, output_tokens=10).model_dump(),
        "best_effort": None,
    }
    assert app.sessions.state("last") == {"cart": [1]}
    session = app.sessions.get("last")
    assert (session.user_id, session.title) == ("mia", "5 + 3, é?")


@pytest.mark.parametrize(
    ("stdin", "says"),
    [(b"", "empty"), (b"\xff", "UTF-8"), (b"a" * (2**24 + 1), "16 MB")],
    ids=["empty", "binary", "large"],
)
def test_unfit_standard_input(refused, server, stdin, says):
    assert says in refused("agent", "execute", "helper", "-", stdin=stdin)
    assert server.requests == []


def test_a_failed_run_exits_1(cli, refused, server):
    server.script = [Failure(400, "No.\nNever.")] * 2
    assert "No. Never." in refused("agent", "execute", "helper", "Hi", "-q")
    content = cli("agent", "execute", "helper", "Hi", "--json", status=1).json["result"]["content"]
    assert list(content) == ["status", "error_message"]
    assert content["status"] == "error"


def test_a_best_effort_answer_is_marked_even_when_quiet(cli, server):
    cli("agent", "save", "parrot", "-t", "calculator", "--fallback-mode", "echo")
    server.script = ['{"steps": []}']
    outcome = cli("agent", "execute", "parrot", "Hi", "-q")
    assert outcome.out == "Hi\n"
    assert outcome.err.startswith("This is a best-effort answer: there was no valid plan")


def test_an_incomplete_run_prints_its_answer_and_why_and_fails(cli, server):
    cli("agent", "save", "helper", "--max-iterations", 1)
    server.script = [SUM, "Probably 8."] * 3
    why = "the run reached max_iterations before it had finished"
    outcome = cli("agent", "execute", "helper", "5 + 3?", "-q", status=1)
    assert (outcome.out, outcome.err) == (
        "Probably 8.\n",
        f"Error: the answer is incomplete: {why}\n",
    )
    content = cli("agent", "execute", "helper", "5 + 3?", "--json", status=1).json["result"][
        "content"
    ]
    assert content == {"status": "incomplete", "result": "Probably 8.", "error_message": why}
    chat = cli("agent", "chat", "helper", stdin=b"5 + 3?\n", status=1)
    assert (chat.out.count("Probably 8."), why in chat.err) == (1, True)
    assert cli("session", "list", "--status", "incomplete").out.count("incomplete") == 3


def test_only_last_or_a_long_prefix_of_a_generated_id_continues_a_session(cli, server):
    server.script = lambda _: "Hi."

    def session(*options):
        return cli("agent", "execute", "helper", "Hello", "--json", *options).json["session_id"]

    first = session()
    assert session("--session-id", "last") == session("--session-id", first[:8]) == first
    for name in (first[:7], "20260101-2", "20260101"):
        assert session("--session-id", name) == name


def test_chat_streams_and_resumes(cli, server):
    server.script = [Turn("Adding.", [SUM]), "It is 8.", "Welcome.", "Yes."]
    chat = ["agent", "chat", "helper", "--session-id", "s"]
    first = cli(*chat, stdin=b"5 + 3?\n\nThanks\nquit\nunread\n")
    assert first.out == "Adding.\nIt is 8.\nWelcome.\n"
    assert "→ calculator(" in first.err
    assert all(request["stream"] for request in server.requests)
    second = cli(*chat, "--json", stdin=b"Sure?")
    assert "you> Thanks\nhelper> Welcome.\nYes.\n" in second.err
    assert [turn["result"]["content"]["result"] for turn in second.json] == ["Yes."]


def test_chat_goes_on_after_a_failed_turn_and_exits_1(cli, server):
    server.script = [Failure(400, "No."), "Yes."]
    outcome = cli("agent", "chat", "helper", stdin=b"One\nTwo\n", status=1)
    assert outcome.out == "Yes.\n"
    assert "failed: No." in outcome.err


def test_a_desktop_clients_mcp_file_is_taken_as_windows_saves_it(cli):
    text = '\ufeff{\r\n "mcpServers": {"files": {"command": "npx", "args": ["café"]}}\r\n}\r\n'
    saved = cli("agent", "save", "a", "--mcp-servers-json", text, "--json").json
    (server,) = saved["definition"]["mcp_servers"]
    assert (server["name"], server["args"]) == ("files", ["café"])


def test_a_key_of_legate_for_ruby_is_answered_with_ours(refused):
    assert "use max_iterations" in refused("agent", "save", "a", "--set", "loop_max_iterations=3")


def test_a_webhook_without_a_secret_gets_a_warning(cli):
    assert "global secret" in cli("agent", "save", "a", "--webhook-enabled").err


def test_a_saved_agent_is_not_replaced_by_a_generated_file_unasked(cli, refused):
    cli("agent", "save", "a", "--instruction", "Mine.")
    assert "legate agent export a" in refused("agent", "generate", "a")


def test_a_chats_answer_to_a_question_passes_the_guardrail(cli):
    Path("legate.toml").touch()
    Path("agents").mkdir(exist_ok=True)
    Path("agents/safe.py").write_text("""
from legate import Agent
from legate.testing import FunctionModel, call

def reply(request):
    said = request.messages[-1].text
    return call("ask_user", question="Which card?") if said == "Pay." else f"Heard {said}"

def guard(request, context):
    return "[card]" if "4111" in request.messages[-1].text else None

safe = Agent("safe", model=FunctionModel(reply), tools=["ask_user"], before_model_callback=guard)
""")
    assert "Heard [card]" in cli("agent", "chat", "safe", stdin=b"Pay.\n4111\n").out
