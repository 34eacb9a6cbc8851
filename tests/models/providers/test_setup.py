"""Loading a provider: its extra, its variables, and where it works."""

import asyncio
import os
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from legate.domain.errors import ConfigurationError
from legate.models.registry import resolve_model
from tests.kit import run_python
from tests.models.providers.peers import SERVERS, peers
from tests.models.remote import Peer
from tests.servers.anthropic import AnthropicServer
from tests.servers.bedrock import BedrockServer
from tests.servers.hosted import AzureServer, GroqServer, MistralServer, OpenRouterServer

pytestmark = pytest.mark.slow
peer = peers(*SERVERS, streamed=[False])


def key_variable(server):
    return next(name for name, value in server.env.items() if value == server.key)


def test_naming_a_model_loads_no_sdk_and_a_missing_extra_gives_its_command():
    code = """
import asyncio, sys
from legate.models.registry import resolve_model
model = resolve_model("anthropic/claude-haiku-4-5")
print("pydantic_ai" in sys.modules, "image/png" in model.media_types)
sys.modules["pydantic_ai"] = None
try:
    asyncio.run(model.activate())
except Exception as error:
    print(type(error).__name__, error)
"""
    loaded, error = run_python(code).splitlines()
    assert loaded == "False True"
    assert error.startswith("ConfigurationError Legate's 'providers' extra is not installed")
    assert "install" in error.partition("installed")[2]


async def test_a_missing_key_names_its_variable(peer):
    variable = key_variable(peer.server)
    del os.environ[variable]
    with pytest.raises(ConfigurationError, match=variable) as raised:
        await peer.model.activate()
    assert variable in raised.value.variables


def test_a_key_is_masked_whatever_it_looks_like(peer, app):
    os.environ[key_variable(peer.server)] = "onlylettersinthiskey"
    assert app._ctx.masker()("It is onlylettersinthiskey.") == "It is [secret]."


@pytest.mark.parametrize(
    ("make", "name", "changes", "says"),
    [
        (OpenRouterServer, "openrouter/gpt-5", {}, "two parts"),
        (AnthropicServer, "anthropic/x", {"ANTHROPIC_BASE_URL": "localhost"}, "not an address"),
        (AzureServer, "azure/x", {"AZURE_OPENAI_ENDPOINT": ""}, "AZURE_OPENAI_ENDPOINT"),
        (BedrockServer, "bedrock/x", {"AWS_REGION": ""}, "AWS_REGION"),
        (BedrockServer, "bedrock/x", {"AWS_PROFILE": "nobody"}, "nobody"),
    ],
)
async def test_a_bad_setting_is_named(serve, make, name, changes, says):
    serve(make())
    os.environ.update(changes)
    with pytest.raises(ConfigurationError, match=says):
        await resolve_model(name).activate()


@pytest.mark.parametrize(
    ("make", "changes"),
    [
        (AnthropicServer, {"ANTHROPIC_BASE_URL": "{url}/v1/"}),
        (AnthropicServer, {"ANTHROPIC_API_KEY": "", "ANTHROPIC_AUTH_TOKEN": "{key}"}),
        (GroqServer, {"GROQ_BASE_URL": "{url}/openai/v1"}),
        (MistralServer, {"MISTRAL_BASE_URL": "{url}/v1"}),
        (AzureServer, {"AZURE_OPENAI_ENDPOINT": "{url}{route}"}),
        (AzureServer, {"AZURE_OPENAI_ENDPOINT": "{url}", "OPENAI_API_VERSION": "2024-10-21"}),
        (
            BedrockServer,
            {
                "AWS_BEARER_TOKEN_BEDROCK": "",
                "AWS_ACCESS_KEY_ID": "A",
                "AWS_SECRET_ACCESS_KEY": "s",
            },
        ),
    ],
)
async def test_settings_work_in_their_other_usual_forms(serve, make, changes):
    server = serve(make(["Hello."]))
    known = {"url": server.url, "key": server.key, "route": getattr(server, "route", "")}
    os.environ.update({name: value.format(**known) for name, value in changes.items()})
    assert (await Peer(server, False).ask()).text == "Hello."


@pytest.mark.parametrize("path", ["", "/openai/v1/"])
async def test_azure_without_a_version_is_asked_at_its_v1_api(serve, path):
    server = serve(AzureServer(["Hello."]))
    server.route = "/openai/v1/chat/completions"
    os.environ["AZURE_OPENAI_ENDPOINT"] = server.url + path
    assert (await Peer(server, False).ask()).text == "Hello."


async def test_the_window_is_the_listed_one(serve):
    model = resolve_model(serve(AnthropicServer()).model)
    await model.activate()
    assert model.context_window == 200_000


async def test_nothing_else_is_traced_or_sent(peer, monkeypatch):
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    os.environ.update(
        MISTRAL_SDK_TELEMETRY="global",
        OPENAI_API_KEY="private",
        OPENAI_ORG_ID="private",
        OPENAI_CUSTOM_HEADERS="Authorization: Bearer private\nX-Team: private\napi-key: private",
    )
    peer.server.script = ["Hello."]
    await peer.ask()
    assert spans.get_finished_spans() == ()
    assert "private" not in str(peer.server.headers)
    assert "stainless" not in str(peer.server.headers)


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
def test_a_model_works_on_any_event_loop_and_after_a_fork(peer):
    peer.server.script = ["One.", "Two.", "Three.", "Four."]
    assert asyncio.run(peer.ask()).text == "One."
    with asyncio.Runner() as runner:
        assert runner.run(peer.ask()).text == "Two."
        if not (child := os.fork()):
            try:
                os._exit(asyncio.run(peer.ask()).text != "Three.")
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert runner.run(peer.ask()).text == "Four."
    assert len(peer.server.connections) == 3
