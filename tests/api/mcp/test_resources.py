import asyncio
import base64

import pytest
from mcp import MCPError
from mcp_types import ResourceTemplateReference

from legate.api.mcp import resources, subscriptions
from tests.api.mcp.clients import client_of, direct, read
from tests.api.serving import TOKEN
from tests.kit import scripted

ODD = "legate://sessions/team%2Fann%40example.com"


@pytest.fixture
def agent(app, monkeypatch):
    monkeypatch.setattr(resources, "_PAGE", 2)
    monkeypatch.setattr(subscriptions, "_POLL_S", 0.01)
    agent, _ = scripted(app, ["Hello."] * 9)
    agent.ask("Hi", session_id="private")
    for session_id in ("one", "two", "team/ann@example.com", "team/ann@example.com"):
        agent.ask(f"I have {TOKEN}", session_id=session_id, user_id="mcp")
    return agent


async def test_sessions_are_listed_and_read_a_page_at_a_time(app, agent):
    async with direct(app) as client:
        first = await client.list_resources()
        second = await client.list_resources(cursor=first.next_cursor)
        assert first.resources[0].uri == ODD
        assert [each.name for each in first.resources[1:] + second.resources] == ["two", "one"]
        assert second.next_cursor is None

        page = await read(client, ODD)
        assert (page["session"]["runs"], page["pending"]) == (2, [])
        assert [each["text"] for each in page["messages"]] == ["I have [secret]", "Hello."]
        page = await read(client, page["next"])
        assert (len(page["messages"]), page["next"]) == (2, None)
        page = await read(client, (await read(client, f"{ODD}/events"))["next"])
        assert [each["seq"] for each in page["events"]] == [3, 4]

        template = (await client.list_resource_templates()).resource_templates[0].uri_template
        reference = ResourceTemplateReference(uri=template)
        completed = await client.complete(reference, {"name": "session_id", "value": "tw"})
        assert completed.completion.values == ["two"]

        for path in ("private", "private/events", "last", "on", "nobody"):
            with pytest.raises(MCPError, match="unknown session"):
                await client.read_resource(f"legate://sessions/{path}")
        with pytest.raises(MCPError, match="unknown cursor"):
            await client.list_resources(cursor="next")


async def test_all_sessions_can_be_read_but_not_resumed(app, agent):
    async with direct(app, agents=[agent], all_sessions=True) as client:
        assert (await read(client, "legate://sessions/private"))["messages"][0]["text"] == "Hi"
        assert (await client.call_tool("resume_session", {"session_id": "private"})).is_error


async def test_a_programs_own_resources(app):
    async def notes(day):
        return f"On {day}, {TOKEN}"

    own = {
        "notes://{day}": notes,
        "notes://count": lambda: {"count": 1},
        "shop://files/logo.png": lambda: b"\xff" + TOKEN.encode(),
        "shop://broken": lambda: 1 / 0,
    }
    async with direct(app, resources=own) as client:
        assert [each.uri for each in (await client.list_resources()).resources] == list(own)[1:]
        assert (await read(client, "notes://May%201")).text == "On May 1, [secret]"
        assert await read(client, "notes://count") == {"count": 1}
        logo = await read(client, "shop://files/logo.png")
        assert (logo.mime_type, base64.b64decode(logo.blob)) == ("image/png", b"\xff[secret]")
        with pytest.raises(MCPError, match="shop://broken cannot be read: ZeroDivisionError"):
            await client.read_resource("shop://broken")
        with pytest.raises(MCPError, match="unknown resource 'shop://nothing'"):
            await client.read_resource("shop://nothing")


async def test_a_listener_hears_that_a_session_went_on(app, agent):
    async with direct(app) as client, client.listen(resource_subscriptions=[ODD]) as news:
        await agent.ask_async("More", session_id="team/ann@example.com")
        assert (await asyncio.wait_for(anext(aiter(news)), 60)).uri == ODD


@pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
async def test_an_older_client_subscribes(app, agent):
    news, level = asyncio.Queue(), [0]
    options = {"mode": "legacy", "message_handler": news.put}
    async with client_of(app, options, resources={"tank://level": lambda: level[0]}) as client:
        await client.subscribe_resource("tank://level")
        # The stream for notifications opens in the background, so one change could be missed.
        async with asyncio.timeout(60):
            while news.empty():
                level[0] += 1
                await asyncio.sleep(0.02)
        assert news.get_nowait().params.uri == "tank://level"
        await client.unsubscribe_resource("tank://level")
