"""A consent that is given over A2A or `/mcp` serves that API token alone."""

import asyncio
import re
import uuid

import pytest

from legate import Agent, ConfigurationError, tool
from legate.api import McpOffer, create_app
from legate.testing import FunctionModel
from tests.api.serving import ok, served
from tests.application.credentials.kit import agent_name, caller, for_users
from tests.kit import assert_sound

pytestmark = pytest.mark.slow


def over_a2a(http, token, agent, text, session):
    message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": text}]}
    params = {"message": message | {"contextId": session}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
    headers = {"Authorization": f"Bearer {token}", "A2A-Version": "1.0"}
    said = str(ok(http.post(f"/a2a/{agent}", json=body, headers=headers)))
    assert ("TASK_STATE_AUTH_REQUIRED" in said) == ("state=" in said)
    return said


def over_mcp(http, token, agent, text, session):
    from tests.api.mcp.clients import connected

    async def ask():
        async with connected(str(http.base_url.join("/mcp")), token) as client:
            arguments = {"prompt": text, "session_id": session}
            return str(await client.call_tool(f"run_agent_{agent}", arguments))

    return asyncio.run(ask())


@pytest.mark.parametrize("send", [over_a2a, over_mcp])
def test_a_consent_serves_only_its_api_token(app, provider, send):
    url, agent = for_users(app, provider), caller(app)
    one, two = (app.tokens.create(name, "operator").token for name in ("one", "two"))
    app.register(agent)
    offer = McpOffer(agents=[agent])
    with served(create_app(app, mcp=offer)) as http:

        def link(token, session):
            said = send(http, token, agent.name, url, session)
            return re.search(rf"{provider.url}/auth\?[^\s'\"\\]+", said)[0]

        first, second = link(one, "first"), link(two, "second")
        consent = app.auth.finish_consent(provider.consent(first))
        assert consent.user_id == "legate:token:one"
        assert [(run.session_id, run.status) for run in consent.runs] == [("first", "success")]
        link(two, "third")
        for others in ({}, {"user_id": "mcp"}):
            assert agent.ask(url, **others).pending[0].kind == "consent"
        app.auth.finish_consent(provider.consent(second))
        send(http, one, agent.name, url, "first")
        ones, twos = (f"Bearer {token}" for token in provider.issued)
        assert [each["authorization"] for each in provider.calls] == [ones, twos, twos, ones]

        agent.ask(url, session_id="first")
        send(http, two, agent.name, url, "first")
        assert "start a new session" in app.sessions.export("first")
        with pytest.raises(ConfigurationError, match="cannot begin with"):
            agent.ask(url, user_id=consent.user_id)
        assert len(provider.calls) == 4

        app.tokens.revoke("one")
        link(app.tokens.create("one", "operator").token, "fourth")
    assert_sound(app)


def test_a_call_over_mcp_does_not_make_an_agent_one_users_own(app):
    model = FunctionModel(lambda request: "Hello.")
    token, notes = app.tokens.create("one", "operator").token, []

    @tool(effect="read")
    def read_notes() -> list:
        """Holds state, so its agent might be a user's own."""
        return notes

    agent = Agent(agent_name(), model=model, tools=[read_notes], planning_strategy="react", app=app)
    with served(create_app(app, mcp=McpOffer(agents=[agent]))) as http:

        def chat(user):
            messages = [{"role": "user", "content": "Hi."}]
            body = {"model": agent.name, "messages": messages, "user": user}
            headers = {"Authorization": f"Bearer {token}"}
            return http.post("/v1/chat/completions", json=body, headers=headers)

        assert "Hello." in over_mcp(http, token, agent.name, "Hi.", "first")
        assert "Hello." in over_a2a(http, token, agent.name, "Hi.", "second")
        assert ok(chat("bob"))["choices"][0]["message"]["content"] == "Hello."

        agent.ask("Hi.", user_id="ann")
        assert "made for another user" in chat("eve").text
