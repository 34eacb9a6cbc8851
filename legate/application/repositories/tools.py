"""Find tools by name, among the project's, the built-in and the installed ones."""

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from legate.application.context import AppContext
from legate.domain.errors import NotFoundError
from legate.domain.validation import unknown
from legate.tools.builtin import BUILT_IN
from legate.tools.plugins import InstalledTools
from legate.tools.tool import Tool


def all_tools(ctx: AppContext) -> Mapping[str, Tool]:
    """A project's tool takes the place of a built-in one, and that of an installed one."""
    sources: list[Any] = [ctx.project.tools, BUILT_IN, InstalledTools()]
    return ChainMap(*sources)


def find_tool(ctx: AppContext, name: str) -> Tool:
    tools = all_tools(ctx)
    if name not in tools:
        raise NotFoundError(unknown("tool", name, tools))
    return tools[name]
