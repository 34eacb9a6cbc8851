"""The Agent that users' programs define and talk to."""

from __future__ import annotations

import asyncio
import inspect
import weakref
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from legate.application.blocking import iterate_blocking, run_blocking
from legate.application.options import source_from
from legate.application.recording import OnEvent
from legate.application.results import Question, Result
from legate.application.sources import Source, register
from legate.application.starting import Started
from legate.application.teams import find_source, team_of
from legate.domain.definition import AgentType, Definition
from legate.models.base import Model
from legate.projections.records import Event
from legate.runtime.planner import Planner
from legate.store.locks import Turns
from legate.tools.tool import Tool

if TYPE_CHECKING:
    from legate.application.app import Legate

Callback = Callable[..., Any] | str | None

_starting = Turns()
_agents: weakref.WeakValueDictionary[Source, Agent] = weakref.WeakValueDictionary()


class Agent:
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
        planning_strategy: Literal["plan", "react"] = "plan",
        fallback_mode: Literal["error", "echo"] = "error",
        output_type: Any = None,
        max_iterations: int = 8,
        max_replans: int = 2,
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
        mcp_servers: Sequence[Mapping[str, Any]] | Mapping[str, Any] = (),
        skills: Iterable[str | Path] = (),
        knowledge: Sequence[str] = (),
        language_servers: Sequence[str] = (),
        webhook: Mapping[str, Any] | None = None,
        before_agent_callback: Callback = None,
        after_agent_callback: Callback = None,
        before_model_callback: Callback = None,
        after_model_callback: Callback = None,
        before_tool_callback: Callback = None,
        after_tool_callback: Callback = None,
        app: Legate | None = None,
    ) -> None:
        options = {key: value for key, value in locals().items() if key not in ("self", "app")}
        store = app._core.settings.database if app else None
        source = source_from(options, _calling_file(), store)
        register(source)
        self._bind(source, app)
        for child in source.definition.children.values():
            if child in source.related and (given := _agents.get(source.related[child])):
                self._adopt(given)

    def _bind(self, source: Source, app: Legate | None) -> None:
        self._source = source
        self._app = app
        self._started: Started | None = None
        self._parent: Agent | None = None
        self._children: dict[str, Agent] = {}
        _agents.setdefault(source, self)

    def __repr__(self) -> str:
        return f"<Agent {self.name!r}>"

    @property
    def name(self) -> str:
        return self._source.name

    @property
    def definition(self) -> Definition:
        """Its options, with tools, models and other agents by name."""
        return self._source.definition

    @property
    def running(self) -> bool:
        """Whether this object has started and not stopped since."""
        return self._started is not None

    @property
    def sub_agents(self) -> list[Agent]:
        """The agents directly beneath this one. A graph's are its nodes."""
        children = self._source.definition.children
        for key, name in children.items():
            if name not in self._children:
                app = self._application()
                team_of(app._core, self._source, delegates=False)  # Refuses a cycle.
                source = find_source(app._core, self._source, key, name)
                self._adopt(_agents.get(source) or agent_of(source, app))
        return [self._children[name] for name in children.values()]

    @property
    def parent_agent(self) -> Agent | None:
        """The agent that last took this one as a sub-agent."""
        return self._parent

    @property
    def root_agent(self) -> Agent:
        return self._parent.root_agent if self._parent else self

    def find_sub_agent(self, name: str) -> Agent | None:
        """Among the agents directly beneath this one."""
        return next((child for child in self.sub_agents if child.name == name), None)

    def find_agent(self, name: str) -> Agent | None:
        """This agent, or one at any depth beneath it."""
        if name == self.name:
            return self
        return next(filter(None, (child.find_agent(name) for child in self.sub_agents)), None)

    async def start_async(self) -> None:
        """Activate the model and tools, save the definition if it has changed, and connect."""
        started = await self._start()
        try:
            await started.cast()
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
        session_id: str | None = None,
        user_id: str | None = None,
        state: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
    ) -> Result:
        """Run one turn. An unknown `session_id` starts that session; a busy one is waited for.

        A run that fails gives a Result that says so. Only what prevents a run is raised.
        """
        question = Question.checked(text, session_id, user_id, state)
        return await (await self._start()).ask(question, on_event)

    async def transfer_to_async(
        self,
        agent: Agent | str,
        text: str,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        state: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
    ) -> Result:
        """Run one turn in which a sub-agent or delegate answers, under this agent's limits."""
        target = agent.name if isinstance(agent, Agent) else str(agent)
        question = Question.checked(text, session_id, user_id, state, target)
        return await (await self._start()).ask(question, on_event)

    async def stream_async(
        self,
        text: str,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> AsyncGenerator[Event | str, None]:
        """Run one turn, yielding events once committed and the model's text as it comes.

        The last item is `run.finished` or `run.suspended`. Closing it early cancels the run.
        """
        question = Question.checked(text, session_id, user_id, state)
        started = await self._start()
        items: asyncio.Queue[Event | str | None] = asyncio.Queue()
        run = asyncio.create_task(started.ask(question, items.put_nowait, items.put_nowait))
        run.add_done_callback(lambda _: items.put_nowait(None))
        try:
            while (item := await items.get()) is not None:
                yield item
            await run
        finally:
            run.cancel()
            await asyncio.wait([run])

    async def resume_async(self, session_id: str, *, on_event: OnEvent | None = None) -> Result:
        """Go on with a run that was interrupted or suspended, on its recorded definition.

        A run that has finished gives its result again.
        """
        return await (await self._start()).resume(session_id, on_event)

    def resume(self, session_id: str, *, on_event: OnEvent | None = None) -> Result:
        """The blocking form of `resume_async`."""
        return run_blocking(self.resume_async(session_id, on_event=on_event))

    def start(self) -> None:
        """The blocking form of `start_async`."""
        run_blocking(self.start_async())

    def stop(self) -> None:
        """The blocking form of `stop_async`."""
        run_blocking(self.stop_async())

    def ask(
        self,
        text: str,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        state: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
    ) -> Result:
        """The blocking form of `ask_async`."""
        return run_blocking(
            self.ask_async(
                text, session_id=session_id, user_id=user_id, state=state, on_event=on_event
            )
        )

    def transfer_to(
        self,
        agent: Agent | str,
        text: str,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        state: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
    ) -> Result:
        """The blocking form of `transfer_to_async`."""
        return run_blocking(
            self.transfer_to_async(
                agent, text, session_id=session_id, user_id=user_id, state=state, on_event=on_event
            )
        )

    def stream(
        self,
        text: str,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> Iterator[Event | str]:
        """The blocking form of `stream_async`."""
        return iterate_blocking(
            self.stream_async(text, session_id=session_id, user_id=user_id, state=state)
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

    async def _start(self) -> Started:
        if self._started:
            return self._started
        async with _starting.hold(self):
            if not self._started:
                self._started = await Started.start(self._source, self._application()._runner)
            return self._started

    def _application(self) -> Legate:
        from legate.application.app import default_app

        return self._app or default_app()

    def _adopt(self, child: Agent) -> None:
        self._children[child.name], child._parent = child, self


def agent_of(source: Source, app: Legate | None = None) -> Agent:
    """A new object, which starts and stops by itself."""
    agent = Agent.__new__(Agent)
    agent._bind(source, app)
    return agent


def source_of(agent: Agent) -> Source:
    return agent._source


def in_app(agent: Agent, app: Legate) -> Agent:
    agent._app = agent._app or app
    return agent


def _calling_file() -> Path | None:
    """The file whose code is making an agent. A notebook or a prompt has none."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") == __name__:
        frame = frame.f_back
    file = frame and frame.f_globals.get("__file__")
    return Path(file).absolute() if file and Path(file).is_file() else None
