"""The ways to write an entry."""

import pytest

from legate import Agent, ConfigurationError
from legate.domain.agent.mcp_files import read_servers

FILES = {"command": "npx", "args": ["-y", "@scope/server-files", "."]}
URL = "https://tools.invalid"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([FILES], {"name": "server-files", "type": "stdio"}),
        (
            {"fs": FILES | {"autoApprove": ["x"], "description": "Files"}},
            {"name": "fs", "auto_approve": ["x"]},
        ),
        ({"mcpServers": {"fs": FILES, "off": FILES | {"disabled": True}}}, {"name": "fs"}),
        ({"servers": {"fs": FILES}, "inputs": []}, {"name": "fs"}),
        ({"servers": FILES}, {"name": "servers"}),
        ([{"url": f"{URL}/mcp"}], {"name": "tools-invalid", "type": "http"}),
        ([{"serverUrl": f"{URL}/sse"}], {"type": "sse", "url": f"{URL}/sse"}),
        ([{"transport": "streamable-http", "url": f"{URL}/sse"}], {"type": "http"}),
        ([{"url": URL, "token": "ENV:T"}], {"headers": {"Authorization": "Bearer ${T}"}}),
        (
            [FILES | {"env": {"MAX_TOKENS": 9, "TOKEN_FILE": "t", "DEBUG": True}}],
            {"env": {"MAX_TOKENS": "9", "TOKEN_FILE": "t", "DEBUG": "true"}},
        ),
    ],
)
def test_the_usual_spellings_are_read(given, expected):
    [entry] = read_servers(given, "mcp_servers")
    assert {key: entry[key] for key in expected} == expected
    Agent("a", mcp_servers=given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ('{"preferences": {"menuBarEnabled": false}}', "this file has no servers"),
        ('{"globalShortcut": ""}', "this file has no servers"),
        ("npx", "give a list of servers, or servers by name"),
        (FILES, "give a list of servers, or servers by name"),
        ([{}], "a server of type stdio needs a command"),
        ([{"comand": "x"}], "unknown key 'comand'"),
        ([FILES | {"url": URL}], "command is not for a server of type http"),
        ([{"url": "ftp://x"}], "url: give http:// or https://"),
        ([{"url": URL, "type": "ws"}], "type: Input should be"),
        ([{"url": URL, "token": "${T}", "headers": ["x"]}], "headers: Input should be"),
        ([FILES | {"args": "a b"}], "args: Input should be a list"),
        ([FILES | {"timeout": 0}], "timeout: Input should be greater"),
        ([FILES | {"name": "x"}] * 2, "two servers are named 'x'"),
        ([FILES | {"env": {"API_KEY": "hunter22"}}], "env.API_KEY looks like a secret"),
        ([{"url": URL, "token": "hunter22"}], "headers.Authorization looks like a secret"),
        ([{"url": f"{URL}/?apiKey=hunter22"}], "url.apiKey looks like a secret"),
        ([{"command": "x", "args": ["--api-key", "hunter22"]}], "args.--api-key looks like a"),
        ([{"command": "x", "args": ["--token=hunter22"]}], "args.--token looks like a"),
        ([FILES | {"args": ["--header", "Authorization: Bearer hunter22"]}], "looks like a"),
        ([FILES | {"args": ["-e", "API_KEY=hunter22"]}], "args.API_KEY looks like a"),
        ([FILES | {"args": ["postgresql://ann:hunter22@db/shop"]}], "URL's password looks like"),
        ([FILES | {"env": {"API_KEY": "${UNSET:-hunter22}"}}], "env.API_KEY looks like a"),
        ([FILES | {"env": {"GITHUB_PAT": "hunter22"}}], "env.GITHUB_PAT looks like a"),
    ],
)
def test_a_bad_entry_is_refused_in_a_line(given, message):
    with pytest.raises(ConfigurationError, match=message) as raised:
        Agent("a", mcp_servers=given)
    assert "\n" not in str(raised.value)
    assert "hunter22" not in str(raised.value)


def test_servers_without_names_get_the_same_ones_in_any_order():
    servers = [{"command": "run", "args": ["server.py", folder]} for folder in "ab"]
    assert read_servers(servers, "") == read_servers(servers[::-1], "")[::-1]
