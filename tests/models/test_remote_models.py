"""What every remote adapter does, streamed and not."""

import asyncio
import gzip
import itertools
import subprocess
import sys
import threading
import time
from email.utils import formatdate

import pytest

from legate.domain.messages import Message, Reply, Request, ToolCall
from legate.domain.values import MAX_BYTES
from legate.models.base import Model
from tests.models.remote import AWKWARD_SCHEMAS, HELLO, arguments, exchange, peer_fixture, tool
from tests.servers.base import Call, Failure, Raw, Turn, call, encode, sse
from tests.servers.gemini import GeminiServer
from tests.servers.ollama import OllamaServer
from tests.servers.openai import OpenAIServer
from tests.servers.responses import ResponsesServer

pytestmark = pytest.mark.slow

peer = peer_fixture(OpenAIServer, ResponsesServer, GeminiServer, OllamaServer)


def output_limit(peer):
    words = {GeminiServer: "MAX_TOKENS", ResponsesServer: "max_output_tokens"}
    return words.get(type(peer.server), "length")


async def test_text_and_usage_arrive_without_the_thoughts(peer):
    text = "Grüße,\u2028world.\n\ndata: 🙂"
    peer.server.script = [Turn(text, thought="Let me think.")]

    reply = await peer.ask()

    assert isinstance(peer.model, Model)
    assert (reply.text, reply.calls, reply.truncated) == (text, (), False)
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (10, 8)
    assert "".join(peer.deltas) == (text if peer.streamed else "")
    assert len(peer.deltas) != 1


async def test_parallel_calls_beside_text_go_back_with_empty_results(peer):
    peer.server.script = [Turn("Adding.", [call("add", a=1), call("add", a=None, b_c=[])]), "Done."]

    reply = await peer.ask(tools=[tool()])
    answer = await peer.ask(HELLO, *exchange(reply, result=""), tools=[tool()])

    assert reply.text == "Adding."
    assert [made.arguments for made in reply.calls] == [{"a": 1}, {"a": None, "b_c": []}]
    assert answer.text == "Done."


async def test_calls_whose_ids_repeat_or_are_missing_make_a_valid_history(peer):
    peer.server.script = [[Call("add", {"a": 1}, id) for id in ("x", "x", "")], "Done."]

    reply = await peer.ask(tools=[tool()])

    assert [made.id for made in reply.calls] == ["x", "x", ""]
    assert (await peer.ask(HELLO, *exchange(reply), tools=[tool()])).text == "Done."


async def test_history_from_elsewhere_is_accepted_with_no_tools_offered(peer):
    made = (ToolCall(name="files.read", arguments='{"cut'), ToolCall(name="", arguments={}))
    peer.server.script = ["Done."]

    reply = await peer.ask(HELLO, *exchange(Reply(calls=made, opaque={"other": 1})), HELLO)

    assert reply.text == "Done."
    assert "tools" not in peer.sent


async def test_missing_arguments_and_unknown_names_reach_the_caller(peer):
    peer.server.script = [Call("no.such tool")]

    [made] = (await peer.ask(tools=[tool()])).calls

    assert (made.name, made.arguments) == ("no.such tool", {})


async def test_tools_with_names_that_providers_refuse_can_be_called(peer):
    names = ["a.b", "a b", "a/b", "a_b", "größe", "1st", "x." * 70]
    tools = [tool(name) for name in names]

    def call_every_tool(body):
        declared = body["tools"][0].get("functionDeclarations")
        return [call(f["name"]) for f in declared or [t.get("function", t) for t in body["tools"]]]

    peer.server.script = call_every_tool
    first = await peer.ask(tools=tools)
    second = await peer.ask(HELLO, *exchange(first), tools=tools[::-1])

    assert [made.name for made in first.calls] == names
    assert [made.name for made in second.calls] == names[::-1]


async def test_awkward_schemas_are_sent_in_an_accepted_form(peer):
    peer.server.script = lambda _: "{}"

    await peer.ask(tools=[tool(name, schema) for name, schema in AWKWARD_SCHEMAS.items()])
    for schema in AWKWARD_SCHEMAS.values():
        await peer.ask(output_schema=schema)

    assert len(peer.server.requests) == 1 + len(AWKWARD_SCHEMAS)
    assert peer.server.refusals == []


@pytest.mark.parametrize("schema", [{"type": "string"}, {"$ref": "#/$defs/Gone"}])
async def test_a_tool_whose_schema_cannot_be_sent_is_named_before_any_request(peer, schema):
    error = await peer.failure(tools=[tool("fine", arguments()), tool("odd", schema)])

    assert "'odd'" in str(error)
    assert not error.retryable
    assert peer.server.requests == []


async def test_text_that_hits_the_output_limit_is_marked(peer):
    peer.server.script = [Turn("Once upon a", finish=output_limit(peer))]

    reply = await peer.ask()

    assert (reply.text, reply.truncated) == ("Once upon a", True)


async def test_an_empty_reply_is_an_error_that_carries_its_usage(peer):
    peer.server.script = [Turn(), Turn(thought="Hmm.", finish=output_limit(peer))]

    empty, thoughtful = await peer.failure(), await peer.failure()

    assert "empty reply" in str(empty)
    assert "output limit" in str(thoughtful)
    assert (empty.retryable, empty.retry_after, empty.usage.total_tokens) == (True, 0, 15)
    assert (thoughtful.retryable, thoughtful.usage.total_tokens) == (False, 18)


async def test_an_error_status_is_one_attempt_with_the_providers_message(peer):
    for status in (400, 401, 404, 408, 409, 429, 500, 503):
        peer.server.script = [Failure(status, "Not\nnow.")]

        error = await peer.failure()

        assert str(error).startswith(f"Not now. (HTTP {status} from http://127.0.0.1:")
        assert (error.status, error.retry_after) == (status, None)
        assert error.retryable == (status >= 408)
    assert len(peer.server.requests) == 8


async def test_the_delay_that_the_server_asks_for_is_passed_on(peer):
    asked = [
        {"Retry-After": "7"},
        {"Retry-After": "7", "retry-after-ms": "1500"},
        {"Retry-After": formatdate(0, usegmt=True)},
        {"Retry-After": "soon"},
        {"Retry-After": formatdate(time.time() + 86_400, usegmt=True)},
    ]
    peer.server.script = [Failure(429, headers=headers) for headers in asked]

    delays = [(await peer.failure()).retry_after for _ in asked]

    assert delays == [7, 1.5, 0, None, pytest.approx(86_400, rel=0.1)]


async def test_a_proxys_error_page_becomes_one_short_line(peer):
    peer.server.script = [Raw(b"<h1>Bad gateway</h1>\n\xff " * 5000, 502), Raw(b"", 503)]

    page, blank = await peer.failure(), await peer.failure()

    assert str(page).startswith("<h1>Bad gateway</h1>")
    assert len(str(page).partition(" (HTTP 502 from ")[0]) <= 500
    assert "\n" not in str(page)
    assert str(blank).startswith("no message (HTTP 503 from ")
    assert blank.retryable


async def test_a_body_of_the_wrong_shape_is_a_model_error(peer):
    fields = ("choices", "candidates", "message", "output", "usage", "usageMetadata", "error")
    bodies = [b"", b"<html>", b"\xff", b"[" * 100_000, None, 3, "text", [], [1], {}]
    bodies += [dict.fromkeys(fields[:n], odd) for n in (4, 6, 7) for odd in (7, "x", [None], [{}])]
    bodies += [{"choices": [{"message": 1}], "candidates": [{"content": {"parts": 1}}]}]
    peer.server.script = [*map(Raw, bodies), *map(sse, bodies)]

    errors = [await peer.failure() for _ in bodies * 2]

    assert all(error.retryable and "\n" not in str(error) for error in errors)
    assert peer.server.refusals == []


async def test_a_reply_that_is_cut_short_may_be_retried(peer):
    peer.server.script = [Raw(b'{"a', drop=True), Turn("Half of a long answer", cut=True)]

    dropped = await peer.failure()
    peer.streamed = True
    unfinished = await peer.failure()

    assert "connection" in str(dropped)
    assert "cut short" in str(unfinished)
    assert (dropped.retryable, unfinished.retryable) == (True, True)


async def test_a_server_that_has_gone_is_a_fault_that_may_be_retried(peer):
    await peer.model.activate()
    peer.server.__exit__()

    error = await peer.failure()

    assert peer.server.url.removeprefix("http://") in str(error)
    assert (error.retryable, error.status) == (True, None)


async def test_an_endless_or_inflating_body_is_refused(peer):
    peer.server.script = [
        Raw(itertools.repeat(b" " * 2**20)),
        Raw(gzip.compress(b" " * (MAX_BYTES + 1), 1), headers={"content-encoding": "gzip"}),
    ]

    errors = [await peer.failure(), await peer.failure()]

    assert [(str(e), e.retryable) for e in errors] == [
        ("the reply is larger than 16 MB", False)
    ] * 2


async def test_a_compressed_reply_is_read(peer):
    def compressed(turn, path, body, render=peer.server.render):
        plain = render(turn, path, body)
        data = b"".join(plain.body) if peer.streamed else encode(plain.body)
        return Raw(gzip.compress(data), 200, plain.content_type, {"content-encoding": "gzip"})

    peer.server.render, peer.server.script = compressed, ["Hello there."]

    assert (await peer.ask()).text == "Hello there."


async def test_a_listeners_own_error_is_not_taken_for_the_providers(peer):
    def listen(_):
        raise ValueError("mine")

    peer.server.script = ["Hello there."]

    with pytest.raises(ValueError, match="mine"):
        await peer.model.respond(Request(peer.model.name, "", [HELLO]), listen)


async def test_a_cancelled_attempt_leaves_the_adapter_usable(peer):
    arrived, release = threading.Event(), threading.Event()

    def hang(_):
        arrived.set()
        release.wait()
        return "Too late."

    peer.server.script = hang
    attempt = asyncio.create_task(peer.ask())
    await asyncio.to_thread(arrived.wait, 60)
    attempt.cancel()
    await asyncio.wait([attempt])
    release.set()
    peer.server.script = ["In time."]

    assert attempt.cancelled()
    assert (await peer.ask()).text == "In time."


async def test_one_connection_serves_a_loops_requests(peer):
    peer.server.script = ["One.", Failure(500), "Two."]

    await peer.ask()
    await peer.failure()
    await peer.ask()

    assert len(peer.server.connections) == 1


async def test_concurrent_requests_do_not_wait_for_each_other(peer):
    everyone = threading.Barrier(20, timeout=60)
    peer.server.script = lambda _: str(everyone.wait())

    for _ in range(2):
        replies = await asyncio.gather(*(peer.ask() for _ in range(20)))
        assert len({reply.text for reply in replies}) == 20

    assert len(peer.server.connections) == 20


async def test_empty_messages_are_sent_in_an_accepted_form(peer):
    peer.server.script = ["Yes?"]

    reply = await peer.ask(HELLO, Message(role="assistant"), Message(role="user"))

    assert reply.text == "Yes?"


MANY_LOOPS = """
import asyncio, gc, sys, threading
from legate.domain.messages import ModelError
from legate.domain.messages import Message, Request
from legate.models.registry import resolve_model

model = resolve_model(sys.argv[1])
request = Request(model.name, "", [Message(role="user", text="Hello.")])

async def ask():
    await model.activate()
    try:
        print((await model.respond(request, len if sys.argv[2] == "True" else None)).text)
    except ModelError:
        print("Failed.")

background = asyncio.new_event_loop()
threading.Thread(target=background.run_forever, daemon=True).start()
for _ in range(2):
    asyncio.run(ask())
    asyncio.run_coroutine_threadsafe(ask(), background).result()
    gc.collect()
asyncio.run(ask())
asyncio.run(ask())
asyncio.run(model.deactivate())
"""


def test_one_adapter_serves_many_loops_in_silence(peer):
    blocked = {"promptFeedback": {"blockReason": "OTHER"}, "choices": 1}
    peer.server.script = [*["Hi."] * 4, sse(blocked, {}, {}), sse(b"<html>", {}, {})]
    command = [sys.executable, "-W", "error", "-c", MANY_LOOPS, peer.model.name, str(peer.streamed)]

    done = subprocess.run(command, capture_output=True, text=True)

    assert (done.stderr, done.stdout) == ("", "Hi.\n" * 4 + "Failed.\n" * 2)
    assert len(peer.server.connections) == 5
