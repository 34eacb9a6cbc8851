"""Settings, attachments and overflows, in each provider's own form."""

import base64
import json

import pytest

from legate.domain.messages import Message, ModelSettings, Reply, ToolCall
from legate.models.failures import provider_error
from legate.models.registry import resolve_model
from tests.models.histories import PDF, PNG, WAV
from tests.models.remote import HELLO, arguments, connected, exchange, tool
from tests.servers.base import Failure
from tests.servers.gemini import GeminiServer, media_type
from tests.servers.ollama import OllamaServer
from tests.servers.openai import OpenAIServer
from tests.servers.responses import ResponsesServer

pytestmark = pytest.mark.slow

SETTINGS = ModelSettings(max_output_tokens=50, top_p=0.5, seed=0, stop="END", reasoning="low")


async def sent(server, *messages, model=None, **options):
    server.script = ["Hi."]
    with connected(server) as peer:
        peer.model = resolve_model(model or server.model)
        await peer.ask(*messages, **options)
    return peer.sent


def having(**extra):
    return SETTINGS.model_copy(update={"extra": extra})


def returning(*files):
    said, result = exchange(Reply(calls=(ToolCall(name="add", arguments={}),)))
    return [HELLO, said, result.model_copy(update={"attachments": files})]


async def test_chat_completions_settings():
    body = await sent(OpenAIServer(), settings=having(top_k=3))

    del body["model"], body["messages"]
    limits = {"max_tokens": 50, "stop": ["END"], "reasoning_effort": "low"}
    assert body == limits | {"top_p": 0.5, "seed": 0, "top_k": 3}


async def test_responses_settings():
    chosen = having(reasoning={"summary": "auto"}).model_copy(update={"stop": ()})

    body = await sent(ResponsesServer(), settings=chosen)

    assert body["max_output_tokens"] == 50
    assert body["reasoning"] == {"effort": "low", "summary": "auto"}


@pytest.mark.parametrize(
    ("server", "key", "value"),
    [
        (OpenAIServer, "parallel_tool_calls", False),
        (ResponsesServer, "tool_choice", "auto"),
        (GeminiServer, "toolConfig", {"functionCallingConfig": {"mode": "VALIDATED"}}),
    ],
)
async def test_options_for_tools_go_only_with_tools(server, key, value):
    chosen = ModelSettings(extra={key: value})

    assert (await sent(server(), settings=chosen, tools=[tool()]))[key] == value
    assert key not in await sent(server(), settings=chosen)


async def test_gemini_settings():
    body = await sent(GeminiServer(), settings=having(generationConfig={"topK": 3}))

    assert list(body["generationConfig"].pop("thinkingConfig").values()) == ["LOW"]
    limits = {"maxOutputTokens": 50, "stopSequences": ["END"]}
    assert body["generationConfig"] == limits | {"topP": 0.5, "seed": 0, "topK": 3}


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("2.0-flash", []),
        ("2.5-flash", [0]),
        ("2.5-pro", [128]),
        ("3-flash-preview", ["MINIMAL"]),
        ("4-hydrogen", ["LOW"]),
    ],
)
async def test_off_is_the_least_that_a_gemini_model_thinks(name, least):
    chosen = ModelSettings(reasoning="off")

    body = await sent(GeminiServer(), model=f"gemini-{name}", settings=chosen)

    assert list(body.get("generationConfig", {}).get("thinkingConfig", {}).values()) == least


async def test_a_gemini_model_without_json_mode_gets_the_schema_in_its_instruction():
    refusal = Failure(400, "JSON mode is not enabled for models/gemma-3")
    with connected(GeminiServer([refusal, refusal, "{}"])) as peer:
        await peer.ask(output_schema=arguments(n={"type": "integer"}))

    assert "responseMimeType" not in peer.sent.get("generationConfig", {})
    assert '"integer"' in peer.sent["systemInstruction"]["parts"][0]["text"]


async def test_ollama_settings():
    body = await sent(OllamaServer(), settings=having(keep_alive="1h", options={"top_k": 3}))

    limits = {"num_predict": 50, "stop": ["END"], "num_ctx": 16_384}
    assert body["options"] == limits | {"top_p": 0.5, "seed": 0, "top_k": 3}
    assert (body["keep_alive"], "think" in body) == ("1h", False)


async def test_chat_completions_has_a_results_files_in_a_users_message():
    body = await sent(OpenAIServer(), *returning(PNG, PDF, WAV), tools=[tool()])

    _, image, document, audio = body["messages"][-1]["content"]
    assert image["image_url"]["url"].endswith(base64.b64encode(PNG.data).decode())
    assert document["file"]["filename"] == "report.pdf"
    assert base64.b64decode(audio["input_audio"]["data"]) == WAV.data


async def test_responses_has_files_in_messages_and_in_results():
    photo = Message(role="user", attachments=(PNG,))

    body = await sent(ResponsesServer(), photo, *returning(PDF), tools=[tool()])

    assert [part["type"] for part in body["input"][0]["content"]] == ["input_image"]
    assert base64.b64encode(PDF.data).decode() in body["input"][-1]["output"][1]["file_data"]


@pytest.mark.parametrize(
    ("name", "within", "after"),
    [("gemini-4", ["image/png"], ["audio/wav"]), ("gemini-2.5", [], ["image/png", "audio/wav"])],
)
async def test_gemini_has_a_results_files_within_it_where_it_can(name, within, after):
    body = await sent(GeminiServer(), *returning(PNG, WAV), model=name, tools=[tool()])

    result, following = (content["parts"] for content in body["contents"][-2:])
    assert list(map(media_type, result[0]["functionResponse"].get("parts", ()))) == within
    assert list(map(media_type, following[1:])) == after
    assert base64.urlsafe_b64encode(PNG.data).decode() in json.dumps(body)


@pytest.mark.parametrize("capabilities", [["completion"], ["completion", "tools"]])
async def test_ollama_takes_images_if_the_model_has_vision(capabilities):
    with connected(OllamaServer(["Hi."], capabilities=capabilities)) as peer:
        await peer.model.activate()
        assert peer.model.media_types == ()

        capabilities = peer.server.capabilities = [*capabilities, "vision"]
        await peer.model.deactivate()
        await peer.ask(*returning(PNG))

    assert "image/png" in peer.model.media_types
    assert peer.sent["messages"][-1]["images"] == [base64.b64encode(PNG.data).decode()]


OVERFLOWS = [
    "This model's maximum context length is 8192 tokens. However, you requested 9000 tokens.",
    "Your input exceeds the context window of this model.",
    "Input tokens exceed the configured limit of 272000 tokens.",
    "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576).",
    "Unable to submit request because the input token count is 40000 but model only supports 32768",
    "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
    "Please reduce the length of the messages or completion.",
    "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it",
    "the input length exceeds the context length",
    "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4096.",
    "Invalid request: Your request exceeded model token limit: 131072",
    "You can't include more than 5 documents in a request.",
    "too many images and documents: 21 + 0 > 20",
    "Too much media: 0 document pages + 107 images > 100",
    "A maximum of 100 PDF pages may be provided.",
    "image dimensions exceed max allowed size for many-image requests: 2000 pixels",
    "At most 5 image(s) may be provided in one request.",
    "Total number of images exceeds the maximum allowed of 8.",
    "Input length 9000 exceeds the maximum allowed input length of 8192 tokens",
    "too many total text bytes: 9000001 > 9000000",
    "max_tokens must be at least 1, got -300.",
]


def test_each_providers_overflow_is_known_and_a_rate_limit_is_none():
    for message in OVERFLOWS:
        wrapped = {"message": "Provider returned error", "metadata": {"raw": message}}
        assert provider_error({"error": {"message": message}}, 400).overflow, message
        assert provider_error({"error": wrapped}, 400).overflow, message
        assert not provider_error({"error": {"message": message}}, 429).overflow
