"""Tools, agents and set-ups that the tests of authentication share."""

import os
import zlib

from legate import Agent, ToolContext, tool
from legate.testing import FunctionModel, call
from tests.application.credentials.provider import CLIENT
from tests.kit import data


@tool(effect="read")
async def get(url: str, context: ToolContext) -> dict:
    """Fetch JSON."""
    return (await context.http.get(url)).json()


def agent_name():
    """One for each test, since resuming looks among all of a process's agents of a name."""
    return f"a{zlib.crc32(os.environb[b'LEGATE_HOME'])}"


def caller(app, tool=get):
    """An agent that calls its tool with the message as `url`, and answers with what comes back."""

    def reply(request):
        last = request.messages[-1]
        return call(tool.name, url=last.text) if last.role == "user" else last.text

    model = FunctionModel(reply)
    return Agent(agent_name(), model=model, tools=[tool], planning_strategy="react", app=app)


def outcome(app, url, tool=get, **options):
    """What the log says of one call."""
    result = caller(app, tool).ask(url, **options)
    assert result.success, result
    return data(app, "tool.finished", result.session_id)[-1]


def auth_error(app, url, **options):
    finished = outcome(app, url, **options)
    assert finished["error_class"] == "ToolAuthError", finished
    return finished["error"]


def mapped(app, provider, type, values, **options):
    """The credential `c`, sent to the provider's /api by the scheme `s`. Gives that URL."""
    app.auth.create_credential("c", type, **values)
    app.auth.create_scheme("s", type, **options)
    app.auth.create_mapping(f"{provider.url}/api", credential="c", scheme="s")
    return f"{provider.url}/api"


def for_clients(app, provider, values=CLIENT, **options):
    return mapped(app, provider, "oauth2", values, token_url=f"{provider.url}/token", **options)


def for_users(app, provider, values=CLIENT, **options):
    return for_clients(app, provider, values, authorization_url=f"{provider.url}/auth", **options)


def consented(app, provider, user_id="ann"):
    return app.auth.finish_consent(provider.consent(app.auth.start_consent("c", user_id=user_id)))


def vault(app):
    return app._ctx.log.names("secret")


def files(home):
    return b"".join(
        file.read_bytes() for file in home.glob("legate.db*") if "lock" not in file.name
    )
