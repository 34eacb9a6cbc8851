"""The reasons to advance a session. Each picks the next action, and supplies the agent for it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from legate.application.binding.recorded import bind_recorded
from legate.application.context import AppContext
from legate.application.definitions.spec import AgentSpec
from legate.application.repositories.sessions import open_session
from legate.application.results import OnEvent
from legate.application.runs.leases import SessionLease
from legate.application.runs.suspension import due_follow_up
from legate.domain.errors import ConfigurationError, ConflictError, ToolError
from legate.domain.events import DomainEvent
from legate.domain.session import commands, lifecycle
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint
from legate.domain.session.lifecycle import Action, Start
from legate.domain.session.requests import RunRequest
from legate.models.base import OnText
from legate.runtime.effects.factories import Dependencies
from legate.runtime.environment import BoundAgent, ScopedBudget
from legate.runtime.partials import OnPartial

Binding = AbstractAsyncContextManager[BoundAgent]


@dataclass(kw_only=True)
class Trigger(ABC):
    on_event: OnEvent | None = None
    on_text: OnText | None = None
    on_partial: OnPartial | None = None
    wait: bool = True
    """Whether to wait for the session's live owner. If not, `advance` raises Busy."""
    borrows: Dependencies | None = None
    """What a live caller has open, which outlasts this run."""

    @abstractmethod
    def next_action(self, session: Session, blocked: bool) -> Action | None: ...

    @abstractmethod
    def bind(self, lease: SessionLease, action: Action) -> Binding:
        """Activate the agent that starts or resumes the run."""

    def budgets(self, session: Session) -> Sequence[ScopedBudget]:
        """The budgets of a live caller that the run spends from."""
        return ()


@dataclass
class Ask(Trigger):
    """A message from a caller who waits for the answer."""

    request: RunRequest
    agent: BoundAgent
    app_name: str

    def next_action(self, session: Session, blocked: bool) -> Action:
        commands.check_accepts(session, self.request, self.agent.blueprint, self.app_name)
        commands.check_not_held(session)
        return Start(self.request)

    def bind(self, lease: SessionLease, action: Action) -> Binding:
        return nullcontext(self.agent)


@dataclass
class Continue(Trigger):
    """A resume, or a decision in the run `run_id`. `spec` is the caller's own agent."""

    ctx: AppContext
    spec: AgentSpec | None
    run_id: str | None
    resumed: bool = False
    has_more: bool = False
    """True if a deferred call is due, once this run has gone as far as it can."""

    def next_action(self, session: Session, blocked: bool) -> Action | None:
        agent, due = self.spec.name if self.spec else None, due_follow_up(self.ctx.log, session)
        action = lifecycle.next_on_resume(session, blocked, self.run_id, agent, due)
        self.resumed, self.has_more = action is not None, due is not None
        return action

    @asynccontextmanager
    async def bind(self, lease: SessionLease, action: Action) -> AsyncIterator[BoundAgent]:
        async with AsyncExitStack() as stack:
            binding = bind_to_go_on(self.ctx, lease.session, action, self.spec, bool(self.spec))
            try:
                agent = await stack.enter_async_context(binding)
            except (ConfigurationError, ConflictError, ToolError) as error:
                await self._stall(lease, action, self.ctx.masker()(str(error)))
                raise
            yield agent

    async def _stall(self, lease: SessionLease, action: Action, why: str) -> None:
        """Keep a decision in the inbox, as it cannot be carried out here."""
        if not (isinstance(action, Start) and (follows := action.request.follows)):
            await self.ctx.execute(lease.stream, partial(_stall_run, why=why))
            return
        await self.ctx.execute(
            lease.stream, partial(commands.stall_deferred, id=follows.id, why=why)
        )
        if lease.session.deferred[follows.id].is_task:
            await self._stall_task(follows.id, why)

    async def _stall_task(self, session_id: str, why: str) -> None:
        stream = open_session(self.ctx.log, session_id)
        await self.ctx.execute(stream, partial(_stall_run, why=why))
        for below in stream.aggregate.open_run.awaited if stream.aggregate.open_run else ():
            await self._stall_task(below, why)


def _stall_run(session: Session, why: str) -> list[DomainEvent]:
    run = session.open_run
    is_news = run and run.suspended and run.suspended.needs != why and run.has_decisions
    return commands.suspend(session, needs=why) if is_news else []


@dataclass
class SingleRun(Trigger):
    """A delegated task, a job or a plan's step. `on_open` sees the session before it moves."""

    request: RunRequest | None
    agent: BoundAgent
    inherited_budgets: Sequence[ScopedBudget] = ()
    on_open: Callable[[Session], object] = lambda session: None

    def next_action(self, session: Session, blocked: bool) -> Action | None:
        self.on_open(session)
        return lifecycle.next_in_single_run(session, blocked, self.request)

    def bind(self, lease: SessionLease, action: Action) -> Binding:
        return nullcontext(self.agent)

    def budgets(self, session: Session) -> Sequence[ScopedBudget]:
        return self.inherited_budgets


@asynccontextmanager
async def bind_to_go_on(
    ctx: AppContext, session: Session, action: Action, spec: AgentSpec | None, complete: bool
) -> AsyncIterator[BoundAgent]:
    """Bind the recorded agent of the open run, or of the deferred call that a run follows up.

    With `complete`, refuse if any part of it is missing. A follow-up needs all but other tools.
    """
    follows = action.request.follows if isinstance(action, Start) else None
    source = session.deferred[follows.id] if follows else session.require_open_run()
    recorded = session.content(Blueprint, source.blueprint)
    async with bind_recorded(ctx, recorded, source.started, session.imported, spec) as agent:
        missing = {
            part: why for each in agent.members.values() for part, why in each.missing.items()
        }
        if follows:
            own = f"tool {follows.call.name}" if session.deferred[follows.id].is_approved else ""
            missing = {
                p: why for p, why in missing.items() if p == own or not p.startswith("tool ")
            }
        if missing and (complete or follows):
            raise ConfigurationError(next(iter(missing.values())))
        yield agent
