"""The built-in tools that use the network."""

from legate.tools.tool import Tool

WEB_TOOLS: tuple[Tool, ...] = ()
