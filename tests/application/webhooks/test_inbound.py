import itertools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from legate import Agent, Legate, WebhookConfigurationError
from legate.api import create_app
from tests.api.serving import TOKEN, eventually, ok, problem, served
from tests.application.webhooks.kit import SECRET, deliver, echo, sign
from tests.kit import assert_sound, read_every_file

SIGNED = {"secret": "ENV:HOOK_SECRET"}


def by_token(request, secret):
    return request.query.get("token") == secret


def strict(body):
    if "order" not in body:
        raise WebhookConfigurationError("there is no order")
    return {"order": body["order"]["id"]}


async def with_kind(body, request):
    return None if request.headers["X-KIND"] == "ping" else f"{request.headers['x-kind']}: {body}"


@pytest.fixture(scope="module")
def legate(tmp_path_factory):
    with Legate(home=tmp_path_factory.mktemp("inbound"), api_token=TOKEN) as legate:
        legate.auth.create_credential("shared", "api_key", api_key="a-stored-key")
        legate.webhooks.register_validator("token", by_token)
        counter = itertools.count()
        webhooks = {
            "plain": SIGNED,
            "team/stored": {"secret": "shared"},
            "shaped": SIGNED
            | {
                "transformer": "{% if not query.skip %}{{ headers['X-Kind'] }} of "
                "{{ body.order.id }}{% endif %}\n",
                "session_extractor": "order-{{ body.order.id }}",
            },
            "coded": SIGNED | {"transformer": strict, "session_extractor": lambda b: b["number"]},
            "asking": SIGNED | {"transformer": with_kind},
            "counting": SIGNED | {"transformer": lambda body: f"number {next(counter)}"},
            "prying": SIGNED | {"transformer": "{{ body.__class__.__mro__ }}"},
            "greedy": SIGNED | {"transformer": "{{ headers['X-KIND'] | center(body.width) }}"},
            "named": SIGNED | {"validator": "token"},
            "imported": SIGNED | {"validator": "tests.application.webhooks.test_inbound:by_token"},
            "wordy": SIGNED | {"validator": lambda request, secret: "no"},
            "raising": SIGNED | {"validator": lambda request, secret: 1 / 0},
            "misspelt": SIGNED | {"validator": "tokn"},
            "unset": {"secret": "ENV:NO_SUCH_VARIABLE"},
            "secretless": {"validator": by_token},
            "open": {"allow_unsigned": True},
            "off": SIGNED | {"enabled": False},
        }
        agents = {name: echo(legate, name, **each) for name, each in webhooks.items()}
        agents["none"] = Agent("none", app=legate)
        legate.agents.save("saved", type="tool", tools=["echo"], webhook=SIGNED)
        legate.agents.stop("saved")
        yield legate


@pytest.fixture(scope="module")
def client(legate):
    with served(create_app(legate)) as client:
        yield client


def answer(client, response):
    ids = ok(response, 202)
    assert ids.keys() == {"session_id", "run_id"}
    path = "/api/v1/sessions/{session_id}/runs/{run_id}".format(**ids)
    assert eventually(lambda: ok(client.get(path))["status"] == "success")
    return ok(client.get(path))["answer"]


def test_with_no_steps_the_body_is_the_input_of_a_new_session(client, legate):
    body = '{ "b": "é",\n  "a": 1 }'
    first, second = (deliver(client, "plain", body.encode()) for _ in range(2))
    assert answer(client, first) == answer(client, second) == body
    session = second.json()["session_id"]
    assert session != first.json()["session_id"]
    assert {event.actor for event in legate.sessions.events(session)} == {"webhook:plain"}
    noted = legate.webhooks.log("plain")[0]
    assert (noted.outcome, noted.session_id) == ("accepted", session)
    assert_sound(legate)


def test_the_signature_is_the_one_that_githubs_documentation_gives(client):
    os.environ["HOOK_SECRET"] = "It's a Secret to Everybody"
    known = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    headers = {"X-Hub-Signature-256": known, "Content-Type": "text/plain"}
    assert answer(client, deliver(client, "plain", b"Hello, World!", headers)) == "Hello, World!"


def test_a_credential_signs_until_it_is_rotated(client, legate):
    assert answer(client, deliver(client, "team%2Fstored", [1], secret="a-stored-key")) == "[1]"
    legate.auth.rotate_credential("shared", api_key="another-key")
    problem(deliver(client, "team%2Fstored", [1], secret="a-stored-key"), 401)
    ok(deliver(client, "team%2Fstored", [1], secret="another-key"), 202)


def test_templates_shape_the_input_and_group_deliveries(client, legate):
    for kind in ("payment", "{{ 7 + 7 }}"):
        response = deliver(client, "shaped", {"order": {"id": 7}}, {"x-kind": kind})
        assert answer(client, response) == f"{kind} of 7"
    assert len(legate.sessions.runs("order-7")) == 2


def test_functions_do_too(client):
    response = deliver(client, "coded", {"order": {"id": "A"}, "number": 12})
    assert (answer(client, response), response.json()["session_id"]) == ('{"order": "A"}', "12")
    form = {"X-Kind": "form", "Content-Type": "application/x-www-form-urlencoded"}
    assert answer(client, deliver(client, "asking", b"a=1+2", form)) == "form: {'a': '1 2'}"


def test_githubs_form_is_read_as_the_json_in_it(client):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    sent = json.dumps({"order": {"id": "A+B & é"}, "number": 13})
    body = urlencode({"payload": sent}).encode()
    assert answer(client, deliver(client, "coded", body, form)) == '{"order": "A+B & é"}'
    assert answer(client, deliver(client, "open", body, form)) == sent
    assert answer(client, deliver(client, "open", b"payload=1", form)) == "payload=1"


def test_a_transformer_that_gives_nothing_starts_no_run(client, legate):
    assert deliver(client, "asking", {}, {"X-Kind": "ping"}).status_code == 204
    assert deliver(client, "shaped", {}, path="/webhooks/agents/{}/trigger?skip=1").content == b""
    assert [(row.outcome, row.run_id) for row in legate.webhooks.log(limit=2)] == [
        ("ignored", None)
    ] * 2


@pytest.mark.parametrize("agent", ["named", "imported"])
def test_a_validator_takes_the_place_of_the_signature(client, agent):
    problem(deliver(client, agent, {}), 401)
    path = "/webhooks/agents/{}/trigger?token=" + SECRET
    assert answer(client, deliver(client, agent, {}, secret=None, path=path)) == "{}"


def test_unsigned_is_taken_where_it_is_allowed(client):
    assert answer(client, deliver(client, "open", {}, secret=None)) == "{}"


@pytest.mark.parametrize("header", ["X-GitHub-Delivery", "webhook-id", "Idempotency-Key"])
def test_a_repeated_id_gives_the_first_run_whatever_the_transformer_now_says(
    client, legate, header
):
    before = len(legate.sessions.list(agent="counting"))
    with ThreadPoolExecutor(5) as pool:
        send = lambda _: ok(deliver(client, "counting", {}, {header: header}), 202)  # noqa: E731
        first, *others = pool.map(send, range(5))
    assert others == [first] * 4
    assert len(legate.sessions.list(agent="counting")) == before + 1
    outcomes = sorted(row.outcome for row in legate.webhooks.log(limit=5))
    assert outcomes == ["accepted", *["repeated"] * 4]
    problem(deliver(client, "counting", {}, {header: header}, secret="wrong"), 401)
    assert ok(deliver(client, "plain", {}, {header: header}), 202) != first


WRONG = "is not the signature"


@pytest.mark.parametrize(
    ("agent", "body", "headers", "status", "told", "noted"),
    [
        ("plain", b"{}", {"X-Hub-Signature-256": ""}, 401, "is missing", ""),
        ("plain", b"{}", {"X-Hub-Signature-256": sign(b"{ }")}, 401, WRONG, ""),
        ("plain", b"{}", {"X-Hub-Signature-256": sign(b"{}", "other")}, 401, WRONG, ""),
        ("plain", b"{}", {"X-Hub-Signature-256": sign(b"{}")[7:]}, 401, WRONG, ""),
        ("plain", b"{}", {"X-Hub-Signature-256": b"sha256=\xff\xe9"}, 401, WRONG, ""),
        ("plain", b"{oops", {"X-Hub-Signature-256": "x"}, 401, WRONG, ""),
        ("secretless", b"{}", {}, 401, "allow_unsigned", ""),
        ("wordy", b"{}", {}, 401, "refused", "gave a str"),
        ("raising", b"{}", {}, 401, "validator failed", "ZeroDivisionError"),
        ("misspelt", b"{}", {}, 503, "not ready", "'token'"),
        ("unset", b"{}", {}, 503, "not ready", "NO_SUCH_VARIABLE is not set"),
        ("nobody", b"{}", {}, 404, "no such webhook", "unknown agent"),
        ("%00%FF%1B" + "x" * 9000, b"{}", {}, 404, "no such webhook", "unknown agent"),
        ("none", b"{}", {}, 404, "no such webhook", "has no webhook"),
        ("off", b"{}", {}, 404, "no such webhook", "not enabled"),
        ("saved", b"{}", {}, 409, "is stopped", ""),
        ("plain", b"{oops", {}, 400, "not JSON", ""),
        ("plain", b"9" * 5000, {}, 400, "not JSON", ""),
        ("plain", b"\xff", {}, 400, "UTF-8", ""),
        ("plain", b" ", {"Content-Type": "text/plain"}, 422, "empty", ""),
        ("plain", b"[" * 99 + b"]" * 99, {}, 422, "deep", ""),
        ("plain", b"[" * 200_000, {}, 422, "deep", ""),
        ("plain", b" " * (2**20 + 1), {}, 413, "1 MB", ""),
        ("shaped", b"{}", {"X-Kind": "x"}, 400, "'order'", ""),
        ("shaped", b'{"order": {"id": "a\\nb"}}', {"X-Kind": "x"}, 422, "session id", ""),
        ("prying", b"{}", {}, 400, "may not be used", ""),
        ("greedy", b'{"width": 900000000}', {"x-kind": "x"}, 400, "512 MB of memory", ""),
        ("coded", b"{}", {}, 400, "there is no order", ""),
        ("coded", b'{"order": {}}', {}, 400, "transformer failed", "KeyError: 'id'"),
        ("coded", b'{"order": {"id": 1}, "number": []}', {}, 422, "session id", ""),
    ],
    ids=lambda value: str(value)[:12],
)
def test_bad_input_gets_a_problem_and_adds_no_event(
    client, legate, agent, body, headers, status, told, noted
):
    log = legate._ctx.log
    before = len(log.names("session")), len(log.names("request"))
    detail = problem(deliver(client, agent, body, headers | {"webhook-id": "bad"}), status)
    assert told in detail
    assert not noted or noted not in detail
    (row,) = legate.webhooks.log(limit=1)
    assert (row.outcome, row.delivery_id, row.run_id) == ("refused", "bad", None)
    assert (noted or told) in row.reason
    assert len(row.agent) <= 300
    assert (len(log.names("session")), len(log.names("request"))) == before


def test_refusals_replace_each_other_and_nothing_else(client, legate, monkeypatch):
    monkeypatch.setattr("legate.application.repositories.deliveries._KEPT", 3)
    answer(client, deliver(client, "plain", {}, {"webhook-id": "kept"}))
    position = legate._ctx.log.position()
    for number in range(8):
        problem(deliver(client, f"stranger{number}", {}, {"webhook-id": str(number)}), 404)
    assert legate._ctx.log.position() == position
    first = ok(client.get("/api/v1/webhooks/deliveries?limit=2"))
    rest = ok(client.get(f"/api/v1/webhooks/deliveries?limit=2&cursor={first['next_cursor']}"))
    assert [row["delivery_id"] for row in first["items"] + rest["items"]] == ["7", "6", "5", "kept"]


def test_an_erased_session_leaves_no_name_or_delivery_id(client, legate):
    headers = {"X-Kind": "x", "webhook-id": "zebra-delivery"}
    assert client.post("/webhooks/agents/shaped/trigger", headers=headers).status_code >= 400
    for _ in range(2):
        answer(client, deliver(client, "shaped", {"order": {"id": "ann@example.com"}}, headers))
    log = legate._ctx.log
    digests = [each.name for each in log.names("request")]
    legate.sessions.delete("order-ann@example.com")
    of_id, of_body = set(digests) - {each.name for each in log.names("request")}
    left = read_every_file(legate._ctx.settings.home)
    erased = "ann@example.com", "zebra", of_id, of_body
    assert [each for each in erased if each.encode() in left] == []


def test_a_secret_in_a_body_or_a_header_is_masked(client, legate):
    response = deliver(client, "plain", {"key": SECRET}, {"webhook-id": SECRET})
    assert answer(client, response) == '{"key": "[secret]"}'
    assert legate.webhooks.log(limit=1)[0].delivery_id == "[secret]"


@pytest.mark.parametrize(
    ("begun_by", "sender", "reason"),
    [
        ("other", {}, "was begun by another agent"),
        ("hook", {"user_id": "ann"}, "is a user's or a guest's"),
        ("hook", {"user_id": None}, "is a user's or a guest's"),
        ("hook", {}, None),
    ],
)
def test_a_delivery_continues_only_its_agents_own_sessions(tmp_path, begun_by, sender, reason):
    with Legate(api_token=TOKEN, home=tmp_path / "own") as app:
        hook = {**SIGNED, "session_extractor": "{{ body.id }}"}
        agents = {name: echo(app, name, **hook) for name in ("hook", "other")}
        agents[begun_by].ask("hi", session_id="s", **sender)
        before = app.sessions.get("s").events
        with served(create_app(app)) as client:
            response = deliver(client, "hook", {"id": "s"})
            if reason:
                problem(response, 409)
                assert reason in app.webhooks.log("hook")[0].reason
                assert app.sessions.get("s").events == before
            else:
                assert answer(client, response) == '{"id": "s"}'
                app.sessions.assign("s", "ann")
                problem(deliver(client, "hook", {"id": "s"}), 409)
