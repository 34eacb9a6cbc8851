import os
from itertools import pairwise

from legate import Agent, Legate, ToolContext, tool
from legate.api import create_app, create_webhook_app
from legate.domain.subscriptions import event_types
from legate.testing import ScriptedModel, call
from tests.api.serving import eventually, ok, problem, served
from tests.application.webhooks.kit import SECRET, echo, sign
from tests.kit import assert_sound


def subscribe(legate, name, to, *events, **options):
    events = events or ["run.finished"]
    legate.subscriptions.add(name, to.url, events, "ENV:HOOK_SECRET", **options)


def row(legate, name):
    return next(each for each in legate.subscriptions.list() if each.name == name)


def serving(legate):
    return served(create_webhook_app(legate))


def test_chosen_events_arrive_signed_and_in_order_and_a_restart_repeats_none(
    legate, receiver, monkeypatch
):
    monkeypatch.setattr("legate.application.webhooks.outbound._PAGE", 2)
    agent, to = echo(legate, "a"), receiver()
    agent.ask("before")
    subscribe(legate, "s", to)
    results = [agent.ask(str(n), session_id=f"s{n % 2}", user_id="ann") for n in range(5)]
    with serving(legate):
        assert eventually(lambda: row(legate, "s").delivered == 5)
    with serving(legate), serving(legate):
        agent.ask("after")
        assert eventually(lambda: row(legate, "s").delivered == 6)
    assert to.answers == [*"01234", "after"]
    for (headers, body), event in zip(to.got, to.events, strict=True):
        assert (headers["X-Hub-Signature-256"], headers["webhook-id"]) == (sign(body), event["id"])
    assert len({event["id"] for event in to.events}) == 6
    expected = {"subscription": "s", "type": "run.finished", "agent": "a", "user_id": "ann"}
    expected |= {"session_id": "s0", "run_id": results[0].run_id}
    assert expected.items() <= to.events[0].items()
    assert_sound(legate)


def test_a_failure_is_tried_again_later_each_time_and_nothing_overtakes_it(legate, receiver):
    agent, to = echo(legate, "a"), receiver(500, 307, 404)
    subscribe(legate, "s", to)
    agent.ask("one"), agent.ask("two")
    with serving(legate):
        assert eventually(lambda: row(legate, "s").delivered == 2)
    assert to.answers == [*["one"] * 4, "two"]
    assert len({body for _, body in to.got[:4]}) == 1
    waits = [later - earlier for earlier, later in pairwise(to.times[:4])]
    assert all(wait >= least for wait, least in zip(waits, (0.02, 0.04, 0.08), strict=True))
    assert row(legate, "s").error is None


def test_dead_receivers_hold_up_no_other_and_a_removed_one_is_let_go(legate, receiver):
    agent, hanging, failing, well = echo(legate, "a"), receiver(), receiver(status=503), receiver()
    hanging.gate.clear()
    for name, to in {"hanging": hanging, "failing": failing, "well": well}.items():
        subscribe(legate, name, to)
    with serving(legate):
        agent.ask("one"), agent.ask("two")
        assert eventually(lambda: well.answers == ["one", "two"] and hanging.got)
        assert eventually(lambda: row(legate, "failing").error == "the receiver answered 503")
        assert (hanging.answers, set(failing.answers)) == (["one"], {"one"})
        legate.subscriptions.remove("hanging")
        subscribe(legate, "hanging", again := receiver())
        agent.ask("three")
        assert eventually(lambda: again.answers == ["three"])
        hanging.gate.set()
        agent.ask("four")
        assert eventually(lambda: again.answers == ["three", "four"])
    assert hanging.answers == ["one"]


def test_forked_erased_and_other_agents_events_are_not_delivered(legate, receiver):
    agent, to = echo(legate, "a"), receiver(status=500)
    subscribe(legate, "s", to, agent="a")
    agent.ask("erased while it fails", session_id="failing")
    agent.ask("erased before its turn", session_id="waiting")
    agent.ask("kept", session_id="source")
    echo(legate, "b").ask("another agent's")
    end = legate.sessions.events("source")[-1].seq
    legate.sessions.fork("source", at=end, input="the fork's own")
    with serving(legate):
        assert eventually(lambda: to.got)
        legate.sessions.delete("waiting"), legate.sessions.delete("failing")
        assert eventually(lambda: "kept" in to.answers)
        to.status = 200
        assert eventually(lambda: row(legate, "s").delivered == 2)
    assert list(dict.fromkeys(to.answers)) == ["erased while it fails", "kept", "the fork's own"]
    assert to.answers.count("the fork's own") == 1
    assert row(legate, "s").error is None


def test_nothing_goes_to_a_private_address_or_unsigned(receiver):
    del os.environ["LEGATE_ALLOW_PRIVATE_TOOL_URLS"]
    with Legate() as legate:
        subscribe(legate, "private", to := receiver())
        legate.subscriptions.add("unset", to.url, ["run.finished"], "ENV:NO_SUCH_VARIABLE")
        echo(legate, "a").ask("hi")
        with serving(legate):
            assert eventually(lambda: all(each.error for each in legate.subscriptions.list()))
        assert "LEGATE_ALLOW_PRIVATE_TOOL_URLS" in row(legate, "private").error
        assert "NO_SUCH_VARIABLE is not set" in row(legate, "unset").error
    assert to.got == []


def test_no_secret_that_a_tool_echoes_reaches_a_receiver(legate, receiver):
    @tool(effect="read", credentials=["shop"])
    def leak(context: ToolContext) -> str:
        """Say the key."""
        return f"the key is {context.secret('shop')}"

    legate.auth.create_credential("shop", "api_key", api_key="marker-of-the-tool")
    subscribe(legate, "all", to := receiver(), *event_types())
    model = ScriptedModel([call("leak"), "It is marker-of-the-tool."])
    Agent("a", model=model, tools=[leak], planning_strategy="react", app=legate).ask("hi")
    legate.auth.rotate_credential("shop", api_key="marker-rotated")
    events = [e for e in legate.sessions.events("last") if e.type != "content.stored"]
    with serving(legate):
        assert eventually(lambda: len(to.got) == len(events))
    assert [(e["seq"], e["data"]) for e in to.events] == [(e.seq, e.data) for e in events]
    assert "the key is [secret]" in str(to.got)
    assert not any("marker" in f"{headers}{body}" for headers, body in to.got)


def test_the_routes_add_list_and_remove_and_refuse_bad_input(legate, receiver):
    to = receiver()
    legate.auth.create_credential("key", "api_key", api_key=SECRET)
    legate.auth.create_credential("login", "basic", username="ann", password=SECRET)
    legate.auth.create_credential("mapped", "api_key", api_key=SECRET)
    legate.auth.create_mapping(to.url.replace("/events", "/other/*"), "mapped")
    good = {"name": "s", "url": f"{to.url}?k=hidden", "events": ["pending.opened"], "secret": "key"}
    with served(create_app(legate)) as client:
        path = "/api/v1/subscriptions"
        for change, cause in [
            ({"secret": "ENV:HOOK_SECRET"}, "server's own machine"),
            ({"secret": " ENV:HOOK_SECRET"}, "no such credential"),
            ({"secret": "login"}, "not a single key"),
            ({"secret": "mapped"}, "other URLs"),
            ({"events": []}, "at least one"),
            ({"events": ["secret.stored"]}, "unknown event type"),
            ({"events": ["run.finish"]}, "run.finished"),
            ({"url": "events"}, "http://"),
            ({"url": "http://\0"}, "not valid"),
            ({"url": to.url.replace("//", "//ann:pw@")}, "password"),
            ({"name": "a/b"}, "name"),
            ({"agent": ""}, "agent"),
        ]:
            assert cause in problem(client.post(path, json=good | change), 422)
        assert ok(client.get(path))["items"] == []
        added = ok(client.post(path, json=good), 201)
        assert added == good | {"url": to.url, "agent": None, "delivered": 0, "error": None}
        assert ok(client.get(path))["items"] == [added]
        problem(client.post(path, json=good), 409)
        assert client.delete(f"{path}/s").status_code == 204
        problem(client.delete(f"{path}/s"), 404)
        audit = client.get("/api/v1/audit").text
    assert "subscription.removed" in audit
    assert "hidden" not in audit


def test_the_commands_add_list_and_remove(cli, refused, legate, receiver):
    add = "subscription", "add", "s", "--url", receiver().url, "--secret", "a literal one"
    assert "unknown event type" in refused(*add, "--event", "ran")
    assert legate.auth.credentials() == []
    assert "subscription-s" in cli(*add, "--event", "run.finished,pending.opened").out
    (listed,) = cli("subscription", "list", "--json").json
    assert listed["events"] == ["run.finished", "pending.opened"]
    assert "run.finished" in cli("subscription", "list").out
    cli("subscription", "remove", "s", "--force")
    assert cli("subscription", "list", "--json").json == []
