import hashlib
import hmac
import os
import sys

import pytest

from legate import ConfigurationError, ConflictError, Legate, NotFoundError, ToolContext, tool
from tests.application.credentials.kit import auth_error, files, for_clients, mapped, outcome, vault
from tests.kit import assert_sound, run_python

KEY = {"api_key": "MARKER-key/1"}


@pytest.mark.parametrize(
    ("type", "values", "options", "place", "sent"),
    [
        ("api_key", KEY, {}, "x-api-key", "MARKER-key/1"),
        ("api_key", KEY, {"parameter": "Key", "prefix": "v1 "}, "key", "v1 MARKER-key/1"),
        ("api_key", KEY, {"location": "query"}, "path", "/api?a=1&api_key=MARKER-key%2F1"),
        ("api_key", KEY, {"location": "cookie", "parameter": "k"}, "cookie", "k=MARKER-key/1"),
        ("http_bearer", {"bearer_token": "MARKER-1"}, {}, "authorization", "Bearer MARKER-1"),
        (
            "basic",
            {"username": "ann", "password": "pä:ss"},
            {},
            "authorization",
            "Basic YW5uOnDDpDpzcw==",
        ),
    ],
)
def test_a_credential_is_sent_named_and_masked(app, provider, type, values, options, place, sent):
    finished = outcome(app, mapped(app, provider, type, values, **options) + "?a=1")
    assert provider.calls[0][place] == sent
    assert finished["result"][place].endswith("[secret]")
    assert finished["credentials"] == ["c"]
    assert outcome(app, f"{provider.url}/other")["credentials"] == []


def test_a_variable_is_read_at_each_use(app, provider):
    url = mapped(app, provider, "api_key", {"api_key": "ENV:SHOP_KEY"})
    assert auth_error(app, url) == "credential 'c' cannot be used: the variable SHOP_KEY is not set"
    os.environ["SHOP_KEY"] = "MARKER\nX-Other: 1"
    assert "only printable ASCII" in auth_error(app, url)
    os.environ["SHOP_KEY"] = app._ctx.log.secret
    assert "master key" in auth_error(app, url)
    assert provider.calls == []
    os.environ["SHOP_KEY"] = "MARKER-later"
    assert outcome(app, url)["result"]["x-api-key"] == "[secret]"
    assert app.auth.credential("c").values == {"api_key": "ENV:SHOP_KEY"}


def test_a_tool_that_names_a_credential_does_not_start_without_it(app):
    seen = []

    @tool(credentials=["db"])
    def connect(url: str, context: ToolContext) -> list[str]:
        """Connect."""
        seen.extend([context.secret("db", "username"), context.secret("db")])
        return seen

    assert "unknown credential 'db'" in auth_error(app, "x", tool=connect)
    assert seen == []
    app.auth.create_credential("db", "basic", username="ann", password="MARKER-password")
    assert outcome(app, "x", tool=connect)["result"] == ["ann", "[secret]"]
    assert seen == ["ann", "MARKER-password"]


def test_a_scheme_of_ones_own_signs_and_is_masked(app, provider):
    def signed(request, values, *, header):
        if request.url.query:
            raise ValueError(values["key"])
        mac = hmac.new(values["key"].encode(), request.url.raw_path, hashlib.sha256)
        return {header: f"v1 {mac.hexdigest()}"}

    with Legate() as other:
        other.auth.register_scheme("hmac", signed)
    app.auth.create_credential("c", "custom", key="MARKER-signing")
    app.auth.create_scheme("s", "hmac", header="X-Mac")
    app.auth.create_mapping(provider.url, credential="c", scheme="s")
    assert outcome(app, f"{provider.url}/a")["result"]["x-mac"] == "[secret]"
    expected = hmac.new(b"MARKER-signing", b"/a", hashlib.sha256).hexdigest()
    assert auth_error(app, f"{provider.url}/a?b").endswith("failed: ValueError('[secret]')")
    assert [each["x-mac"] for each in provider.calls] == [f"v1 {expected}"]
    check = "import legate, sys; print(legate.Legate().auth.test_credential('c', sys.argv[1]))"
    assert "has not registered the scheme type 'hmac'" in run_python(check, provider.url)


def test_rotating_reaches_every_application_and_leaves_no_old_key(app, provider, home):
    url = mapped(app, provider, "basic", {"username": "ann", "password": "old"})
    outcome(app, url)
    (old,) = vault(app)
    assert old.wrapped_key in files(home)
    with Legate() as other:
        shown = other.auth.rotate_credential("c", password="new")
    assert shown.values == {"username": "ann", "password": "********"}
    outcome(app, url)
    assert provider.calls[-1]["authorization"] == "Basic YW5uOm5ldw=="
    assert old.wrapped_key not in files(home)
    assert "old" not in app._ctx.keyring.secrets()


def test_deleting_destroys_values_and_tokens_and_is_audited(app, provider, home):
    outcome(app, for_clients(app, provider))
    values, token = vault(app)
    with pytest.raises(ConflictError, match=r"is mapped to http://127\.0\.0\.1"):
        app.auth.delete_credential("c")
    with pytest.raises(ConflictError, match="is mapped to"):
        app.auth.delete_scheme("s")
    app.auth.delete_credential("c", with_mappings=True)
    assert (vault(app), app.auth.credentials(), app.auth.mappings()) == ([], [], [])
    assert values.wrapped_key not in files(home)
    assert token.wrapped_key not in files(home)
    actions = {row.action for row in app.audit.log()}
    assert {"credential.created", "mapping.deleted", "credential.deleted"} <= actions
    assert_sound(app)


def test_values_that_a_crash_spared_go_with_the_next_deletion(app, monkeypatch):
    for name in "cd":
        app.auth.create_credential(name, "api_key", **KEY)
    with monkeypatch.context() as patch:
        patch.setattr("legate.store.vault.erase_stream", lambda *given: sys.exit())
        with pytest.raises(SystemExit):
            app.auth.delete_credential("c")
    app.auth.delete_credential("d")
    assert vault(app) == []


def test_a_schemes_tokens_go_with_it(app, provider):
    outcome(app, for_clients(app, provider))
    app.auth.delete_scheme("s", with_mappings=True)
    assert ["credential" in each.name for each in vault(app)] == [True]
    with pytest.raises(ConflictError, match="is a type of scheme"):
        app.auth.delete_scheme("basic")


def test_bad_credentials_are_refused_without_being_quoted(app):
    app.auth.create_credential("c", "api_key", **KEY)
    for name, type, values, cause in [
        ("c", "api_key", KEY, "exists; rotate it"),
        ("a b", "api_key", KEY, "name is 1 to 64"),
        ("d", "apikey", KEY, "did you mean 'api_key'"),
        ("d", "basic", {"password": "MARKER"}, "needs username"),
        ("d", "basic", {"username": "a:b", "password": "MARKER"}, "colon"),
        ("d", "http_bearer", KEY, "takes only bearer_token"),
        ("d", "api_key", {"api_key": " "}, "must be text"),
        ("d", "api_key", {"api_key": b"MARKER"}, "must be text"),
        ("d", "api_key", {"api_key": "MARKER\ud800"}, "not valid text"),
        ("d", "api_key", {"api_key": "ENV:MARKER 1"}, "a variable's name"),
        ("d", "api_key", {"api_key": "ENV:LEGATE_MASTER_KEY"}, "never sent"),
        ("d", "service_account", {"service_account_key": '["MARKER"]'}, "must be JSON with"),
        ("d", "custom", {}, "at least one value"),
    ]:
        with pytest.raises((ConfigurationError, ConflictError), match=cause) as refusal:
            app.auth.create_credential(name, type, **values)
        assert "MARKER" not in str(refusal.value)
    assert len(vault(app)) == 1
    with pytest.raises(NotFoundError, match="unknown credential 'd'"):
        app.auth.rotate_credential("d", **KEY)


def test_bad_schemes_are_refused(app):
    url = "https://a.test/token"
    for name, type, options, cause in [
        ("basic", "api_key", {}, "name of a type"),
        ("s", "oauth", {}, "did you mean 'oauth2'"),
        ("s", "api_key", {"location": "body"}, "'header', 'query' or 'cookie'"),
        ("s", "api_key", {"token_url": url}, "token_url: Extra"),
        ("s", "oidc", {}, "issuer: Field required"),
        ("s", "oauth2", {"token_url": "https://me:MARKER@a.test"}, "no user or password"),
        ("s", "oauth2", {"token_url": url, "grant": "authorization_code"}, "authorization_url"),
        ("s", "oauth2", {"token_url": url, "parameters": {"state": "1"}}, "cannot set state"),
    ]:
        with pytest.raises((ConfigurationError, ConflictError), match=cause) as refusal:
            app.auth.create_scheme(name, type, **options)
        assert "MARKER" not in str(refusal.value)


def test_a_run_that_sends_nothing_imports_no_http_or_oauth_library(app):
    app.auth.create_credential("c", "api_key", **KEY)
    program = """
        from legate import Legate
        from legate.testing import call
        from tests.kit import scripted

        assert scripted(Legate(), [call("add", a=1, b=2), "3"])[0].ask("1 + 2?").success
        print({"httpx", "authlib", "joserfc", "google.auth"} & sys.modules.keys())
    """
    assert run_python(program) == "set()\n"


@pytest.mark.parametrize("token", ["${TOKEN}", "env:TOKEN", "Bearer abcdefgh"])
def test_a_likely_slip_is_not_stored_as_a_token(app, token):
    with pytest.raises(ConfigurationError, match=r"write ENV:NAME|without the word Bearer"):
        app.auth.create_credential("c", "http_bearer", bearer_token=token)
