import json
import os
from pathlib import Path

import pytest
from fastapi import FastAPI

from legate import Agent, ConfigurationError, Legate, configure
from legate.api import create_app, create_webhook_app
from tests.api.serving import TOKEN, ok, problem, served
from tests.application.webhooks.kit import SECRET, deliver, echo

REPEATER = """
    name: repeater
    type: tool
    tools: [echo]
    arguments: {message: "{{ input }}"}
    webhook:
      secret: ENV:HOOK_SECRET
      transformer: "{% if body.ref %}Pushed {{ body.ref }}{% endif %}"
      session_extractor: hooks:session_of
"""


@pytest.mark.parametrize(
    ("webhook", "cause"),
    [
        ({"secrte": "x"}, "webhook has no key 'secrte'"),
        ({"secret": "pa$$word"}, "never the secret itself"),
        ({"secret": "ENV:A", "allow_unsigned": True}, "webhook.allow_unsigned"),
        ({"transformer": "{{ body"}, "webhook.transformer: broken template"),
        ({"validator": " "}, "webhook.validator: it is empty"),
        ({"secret": "ENV:LEGATE_MASTER_KEY"}, "Legate's own"),
        ({"secret": "password"}, "no such credential"),
        ("yes", "webhook"),
    ],
)
def test_a_wrong_webhook_is_refused_and_no_literal_secret_is_saved(legate, webhook, cause):
    tool = {"type": "tool", "tools": ["echo"], "webhook": webhook}
    for save in (
        lambda: legate.agents.save("a", **tool),
        lambda: Agent("a", **tool, app=legate).start(),
    ):
        with pytest.raises(ConfigurationError, match=cause) as caught:
            save()
        assert "word" not in str(caught.value)
    assert legate.agents.list() == []


def test_a_process_without_an_agents_function_runs_it_but_takes_no_delivery(legate):
    webhook = {"allow_unsigned": True, "validator": lambda request, secret: False}
    Agent("a", type="tool", tools=["current_time"], webhook=webhook, app=legate).start()
    legate.agents.save("b", **legate.agents.status("a").definition.model_dump(exclude={"name"}))
    assert legate.agents.get("b").ask("{}").success
    with served(create_webhook_app(legate)) as client:
        problem(deliver(client, "b", {}), 503)
    assert "this process does not have" in legate.webhooks.log()[0].reason


def test_settings_move_the_route_and_share_a_secret_and_the_listener_mounts(project):
    project("legate.toml", '[webhooks]\nbase_path = "/hooks/"\nglobal_validator = "reversed"')
    os.environ["LEGATE_WEBHOOKS_GLOBAL_SECRET"] = "ENV:HOOK_SECRET"
    configure(webhooks={"dynamic_agent_route_pattern": "/run/:agent_name"})
    with Legate() as legate:
        legate.webhooks.register_validator("reversed", lambda r, key: r.headers["key"] == key[::-1])
        agent, outer = echo(legate, "a"), FastAPI()
        outer.mount("/in", create_webhook_app(legate))
        with served(outer) as client:
            problem(deliver(client, "a", {}, path="/in/hooks/run/{}"), 401)
            ids = ok(deliver(client, "a", {}, {"key": SECRET[::-1]}, path="/in/hooks/run/{}"), 202)
            for path in ("/in/webhooks/agents/a/trigger", "/in/api/v1/sessions", "/in/mcp"):
                problem(client.post(path), 404)
            ok(client.get("/in/healthz"))
            assert agent.ask("next", session_id=ids["session_id"]).success


@pytest.mark.parametrize("setting", ["listener_enabled", "enable_dynamic_agent_handler"])
def test_the_route_can_be_left_out_of_the_api(setting):
    configure(webhooks={setting: False})
    with Legate(api_token=TOKEN) as legate:
        paths = [getattr(route, "path", "") for route in create_app(legate).routes]
    assert not any(path.endswith("/trigger") for path in paths)


@pytest.mark.parametrize(
    "settings",
    [
        {"base_path": "hooks"},
        {"base_path": "/api/v1"},
        {"base_path": "/{x}"},
        {"dynamic_agent_route_pattern": "/agents"},
        {"listen_port": "high"},
        {"listener_enabled": "maybe"},
        {"global_secret": "pa$$word"},
        {"port": 1},
    ],
)
def test_a_wrong_setting_is_named(settings):
    with pytest.raises(ConfigurationError, match=next(iter(settings))):
        configure(webhooks=settings) or Legate()


def test_a_literal_secret_becomes_a_credential_only_if_the_agent_is_saved(cli, refused, legate):
    def key():
        ctx = legate._ctx
        return [ctx.keyring.values(each) for each in ctx.keyring.registry().credentials.values()]

    refused("agent", "save", "a", "--webhook-secret", "first literal", "-t", "nothing")
    assert key() == []
    saved = cli("agent", "save", "a", "--webhook-secret", "first literal", "--json")
    assert saved.json["definition"]["webhook"]["secret"] == "webhook-a"
    refused("agent", "save", "a", "--webhook-secret", "second literal", "-t", "nothing")
    assert key() == [{"api_key": "first literal"}]
    cli("agent", "save", "a", "--webhook-secret", "second literal", "--webhook-disabled")
    assert key() == [{"api_key": "second literal"}]
    assert cli("agent", "export", "a").out.endswith("  enabled: false\n  secret: webhook-a\n")
    cli("agent", "save", "b", "--webhook-secret", "webhook-a", "--webhook-enabled")
    assert len(key()) == 1


def test_send_delivers_here_or_to_a_server_and_log_lists_it(cli, refused, project):
    project("agents/repeater.yaml", REPEATER)
    project("hooks.py", "def session_of(body): return 'repo-' + body['repo']")
    Path("push.json").write_text(json.dumps({"ref": "main", "repo": "shop"}))
    Path("ping.json").write_text("{}")
    send = "webhook", "send", "repeater"
    here = cli(*send, "push.json", "--header", "webhook-id=1", "--json").json
    assert (here["session_id"], here["result"]["content"]["result"]) == ("repo-shop", "Pushed main")
    assert "ignored" in cli(*send, "ping.json").out
    assert "not the signature" in refused(*send, "push.json", "--header", "X-Hub-Signature-256=0")
    assert "No such file" in refused(*send, "nothing.json")
    with Legate() as legate, served(create_webhook_app(legate)) as client:
        there = *send, "push.json", "--url", client.base_url, "--header"
        assert cli(*there, "webhook-id=1", "--json").json["run_id"] == here["run_id"]
        assert "refused with 401" in refused(*there, "X-Hub-Signature-256=0")
    outcomes = [row["outcome"] for row in cli("webhook", "log", "--json").json]
    assert outcomes == ["refused", "repeated", "refused", "ignored", "accepted"]
    assert cli("webhook", "log").out.splitlines()[-1].split()[-2:] == ["accepted", "repo-shop"]
