"""Every error that Legate raises.

LegateError
├── ConfigurationError
├── NotFoundError
├── ConflictError
│   └── ReconciliationBlockedError
├── SerializationError
├── InvalidPrefixError
├── TemplateLimitError
├── ModelError (in `messages`, with the usage that it carries)
├── ToolError
│   ├── ToolArgumentError
│   ├── ToolAuthError
│   ├── ToolTimeoutError
│   ├── ToolHttpError
│   └── ToolNetworkError
│       └── ToolCertificateError
├── StoreError
│   └── IntegrityError
├── DefinitionError
│   ├── DefinitionStoreError
│   └── AgentNotFoundError (also a NotFoundError)
├── McpError
│   ├── McpConnectionError
│   │   └── McpConsentError
│   ├── McpProtocolError
│   └── McpRemoteToolError
└── WebhookConfigurationError
"""

from typing import Any, TypeVar

E = TypeVar("E", bound="LegateError")


class LegateError(Exception):
    """The root of Legate's errors. Its message names the cause."""

    _unanswered = False


GATEWAY_FAILURES = (502, 504)
"""The statuses with which a proxy says that it got no answer."""


def unanswered(error: E) -> E:
    """Mark the error of a request that was sent, and so may have had its effect."""
    error._unanswered = True
    return error


def is_unanswered(error: BaseException) -> bool:
    return isinstance(error, LegateError) and error._unanswered


class ConfigurationError(LegateError):
    """A setting, definition or argument is missing or wrong.

    `variables` names the environment variables that could supply what is missing.
    """

    def __init__(self, *args: object, variables: tuple[str, ...] = ()) -> None:
        super().__init__(*args)
        self.variables = variables


class NotFoundError(LegateError):
    """No session, event, tool or version has that name."""


class ConflictError(LegateError):
    """The command does not fit the present state of what it addresses."""


class ReconciliationBlockedError(ConflictError):
    """A plan cannot enter its next phase, because an invariant does not hold."""


class Overloaded(ConflictError):
    """A server has as many messages waiting as it takes, or is shutting down."""


class SerializationError(LegateError):
    """A value has no JSON form, or is past a limit."""


class InvalidPrefixError(LegateError):
    """A state key has a prefix that names no scope."""


class TemplateLimitError(LegateError):
    """A template was stopped at its limit of time, memory or depth."""


class ToolError(LegateError):
    """A tool failed. The model is shown the message."""


class ToolArgumentError(ToolError):
    """A tool's arguments are not what it accepts."""


class PartlyDone(ToolError):
    """A tool has failed, and may have had some of its effect."""


class ToolAuthError(ToolError):
    """A credential could not be used, so the request was not sent."""


class ToolTimeoutError(ToolError):
    """A tool, or a request that it made, took too long."""


class ToolHttpError(ToolError):
    """A tool's HTTP request got an unsuccessful `response`."""

    def __init__(self, message: str, *, response: Any = None) -> None:
        super().__init__(message)
        self.response = response


class ToolNetworkError(ToolError):
    """A tool could not reach a host."""


class ToolCertificateError(ToolNetworkError):
    """A host's TLS certificate was refused."""


class StoreError(LegateError):
    """The store cannot be opened, read or written."""


class IntegrityError(StoreError):
    """A stored event is not as it was written."""


class DefinitionError(LegateError):
    """The root of errors about saved agent definitions."""


class DefinitionStoreError(DefinitionError):
    """A saved definition cannot be changed from here."""


class AgentNotFoundError(DefinitionError, NotFoundError):
    """No agent has that name."""


class McpError(LegateError):
    """The root of errors about MCP servers."""


class McpConnectionError(McpError):
    """An MCP server could not be reached."""


class McpConsentError(McpConnectionError):
    """An MCP server lists its tools only once the user has consented to `credential`, at `url`."""

    def __init__(self, message: str, *, credential: str = "", url: str = "") -> None:
        super().__init__(message)
        self.credential = credential
        self.url = url


class McpProtocolError(McpError):
    """An MCP server broke the protocol."""


class McpRemoteToolError(McpError):
    """An MCP server reported that its tool failed."""

    def __init__(self, message: str, *, code: int | None = None, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class WebhookConfigurationError(LegateError):
    """A webhook's settings cannot handle a delivery."""
