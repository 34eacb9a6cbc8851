"""The live half of a run: its model, tools and users' code. Outcomes are canonical and masked."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from legate.domain.errors import ModelError, SerializationError
from legate.domain.events import (
    Blueprint,
    ModelFailed,
    ModelResponded,
    OutputValidated,
    ReplyRejected,
    ToolFinished,
    ToolRequested,
)
from legate.domain.limits import Budget, Spend
from legate.domain.messages import NO_USAGE, Reply, Request, ToolCall, Usage
from legate.domain.state import State
from legate.domain.values import Json, canonical, digest
from legate.models.base import Model, OnText
from legate.models.prices import list_price
from legate.runtime.journal import At, Parked
from legate.runtime.masking import MaskedStream, Masker
from legate.runtime.planner import Planner
from legate.runtime.replies import read_object, unfenced
from legate.tools.calling import USER_FAULTS
from legate.tools.context import ToolContext, ToolState
from legate.tools.invoking import describe, run_tool
from legate.tools.tool import Tool

_MAX_RETRY_WAIT_S = 120


@dataclass(frozen=True)
class Cast:
    """What is recorded of an agent, and the objects that do its work.

    `parse_output` gives the typed answer or raises. `missing` says, for "model", "planner",
    "output_type" or "tool NAME", why this process lacks it.
    """

    blueprint: Blueprint
    model: Model | None
    tools: Mapping[str, Tool]
    planner: Planner | None
    parse_output: Callable[[Json], Any] | None
    missing: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Caller:
    """Whose run it is."""

    app_name: str
    user_id: str | None
    session_id: str
    stream_id: str


class Days(Protocol):
    """What agents have spent today, in every process."""

    async def reserve(self, agent: str, budget: Budget, expected: Spend) -> tuple[str, str | None]:
        """Count a call, unless it would pass the budget. Gives the day, and any excess."""
        ...

    async def correct(self, day: str, difference: Spend) -> None: ...


@dataclass
class Effects:
    """`from_source` gives the outcome of a call that a fork's source made too."""

    cast: Cast
    mask: Masker
    caller: Caller
    days: Days
    from_source: Callable[[ToolRequested], ToolFinished | None]
    on_text: OnText | None = None
    outputs: list[Any] = field(default_factory=list)

    def require(self, part: str) -> None:
        if part in self.cast.missing:
            raise Parked(self.cast.missing[part])

    def has_tool(self, name: str) -> bool:
        return name in self.cast.tools

    def tool(self, name: str) -> Tool:
        self.require(f"tool {name}")
        return self.cast.tools[name]

    async def call_model(
        self, at: At, request: Request, attempt: int, streamed: bool
    ) -> ModelResponded | ModelFailed:
        began = time.perf_counter()
        try:
            reply = self._clean(await self._respond(request, streamed))
        except USER_FAULTS as failure:
            error = failure if isinstance(failure, ModelError) else ModelError(self.say(failure))
            text, retry_in = self.say(error), None
            if error.retryable and attempt < self.cast.blueprint.definition.max_retries:
                retry_in = min(2.0**attempt, 30) if error.retry_after is None else error.retry_after
                if not retry_in <= _MAX_RETRY_WAIT_S:
                    text, retry_in = f"{text} (the server asks to wait {retry_in:.0f} s)", None
            return ModelFailed(
                **at,
                model=request.model,
                error=text,
                status=error.status,
                retry_in=retry_in,
                duration_ms=_since(began),
                usage=await self.priced(error.usage or NO_USAGE, request.model),
            )
        duration_ms = _since(began)
        if (usage := await self.priced(reply.usage, request.model)) is not reply.usage:
            reply = reply.model_copy(update={"usage": usage})
        return ModelResponded(**at, model=request.model, reply=reply, duration_ms=duration_ms)

    async def priced(self, usage: Usage, model: str) -> Usage:
        """A model's own figure comes first, then the agent's `prices`, then the price list."""
        if usage.cost is not None or not usage.total_tokens:
            return usage
        definition = self.cast.blueprint.definition
        cost = definition.prices.of(usage) if definition.prices else await list_price(model, usage)
        return usage.model_copy(update={"cost": cost})

    async def call_tool(self, at: At, call: ToolCall, state: State) -> dict[str, Any]:
        """The fields of the call's outcome."""
        began = time.perf_counter()
        context = ToolContext(
            app_name=self.caller.app_name,
            agent=self.cast.blueprint.definition.name,
            user_id=self.caller.user_id,
            session_id=self.caller.session_id,
            run_id=at["run_id"],
            idempotency_key=digest([self.caller.stream_id, *at.values()]),
            state=ToolState(state),
        )
        outcome = await run_tool(self.cast.tools, call, context, self.mask)
        return outcome | {"duration_ms": _since(began)}

    async def validate_output(self, at: At, text: str) -> OutputValidated | ReplyRejected:
        self.require("output_type")
        assert self.cast.parse_output
        value = read_object(text)
        if value is None and unfenced(text) != "null":
            value = text  # A bare word can fit, such as a member of an enum.
        try:
            self.outputs.append(self.cast.parse_output(value))
        except USER_FAULTS as error:
            return ReplyRejected(**at, reason=self.say(error))
        return OutputValidated(**at, value=value)

    def say(self, error: BaseException) -> str:
        return describe(error, self.mask)

    async def _respond(self, request: Request, streamed: bool) -> Reply:
        assert self.cast.model
        out = MaskedStream(self.mask, self.on_text) if streamed and self.on_text else None
        seconds = self.cast.blueprint.definition.model_timeout
        limit = asyncio.timeout(seconds)
        try:
            async with limit:
                reply = await self.cast.model.respond(request, out.write if out else None)
        except TimeoutError:
            if not limit.expired():
                raise
            raise ModelError(f"no reply within {seconds:g} s", retryable=True) from None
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


def _since(began: float) -> int:
    return round((time.perf_counter() - began) * 1000)
