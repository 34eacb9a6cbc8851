"""Listing and trying the tools that agents can have by name."""

import builtins
import logging
import os
from collections.abc import Mapping
from typing import Any

from legate.application import lifecycle
from legate.application.access import CallAccess
from legate.application.arguments import type_checked
from legate.application.blocking import run_blocking
from legate.application.catalog import all_tools, find_tool
from legate.application.core import Core
from legate.domain.errors import ConfigurationError
from legate.domain.messages import ToolCall, ToolSpec
from legate.domain.values import Frozen, Json, canonical
from legate.tools.context import ToolContext, ToolState
from legate.tools.invoking import Unfinished, run_tool
from legate.tools.tool import spec_of


class ToolTrial(Frozen):
    """What a tool did when it was called directly."""

    tool: str
    status: str
    result: Json = None
    error: str | None = None
    error_class: str | None = None


@type_checked
class Tools:
    def __init__(self, core: Core) -> None:
        self._core = core

    def list(self) -> builtins.list[ToolSpec]:
        """An installed package that fails to load is logged, and hides no other tool."""
        tools, specs = all_tools(self._core), []
        for name in sorted(tools):
            try:
                specs.append(spec_of(tools[name]))
            except ConfigurationError as error:
                logging.getLogger("legate").warning("%s", error)
        return specs

    def get(self, name: str) -> ToolSpec:
        return spec_of(find_tool(self._core, name))

    def execute(self, name: str, arguments: Mapping[str, Any]) -> ToolTrial:
        """Check the arguments and run the tool, outside any session: nothing is recorded."""
        core, tool = self._core, find_tool(self._core, name)
        call = ToolCall(name=name, arguments=canonical(arguments, "the input"))
        mask = core.masker()

        async def run() -> dict[str, Any]:
            context = ToolContext(
                app_name=core.settings.app_name,
                agent="",
                user_id=None,
                session_id="",
                run_id="",
                input="",
                idempotency_key=os.urandom(16).hex(),
                state=ToolState({}),
                _access=CallAccess(core, mask, None, ""),
            )
            async with await lifecycle.activate([tool]):
                try:
                    return await run_tool({name: tool}, call, context, mask)
                except Unfinished as unfinished:
                    return {"status": "error", "error": str(unfinished.consent)}

        outcome = run_blocking(run())
        outcome.pop("changes", None)
        return ToolTrial(tool=name, **outcome)
