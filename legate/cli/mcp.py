"""`legate mcp`."""

from legate.cli.common import group

commands = group("Offer tools and agents to MCP clients.")
