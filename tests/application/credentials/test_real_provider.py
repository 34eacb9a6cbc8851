"""Against oidc-provider, with its own login and consent pages."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest

from tests.api.serving import eventually
from tests.application.credentials.kit import auth_error, caller, mapped, outcome
from tests.application.credentials.provider import CLIENT
from tests.kit import assert_sound, run_python
from tests.npm import installed

pytestmark = pytest.mark.real_servers

OFFLINE = {"scopes": "openid email offline_access", "parameters": {"prompt": "consent"}}


@pytest.fixture(scope="module")
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture(autouse=True)
def public_url(home, port):
    os.environ["LEGATE_PUBLIC_URL"] = f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def issuer(port):
    script, modules = (
        Path(__file__).with_name("oidc_provider.mjs"),
        installed("oidc-provider@9.16.1"),
    )
    command = ["node", script, modules, f"http://127.0.0.1:{port}/auth/callback"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield next(line for line in process.stdout if line.startswith("http")).strip()
        process.kill()


def browse(url, refuse=False):
    """Log in as ann and consent. Gives the URL to which the provider then redirects."""
    forms = iter([{"prompt": "login", "login": "ann", "password": "x"}, {"prompt": "consent"}])
    with httpx.Client(trust_env=False) as browser:
        while "/auth/callback?" not in url:
            response = browser.get(url)
            if not response.is_redirect:
                assert response.is_success, response.text
                response = (
                    browser.get(f"{url}/abort") if refuse else browser.post(url, data=next(forms))
                )
            url = str(response.next_request.url)
    return url


def introspected(issuer, call):
    auth = tuple(quote(value, safe="") for value in CLIENT.values())
    token = {"token": call["authorization"].removeprefix("Bearer ")}
    return httpx.post(
        f"{issuer}/token/introspection", data=token, auth=auth, trust_env=False
    ).json()


def test_client_credentials(app, provider, issuer):
    url = mapped(app, provider, "oauth2", CLIENT, token_url=f"{issuer}/token")
    outcome(app, url)
    assert introspected(issuer, provider.calls[0])["client_id"] == "legate"
    app.auth.rotate_credential("c", client_secret="a wrong secret")
    assert "401 invalid_client" in auth_error(app, url)


def test_the_code_flow_with_pkce_refusal_and_rotating_refresh_tokens(app, provider, issuer, clock):
    urls = {"authorization_url": f"{issuer}/auth", "token_url": f"{issuer}/token"}
    url, agent = mapped(app, provider, "oauth2", CLIENT, **urls, **OFFLINE), caller(app)
    for refuse in (True, False):
        (request,) = agent.ask(url, user_id="ann").pending
        consent = app.auth.finish_consent(browse(request.url, refuse))
        assert (consent.granted, consent.runs[0].success) == (not refuse, True)
    for clock.ahead in (3600, 7200):
        outcome(app, url, user_id="ann")
    assert len({call["authorization"] for call in provider.calls}) == 3
    assert introspected(issuer, provider.calls[-1])["sub"] == "ann"


def test_openid_across_a_restart_and_through_the_server(app, provider, issuer, port):
    url = mapped(
        app, provider, "oidc", CLIENT, issuer=issuer, userinfo_url=f"{issuer}/me", **OFFLINE
    )
    Path("legate.toml").touch()
    Path("agents").mkdir()
    Path("agents/a.py").write_text(
        "from tests.application.credentials.kit import caller\nagent = caller(None)"
    )
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[3])
    ask = """
        from tests.application.credentials.kit import caller
        print(caller(None).ask(sys.argv[1], user_id="u").pending[0].url)
    """
    redirect = browse(run_python(ask, url).strip())
    command = [sys.executable, "-m", "legate", "web", "start", "--port", str(port)]
    with subprocess.Popen(command, env=os.environ | {"LEGATE_API_TOKEN": "a long token"}) as server:
        try:
            assert eventually(lambda: is_open(port))
            assert "Access is granted" in httpx.get(redirect, trust_env=False).text
            assert eventually(lambda: app.sessions.runs("last")[0].status == "success")
        finally:
            server.kill()
    claims = app.auth.identity("c", user_id="u")
    assert (claims["iss"], claims["sub"], claims["email"]) == (issuer, "ann", "ann@a.test")
    assert introspected(issuer, provider.calls[0])["active"]
    assert_sound(app)


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
