"""MCP tools in the rest of Legate: names, safety, approvals, files, forks, imports and replay."""

import gc
import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from legate import Agent, ConfigurationError, Legate, tool
from legate.cli import run
from legate.models.names import wire_name
from tests.kit import assert_sound, data, run_python
from tests.servers.base import call
from tests.servers.openai import OpenAIServer
from tests.tools.mcp.kit import RAW, agent_with, calls, heard, offered, outcome, running, stdio

LONG = "org.example." + "x" * 68


@tool
def create_issue() -> str:
    """File an issue."""
    return "create_issue ran locally"


def trackers():
    return [
        stdio("create_issue", *more, name=name, env={"PLACE": name}, tools=["create_issue", *more])
        for name, more in (("hub", [LONG]), ("lab", []))
    ]


@pytest.fixture
def cli(capfd):
    def cli(*arguments, status=0):
        capfd.readouterr()
        assert run(list(arguments)) == status, capfd.readouterr()
        return "".join(capfd.readouterr())

    return cli


def test_clashing_and_long_names_are_stable_and_the_log_names_the_server(app, serve):
    def respond(body):
        last = body["messages"][-1]
        return last["content"] if last["role"] == "tool" else call(last["content"])

    provider = serve(OpenAIServer(respond))
    places = {
        "create_issue": None,
        "hub__create_issue": "hub",
        "lab__create_issue": "lab",
        LONG: "hub",
    }
    for servers in (trackers(), trackers()[::-1]):
        keys = {"tools": [create_issue], "mcp_servers": servers, "planning_strategy": "react"}
        with Agent("a", model=provider.model, app=app, **keys) as agent:
            for name, place in places.items():
                assert agent.ask(wire_name(name)).answer.endswith(place or "locally")
                [requested] = data(app, "tool.requested")
                assert (requested["tool"], requested["server"]) == (name, place)
    [sent] = {tuple(t["function"]["name"] for t in body["tools"]) for body in provider.requests}
    assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in sent)
    assert len(set(sent)) == 4


@pytest.mark.parametrize(
    ("safety", "allowed"),
    [
        ({"deny": ["create_issue"]}, [LONG]),
        ({"deny": ["hub__*"]}, ["create_issue", "lab__create_issue"]),
        ({"allow": ["lab__create_issue"]}, ["lab__create_issue"]),
        ("read_only", []),
    ],
)
def test_a_safety_profile_knows_a_tool_by_its_own_name_and_by_its_servers(app, safety, allowed):
    names = ["create_issue", "hub__create_issue", "lab__create_issue", LONG]
    with agent_with(app, *trackers(), tools=[create_issue], safety=safety) as agent:
        assert [n for n in names if outcome(app, agent, n)["status"] == "success"] == allowed


def test_a_denied_tool_stays_denied_when_its_name_no_longer_clashes(app):
    absent = {"name": "lab", "command": "no-such-program", "optional": True}
    with agent_with(app, trackers()[0], absent, safety={"deny": ["hub__create_issue"]}) as agent:
        assert outcome(app, agent, "create_issue")["status"] == "refused"


def test_a_misspelt_name_in_a_safety_profile_is_refused(app):
    with pytest.raises(ConfigurationError, match="safety: unknown tool 'dye'"):
        agent_with(app, stdio(), safety={"deny": ["dye"]}).start()
    assert running() == []


def test_an_approved_call_goes_to_the_process_that_the_agent_has(app):
    with agent_with(app, stdio(approval=True)) as agent:
        [pending] = agent.ask("pid").pending
        assert calls() == []
        assert [int(app.pending.approve(pending.id).answer)] == running()
    assert len(heard("start")) == 1


@pytest.mark.slow
def test_a_saved_agent_is_run_approved_and_shown_from_the_command_line(cli, serve):
    model = serve(OpenAIServer([call("echo", text="approved words"), "Done."])).model
    entry = {key: value for key, value in stdio(approval=["echo"]).items() if key != "name"}
    servers = json.dumps({"mcpServers": {"notes": entry}})
    options = ["--model", model, "--planning-strategy", "react", "--mcp-servers-json", servers]
    cli("agent", "save", "a", *options)
    assert heard() == []
    cli("agent", "execute", "a", "Echo", status=3)
    assert (calls(), running()) == ([], [])
    [pending] = json.loads(cli("pending", "list", "--json"))
    approve = "from legate.cli import run; sys.exit(run(['pending', 'approve', sys.argv[1]]))"
    assert "Done." in run_python(approve, pending["id"])
    assert (calls(), running()) == (["echo"], [])
    shown = cli("session", "show", "last")
    assert "approved words" in shown
    assert "notes" in shown


def test_a_graphs_nodes_have_their_own_servers_in_a_projects_file(cli, tmp_path):
    def node(place, **keys):
        server = stdio(name=place, args=["raw.py", "stdio"], tools=["echo"], env={"AT": place})
        return {"type": "tool", "mcp_servers": [server], **keys}

    nodes = {
        "one": node("north", arguments={"text": "{{ input }}!"}, output_key="said"),
        "two": node("south", arguments={"text": "{{ said }}?"}),
    }
    graph = {
        "name": "g",
        "entry_node": "one",
        "nodes": nodes,
        "edges": [{"from": "one", "to": "two"}],
    }
    Path("legate.toml").touch()
    Path("agents").mkdir()
    Path("agents/g.yaml").write_text(yaml.safe_dump(graph))
    shutil.copy(RAW, "raw.py")
    assert "hi!?" in cli("agent", "execute", "g", "hi")
    assert len({line["pid"] for line in heard("tools/call")}) == 2
    assert running() == []
    cli("session", "replay", "--all", "--current")


def test_a_later_run_replays_in_a_new_process_with_no_server(app):
    script = Path(shutil.copy(RAW, "raw.py"))
    server = stdio(args=[str(script), "stdio"])
    with agent_with(app, server, instruction="Be brief.") as agent:
        outcome(app, agent, "echo", "first", text="one")
        outcome(app, agent, "echo", "second", text="two")
    script.unlink()
    before = heard()
    code = """
        import json
        from legate import Legate
        from tests.tools.mcp.kit import agent_with

        with Legate() as app:
            print(app.sessions.replay("second").identical)
            for instruction in ("Be brief.", "Be kind."):
                agent = agent_with(app, json.loads(sys.argv[1]), instruction=instruction)
                replay = app.sessions.replay("second", current=True)
                print(replay.identical)
        [divergence] = replay.divergences
        print("mcp" in sys.modules, divergence.seq, divergence.diff)
    """
    *identical, imported, seq, diff = run_python(code, json.dumps(server)).split(maxsplit=5)
    assert (identical, imported, heard()) == (["1", "1", "0"], "False", before)
    requests = [e.seq for e in app.sessions.events("second") if e.type == "model.requested"]
    assert int(seq) == requests[0]
    assert "Be brief." in diff
    assert "Be kind." in diff


def test_replay_against_the_present_notices_another_choice_of_tools(app):
    with agent_with(app, stdio()) as agent:
        agent.ask("pid")
    agent = agent_with(app, stdio(tools=["pid"]))
    [divergence] = app.sessions.replay("last", current=True).divergences
    assert "echo" in divergence.diff
    assert len(heard("start")) == 1


def first(app, event_type, session_id):
    return next(e.seq for e in app.sessions.events(session_id) if e.type == event_type)


def test_a_fork_asks_before_it_repeats_a_write(app):
    with agent_with(app, stdio()) as agent:
        outcome(app, agent, "echo", "s", text="once")
    at = first(app, "model.responded", "s")
    assert app.sessions.fork("s", at, recorded_tools=True).answer == "once"
    [pending] = app.sessions.fork("s", at).pending
    assert (calls(), len(heard("start"))) == (["echo"], 1)
    assert app.pending.approve(pending.id).answer == "once"
    assert (calls(), running()) == (["echo", "echo"], [])
    assert "echo" in offered(app)
    assert_sound(app)


def test_an_imported_session_starts_only_a_program_that_a_local_agent_names(app, tmp_path):
    server = stdio(effects={"pid": "read"})
    with agent_with(app, server) as agent:
        agent.ask("pid", session_id="s")
    at, export = first(app, "model.responded", "s"), app.sessions.export("s").encode()
    Path("heard.jsonl").unlink()
    with Legate(home=tmp_path / "elsewhere") as other:
        other.sessions.import_file(export)
        local = agent_with(other, stdio("--another"))
        refused = other.sessions.fork("s", at)
        assert refused.status == "suspended"
        assert "no agent 'a' here has that MCP server" in refused.error_message
        assert heard() == []
        local = agent_with(other, server)
        assert other.sessions.fork("s", at).success
        assert (calls(), local.running) == (["pid"], False)


@pytest.mark.parametrize("is_kept", [False, True])
def test_an_approved_call_goes_to_its_own_users_server(app, is_kept):
    def agent_for(user):
        return agent_with(app, stdio(env={"WHO": user}, approval=True))

    anns = agent_for("ann")
    (request,) = anns.ask("env", user_id="ann").pending
    if not is_kept:
        del anns
        gc.collect()
    bobs = agent_for("bob")
    bobs.ask("pid", user_id="bob")
    assert '"WHO": "ann"' in app.pending.approve(request.id).answer
