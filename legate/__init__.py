"""AI agents whose every step is an event in an append-only log.

The public names are those below, and those of `legate.testing`, `legate.api` and `legate.plans`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from legate.domain.errors import (
    AgentNotFoundError,
    ConfigurationError,
    ConflictError,
    DefinitionError,
    DefinitionStoreError,
    IntegrityError,
    InvalidPrefixError,
    LegateError,
    McpConnectionError,
    McpConsentError,
    McpError,
    McpProtocolError,
    McpRemoteToolError,
    NotFoundError,
    ReconciliationBlockedError,
    SerializationError,
    StoreError,
    ToolArgumentError,
    ToolAuthError,
    ToolCertificateError,
    ToolError,
    ToolHttpError,
    ToolNetworkError,
    ToolTimeoutError,
    WebhookConfigurationError,
)

if TYPE_CHECKING:
    from legate.application.agents.agent import Agent
    from legate.application.app import Legate
    from legate.application.results import Result
    from legate.application.settings import configure
    from legate.domain.attachments import Attachment
    from legate.domain.messages import Message, ModelError, Reply, Request, ToolCall, Usage
    from legate.domain.tool_plan import Plan, Step
    from legate.models.base import Model
    from legate.models.local import LocalModel
    from legate.projections.records import Event
    from legate.runtime.partials import Partial
    from legate.runtime.strategies.planner import PlanContext, Planner
    from legate.tools.context import ToolContext
    from legate.tools.tool import Tool, tool

__version__ = "0.1.0"

__all__ = [
    "Agent",
    "AgentNotFoundError",
    "Attachment",
    "ConfigurationError",
    "ConflictError",
    "DefinitionError",
    "DefinitionStoreError",
    "Event",
    "IntegrityError",
    "InvalidPrefixError",
    "Legate",
    "LegateError",
    "LocalModel",
    "McpConnectionError",
    "McpConsentError",
    "McpError",
    "McpProtocolError",
    "McpRemoteToolError",
    "Message",
    "Model",
    "ModelError",
    "NotFoundError",
    "Partial",
    "Plan",
    "PlanContext",
    "Planner",
    "ReconciliationBlockedError",
    "Reply",
    "Request",
    "Result",
    "SerializationError",
    "Step",
    "StoreError",
    "Tool",
    "ToolArgumentError",
    "ToolAuthError",
    "ToolCall",
    "ToolCertificateError",
    "ToolContext",
    "ToolError",
    "ToolHttpError",
    "ToolNetworkError",
    "ToolTimeoutError",
    "Usage",
    "WebhookConfigurationError",
    "configure",
    "tool",
]

# Imported on first use, so that `legate --help` pays for none of them.
_HOMES = {
    "application.agents.agent": ("Agent",),
    "application.app": ("Legate",),
    "application.results": ("Result",),
    "application.settings": ("configure",),
    "domain.attachments": ("Attachment",),
    "domain.messages": ("Message", "ModelError", "Reply", "Request", "ToolCall", "Usage"),
    "domain.tool_plan": ("Plan", "Step"),
    "models.base": ("Model",),
    "models.local": ("LocalModel",),
    "projections.records": ("Event",),
    "runtime.partials": ("Partial",),
    "runtime.strategies.planner": ("PlanContext", "Planner"),
    "tools.context": ("ToolContext",),
    "tools.tool": ("Tool", "tool"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "api":
            return import_module("legate.api")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"legate.{home}"), name)
        raise AttributeError(f"module 'legate' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
