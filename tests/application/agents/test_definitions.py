from pathlib import Path

import pytest

from legate import (
    Agent,
    AgentNotFoundError,
    ConfigurationError,
    ConflictError,
    DefinitionStoreError,
    Legate,
    NotFoundError,
)
from legate.testing import ScriptedModel
from tests.kit import add, scripted
from tests.servers.base import call
from tests.servers.openai import OpenAIServer


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(text.encode(encoding))


def test_each_change_is_a_version_and_a_rollback_is_one_too(app):
    app.agents.save("a", description="First", tools=["echo"])
    app.agents.save("a", description="First")
    app.agents.save("a", instruction="Be brief.", tools=None)
    assert app.agents.rollback("a", 1).tools == ["echo"]
    assert [(v.version, v.changed, v.restored_from) for v in app.agents.history("a")] == [
        (1, ["description", "tools"], None),
        (2, ["instruction", "tools"], None),
        (3, ["instruction", "tools"], 1),
    ]
    with pytest.raises(NotFoundError, match="no version 9; its latest is 3"):
        app.agents.rollback("a", 9)


def test_a_deleted_agent_keeps_its_history_and_its_name_can_be_used_again(app):
    app.agents.save("a", description="Old")
    app.agents.stop("a")
    app.agents.delete("a")
    with pytest.raises(AgentNotFoundError, match="unknown agent 'a'; there are none"):
        app.agents.get("a")
    again = app.agents.save("a")
    assert (again.version, again.description, again.status) == (2, "", "running")
    assert [row.action for row in app.audit.log(name="a")] == [
        *("agent.defined", "agent.deleted", "agent.stopped", "agent.defined")
    ]


def test_a_stopped_agent_takes_no_runs_until_started(app, serve):
    app.agents.save("a", model=serve(OpenAIServer(["one", "two"])).model)
    agent = app.agents.get("a")
    agent.ask("go")
    Legate().agents.stop("a")
    with pytest.raises(ConflictError, match="`legate agent start a` starts it"):
        agent.ask("go")
    Legate().agents.start("a")
    assert agent.ask("go").answer == "two"


def test_an_agent_in_code_is_saved_when_it_changes_and_belongs_to_its_file(app):
    for instruction in ("one", "one", "two"):
        Agent("a", instruction=instruction, tools=[add], model=ScriptedModel(["ok"])).ask("go")
    assert [run.agent_version for s in app.sessions.list() for run in app.sessions.runs(s.id)] == [
        2,
        1,
        1,
    ]
    with pytest.raises(DefinitionStoreError, match=r"test_definitions\.py; edit it there"):
        app.agents.save("a", instruction="three")
    with pytest.raises(
        ConfigurationError, match=r"\(tool add, model\) that only .*test_definitions"
    ):
        app.agents.get("a")


def test_a_program_saves_its_agent_again_after_a_deletion(app):
    agent, _ = scripted(app, ["one", "two"])
    agent.ask("go")
    app.agents.delete("a")
    with pytest.raises(AgentNotFoundError):
        agent.ask("go")
    agent.stop()
    assert agent.ask("go").answer == "two"


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_an_export_imports_as_the_same_definition(app, tmp_path, form):
    keys = {"instruction": "Line one: é\n  line two ", "temperature": 0, "tools": ["echo"]}
    saved = app.agents.save("no", **keys, output_type={"type": "object"})
    write(f"a.{form}", app.agents.export("no", form))
    assert Legate(home=tmp_path / "other").agents.import_file(f"a.{form}") == saved


def test_a_project_loads_its_agents_and_tools(monkeypatch):
    write("legate.toml", "")
    write("tools/doubling.py", "from legate import tool\n@tool\ndef double(n: int): return 2 * n")
    write("agents/one.yaml", "name: one\ntools: [double, echo]\nplanning_strategy: react")
    write(
        "agents/two.py",
        "from legate import Agent\nfrom tools.doubling import double\n"
        "two = Agent('two', tools=[double])",
    )
    with OpenAIServer([call("double", n=21), "42"]) as server:
        write(".env", "".join(f"{name}={value}\n" for name, value in server.env.items()))
        write("legate.toml", f"model = '{server.model}'")
        monkeypatch.chdir("agents")
        app = Legate()
        assert app.agents.get("one").ask("21 twice?").answer == "42"
    assert app.sessions.messages("last")[2].text == "42"
    owners = {agent.name: agent.owner for agent in app.agents.list()}
    assert owners == {"one": "agents/one.yaml", "two": "agents/two.py"}
    for change in (lambda: app.agents.delete("one"), lambda: app.agents.rollback("one", 1)):
        with pytest.raises(DefinitionStoreError, match=r"agents/one\.yaml"):
            change()
    Path("one.yaml").unlink()
    assert Legate().agents.save("one", description="Free now").owner is None


def test_without_autoload_no_code_of_a_project_runs():
    write("legate.toml", "")
    write("agents/boom.py", "raise SystemExit")
    assert Legate(autoload=False).agents.list() == []


def test_outside_a_project_no_file_is_loaded_and_the_error_says_so():
    write("agents/boom.py", "raise SystemExit")
    write(".env", "GOOGLE_API_KEY=abc")
    assert Legate().agents.list() == []
    with pytest.raises(ConfigurationError, match=r"\.env sets GOOGLE_API_KEY, but is read only in"):
        Agent("a").ask("hi")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_yaml_reads_the_same_as_windows_saves_it(app, encoding):
    text = "name: a\r\ninstruction: |\r\n  Café\r\nplanning_strategy: ReAct \r\ntools:\r\n"
    write("a.YML", text, encoding)
    definition = app.agents.import_file("a.YML").definition
    assert (definition.instruction, definition.planning_strategy) == ("Café\n", "react")


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("agents/a.yaml", "name: a\ntools: [echo", r"a\.yaml, line 2: broken YAML"),
        ("agents/a.yaml", "name: a\n\tmodel: x", r"a\.yaml, line 2: broken YAML"),
        ("agents/a.yaml", "name: a\nname: b", "line 2: broken YAML: name is given twice"),
        ("agents/a.yaml", "name: a\ninstructions: x", "did you mean 'instruction'"),
        ("agents/a.yaml", "description: x", "name: Field required"),
        ("agents/a.yaml", "name: a\ntools: echo", "tools: give a list"),
        ("agents/a.yaml", "name: caf\xe9", "is not UTF-8 text"),
        ("agents/a.yaml", "", "must hold an agent's keys"),
        ("agents/a.yaml", "name: " + "[" * 5000, r"a\.yaml"),
        ("agents/a.yaml", "name: !!python/name:os.system", "broken YAML"),
        ("agents/a.yaml", "name: a\noutput_type: {type: dict}", r"a\.yaml.*not a JSON Schema"),
        ("agents/a.yaml", "name: good", "both define the agent 'good'"),
        ("agents/a.py", "\n1 / 0", r"a\.py, line 2: ZeroDivisionError"),
        ("agents/a.py", "def f(:", r"a\.py: SyntaxError: .*line 1"),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_file_is_named_and_nothing_is_saved(file, text, message):
    write("legate.toml", "")
    write("agents/0.yaml", "name: good")
    write(file, text, "latin-1")
    with pytest.raises(ConfigurationError, match=message) as caught:
        Legate().agents.list()
    assert "\n" not in str(caught.value)
    assert Legate().audit.log() == []
