"""The HTTP interface and the MCP server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from legate.api.agui.host import agui_response, serving
    from legate.api.app import create_app
    from legate.api.mcp.offer import McpOffer
    from legate.api.webhooks import create_webhook_app
    from legate.application.protocols.mcp_caller import mcp_caller

__all__ = ["McpOffer", "agui_response", "create_app", "create_webhook_app", "mcp_caller", "serving"]

# Imported on first use, so that a tool or a server over stdio does not pay for FastAPI.
_HOMES = {
    "agui_response": "api.agui.host",
    "serving": "api.agui.host",
    "create_app": "api.app",
    "create_webhook_app": "api.webhooks",
    "mcp_caller": "application.protocols.mcp_caller",
    "McpOffer": "api.mcp.offer",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            return getattr(import_module(f"legate.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'legate.api' has no attribute {name!r}")
