"""Listing and calling tools, on servers that behave."""

import sys

import pytest
from mcp.types import CallToolResult

from legate import Attachment, ConfigurationError, McpProtocolError
from legate.tools.mcp.results import value_of
from tests.kit import assert_sound, run_python
from tests.tools.mcp.kit import SDK, agent_with, calls, heard, offered, outcome, stdio
from tests.tools.mcp.raw_server import TOOLS


@pytest.mark.slow
def test_a_server_on_the_sdk_works_over_each_transport(app, entry):
    url = entry("http", script=SDK)["url"]
    servers = {
        "stdio": {"command": sys.executable, "args": [SDK, "stdio"]},
        "http": {"url": url},
        "sse": {"url": url.replace("/mcp", "/sse")},
    }
    with agent_with(app, *({"name": name} | keys for name, keys in servers.items())) as agent:
        for name in servers:
            assert outcome(app, agent, f"{name}__add", a=2, b=3)["result"] == 5
            assert outcome(app, agent, f"{name}__words", text="a b")["result"] == ["a", "b"]
            failed = outcome(app, agent, f"{name}__broken")
            assert (failed["status"], failed["error_class"]) == ("error", "McpRemoteToolError")
    assert offered(app)["http__add"].description == "Add two integers."
    assert_sound(app)


@pytest.mark.parametrize(
    "how", ["stdio", "stdio --modern", "http", "http --json", "http --modern", "sse"]
)
def test_every_page_is_offered_and_a_servers_errors_are_failed_calls(app, entry, how):
    with agent_with(app, entry(*how.split())) as agent:
        assert outcome(app, agent, "echo", text="héllo\n")["result"] == "héllo\n"
        assert list(offered(app)) == sorted(TOOLS)
        failed, refused = outcome(app, agent, "fail"), outcome(app, agent, "refuse")
    assert failed["error"] == "the MCP server 'raw' says that fail failed: the disk is full"
    assert refused["error"] == "the MCP server 'raw' answered with error -32602: not like that"
    assert failed["status"] == refused["status"] == "error"
    assert calls() == ["echo", "fail", "refuse"]


def test_a_listing_that_never_ends_is_refused(app):
    with pytest.raises(McpProtocolError, match="'raw' lists more than 1,000 pages of tools"):
        agent_with(app, stdio("--endless")).start()


def test_a_server_may_have_no_tools(app):
    with agent_with(app, stdio("--toolless"), tools=["echo"]) as agent:
        assert agent.ask('echo {"message": "hi"}').answer == "hi"


@pytest.mark.parametrize(
    ("keys", "effects"),
    [
        ({}, ["write", "write", "write"]),
        ({"trust_hints": True}, ["idempotent", "write", "read"]),
        ({"trust_hints": True, "effects": {"pid": "write"}}, ["idempotent", "write", "write"]),
        ({"effects": {"*": "read", "fail": "write"}}, ["read", "write", "read"]),
    ],
)
def test_tools_are_chosen_and_are_writes_unless_the_entry_says_otherwise(app, keys, effects):
    with agent_with(app, stdio(tools=["pid", "echo", "fail"], **keys)) as agent:
        agent.ask("pid")
    assert {name: spec.effect for name, spec in offered(app).items()} == dict(
        zip(["echo", "fail", "pid"], effects, strict=True)
    )


@pytest.mark.parametrize("key", ["tools", "approval"])
def test_a_misspelt_tool_is_refused(app, key):
    with pytest.raises(ConfigurationError, match=f"mcp_servers.raw.{key}: unknown tool 'ecco'"):
        agent_with(app, stdio(**{key: ["ecco"]})).start()


@pytest.mark.parametrize("how", ["stdio --tells", "stdio", "stdio --modern", "http", "sse --tells"])
def test_a_changed_list_is_offered_from_the_next_run(app, entry, how):
    with agent_with(app, entry(*how.split())) as agent:
        outcome(app, agent, "grow", "s")
        assert "new" not in offered(app)
        assert outcome(app, agent, "new", "s")["result"] == "new ran at home"
    assert_sound(app)


def test_a_server_that_tells_of_changes_is_listed_once(app):
    with agent_with(app, stdio("--tells")) as agent:
        agent.ask("pid")
        agent.ask("pid")
    assert len([line for line in heard("tools/list") if "params" not in line]) == 1


@pytest.mark.parametrize(
    ("tool", "change"), [("echo", "has changed the schema of"), ("fail", "no longer offers")]
)
def test_an_approved_call_is_not_made_of_a_tool_that_has_changed(app, tool, change):
    with agent_with(app, stdio("--tells", approval=[tool])) as agent:
        [pending] = agent.ask(tool).pending
        agent.ask("mutate")
        assert f"'raw' {change} {tool}" in app.pending.approve(pending.id).answer
    assert calls() == ["mutate"]


def said(*texts):
    return [{"type": "text", "text": text} for text in texts]


IMAGE = {"type": "image", "mimeType": "image/png", "data": "AAAA" * 1000}
PICTURE = Attachment(bytes(3000), "image/png")


@pytest.mark.parametrize(
    ("content", "structured", "value"),
    [
        ([], None, ""),
        (said("one", "two"), None, "one\ntwo"),
        (said('{"a": 1}'), {"a": 1}, {"a": 1}),
        ([], {"a": 1}, {"a": 1}),
        (said("12"), {"content": "12"}, "12"),
        (said("1", "2"), {"result": [1, 2]}, [1, 2]),
        (said("One found"), {"ids": [7]}, {"text": "One found", "data": {"ids": [7]}}),
        ([*said("See:"), IMAGE], None, ["See:", PICTURE]),
        ([IMAGE, IMAGE], {"a": 1}, [{"a": 1}, PICTURE, PICTURE]),
        (
            [IMAGE | {"type": "audio", "mimeType": "audio/wav"}],
            None,
            Attachment(bytes(3000), "audio/wav"),
        ),
        ([IMAGE | {"data": ""}], None, "[image: image/png, not shown: an attachment is empty]"),
        ([IMAGE], {"content": [IMAGE]}, PICTURE),
        ([{"type": "resource_link", "uri": "x://a", "name": "A"}], None, "[link: x://a, A]"),
        (
            [{"type": "resource", "resource": {"uri": "x://a", "text": "words"}}],
            None,
            "[resource: x://a]\nwords",
        ),
        (
            [{"type": "resource", "resource": {"uri": "x://a", "blob": "AAA="}}],
            None,
            Attachment(bytes(2), name="a"),
        ),
    ],
)
def test_a_result_is_said_once_and_its_files_are_attachments(content, structured, value):
    assert value_of(CallToolResult(content=content, structured_content=structured)) == value


def test_the_sdk_is_not_imported_until_a_server_is_used():
    code = """
        import legate.cli.root
        from legate import Agent
        from legate.testing import ScriptedModel

        Agent("idle", mcp_servers=[{"command": "x"}])
        Agent("plain", model=ScriptedModel("Hi."), planning_strategy="react").ask("Hello")
        print([name for name in ("mcp", "mcp_types", "httpx2") if name in sys.modules])
    """
    assert run_python(code) == "[]\n"
