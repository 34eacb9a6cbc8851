"""The configuration files of other MCP clients."""

import itertools
import json
import os
from pathlib import Path

import pytest

from legate import Agent, ConfigurationError
from legate.domain.agent.definition import Definition
from tests.tools.mcp.kit import agent_with, offered, outcome, stdio

RUN, AT = {"command": "run"}, {"url": "https://tools.invalid/mcp"}
VS_CODE = """\ufeff// Shared with the team.
{
  "inputs": [{"id": "pin", "password": true}, {"id": "team-name", "default": "a//b"},],
  "servers": { /* "old": {}, */
    "@acme/notes": {
      "command": "run", "args": ["/* ,] */", "\\"//", "${input:team-name}",],
      "env": {"PIN": "${input:pin}"}, "envFile": ".env", "dev": {"watch": "*.ts"}, // last
    },
  },
}"""


def one(entry, **settings):
    return {"mcpServers": {"s": entry}, **settings}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            VS_CODE,
            {
                "name": "acme-notes",
                "args": ["/* ,] */", '"//', "${INPUT_TEAM_NAME:-a//b}"],
                "env": {"PIN": "${INPUT_PIN_SECRET}"},
                "env_file": ".env",
            },
        ),
        ({"editor.fontSize": 9, "mcp": {"inputs": [], "servers": {"s": RUN}}}, RUN),
        ({"context_servers": {"s": RUN | {"source": "custom"}}}, RUN),
        ({"context_servers": {"s": RUN | {"enabled": True, "remote": False}}}, RUN),
        ({"context_servers": {"s": AT | {"settings": {}}}}, AT),
        (
            one({"command": r'npx -y @a/b@latest "C:\My Notes" #1', "args": ["-v"], "env": {}}),
            {"command": "npx", "args": ["-y", "@a/b@latest", r"C:\My Notes", "#1", "-v"]},
        ),
        (one({"command": '"/My App/run" -v'}), {"command": "/My App/run", "args": ["-v"]}),
        (one({"command": "/My App/run"}), {"command": "/My App/run", "args": None}),
        (
            {
                "$schema": "x",
                "mcp": {
                    "s": {"type": "local", "command": ["a", "b"], "environment": {"A": "{env:B}"}},
                    "off": RUN | {"enabled": False},
                },
            },
            {"type": "stdio", "command": "a", "args": ["b"], "env": {"A": "${B}"}},
        ),
        (
            one(AT | {"type": "remote", "oauth": False}),
            {"type": "http", "oauth": {"enabled": False}},
        ),
        (
            one(RUN | {"env": {"API_KEY": "$MINE"}, "timeout": 15000, "trust": False}),
            {"env": {"API_KEY": "${MINE}"}, "timeout": 15, "auto_approve": []},
        ),
        (one(RUN | {"args": ["-c", "$A"], "env": {"A": "b"}}), {"args": ["-c", "$A"]}),
        (one(RUN | {"timeout": "15000"}), {"timeout": 15}),
        (one(RUN | {"timeout": 60, "tools": ["*"]}), {"timeout": 60, "tools": None}),
        (
            one(RUN | {"includeTools": ["a", "b"], "excludeTools": ["b"]}),
            {"tools": ["a", "b"], "exclude_tools": ["b"]},
        ),
        ({"mcpServers": {"a": RUN, "b": RUN}, "mcp": {"excluded": ["a"]}}, {"name": "b"}),
        ({"mcpServers": {"a": RUN, "b": RUN}, "mcp": {"allowed": ["a"]}}, {"name": "a"}),
        (one({"url": "${BASE:-https://tools.invalid}/mcp"}), {"type": "http"}),
        (
            one(AT | {"auth": {"CLIENT_ID": "a", "CLIENT_SECRET": "${env:B}"}}),
            {"oauth": {"client_id": "a", "client_secret": "${env:B}"}},
        ),
        (
            one(AT | {"oauth": {"callbackPort": 8080}}),
            {"oauth": {"redirect_uri": "http://localhost:8080/callback"}},
        ),
        (
            {"mcp_servers": {"s": AT | {"bearer_token_env_var": "T", "tool_timeout_sec": 7200}}},
            {"headers": {"Authorization": "Bearer ${T}"}, "timeout": 7200},
        ),
        (one(RUN | {"default_tools_approval_mode": "prompt"}), {"auto_approve": []}),
    ],
    ids=itertools.count(),
)
def test_a_file_means_what_it_does_to_its_own_client(given, expected):
    definition = Agent("a", mcp_servers=given).definition
    [entry] = definition.written()["mcp_servers"]
    assert {key: entry.get(key) for key in expected} == expected
    assert Definition.parse(definition.written(), "") == definition


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (one(RUN | {"exclude_tool": ["a"]}), "did you mean 'exclude_tools'"),
        (one(RUN | {"requireApproval": True}), "unknown key 'requireApproval'"),
        (one({"command": "npx notes --api-key hunter22"}), "no place for one"),
        (one({"command": "npx 'hunter22"}), "quotation mark is not closed"),
        (one(RUN | {"sandboxEnabled": True}), "no sandbox for a server"),
        (one(RUN | {"enabled": "false"}), "enabled: give true or false"),
        (one(RUN | {"tools": ["a"], "includeTools": ["b"]}), "both give its tools"),
        (one(RUN | {"tools": {"a": {"approval_mode": "prompt"}}}), "tools: Input should be a list"),
        (one(RUN, permissions={"deny": ["mcp__s"]}), "'permissions' may restrict tools"),
        (one(RUN, excludeTools=["a"]), "'excludeTools' may restrict tools"),
        (one(RUN, disabledMcpjsonServers=["s"]), "may restrict tools"),
        ({"mcp": {"s": RUN}, "agent": {"x": {"tools": {"s*": False}}}}, "'agent.x.tools' may"),
        (one(RUN | {"args": ["${command:pick}"]}), "cannot fill in"),
        (one(AT | {"oauth": {"clientId": "a", "clientSecret": "hunter22"}}), "no place for one"),
        (one(AT | {"oauth": {"tokenUrl": "x"}}), "oauth: unknown key 'tokenUrl'"),
        ('{\n/* a\nb */ "servers": }', "line 3 column 17"),
        ('{"servers": {}} /* ' + "/* " * 100_000, "is not JSON"),
    ],
    ids=itertools.count(),
)
def test_what_cannot_be_applied_is_refused(given, message):
    with pytest.raises(ConfigurationError, match=message) as raised:
        Agent("a", mcp_servers=given)
    assert "hunter22" not in str(raised.value)


def test_a_program_gets_its_folder_its_inputs_and_its_file_of_variables(app, tmp_path):
    Path("vars").write_text("A=1\nB='2'\nAPI_KEY=marker-5ecret\nLEGATE_API_TOKEN=x\n", "utf-8-sig")
    keys = {"envFile": "${workspaceFolder}${/}vars", "env": {"B": "${input:team}"}}
    with pytest.raises(ConfigurationError, match="the variable INPUT_TEAM is not set"):
        agent_with(app, stdio(**keys)).start()
    os.environ["INPUT_TEAM"] = "red"
    with agent_with(app, stdio("${workspaceFolder}", disabledTools=["die"], **keys)) as agent:
        seen = json.loads(outcome(app, agent, "env")["result"])
    assert [seen.get(name) for name in ("A", "B", "API_KEY", "LEGATE_API_TOKEN", "args")] == [
        *("1", "red", "[secret]", None, [str(tmp_path)])
    ]
    assert ("pid" in offered(app), "die" in offered(app)) == (True, False)


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"excludeTools": ["dye"]}, "unknown tool 'dye'"), ({"envFile": "lost"}, "No such file")],
)
def test_a_name_that_matches_nothing_is_an_error(app, keys, message):
    with pytest.raises(ConfigurationError, match=message):
        agent_with(app, stdio(**keys)).start()
