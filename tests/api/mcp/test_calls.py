import asyncio
import threading

import pytest
from mcp import MCPError
from mcp_types import CreateMessageResult, ElicitResult, ImageContent, TextContent

from legate import Agent, Attachment, ConfigurationError, NotFoundError, Tool, ToolError, tool
from legate.api import McpOffer, create_app, mcp_caller
from legate.testing import ScriptedModel, call
from tests.api.mcp.clients import client_of, direct, names, session_of, text
from tests.api.serving import TOKEN, eventually
from tests.files import CHART, PDF, WAV, b64
from tests.kit import add, assert_sound, fail, said, scripted, send, sent

pytestmark = pytest.mark.slow

FORM = {"type": "object", "properties": {"size": {"type": "integer"}}, "required": ["size"]}


@tool(approval=True)
def guarded(to: str) -> str:
    """Send, once a person agrees."""
    return send(to)


@tool(effect="idempotent", name="give back/it")
def give(value: object) -> object:
    return value


@tool
async def interview() -> object:
    mcp_caller.progress(1, 2, f"with {TOKEN}")
    mcp_caller.log("hidden", "debug")
    mcp_caller.log(f"asking with {TOKEN}", "warning")
    return [await mcp_caller.elicit("Which size?", FORM), await mcp_caller.sample("A colour?")]


async def test_tools_keep_their_shape_and_each_call_is_a_session(app, mode):
    async with client_of(app, {"mode": mode}, tools=[add, give, send, fail]) as client:
        listed = (await client.list_tools()).tools
        assert app.agents.list() == []
        total = await client.call_tool("add", {"a": 1, "b": 2})
        echoed = await client.call_tool("give back/it", {"value": {"key": "plain"}})
        masked = await client.call_tool("give back/it", {"value": {"key": TOKEN}})
        failed = await client.call_tool("fail", {"message": f"no luck with {TOKEN}"})
        wrong = await client.call_tool("add", {"a": "one"})
        with pytest.raises(MCPError, match="unknown tool 'ad'; did you mean 'add'"):
            await client.call_tool("ad")
        app.agents.stop("mcp/add")
        stopped = await client.call_tool("add", {"a": 1, "b": 2})

    hints = [(t.name, t.annotations.read_only_hint, t.annotations.idempotent_hint) for t in listed]
    assert hints[:3] == [("add", True, True), ("give back/it", False, True), ("send", False, False)]
    assert listed[0].description == "Add two integers."
    assert listed[0].input_schema["required"] == ["a", "b"]
    assert (text(total), total.is_error) == ("3", False)
    assert echoed.structured_content == {"key": "plain"}
    assert (masked.is_error, "the arguments hold [secret]" in text(masked)) == (True, True)
    assert (text(failed), failed.is_error) == ("RuntimeError: no luck with [secret]", True)
    assert wrong.is_error
    assert "valid integer" in text(wrong)
    assert stopped.is_error
    assert "'mcp/add' is stopped" in text(stopped)
    row = app.sessions.get(session_of(total))
    assert (row.agent, row.user_id, row.status) == ("mcp/add", "mcp", "success")
    assert {event.actor for event in app.sessions.events(row.id)} == {"mcp:api"}
    assert len(app.sessions.list()) == 5
    assert_sound(app)


async def test_only_what_is_wholly_a_content_block_is_sent_as_one(app):
    image = ImageContent(data="AAAA", mime_type="image/png")
    lookalike = {"type": "text", "text": "a row", "id": 7}
    async with direct(app, tools=[give, tool(name="photo")(lambda: image)]) as client:
        assert (await client.call_tool("photo")).content == [image]
        row = await client.call_tool("give back/it", {"value": lookalike})
        assert row.structured_content == lookalike
        assert text(await client.call_tool("give back/it", {"value": []})) == "[]"


async def test_a_tools_attachments_reach_the_client(app):
    files = [CHART, WAV, PDF, Attachment(b"a,b", name="my rows.csv")]
    async with direct(app, tools=[tool(name="draw")(lambda: files)]) as client:
        said, chart, sound, pdf, rows = (await client.call_tool("draw")).content
    assert "chart.png" in said.text
    assert (chart.type, chart.mime_type, chart.data) == ("image", "image/png", b64(CHART))
    assert (sound.type, sound.data) == ("audio", b64(WAV))
    assert (pdf.resource.blob, rows.resource.text) == (b64(PDF), "a,b")
    assert rows.resource.uri.endswith("/my%20rows.csv")


async def test_an_agent_goes_on_in_its_sessions_and_in_no_one_elses(app):
    agent, model = scripted(app, ["Private.", "Hello.", "Again."])
    agent.ask("Hi", session_id="anns", user_id="ann")
    Agent("b", type="tool", tools=["current_time"], app=app).ask(
        "{}", session_id="guests", user_id=None
    )
    async with direct(app, agents=[agent]) as client:
        first = await client.call_tool("run_agent_a", {"prompt": "One"})
        session_id = first.structured_content["session_id"]
        second = await client.call_tool("run_agent_a", {"prompt": "Two", "session_id": session_id})
        for name, arguments, cause in [
            ("run_agent_a", {"prompt": "Tell", "session_id": "anns"}, "not a session of 'mcp'"),
            ("run_agent_a", {"prompt": "Tell", "session_id": "guests"}, "not a session of 'mcp'"),
            ("resume_session", {"session_id": "anns"}, "unknown session 'anns'"),
            ("run_agent_a", {"prompt": " "}, "the input is empty"),
            ("run_agent_a", {"text": "Hi"}, "prompt"),
        ]:
            refused = await client.call_tool(name, arguments)
            assert refused.is_error
            assert cause in text(refused)
        out_of_script = await client.call_tool("run_agent_a", {"prompt": "Three"})

    assert [each.text for each in first.content] == ["Hello.", f"session_id: {session_id}"]
    assert second.structured_content["answer"] == "Again."
    assert said(model.requests[2]) == [("user", "One"), ("assistant", "Hello."), ("user", "Two")]
    assert (out_of_script.is_error, out_of_script.structured_content["status"]) == (True, "error")
    assert_sound(app)


async def test_by_default_the_agents_that_can_run_are_offered_as_they_are_now(app):
    for name in ("team/echo", "team_echo", "resting"):
        app.agents.save(name, type="tool", tools=["echo"], arguments={"message": name})
    app.agents.stop("resting")
    Agent("elsewhere", model=ScriptedModel([]), app=app).start()
    async with direct(app) as client:
        plain, marked, last = await names(client)
        assert (plain, last) == ("run_agent_team_echo", "resume_session")
        assert text(await client.call_tool(marked, {"prompt": "Hi"})) == "team/echo"
        assert text(await client.call_tool(plain, {"prompt": "Hi"})) == "team_echo"
        app.agents.save("team_echo", arguments={"message": "edited"})
        assert text(await client.call_tool(plain, {"prompt": "Hi"})) == "edited"
        with pytest.raises(MCPError, match="unknown tool 'echo'"):
            await client.call_tool("echo", {"message": "Hi"})


async def test_a_call_that_needs_approval_waits_for_a_person(app):
    agent, _ = scripted(app, [call("guarded", to="bob"), "Sent."], tools=[guarded])
    async with direct(app, tools=[guarded], agents=[agent]) as client:
        for name, arguments, decide, outcome in [
            ("guarded", {"to": "eve"}, app.pending.deny, "a person denied this call"),
            ("guarded", {"to": "ann"}, app.pending.approve, "sent to ann"),
            ("run_agent_a", {"prompt": "Go"}, app.pending.approve, "Sent."),
        ]:
            before, waiting = sent(), await client.call_tool(name, arguments)
            (request,) = app.pending.list()
            assert waiting.structured_content["status"] == "suspended"
            assert waiting.structured_content["pending"][0]["id"] == request.id
            assert request.id in text(waiting)
            assert request.session_id in text(waiting)
            resume = "resume_session", {"session_id": request.session_id}
            assert (await client.call_tool(*resume)).structured_content["status"] == "suspended"
            assert sent() == before
            decide(request.id, resume=False)
            assert text(await client.call_tool(*resume)) == outcome
    assert sent() == ["ann", "bob"]
    assert_sound(app)


async def test_a_background_tool_gives_a_job_to_ask_after(app):
    may_end = threading.Event()

    @tool(background=True)
    def slow() -> str:
        may_end.wait(60)
        mcp_caller.progress(1)  # Its call has ended, and no one listens.
        return "done"

    async with direct(app, tools=[slow]) as client:
        assert await names(client) == ["slow", "check_job_status"]
        job_id = (await client.call_tool("slow")).structured_content["job_id"]
        may_end.set()
        status = await client.call_tool("check_job_status", {"job_id": job_id, "wait_seconds": 60})
    assert status.structured_content == {
        "job_id": job_id,
        "job_status": "completed",
        "result": "done",
    }
    assert_sound(app)


async def test_a_cancelled_call_cancels_its_run(app, mode):
    began = threading.Event()

    @tool(effect="read")
    async def hang() -> None:
        began.set()
        await asyncio.Future()

    async with client_of(app, {"mode": mode}, tools=[hang]) as client:
        calling = asyncio.create_task(client.call_tool("hang"))
        assert await asyncio.to_thread(began.wait, 60)
        calling.cancel()
        is_cancelled = lambda: app.sessions.get("last").status == "cancelled"  # noqa: E731
        assert await asyncio.to_thread(eventually, is_cancelled)
    assert_sound(app)


async def test_a_tool_talks_to_the_client(app, mode):
    heard, sizes = [], [{"size": 3}, None, {"size": "large"}]

    async def hear(*news):
        heard.append(news if len(news) > 1 else news[0].data)

    async def fill_in(context, params):
        assert (params.message, params.requested_schema) == ("Which size?", FORM)
        content = sizes.pop(0)
        return ElicitResult(action="accept" if content else "decline", content=content)

    async def answer(context, params):
        return CreateMessageResult(role="assistant", content=TextContent(text="Red"), model="m")

    options = {"elicitation_callback": fill_in, "sampling_callback": answer}
    options |= {"mode": mode, "logging_callback": hear, "log_level": "info"}
    async with client_of(app, options, tools=[interview]) as client:
        filled = await client.call_tool("interview", progress_callback=hear)
        assert set(heard) == {(1, 2, "with [secret]"), "asking with [secret]"}
        assert text(filled) == '[{"size": 3}, "Red"]'
        assert text(await client.call_tool("interview")) == '[null, "Red"]'
        assert "does not fit the form: size" in text(await client.call_tool("interview"))
    assert_sound(app)


async def test_asking_fails_without_a_client_that_answers(app):
    async with direct(app, tools=[interview]) as client:
        refused = await client.call_tool("interview")
    assert (refused.is_error, text(refused)) == (True, "the MCP client does not offer elicitation")
    with pytest.raises(ToolError, match="no MCP client"):
        await interview()


async def test_a_tool_that_holds_a_resource_is_active_until_the_server_stops(app):
    happened = []

    class Counter(Tool):
        name = "count"

        def activate(self):
            happened.append("activate")

        def deactivate(self):
            happened.append("deactivate")

        def run(self):
            happened.append("run")

    async with direct(app, tools=[Counter()]) as client:
        await asyncio.gather(client.call_tool("count"), client.call_tool("count"))
    assert happened == ["activate", "run", "run", "deactivate"]


@pytest.mark.parametrize(
    ("offer", "cause"),
    [
        ({"tools": ["calculater"]}, "did you mean 'calculator'"),
        ({"tools": "echo"}, "tools is a list"),
        ({"tools": [add, add]}, "two tools named 'add'"),
        ({"tools": ["delegate_task"]}, "only in an agent"),
        ({"agents": ["nobody"]}, "unknown agent 'nobody'"),
        ({"agents": [add]}, "agents or their names"),
        ({"resources": {"notes://a": "text"}}, "to a function"),
        ({"user_id": ""}, "a user id is text"),
    ],
)
def test_a_wrong_offer_stops_the_start(app, offer, cause):
    with pytest.raises((ConfigurationError, NotFoundError), match=cause):
        create_app(app, mcp=McpOffer(**offer))


async def test_an_incomplete_run_is_an_error_with_its_answer_so_far(app):
    agent, _ = scripted(app, [call("add", a=1, b=2), "About 3."], max_iterations=1)
    async with direct(app, agents=[agent]) as client:
        result = await client.call_tool("run_agent_a", {"prompt": "1 + 2?"})
    assert (result.is_error, result.structured_content["status"]) == (True, "incomplete")
    assert [block.text for block in result.content[:2]] == [
        "Incomplete: the run reached max_iterations before it had finished",
        "About 3.",
    ]
