"""Every secret starts with MARKER, and every server echoes what it is sent."""

import base64
import logging
import os
import traceback
from contextlib import closing
from urllib.parse import quote

import pytest

from legate import Agent, Legate, ToolAuthError, ToolContext, tool
from legate.api import create_app
from tests.api.serving import TOKEN, eventually, served
from tests.api.test_streams import frames, until
from tests.application.credentials.kit import consented, files, get, mapped
from tests.application.credentials.provider import CLIENT, key
from tests.application.telemetry.collector import receiving
from tests.application.webhooks.kit import Receiver
from tests.kit import assert_sound
from tests.servers.base import call
from tests.servers.openai import OpenAIServer

PARTS = ("events", "messages", "runs", "tool-calls", "state", "export", "export?format=html")
PROOFS = {"assertion", "code_verifier"}


@tool(effect="read", credentials=["key"])
def blurt(fail: bool, context: ToolContext) -> str:
    """Give secrets away."""
    text = f"{context.secret('key')} {context.secret('robot', 'service_account_key')}"
    context.state["kept"] = text = f"{text} {os.environ['OPENAI_API_KEY']}"
    logging.getLogger("legate").debug("%s", text)
    if fail:
        raise ValueError(text)
    return text


def test_no_secret_is_recorded_served_logged_or_shown_to_a_model(provider, serve, home, caplog):
    caplog.set_level(logging.DEBUG)
    os.environ.update(SHOP_TOKEN="MARKER-variable", LEGATE_API_TOKEN="MARKER-api-token")
    app, base = Legate(master_key="MARKER-master-key-that-is-long-enough"), provider.url
    urls = [mapped(app, provider, "oidc", CLIENT, issuer=base)]
    app.auth.create_scheme("query", "api_key", location="query")
    app.auth.create_scheme("refusing", "oauth2", token_url=f"{base}/refuse")
    for name, type, values, scheme in [
        ("key", "api_key", {"api_key": "MARKER key/+1"}, "query"),
        ("bearer", "http_bearer", {"bearer_token": "ENV:SHOP_TOKEN"}, None),
        ("basic", "basic", {"username": "ann", "password": "MARKER-password"}, None),
        ("robot", "google_service_account", {"service_account_key": provider.account_key()}, None),
        ("client", "oauth2", CLIENT, "refusing"),
    ]:
        app.auth.create_credential(name, type, **values)
        app.auth.create_mapping(f"{base}/{name}", credential=name, scheme=scheme)
        urls.append(f"{base}/{name}")

    def echo(headers, body):
        return 400, {"error": "no", "error_description": f"{headers['Authorization']} {body}"}

    provider.answers |= {"/refuse": echo, "/token": echo}
    with pytest.raises(ToolAuthError, match=r"Basic \[secret\].*code=\[secret\]") as refusal:
        consented(app, provider)
    del provider.answers["/token"]

    calls = [call("get", url=url + end) for url in urls for end in ("", "/broken")]
    calls += [call("blurt", fail=fail) for fail in (False, True)]
    script = [calls[2:], calls[:2], "Mine is MARKER-model-key."]
    model = serve(OpenAIServer(script, key="MARKER-model-key"))
    agent = Agent(
        "leaky", model=model.model, tools=[get, blurt], planning_strategy="react", app=app
    )
    streamed = list(agent.stream("Go.", session_id="s", user_id="ann"))
    consent = app.auth.finish_consent(provider.consent(app.pending.list()[0].url))
    assert consent.runs[0].success

    outcomes = [e.data for e in app.sessions.events("s") if e.type == "tool.finished"]
    assert len(outcomes) == len(calls)
    assert all("[secret]" in f"{each['result']}{each['error']}" for each in outcomes)
    assert len({name for each in outcomes for name in each["credentials"]}) == 5

    with served(create_app(app)) as client:
        client.headers["Authorization"] = "Bearer MARKER-api-token"
        paths = [f"sessions/s/{part}" for part in PARTS]
        paths += ["sessions", "audit", "pending", "auth/credentials", "auth/schemes"]
        replies = [client.get(f"/api/v1/{path}").raise_for_status().text for path in paths]
    log = app._ctx.log
    events = [each.event for name in log.names("auth") for each in log.read(name)]
    places = {
        "events": [events, app.sessions.events("s"), streamed, consent],
        "store": files(home),
        "log lines": caplog.text,
        "traceback": traceback.format_exception(refusal.value),
        "replies": replies,
        "model": model.requests,
    }
    pairs = ("ann:MARKER-password", f"legate:{quote(CLIENT['client_secret'], safe='')}")
    secrets = ["MARKER", *(base64.b64encode(pair.encode()).decode() for pair in pairs)]
    secrets += [key("account").as_pem(private=True).decode().splitlines()[5]]
    secrets += [form[f] for form in provider.grants for f in form.keys() & PROOFS]
    assert "httpcore" in caplog.text
    assert [(k, s) for k, found in places.items() for s in secrets if s in str(found)] == []

    for credential in app.auth.credentials():
        app.auth.delete_credential(credential.name, with_mappings=True)
    assert_sound(app)
    app.close()


def test_no_secret_reaches_a_stream_a_delivery_or_a_trace(provider, serve):
    os.environ.update(LEGATE_API_TOKEN=TOKEN, ALERTS="MARKER-signing-key")
    model = serve(OpenAIServer(key="MARKER-model-key"))
    with Legate() as app, closing(Receiver()) as hook, receiving() as collector:
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
        os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"
        url = mapped(app, provider, "oidc", CLIENT, issuer=provider.url)
        consented(app, provider)
        chosen = ["tool.finished", "model.responded", "run.finished"]
        app.subscriptions.add("alerts", url=hook.url, events=chosen, secret="ENV:ALERTS")
        model.script = [call("get", url=url), "Mine is MARKER-model-key."]
        options = {"model": model.model, "planning_strategy": "react", "app": app}
        agent = Agent("leaky", tools=[get], **options)
        with served(create_app(app)) as client:
            with frames(client, "/api/v1/stream") as log:
                run = {"input": "Go.", "session_id": "s", "user_id": "ann"}
                client.post(f"/api/v1/agents/{agent.name}/runs", json=run).raise_for_status()
                with frames(client, "/api/v1/sessions/s/stream") as own:
                    places = [until(own, "run.finished"), until(log, "run.finished")]
            assert eventually(lambda: len(hook.got) == 4)
            collector.of("s")
        places += [[(dict(headers), body) for headers, body in hook.got], collector.bodies]
        assert [str(place).count("[secret]") > 1 for place in places] == [True] * 4
        assert "MARKER" not in str(places)
        assert_sound(app)
