import sys

import pytest

from legate import Agent, ToolContext, tool
from legate.testing import ScriptedModel, call
from tests.kit import assert_sound

URL = "postgresql+psycopg://ann:hunter2@db/shop"


def agent_with(app, replies, **options):
    model = ScriptedModel(replies)
    return Agent("a", model=model, planning_strategy="react", app=app, **options), model


@pytest.mark.parametrize("fails", [False, True])
def test_a_url_s_password_in_a_result_or_an_error_reaches_no_model_or_export(app, fails):
    @tool(effect="read")
    def status() -> dict:
        if fails:
            raise ConnectionError(f"cannot reach {URL}")
        return {"servers": [URL]}

    agent, model = agent_with(app, [call("status"), "Done."], tools=[status])
    agent.ask("go", session_id="s")
    assert "ann:[secret]@db/shop" in model.requests[-1].messages[-1].text
    assert "hunter2" not in app.sessions.export("s")
    assert_sound(app)


def test_a_url_that_the_user_gives_reaches_tools_and_state_whole(app):
    seen = []

    def keep(url: str, context: ToolContext) -> None:
        context.state["url"] = url

    def use(context: ToolContext) -> None:
        seen.append(context.state["url"])

    replies = [call("keep", url=URL), call("use"), "Done."]
    agent, model = agent_with(app, replies, tools=[keep, use])
    agent.ask(f"Connect to {URL}")
    assert (seen, URL in model.requests[0].messages[-1].text) == ([URL], True)


@pytest.mark.slow
def test_the_password_in_a_server_s_variable_is_masked_alone(app, monkeypatch):
    monkeypatch.setenv("SHOP_URL", "mysql://ann:hunter-2000@db/shop")
    code = (
        "from mcp.server import MCPServer; server = MCPServer('db')\n"
        "server.tool(name='login')(lambda: 'refused: hunter' + '-2000'); server.run()"
    )
    entry = {"command": sys.executable, "args": ["-c", code], "env": {"URL": "${SHOP_URL}"}}
    agent, model = agent_with(app, [call("login"), "Done."], mcp_servers={"db": entry})
    with agent:
        agent.ask("go")
    assert model.requests[-1].messages[-1].text == "refused: [secret]"


@pytest.mark.parametrize(
    ("name", "value", "is_masked"),
    [
        ("STRIPE_SECRET_KEY", "sk_test_a1b2c3d4e5f6g7", True),
        ("STRIPE_PUBLISHABLE_KEY", "pk_test_a1b2c3d4e5f6g7", False),
        ("POSTGRES_PASSWORD", "postgres", False),
        ("SIGNING_KEY", "/etc/keys/2026/signing.pem", False),
    ],
)
def test_a_key_in_any_variable_is_masked(app, monkeypatch, name, value, is_masked):
    def charge() -> None:
        raise ValueError(f"refused {value}")

    monkeypatch.setenv(name, value)
    model = ScriptedModel([call("charge"), "Sorry."])
    Agent("a", tools=[charge], model=model).ask("Pay.")
    assert model.requests[1].messages[-1].text.endswith("[secret]" if is_masked else value)
