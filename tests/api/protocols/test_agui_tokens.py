"""Tokens of the role `user`, and AG-UI at `/agui`."""

import json
import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from fastapi.routing import iter_route_contexts

from legate import ConfigurationError, ConflictError, Legate
from legate.api import create_app
from legate.testing import FunctionModel, call
from tests.api import test_queue
from tests.api.protocols.agui import Tab, until
from tests.api.protocols.test_agui import Slow, clerk, look_up, refund
from tests.api.serving import TOKEN, client_of, eventually, filled, ok, problem, served
from tests.api.test_access import NO_TOKEN
from tests.api.test_queue import asked, holding, server_process
from tests.npm import installed

pytestmark = pytest.mark.slow

HOUR = timedelta(hours=1)


def token_for(legate, user="ann", name=None, expires=HOUR):
    return legate.tokens.create(name, "user", user_id=user, agents=["clerk"], expires=expires)


def tab_with(client, token, agent="clerk"):
    return Tab(client, path=f"/agui/{agent}", token=token)


def test_a_users_token_is_refused_on_every_other_route(legate):
    agent = clerk(legate, [call("refund", amount=5), "Hello."], tools=[refund])
    (waiting,) = agent.ask("BOBS", session_id="first", user_id="bob").pending
    app, token = create_app(legate), token_for(legate).token
    routes = {(m, r.path_format) for r in iter_route_contexts(app.routes) for m in r.methods or ()}
    routes -= {("POST", "/agui/{name}"), ("GET", "/ui/sign-in"), ("POST", "/ui/sign-in")}
    with served(app) as admin, client_of(admin.base_url, token) as ann:
        before = legate._ctx.log.position()
        for method, path in sorted(routes):
            url = filled(path.replace("{pending_id}", waiting.id))
            response = ann.request(method, url, json=None if method in ("GET", "HEAD") else {})
            assert "BOBS" not in response.text
            is_open = f"{method.replace('HEAD', 'GET')} {path}" in NO_TOKEN
            assert is_open or response.status_code == 403, (method, path, response.text)
        del ann.headers["Authorization"]
        origin = {"Origin": str(ann.base_url).rstrip("/")}
        assert ann.post("/ui/sign-in", data={"token": token}, headers=origin).status_code >= 400
        assert ann.get("/", params={"token": token}).status_code >= 400
        assert not ann.cookies
        assert legate._ctx.log.position() == before
        ann.post("/ui/sign-in", data={"token": TOKEN}, headers=origin)
        assert ann.cookies

        tab = tab_with(ann, token)
        tab.thread = "first"
        tab.run(resume=[{"interruptId": waiting.id, "status": "cancelled"}])
        tab.run(forwardedProps={"cancel": True})
        assert (tab.run("Hi")["result"], tab.said) == ("Hello.", ["Hi", "Hello."])
        assert list(legate.pending.list()) == [waiting]
        assert problem(tab_with(ann, token, "other").post("Hi"), 403).endswith("this agent")
    assert len(routes) > 80


def test_a_users_threads_follow_them_from_token_to_token(legate):
    clerk(legate, FunctionModel(lambda request: "Hello."))
    with served(create_app(legate)) as client:
        fields = {"role": "user", "user_id": "ann", "agents": ["clerk"], "expires_seconds": 60}
        made = ok(client.post("/api/v1/tokens", json=fields), 201)
        tab_with(client, made["token"]).run("Hi")
        tokens = token_for(legate).token, token_for(legate, "bob").token, TOKEN
        tabs = [tab_with(client, token) for token in tokens]
        assert [tab.run() and tab.said for tab in tabs] == [["Hi", "Hello."], [], []]
        assert ok(client.get("/api/v1/tokens"))["items"] == []
        assert len(ok(client.get("/api/v1/tokens?user_id=ann"))["items"]) == 2
        problem(tab_with(client, legate.tokens.create("a", "auditor").token).post("Hi"), 403)


@pytest.mark.parametrize("how", ["expiry", "revocation"])
def test_a_stream_ends_with_its_token_and_the_run_goes_on(legate, how):
    clerk(legate, model := Slow())
    with served(create_app(legate)) as client:
        tab_with(client, token_for(legate).token).run()  # So that the next request is quick.
        made = token_for(legate, expires=timedelta(seconds=2) if how == "expiry" else HOUR)
        with (tab := tab_with(client, made.token)).opened("Count") as events:
            until(events, "STATE_SNAPSHOT")
            if how == "revocation":
                legate.tokens.revoke(made.name)
            assert until(events, "RUN_ERROR")["code"] == "unauthorized"
        problem(tab.post(), 401)
        model.go.set()
        assert tab_with(client, token_for(legate).token).run()["result"] == "One two."


def test_erasing_a_user_erases_their_tokens(legate):
    user = "ann@example.com"
    theirs = [token_for(legate, user), token_for(legate, user, name=f"{user}-phone")]
    other = token_for(legate, "bob", name="bob")
    assert all(legate.tokens.holder(each.token) for each in theirs)
    assert user in repr(legate.audit.log())
    assert legate.sessions.delete(user_id=user).user_state
    assert [legate.tokens.holder(each.token) for each in theirs] == [None, None]
    assert legate.tokens.holder(other.token)
    assert legate.tokens.list(user_id=user) == []
    assert legate.audit.verify().ok
    files = (each for each in legate.config.store_folder.rglob("*") if each.is_file())
    assert [each for each in files if user.encode() in each.read_bytes()] == []


def test_a_token_that_lacks_what_its_role_needs_is_refused(legate):
    whole = {"user_id": "ann", "agents": ["clerk"], "expires": HOUR}
    for left_out in whole:
        with pytest.raises(ConfigurationError, match="needs a user id"):
            legate.tokens.create("a", "user", **{k: v for k, v in whole.items() if k != left_out})
    with pytest.raises(ConfigurationError, match="only a token of the role user"):
        legate.tokens.create("a", "operator", **whole)
    with pytest.raises(ConfigurationError, match="name"):
        legate.tokens.create(role="admin")
    brief = legate.tokens.create("a", "admin", expires=timedelta(microseconds=1))
    assert legate.tokens.holder(brief.token) is None
    with pytest.raises(ConflictError, match="someone else's"):
        token_for(legate, name="a")
    assert legate.tokens.holder(legate.tokens.create("a", "admin").token)


def test_a_page_of_a_named_origin_may_call(home):
    os.environ["LEGATE_CORS_ORIGINS"] = origin = "https://shop.example.com"
    with Legate(api_token=TOKEN) as legate, served(create_app(legate)) as client:
        clerk(legate, ["Hello."])
        client.headers["Origin"] = origin
        response = tab_with(client, token_for(legate).token).post("Hi")
        assert response.headers["Access-Control-Allow-Origin"] == origin


@pytest.mark.real_servers
def test_the_reference_client_converses(legate):
    replies = [call("look_up", order="1"), call("ask_user", question="How much?")]
    replies += [call("refund", amount=5), "It waits.", "Refunded."]
    clerk(legate, replies, tools=[look_up, refund, "ask_user"])
    create = "token create ann --role user --user-id ann --agent clerk --expires 1h --json"
    made = subprocess.check_output([sys.executable, "-m", "legate", *create.split()])
    script = Path(__file__).with_name("agui_client.cjs")
    environment = os.environ | {"NODE_PATH": str(installed("@ag-ui/client@1.0.5"))}
    with served(create_app(legate)) as client:
        command = ["node", script, str(client.base_url), json.loads(made)["token"], TOKEN]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")  # It warns of all that it does not expect.
    assert json.loads(done.stdout) == [
        *("Refund me", "look_up", '{"status":"success"}'),
        *("ask_user", '{"status":"success"}', "How much?", "5"),
        *("refund", '{"status":"deferred"}', "Any news?", "It waits."),
        *("refund", '{"status":"success"}', "Refunded."),
    ]


def test_another_server_finishes_a_killed_ones_run_for_a_tab_that_reconnects(legate):
    token = token_for(legate).token
    legate.register(test_queue.clerk(legate))
    with served(create_app(legate)) as other, server_process() as (first, one):
        one.base_url = one.base_url.join("/")
        with holding(), tab_with(one, token).opened("Hi", id="a"):
            assert eventually(asked)
            first.kill()
            first.wait()
        (tab := tab_with(other, token)).run("Hi", id="a")
        assert (tab.said, tab.types[-1]) == (["Hi", "Hi"], "RUN_FINISHED")
