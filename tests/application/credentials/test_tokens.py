import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from legate import Legate, ToolContext, tool
from tests.api.serving import eventually
from tests.application.credentials.kit import (
    auth_error,
    caller,
    consented,
    for_clients,
    for_users,
    mapped,
    outcome,
    vault,
)
from tests.application.credentials.provider import CLIENT, Provider, key
from tests.kit import spawn


@pytest.fixture
def hooks(app):
    told = []
    for hook in ("before_expiry", "refresh_success", "refresh_failure", "invalidated"):
        app.auth.on(hook, lambda notice: told.append(notice.hook))
    return told


def sent(provider):
    return [each["authorization"].removeprefix("Bearer ") for each in provider.calls]


@pytest.mark.parametrize("client_auth", ["client_secret_basic", "client_secret_post"])
def test_a_clients_token_serves_all_users_until_it_is_due(app, provider, clock, hooks, client_auth):
    options = {"scopes": "a b", "parameters": {"audience": "shop"}, "client_auth": client_auth}
    url = for_clients(app, provider, **options)
    for clock.ahead, user_id in [(0, "ann"), (3400, "bob"), (3490, None)]:
        outcome(app, url, user_id=user_id)
    first, second = provider.issued
    assert sent(provider) == [first, first, second]
    assert provider.grants[0].items() >= {"scope": "a b", "audience": "shop"}.items()
    assert ("client_secret" in provider.grants[0]) == (client_auth == "client_secret_post")
    assert hooks == ["before_expiry", "refresh_success"]


@pytest.mark.parametrize("lifetime", [100, "100", None])
def test_a_short_or_endless_token_is_kept_too(app, provider, lifetime):
    provider.lifetime, url = lifetime, for_clients(app, provider)
    outcome(app, url)
    outcome(app, url)
    assert sent(provider) == provider.issued * 2


def test_the_password_grant(app, provider):
    url = for_clients(app, provider, grant="password")
    assert "needs its username and password" in auth_error(app, url)
    app.auth.rotate_credential("c", username="ann", password="MARKER-password")
    outcome(app, url)
    form = {"grant_type": "password", "username": "ann", "password": "MARKER-password"}
    assert (provider.grants, sent(provider)) == ([form], provider.issued)


def test_a_tool_can_hand_the_token_to_another_library(app, provider):
    def token(url: str, context: ToolContext) -> str:
        """Give the token."""
        return context.secret("c")

    for_clients(app, provider)
    assert "@tool(credentials=" in auth_error(app, "x", tool=tool(token))
    assert outcome(app, "x", tool=tool(credentials=["c"])(token))["result"] == "[secret]"


def test_one_refresh_serves_tasks_threads_and_processes(app, provider):
    url = for_users(app, provider)
    provider.lifetime = 0
    consented(app, provider)
    provider.lifetime = 3600
    provider.open.clear()
    program = """
        from legate import Legate, ToolContext, tool
        from tests.application.credentials.kit import get, outcome

        @tool(effect="read")
        async def announce(url: str, context: ToolContext) -> dict:
            "Fetch JSON."
            print(flush=True)
            return await get.run(url, context)

        print(outcome(Legate(), sys.argv[1], announce, user_id="ann")["status"])
    """

    async def many():
        return await asyncio.gather(*(caller(app).ask_async(url, user_id="ann") for _ in range(5)))

    with spawn(program, url) as process, ThreadPoolExecutor() as threads:
        batches = [threads.submit(asyncio.run, many()) for _ in range(2)]
        process.stdout.readline()
        assert eventually(lambda: len(provider.grants) > 1)
        provider.open.set()
        assert all(result.success for batch in batches for result in batch.result())
        assert process.communicate(timeout=60) == ("success\n", "")
    assert [form["grant_type"] for form in provider.grants[1:]] == ["refresh_token"]
    assert sent(provider) == provider.issued[1:] * 11


def test_a_refresh_outlives_the_call_that_began_it(app, provider, clock, hooks):
    @tool(effect="read")
    async def impatient(url: str, context: ToolContext) -> None:
        """Give up once the provider has the refresh token."""
        request = asyncio.create_task(context.http.get(url))
        await asyncio.to_thread(eventually, lambda: len(provider.grants) > 1)
        request.cancel()

    url = for_users(app, provider)
    consented(app, provider)
    clock.ahead = 3600
    provider.open.clear()
    outcome(app, url, impatient, user_id="ann")
    provider.open.set()
    outcome(app, url, user_id="ann")
    assert (len(provider.grants), sent(provider)) == (2, provider.issued[1:])


def test_a_rejected_token_is_replaced_once(app, provider, hooks):
    url = for_clients(app, provider)
    outcome(app, url)
    provider.revoked.update(provider.issued)
    assert outcome(app, url)["status"] == "success"
    assert hooks == ["invalidated", "refresh_success"]
    provider.answers["/api"] = 401, {}
    assert outcome(app, url)["error_class"] == "ToolHttpError"
    assert len(provider.issued) == 3


def test_a_token_is_used_while_it_lasts_if_the_provider_is_down(app, provider, clock, hooks):
    url = for_clients(app, provider)
    app.auth.on("refresh_failure", lambda notice: 1 / 0)
    outcome(app, url)
    provider.answers["/token"] = 503, "down"
    clock.ahead = 3500
    outcome(app, url)
    clock.ahead = 3550
    assert auth_error(app, url).endswith("/token answered 503")
    assert sent(provider) == provider.issued * 2
    assert hooks == ["before_expiry", "refresh_failure"] * 2


def test_an_expired_grant_fails_the_call_and_the_next_asks_again(app, provider, clock, hooks):
    url = for_users(app, provider)
    consented(app, provider)
    provider.refresh_tokens.clear()
    clock.ahead = 3600
    assert "grant has expired or was revoked" in auth_error(app, url, user_id="ann")
    assert hooks == ["before_expiry", "invalidated", "refresh_failure"]
    assert caller(app).ask(url, user_id="ann").pending[0].kind == "consent"
    assert provider.calls == []


@pytest.mark.parametrize(
    "refusal", [{"error": "bad_refresh_token"}, {"ok": False, "error": "invalid_refresh_token"}]
)
def test_githubs_and_slacks_dead_grants_ask_again_too(app, provider, clock, refusal):
    url = for_users(app, provider)
    consented(app, provider)
    provider.answers["/token"], clock.ahead = (200, refusal), 3600
    assert "grant has expired or was revoked" in auth_error(app, url, user_id="ann")
    assert caller(app).ask(url, user_id="ann").pending[0].kind == "consent"


@pytest.mark.parametrize(
    "answer",
    [
        {"token_type": "bot", "access_token": "MARKER-slack", "authed_user": {"id": "U1"}},
        {"authed_user": {"id": "U1", "token_type": "user", "access_token": "MARKER-slack"}},
    ],
)
def test_slacks_tokens_are_bearer_tokens(app, provider, answer):
    url = for_users(app, provider)
    provider.answers["/token"] = 200, {"ok": True, **answer}
    consented(app, provider)
    assert "MARKER" not in str(outcome(app, url, user_id="ann"))
    assert sent(provider) == ["MARKER-slack"]


@pytest.mark.parametrize("options", [{"resource": "urn:a"}, {"parameters": {"resource": "urn:a"}}])
def test_every_request_for_a_token_names_the_resource(app, provider, clock, options):
    url = for_users(app, provider, **options)
    assert "resource=urn%3Aa" in app.auth.start_consent("c")
    consented(app, provider)
    clock.ahead = 3600
    outcome(app, url, user_id="ann")
    assert [grant["resource"] for grant in provider.grants] == ["urn:a"] * 2


def test_a_babbling_provider_fails_the_call_and_nothing_is_sent(app, provider):
    url = for_clients(app, provider)
    for provider.answers["/token"], cause in [
        ((200, "<html>"), "did not answer with a JSON object"),
        ((200, "[" * 5000), "did not answer with a JSON object"),
        ((200, {"access_token": 5}), "no usable access_token"),
        ((200, {"access_token": "a\r\nb"}), "no usable access_token"),
        ((200, {"access_token": "a", "token_type": "mac"}), "not a bearer token"),
        ((200, {"error": "slow_down"}), "answered 200 slow_down"),
        ((401, {"error": "invalid_client", "error_description": "who?"}), "invalid_client: who?"),
        ((200, {"ok": False, "access_token": "a"}), "answered 200"),
        ((307, ""), "answered 307"),
    ]:
        assert cause in auth_error(app, url)
    assert provider.calls == []


def test_a_dead_or_hung_provider_fails_the_call(app, provider, monkeypatch):
    url = for_clients(app, provider)
    provider.open.clear()
    with monkeypatch.context() as patch:
        patch.setattr("legate.application.credentials.oauth_tokens.TIME_LIMIT_S", 0.05)
        assert "did not answer within 0.05 s" in auth_error(app, url)
    with Provider() as dead:
        app.auth.create_scheme("dead", "oauth2", token_url=f"{dead.url}/token")
    app.auth.create_mapping(f"{provider.url}/other", credential="c", scheme="dead")
    assert str(dead.server_port) in auth_error(app, f"{provider.url}/other")
    assert provider.calls == []


@pytest.mark.parametrize(("scheme", "cause"), [("http", "not https"), ("https", "not public")])
def test_a_private_provider_needs_its_own_setting(provider, scheme, cause):
    del os.environ["LEGATE_ALLOW_PRIVATE_AUTH_URLS"]
    with Legate() as app:
        token_url = f"{scheme}://127.0.0.1:{provider.server_port}/token"
        error = auth_error(app, mapped(app, provider, "oauth2", CLIENT, token_url=token_url))
    assert error.endswith(f"{cause}; LEGATE_ALLOW_PRIVATE_AUTH_URLS=1 allows that")
    assert provider.grants == provider.calls == []


def test_a_token_that_arrives_after_its_credential_was_deleted_is_destroyed(app, provider):
    url = for_clients(app, provider)
    provider.open.clear()
    with ThreadPoolExecutor() as threads:
        error = threads.submit(auth_error, app, url)
        assert eventually(lambda: provider.grants)
        app.auth.delete_credential("c", with_mappings=True)
        provider.open.set()
        assert "rotated or deleted" in error.result()
    assert vault(app) == provider.calls == []


@pytest.mark.parametrize("type", ["service_account", "google_service_account"])
def test_a_service_accounts_assertion_is_verified(app, provider, type):
    values = {"service_account_key": provider.account_key()}
    url = mapped(app, provider, type, values, scopes="a b", subject="ann@example.test")
    outcome(app, url)
    outcome(app, url)
    (signed,) = provider.assertions
    claims, google = signed.claims, "https://oauth2.googleapis.com/token"
    assert signed.header["kid"] == "one"
    assert (claims["iss"], claims["sub"]) == ("robot@example.test", "ann@example.test")
    assert claims["aud"] == (f"{provider.url}/token" if type == "service_account" else google)
    assert (claims["scope"], claims["exp"] - claims["iat"]) == ("a b", 3600)
    assert sent(provider) == provider.issued * 2
    for pem, cause in [(key("idp").as_pem(True).decode(), "bad signature"), ("x", "not an RSA")]:
        account = json.loads(provider.account_key()) | {"private_key": pem}
        app.auth.rotate_credential("c", service_account_key=json.dumps(account))
        assert cause in auth_error(app, url)
