import json
import logging
import os
from pathlib import Path

import pytest

from legate import ConfigurationError, Legate, tool
from legate.api import create_app
from tests.api.serving import TOKEN, ok, served
from tests.kit import spawn
from tests.runtime.teams.kit import calling, says

AGENT = '''
import logging
from legate import Agent, ToolContext, tool
from legate.testing import ScriptedModel, call

@tool(credentials=["key"])
def blurt(context: ToolContext) -> str:
    """Give a secret away."""
    logging.getLogger("shop").warning("sent %s\\n\\x1b[2J", context.secret("key"))
    try:
        raise ValueError(context.secret("key"))
    except ValueError:
        logging.getLogger("shop").exception("it failed")
        raise

model = ScriptedModel([call("blurt"), "Done."])
leaky = Agent("leaky", model=model, tools=[blurt], planning_strategy="react")
'''


def execute(app):
    """The run's result, and what the command logs."""
    app.auth.create_credential("key", "api_key", api_key='MARKER "key"')
    Path("legate.toml").touch()
    Path("agents").mkdir()
    Path("agents/leaky.py").write_text(AGENT)
    arguments = ("agent", "execute", "leaky", "Go", "--json")
    with spawn("from legate.cli import main; main()", *arguments) as process:
        output, errors = process.communicate(timeout=120)
    assert "MARKER" not in errors
    assert "\x1b" not in errors
    return json.loads(output), errors.splitlines()


@pytest.mark.slow
def test_every_line_is_json_with_its_runs_ids_and_no_secret(app):
    os.environ.update(LEGATE_LOG_FORMAT="json", LEGATE_LOG_LEVEL="debug")
    result, lines = execute(app)
    records = [json.loads(line) for line in lines]
    ids = result["session_id"], app.sessions.runs("last")[0].run_id
    assert {(each["session_id"], each["run_id"]) for each in records} == {ids}
    assert [(each["level"], each["logger"], each["message"][:20]) for each in records] == [
        ("info", "legate", "a run of 'leaky' sta"),
        ("warning", "shop", "sent [secret]\n\x1b[2J"),
        ("error", "shop", "it failed"),
        ("debug", "legate", "Traceback (most rece"),
        ("info", "legate", "a run of 'leaky' has"),
    ]
    assert records[2]["traceback"].endswith("ValueError: [secret]")


@pytest.mark.slow
def test_text_lines_have_the_ids_too(app):
    result, lines = execute(app)
    run_id = app.sessions.runs("last")[0].run_id
    assert f"ERROR: it failed (session {result['session_id']!r}, run {run_id})" in lines
    assert not [line for line in lines if line.startswith("INFO")]


def test_a_programs_own_handlers_get_the_ids_of_runs_that_overlap(app, caplog):
    @tool
    def note(text: str) -> None:
        """Log a line."""
        logging.getLogger("legate").warning("%s", text)

    def reply(request):
        return calling("note", text=request.messages[0].text)(request)

    noter = says("noter", reply, 0.02, tools=[note], app=app)
    noter.start()
    with served(create_app(app)) as client:
        logging.getLogger("legate").warning("the token is %s", TOKEN)
        bodies = [{"input": name, "session_id": name} for name in ("one", "two")]
        runs = [ok(client.post("/api/v1/agents/noter/runs", json=body), 202) for body in bodies]
    assert {(r.getMessage(), r.session_id, r.run_id) for r in caplog.records} == {
        ("the token is [secret]", None, None),
        *((run["session_id"], run["session_id"], run["run_id"]) for run in runs),
    }


def test_an_unknown_format_is_refused():
    os.environ["LEGATE_LOG_FORMAT"] = "jsno"
    with pytest.raises(ConfigurationError, match="log format 'jsno'"):
        Legate()
