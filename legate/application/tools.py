"""Listing and trying the tools that agents can have by name."""

import builtins
import logging
import os
from collections.abc import Mapping
from typing import Any

from legate.application.arguments import type_checked
from legate.application.binding import activation
from legate.application.context import AppContext
from legate.application.credentials.tool_access import CallAccess
from legate.application.repositories.tools import all_tools, find_tool
from legate.application.sync import run_blocking, threaded
from legate.domain.errors import ConfigurationError
from legate.domain.messages import ToolCall, ToolSpec
from legate.domain.values import Frozen, Json, canonical
from legate.threads import in_thread
from legate.tools.context import ToolContext, ToolState
from legate.tools.invoke import Unfinished, run_tool
from legate.tools.tool import Tool, spec_of


class ToolTrial(Frozen):
    """What a tool did when it was called directly."""

    tool: str
    status: str
    result: Json = None
    error: str | None = None
    error_class: str | None = None


@type_checked
class Tools:
    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx

    def list(self) -> builtins.list[ToolSpec]:
        """Return every tool in order of name. One that fails to load is logged and left out."""
        tools, specs = all_tools(self._ctx), []
        for name in sorted(tools):
            try:
                specs.append(spec_of(tools[name]))
            except ConfigurationError as error:
                logging.getLogger("legate").warning("%s", error)
        return specs

    def get(self, name: str) -> ToolSpec:
        return spec_of(find_tool(self._ctx, name))

    list_async = threaded(list)
    get_async = threaded(get)

    def execute(self, name: str, arguments: Mapping[str, Any]) -> ToolTrial:
        """Check the arguments and run the tool, outside any session: nothing is recorded."""
        return run_blocking(self._run(name, find_tool(self._ctx, name), arguments))

    async def execute_async(self, name: str, arguments: Mapping[str, Any]) -> ToolTrial:
        """Like `execute`. An async tool runs on the caller's loop, and a cancel reaches it."""
        tool = await in_thread(find_tool, self._ctx, name)  # It may import the project's files.
        return await self._run(name, tool, arguments)

    async def _run(self, name: str, tool: Tool, arguments: Mapping[str, Any]) -> ToolTrial:
        call = ToolCall(name=name, arguments=canonical(arguments, "the input"))
        mask = self._ctx.masker()
        context = ToolContext(
            app_name=self._ctx.settings.app_name,
            agent="",
            user_id=None,
            session_id="",
            run_id="",
            input="",
            idempotency_key=os.urandom(16).hex(),
            state=ToolState({}),
            _access=CallAccess(self._ctx, mask, None, ""),
        )
        async with await activation.activate([tool]):
            try:
                outcome = await run_tool({name: tool}, call, context, mask)
            except Unfinished as unfinished:
                return ToolTrial(tool=name, status="error", error=str(unfinished.consent))
        outcome = {k: v for k, v in outcome.items() if k not in ("changes", "attachments")}
        return ToolTrial(tool=name, **outcome)
