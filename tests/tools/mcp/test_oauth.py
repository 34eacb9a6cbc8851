"""Signing in to a server of which an entry has only the URL."""

import os
import re
import shlex
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from legate import Legate, McpConnectionError, McpConsentError, ToolAuthError
from legate.api import create_app
from tests.api.serving import TOKEN, eventually, served
from tests.kit import assert_sound, data
from tests.tools.mcp.kit import agent_with

pytestmark = pytest.mark.slow

RESOURCE = "/.well-known/oauth-protected-resource/mcp"
PROVIDER = "/.well-known/oauth-authorization-server"


@pytest.fixture
def sites(home):
    from tests.tools.mcp.oauth_server import Site

    os.environ["LEGATE_ALLOW_PRIVATE_AUTH_URLS"] = "1"
    with ExitStack() as serving:

        def start():
            site = Site()
            site.build(str(serving.enter_context(served(site)).base_url).rstrip("/"))
            return site

        yield start


@pytest.fixture
def site(sites):
    return sites()


@pytest.fixture
def app(sites):
    with Legate() as app:
        yield app


@pytest.fixture
def agent(app, site):
    with ExitStack() as stopping:

        def agent(url=site.url, app=app, **keys):
            made = agent_with(app, {"name": "notes", "url": url, **keys})
            stopping.callback(made.stop)
            return made

        yield agent


def refusal(agent, user_id="ann", kind=McpConsentError):
    with pytest.raises(kind) as raised:
        agent.ask("whoami", user_id=user_id)
    assert type(raised.value) is kind, raised.value
    return raised.value


def sign_in(app, site, agent, user_id="ann"):
    assert app.auth.finish_consent(site.consent(refusal(agent, user_id).url, user_id)).granted


def who(agent, user_id="ann"):
    return agent.ask("whoami", user_id=user_id).answer.removesuffix(" [secret]")


def test_each_user_signs_in_once_and_acts_as_themselves(app, site, agent):
    clerk = agent()
    clerk.start()
    with pytest.raises(McpConsentError) as raised:
        clerk.ask("whoami")
    assert app.auth.finish_consent(site.consent(raised.value.url, "operator")).granted
    for user_id in ("ann", "bob"):
        sign_in(app, site, clerk, user_id)
    assert [who(clerk, each) for each in ("ann", "bob", "ann")] == ["ann", "bob", "ann"]
    assert "a guest must sign in" in str(refusal(clerk, None, ToolAuthError))
    assert len(site.clients) == 1
    assert data(app, "tool.finished")[-1]["credentials"] == [app.auth.credentials()[0].name]
    assert "MARKER" not in app.sessions.export("last")
    clerk.stop()
    with Legate() as restarted:
        assert who(agent(app=restarted)) == "ann"
    assert_sound(app)


def test_the_command_that_the_error_gives_signs_in_from_another_process(sites, site, agent):
    with socket.create_server(("127.0.0.1", 0)) as free:
        os.environ["LEGATE_PUBLIC_URL"] = f"http://127.0.0.1:{free.getsockname()[1]}"
    with Legate() as app:
        clerk = agent(app=app)
        command = shlex.split(re.search("`(.*)`", str(refusal(clerk, "Ann O'Day")))[1])
        with subprocess.Popen([sys.executable, "-m", *command], stderr=subprocess.PIPE) as login:
            try:
                link = login.stderr.readline().decode().split()[-1]
                redirect = site.consent(link, "ann")
                assert httpx.get(f"{redirect}x", trust_env=False).status_code == 404
                assert httpx.get(redirect, trust_env=False).is_success
                assert b"is granted" in login.stderr.read()
                assert login.wait() == 0
            finally:
                login.kill()
        assert who(clerk, "Ann O'Day") == "ann"
        clerk.stop()
    del os.environ["LEGATE_PUBLIC_URL"]
    with Legate() as moved:
        assert "set LEGATE_PUBLIC_URL" in str(refusal(agent(app=moved), "bob", ToolAuthError))


def test_users_who_come_together_share_one_registration(site, agent):
    clerk = agent()
    with ThreadPoolExecutor() as pool:
        links = {each.url for each in pool.map(lambda user: refusal(clerk, user), "abcd")}
    assert (len(links), len(site.clients)) == (4, 1)


def test_what_the_provider_forgets_is_made_again(app, site, agent):
    clerk = agent()
    sign_in(app, site, clerk)
    site.access.clear()
    assert who(clerk) == "ann"
    assert [(each["grant_type"], each["resource"]) for each in site.grants] == [
        ("authorization_code", site.url),
        ("refresh_token", site.url),
    ]
    for forgotten in (site.refresh, site.clients):
        site.access.clear()
        forgotten.clear()
        sign_in(app, site, clerk)
        assert who(clerk) == "ann"


def test_a_new_user_gets_a_live_link_after_the_provider_forgets_the_client(app, site, agent):
    sign_in(app, site, clerk := agent())
    site.clients.clear()
    sign_in(app, site, clerk, "bob")
    assert (who(clerk, "bob"), len(site.clients)) == ("bob", 1)


def test_a_provider_that_refuses_any_client_a_wrong_code_costs_no_one_their_token(app, site, agent):
    sign_in(app, site, clerk := agent())
    site.documents["/token"] = {"error": "invalid_client"}, 401
    refusal(clerk, "bob")
    assert who(clerk) == "ann"


def test_a_call_that_needs_consent_waits_for_it(app, site, agent):
    clerk = agent(approval=True)
    sign_in(app, site, clerk)
    (approval,) = clerk.ask("whoami", user_id="ann").pending
    app.auth.revoke_consent(app.auth.credentials()[0].name, user_id="ann")
    (request,) = app.pending.approve(approval.id).pending
    (run,) = app.auth.finish_consent(site.consent(request.url, "ann")).runs
    assert (request.kind, run.answer) == ("consent", "ann [secret]")


def test_a_token_goes_to_no_other_server(app, sites, site, agent):
    sign_in(app, site, agent())
    other, name = sites(), app.auth.credentials()[0].name
    other.documents[RESOURCE] = site.document(RESOURCE), 200
    assert "describes another resource" in str(refusal(agent(other.url), kind=McpConnectionError))
    for keys in ({"credential": name}, {"token": f"${{credential:{name}}}"}):
        assert "other URLs" in str(refusal(agent(other.url, **keys), kind=ToolAuthError))
    assert "other URLs" in app.auth.test_credential(name, f"{site.url}2", user_id="ann").detail
    refusal(agent(f"{site.url}?team=2"))
    assert not any("MARKER" in token for _, token in other.heard)


@pytest.mark.parametrize(
    ("path", "change", "cause"),
    [
        (RESOURCE, {"resource": "{}/mc"}, "describes another resource"),
        (RESOURCE, {"resource": "{}/mcp?team=2"}, "describes another resource"),
        (RESOURCE, {"authorization_servers": 5}, "issuer is missing"),
        (PROVIDER, {"issuer": "{}/other"}, "describes another issuer"),
        (PROVIDER, {"code_challenge_methods_supported": None}, "does not offer PKCE"),
        (PROVIDER, {"authorization_endpoint": "javascript:1"}, "is no web URL"),
        (PROVIDER, {"registration_endpoint": None}, "`oauth.client_id`"),
        ("/register", {"client_id": " ENV:HOME"}, "no usable client_id"),
        ("/register", {"client_id": "a", "client_secret": "ENV:HOME"}, "no usable client_secret"),
    ],
)
def test_bad_metadata_is_refused_and_nothing_is_kept(app, site, agent, path, change, cause):
    good = (
        {"token_endpoint_auth_method": "client_secret_post"}
        if path == "/register"
        else site.document(path)
    )
    change = {k: v.format(site.origin) if isinstance(v, str) else v for k, v in change.items()}
    site.documents[path] = good | change, 200
    message = str(refusal(agent(), kind=McpConnectionError))
    assert ("HTTP 401" in message, cause in message) == (True, True), message
    assert app.auth.credentials() == app.auth.schemes() == []


@pytest.mark.parametrize(
    "moved", [{}, {RESOURCE: RESOURCE[:-4], PROVIDER: "/.well-known/openid-configuration"}]
)
def test_the_other_well_known_addresses_are_tried(app, site, agent, moved):
    for path, place in moved.items():
        site.documents[place] = site.document(path), 200
    site.documents |= dict.fromkeys([RESOURCE, *moved], ({}, 404))
    sign_in(app, site, clerk := agent(oauth={"scopes": "notes"}))
    assert who(clerk) == "ann"


def test_a_redirect_must_come_from_the_issuer(app, site, agent):
    promise = {"authorization_response_iss_parameter_supported": True}
    site.documents[PROVIDER] = site.document(PROVIDER) | promise, 200
    redirect = site.consent(refusal(agent()).url, "ann")
    for ending, cause in ("", "does not name its issuer"), ("&iss=other", "another issuer"):
        with pytest.raises(ToolAuthError, match=cause):
            app.auth.finish_consent(redirect + ending)
    assert site.grants == []
    assert app.auth.finish_consent(f"{redirect}&iss={site.origin}").granted


def test_a_configured_client_is_used_and_stays_with_its_provider(app, sites, site, agent):
    from mcp.shared.auth import OAuthClientInformationFull

    os.environ["NOTES"] = "MARKER-client"
    site.clients["ours"] = OAuthClientInformationFull(
        client_id="ours",
        client_secret="MARKER-client",
        token_endpoint_auth_method="client_secret_basic",
        redirect_uris=[f"{app.config.public_url}/auth/callback"],
        scope="notes",
    )
    sign_in(app, site, clerk := agent(oauth={"clientId": "ours", "clientSecret": "${NOTES}"}))
    assert (who(clerk), list(site.clients)) == ("ann", ["ours"])
    moved = {"authorization_servers": [sites().origin]}
    site.documents[RESOURCE] = site.document(RESOURCE) | moved, 200
    assert "now names the provider" in str(refusal(clerk, "bob", McpConnectionError))


def test_a_registered_client_follows_its_server_to_another_provider(sites, site, agent):
    refusal(clerk := agent())
    moved = {"authorization_servers": [(other := sites()).origin]}
    site.documents[RESOURCE] = site.document(RESOURCE) | moved, 200
    assert refusal(clerk).url.startswith(f"{other.origin}/authorize?")


def test_a_missing_scope_is_named(app, site, agent):
    sign_in(app, site, clerk := agent(oauth={"scopes": ["mail"]}))
    assert "needs the scope 'notes'" in str(refusal(clerk, kind=McpConnectionError))


@pytest.mark.parametrize("keys", [{"oauth": False}, {"token": "${HOME}"}, {}])
def test_nothing_is_discovered_where_it_is_not_wanted_or_allowed(site, agent, keys):
    if not keys:
        del os.environ["LEGATE_ALLOW_PRIVATE_AUTH_URLS"]
    with Legate() as app:
        message = str(refusal(agent(app=app, **keys), kind=McpConnectionError))
    assert ("LEGATE_ALLOW_PRIVATE_AUTH_URLS" in message) == (not keys)
    assert {path for path, _ in site.heard} == {"/mcp"}


def test_an_optional_server_logs_the_command_and_no_link(agent, caplog):
    assert agent(optional=True).ask("whoami", user_id="ann").success
    assert ("legate auth login mcp-" in caplog.text, "state=" in caplog.text) == (True, False)


def test_a_chat_user_gets_the_link_and_the_servers_log_does_not(site, agent, caplog):
    chat = {"model": "a", "user": "ann", "messages": [{"role": "user", "content": "whoami"}]}
    with Legate(api_token=TOKEN) as app:
        app.register(agent(app=app))
        with served(create_app(app)) as http:
            link = (
                http.post("/v1/chat/completions", json=chat).json()["error"]["message"].split()[-1]
            )
            assert eventually(lambda: "state=[secret]" in caplog.text)
            assert re.search("state=([^&]+)", link)[1] not in caplog.text
            assert http.get(httpx.URL(site.consent(link, "ann")).raw_path.decode()).is_success
            reply = http.post("/v1/chat/completions", json=chat).json()
    assert reply["choices"][0]["message"]["content"] == "ann [secret]"


def test_chats_that_name_no_user_neither_connect_nor_use_the_operators_account(site, agent):
    chat = {"model": "a", "messages": [{"role": "user", "content": "whoami"}]}
    with Legate(api_token=TOKEN) as app:
        app.register(clerk := agent(app=app))
        with served(create_app(app)) as http:
            replies = [http.post("/v1/chat/completions", json=chat)]
            link = refusal(clerk, ...).url
            assert app.auth.finish_consent(site.consent(link, "operator")).granted
            replies.append(http.post("/v1/chat/completions", json=chat))
    for reply in replies:
        assert "names its user in the field `user`" in reply.json()["error"]["message"]
        assert "state=" not in reply.text
