"""One real model gives the same kind of reply through each provider."""

import json
from dataclasses import replace

import jsonschema
import pytest

from legate.domain.errors import ConfigurationError
from legate.domain.messages import Message, ModelError, ModelSettings, Request, ToolCall, ToolSpec
from legate.models.registry import resolve_model

pytestmark = pytest.mark.real_models

QUESTION = Request(
    model="small",
    system="Answer in one sentence.",
    messages=[Message(role="user", text="What is the capital of France?")],
    temperature=0,
)


@pytest.fixture
async def model(real_model):
    model = resolve_model(real_model)
    await model.activate()
    yield model
    await model.deactivate()


async def test_it_answers_and_counts_tokens(model):
    reply = await model.respond(QUESTION)
    assert "Paris" in reply.text
    assert reply.usage.input_tokens > 15
    assert reply.usage.output_tokens > 1
    assert not reply.truncated


async def test_streamed_pieces_add_up_to_the_reply(model):
    pieces = []
    reply = await model.respond(QUESTION, pieces.append)
    assert "".join(pieces) == reply.text
    assert 1 < len(pieces) <= reply.usage.output_tokens


async def test_a_schema_shapes_the_reply(model):
    properties = {"zone": {"const": "Europe"}, "city": {"$ref": "#/$defs/City"}}
    schema = {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
        "$defs": {"City": {"type": "string", "enum": ["Rome", "Paris"]}},
    }
    reply = await model.respond(replace(QUESTION, output_schema=schema))
    jsonschema.validate(json.loads(reply.text), schema)


@pytest.mark.parametrize("real_model", ["local_model", "ollama_model"], indirect=True)
async def test_a_model_without_native_tools_is_still_sent_their_results(model):
    messages = [
        Message(role="user", text="Look up the capital of France."),
        Message(role="assistant", calls=(ToolCall(name="look_up", arguments={}),)),
        Message(role="tool", tool="look_up", text="Paris " * 100),
    ]
    reply = await model.respond(replace(QUESTION, messages=messages, output_schema={"enum": [1]}))
    assert not model.native_tools
    assert reply.usage.input_tokens > 100


async def test_a_server_that_refuses_tools_is_not_asked_again(openai_model):
    tool = ToolSpec(name="now", description="The time.", parameters={}, effect="read")
    with pytest.raises(ModelError, match="does not support tools") as raised:
        await resolve_model(openai_model).respond(replace(QUESTION, tools=[tool]))
    assert (raised.value.status, raised.value.retryable) == (400, False)


async def test_a_model_that_ollama_lacks_is_named(ollama_model):
    with pytest.raises(ConfigurationError, match="ollama pull absent"):
        await resolve_model("ollama/absent").activate()


async def test_an_output_limit_and_a_stop_sequence_end_the_reply(model):
    short = await model.respond(replace(QUESTION, settings=ModelSettings(max_output_tokens=3)))
    stopped = await model.respond(replace(QUESTION, settings=ModelSettings(stop="Paris", seed=1)))
    assert (short.truncated, short.usage.output_tokens) == (True, 3)
    assert "Paris" not in stopped.text


@pytest.mark.parametrize("on_text", [None, len], ids=["plain", "streamed"])
async def test_ollama_refuses_what_its_window_cannot_hold(ollama_model, on_text):
    model = resolve_model(ollama_model)
    old = [Message(role="user", text="lamp " * 600), Message(role="assistant", text="Noted.")]
    with pytest.raises(ModelError) as raised:
        await model.respond(
            replace(QUESTION, messages=old + QUESTION.messages, window=256), on_text
        )
    assert (raised.value.overflow, raised.value.retryable) == (True, False)
    assert model.context_window == 8192


async def test_a_real_server_answers_over_responses(openai_model):
    model = resolve_model(openai_model.replace("openai/", "openai-responses/"))
    pieces = []
    first = await model.respond(QUESTION, pieces.append)
    said = Message(role="assistant", text=first.text, opaque=first.opaque)
    second = await model.respond(
        replace(QUESTION, messages=[*QUESTION.messages, said, *QUESTION.messages])
    )
    assert "Paris" in first.text == "".join(pieces)
    assert second.usage.input_tokens > first.usage.input_tokens > 15
