import json
import socket
import threading

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa

from legate.domain.errors import ConfigurationError
from legate.models.registry import resolve_model
from tests.models.remote import HELLO, connected, exchange, tool
from tests.servers.base import Raw, call
from tests.servers.gemini import PLACEHOLDER, GeminiServer, VertexServer

pytestmark = pytest.mark.slow


@pytest.fixture
def lookups(monkeypatch):
    """The threads that look up an address. Any but loopback, as of Google's metadata, fails."""
    threads, real = [], socket.getaddrinfo

    def look_up(host, *args, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            pytest.fail(f"{host} was looked up")
        threads.append(threading.current_thread())
        return real(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return threads


@pytest.fixture
def peer(monkeypatch, lookups):
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    with connected(VertexServer()) as peer:
        for variable in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
            monkeypatch.setenv(variable, peer.server.url.removeprefix("http://"))
        yield peer


@pytest.fixture(scope="module")
def private_key():
    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()).decode()


@pytest.fixture
def account(peer, private_key, tmp_path, monkeypatch):
    file = tmp_path / "account.json"
    fields = {"type": "service_account", "project_id": "shop", "client_email": "a@shop.test"}
    fields |= {"private_key": private_key, "token_uri": f"{peer.server.url}/token"}
    file.write_text(json.dumps(fields))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    return file


async def test_a_key_alone_is_express_mode(peer):
    peer.server.script = ["Hi."]

    assert (await peer.ask()).text == "Hi."
    assert "/projects/" not in peer.server.paths[0]


async def test_a_token_is_fetched_off_the_loop_and_again_once_it_has_expired(
    peer, account, lookups, monkeypatch
):
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "europe-west4")
    peer.server.script = lambda _: "Hi."
    await peer.model.activate()
    lasting = peer.server.token_reply

    peer.server.token_reply = Raw(lasting.body | {"expires_in": 1})
    await peer.ask()
    peer.server.token_reply, peer.streamed = lasting, True
    await peer.ask()
    await peer.ask()

    assert peer.server.tokens == 2
    assert "/projects/shop/locations/europe-west4/" in peer.server.paths[0]
    assert lookups
    assert threading.current_thread() not in lookups


async def test_a_refused_token_is_final_and_says_why(peer, account):
    peer.server.token_reply = Raw({"error": "invalid_grant", "error_description": "Revoked."}, 400)

    error = await peer.failure()

    assert (str(error), error.retryable) == (
        "Google gave no access token: invalid_grant: Revoked.",
        False,
    )


async def test_missing_credentials_come_with_the_command_that_makes_them(peer, account):
    account.unlink()

    with pytest.raises(ConfigurationError, match=r"gcloud auth application-default.*not found"):
        await peer.model.activate()


async def test_a_location_that_would_change_the_host_is_refused(peer, account, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "127.0.0.1/")

    with pytest.raises(ConfigurationError, match="GOOGLE_CLOUD_LOCATION"):
        await peer.model.activate()


async def test_the_gemini_apis_signatures_do_not_go_to_vertex(peer):
    with connected(GeminiServer([call("add")])) as other:
        history = exchange(await other.ask(tools=[tool()]))
    peer.server.script = ["Done."]

    await peer.ask(HELLO, *history, tools=[tool()])

    assert peer.sent["contents"][1]["parts"][0]["thoughtSignature"] == PLACEHOLDER


@pytest.mark.parametrize("name", ["vertex/gemini-4-hydrogen", "vertex/gemini-2.5-flash"])
async def test_the_window_is_the_listed_one(peer, name):
    model = resolve_model(name)

    await model.activate()

    assert model.context_window == 1_048_576
