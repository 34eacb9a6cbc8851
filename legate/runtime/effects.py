"""Really calling models, tools and users' code. What comes back is made canonical and masked."""

import asyncio
import logging
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from legate.domain.definition import Definition, unknown
from legate.domain.errors import (
    LegateError,
    ModelError,
    SerializationError,
    ToolArgumentError,
    ToolTimeoutError,
)
from legate.domain.events import (
    ModelFailed,
    ModelResponded,
    OutputValidated,
    ReplyRejected,
    ToolFinished,
)
from legate.domain.messages import NO_USAGE, Reply, Request, ToolCall
from legate.domain.state import Change, State
from legate.domain.values import Json, canonical, digest
from legate.models.base import Model, OnText
from legate.runtime.journal import At
from legate.runtime.masking import MaskedStream, Masker
from legate.runtime.planner import Planner
from legate.runtime.replies import read_object, unfenced
from legate.runtime.shortening import shorten
from legate.tools.calling import call_user
from legate.tools.context import ToolContext, ToolState, changes_of
from legate.tools.tool import Tool, parameters_of

_logger = logging.getLogger("legate")

_MAX_RETRY_WAIT_S = 120
_MAX_ERROR_CHARS = 100_000
MAY_HAVE_HAPPENED = "it may or may not have had its effect, so check before repeating it"


@dataclass(frozen=True)
class Caller:
    """Whose run it is."""

    app_name: str
    user_id: str | None
    session_id: str
    stream_id: str


@dataclass
class Effects:
    """The live half of a run. `parse_output` gives the typed answer or raises ValueError."""

    definition: Definition
    model: Model
    tools: Mapping[str, Tool]
    planner: Planner | None
    parse_output: Callable[[Json], Any] | None
    mask: Masker
    caller: Caller
    on_text: OnText | None = None
    output: Any = None

    async def call_model(
        self, at: At, request: Request, attempt: int, stream: bool
    ) -> ModelResponded | ModelFailed:
        began = time.perf_counter()
        try:
            reply = self._clean(await self._respond(request, stream))
        except Exception as failure:
            error = failure if isinstance(failure, ModelError) else ModelError(self.say(failure))
            text, retry_in = self.say(error), None
            if error.retryable and attempt < self.definition.max_retries:
                retry_in = min(2.0**attempt, 30) if error.retry_after is None else error.retry_after
                if not retry_in <= _MAX_RETRY_WAIT_S:
                    text, retry_in = f"{text} (the server asks to wait {retry_in:.0f} s)", None
            return ModelFailed(
                **at,
                model=request.model,
                error=text,
                status=error.status,
                usage=error.usage or NO_USAGE,
                retry_in=retry_in,
                duration_ms=_since(began),
            )
        return ModelResponded(**at, model=request.model, reply=reply, duration_ms=_since(began))

    async def call_tool(self, at: At, call: ToolCall, state: State) -> ToolFinished:
        began = time.perf_counter()
        context = ToolContext(
            app_name=self.caller.app_name,
            agent=self.definition.name,
            user_id=self.caller.user_id,
            session_id=self.caller.session_id,
            run_id=at["run_id"],
            idempotency_key=digest([self.caller.stream_id, *at.values()]),
            state=ToolState(state),
        )
        outcome = await run_tool(self.tools, call, context, self.mask)
        finished = ToolFinished(
            **at, tool=call.name, call_id=call.id, duration_ms=_since(began), **outcome
        )
        shown = shorten(finished.text, self.definition.max_result_chars)
        return finished.model_copy(update={"shown": shown}) if shown else finished

    def argument_fault(self, tool: str, arguments: dict[str, Json]) -> str | None:
        try:
            parameters_of(self.tools[tool]).bind(arguments, None)
        except Exception as error:
            return self.say(error)
        return None

    async def validate_output(self, at: At, text: str) -> OutputValidated | ReplyRejected:
        assert self.parse_output
        value = read_object(text)
        if value is None and unfenced(text) != "null":
            value = text  # A bare word can fit, such as a member of an enum.
        try:
            self.output = self.parse_output(value)
        except Exception as error:
            return ReplyRejected(**at, reason=self.say(error))
        return OutputValidated(**at, value=value)

    def say(self, error: BaseException) -> str:
        return describe(error, self.mask)

    async def _respond(self, request: Request, stream: bool) -> Reply:
        out = MaskedStream(self.mask, self.on_text) if stream and self.on_text else None
        limit = asyncio.timeout(self.definition.model_timeout)
        try:
            async with limit:
                reply = await self.model.respond(request, out.write if out else None)
        except TimeoutError:
            if not limit.expired():
                raise
            message = f"no reply within {self.definition.model_timeout:g} s"
            raise ModelError(message, retryable=True) from None
        if out:
            out.flush()
        return reply

    def _clean(self, reply: Reply) -> Reply:
        if not isinstance(reply, Reply):
            raise ModelError(f"respond() must return a Reply, not {type(reply).__name__}")
        try:
            if not (reply.calls or reply.text.strip()):
                raise SerializationError("the reply is empty")
            text = canonical(reply.text, "the reply", self.mask)
            calls = tuple(
                ToolCall(**{k: canonical(v, "a call's input", self.mask) for k, v in call})
                for call in reply.calls
            )
            opaque = canonical(reply.opaque, "the reply", self.mask)
        except SerializationError as error:
            raise ModelError(str(error), retryable=True, retry_after=0, usage=reply.usage) from None
        return reply.model_copy(update={"text": text, "calls": calls, "opaque": opaque})


async def run_tool(
    tools: Mapping[str, Tool], call: ToolCall, context: ToolContext, mask: Masker
) -> dict[str, Any]:
    """Check the arguments and run the tool. Gives the fields of its outcome, whatever it does."""
    status = "refused"
    try:
        if call.name not in tools:
            raise ToolArgumentError(unknown("tool", call.name, tools))
        if isinstance(call.arguments, str):
            raise ToolArgumentError(f"the arguments are no JSON object: {call.arguments[:200]!r}")
        tool = tools[call.name]
        args, kwargs = parameters_of(tool).bind(call.arguments, context)
        status = "error"
        limit = asyncio.timeout(tool.timeout)
        try:
            async with limit:
                result = await call_user(tool.run, *args, **kwargs)
        except TimeoutError:
            if not limit.expired():
                raise
            message = f"{call.name} did not finish within {tool.timeout:g} s"
            if tool.effect != "read":
                status, message = "unknown", f"{message}; {MAY_HAVE_HAPPENED}"
            raise ToolTimeoutError(message) from None
        return {
            "status": "success",
            "result": canonical(result, f"{call.name} ran, but its result", mask),
            "changes": [
                Change(
                    op=c.op, key=canonical(c.key, mask=mask), value=canonical(c.value, mask=mask)
                )
                for c in changes_of(context.state)
            ],
        }
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        if _logger.isEnabledFor(logging.DEBUG):
            _logger.debug("%s", mask("".join(traceback.format_exception(error))))
        text = describe(error, mask)
        return {"status": status, "error": text, "error_class": type(error).__name__}


def describe(error: BaseException, mask: Masker) -> str:
    """An exception as text that the log can hold. Legate's own need no class name."""
    text = str(error)
    if not (text and isinstance(error, LegateError)):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return str(canonical(mask(text)[:_MAX_ERROR_CHARS]))


def _since(began: float) -> int:
    return round((time.perf_counter() - began) * 1000)
