import pytest

from legate.domain.errors import ConfigurationError
from legate.domain.messages import ModelSettings, Reply, ToolCall
from legate.models.ollama import server_url
from legate.models.plain import plain_messages
from legate.models.registry import resolve_model
from tests.models.remote import AWKWARD_SCHEMAS, HELLO, exchange, peer_fixture, tool
from tests.servers.base import Turn, call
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
        "options": {"temperature": 0.0, "num_ctx": 16_384},
        "truncate": False,
        "shift": False,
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


@pytest.mark.parametrize(
    ("trained", "variable", "modelfile", "window"),
    [
        (131_072, "", "", 16_384),
        (8192, "", "", 8192),
        (131_072, "32768", "", 32_768),
        (131_072, "32768", 'stop     "x"\nnum_ctx     4096', 4096),
        (2**21, "", "num_ctx     1.048576e+06", 2**20),
    ],
)
async def test_the_window_is_what_ollama_is_told(
    peer, monkeypatch, trained, variable, modelfile, window
):
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", variable)
    peer.server.model_info["llama.context_length"] = trained
    peer.server.parameters, peer.server.script = modelfile, ["Hi."]

    await peer.ask()

    assert peer.sent["options"]["num_ctx"] == peer.model.context_window == window


async def test_an_agents_window_comes_before_the_models_and_extra_before_both(peer):
    peer.server.script = lambda _: "Hi."

    await peer.ask(window=50_000)
    await peer.ask(window=10**7)
    await peer.ask(window=50_000, settings=ModelSettings(extra={"options": {"num_ctx": 2048}}))

    assert [body["options"]["num_ctx"] for body in peer.server.requests] == [50_000, 131_072, 2048]


async def test_a_window_that_is_no_number_is_named(peer, monkeypatch):
    error = await peer.failure(settings=ModelSettings(extra={"options": {"num_ctx": "big"}}))
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", "32k")

    assert "num_ctx" in str(error)
    with pytest.raises(ConfigurationError, match="OLLAMA_CONTEXT_LENGTH"):
        await resolve_model(peer.model.name).activate()


async def test_stop_sequences_are_added_to_the_modelfiles(peer):
    peer.server.parameters, peer.server.script = r'stop    "<|end|>\n"', ["Hi."]

    await peer.ask(settings=ModelSettings(stop="END"))

    assert peer.sent["options"]["stop"] == ["<|end|>\n", "END"]


async def test_thoughts_go_back_beside_their_calls(peer):
    peer.server.capabilities = ["completion", "tools", "thinking"]
    peer.server.script = [Turn(calls=[call("add")], thought="Add them."), "Done."]
    options = {"tools": [tool()], "settings": ModelSettings(reasoning="high")}

    await peer.ask(HELLO, *exchange(await peer.ask(**options)), **options)

    assert (peer.sent["think"], peer.sent["messages"][1]["thinking"]) == (True, "Add them.")
