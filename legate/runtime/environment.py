"""The live half of a run: its model, tools and users' code. Outcomes are canonical and masked."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from legate.auth.access import Access
from legate.domain.agent.definition import Definition, Hook
from legate.domain.attachments import Attachment
from legate.domain.errors import SerializationError, StoreError
from legate.domain.limits import Budget, InheritedLimits, Spend
from legate.domain.messages import NO_USAGE, Message, ModelError, Reply, Request, ToolCall, Usage
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint
from legate.domain.session.context import Fragment
from legate.domain.session.events import (
    ModelFailed,
    ModelResponded,
    OutputValidated,
    Path,
    PendingKind,
    ReplyRejected,
    ToolFinished,
    ToolRequested,
)
from legate.domain.session.refusals import Refusals
from legate.domain.session.run import Run
from legate.domain.session.state import State
from legate.domain.values import Json, canonical, digest
from legate.models.base import Model, OnText
from legate.models.prices import list_price
from legate.runtime.attachments import check_fallback, files_taken, for_model
from legate.runtime.effects.factories import Dependencies
from legate.runtime.journal import At, Parked
from legate.runtime.masking import MaskedStream, Masker, refuse_masked_state
from legate.runtime.parsing import read_object, unfenced, unwrapped
from legate.runtime.partials import OnPartial, PartialStream
from legate.runtime.prose_stream import ProseStream
from legate.runtime.strategies.planner import Planner
from legate.tools.context import ReadScope, ToolContext, ToolState
from legate.tools.deps import Factory
from legate.tools.invoke import LateOutcome, describe
from legate.tools.tool import Tool
from legate.tools.user_code import USER_FAULTS

Gather = Callable[[str], Awaitable[list[Fragment]]]
"""What may help with a request. One that has no text says why there is none."""

CHARS_A_TOKEN = 4
_MAX_RETRY_WAIT_S = 120


class _TimedOut(ModelError):
    """An attempt was given up. Its provider bills it, but never says for how much."""


@dataclass(frozen=True)
class BoundAgent:
    """What is recorded of an agent, and the objects that do its work.

    `parse_output` gives the typed answer or raises. `missing` says, for "model", "planner",
    "output_type", "deps factory", "tool NAME" or a callback, why this process lacks it.
    """

    blueprint: Blueprint
    model: Model | None = None
    tools: Mapping[str, Tool] = field(default_factory=dict)
    planner: Planner | None = None
    parse_output: Callable[[Json], Any] | None = None
    callbacks: Mapping[Hook, Callable[..., Any]] = field(default_factory=dict)
    missing: Mapping[str, str] = field(default_factory=dict)
    team: Mapping[str, "BoundAgent"] = field(default_factory=dict)
    gather: Gather | None = None
    fallbacks: Sequence[Model | None] = ()
    goes_on: bool = False
    """True if it was bound to a recorded run, and so `today` and `is_deleted` are set."""
    today: tuple[Definition, ...] = ()
    """The definitions that bind the agent now."""
    is_deleted: bool = False
    instances: tuple[str, ...] = ()
    """What a run records of the `Agent` objects that began it."""
    deps: Factory | None = None

    @property
    def name(self) -> str:
        return self.blueprint.definition.name

    @property
    def members(self) -> dict[str, "BoundAgent"]:
        return {self.name: self, **self.team}

    @property
    def has_deps(self) -> bool:
        return bool(self.deps) or "deps factory" in self.missing

    def provider(self, agents: Sequence[str]) -> str | None:
        """The last of these members that has a `deps` factory, even if this process lacks it."""
        members = filter(None, map(self.members.get, reversed(agents)))
        return next((each.name for each in members if each.has_deps), None)

    def with_team(self, others: Iterable["BoundAgent"]) -> "BoundAgent":
        team = {each.name: each for each in others}
        blueprint = self.blueprint.but(team=tuple(each.blueprint for each in team.values()))
        return replace(self, blueprint=blueprint, team=team)

    def led_by(self, name: str) -> "BoundAgent":
        """The same team, with the agent `name` as its root."""
        members = self.members | {self.name: self.with_team([])}
        return replace(members.pop(name).with_team(members.values()), instances=self.instances)

    def as_job(
        self, agent: str, tool: str, screeners: Collection[str], chain: Sequence[str]
    ) -> "BoundAgent":
        """An agent that makes one call of a member's background tool.

        Its team has the `screeners`, which are the members whose `after_tool` callbacks cover it,
        and those in the `chain` above it that have `deps`.
        """
        own = self.members[agent]
        spec = next(spec for spec in own.blueprint.tools if spec.name == tool)
        job = own._in_job(tool, screens=agent in screeners)
        blueprint = job.blueprint.but(tools=(spec.model_copy(update={"kind": "plain"}),))
        tools = {tool: own.tools[tool]}
        needed = (name for name in chain if name in screeners or self.provider([name]))
        others = [name for name in dict.fromkeys([*needed, *screeners]) if name != agent]
        above = (self.members[name]._in_job(tool, name in screeners) for name in others)
        job = replace(job, blueprint=blueprint, tools=tools, instances=self.instances)
        return job.with_team(above)

    def _in_job(self, tool: str, screens: bool) -> "BoundAgent":
        """This agent with only its `deps` and, if it `screens`, its `after_tool` callback."""
        path = self.blueprint.definition.after_tool_callback if screens else None
        deps = self.blueprint.definition.deps
        definition = Definition(
            name=self.name, type="tool", tools=(tool,), deps=deps, after_tool_callback=path
        )
        blueprint = Blueprint(
            definition=definition,
            model="",
            native_tools=False,
            callbacks=("after_tool",) if screens else (),
            version=self.blueprint.version,
            has_deps=self.has_deps,
        )
        return BoundAgent(blueprint, callbacks=self.callbacks, missing=self.missing, deps=self.deps)


@dataclass(frozen=True)
class Caller:
    """The application, user and session that a run belongs to."""

    app_name: str
    user_id: str | None
    session_id: str
    stream_id: str
    isolated: bool
    guest: bool
    account: str | None


@dataclass(frozen=True)
class ScopedBudget:
    """An agent's budget, which covers all that is done within its `scope` of a session's run."""

    agent: str
    budget: Budget
    session: Session
    run: Run
    scope: Path
    explain: Callable[[str], str] | None = None
    """Words the excess of a measure, such as `steps`, in place of the budget's own message."""
    days: "Days | None" = None
    """The ledger of the agent's store, for a run that may be in another."""
    waits: bool = True
    """False for a run that blocks the loop of the calls in flight, and so cannot await them."""

    def spent(self) -> tuple[Spend, Spend]:
        """What is used within the scope of the run, and in the session, with their live jobs."""
        in_run = in_session = Spend()
        for job in self.session.jobs.copy().values():
            of_run, of_session = job.spent()
            in_session = in_session.plus(of_session)
            if job.run is self.run and self.scope in job.scopes:
                in_run = in_run.plus(of_run)
        return in_run.plus(self.run.spent(self.scope)), in_session.plus(self.session.spent)


class Days(Protocol):
    """The ledger of what each agent has spent today, shared by all processes."""

    @property
    def store(self) -> object:
        """What is equal for two ledgers of one store."""
        ...

    async def reserve(
        self, agent: str, budget: Budget, expected: Spend, margin: Spend
    ) -> tuple[str, str | None]:
        """Wait for room, and count a call. Returns its name, or else the limit it would pass."""
        ...

    async def correct(self, call: str, difference: Spend) -> None: ...


@dataclass(frozen=True)
class Link:
    """A request to run work in a linked session.

    The session's id is derived from the call's address, so that a resumed call finds it again.
    """

    session_id: str
    parent: Caller
    bound: BoundAgent
    input: str
    above: InheritedLimits
    state: State
    attachments: tuple[Attachment, ...]
    earlier_attachments: tuple[Attachment, ...]
    history: tuple[Message, ...] = ()
    task_attachments: tuple[Attachment, ...] = ()
    dependencies: Dependencies | None = None
    """What the caller has open, for a task to borrow."""


class LinkedRequest(NamedTuple):
    session_id: str
    kind: PendingKind
    tool: str


class Links(Protocol):
    async def delegate(
        self, link: Link, budgets: Sequence[ScopedBudget], opened: Callable[[Session], None]
    ) -> Run:
        """Begin the session's run or go on with it, until it has finished or waits."""
        ...

    async def requests(self, stream_id: str) -> Sequence[LinkedRequest]:
        """The open requests of the other sessions that are linked to this one, above or below."""
        ...

    async def start_job(
        self, link: Link, budgets: Sequence[ScopedBudget], opened: Callable[[Session], None]
    ) -> None:
        """Return once the job is on disk. It runs on by itself."""
        ...

    async def job_status(
        self, job_id: str, wait_s: float, asker: Caller, bound: BoundAgent
    ) -> tuple[dict[str, Json], Session | None]:
        """How a job stands, and its session if the asker may know of it."""
        ...


@dataclass
class LiveEnvironment:
    """Calls the model and users' code for a live run. A replay has no environment.

    `bound` is one agent of the run's `team`. `budgets` are the budgets of the calling sessions.

    `from_source` gives the outcome of a call that a fork's source made too. `settle` is given a
    request's id, and the outcome that its call may yet have. `outputs` has each validated answer
    and its typed form.
    """

    bound: BoundAgent
    team: BoundAgent
    mask: Masker
    caller: Caller
    days: Days
    links: Links
    read_scope: ReadScope
    access: Callable[[str], Access]
    from_source: Callable[[ToolRequested], ToolFinished | None]
    settle: Callable[[str, LateOutcome], None]
    refusals: Refusals
    dependencies: Dependencies
    budgets: Sequence[ScopedBudget] = ()
    on_text: OnText | None = None
    on_partial: OnPartial | None = None
    outputs: list[tuple[Json, Any]] = field(default_factory=list)

    def of(self, agent: str) -> "LiveEnvironment":
        return replace(self, bound=self.team.members[agent], on_text=None, outputs=[])

    def on_fallback(self, number: int) -> "LiveEnvironment":
        """The same, with the agent's fallback of this number, from 1, as its model."""
        bound, blueprint = self.bound, self.bound.blueprint.by_model[number]
        self.require(f"fallback model {blueprint.model}")
        model = bound.fallbacks[number - 1]
        return replace(self, bound=replace(bound, blueprint=blueprint, model=model, missing={}))

    def state(self, own: State, writes: bool = False) -> ToolState:
        check = refuse_masked_state if writes else None
        return ToolState(own, self.read_scope, self.caller.user_id, check)

    def context(
        self,
        at: At,
        input: str,
        attachments: tuple[Attachment, ...],
        earlier_attachments: tuple[Attachment, ...],
        state: State,
        origin: At | None = None,
        writes: bool = False,
        deps: Any = None,
    ) -> ToolContext:
        """`origin` is where the call was first asked for, if it has been deferred since."""
        return ToolContext(
            app_name=self.caller.app_name,
            agent=self.bound.name,
            user_id=self.caller.user_id,
            session_id=self.caller.session_id,
            run_id=at["run_id"],
            input=input,
            attachments=attachments,
            earlier_attachments=earlier_attachments,
            idempotency_key=digest([self.caller.stream_id, *(origin or at).values()]),
            state=self.state(state, writes),
            _deps=deps,
            _access=self.access(self.bound.name),
        )

    def callback(self, hook: Hook) -> Callable[..., Any]:
        self.require(f"{hook}_callback")
        return self.bound.callbacks[hook]

    def require(self, part: str) -> None:
        if part in self.bound.missing:
            raise Parked(self.bound.missing[part])

    def has_tool(self, name: str) -> bool:
        return name in self.bound.tools

    def tool(self, name: str) -> Tool:
        self.require(f"tool {name}")
        return self.bound.tools[name]

    async def call_model(
        self,
        at: At,
        request: Request,
        attempt: int,
        streamed: bool,
        estimate: Callable[[], Awaitable[Usage]],
    ) -> ModelResponded | ModelFailed:
        """Make one attempt. If it times out or breaks off, `estimate` gives what it has used."""
        assert self.bound.model
        began = time.perf_counter()
        try:
            check_fallback(request, self.bound.model, self.refusals.suspects(at["path"]))
            reply = self.clean(await self._respond(request, streamed))
        except USER_FAULTS as failure:
            error = failure if isinstance(failure, ModelError) else ModelError(self.say(failure))
            text, retry_in = self.say(error), None
            if error.retryable and attempt < self.bound.blueprint.definition.max_retries:
                retry_in = min(2.0**attempt, 30) if error.retry_after is None else error.retry_after
                if not retry_in <= _MAX_RETRY_WAIT_S:
                    text, retry_in = f"{text} (the server asks to wait {retry_in:.0f} s)", None
            sent = () if isinstance(failure, StoreError) else files_taken(request, self.bound.model)
            usage, timed_out = error.usage or NO_USAGE, isinstance(error, _TimedOut)
            broke_off = error.written > 0 and usage.cost is None
            if timed_out:
                usage = await estimate()
            elif broke_off:
                usage = _completed(usage, await estimate(), error.written)
            return ModelFailed(
                **at,
                model=request.model,
                error=text,
                status=error.status,
                refused=self.refusals.blamed(sent, error),
                retry_in=retry_in,
                overflow=error.overflow,
                blocked=error.blocked,
                empty=error.empty,
                duration_ms=_since(began),
                usage=await self.priced(usage, request.model),
                estimated=timed_out or broke_off,
            )
        duration_ms = _since(began)
        if (usage := await self.priced(reply.usage, request.model)) is not reply.usage:
            reply = reply.model_copy(update={"usage": usage})
        return ModelResponded(**at, model=request.model, reply=reply, duration_ms=duration_ms)

    async def priced(self, usage: Usage, model: str) -> Usage:
        """Add a cost to a usage that has none, from the team's `prices` or else the price list."""
        if usage.cost is not None or not usage.total_tokens:
            return usage
        prices = self.team.blueprint.prices_of(self.bound.blueprint)
        settings = self.bound.blueprint.definition.model_settings
        cost = prices.of(usage) if prices else await list_price(model, usage, settings)
        return usage if cost is None else usage.model_copy(update={"cost": cost})

    async def validate_output(self, at: At, text: str) -> OutputValidated | ReplyRejected:
        self.require("output_type")
        assert self.bound.parse_output
        faults = []
        for spelling in dict.fromkeys([unwrapped(text), text]):  # The type may be text itself.
            value = read_object(spelling)
            if value is None and unfenced(spelling) != "null":
                value = text  # A bare word can fit, such as a member of an enum.
            try:
                self.outputs.append((value, self.bound.parse_output(value)))
            except USER_FAULTS as error:
                faults.append(self.say(error))
            else:
                return OutputValidated(**at, value=value)
        return ReplyRejected(**at, reason=faults[0])

    def say(self, error: BaseException) -> str:
        return describe(error, self.mask)

    async def _respond(self, request: Request, streamed: bool) -> Reply:
        assert self.bound.model
        request = await for_model(request, self.bound.model, self.refusals.refused)
        out = self._stream_for(request) if streamed else None
        seconds = self.bound.blueprint.definition.model_timeout
        limit = asyncio.timeout(seconds)
        try:
            async with limit:
                reply = await self.bound.model.respond(request, out.write if out else None)
        except TimeoutError:
            if not limit.expired():
                raise
            raise _TimedOut(f"no reply within {seconds:g} s", retryable=True) from None
        if out:
            out.flush()
        return reply

    def _stream_for(self, request: Request) -> MaskedStream | PartialStream | None:
        """Where one attempt's text goes as it is written."""
        if schema := self.bound.blueprint.definition.output_type:
            wrapped = request.output_schema not in (None, schema)
            return self.on_partial and PartialStream(schema, wrapped, self.mask, self.on_partial)
        if self.on_text and not request.output_schema:
            return MaskedStream(self.mask, ProseStream(self.on_text).write)
        return None

    def clean(self, reply: Reply) -> Reply:
        if not isinstance(reply, Reply):
            raise ModelError(f"respond() must return a Reply, not {type(reply).__name__}")
        if not (reply.calls or reply.text.strip()):
            raise ModelError(
                "the reply is empty", retryable=True, retry_after=0, usage=reply.usage, empty=True
            )
        try:
            text = canonical(reply.text, "the reply", self.mask)
            calls = tuple([self._clean_call(call) for call in reply.calls])
            opaque = reply.opaque and canonical(reply.opaque, "the reply", self.mask)
        except SerializationError as error:
            raise ModelError(str(error), retryable=True, retry_after=0, usage=reply.usage) from None
        return Reply(
            text=text, calls=calls, usage=reply.usage, truncated=reply.truncated, opaque=opaque
        )

    def _clean_call(self, call: ToolCall) -> ToolCall:
        what, mask = "a call's input", self.mask
        return ToolCall(
            name=canonical(call.name, what, mask),
            arguments=canonical(call.arguments, what, mask),
            id=canonical(call.id, what, mask),
        )


def _completed(reported: Usage, expected: Usage, written: int) -> Usage:
    """The usage of a reply that broke off after `written` characters, which are billed."""
    counts = {
        "input_tokens": reported.input_tokens or expected.input_tokens,
        "output_tokens": max(reported.output_tokens, written // CHARS_A_TOKEN + 1),
    }
    return reported.model_copy(update=counts)


def _since(began: float) -> int:
    return round((time.perf_counter() - began) * 1000)
