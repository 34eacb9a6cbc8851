"""A call in progress: its run, and the messages between its tools and the client."""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from typing import Any

import mcp_types as types
from mcp.server.connection import Connection
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from legate.application.protocols.mcp_caller import LEVELS, Outgoing, no_client, post
from legate.domain.errors import ToolError
from legate.domain.values import Json, canonical, explain

Context = ServerRequestContext[Any]
Outcome = types.CallToolResult | types.InputRequiredResult

_ANSWER_S = 600
_KEY = "answer"


class Calls:
    """The calls in progress.

    From protocol 2026-07-28, a question ends its request, and the answer comes in another. In
    between, the call waits here under a random name.
    """

    def __init__(self, masker: Callable[[], Callable[[str], str]]) -> None:
        self._masker = masker
        self._running: set[asyncio.Task[types.CallToolResult]] = set()
        self._waiting: dict[str, tuple[_Call, Outgoing, asyncio.TimerHandle]] = {}

    async def start(self, ctx: Context, work: Coroutine[Any, Any, types.CallToolResult]) -> Outcome:
        call = _Call(work)
        self._running.add(call.task)
        call.task.add_done_callback(self._running.discard)
        return await self._relay(ctx, call)

    async def resume(self, ctx: Context, params: types.CallToolRequestParams) -> Outcome:
        if params.request_state not in self._waiting:
            raise MCPError(types.INVALID_PARAMS, "that call no longer waits for an answer")
        call, question, timer = self._waiting.pop(params.request_state)
        timer.cancel()
        answer = (params.input_responses or {}).get(_KEY)
        _settle(question, answer or "the MCP client sent no answer")
        return await self._relay(ctx, call)

    async def close(self) -> None:
        """Cancel the runs, and let them record that."""
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _relay(self, ctx: Context, call: "_Call") -> Outcome:
        try:
            while message := await call.outbox.get():
                params = canonical(message.params, "the message", self._masker())
                if not message.reply:
                    await _notify(ctx, message.method, params)
                elif isinstance(request := _request(ctx, message.method, params), str):
                    _settle(message, request)
                elif ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    name = self._park(call, message)
                    return types.InputRequiredResult(
                        input_requests={_KEY: request}, request_state=name
                    )
                else:
                    _settle(message, await _ask(ctx, request))
        except BaseException:
            call.task.cancel()  # The client has cancelled the call, or left.
            raise
        return call.task.result()

    def _park(self, call: "_Call", question: Outgoing) -> str:
        name = secrets.token_urlsafe(24)
        timer = asyncio.get_running_loop().call_later(
            _ANSWER_S, lambda: self._waiting.pop(name)[0].task.cancel()
        )
        self._waiting[name] = call, question, timer
        return name


class _Call:
    """A call's run, in a task of its own, as it outlasts a request that ends in a question."""

    def __init__(self, work: Coroutine[Any, Any, types.CallToolResult]) -> None:
        self.outbox: asyncio.Queue[Outgoing | None] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()
        self._unanswered: list[Outgoing] = []
        token = post.set(self._post)
        self.task = asyncio.create_task(work)
        post.reset(token)
        self.task.add_done_callback(self._end)

    def _post(self, message: Outgoing) -> None:
        """Pass on a tool's message, from any thread. A job may send one after its call ends."""
        if self.task.done():
            return no_client(message)
        self._loop.call_soon_threadsafe(self._take, message)
        return None

    def _take(self, message: Outgoing) -> None:
        if message.reply:
            self._unanswered.append(message)
        self.outbox.put_nowait(message)
        if self.task.done():
            self._end(self.task)

    def _end(self, _: object) -> None:
        self.outbox.put_nowait(None)
        for question in self._unanswered:
            _settle(question, "no MCP client is waiting for this call")


def connection_of(ctx: Context) -> Connection:
    """Return the lasting connection of a client older than protocol 2026-07-28."""
    return ctx.session._connection  # The SDK has no public way to its state or its exit stack.  # noqa: SLF001


async def _notify(ctx: Context, method: str, params: dict[str, Json]) -> None:
    if method == "notifications/progress":
        await ctx.session.report_progress(**params)
        return
    if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
        least = (ctx.meta or {}).get(types.LOG_LEVEL_META_KEY)
    else:
        least = connection_of(ctx).state.get("level", "info")
    if least in LEVELS and LEVELS.index(params["level"]) >= LEVELS.index(least):
        note = types.LoggingMessageNotification.model_validate({"params": params})
        await ctx.session.send_notification(note, ctx.request_id)


def _request(
    ctx: Context, method: str, params: dict[str, Json]
) -> types.ElicitRequest | types.CreateMessageRequest | str:
    """The request, or why it cannot be made."""
    feature = method.partition("/")[0]
    if getattr(ctx.session.client_capabilities, feature, None) is None:
        return f"the MCP client does not offer {feature}"
    kind = types.ElicitRequest if feature == "elicitation" else types.CreateMessageRequest
    try:
        return kind.model_validate({"params": params})
    except ValidationError as error:
        return f"that is no request for {feature}: {explain(error)}"


async def _ask(
    ctx: Context, request: types.ElicitRequest | types.CreateMessageRequest
) -> types.Result | str:
    is_form = isinstance(request, types.ElicitRequest)
    kind = types.ElicitResult if is_form else types.CreateMessageResult
    related = ServerMessageMetadata(related_request_id=ctx.request_id)
    try:
        return await ctx.session.send_request(request, kind, _ANSWER_S, related)
    except (MCPError, ValidationError) as error:
        return f"the MCP client gave no answer: {error}"


def _settle(question: Outgoing, answer: types.Result | str) -> None:
    """Give a tool the client's answer. Text instead of one becomes its error."""
    if not question.reply or question.reply.done():
        return
    if isinstance(answer, str):
        question.reply.set_exception(ToolError(answer))
    else:
        question.reply.set_result(answer.model_dump(mode="json"))
