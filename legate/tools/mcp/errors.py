"""Failures of an MCP server, each worded to follow the server's name."""

from collections.abc import Callable
from dataclasses import dataclass

from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from legate.domain.errors import McpConnectionError, McpError, McpProtocolError, McpRemoteToolError
from legate.domain.values import MAX_BYTES, Json, explain
from legate.tools.mcp.target import Target

TOO_LARGE = f"sent a message of more than {MAX_BYTES >> 20} MB"
JUNK = "keeps writing what is not JSON-RPC"


@dataclass(eq=False)
class Fault(Exception):
    """A server's failure. If `settled`, the request was answered, refused or never sent.

    With `lost_session`, the server refused it because it does not know the session.
    `challenge` is the WWW-Authenticate header of an HTTP refusal.
    """

    reason: str
    kind: type[McpError] = McpConnectionError
    settled: bool = False
    code: int | None = None
    data: Json = None
    lost_session: bool = False
    challenge: str = ""


Report = Callable[[Fault], None]
"""The callback by which a transport reports that its connection has failed."""


def session_lost() -> Fault:
    return Fault("no longer has the connection's session", settled=True, lost_session=True)


def fault_of(error: BaseException, target: Target) -> Fault:
    if known := _fault_in(error):
        return known
    match error:
        case BaseExceptionGroup():
            return fault_of(error.exceptions[0], target)
        case SessionNotFoundError():
            return session_lost()
        case ConnectionClosedError():
            return Fault("closed the connection before it answered")
        case ValidationError():
            faults = target.quote(explain(error), slice(400))
            return Fault(f"sent a reply that is not valid MCP: {faults}", McpProtocolError)
        case MCPError(code=types.PARSE_ERROR):  # The SDK reports it as if the server had.
            return Fault("sent a reply that is not JSON-RPC", McpProtocolError)
        case MCPError():
            reason = f"answered with error {error.code}: {error.message}"
            return Fault(reason, McpRemoteToolError, True, error.code, error.data)
    return Fault(f"failed: {type(error).__name__}: {target.quote(str(error))}", McpProtocolError)


def _fault_in(error: BaseException | None) -> Fault | None:
    """Find a transport's Fault among the causes of an error that the SDK raised."""
    return error if error is None or isinstance(error, Fault) else _fault_in(error.__cause__)
