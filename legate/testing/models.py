"""Scripted models. They work with both strategies: to the plan strategy, calls are a plan."""

import inspect
import re
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from legate.domain.messages import ModelError, Reply, Request, ToolCall
from legate.models.base import OnText

Scripted = str | ToolCall | Sequence[ToolCall] | Reply | Exception
"""Text, a call, calls to make at once, a whole Reply, or an error to raise."""


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A reply that calls a tool."""
    return ToolCall(name=name, arguments=arguments)


class FunctionModel:
    """A model whose reply to each request is what `fn(request)`, sync or async, returns."""

    name = "testing/function"
    media_types: Sequence[str] = ("*/*",)

    def __init__(
        self, fn: Callable[[Request], Scripted | Awaitable[Scripted]], *, native_tools: bool = True
    ) -> None:
        self._fn = fn
        self.native_tools = native_tools

    async def respond(self, request: Request, on_text: OnText | None = None) -> Reply:
        scripted = self._fn(request)
        reply = _as_reply(await scripted if inspect.isawaitable(scripted) else scripted)
        if on_text:
            for word in re.findall(r"\S+\s*|\s+", reply.text):
                on_text(word)
        return reply


class ScriptedModel(FunctionModel):
    """A model that gives `replies` in order, and keeps the `requests` that it was sent."""

    name = "testing/scripted"

    def __init__(
        self, replies: Iterable[Scripted] | str | ToolCall | Reply, *, native_tools: bool = True
    ) -> None:
        super().__init__(self._next, native_tools=native_tools)
        # Each of these is iterable too, but stands for one reply.
        script = [replies] if isinstance(replies, str | ToolCall | Reply) else replies
        self._replies: deque[Scripted] = deque(script)
        self.requests: list[Request] = []

    def _next(self, request: Request) -> Scripted:
        self.requests.append(request)
        if not self._replies:
            raise ModelError(f"the script has no reply left for request {len(self.requests)}")
        return self._replies.popleft()


def _as_reply(scripted: Scripted) -> Reply:
    match scripted:
        case Reply():
            return scripted
        case Exception():
            raise scripted
        case str():
            return Reply(text=scripted)
        case ToolCall():
            return Reply(calls=(scripted,))
        case [*calls]:
            return Reply(calls=tuple(calls))
    raise ModelError(f"a scripted reply is text or call(...), not {type(scripted).__name__}")
