"""What a program offers to MCP clients."""

from __future__ import annotations

import asyncio
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

from legate.application.agent import Agent
from legate.application.app import Legate, default_app
from legate.application.offering import Offering
from legate.application.results import checked_id
from legate.domain.errors import ConfigurationError
from legate.tools.tool import Tool, tool


class McpOffer:
    """Tools, agents and resources for MCP clients: `serve` it, or pass it to `create_app`.

    With no `tools` and no `agents`, every agent that this process can run is offered, and no tool.
    `resources` maps a URI, or a template of one, to the function that gives its content. Calls run
    as `user_id`, and clients read only that user's sessions unless `all_sessions` is set.
    """

    def __init__(
        self,
        *,
        tools: Iterable[Tool | str | Callable[..., Any]] | None = None,
        agents: Iterable[Agent | str] | None = None,
        resources: Mapping[str, Callable[..., Any]] | None = None,
        user_id: str = "mcp",
        all_sessions: bool = False,
    ) -> None:
        self._tools = [
            each if isinstance(each, Tool | str) else tool(each) for each in _listed("tools", tools)
        ]
        self._agents = None if tools is None and agents is None else _listed("agents", agents)
        for each in self._agents or ():
            if not isinstance(each, Agent | str):
                raise ConfigurationError(f"agents holds agents or their names, not {each!r}")
        self._resources = dict(resources or {})
        for uri, read in self._resources.items():
            if not (isinstance(uri, str) and ":" in uri and callable(read)):
                raise ConfigurationError(
                    f"resources maps a URI such as notes://today to a function, not {uri!r} to "
                    f"a {type(read).__name__}"
                )
        self._user_id = checked_id("user", user_id)
        self._all_sessions = all_sessions
        frame = inspect.currentframe()
        file = frame and frame.f_back and frame.f_back.f_globals.get("__file__")
        self._program = Path(file).absolute() if file else None

    def serve(self, app: Legate | None = None) -> None:
        """Serve one client over standard input and output, until it leaves.

        Both are the protocol's from then on: what the process prints goes to standard error.
        """
        reader, writer = _take_over_streams()
        offering, resources = open_offer(self, app or default_app())
        from legate.api.mcp import stdio

        asyncio.run(stdio.serve(offering, resources, reader, writer))


def open_offer(offer: McpOffer, app: Legate) -> tuple[Offering, dict[str, Callable[..., Any]]]:
    """Raises if something that is named cannot be offered."""
    choice = offer._tools, offer._agents, offer._user_id, offer._all_sessions
    return Offering(app, *choice, offer._program), offer._resources


def _take_over_streams() -> tuple[TextIO, TextIO]:
    """Private copies of standard input and output, which no tool or child process can reach.

    The SDK does this only while it serves, but a project prints as it loads, and a job later.
    """
    reader = os.fdopen(os.dup(0), encoding="utf-8", errors="replace")
    writer = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout.flush()
    sys.stdout = sys.stderr
    return reader, writer


def _listed(key: str, given: Iterable[Any] | None) -> list[Any]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable | None):
        raise ConfigurationError(f"{key} is a list, such as [{given!r}]")
    return list(given or ())
