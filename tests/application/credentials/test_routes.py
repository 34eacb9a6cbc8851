import os

import httpx
import pytest

from legate import Legate
from legate.api import create_app
from tests.api.serving import TOKEN, eventually, ok, problem, served
from tests.application.credentials.kit import caller, for_users

SHOP = {"name": "shop", "type": "api_key", "values": {"api_key": "MARKER-key"}}


@pytest.fixture
def app(home):
    with Legate(api_token=TOKEN) as app:
        yield app


@pytest.fixture
def api(app):
    def check(response):
        assert b"MARKER" not in response.read()

    with served(create_app(app)) as client:
        client.base_url = client.base_url.join("/api/v1/auth")
        client.event_hooks["response"].append(check)
        yield client


def test_the_routes_make_show_try_and_delete(api, app, provider):
    shown = ok(api.post("credentials", json=SHOP), 201)
    assert shown == ok(api.get("credentials/shop")) == SHOP | {"values": {"api_key": "********"}}
    ok(api.post("credentials", json=SHOP | {"name": "two"}), 201)
    assert ok(api.get("credentials?limit=1")) == {"items": [shown], "next_cursor": "73686f70"}
    assert ok(api.get("credentials?limit=1&cursor=73686f70"))["next_cursor"] is None
    scheme = {"name": "s", "type": "api_key", "options": {"parameter": "Key"}}
    assert ok(api.post("schemes", json=scheme), 201) == ok(api.get("schemes/s")) == scheme
    mapping = {"pattern": f"{provider.url}/api", "credential": "shop", "scheme": "s"}
    assert [ok(api.post("mappings", json=mapping), 201)] == ok(api.get("mappings"))["items"]
    ok(api.post("credentials/shop/rotate", json={"values": {"api_key": "MARKER-new"}}))
    assert ok(api.post("credentials/shop/test", json={"url": mapping["pattern"]}))["status"] == 200
    assert provider.calls[0]["key"] == "MARKER-new"

    assert "is mapped to" in problem(api.delete("credentials/shop"), 409)
    assert api.delete("schemes/s?with_mappings=true").status_code == 204
    assert "there are none" in problem(api.delete("mappings/0"), 404)
    assert api.delete("credentials/shop").status_code == 204
    assert ok(api.get("status"))["credentials"] == 1
    assert {row.actor for row in app.audit.log() if row.action.startswith("cred")} == {"api"}


def test_a_client_cannot_have_a_secret_sent_to_it_or_quoted(api, provider):
    os.environ["OPENAI_API_KEY"] = "MARKER-model-key"
    ok(api.post("credentials", json=SHOP), 201)
    variable = {"values": {"api_key": "ENV:OPENAI_API_KEY"}}
    assert "own machine" in problem(api.post("credentials", json=SHOP | variable), 422)
    assert "own machine" in problem(api.post("credentials/shop/rotate", json=variable), 422)
    for values in ({"api_key": ["MARKER"]}, "MARKER", {"name": "MARKER"}, {"key": "MARKER"}):
        problem(api.post("credentials", json=SHOP | {"values": values}), 422)
    trial = {"url": f"{provider.url}/mine"}
    assert "before testing" in problem(api.post("credentials/shop/test", json=trial), 409)
    ok(api.post("mappings", json={"pattern": f"{provider.url}/api", "credential": "shop"}), 201)
    assert "other URLs" in ok(api.post("credentials/shop/test", json=trial))["detail"]
    assert provider.calls == []


def test_the_redirect_needs_no_token_and_continues_the_run(api, app, provider):
    def visit(url):
        return httpx.get(url, verify=False, trust_env=False)

    url = for_users(app, provider, redirect_uri=str(api.base_url.join("/auth/callback")))
    agent = caller(app)
    waiting = agent.ask(url, user_id="ann")
    link = ok(api.post("credentials/c/consent", json={"user_id": "ann"}))["url"]
    provider.answers["/token"] = 400, {"error": "<script>1</script>"}
    failed = visit(provider.consent(link))
    assert (failed.status_code, "&lt;script&gt;1" in failed.text) == (502, True)
    assert "default-src 'none'" in failed.headers["content-security-policy"]
    provider.answers.clear()
    redirect = provider.consent(link)
    assert "Access is granted" in visit(redirect).text
    assert eventually(lambda: app.sessions.runs(waiting.session_id)[0].status == "success")
    grants = len(provider.grants)
    assert "Access was granted" in visit(redirect).text
    assert len(provider.grants) == grants
    for dead in (redirect.partition("?")[0], redirect + "&state=%ff%00"):
        assert visit(dead).status_code == 400
    assert api.post("credentials/c/revoke", json={"user_id": "ann"}).status_code == 204
