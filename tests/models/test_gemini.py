import base64
import json
import os

import pytest

from legate.domain.errors import ConfigurationError
from legate.domain.messages import Message, Reply, Request, ToolCall, Usage
from legate.models.prices import list_price, listed_window
from legate.models.registry import DEFAULT_MODEL, resolve_model
from tests.models.remote import AWKWARD_SCHEMAS, HELLO, exchange, peer_fixture, tool
from tests.servers.base import Failure, Raw, Turn, call, sse
from tests.servers.gemini import PLACEHOLDER, GeminiServer, parameters, response, signature_of

peer = peer_fixture(GeminiServer)


def raw(peer, body):
    return sse(body) if peer.streamed else Raw(body)


def model_parts(peer):
    return [part for c in peer.sent["contents"] if c["role"] == "model" for part in c["parts"]]


def signed(part, signature):
    return part | {"thoughtSignature": base64.b64encode(signature).decode()}


async def test_a_request_carries_the_instruction_temperature_and_schema(peer):
    schema = AWKWARD_SCHEMAS["nullable"]
    peer.server.script = ["{}"]

    await peer.ask(system="Be brief.", temperature=0.0, output_schema=schema)

    assert peer.sent["contents"] == [{"role": "user", "parts": [{"text": "Hello."}]}]
    assert peer.sent["systemInstruction"]["parts"] == [{"text": "Be brief."}]
    assert peer.sent["generationConfig"] == {
        "temperature": 0.0,
        "responseMimeType": "application/json",
        "responseJsonSchema": schema,
    }


async def test_either_variable_holds_the_key(peer, monkeypatch):
    peer.server.script = ["Hi."]
    monkeypatch.delenv("GOOGLE_API_KEY")
    with pytest.raises(ConfigurationError, match="GOOGLE_API_KEY or GEMINI_API_KEY"):
        await peer.model.activate()

    monkeypatch.setenv("GEMINI_API_KEY", peer.server.key)
    await peer.model.activate()

    assert (await peer.ask()).text == "Hi."


async def test_a_name_that_would_change_the_url_is_refused(peer):
    with pytest.raises(ConfigurationError, match="not the name of a Gemini model"):
        await resolve_model("gemini/../files?x=1").activate()


async def test_every_signature_goes_back_on_its_own_part(peer):
    peer.server.script = [
        call("add", a=1),
        Turn("Both at once.", [call("add", a=2), call("add", a=3)], thought="Two more."),
        call("add", a=4),
        "The sum is ten.",
        "Welcome.",
    ]
    history = [HELLO]
    for _ in range(4):
        peer.model = resolve_model(peer.model.name)
        history += exchange(await peer.ask(*history, tools=[tool()]))

    await peer.ask(*history, HELLO, tools=[tool()])

    first, second, third, last, _ = peer.server.signatures
    answer = (
        [("The sum is ten.", None), ("", last)] if peer.streamed else [("The sum is ten.", last)]
    )
    assert [
        (part["text"] if "text" in part else part["functionCall"]["args"], signature_of(part))
        for part in model_parts(peer)
    ] == [
        ({"a": 1}, first),
        ("Both at once.", None),
        ({"a": 2}, second),
        ({"a": 3}, None),
        ({"a": 4}, third),
        *answer,
    ]


async def test_opaque_holds_no_words_so_masked_ones_go_back(peer):
    peer.server.script = [Turn("Use hunter2.", [call("add", a="hunter2")], "hunter2?"), "Done."]
    reply = await peer.ask(tools=[tool()])
    masked = Reply.model_validate_json(reply.model_dump_json().replace("hunter2", "[a secret]"))

    await peer.ask(HELLO, *exchange(masked), tools=[tool()])

    assert "hunter2" not in json.dumps(reply.opaque)
    text, made = model_parts(peer)
    assert (text, made["functionCall"]["args"]) == (
        {"text": "Use [a secret]."},
        {"a": "[a secret]"},
    )
    assert signature_of(made) == peer.server.signatures[0]


async def test_parts_keep_their_order_and_signed_ones_are_never_joined(peer):
    parts = [
        signed({"text": "Hmm.", "thought": True}, b"zero"),
        signed({"text": "One."}, b"one"),
        {"text": "Two"},
        {"text": "."},
        signed({"functionCall": {"name": "add", "args": {}}}, b"two"),
        {"text": "Three."},
    ]
    peer.server.check = lambda *_: None
    peer.server.script = [raw(peer, response(parts, "STOP")), "Done."]

    await peer.ask(HELLO, *exchange(await peer.ask()), tools=[tool()])

    assert [(part.get("text"), signature_of(part)) for part in model_parts(peer)] == [
        ("", b"zero"),
        ("One.", b"one"),
        ("Two.", None),
        (None, b"two"),
        ("Three.", None),
    ]


async def test_calls_that_this_model_did_not_make_get_the_placeholder(peer):
    peer.server.script = [call("add", a=1), "Done."]
    theirs = exchange(await peer.ask(tools=[tool()]))
    planned = exchange(Reply(calls=(ToolCall(name="add", arguments={}),) * 2))
    peer.model = resolve_model("gemini-other")

    plan = Message(role="assistant", text="My plan.")
    await peer.ask(HELLO, *theirs, plan, *planned, tools=[tool()])

    signatures = [part.get("thoughtSignature") for part in model_parts(peer)]
    assert signatures == [PLACEHOLDER, None, PLACEHOLDER, None]


async def test_results_are_grouped_and_a_history_may_start_with_a_call(peer):
    said, good, bad = exchange(Reply(calls=(ToolCall(name="add", arguments={}),) * 2))
    peer.server.script = ["Done."]

    bad = bad.model_copy(update={"is_error": True, "text": "No."})
    await peer.ask(said, good, bad, tools=[tool()])

    assert peer.sent["contents"][-1]["parts"] == [
        {"functionResponse": {"name": "add", "response": {"output": "ok"}}},
        {"functionResponse": {"name": "add", "response": {"error": "No."}}},
    ]


async def test_a_declaration_keeps_what_the_model_needs(peer):
    names = ("reference", "open", "no_parameters")
    peer.server.script = ["Hi."]

    await peer.ask(tools=[tool(name, AWKWARD_SCHEMAS[name]) for name in names])

    reference, opened, nothing = map(parameters, peer.sent["tools"][0]["functionDeclarations"])
    assert reference["properties"]["cat"]["description"] == "The cat."
    assert reference["properties"]["cat"]["properties"]["kind"]["enum"] == ["cat"]
    assert opened["additionalProperties"] == {"type": "integer"}
    assert nothing is None


@pytest.mark.parametrize(
    ("body", "reason", "retryable"),
    [
        (response([], "STOP"), "STOP", True),
        (response([{"text": "I"}], "MALFORMED_FUNCTION_CALL"), "MALFORMED_FUNCTION_CALL", True),
        ({}, "no candidates", True),
        (response([{"text": "Hmm.", "thought": True}], "MAX_TOKENS"), "MAX_TOKENS", False),
        (response([{"text": "Well"}], "SAFETY"), "SAFETY", False),
        (response([], "MISSING_THOUGHT_SIGNATURE"), "MISSING_THOUGHT_SIGNATURE", False),
        ({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}, "PROHIBITED_CONTENT", False),
    ],
)
async def test_an_unusable_reply_states_its_reason_and_usage(peer, body, reason, retryable):
    usage = {"promptTokenCount": 9, "cachedContentTokenCount": 4, "thoughtsTokenCount": 2}
    peer.server.script = [raw(peer, body | {"usageMetadata": usage})]

    error = await peer.failure()

    assert reason in str(error)
    assert (error.retryable, error.retry_after) == (retryable, 0 if retryable else None)
    assert error.usage == Usage(
        input_tokens=9, output_tokens=2, cached_tokens=4, reasoning_tokens=2
    )


async def test_a_call_of_an_undeclared_tool_reaches_the_caller_if_there_are_others(peer):
    peer.server.script = [Turn(calls=[call("gone")], finish="UNEXPECTED_TOOL_CALL"), call("gone")]

    assert [made.name for made in (await peer.ask(tools=[tool()])).calls] == ["gone"]
    assert (await peer.failure()).retryable


async def test_the_sdk_makes_no_request_of_its_own_to_continue(peer):
    body = response([{"text": "So far"}], "CONTINUATION")
    body["candidates"][0]["continuationToken"] = "bW9yZQ=="
    peer.server.script = [raw(peer, body)]

    reply = await peer.ask()

    assert (reply.text, reply.truncated, len(peer.server.requests)) == ("So far", True, 1)


@pytest.mark.parametrize(("period", "retryable"), [("PerMinute", True), ("PerDay", False)])
async def test_only_a_short_quota_is_worth_waiting_for(peer, period, retryable):
    details = [
        {"violations": [{"quotaId": f"GenerateRequests{period}PerProjectPerModel"}]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "12.5s"},
    ]
    peer.server.script = [Failure(429, "Check your billing.", fields={"details": details})]

    error = await peer.failure()

    assert (error.retryable, error.retry_after) == (retryable, 12.5)


async def test_an_error_within_a_stream_keeps_the_usage_so_far(peer):
    start = response([{"text": "So"}]) | {"usageMetadata": {"promptTokenCount": 9}}
    peer.streamed = True
    peer.server.script = [sse(start, {"error": {"code": 503, "message": "Overloaded."}})]

    error = await peer.failure()

    assert (str(error), error.status, error.retryable) == ("Overloaded.", 503, True)
    assert error.usage.input_tokens == 9


@pytest.mark.live
@pytest.mark.skipif(
    not (os.environ.get("GOOGLE_API_KEY") or os.environ.get("GEMINI_API_KEY")),
    reason="needs GOOGLE_API_KEY or GEMINI_API_KEY",
)
@pytest.mark.parametrize("on_text", [None, len], ids=["plain", "streamed"])
async def test_the_real_gemini_takes_our_schemas_and_signatures(on_text):
    model = resolve_model(DEFAULT_MODEL)
    tools = [tool("vault.code"), *(tool(*named) for named in AWKWARD_SCHEMAS.items())]
    history = [Message(role="user", text="Call the vault code tool with a=1. Tell me the code.")]

    first = await model.respond(Request(model.name, "", history, tools), on_text)
    assert [made.name for made in first.calls] == ["vault.code"]

    for reply in (first, first.model_copy(update={"opaque": None})):
        request = Request(model.name, "", history + exchange(reply, "The code is 7421."), tools)
        assert "7421" in (await model.respond(request, on_text)).text


async def test_a_session_outlives_a_signature_that_is_refused(peer):
    peer.server.script = [call("add"), Failure(400, "Corrupted thought signature."), "Done."]
    first = await peer.ask(tools=[tool()])

    assert (await peer.ask(HELLO, *exchange(first), tools=[tool()])).text == "Done."
    assert [part["thoughtSignature"] for part in model_parts(peer)] == [PLACEHOLDER]


@pytest.mark.slow
async def test_audio_is_priced_at_its_own_rates(peer):
    used = {
        "promptTokenCount": 3000,
        "promptTokensDetails": [
            {"modality": "TEXT", "tokenCount": 1000},
            {"modality": "AUDIO", "tokenCount": 2000},
        ],
        "cachedContentTokenCount": 1000,
        "cacheTokensDetails": [{"modality": "AUDIO", "tokenCount": 1000}],
    }
    candidate = {"content": {"role": "model", "parts": [{"text": "Hi."}]}, "finishReason": "STOP"}
    peer.server.script = [raw(peer, {"candidates": [candidate], "usageMetadata": used})]

    cost = await list_price("gemini/gemini-3-flash-preview", (await peer.ask()).usage)

    assert cost == pytest.approx((0.5 + 1 + 0.1) / 1000)


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", ["gemini/models/", "vertex/publishers/google/models/", "vertex/google/"]
)
async def test_a_model_named_by_its_path_has_its_price_and_window(path):
    usage, plain = Usage(input_tokens=1000), "gemini/gemini-2.5-flash"
    assert await list_price(f"{path}gemini-2.5-flash", usage) == pytest.approx(0.0003)
    assert await listed_window(f"{path}gemini-2.5-flash") == await listed_window(plain)
