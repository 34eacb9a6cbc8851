"""References, credentials, and keeping their values out of the log."""

import json
import logging
import os
from pathlib import Path

import pytest

from legate import ConfigurationError, McpConnectionError, ToolAuthError
from legate.auth.access import ConsentNeeded
from legate.domain.agent.mcp import McpServer
from legate.domain.agent.mcp_files import read_servers
from legate.tools.mcp.client import McpClient
from tests.tools.mcp.kit import agent_with, calls, heard, outcome, stdio

SECRET = "marker-5ecret-value"
REMOTE = ["http", "sse"]


def tokens(method=None):
    return [line["headers"].get("authorization") for line in heard(method) if "headers" in line]


def test_a_program_gets_its_own_variables_and_none_of_its_secrets_is_recorded(app, tmp_path):
    os.environ.update(MINE=SECRET, REGION="north-west", UNRELATED="x")
    app.auth.create_credential("vault", "http_bearer", bearer_token=f"other-{SECRET[::-1]}")
    env = {"API_TOKEN": "ENV:MINE", "HELD": "${credential:vault}", "AT": "${env:REGION}:${P:-80}"}
    (tmp_path / "sub").mkdir()
    with agent_with(app, stdio("--in=${REGION}", env=env, cwd="sub")) as agent:
        finished = outcome(app, agent, "env", "s")
        (died,) = agent.ask("die {}", session_id="s").pending
    seen = json.loads(finished["result"])
    assert (seen["API_TOKEN"], seen["HELD"], seen["AT"]) == (
        "[secret]",
        "[secret]",
        "north-west:80",
    )
    assert (seen["args"], seen["cwd"]) == (["--in=north-west"], str(tmp_path / "sub"))
    assert "UNRELATED" not in seen
    assert finished["credentials"] == ["vault"]
    assert "out of cheese [secret]" in died.why
    assert SECRET not in app.sessions.export("s")


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (
            "${NOT_SET}",
            ConfigurationError,
            "mcp_servers.raw.env.A: the variable NOT_SET is not set",
        ),
        ("${credential:lost}", ToolAuthError, "unknown credential 'lost'"),
    ],
)
def test_a_reference_to_nothing_starts_nothing(app, value, error, message):
    with pytest.raises(error, match=message):
        agent_with(app, stdio(env={"A": value})).ask("pid")
    assert heard() == []


@pytest.mark.parametrize("transport", REMOTE)
def test_each_request_has_the_credential_and_a_new_value_gets_a_new_connection(
    app, entry, transport
):
    app.auth.create_credential("c", "http_bearer", bearer_token="first-token")
    with agent_with(app, entry(transport, credential="c")) as agent:
        assert outcome(app, agent, "pid")["credentials"] == ["c"]
        assert set(tokens()) == {"Bearer first-token"}
        app.auth.rotate_credential("c", bearer_token="second-token")
        agent.ask("pid")
    assert (
        tokens("initialize")
        == tokens("tools/call")
        == ["Bearer first-token", "Bearer second-token"]
    )


@pytest.mark.parametrize("transport", REMOTE)
def test_a_mapping_may_put_a_key_in_the_query(app, entry, transport, caplog):
    caplog.set_level(logging.DEBUG)
    server = entry(transport)
    app.auth.create_credential("c", "api_key", api_key=SECRET)
    app.auth.create_scheme("in_query", "api_key", location="query", parameter="key")
    app.auth.create_mapping(server["url"], credential="c", scheme="in_query")
    with agent_with(app, server) as agent:
        assert outcome(app, agent, "pid")["credentials"] == ["c"]
    assert {line["path"].partition("?")[2] for line in heard()[1:]} == {f"key={SECRET}"}
    # Whichever of two filters comes first drops the query, or masks it.
    assert f'{server["url"]} "HTTP/1.0 200 OK"' in caplog.text.replace("?key=[secret]", "")
    assert SECRET not in caplog.text


def test_a_credential_that_is_mapped_elsewhere_goes_in_no_header(app, entry):
    app.auth.create_credential("c", "http_bearer", bearer_token=SECRET)
    app.auth.create_mapping("https://elsewhere.invalid/", credential="c")
    with pytest.raises(ToolAuthError, match="mapped to other URLs"):
        agent_with(app, entry("http", token="${credential:c}")).start()
    assert tokens() == []


@pytest.mark.parametrize("transport", REMOTE)
def test_a_refused_token_is_named_as_the_cause_and_masked(app, entry, transport):
    os.environ["MINE"] = SECRET
    Path("refusal.json").write_text(json.dumps([401, {}, None]))
    with pytest.raises(McpConnectionError) as raised:
        agent_with(app, entry(transport, token="ENV:MINE")).start()
    assert str(raised.value).endswith("'raw' answered HTTP 401 Unauthorized: no, Bearer [secret]")


@pytest.mark.parametrize("transport", REMOTE)
def test_a_redirect_to_another_origin_is_not_followed(app, entry, transport):
    os.environ["MINE"] = SECRET
    server, other = entry(transport, headers={"X-Key": "${MINE}"}), entry(transport)["url"]
    Path("refusal.json").write_text(json.dumps([307, {"Location": other}, None]))
    with pytest.raises(McpConnectionError, match="redirects to another origin"):
        agent_with(app, server).start()
    assert len({line["pid"] for line in heard() if "headers" in line}) == 1


class Tokens:
    """An Access that hands out these tokens, the next each time that one is rejected."""

    def __init__(self, *tokens):
        self.tokens = list(tokens)

    async def authorize(self, request, credential, scheme):
        if not self.tokens:
            raise ConsentNeeded("c", "https://provider.invalid/")
        request.headers["Authorization"] = self.tokens[0]
        return True

    async def rejected(self):
        return bool(self.tokens.pop(0))


@pytest.fixture
async def client(entry):
    client = McpClient(McpServer(**read_servers([entry("http")], "")[0]), None)
    yield client
    await client.deactivate()


async def test_users_with_their_own_tokens_have_their_own_connections(client):
    for user in ("ann", "bob", "ann"):
        await client.call("pid", {"type": "object"}, {}, Tokens(user))
    assert (tokens("initialize"), tokens("tools/call")) == (["ann", "bob"], ["ann", "bob", "ann"])


async def test_a_user_without_consent_does_not_get_anothers_connection(client):
    await client.call("pid", {"type": "object"}, {}, Tokens("ann"))
    with pytest.raises(ConsentNeeded):
        await client.call("pid", {"type": "object"}, {}, Tokens())
    assert calls() == ["pid"]


async def test_a_stale_token_is_renewed_for_a_listing_but_no_call_is_sent_twice(client):
    access = Tokens("stale", "fresh", "newest")
    Path("refusal.json").write_text(json.dumps([401, {}, "stale"]))
    assert await client.tools(access)
    Path("refusal.json").write_text(json.dumps([401, {}, "fresh"]))
    with pytest.raises(McpConnectionError, match="HTTP 401"):
        await client.call("pid", {"type": "object"}, {}, access)
    assert (calls(), access.tokens) == (["pid"], ["newest"])
