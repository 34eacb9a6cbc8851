import json

import pytest

from legate.domain.errors import ConfigurationError
from legate.domain.messages import Reply, ToolCall, Usage
from legate.models.registry import resolve_model
from tests.models.remote import AWKWARD_SCHEMAS, HELLO, exchange, peer_fixture, tool
from tests.servers.base import Call, Failure, Raw, Turn, call, sse
from tests.servers.openai import OpenAIServer, delta_chunk

peer = peer_fixture(OpenAIServer)


def completion(peer, message, **fields):
    if peer.streamed:
        return sse(delta_chunk(message, "stop") | fields, b"[DONE]")
    return Raw({"choices": [{"message": message, "finish_reason": "stop"}], **fields})


async def test_a_plain_request_holds_only_what_was_given(peer):
    peer.server.script = ["Hi.", "Hi."]
    stream = {"stream": True, "stream_options": {"include_usage": True}} if peer.streamed else {}
    hello = {"role": "user", "content": "Hello."}

    await peer.ask()
    await peer.ask(system="Be brief.", temperature=0.0)

    system = {"role": "system", "content": "Be brief."}
    assert peer.server.requests == [
        {"model": "gpt-test", "messages": [hello], **stream},
        {"model": "gpt-test", "messages": [system, hello], "temperature": 0.0, **stream},
    ]


async def test_a_missing_key_is_named(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)

    with pytest.raises(ConfigurationError, match="OPENAI_API_KEY"):
        await resolve_model("openai/gpt-test").activate()


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("OPENAI_API_KEY", "hunter2\nmore"),
        ("OPENAI_BASE_URL", "hunter2:8000/v1"),
        ("OPENAI_BASE_URL", "http://me:hunter2@localhost:99999"),
    ],
)
async def test_a_bad_setting_is_named_but_not_quoted(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)

    with pytest.raises(ConfigurationError, match=variable) as raised:
        await resolve_model("openai/gpt-test").activate()

    assert "hunter2" not in str(raised.value)


async def test_settings_hold_until_the_model_is_deactivated(peer, monkeypatch):
    peer.server.key, peer.server.script = None, ["One.", "Two."]
    await peer.model.activate()
    monkeypatch.delenv("OPENAI_API_KEY")

    await peer.model.activate()
    await peer.ask()
    await peer.model.deactivate()
    await peer.model.activate()
    await peer.ask()

    assert ["authorization" in headers for headers in peer.server.headers] == [True, False]


async def test_a_models_own_ids_are_kept_unless_one_message_repeats_or_lacks_them(peer):
    peer.server.script = [[Call("add", {}, each) for each in ("a", "a", "", "b")], "Done."]
    foreign = exchange(Reply(calls=(ToolCall(name="add", arguments={}, id="call_0_4_0"),)))

    await peer.ask(HELLO, *foreign, *exchange(await peer.ask(tools=[tool()])), tools=[tool()])

    answered = [m["tool_call_id"] for m in peer.sent["messages"] if m["role"] == "tool"]
    assert answered == ["call00000", "a", "call00001", "call00002", "b"]


async def test_arguments_that_are_no_object_are_kept_as_text_and_not_sent_back(peer):
    texts = ['{"a": 1', "[1]", '{"a": NaN}', "[" * 300]
    peer.server.script = [[Call("add", text) for text in [*texts, "", " ", "null"]], "Sorry."]

    reply = await peer.ask(tools=[tool()])
    await peer.ask(HELLO, *exchange(reply), tools=[tool()])

    assert [made.arguments for made in reply.calls] == [*texts, {}, {}, {}]
    assert {c["function"]["arguments"] for c in peer.sent["messages"][1]["tool_calls"]} == {"{}"}


@pytest.mark.parametrize("index", [0, None])
async def test_calls_that_share_an_index_stay_apart(peer, index):
    calls = [
        {"index": index, "id": f"c{a}", "function": {"name": "add", "arguments": {"a": a}}}
        for a in (1, 2)
    ]
    peer.server.script = [completion(peer, {"tool_calls": calls})]

    reply = await peer.ask(tools=[tool()])

    assert [(made.id, made.arguments) for made in reply.calls] == [
        ("c1", {"a": 1}),
        ("c2", {"a": 2}),
    ]


async def test_a_servers_additions_go_back_to_the_same_model_only(peer):
    extra = {"google": {"thought_signature": "c2ln"}}
    made = {"index": 0, "id": "c", "function": {"name": "add"}, "extra_content": extra}
    added = {"reasoning_content": "Hmm.", "reasoning_details": [{"data": "abc"}]}
    peer.server.script = [completion(peer, {"tool_calls": [made], **added}), "Same.", "Other."]

    history = [HELLO, *exchange(await peer.ask(tools=[tool()]))]
    await peer.ask(*history, tools=[tool()])
    peer.model = resolve_model("openai/other")
    await peer.ask(*history, tools=[tool()])

    same, other = (body["messages"][1] for body in peer.server.requests[1:])
    assert same["tool_calls"][0].pop("extra_content") == extra
    assert (same["tool_calls"][0].pop("id"), other["tool_calls"][0].pop("id")) == ("c", "call00000")
    assert same == other | added
    assert set(other) == {"role", "content", "tool_calls"}


async def test_reasoning_is_kept_only_beside_calls(peer):
    peer.server.script = [Turn("Hi.", thought="Be kind."), Turn("", [call("add")], "Add them.")]

    assert (await peer.ask()).opaque is None
    assert (await peer.ask()).opaque["openai"]["message"] == {"reasoning_content": "Add them."}


async def test_reasoning_counts_as_output_where_only_the_total_has_it(peer):
    usage = {
        "prompt_tokens": 10,
        "completion_tokens": 2,
        "total_tokens": 19,
        "prompt_tokens_details": {"cached_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 7},
    }
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Hi."}]
    peer.server.script = [completion(peer, {"content": parts}, usage=usage)]

    assert await peer.ask() == Reply(
        text="Hi.",
        usage=Usage(input_tokens=10, output_tokens=9, cached_tokens=4, reasoning_tokens=7),
    )


async def test_blocks_and_an_exhausted_quota_are_final(peer):
    peer.server.script = [
        Turn("Well", finish="content_filter"),
        completion(peer, {"refusal": "I cannot help."}),
        Failure(429, "Out of credit.", fields={"code": "insufficient_quota"}),
    ]

    filtered, refused, unpaid = [await peer.failure() for _ in range(3)]

    assert "content_filter" in str(filtered)
    assert filtered.usage.total_tokens == 15
    assert "I cannot help." in str(refused)
    assert unpaid.status == 429
    assert not any(error.retryable for error in (filtered, refused, unpaid))


async def test_an_error_within_a_successful_response_is_reported(peer):
    error = {"error": {"code": 502, "message": "Upstream failed."}}
    peer.server.script = [
        sse(delta_chunk({"content": "So"}), error) if peer.streamed else Raw(error)
    ]

    failure = await peer.failure()

    assert (str(failure), failure.status, failure.retryable) == ("Upstream failed.", 502, True)


async def test_events_are_read_however_their_bytes_are_split(peer):
    data = json.dumps(delta_chunk({"content": "é🙂"}, "stop"), ensure_ascii=False, indent=1)
    event = ": ping\r\n\r\n" + "".join(f"data:{line}\r\n" for line in data.split("\n"))
    peer.streamed, peer.server.script = True, [Raw(bytes([byte]) for byte in event.encode())]

    assert (await peer.ask()).text == "é🙂"


async def test_an_ordinary_schema_is_sent_unchanged_and_not_strict(peer):
    schema = AWKWARD_SCHEMAS["reference"]
    peer.server.script = ["{}", "{}"]

    await peer.ask(tools=[tool("pet", schema)])
    assert peer.sent["tools"][0]["function"]["parameters"] == schema
    await peer.ask(output_schema=schema)
    assert peer.sent["response_format"] == {
        "type": "json_schema",
        "json_schema": {"name": "output", "schema": schema, "strict": False},
    }


async def test_output_that_is_no_object_travels_inside_one(peer):
    schema = {"type": "array", "items": {"type": "integer"}}
    peer.server.script = ['{"value": [1, 2]}', "[3]"]

    texts = [(await peer.ask(output_schema=schema)).text for _ in range(2)]

    assert peer.sent["response_format"]["json_schema"]["schema"]["properties"] == {"value": schema}
    assert texts == ["[1, 2]", "[3]"]
    assert peer.deltas == (texts if peer.streamed else [])
