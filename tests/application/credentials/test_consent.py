import base64
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlsplit

import pytest
from joserfc import jwt
from joserfc.jwk import OctKey

from legate import (
    ConfigurationError,
    ConflictError,
    NotFoundError,
    ToolAuthError,
    ToolContext,
    tool,
)
from legate.testing import call
from tests.api.serving import eventually
from tests.application.credentials.kit import (
    caller,
    consented,
    for_clients,
    for_users,
    get,
    mapped,
    outcome,
    vault,
)
from tests.application.credentials.provider import CLIENT, key
from tests.kit import assert_sound, data, run_python, scripted


def link(result):
    (request,) = result.pending
    assert (result.status, request.kind, request.credential) == ("suspended", "consent", "c")
    return request.url


def test_one_consent_continues_all_of_that_users_runs_and_no_others(app, provider):
    url, agent = for_users(app, provider, scopes="mail", parameters={"prompt": "x"}), caller(app)
    first, second, bobs = (agent.ask(url, user_id=user) for user in ("ann", "ann", "bob"))
    asked = dict(parse_qsl(urlsplit(link(first)).query))
    assert (asked["scope"], asked["prompt"]) == ("mail", "x")
    assert asked["redirect_uri"] == "http://127.0.0.1:4567/auth/callback"
    assert provider.calls == []

    redirect = provider.consent(link(second))
    consent = app.auth.finish_consent(redirect)
    assert (consent.granted, consent.user_id) == (True, "ann")
    runs = {run.session_id: run.status for run in consent.runs}
    assert runs == {first.session_id: "success", second.session_id: "success"}
    assert [request.session_id for request in app.pending.list()] == [bobs.session_id]
    for spent in (redirect, provider.consent(link(first))):
        with pytest.raises(NotFoundError, match="unknown, or is over"):
            app.auth.finish_consent(spent)

    app.auth.finish_consent(provider.consent(link(bobs)))
    anns, bobs = (f"Bearer {token}" for token in provider.issued)
    assert [each["authorization"] for each in provider.calls] == [anns, anns, bobs]
    assert_sound(app)


def test_a_run_goes_on_in_another_process_than_the_one_that_asked(app, provider):
    program = """
        from legate import Legate
        from tests.application.credentials.kit import caller

        print(caller(Legate()).ask(sys.argv[1], user_id="ann").pending[0].url)
    """
    asked = run_python(program, for_users(app, provider)).strip()
    agent = caller(app)
    (run,) = app.auth.finish_consent(provider.consent(asked)).runs
    assert (run.status, run.agent) == ("success", agent.name)


def test_a_process_that_lacks_the_agent_records_the_consent(app, provider):
    agent = caller(app)
    waiting = agent.ask(for_users(app, provider))
    program = "import legate; print(legate.Legate().auth.finish_consent(sys.argv[1]).runs)"
    assert "the decision is recorded, but" in run_python(program, provider.consent(link(waiting)))
    assert agent.resume(waiting.session_id).success
    assert len(provider.calls) == 1


def test_a_refusal_denies_the_calls(app, provider):
    agent = caller(app)
    waiting = agent.ask(for_users(app, provider), user_id="ann")
    consent = app.auth.finish_consent(provider.consent(link(waiting), error="access_denied"))
    assert (consent.granted, consent.refusal) == (False, "access_denied")
    assert "the provider answered access_denied" in consent.runs[0].answer
    assert data(app, "tool.finished")[0]["status"] == "refused"
    assert provider.grants == provider.calls == []
    assert_sound(app)


def test_a_failed_exchange_leaves_the_link_good_and_it_works_once(app, provider):
    agent = caller(app)
    url = link(agent.ask(for_users(app, provider, {"client_id": "public"})))
    with pytest.raises(ToolAuthError, match="invalid_grant"):
        app.auth.finish_consent(provider.consent(url, code="made up"))
    with pytest.raises(ConfigurationError, match="has a state"):
        app.auth.finish_consent(url)
    with ThreadPoolExecutor() as threads:
        tries = [threads.submit(app.auth.finish_consent, provider.consent(url)) for _ in range(4)]
    assert sum(isinstance(each.exception(), NotFoundError) for each in tries) == 3
    assert len(provider.issued) == len(provider.calls) == 1


@pytest.mark.parametrize(("credentials", "then"), [(["c"], []), ([], ["unknown_outcome"])])
def test_a_write_never_starts_twice_unasked(app, provider, credentials, then):
    starts = []

    @tool(credentials=credentials)
    def post(url: str, context: ToolContext) -> int:
        """Post."""
        starts.append(url)
        return context.http.post(url).status_code

    agent = caller(app, post)
    (run,) = app.auth.finish_consent(
        provider.consent(link(agent.ask(for_users(app, provider))))
    ).runs
    assert ([request.kind for request in run.pending], len(starts)) == (then, 1)


def test_consent_is_given_ahead_and_ends_by_revoking_or_erasing(app, provider):
    url = for_users(app, provider)
    assert consented(app, provider).runs == []
    assert outcome(app, url, get, user_id="ann")["credentials"] == ["c"]
    app.auth.revoke_consent("c", user_id="ann")
    with pytest.raises(NotFoundError, match="has not consented"):
        app.auth.revoke_consent("c", user_id="ann")
    assert "needs a person's consent" in app.auth.test_credential("c", user_id="ann").detail
    consented(app, provider)
    consented(app, provider, "anna")
    app.sessions.delete(user_id="ann")
    assert {json.loads(each.name)[1] for each in vault(app) if "user" in each.name} == {"anna"}


def test_there_is_nothing_to_consent_to_for_a_clients_own_token(app, provider):
    for_clients(app, provider)
    with pytest.raises(ConfigurationError, match="no scheme that asks consent"):
        app.auth.start_consent("c")


def test_openid_discovers_and_keeps_verified_claims_across_a_refresh(app, provider, clock):
    info = f"{provider.url}/userinfo"
    url = mapped(app, provider, "oidc", CLIENT, issuer=provider.url, userinfo_url=info)
    assert "scope=openid&" in app.auth.start_consent("c")
    consented(app, provider)
    clock.ahead = 3600
    outcome(app, url, user_id="ann")
    claims = app.auth.identity("c", user_id="ann")
    assert (claims["sub"], claims["email"]) == ("ann-at-idp", "ann@example.test")
    assert app.auth.identity("c", user_id="bob") is None


def unsigned(claims):
    parts = (json.dumps(each).encode() for each in ({"alg": "none"}, claims))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts) + "."


def test_an_id_token_that_does_not_verify_grants_nothing(app, provider):
    info = f"{provider.url}/userinfo"
    mapped(app, provider, "oidc", CLIENT, issuer=provider.url, userinfo_url=info)
    good, header = provider.sign, {"alg": "RS256", "kid": "one"}
    shared = OctKey.import_key("k" * 32)
    for provider.claims, provider.sign, cause in [
        ({"iss": "https://other.test"}, good, "iss"),
        ({"aud": "another client"}, good, "aud"),
        ({"nonce": "another"}, good, "nonce"),
        ({"exp": 1}, good, "expired"),
        ({"sub": "bob-at-idp"}, good, "another user"),
        ({}, lambda claims: jwt.encode(header, claims, key("account")), "bad_signature"),
        ({}, lambda claims: jwt.encode({"alg": "HS256"}, claims, shared), "not valid"),
        ({}, unsigned, "not valid"),
        ({}, lambda claims: "nonsense", "not valid"),
        ({}, lambda claims: None, "no ID token"),
    ]:
        with pytest.raises(ToolAuthError, match=cause):
            consented(app, provider)
    assert not any("token" in each.name for each in vault(app))


def test_another_issuers_discovery_or_redirect_is_refused(app, provider):
    mapped(app, provider, "oidc", CLIENT, issuer=provider.url)
    with pytest.raises(ToolAuthError, match="came from another issuer"):
        app.auth.finish_consent(provider.consent(app.auth.start_consent("c")) + "&iss=other")
    for found, cause in [
        ({"issuer": "https://other.test"}, "describes another issuer"),
        ({"issuer": provider.url, "authorization_endpoint": "javascript:1"}, "is no web URL"),
    ]:
        provider.answers["/.well-known/openid-configuration"] = 200, found
        with pytest.raises(ToolAuthError, match=cause):
            app.auth.start_consent("c")
    assert provider.grants == []


@pytest.mark.parametrize("begun_by_operator", [False, True])
@pytest.mark.parametrize("has_token", [False, True])
def test_a_guest_must_sign_in_to_use_an_account(app, provider, has_token, begun_by_operator):
    url, agent = for_users(app, provider), caller(app)
    if has_token:
        consented(app, provider, user_id=None)
    if begun_by_operator:
        agent.ask("no URL", session_id="s")
    for sender in ({"user_id": None}, {}):
        assert "a guest must sign in" in agent.ask(url, session_id="s", **sender).answer
    assert (provider.calls, app.pending.list()) == ([], [])
    app.sessions.assign("s", "ann")
    assert app.auth.finish_consent(provider.consent(link(agent.ask(url, session_id="s")))).granted
    assert [each["authorization"] for each in provider.calls] == [f"Bearer {provider.issued[-1]}"]
    assert_sound(app)


def test_a_guests_tasks_and_jobs_do_not_get_the_operators_token(app, provider):
    url = for_users(app, provider)
    consented(app, provider, user_id=None)

    @tool(background=True)
    def later(url: str, context: ToolContext) -> int:
        """Fetch in the background."""
        return context.http.get(url).status_code

    helper = caller(app)
    calls = [
        call("delegate_task", target_agent_name=helper.name, task=url),
        call("later", url=url),
        "ok",
    ]
    options = {"strategy": "react", "tools": [later, "delegate_task"], "can_delegate_to": [helper]}
    scripted(app, calls, **options)[0].ask("go", user_id=None)
    linked = [row.id for row in app.sessions.list() if row.parent]
    eventually(lambda: all(data(app, "tool.finished", each) for each in linked))
    errors = [data(app, "tool.finished", each)[0]["error"] for each in linked]
    assert ["a guest must sign in" in each for each in errors] == [True, True]
    assert provider.calls == []


def test_a_guest_is_not_shown_the_operators_link(app, provider):
    url, agent = for_users(app, provider), caller(app)
    link(agent.ask(url, session_id="s"))
    with pytest.raises(ConflictError, match="waits for a consent"):
        agent.ask("hi", session_id="s", user_id=None)


def test_a_guest_may_use_the_applications_own_token(app, provider):
    assert outcome(app, for_clients(app, provider), user_id=None)["status"] == "success"
