"""The Agent that users' programs define and talk to."""

from __future__ import annotations

import asyncio
import inspect
import weakref
from collections.abc import (
    AsyncGenerator,
    Callable,
    Generator,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import AbstractContextManager
from pathlib import Path
from types import FrameType
from typing import Any, Generic, Literal, NoReturn, Self, overload

from legate.application import logs
from legate.application.agents.options import override_from, spec_from
from legate.application.agents.types import (
    AfterAgent,
    AfterModel,
    AfterTool,
    BeforeAgent,
    BeforeModel,
    BeforeTool,
    Deps,
    DepsFactory,
    Output,
    OutputType,
)
from legate.application.binding.active_agent import ActiveAgent
from legate.application.binding.overrides import overriding
from legate.application.binding.team import find_member, team_of
from legate.application.bootstrap import Application, default_application
from legate.application.definitions.registry import note_user, register
from legate.application.definitions.spec import AgentSpec, DefinedAgent
from legate.application.repositories.sessions import find_session
from legate.application.results import OnEvent, Result, UserId, new_request
from legate.application.runs.triggers import Ask
from legate.application.sync import blocking, iterate_blocking
from legate.domain.agent.definition import AgentType, Definition
from legate.domain.attachments import Attachment
from legate.domain.errors import ConfigurationError
from legate.domain.session.requests import RunRequest
from legate.models.base import Model, OnText
from legate.projections.records import Event
from legate.runtime.partials import OnPartial, Partial
from legate.runtime.replay.today import refuse_in_replay
from legate.runtime.strategies.planner import Planner
from legate.store.locks import KeyedLock
from legate.tools.tool import Tool

_OPTIONS = frozenset({*Definition.model_fields, "planner", "app"})
_starting = KeyedLock()
_agents: weakref.WeakValueDictionary[AgentSpec, Agent] = weakref.WeakValueDictionary()


class _SubAgents(list["Agent"]):
    """A list that refuses a change, which no run would see."""

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise AttributeError("an agent's sub_agents are fixed when it is made; make another Agent")

    append = extend = insert = remove = pop = clear = __setitem__ = __delitem__ = _refuse


class Agent(DefinedAgent, Generic[Output, Deps]):
    """A model with an instruction and tools, or a workflow of agents. Every step is recorded.

    Nothing is opened or saved until it starts, which the first `ask` does. The options are
    described in `docs/agents.md`.
    """

    def __init__(
        self,
        name: str,
        *,
        description: str = "",
        instruction: str = "",
        tools: Iterable[Tool | str | Callable[..., Any]] = (),
        model: str | Model | None = None,
        temperature: float | None = None,
        model_settings: Mapping[str, Any] | None = None,
        fallback_models: Iterable[str | Model] = (),
        planning_strategy: Literal["plan", "react"] | None = None,
        fallback_mode: Literal["error", "echo"] | None = None,
        output_type: OutputType[Output] = None,
        max_iterations: int | None = None,
        max_replans: int | None = None,
        max_history_messages: int | None = None,
        context_window: int | None = None,
        context_budget: int | None = None,
        max_result_chars: int = 20_000,
        max_retries: int = 2,
        model_timeout: float = 300,
        timeout: float | None = None,
        approval_timeout: float | None = None,
        safety: str | Mapping[str, Any] | None = None,
        budget: Mapping[str, float] | None = None,
        prices: Mapping[str, float] | None = None,
        planner: Planner | None = None,
        output_key: str | None = None,
        type: AgentType | None = None,
        sub_agents: Iterable[Agent | str] = (),
        can_delegate_to: Iterable[Agent | str] = (),
        max_delegation_depth: int = 5,
        child_timeout: float | None = None,
        loop_condition: str | None = None,
        answer: str | None = None,
        entry_node: str | None = None,
        nodes: Mapping[str, Agent | str | Mapping[str, Any]] | None = None,
        edges: Iterable[Mapping[str, str]] = (),
        arguments: Mapping[str, Any] | None = None,
        url: str | None = None,
        mcp_servers: Sequence[Mapping[str, Any]] | Mapping[str, Any] | str = (),
        skills: Iterable[str | Path] = (),
        knowledge: Sequence[str] = (),
        language_servers: Sequence[str] = (),
        webhook: Mapping[str, Any] | None = None,
        deps: DepsFactory[Deps] | str | None = None,
        before_agent_callback: BeforeAgent[Deps] | str | None = None,
        after_agent_callback: AfterAgent[Deps] | str | None = None,
        before_model_callback: BeforeModel[Deps] | str | None = None,
        after_model_callback: AfterModel[Deps] | str | None = None,
        before_tool_callback: BeforeTool[Deps] | str | None = None,
        after_tool_callback: AfterTool[Deps] | str | None = None,
        app: Application | None = None,
    ) -> None:
        options = {key: value for key, value in locals().items() if key not in ("self", "app")}
        _refuse_ignored(self, options | {"app": app})
        store = app._ctx.settings.database if app else None
        caller = _caller()
        spec = register(spec_from(options, _file_of(caller), store), caller)
        self._bind(spec, app)
        for child in spec.definition.children.values():
            if child in spec.related and (given := _agents.get(spec.related[child])):
                self._adopt(given)

    def _bind(self, spec: AgentSpec, app: Application | None) -> None:
        self._spec = spec
        self._app = app
        self._started: ActiveAgent | None = None
        self._parent: weakref.ref[Agent] | None = None
        self._children: dict[str, Agent] = {}
        _agents.setdefault(spec, self)

    def __setattr__(self, name: str, value: object) -> None:
        """Refuse an assignment that no run would see. A subclass may have attributes of its own."""
        if name in _OPTIONS and hasattr(self, "_spec"):
            raise AttributeError(
                f"cannot set {name!r}: an agent's options are fixed when it is made; "
                f"make another with Agent({self.name!r}, ..., {name}=...)"
            )
        if type(self) is Agent and not (name.startswith("_") or hasattr(Agent, name)):
            raise AttributeError(
                f"cannot set {name!r}: give options to Agent(...), "
                "and keep attributes of your own in a subclass"
            )
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<Agent {self.name!r}>"

    @property
    def name(self) -> str:
        return self._spec.name

    @property
    def definition(self) -> Definition:
        """Its options, with tools, models and other agents by name."""
        return self._spec.definition

    @property
    def running(self) -> bool:
        """Whether this object has started and not stopped since."""
        return self._started is not None

    @property
    def sub_agents(self) -> list[Agent]:
        """The agents directly beneath this one. A graph's are its nodes."""
        children = self._spec.definition.children
        for key, name in children.items():
            if name not in self._children:
                app = self._application()
                team_of(app._ctx, self._spec, delegates=False)  # Refuses a cycle.
                spec = find_member(app._ctx, self._spec, key, name)
                self._adopt(_agents.get(spec) or agent_of(spec, app))
        return _SubAgents(self._children[name] for name in children.values())

    @property
    def parent_agent(self) -> Agent | None:
        """The agent that last took this one as a sub-agent, while the program holds it."""
        return self._parent() if self._parent else None

    @property
    def root_agent(self) -> Agent:
        parent = self.parent_agent
        return parent.root_agent if parent else self

    def find_sub_agent(self, name: str) -> Agent | None:
        """Among the agents directly beneath this one."""
        return next((child for child in self.sub_agents if child.name == name), None)

    def find_agent(self, name: str) -> Agent | None:
        """This agent, or one at any depth beneath it."""
        if name == self.name:
            return self
        return next(filter(None, (child.find_agent(name) for child in self.sub_agents)), None)

    def override(
        self,
        *,
        model: str | Model | None = None,
        tools: Iterable[Tool | str | Callable[..., Any]] | None = None,
        deps: DepsFactory[Deps] | Deps | None = None,
    ) -> AbstractContextManager[None]:
        """Use another model, other tools or other dependencies within a `with`, for a test.

        It holds for each run of this agent that the process starts or goes on with, on any thread.
        `deps` is a factory or, if it cannot be called, the value itself. No version is saved of it.
        """
        return overriding(override_from(self._spec, model, tools, deps))

    async def start_async(self) -> None:
        """Activate the model and tools, save the definition if it has changed, and connect."""
        started = await self._start()
        try:
            await started.connect()
        except BaseException:
            await self.stop_async()
            raise

    async def stop_async(self) -> None:
        """Deactivate the model and tools. The next `ask` starts the agent again."""
        async with _starting.hold(self):
            started, self._started = self._started, None
            if started:
                await started.stop()

    async def ask_async(
        self,
        text: str,
        *,
        attachments: Sequence[Attachment] | None = None,
        session_id: str | None = None,
        user_id: UserId = ...,
        state: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
    ) -> Result[Output]:
        """Run one turn. An unknown `session_id` starts that session; a busy one is waited for.

        With `attachments`, the text may be empty.
        `user_id=None` is a guest, who cannot continue a user's session.
        A run that fails gives a Result that says so. Only what prevents a run is raised.
        """
        request = new_request(text, session_id, user_id, state, attachments=attachments)
        return await self._ask(request, on_event)

    async def transfer_to_async(
        self,
        agent: Agent | str,
        text: str,
        *,
        attachments: Sequence[Attachment] | None = None,
        session_id: str | None = None,
        user_id: UserId = ...,
        state: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
    ) -> Result[Any]:
        """Run one turn in which a sub-agent or delegate answers, under this agent's limits."""
        target = agent.name if isinstance(agent, Agent) else str(agent)
        request = new_request(text, session_id, user_id, state, target, attachments)
        return await self._ask(request, on_event)

    @overload
    def stream_async(
        self,
        text: str,
        *,
        attachments: Sequence[Attachment] | None = None,
        session_id: str | None = None,
        user_id: UserId = ...,
        state: Mapping[str, Any] | None = None,
        partial: Literal[False] = False,
    ) -> AsyncGenerator[Event | str, None]: ...

    @overload
    def stream_async(
        self,
        text: str,
        *,
        attachments: Sequence[Attachment] | None = None,
        session_id: str | None = None,
        user_id: UserId = ...,
        state: Mapping[str, Any] | None = None,
        partial: bool,
    ) -> AsyncGenerator[Event | str | Partial, None]: ...

    async def stream_async(
        self,
        text: str,
        *,
        attachments: Sequence[Attachment] | None = None,
        session_id: str | None = None,
        user_id: UserId = ...,
        state: Mapping[str, Any] | None = None,
        partial: bool = False,
    ) -> AsyncGenerator[Event | str | Partial, None]:
        """Run one turn, yielding events once committed and the model's text as it comes.

        With `partial`, an agent with an `output_type` also yields its answer so far.
        The last item is `run.finished` or `run.suspended`. Closing it early cancels the run.
        """
        request = new_request(text, session_id, user_id, state, attachments=attachments)
        items: asyncio.Queue[Event | str | Partial | None] = asyncio.Queue()
        on_partial = items.put_nowait if partial and self.definition.output_type else None
        run = asyncio.create_task(
            self._ask(request, items.put_nowait, items.put_nowait, on_partial)
        )
        run.add_done_callback(lambda _: items.put_nowait(None))
        try:
            while (item := await items.get()) is not None:
                yield item
            await run
        finally:
            run.cancel()
            await asyncio.wait([run])

    async def resume_async(
        self, session_id: str, *, on_event: OnEvent | None = None
    ) -> Result[Output]:
        """Go on with a run that was interrupted or suspended, on its recorded definition.

        A run that has finished gives its result again.
        """
        name = find_session((await self._start()).ctx.log, session_id, to_change=True).name
        return await self._runner.resume(name, on_event, self._spec)

    start = blocking(start_async)
    stop = blocking(stop_async)
    ask = blocking(ask_async)
    transfer_to = blocking(transfer_to_async)
    resume = blocking(resume_async)

    @overload
    def stream(
        self,
        text: str,
        *,
        attachments: Sequence[Attachment] | None = None,
        session_id: str | None = None,
        user_id: UserId = ...,
        state: Mapping[str, Any] | None = None,
        partial: Literal[False] = False,
    ) -> Generator[Event | str, None, None]: ...

    @overload
    def stream(
        self,
        text: str,
        *,
        attachments: Sequence[Attachment] | None = None,
        session_id: str | None = None,
        user_id: UserId = ...,
        state: Mapping[str, Any] | None = None,
        partial: bool,
    ) -> Generator[Event | str | Partial, None, None]: ...

    def stream(
        self,
        text: str,
        *,
        attachments: Sequence[Attachment] | None = None,
        session_id: str | None = None,
        user_id: UserId = ...,
        state: Mapping[str, Any] | None = None,
        partial: bool = False,
    ) -> Generator[Event | str | Partial, None, None]:
        """The blocking form of `stream_async`."""
        return iterate_blocking(
            self.stream_async(
                text,
                attachments=attachments,
                session_id=session_id,
                user_id=user_id,
                state=state,
                partial=partial,
            )
        )

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        await self.start_async()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.stop_async()

    async def _ask(
        self,
        request: RunRequest,
        on_event: OnEvent | None,
        on_text: OnText | None = None,
        on_partial: OnPartial | None = None,
    ) -> Result:
        started = await self._start()
        if request.user_id and not request.account:  # An API token asked, and not the program.
            note_user(started.ctx.settings.database, self._spec, request.user_id)
        started.check(request)
        with logs.about(request.session_id, request.run_id):
            team, app_name = await started.bind(request), started.ctx.settings.app_name
            trigger = Ask(
                request, team, app_name, on_event=on_event, on_text=on_text, on_partial=on_partial
            )
            return await self._runner.advance(request.session_id, trigger)

    async def _start(self) -> ActiveAgent:
        refuse_in_replay("another agent")
        if self._started and not self._started.has_other_overrides:
            return self._started
        async with _starting.hold(self):
            if (outdated := self._started) and outdated.has_other_overrides:
                self._started = None
                await outdated.stop()
            if not self._started:
                self._runner = self._application()._runner
                self._started = await ActiveAgent.start(self._spec, self._runner.ctx)
            return self._started

    def _application(self) -> Application:
        return self._app or default_application()

    def _adopt(self, child: Agent) -> None:
        self._children[child.name], child._parent = child, weakref.ref(self)


def agent_of(spec: AgentSpec, app: Application | None = None) -> Agent:
    """Make a new `Agent` for a spec. It starts and stops apart from any other."""
    agent = Agent.__new__(Agent)
    agent._bind(spec, app)
    return agent


def in_app(spec: AgentSpec, app: Application) -> Agent:
    """The object that a project's file made, or a new one. It uses `app` unless it has its own."""
    agent = _agents.get(spec) or agent_of(spec)
    agent._app = agent._app or app
    return agent


def _refuse_ignored(agent: Agent, options: Mapping[str, Any]) -> None:
    """Raise if a subclass has an attribute that looks like an option, and was not given as one."""
    own = {name for kind in type(agent).__mro__ if kind is not Agent for name in vars(kind)}
    for name in sorted(own.union(vars(agent)).intersection(options) - vars(Agent).keys()):
        value = getattr(agent, name, None)
        is_own_method = inspect.ismethod(value) and not name.endswith("_callback")
        if not (is_own_method or value is options[name] or value == options[name]):
            raise ConfigurationError(
                f"{type(agent).__name__}.{name} would be ignored; "
                f"pass it on, as in super().__init__(..., {name}=self.{name})"
            )


def _caller() -> FrameType | None:
    """The code that is making an agent."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (__name__, "typing"):  # Agent[A, B](…)
        frame = frame.f_back
    return frame


def _file_of(frame: FrameType | None) -> Path | None:
    """A notebook or a prompt has no file."""
    file = frame and frame.f_globals.get("__file__")
    return Path(file).absolute() if file and Path(file).is_file() else None


async def run_request(agent: Agent, request: RunRequest) -> Result:
    """Like `ask_async`, for a request that says more than its parameters can."""
    return await agent._ask(request, None)
