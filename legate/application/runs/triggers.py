"""The reasons to advance a session. Each picks the next action, and supplies the agent for it."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass

from legate.application.binding.recorded import bind_recorded
from legate.application.context import AppContext
from legate.application.definitions.spec import AgentSpec
from legate.application.results import OnEvent
from legate.application.runs.leases import SessionLease
from legate.domain.errors import ConfigurationError
from legate.domain.session import commands, lifecycle
from legate.domain.session.aggregate import Session
from legate.domain.session.contents import Blueprint
from legate.domain.session.lifecycle import Action, Start
from legate.domain.session.requests import RunRequest
from legate.models.base import OnText
from legate.runtime.environment import BoundAgent, ScopedBudget

Binding = AbstractAsyncContextManager[BoundAgent]


@dataclass(kw_only=True)
class Trigger(ABC):
    on_event: OnEvent | None = None
    on_text: OnText | None = None
    wait: bool = True
    """Whether to wait for the session's live owner. If not, `advance` raises Busy."""

    @abstractmethod
    def next_action(self, session: Session, blocked: bool) -> Action | None: ...

    @abstractmethod
    def bind(self, lease: SessionLease, action: Action) -> Binding:
        """Activate the agent that starts or resumes the run."""

    def budgets(self, session: Session) -> Sequence[ScopedBudget]:
        """The budgets that the run spends from, besides its agents' own."""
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

    def next_action(self, session: Session, blocked: bool) -> Action | None:
        agent = self.spec.name if self.spec else None
        action = lifecycle.next_on_resume(session, blocked, self.run_id, agent)
        self.resumed = action is not None
        return action

    def bind(self, lease: SessionLease, action: Action) -> Binding:
        return bind_open_run(self.ctx, lease.session, self.spec, complete=bool(self.spec))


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
async def bind_open_run(
    ctx: AppContext, session: Session, spec: AgentSpec | None, *, complete: bool
) -> AsyncIterator[BoundAgent]:
    """Bind the open run's recorded agent. With `complete`, refuse if any part of it is missing."""
    recorded = session.content(Blueprint, session.require_open_run().blueprint)
    async with bind_recorded(ctx, recorded, session.imported, spec) as agent:
        missing = [reason for each in agent.members.values() for reason in each.missing.values()]
        if complete and missing:
            raise ConfigurationError(missing[0])
        yield agent
