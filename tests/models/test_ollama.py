import pytest

from legate.domain.errors import ConfigurationError
from legate.domain.messages import Reply, ToolCall
from legate.models.ollama import server_url
from legate.models.plain import plain_messages
from legate.models.registry import resolve_model
from tests.models.remote import AWKWARD_SCHEMAS, HELLO, exchange, peer_fixture
from tests.servers.ollama import OllamaServer, ndjson

peer = peer_fixture(OllamaServer)


@pytest.mark.parametrize(
    ("setting", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("box", "http://box:11434"),
        ("box:80", "http://box:80"),
        (":8080", "http://127.0.0.1:8080"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("::1", "http://[::1]:11434"),
        ("[::1]", "http://[::1]:11434"),
        ("[::]:8080", "http://[::1]:8080"),
        ("http://box", "http://box"),
        (' "https://box:8443/ollama/" ', "https://box:8443/ollama"),
    ],
)
def test_the_host_is_read_as_ollama_reads_it(setting, url):
    assert server_url(setting) == url


@pytest.mark.parametrize("setting", ["ftp://box", "box:port", "box:70000"])
def test_a_host_that_is_no_address_is_named(setting):
    with pytest.raises(ConfigurationError, match="OLLAMA_HOST"):
        server_url(setting)


async def test_a_request_carries_the_instruction_temperature_and_schema(peer):
    peer.server.script = ["{}"]

    await peer.ask(system="Be brief.", temperature=0.0, output_schema=AWKWARD_SCHEMAS["union"])

    assert peer.sent == {
        "model": "tiny:1b",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Hello."},
        ],
        "format": AWKWARD_SCHEMAS["union"],
        "options": {"temperature": 0.0},
        "stream": peer.streamed,
    }


async def test_the_server_is_asked_once_an_activation(peer):
    await peer.model.activate()
    await peer.model.activate()
    assert (peer.model.native_tools, peer.server.shown) == (True, 1)

    peer.server.capabilities = ["completion"]
    await peer.model.deactivate()
    await peer.model.activate()
    assert (peer.model.native_tools, peer.server.shown) == (False, 2)


async def test_a_model_without_tools_gets_calls_and_results_as_text(peer):
    peer.server.capabilities, peer.server.script = ["completion"], ["Done."]
    history = [HELLO, *exchange(Reply(calls=(ToolCall(name="math.add", arguments={"a": 1}),)))]

    await peer.ask(*history)

    assert peer.sent["messages"] == plain_messages(history)


async def test_a_model_that_is_not_there_comes_with_the_command_to_fetch_it(peer):
    with pytest.raises(ConfigurationError, match="`ollama pull huge`"):
        await resolve_model("ollama/huge").activate()


async def test_a_model_that_cannot_chat_is_refused(peer):
    peer.server.capabilities = ["embedding"]

    with pytest.raises(ConfigurationError, match="cannot chat"):
        await peer.model.activate()


async def test_an_unreachable_server_is_a_configuration_error(peer):
    peer.server.__exit__()

    with pytest.raises(ConfigurationError, match=r"127\.0\.0\.1.*`ollama serve`.*OLLAMA_HOST"):
        await peer.model.activate()


async def test_an_error_within_a_successful_response_may_be_retried(peer):
    peer.server.script = [ndjson({"error": "error parsing tool call"})]

    error = await peer.failure()

    assert (str(error), error.retryable) == ("error parsing tool call", True)
