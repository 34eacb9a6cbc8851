"""Messages to sessions that wait for a person, and guests, over HTTP."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

from legate import Agent
from legate.api import create_app
from legate.testing import ScriptedModel
from tests.api.serving import eventually, ok, problem, served
from tests.application.runs import test_whose_code as code
from tests.application.runs.shop import Shop
from tests.kit import assert_sound


@pytest.fixture
def shop(legate):
    shop = Shop(legate, approval=True)
    legate.register(shop.agent)
    return shop


def say(api, text, agent="shop", **fields):
    message = {"input": text, "session_id": "s", "wait": True} | fields
    return api.post(f"/agents/{agent}/runs", json=message)


def test_a_request_outlives_a_message_and_a_double_click_pays_once(legate, api, shop):
    (request,) = ok(say(api, "refund 30"))["pending"]
    thanked = ok(say(api, "thanks"))
    assert (thanked["answer"], thanked["pending"]) == ("You are welcome.", [request])
    with ThreadPoolExecutor(2) as pool:
        clicks = pool.map(api.post, [f"/pending/{request['id']}/approve"] * 2)
    first, second = sorted(clicks, key=lambda click: click.status_code)
    assert (ok(first)["answer"], shop.paid) == ("Report: paid 30", [30])
    problem(second, 409)
    assert ok(api.get("/pending"))["items"] == []
    assert_sound(legate)


def test_a_server_that_starts_follows_up_what_was_decided(legate, shop):
    (request,) = shop.ask("refund 30").pending
    shop.ask("thanks")
    legate.pending.approve(request.id, resume=False)
    with served(create_app(legate)):
        assert eventually(lambda: legate.sessions.messages("s")[-1].text == "Report: paid 30")
    assert (shop.paid, legate.pending.list()) == ([30], [])


def test_a_null_user_is_a_guest_whose_session_can_be_assigned(api, shop):
    ok(say(api, "hello", user_id=None))
    assert ok(api.post("/sessions/s/assign", json={"user_id": "ann"}))["user_id"] == "ann"
    problem(say(api, "hello", user_id=None), 409)
    problem(api.post("/sessions/s/assign", json={"user_id": "bob"}), 409)
    assert ok(say(api, "hello"))["success"]


@pytest.mark.parametrize("after", [0, 4])
def test_a_replaced_answer_is_not_in_the_sessions_stream(legate, api, after):
    model = ScriptedModel(["The code is 4711."])
    with Agent("safe", model=model, after_model_callback=lambda *_: "No.", app=legate):
        assert ok(say(api, "What is the code?", "safe"))["answer"] == "No."
    streamed = api.get("/sessions/s/stream", params={"follow": False, "after": after}).text
    assert ("model.responded" in streamed, "is 4711" in streamed) == (True, False)
    assert "is 4711" in api.get("/sessions/s/events").text


@pytest.mark.parametrize("users", [("ann", "bob"), (None, None)])
def test_a_message_never_runs_on_another_users_agent(legate, api, users):
    anns, bobs = ({"user_id": user} if user else {} for user in users)
    code.shop(code.in_closure("ann"), app=legate).ask("refund 30", session_id="s", **anns)
    gc.collect()
    bob = code.shop(code.in_closure("bob"), app=legate)
    bob.ask("hello", **bobs)
    assert "app.register" in ok(say(api, "refund 30"))["error_message"]
    assert not ok(say(api, "hello", session_id="new", user_id="cy"))["success"]
    assert ok(say(api, "hello", session_id="bob", **bobs))["success"] == bool(bobs)
    (request,) = legate.pending.list()
    assert (legate.pending.approve(request.id).status, code.paid()) == ("suspended", [])
    legate.register(bob)
    assert ok(say(api, "hello", session_id="new", user_id="cy"))["success"]


def test_an_agent_that_was_made_before_the_server_serves_everyone(legate):
    shop = Shop(legate)
    with served(create_app(legate)) as api:
        api.base_url = api.base_url.join("/api/v1")
        for user in ("ann", "bob"):
            assert ok(say(api, "refund 30", session_id=user, user_id=user))["success"]
    assert shop.paid == [30, 30]


@pytest.mark.parametrize("is_alive", [True, False])
def test_a_definition_that_was_made_for_one_user_serves_no_other(legate, api, is_alive):
    def flow(user):
        arguments = {"message": f"for {user}"}
        return Agent("flow", type="tool", tools=["echo"], arguments=arguments, app=legate)

    (agent := flow("ann")).ask("hello", user_id="ann")
    if not is_alive:
        del agent
        gc.collect()
    assert "another user" in ok(say(api, "hello", "flow", user_id="bob"))["error_message"]
    assert ok(say(api, "hello", "flow", session_id="own", user_id="ann"))["success"]


def test_an_idempotency_key_gives_no_one_another_users_answer(api, shop):
    for user, status in (("ann", 200), ("bob", 409), ("ann", 200)):
        body = {"input": "hello", "user_id": user, "wait": True}
        sent = api.post("/agents/shop/runs", json=body, headers={"Idempotency-Key": "1"})
        assert sent.status_code == status
