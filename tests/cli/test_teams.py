"""Teams from YAML files and commands, on a model server."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from rich.cells import cell_len

from legate import Agent
from tests.cli.test_timeline import rows
from tests.kit import send, sent
from tests.runtime.teams.kit import calling, says
from tests.servers.openai import OpenAIServer

REVIEW = """
    name: docs/review
    entry_node: draft
    max_iterations: 3
    nodes:
      draft: {instruction: draft, output_key: text}
      check:
        instruction: check
        model: openai/strict
        output_type: {type: object, properties: {score: {type: integer}}, required: [score]}
        output_key: verdict
      publish: {type: tool, tools: [send], arguments: {to: "{{ text }}"}}
    edges:
      - {from: draft, to: check}
      - {from: check, to: publish, condition: verdict.score >= 8}
      - {from: check, to: end, condition: "verdict.score < 0"}
      - {from: check, to: draft}
"""


@pytest.fixture
def review(project, serve):
    """The graph, whose checker gives the scores that the input lists."""
    project("tools/mail.py", "from tests.kit import send")
    project("agents/review.yaml", REVIEW)
    scores, models = [], {}

    def reply(body):
        system, *_, last = (message["content"] for message in body["messages"])
        models[system.split()[0]] = body["model"]
        if "What" not in last:
            scores[:] = map(int, last.split())
        return f"v{len(scores)}" if system == "draft" else json.dumps({"score": scores.pop(0)})

    os.environ["LEGATE_MODEL"] = serve(OpenAIServer(reply)).model
    return models


def test_a_graph_takes_each_of_its_edges(cli, review):
    def run(scores, status=0):
        result = cli("agent", "execute", "docs/review", scores, "--json", status=status).json
        events = cli("session", "events", "last", "--json").json
        nodes = [event["data"]["label"] for event in events if event["type"] == "child.started"]
        return " ".join(nodes), result["result"]["content"]["result"], result["best_effort"]

    assert run("3 9") == ("draft check draft check publish", "sent to v1", None)
    assert run("0 -1") == ("draft check draft check", {"score": -1}, None)
    assert run("1 2 3 9", status=1) == (
        "draft check draft check draft check",
        {"score": 3},
        "iteration_cap",
    )
    assert (sent(), review["check"] != review["draft"], review["check"]) == (["v1"], True, "strict")
    assert cli("session", "replay", "--all", "--current", "--json").json["identical"] == 3


def test_a_graph_is_drawn_and_exported(cli, review):
    assert cli("agent", "export", "docs/review", "--format", "mermaid").out == textwrap.dedent("""\
        flowchart TD
          subgraph n1["docs/review (graph)"]
            n2["draft"]
            n3["check"]
            n4["publish"]
            n5(["start"]) --> n2
            n2 --> n3
            n3 -->|"verdict.score #62;= 8"| n4
            n3 -->|"verdict.score #60; 0"| n6(["end"])
            n3 --> n2
          end
    """)
    cli("agent", "export", "docs/review", "-o", "copy.yaml")
    Path("copy.yaml").write_text(Path("copy.yaml").read_text().replace("docs/review\n", "copy\n"))
    cli("agent", "import", "copy.yaml")
    assert cli("agent", "execute", "copy", "9", "--quiet").out == "sent to v1\n"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("to: publish,", "to: end,", "nodes.publish: no edge leads to it from 'draft'"),
        (
            "to: publish,",
            "to: publsh,",
            "edges.1.to: unknown node 'publsh'; did you mean 'publish'?",
        ),
        ("entry_node: draft", "", "entry_node: name the first node"),
        (", condition: verdict.score >= 8", "", "edges.2: it is never taken"),
        (">= 8", "=> 8", "edges.1.condition: 'verdict.score => 8' is no expression"),
        ("[send]", "[sned]", "nodes.publish: unknown tool 'sned'"),
        ("output_key: text", "output_key: 'usr:text'", "nodes.draft: output_key: the state key"),
        ("output_key: text", "outputkey: text", "nodes.draft: unknown key 'outputkey'"),
        ("{instruction: draft, output_key: text}", "nobody", "nodes.draft: unknown agent 'nobody'"),
        ("{instruction: draft, output_key: text}", "docs/review", "nodes.draft: it makes a cycle"),
        (
            "max_iterations: 3",
            "before_tool_callback: guards:no",
            "before_tool_callback: guards:no cannot be imported",
        ),
    ],
)
def test_a_bad_graph_is_refused_with_its_file_and_key(refused, project, review, old, new, message):
    project("agents/review.yaml", REVIEW.replace(old, new))
    assert f"review.yaml: {message}" in refused("agent", "execute", "docs/review", "9")
    assert review == {}


def test_a_file_names_its_callbacks(cli, project, review):
    project("guards.py", "def dry(tool, arguments, context):\n    return f'would {tool.name}'")
    project("agents/review.yaml", REVIEW + "    before_tool_callback: guards:dry")
    assert (cli("agent", "execute", "docs/review", "9", "--quiet").out, sent()) == (
        "would send\n",
        [],
    )
    assert "callback before_tool gave would send" in cli("session", "show", "last").out


def test_commands_make_a_team(cli, refused, server):
    server.script = ["one", "two", "three"]
    assert "sub_agents.1: unknown agent 'nobody'" in refused(
        "agent", "save", "twice", "--type", "sequential", "--sub-agents", "helper,nobody"
    )
    cli(
        "agent",
        "save",
        "twice",
        "--type",
        "sequential",
        "--sub-agents",
        "helper,helper",
        "--output-key",
        "app:last",
    )
    assert cli("agent", "execute", "twice", "go", "--quiet").out == "two\n"
    assert cli("session", "state", "last").json == {"app:last": "two"}
    cli("agent", "save", "boss", "--can-delegate-to", "helper")
    assert (
        cli("agent", "execute", "boss", "go", "--transfer-to", "helper", "--quiet").out == "three\n"
    )
    assert "it makes a cycle" in refused("agent", "save", "helper", "--sub-agents", "twice")


def test_the_timeline_is_a_tree_with_each_branch_together(cli, app):
    helper = says("helper", calling("send", to="ada"), tools=[send])
    boss = says(
        "boss", calling("agent_transfer_to_helper", task="Send."), 0.05, can_delegate_to=[helper]
    )
    both = Agent("both", type="parallel", sub_agents=[boss, says("quick", output_key="q")])
    Agent(
        "flow", type="loop", sub_agents=[both], loop_condition="q", answer="{{ q }}", app=app
    ).ask("Go")
    text = cli("session", "show", "last").out
    assert max(map(cell_len, text.splitlines())) <= 80
    assert [" ".join(row[5:].split()) for row in rows(text) if " model " not in row] == [
        "user Go",
        "┌ agent both round 1",
        "│ ┌ agent boss",
        '│ │ call agent_transfer_to_helper(task="Send.")',
        "│ │ ┌ agent helper",
        '│ │ │ call send(to="ada") write',
        "│ │ │ result sent to ada",
        "│ │ └ answer sent to ada helper",
        "│ │ result sent to ada",
        "│ └ answer sent to ada boss",
        "│ ┌ agent quick",
        '│ │ state q = "quick done"',
        "│ └ answer quick done quick",
        "└ answer boss: both",
        "sent to ada …",
        "check yes: q",
        "answer quick done",
    ]


PLUGIN = {
    "pyproject.toml": """
        [project]
        name = "acme-legate"
        version = "1"
        [project.entry-points."legate.tools"]
        weather = "acme:weather"
        broken = "acme:missing"
        [project.entry-points."legate.models"]
        acme = "acme:AcmeModel"
        [build-system]
        requires = ["hatchling"]
        build-backend = "hatchling.build"
        [tool.hatch.build]
        include = ["acme.py"]
    """,
    "acme.py": """
        from legate import Reply, ToolCall, tool

        @tool(effect="read")
        def weather(city: str) -> str:
            "Today's weather."
            return f"Rain in {city}"

        class AcmeModel:
            native_tools = True

            def __init__(self, name):
                self.name = f"acme/{name}"

            async def respond(self, request, on_text=None):
                last = request.messages[-1]
                if last.role == "tool":
                    return Reply(text=f"{last.text}, says {self.name}")
                return Reply(calls=(ToolCall(name="weather", arguments={"city": last.text}),))
    """,
}


@pytest.mark.slow
def test_an_installed_package_adds_a_tool_and_a_provider(start):
    Path("acme").mkdir()
    for name, text in PLUGIN.items():
        Path("acme", name).write_text(textwrap.dedent(text))
    install = ["pip", "install", "--quiet", "--no-index", "--no-build-isolation", "--target=site"]
    subprocess.run([sys.executable, "-m", *install, "./acme"], check=True)

    def legate(*arguments):
        return "".join(start(*arguments, env=os.environ | {"PYTHONPATH": "site"}).communicate())

    legate(
        "agent", "save", "a", "-t", "weather", "--model", "acme/large", "--planning-strategy=react"
    )
    assert legate("agent", "execute", "a", "Oslo", "--quiet") == "Rain in Oslo, says acme/large\n"
    assert "'broken' (acme:missing) cannot be loaded" in legate("tool", "info", "broken")
    listed = legate("tool", "list")
    assert "Today's weather." in listed
    assert "'broken' (acme:missing) cannot be loaded" in listed
