"""What other companies' Chat Completions servers want and send."""

import threading

import pytest

from legate.domain.messages import ModelSettings, Reply, ToolCall, Usage
from legate.models.openai import endpoint
from legate.models.registry import resolve_model
from tests.models.remote import HELLO, arguments, connected, exchange, tool
from tests.servers import compatible
from tests.servers.base import Failure, Raw, Turn, call
from tests.servers.openai import OpenAIServer

SCHEMA = arguments(n={"type": "integer"})
PLANNED = exchange(Reply(calls=(ToolCall(name="add", arguments={}, id="call_0_4_0"),)))
both_ways = pytest.mark.parametrize("streamed", [False, True])


def formats(server):
    return [body.get("response_format", {}).get("type") for body in server.requests]


async def test_a_refused_format_gives_way_to_the_next_best_for_the_process():
    with connected(compatible.DeepSeekServer(lambda _: "{}")) as peer:
        await peer.ask(output_schema=SCHEMA)
        peer.model = resolve_model(peer.model.name)
        await peer.ask(output_schema=SCHEMA)

    assert formats(peer.server) == ["json_schema", "json_object", "json_object"]
    assert '"integer"' in peer.sent["messages"][0]["content"]


async def test_a_server_with_no_format_gets_the_schema_in_the_prompt():
    def script(body):
        if "response_format" in body:
            return Failure(400, "Unknown field: response_format")
        return 'Here:\n```json\n{"value": [1]}\n```'

    with connected(OpenAIServer(script)) as peer:
        replies = [await peer.ask(output_schema={"type": "array"}) for _ in range(2)]

    assert formats(peer.server) == ["json_schema", "json_object", None, None]
    assert [reply.text for reply in replies] == ["[1]", "[1]"]


async def test_one_refused_schema_or_a_concession_that_did_not_help_is_not_remembered():
    script = [Failure(400, "Invalid schema for response_format 'output'."), "{}"]
    script += [Failure(400, "Bad response_format."), Failure(401), "{}"]
    with connected(OpenAIServer(script)) as peer:
        await peer.ask(output_schema=SCHEMA)
        await peer.failure(output_schema=SCHEMA)
        await peer.ask(output_schema=SCHEMA)

    assert formats(peer.server) == ["json_schema", "json_object"] * 2 + ["json_schema"]


async def test_a_value_out_of_range_is_reported_and_not_dropped():
    script = [Failure(400, "Invalid 'temperature': decimal above maximum value.")]
    with connected(OpenAIServer(script)) as peer:
        assert "above maximum" in str(await peer.failure(temperature=9))


async def test_a_new_model_behind_azures_query_is_learned_from_its_refusals():
    options = {"tools": [tool()], "temperature": 0, "settings": ModelSettings(max_output_tokens=50)}
    with connected(compatible.AzureServer(lambda _: "Hi.")) as peer:
        await peer.ask(**options)
        await peer.ask(**options)
        assert len(peer.server.refusals) == 3
        assert (peer.sent["max_completion_tokens"], peer.sent["reasoning_effort"]) == (50, "none")

        error = await peer.failure(tools=[tool()], settings=ModelSettings(reasoning="high"))

    assert "/v1/responses" in str(error)
    assert "api-version" not in str(error)


@pytest.mark.parametrize("make", [compatible.DeepSeekServer, compatible.GeminiChatServer])
async def test_placeholders_are_sent_once_a_server_asks_whatever_its_models_name(make):
    with connected(make(lambda _: "Done.")) as peer:
        peer.model = resolve_model("openai/alias")
        for _ in range(2):
            await peer.ask(HELLO, *PLANNED, tools=[tool()])

    assert (len(peer.server.requests), len(peer.server.refusals)) == (3, 1)


async def test_a_placeholder_is_withdrawn_where_another_host_of_that_model_refuses_it():
    with connected(compatible.GroqServer(["Done."])) as peer:
        peer.model = resolve_model("openai/deepseek-v4")
        assert (await peer.ask(HELLO, *PLANNED, tools=[tool()])).text == "Done."


async def test_a_template_without_a_system_role_gets_the_instruction_from_the_user():
    with connected(
        compatible.GemmaServer([Failure(400, "System role not supported"), "Hi."])
    ) as peer:
        await peer.ask(system="Be brief.")

    assert peer.sent["messages"] == [{"role": "user", "content": "Be brief.\n\nHello."}]


@both_ways
async def test_openrouters_reasoning_cost_and_cause_are_kept(streamed):
    script = [
        Turn(calls=[call("add")], thought="Add the two."),
        "Done.",
        Failure(429, "Slow down."),
    ]
    with connected(compatible.OpenRouterServer(script), streamed) as peer:
        reply = await peer.ask(HELLO, *exchange(await peer.ask(tools=[tool()])), tools=[tool()])
        [detail] = peer.sent["messages"][1]["reasoning_details"]
        error = await peer.failure()

    assert (detail["text"], detail["signature"]) == ("Add the two.", "signed Add the two.")
    assert reply.usage == Usage(
        input_tokens=10, output_tokens=5, cached_tokens=2, cache_write_tokens=3, cost=0.25
    )
    assert str(error).startswith("Provider returned error: Slow down.")


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0}, 0),
        ({"cost": -1}, None),
        ({"cost": {"total": 1}}, None),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.25),
    ],
)
async def test_only_a_whole_cost_is_taken(usage, cost):
    body = {"choices": [{"message": {"content": "Hi."}}], "usage": usage}
    with connected(OpenAIServer([Raw(body)])) as peer:
        assert (await peer.ask()).usage.cost == cost


async def test_groqs_bad_sample_is_tried_again_at_once_and_its_streams_are_counted():
    fields = {"code": "tool_use_failed", "failed_generation": "the context window"}
    script = [Failure(400, "Failed to call a function.", fields=fields), "Hi."]
    with connected(compatible.GroqServer(script), streamed=True) as peer:
        error, reply = await peer.failure(), await peer.ask()

    assert (error.retryable, error.retry_after, error.overflow) == (True, 0, False)
    assert reply.usage.total_tokens == 15


@both_ways
async def test_mistrals_cached_tokens_count_and_a_seed_is_left_out(streamed):
    with connected(compatible.MistralServer([Turn("Hi.", thought="Hmm.")]), streamed) as peer:
        reply = await peer.ask(settings=ModelSettings(seed=1))

    assert (reply.text, reply.usage.cached_tokens) == ("Hi.", 4)


@both_ways
async def test_thoughts_between_tags_are_no_reply(streamed):
    script = [Turn("Hi.", thought="Hmm."), Turn("<think>Hmm, and", finish="length")]
    with connected(compatible.GemmaServer(script), streamed) as peer:
        assert (await peer.ask()).text == "Hi."
        assert "output limit" in str(await peer.failure())

    assert "".join(peer.deltas) == ("Hi." if streamed else "")


async def test_a_reply_that_ends_in_an_error_is_not_taken_for_complete():
    with connected(OpenAIServer([Turn("Half", finish="error")])) as peer:
        assert (await peer.failure()).retryable


LLAMA_CPP = {"data": [{"id": "x.gguf", "owned_by": "llamacpp", "meta": {"n_ctx_train": 131_072}}]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pages", "window"),
    [
        ({"/v1/models": {"data": [{"id": "a"}, {"id": "gpt-test", "max_model_len": 8192}]}}, 8192),
        ({"/v1/models": {"data": [{"id": "gpt-test", "context_length": 4096}]}}, 4096),
        ({"/v1/models": LLAMA_CPP, "/props": {"default_generation_settings": {"n_ctx": 512}}}, 512),
        ({"/v1/models": LLAMA_CPP}, None),
        ({"/v1/models": {"data": [{"id": "gpt-test", "context_length": "big"}]}}, None),
        ({"/v1/models": b"<html>"}, None),
    ],
)
async def test_the_window_is_the_one_that_the_server_lists(pages, window):
    with connected(OpenAIServer()) as peer:
        peer.server.listing = pages.get
        await peer.model.activate()

    assert peer.model.context_window == window


@pytest.mark.slow
async def test_a_server_that_hangs_over_its_list_is_still_used(monkeypatch):
    monkeypatch.setattr(endpoint, "_LISTING_SECONDS", 0.01)
    release = threading.Event()
    with connected(OpenAIServer(["Hi."])) as peer:
        peer.server.listing = lambda _: release.wait()
        await peer.model.activate()
        release.set()

        assert (await peer.ask()).text == "Hi."


@pytest.mark.parametrize(
    ("advice", "overflow"),
    [("The input or output tokens must be reduced.", True), ("Please try again in 2s.", False)],
)
async def test_a_request_over_a_whole_minutes_tokens_is_an_overflow(advice, overflow):
    refusal = Failure(429, f"On tokens per min (TPM): Limit 30000. {advice}")
    with connected(OpenAIServer([refusal])) as peer:
        error = await peer.failure()
    assert (error.overflow, error.retryable) == (overflow, not overflow)


async def test_a_session_outlives_the_key_that_its_signatures_were_made_for():
    with connected(compatible.GeminiChatServer([call("add"), "Done."])) as peer:
        first = await peer.ask(tools=[tool()])
        peer.server.signature = "YW5vdGhlcg=="

        assert (await peer.ask(HELLO, *exchange(first), tools=[tool()])).text == "Done."


@pytest.mark.parametrize(
    "message",
    [
        "Input length (9000 tokens) exceeds the maximum allowed length (8000 tokens).",
        "Input validation error: `inputs` must have less than 4096 tokens. Given: 9000",
        "too many tokens: total number of tokens in the prompt cannot exceed 8192",
    ],
    ids=["SGLang", "TGI", "Cohere"],
)
async def test_an_overflow_is_known_in_each_servers_words(message):
    with connected(OpenAIServer([Failure(400, message)])) as peer:
        assert (await peer.failure()).overflow
