"""What a running tool can tell, and ask of, the MCP client whose call it serves."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Literal, NamedTuple, get_args

from legate.domain.errors import ToolError
from legate.domain.validation import unknown
from legate.domain.values import Json, canonical
from legate.tools.parameters import JsonSchema

Level = Literal["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"]
LEVELS: tuple[Level, ...] = get_args(Level)


class Outgoing(NamedTuple):
    """A notification, or with a `reply` to fill in, a request."""

    method: str
    params: dict[str, Json]
    reply: Future[dict[str, Json]] | None = None


def no_client(message: Outgoing) -> None:
    if message.reply:
        message.reply.set_exception(ToolError("no MCP client is waiting for this call"))


post: ContextVar[Callable[[Outgoing], None]] = ContextVar("legate.mcp_post", default=no_client)


class _Caller:
    """The client whose call is running. With none, telling does nothing, and asking fails."""

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        params = {"progress": float(done), "total": total and float(total), "message": message}
        post.get()(Outgoing("notifications/progress", canonical(params)))

    def log(self, text: str, level: Level = "info") -> None:
        if level not in LEVELS:
            raise ToolError(unknown("level", level, LEVELS))
        post.get()(Outgoing("notifications/message", canonical({"level": level, "data": text})))

    async def elicit(self, message: str, schema: dict[str, Json]) -> dict[str, Json] | None:
        """What the client's user fills in for a flat JSON Schema, or None if they decline."""
        form = JsonSchema(schema, "the form")
        reply = await _ask("elicitation/create", message=message, requestedSchema=form.schema)
        if reply.get("action") != "accept":
            return None
        content: dict[str, Json] = reply.get("content") or {}
        if fault := form.fault(content):
            raise ToolError(f"the MCP client's answer does not fit the form: {fault}")
        return content

    async def sample(self, prompt: str, max_tokens: int = 1024) -> str:
        """The answer of the client's own model."""
        messages = [{"role": "user", "content": {"type": "text", "text": prompt}}]
        match await _ask("sampling/createMessage", messages=messages, maxTokens=max_tokens):
            case {"content": {"text": str(text)} | [{"text": str(text)}]}:
                return text
        raise ToolError("the MCP client's model did not answer with text")


async def _ask(method: str, **params: object) -> dict[str, Json]:
    reply: Future[dict[str, Json]] = Future()
    reply.set_running_or_notify_cancel()  # So that a late reply to a cancelled tool is harmless.
    post.get()(Outgoing(method, canonical(params), reply))
    return await asyncio.wrap_future(reply)


mcp_caller = _Caller()
