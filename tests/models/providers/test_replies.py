"""What every provider's replies and failures become."""

import asyncio
import json
import os
import threading

import pytest

from legate.domain.messages import ModelError, Request, ToolCall
from legate.models.names import wire_name
from tests.models.providers.peers import SERVERS, peers
from tests.models.remote import HELLO, Peer, exchange, tool
from tests.servers import anthropic, bedrock
from tests.servers.anthropic import AnthropicServer
from tests.servers.base import Call, Failure, Raw, Turn, call, sse
from tests.servers.bedrock import BedrockServer
from tests.servers.hosted import (
    AzureResponsesServer,
    DeepSeekServer,
    GroqServer,
    MistralServer,
    OpenRouterServer,
    chunk,
)

pytestmark = pytest.mark.slow
peer = peers(*SERVERS)
streaming = peers(*SERVERS, streamed=[True])
whole = peers(*SERVERS, streamed=[False])
deepseek = peers(DeepSeekServer)
any_sdk = peers(AnthropicServer, BedrockServer, GroqServer)
groq = peers(GroqServer)
openrouter = peers(OpenRouterServer)


def word(peer, anthropic, bedrock, others):
    return {AnthropicServer: anthropic, BedrockServer: bedrock}.get(type(peer.server), others)


async def test_text_calls_and_usage_are_read(peer):
    calls = [Call("add", {"a": 1}, "abcdefghi"), Call("add", None, "jklmnopqr")]
    peer.server.script = [Turn("Adding, né.\u2028", calls, thought="Let me see.")]
    reply = await peer.ask(tools=[tool()])
    assert reply.text == "Adding, né.\u2028"
    assert "".join(peer.deltas) == (reply.text if peer.streamed else "")
    assert len(peer.deltas) != 1
    assert reply.calls == (
        ToolCall(name="add", arguments={"a": 1}, id="abcdefghi"),
        ToolCall(name="add", arguments={}, id="jklmnopqr"),
    )
    used = reply.usage
    assert (used.input_tokens, used.output_tokens, used.cached_tokens) == (10, 8, 4)
    at_openrouter = isinstance(peer.server, OpenRouterServer)
    assert used.cache_write_tokens == word(peer, 2, 2, 2 if at_openrouter else 0)
    assert used.reasoning_tokens == word(peer, 0, 0, 3)
    assert used.cost == (0.25 if at_openrouter else None)
    assert not reply.truncated
    assert bool(peer.sent.get("stream")) == (peer.streamed and word(peer, True, False, True))


async def test_a_name_that_providers_refuse_is_mapped_both_ways(whole):
    whole.server.script = [call(wire_name("files.read")), "Done."]
    reply = await whole.ask(tools=[tool("files.read")])
    assert reply.calls[0].name == "files.read"
    await whole.ask(HELLO, *exchange(reply), tools=[tool("files.read")])


async def test_a_reply_that_reaches_its_limit_says_so(peer):
    finish = word(peer, "max_tokens", "max_tokens", "length")
    peer.server.script = [Turn("One, two", finish=finish), Turn("<think>So far", finish=finish)]
    assert (await peer.ask()).truncated
    error = await peer.failure()
    assert "output limit" in str(error)
    assert error.usage.output_tokens == 5
    assert "So far" not in "".join(peer.deltas)


async def test_a_reply_that_the_server_broke_off_is_no_answer(deepseek):
    deepseek.server.script = [Turn("One, two", finish="insufficient_system_resource")]
    error = await deepseek.failure()
    assert "insufficient_system_resource" in str(error)
    assert (error.retryable, error.usage.output_tokens) == (True, 5)


async def test_a_thought_in_tags_is_no_part_of_the_text(peer):
    about_tags = "Models write <think>so</think> first."
    peer.server.script = [" <think>\nIt is 2 < 4.\n</think>\n\nFour.", about_tags, "<"]
    assert [(await peer.ask()).text for _ in range(3)] == ["Four.", about_tags, "<"]
    assert "".join(peer.deltas) == (f"Four.{about_tags}<" if peer.streamed else "")


async def test_a_refusal_is_not_retried(peer):
    if isinstance(peer.server, GroqServer | MistralServer):
        peer.server.script = [Failure(400, "Blocked by a guardrail.")]
    else:
        peer.server.script = [
            Turn(finish=word(peer, "refusal", "content_filtered", "content_filter"))
        ]
    error = await peer.failure()
    assert "blocked" in str(error).lower()
    assert not error.retryable


async def test_each_error_takes_one_request_and_says_whether_to_retry(whole):
    cases = [
        (Failure(429, "Slow down.", {"retry-after": "7"}), True, 7, False),
        (Failure(500, "Oops."), True, None, False),
        (Failure(529, "Overloaded."), True, None, False),
        (Failure(401, "Who are you?"), False, None, False),
        (Failure(400, "prompt is too long: 210000 tokens"), False, None, True),
        (Failure(307, "Elsewhere.", {"location": whole.server.url}), False, None, False),
    ]
    for count, (failure, *expected) in enumerate(cases, 1):
        whole.server.script = [failure]
        error = await whole.failure()
        assert failure.message in str(error)
        assert [error.retryable, error.retry_after, error.overflow] == expected
        assert (error.status, len(whole.server.requests)) == (failure.status, count)


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
async def test_a_reply_that_is_not_one_can_be_retried(peer):
    streamed = word(
        peer, "text/event-stream", "application/vnd.amazon.eventstream", "text/event-stream"
    )
    bodies = [
        Raw(b"<html>A proxy's page</html>", content_type="text/html"),
        Raw({}),
        Raw([1]),
        Raw({"choices": [{"message": 5}], "content": 5, "output": 5}),
        Raw(b'event: message_start\ndata: {"choices": 5}\n\n', content_type=streamed),
        Raw(b"", content_type=streamed),
        Raw(b'{"id": ', drop=True),
        Turn(),
    ]
    for body in bodies:
        peer.server.script = [body]
        assert (await peer.failure()).retryable, body
    assert len(peer.server.requests) == len(bodies)


async def test_a_huge_reply_is_refused(any_sdk):
    any_sdk.server.script = [Raw(iter(lambda: b" " * 2**20, None))]
    error = await any_sdk.failure()
    assert (str(error), error.retryable) == ("the reply is larger than 16 MB", False)


async def test_a_cut_stream_can_be_retried(streaming):
    streaming.server.script = [Turn("The answer is", [call("add", a=1)], cut=True)]
    error = await streaming.failure(tools=[tool()])
    assert (str(error), error.retryable) == ("the reply was cut short", True)


async def test_an_error_of_the_listener_is_its_own(streaming):
    def listener(text):
        raise KeyError(text)

    streaming.server.script = ["Hello."]
    with pytest.raises(KeyError):
        await streaming.model.respond(Request("", "", [HELLO]), listener)


async def test_a_cancelled_call_hangs_up(any_sdk):
    asked, hung_up = threading.Event(), threading.Event()

    def wait(body):
        asked.set()
        any_sdk.server.connections[0].recv(1)
        hung_up.set()
        return "Too late."

    any_sdk.server.script = wait
    asking = asyncio.create_task(any_sdk.ask())
    assert await asyncio.to_thread(asked.wait, 30)
    asking.cancel()
    with pytest.raises(asyncio.CancelledError):
        await asking
    assert await asyncio.to_thread(hung_up.wait, 30)


async def test_a_connection_is_used_again(streaming):
    streaming.server.script = ["One.", "Two."]
    await streaming.ask()
    await streaming.ask()
    assert len(streaming.server.connections) == 1


async def test_a_server_that_is_down_can_be_retried():
    with AnthropicServer() as gone:
        os.environ.update(gone.env)
    error = await Peer(gone, False).failure()
    assert error.retryable
    assert str(error).startswith("the connection to 127.0.0.1")


async def test_groqs_failed_call_is_a_bad_sample(groq):
    fields = {"code": "tool_use_failed", "failed_generation": '{"name": "add", "arguments": {}}'}
    error = {"message": "Failed to call a function.", "type": "invalid_request_error", **fields}
    in_stream = sse(chunk({"content": ""}), {"error": error})
    groq.server.script = [in_stream if groq.streamed else Raw({"error": error}, 400)]
    failure = await groq.failure(tools=[tool()])
    assert (failure.retryable, failure.retry_after) == (True, 0)
    assert "Failed to call a function." in str(failure)


async def test_openrouter_gives_the_cause_of_its_providers_error(openrouter):
    raw = json.dumps({"error": {"message": "prompt is too long: 210000 tokens"}})
    error = {"error": {"code": 400, "message": "Provider returned error", "metadata": {"raw": raw}}}
    late = sse(chunk({"content": "So"}), error) if openrouter.streamed else Raw(error)
    for response in (Raw(error, 400), late):
        openrouter.server.script = [response]
        failure = await openrouter.failure()
        assert "prompt is too long" in str(failure)
        assert (failure.status, failure.overflow, failure.retryable) == (400, True, False)


async def test_an_error_in_anthropics_stream_has_a_status_and_is_billed(serve):
    start = {"type": "message_start", "message": anthropic.message([], None)}
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    failure = await Peer(serve(AnthropicServer([anthropic.stream(start, error)])), True).failure()
    assert (str(failure), failure.status, failure.retryable) == ("Overloaded", 529, True)
    assert failure.usage.input_tokens == 10


async def test_a_spend_limit_is_not_retried(serve):
    limit = Failure(429, fields={"details": {"error_code": "enforced_spend_limit_reached"}})
    assert not (await Peer(serve(AnthropicServer([limit])), False).failure()).retryable


@pytest.mark.parametrize(
    ("name", "status", "retryable"),
    [
        ("throttlingException", 429, True),
        ("modelStreamErrorException", 424, True),
        ("validationException", 400, False),
    ],
)
async def test_an_error_in_bedrocks_stream_has_a_status(serve, name, status, retryable):
    frames = bedrock.event_stream(bedrock.event(name, {"message": "Not now."}, "exception"))
    with pytest.raises(ModelError, match=r"^Not now\.$") as raised:
        await Peer(serve(BedrockServer([frames])), True).ask()
    assert (raised.value.status, raised.value.retryable) == (status, retryable)


async def test_a_stream_of_azures_responses_can_fail_or_be_cut(serve):
    response = {"id": "resp_1", "created_at": 1, "model": "gpt-5.6", "status": "in_progress"}
    created = {"type": "response.created", "response": response | {"output": []}}
    text = {"type": "response.output_text.delta", "item_id": "m", "delta": "So", "content_index": 0}
    error = {"code": "context_length_exceeded", "message": "Your input exceeds the context window."}
    failed = {"type": "response.failed", "response": response | {"error": error}}
    script = [sse(created, text), sse(created, failed), sse(created, {"type": "error", **error})]
    peer = Peer(serve(AzureResponsesServer(script)), True)
    cut, *overflows = [await peer.failure() for _ in script]
    assert (str(cut), cut.retryable) == ("the reply was cut short", True)
    assert [each.overflow for each in overflows] == [True, True]
