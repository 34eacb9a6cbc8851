"""The built-in tools that use the network. They import `fetch` lazily, as it is slow to load."""

import json
from contextlib import suppress
from importlib.util import find_spec
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from legate.domain.errors import ToolError
from legate.domain.values import Json, as_text
from legate.extras import missing_extra
from legate.tools.context import ToolContext
from legate.tools.tool import Tool, restartable, tool

_CAT_FACTS = "https://catfact.ninja/fact"
_SECONDS = 120  # For a whole chain of redirects, each of which has a limit of its own.


def _as_text(value: Json) -> str:
    return "" if value is None else as_text(value)


def _as_pairs(value: Json) -> Json:
    if isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    return {k: _as_text(v) for k, v in value.items()} if isinstance(value, dict) else value or {}


# Each declares one type, since unions confuse small models, and takes what models send instead.
Text = Annotated[str, BeforeValidator(_as_text)]
Pairs = Annotated[dict[str, str], BeforeValidator(_as_pairs)]
Method = Annotated[
    Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"],
    BeforeValidator(lambda method: str(method).upper()),
]


@tool(timeout=_SECONDS)
async def http_request(
    context: ToolContext,
    url: str,
    method: Method = "GET",
    headers: Pairs = {},  # noqa: B006
    query: Pairs = {},  # noqa: B006
    body: Text = "",
) -> Json:
    """Send an HTTP request, and get the response's status code, headers and body. `body` is JSON
    or plain text. Credentials are added for you."""
    from legate.tools.http import fetch

    return await fetch.request(context, method, url, headers, query, body)


@tool(effect="read", timeout=_SECONDS)
async def read_webpage(
    context: ToolContext, url: str, max_chars: Annotated[int, Field(ge=1)] = 20_000
) -> Json:
    """Read a web page: its title, and its text without markup."""
    from legate.tools.http import fetch

    return await fetch.page(context, url, max_chars)


@tool(effect="read", timeout=_SECONDS)
async def cat_facts(context: ToolContext) -> str:
    """A random fact about cats."""
    from legate.tools.http import fetch

    return await fetch.fact(context, _CAT_FACTS)


@tool(timeout=_SECONDS)
async def webhook_tool(
    context: ToolContext,
    url: str,
    payload: Text,
    credential: Text = "",
    headers: Pairs = {},  # noqa: B006
) -> Json:
    """POST a payload, JSON or plain text, to a webhook. To sign it, give the name of a stored
    `credential`, never a secret."""
    from legate.tools.http import fetch

    return await fetch.deliver(context, url, payload, credential, headers)


@tool
async def ask_remote_agent(context: ToolContext, url: str, message: Text) -> Json:
    """Send a message to the A2A agent at a URL, and get its answer."""
    if not find_spec("a2a"):
        raise ToolError(str(missing_extra("a2a")))
    from legate.tools.http import remote_agents

    return await remote_agents.ask(context, url, message)


WEB_TOOLS: tuple[Tool, ...] = (
    ask_remote_agent,
    restartable(http_request, method=["GET", "HEAD", "get", "head", None]),
    restartable(read_webpage),
    restartable(cat_facts),
    restartable(webhook_tool),
)
