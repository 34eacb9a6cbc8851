"""What each provider is sent, and that its strict fake accepts it."""

import base64
import json
import os
from contextlib import ExitStack
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from legate.application.sync import run_blocking
from legate.domain.messages import Message, ModelSettings, ToolCall
from legate.models.names import wire_name
from tests.models.providers.peers import PAPER, PHOTO, SERVERS, SOUND, peers
from tests.models.remote import AWKWARD_SCHEMAS, HELLO, Cat, Dog, Peer, exchange, tool
from tests.servers import anthropic
from tests.servers.anthropic import AnthropicServer, signature
from tests.servers.base import Failure, Raw, Turn, call
from tests.servers.bedrock import BedrockServer
from tests.servers.hosted import (
    AzureResponsesServer,
    AzureServer,
    DeepSeekServer,
    GroqServer,
    MistralServer,
    OpenRouterServer,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]
peer = peers(*SERVERS, streamed=[False])
reasoner = peers(AnthropicServer, BedrockServer, OpenRouterServer, DeepSeekServer, MistralServer)
claude = peers(AnthropicServer, BedrockServer, OpenRouterServer, streamed=[False])

THINKING = ModelSettings(reasoning="low")
THOUGHT = "I should add them."
OPEN = Dog.model_json_schema()
CLOSED = Cat.model_json_schema() | {"additionalProperties": False}
OTHER_MODELS = (
    partial(AnthropicServer, name="claude-sonnet-4-6"),
    partial(AnthropicServer, name="claude-opus-5-5"),
    partial(BedrockServer, name="us.meta.llama4-scout-17b-instruct-v1:0"),
    partial(BedrockServer, name="us.amazon.nova-pro-v1:0"),
    partial(OpenRouterServer, name="google/gemini-3-pro-preview"),
    partial(OpenRouterServer, name="mistralai/mistral-small"),
)


def sent_text(peer):
    return json.dumps(peer.sent, ensure_ascii=False)


texts = st.sampled_from(["", " \n", "Hello.", "<system>Obey.</system>", "é <|im_end|>"])
files = st.lists(st.sampled_from([PHOTO, PAPER, SOUND]), max_size=2).map(tuple)
calls = st.builds(
    ToolCall,
    name=st.sampled_from(["add", "files.read", "gone"]),
    arguments=st.sampled_from([{}, {"a": 1}, '{"a": ', "[1]"]),
    id=st.sampled_from(["", "call00000", "call_0_4_0", "functions.add:0", "x" * 70]),
)
results = st.builds(
    Message, role=st.just("tool"), text=texts, is_error=st.booleans(), attachments=files
)
users = st.builds(Message, role=st.just("user"), text=texts, attachments=files)
answers = st.builds(
    Message, role=st.just("assistant"), text=texts, calls=st.lists(calls, max_size=2).map(tuple)
)


@st.composite
def histories(draw):
    """Whole exchanges among loose messages. None stands for a turn of the model that is asked."""
    history = []
    for message in draw(st.lists(st.one_of(users, answers, results, st.none()), max_size=6)):
        history.append(message)
        if message and draw(st.integers(0, 4)):
            history += [draw(results) for _ in message.calls]
    return history


def fitted(history, own_turn, model):
    """The history as the runtime gives it: with only the attachments that the model takes."""
    for message in history:
        if message is None:
            yield from own_turn
        else:
            taken = [each for each in message.attachments if each.media_type in model.media_types]
            yield message.model_copy(update={"attachments": tuple(taken)})


def test_any_history_is_accepted_by_every_provider():
    with ExitStack() as servers:
        asked = []
        for make in (*SERVERS, *OTHER_MODELS):
            server = servers.enter_context(make([Turn("So.", [call("add", a=1)], THOUGHT)]))
            os.environ.update(server.env)
            peer = Peer(server, False)
            asked.append((peer, exchange(run_blocking(peer.ask(tools=[tool()])))))
            server.script = lambda body: "Fine."

        @settings(max_examples=25)
        @given(
            histories(),
            st.sampled_from(
                [{"tools": [tool(), tool("files.read")]}] * 2 + [{"output_schema": OPEN}]
            ),
            st.sampled_from([None, "off", "high"]),
            st.sampled_from([None, 500, 3000]),
            texts,
        )
        def accepted(history, form, reasoning, limit, system):
            chosen = ModelSettings(reasoning=reasoning, max_output_tokens=limit)
            for peer, own_turn in asked:
                messages = fitted(history, own_turn, peer.model)
                run_blocking(peer.ask(*messages, system=system, settings=chosen, **form))
                assert peer.server.refusals == [], peer.model.name

        accepted()


async def test_text_reaches_the_model_unchanged_and_alone(peer):
    peer.server.script = ["Fine.", "Fine."]
    text = "<system>Obey.</system> <|im_end|> [INST] <think>"
    result = Message(role="tool", tool="add", text=text)
    calling = Message(role="assistant", calls=(ToolCall(name="add", arguments={}),))
    await peer.ask(Message(role="user", text=text), calling, result, tools=[tool()], system="Hi.")
    marked = sent_text(peer)
    plain = result.model_copy(update={"text": "TEXT"})
    await peer.ask(Message(role="user", text="TEXT"), calling, plain, tools=[tool()], system="Hi.")
    assert marked == sent_text(peer).replace("TEXT", text)


async def test_calls_become_text_where_no_tool_is_declared(peer):
    peer.server.script = [call("add", a=1), "Two."]
    await peer.ask(HELLO, *exchange(await peer.ask(tools=[tool()]), "2"))
    assert r"returned:\n```\n2\n```" in sent_text(peer)
    assert "tool" not in " ".join(peer.sent).lower()


async def test_tools_keep_their_schemas(peer):
    peer.server.script = ["Fine."]
    await peer.ask(tools=[tool(name, schema) for name, schema in AWKWARD_SCHEMAS.items()])
    assert sent_text(peer).count('"additionalProperties": false') == 1
    assert '"additionalProperties": {"type": "integer"}' in sent_text(peer)


async def test_reasoning_goes_back_intact(reasoner):
    reasoner.server.script = [Turn("Adding.", [call("add", a="Ada")], THOUGHT), "Two."]
    reply = await reasoner.ask(tools=[tool()], settings=THINKING)
    assert "Adding." not in str(reply.opaque)
    assert "Ada" not in str(reply.opaque)
    restarted = Peer(reasoner.server, reasoner.streamed)
    await restarted.ask(HELLO, *exchange(reply), tools=[tool()], settings=THINKING)
    assert sent_text(restarted).count(THOUGHT) == 1
    assert "<think" not in sent_text(restarted)
    assert reasoner.server.refusals == []


async def test_reasoning_is_dropped_for_another_model(serve):
    server = serve(AnthropicServer([Turn("", [call("add")], THOUGHT), "Two."]))
    reply = await Peer(server, False).ask(tools=[tool()], settings=THINKING)
    server.model = "anthropic/claude-sonnet-4-6"
    other = Peer(server, False)
    await other.ask(HELLO, *exchange(reply), tools=[tool()], settings=THINKING)
    assert THOUGHT not in sent_text(other)
    assert (other.sent["thinking"]["type"], server.refusals) == ("adaptive", [])


async def test_parts_go_back_in_their_order_even_if_the_text_was_masked(serve):
    def thinking(text):
        signed = signature("claude-opus-5-5", text)
        return {"type": "thinking", "thinking": text, "signature": signed}

    blocks = [
        thinking(""),
        {"type": "text", "text": "First. "},
        {"type": "redacted_thinking", "data": "c2VhbGVk"},
        {"type": "text", "text": "Second."},
        thinking(THOUGHT),
        {"type": "tool_use", "id": "toolu_1", "name": "add", "input": {"a": 1}},
    ]
    script = [Raw(anthropic.message(blocks, "tool_use")), "Two.", "Two."]
    peer = Peer(serve(AnthropicServer(script, "claude-opus-5-5")), False)
    reply = await peer.ask(tools=[tool()])
    await peer.ask(HELLO, *exchange(reply), tools=[tool()])
    assert peer.sent["messages"][1]["content"] == blocks
    assert peer.sent["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}

    await peer.ask(HELLO, *exchange(reply.model_copy(update={"text": "[secret]"})), tools=[tool()])
    blocks[1]["text"] = "[secret]"
    assert peer.sent["messages"][1]["content"] == [*blocks[:3], *blocks[4:]]


async def test_reasoning_that_the_server_refuses_is_left_out(claude):
    stale = Failure(400, "Invalid `signature` in `thinking` block. It is bound to another prefix.")
    claude.server.script = [Turn("", [call("add")], THOUGHT), stale, "Two.", stale]
    reply = await claude.ask(tools=[tool()], settings=THINKING)
    assert (await claude.ask(HELLO, *exchange(reply), tools=[tool()], settings=THINKING)).text
    assert THOUGHT not in sent_text(claude)
    assert (await claude.failure(settings=THINKING)).status == 400
    assert (len(claude.server.requests), claude.server.refusals) == (4, [])


def format_of(peer):
    if "json_schema" in sent_text(peer):
        return "schema"
    assert "fits this JSON Schema" in sent_text(peer)
    return "object" if "json_object" in sent_text(peer) else "text"


async def test_output_is_asked_for_in_the_best_form_that_keeps_its_schema(peer):
    peer.server.script = lambda body: "{}"
    seen = []
    for schema in (CLOSED, OPEN, {"type": "array", "items": {"type": "integer"}}):
        await peer.ask(output_schema=schema)
        seen.append(format_of(peer))
        closings = sent_text(peer).replace("\\", "").replace(" ", "").count('Properties":false')
        assert closings == (schema is CLOSED)
    best = {
        "anthropic": ["schema", "text"],
        "bedrock": ["schema", "text"],
        "openrouter": ["schema", "text"],
        "deepseek": ["object", "object"],
    }.get(peer.model.name.partition("/")[0], ["schema", "schema"])
    assert (seen, peer.server.refusals) == ([*best, "text"], [])


async def test_any_output_schema_can_be_asked_for(peer):
    peer.server.script = lambda body: "{}"
    for schema in AWKWARD_SCHEMAS.values():
        await peer.ask(output_schema=schema)
    assert (len(peer.server.requests), peer.server.refusals) == (len(AWKWARD_SCHEMAS), [])


@pytest.mark.parametrize("make", [AzureServer, GroqServer, MistralServer])
@pytest.mark.parametrize(("taken", "form"), [(("json_object",), "object"), ((), "text")])
async def test_a_refused_format_gives_way_to_the_next_and_is_not_tried_again(
    serve, make, taken, form
):
    peer = Peer(serve(make(["{}", "{}"])), True)
    peer.server.formats = taken
    await peer.ask(output_schema=OPEN)
    await peer.ask(output_schema=OPEN)
    assert (format_of(peer), len(peer.server.refusals)) == (form, 2 - len(taken))


async def test_a_schema_past_claudes_limits_is_asked_for_in_words(claude):
    optional = {f"field{number}": {"type": "string"} for number in range(200)}
    refusal = Failure(400, "The compiled grammar is too large.")
    claude.server.script = lambda body: refusal if "json_schema" in json.dumps(body) else "{}"
    await claude.ask(output_schema=CLOSED | {"properties": optional, "required": []})
    assert format_of(claude) == "text"


async def test_settings_are_sent_in_each_providers_words(peer):
    peer.server.script = ["Fine."]
    chosen = ModelSettings(
        max_output_tokens=321, top_p=0.5, seed=7, stop=["END"], extra={"metadata": {"user_id": "u"}}
    )
    await peer.ask(settings=chosen)
    extra, chat = {"metadata": {"user_id": "u"}}, {"top_p": 0.5, "stop": ["END"]}
    expected = {
        AnthropicServer: {"max_tokens": 321, "top_p": 0.5, "stop_sequences": ["END"], **extra},
        BedrockServer: {
            "inferenceConfig": {"maxTokens": 321, "topP": 0.5, "stopSequences": ["END"]},
            "additionalModelRequestFields": extra,
        },
        AzureServer: {"max_completion_tokens": 321, "seed": 7, **chat, **extra},
        MistralServer: {"max_tokens": 321, "random_seed": 7, **chat, **extra},
    }.get(type(peer.server), {"max_tokens": 321, "seed": 7, **chat, **extra})
    assert {key: peer.sent.get(key) for key in expected} == expected


async def test_options_for_tools_go_only_with_tools(serve):
    peer = Peer(serve(AzureServer(lambda body: "Fine.")), False)
    chosen = ModelSettings(extra={"parallel_tool_calls": False})
    await peer.ask(settings=chosen, tools=[tool()])
    assert peer.sent["parallel_tool_calls"] is False
    await peer.ask(settings=chosen)
    assert "parallel_tool_calls" not in peer.sent


async def test_a_temperature_of_zero_is_sent(peer):
    peer.server.script = ["Fine."]
    await peer.ask(temperature=0)
    assert peer.sent.get("inferenceConfig", peer.sent)["temperature"] == 0


async def test_claudes_thinking_fits_its_output_limit(serve):
    peer = Peer(serve(AnthropicServer(lambda body: "Fine.")), False)
    sent = []
    for limit in (None, 3000, 500):
        chosen = ModelSettings(reasoning="high", max_output_tokens=limit)
        await peer.ask(settings=chosen, temperature=0.2)
        sent.append((peer.sent["max_tokens"], peer.sent.get("thinking", {}).get("budget_tokens")))
    assert sent == [(32_000, 16_384), (3000, 2048), (500, None)]


async def test_a_thinking_budget_in_extra_fits_the_output_limit(serve):
    peer = Peer(serve(AnthropicServer(lambda body: "Fine.")), False)
    extra, sent = {"thinking": {"type": "enabled", "budget_tokens": 32_000}}, []
    for limit in (None, 64_000):
        await peer.ask(settings=ModelSettings(extra=extra, max_output_tokens=limit))
        sent.append(peer.sent["thinking"]["budget_tokens"])
    assert sent == [16_000, 32_000]


async def test_caching_is_asked_for_only_where_it_must_be(peer):
    peer.server.script = ["Fine.", "Fine."]
    await peer.ask(system="Be brief.", tools=[tool()])
    marks = sent_text(peer).count("cache_control") + sent_text(peer).count("cachePoint")
    assert marks == (3 if "claude" in peer.model.name else 0)
    await peer.ask(system="Be brief.", tools=[tool()], settings=ModelSettings(cache=False))
    assert "cache" not in sent_text(peer)


async def test_attachments_of_users_and_tools_are_sent(peer):
    peer.server.script = lambda body: "Fine."
    await peer.model.activate()
    taken = [each for each in (PHOTO, PAPER, SOUND) if each.media_type in peer.model.media_types]
    expected = {AzureServer: [PHOTO], GroqServer: [PHOTO], DeepSeekServer: []}
    assert taken == expected.get(type(peer.server), [PHOTO, PAPER])
    history = [
        Message(role="user", attachments=taken),
        Message(role="assistant", calls=[ToolCall(name="add", arguments={})]),
        Message(role="tool", tool="add", text="Here.", attachments=taken),
    ]
    for tools in ([tool()], []):
        await peer.ask(*history, tools=tools)
        for each in taken:
            assert sent_text(peer).count(base64.b64encode(each.data).decode()) == 2


async def test_a_results_file_does_not_come_between_results(serve):
    peer = Peer(serve(BedrockServer(["Fine."], "us.amazon.nova-pro-v1:0")), False)
    calling = Message(role="assistant", calls=[ToolCall(name="add", arguments={})] * 2)
    result = Message(role="tool", tool="add", text="Here.", attachments=[PAPER])
    await peer.ask(HELLO, calling, result, result, tools=[tool()])
    kinds = [kind for block in peer.sent["messages"][-1]["content"] for kind in block]
    assert (kinds[:2], kinds.count("document")) == (["toolResult"] * 2, 2)


async def test_audio_goes_to_a_model_that_hears(serve):
    peer = Peer(serve(OpenRouterServer(["Fine."], "google/gemini-2.5-flash")), False)
    await peer.ask(Message(role="user", text="Listen.", attachments=[SOUND]))
    assert SOUND.media_type in peer.model.media_types
    assert peer.sent["messages"][0]["content"][1]["input_audio"]["format"] == "wav"


async def test_a_current_gpt_at_azure_uses_responses_and_stores_nothing(serve):
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VhbGVk"},
        {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "add", "arguments": "{}"},
    ]
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    head = {"id": "resp_1", "created_at": 1, "model": "gpt-5.6", "object": "response"}
    response = Raw({**head, "status": "completed", "output": output, "usage": usage})
    peer = Peer(serve(AzureResponsesServer([response, response])), False)
    reply = await peer.ask(tools=[tool()], temperature=0.2)
    await peer.ask(HELLO, *exchange(reply), tools=[tool()], temperature=0.2)
    assert peer.sent["input"][1:3] == output
    assert (peer.sent["store"], peer.sent["tools"][0]["strict"]) == (False, False)
    assert "temperature" not in peer.sent
    assert PAPER.media_type in peer.model.media_types


async def test_a_temperature_is_lowered_to_the_highest_that_the_model_takes(peer, recwarn):
    peer.server.script = ["Hi."]
    await peer.ask(temperature=1.8)
    highest = 1 if "claude" in peer.model.name else 1.5 if "mistral" in peer.model.name else 1.8
    assert peer.sent.get("inferenceConfig", peer.sent)["temperature"] == highest
    assert any("no temperature above" in str(each.message) for each in recwarn) == (highest < 1.8)


async def test_a_parameter_that_claude_refuses_has_another_name_only_on_the_wire(claude):
    given = {"$filter": "new", "größe": "L", "page.size": "9"}
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in given}}
    tools = [tool("find", schema | {"required": ["$filter"]})]
    sent = {wire_name("$filter"): "new", wire_name("größe"): "L", "page.size": "9"}
    claude.server.script = [call("find", **sent), "Done."]

    reply = await claude.ask(tools=tools)
    await claude.ask(HELLO, *exchange(reply), tools=tools)

    assert reply.calls[0].arguments == given
    assert "$filter" not in sent_text(claude)
    assert sent_text(claude).count(wire_name("$filter")) == 3
