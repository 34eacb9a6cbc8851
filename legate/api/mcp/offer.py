"""What a program offers to MCP clients."""

from __future__ import annotations

import asyncio
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TextIO

from legate import Tool, tool
from legate.application.agents.agent import Agent
from legate.application.app import Legate
from legate.application.protocols.mcp import McpSelection
from legate.application.results import checked_id
from legate.domain.errors import ConfigurationError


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
        chosen = [t if isinstance(t, Tool | str) else tool(t) for t in _listed("tools", tools)]
        named = None if tools is None and agents is None else _listed("agents", agents)
        for each in named or ():
            if not isinstance(each, Agent | str):
                raise ConfigurationError(f"agents holds agents or their names, not {each!r}")
        resources = dict(resources or {})
        for uri, read in resources.items():
            if not (isinstance(uri, str) and ":" in uri and callable(read)):
                raise ConfigurationError(
                    f"resources maps a URI such as notes://today to a function, not {uri!r} to "
                    f"a {type(read).__name__}"
                )
        frame = inspect.currentframe()
        file = frame and frame.f_back and frame.f_back.f_globals.get("__file__")
        program = Path(file).absolute() if file else None
        self.selection = McpSelection(
            chosen, named, resources, checked_id("user", user_id), all_sessions, program
        )

    def serve(self, app: Legate | None = None) -> None:
        """Serve one client over standard input and output, until it leaves.

        Both are the protocol's from then on: what the process prints goes to standard error.
        """
        reader, writer = _take_over_streams()
        app = app or Legate()
        catalog = app.make_mcp_catalog(self.selection)
        from legate.api.mcp import stdio

        asyncio.run(stdio.serve(app, catalog, reader, writer))


def _take_over_streams() -> tuple[TextIO, TextIO]:
    """Make private copies of standard input and output, which no tool or child can reach.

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
