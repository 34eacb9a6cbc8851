"""Cookies, forged forms, headers, and the link that the server prints."""

import os
import time

import pytest
from fastapi import FastAPI

from legate.api import create_app
from tests.api.serving import TOKEN, served, web_start
from tests.api.web.visitors import Visitor, words

pytestmark = pytest.mark.slow


def test_a_token_in_the_address_becomes_a_cookie_that_opens_only_the_pages(site):
    with Visitor(site) as visitor:
        assert "Sign in" in visitor.read("/", 401)
        assert "not this server's" in visitor.read("/", 401, token="wrong")
        redirect = visitor.get("/", params={"token": TOKEN}, follow_redirects=False)
        assert (redirect.status_code, redirect.headers["Location"]) == (303, "/")
        cookie = redirect.headers["Set-Cookie"]
        assert {"HttpOnly", "SameSite=lax"} <= set(cookie.split("; "))
        assert TOKEN not in cookie
        assert "Nothing has run yet" in visitor.read("/")
        assert visitor.get("/api/v1/sessions").status_code == 401


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [("/tools?a=1", "/tools?a=1"), *((bad, "/") for bad in ("//evil.test", "/\\evil.test", "x:y"))],
)
def test_the_form_leads_on_only_within_the_server(site, wanted, reached):
    with Visitor(site) as visitor:
        assert 'value="/tools?a=1"' in visitor.get("/tools?a=1").text
        form = {"token": f" {TOKEN}\n", "next": wanted}
        assert (
            visitor.post("/ui/sign-in", data=form, follow_redirects=False).headers["Location"]
            == reached
        )
        forged = visitor.post("/ui/sign-in", data=form, headers={"Sec-Fetch-Site": "cross-site"})
        assert forged.status_code == 403


def test_a_form_needs_the_secret_of_its_own_sign_in(admin, site, legate):
    with Visitor(site, TOKEN) as other:
        for csrf in ("", "é", other.csrf):
            assert "another sign-in" in admin.press("agents/stop", 403, name="clerk", csrf=csrf)
    assert legate.agents.status("clerk").status == "running"
    admin.press("agents/stop", name="clerk")
    assert legate.audit.log(action="agent.stopped")[0].actor == "api"


def test_a_sign_in_ends_by_revoking_by_time_by_tampering_and_by_signing_out(
    admin, site, legate, monkeypatch
):
    with Visitor(site, legate.tokens.create("ann", "auditor").token) as ann:
        legate.tokens.revoke("ann")
        ann.read("/", 401)
    ((name, value),) = admin.cookies.items()
    for altered in (value[:20] + value[21:] + "A", "", "%%%"):
        assert admin.get("/", headers={"Cookie": f"{name}={altered}"}).status_code == 401
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + 13 * 3600)
        assert "expired" in words(admin.get("/", headers={"Cookie": f"{name}={value}"}), 401)
    admin.read("/")
    admin.press("sign-out", 401)


def test_a_sign_in_made_under_a_clock_that_ran_ahead_ends_when_that_is_set_right(site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + 365 * 86400)
        with Visitor(site, TOKEN) as early:
            early.read("/")
            ((name, value),) = early.cookies.items()
    with Visitor(site, TOKEN) as visitor:
        assert "expired" in words(visitor.get("/", headers={"Cookie": f"{name}={value}"}), 401)


def test_a_role_sees_only_the_buttons_that_it_may_press(site, legate, ask):
    ask("Refund A-1")
    buttons = {
        "Verify": "auditor",
        "Approve": "operator",
        "Fork from": "operator",
        "Erase": "admin",
    }
    roles = ["auditor", "operator", "admin"]
    for role in roles:
        with Visitor(site, legate.tokens.create(role, role).token) as visitor:
            page = visitor.read("/sessions/s")
            for text, least in buttons.items():
                assert (text in page) == (roles.index(role) >= roles.index(least))
            if role == "auditor":
                assert "needs the role operator" in visitor.press("session/cancel", 403, id="s")


def test_every_answer_has_the_strict_policy(admin):
    for path in ("/", "/sessions/unknown", "/sessions?cursor=x", "/ui/session/panel"):
        headers = admin.get(path).headers
        assert headers["Content-Type"].startswith("text/html")
        assert "default-src 'none'; script-src 'self';" in headers["Content-Security-Policy"]
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert headers["Cache-Control"] == "no-store"


def test_the_pages_work_below_a_mount(legate, ask):
    ask("Find A-1", "a/b")
    (outer := FastAPI()).mount("/legate", create_app(legate))
    with served(outer) as client, Visitor(f"{client.base_url}/legate/", TOKEN) as visitor:
        for path in ("", "sessions", "sessions/a%2Fb?step=3", "chat", "agents/clerk", "audit"):
            page = visitor.get(path).raise_for_status().text
            assert page.count('="/') == page.count('="/legate') > 5
        assert visitor.get(page.split('stylesheet" href="/legate/')[1].split('"')[0]).is_success
        assert [cookie.path for cookie in visitor.cookies.jar] == ["/legate"]


def test_each_start_prints_a_link_that_lasts_as_long_as_its_process(home):
    with web_start() as first, web_start() as second, Visitor(second["url"]) as visitor:
        assert (bool(first["token"]), second["token"]) == (True, None)
        visitor.read("/", 401, token=first["link"].partition("=")[2])
        assert "New agent" in words(visitor.get(second["link"])) + visitor.read("/agents")
        bearer = {"Authorization": f"Bearer {second['link'].partition('=')[2]}"}
        assert visitor.get("/api/v1/sessions", headers=bearer).status_code == 401
    os.environ["LEGATE_ENV"] = "production"
    with web_start() as third:
        assert third["link"] is None
