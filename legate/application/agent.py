"""The Agent that users' programs define and talk to."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from legate.application.blocking import iterate_blocking, run_blocking
from legate.application.outputs import output_parser
from legate.application.recording import OnEvent
from legate.application.results import Question, Result
from legate.application.sources import Source, register
from legate.application.starting import Started
from legate.domain.definition import Definition
from legate.domain.errors import ConfigurationError
from legate.models.base import Model
from legate.projections.records import Event
from legate.runtime.planner import Planner
from legate.store.locks import Turns
from legate.tools.tool import Tool, spec_of, tool

if TYPE_CHECKING:
    from legate.application.app import Legate

_starting = Turns()


class Agent:
    """A model with an instruction and tools. Every step that it takes is recorded.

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
        max_result_chars: int = 20_000,
        max_retries: int = 2,
        model_timeout: float = 300,
        timeout: float | None = None,
        approval_timeout: float | None = None,
        safety: str | Mapping[str, Any] | None = None,
        budget: Mapping[str, float] | None = None,
        prices: Mapping[str, float] | None = None,
        planner: Planner | None = None,
        app: Legate | None = None,
    ) -> None:
        fields = {key: value for key, value in locals().items() if key in Definition.model_fields}
        where = f"agent {name!r}"
        if isinstance(tools, str | Tool):
            raise ConfigurationError(f"{where}: tools is a list, such as [{tools!r}]")
        if not isinstance(model, str | Model | None):
            raise ConfigurationError(f"{where}: a model has `name`, `native_tools` and `respond`")
        if not isinstance(planner, Planner | None):
            raise ConfigurationError(f"{where}: a planner has a method `plan`")
        given = [_as_tool(each) for each in tools]
        fields["tools"] = [each if isinstance(each, str) else spec_of(each).name for each in given]
        if isinstance(model, Model):
            fields["model"] = model.name
        parse_output = None
        if output_type in (None, str):
            fields["output_type"] = None
        else:
            fields["output_type"], parse_output = output_parser(output_type, where)
        self._source = Source(
            definition=Definition.parse(fields, where),
            file=_calling_file(),
            tools={each.name: each for each in given if isinstance(each, Tool)},
            model=model if isinstance(model, Model) else None,
            planner=planner,
            parse_output=parse_output,
            typed_output=parse_output is not None and not isinstance(output_type, dict),
            store=app._core.settings.database if app else None,
        )
        register(self._source)
        self._app = app
        self._started: Started | None = None

    def __repr__(self) -> str:
        return f"<Agent {self.name!r}>"

    @property
    def name(self) -> str:
        return self._source.definition.name

    @property
    def running(self) -> bool:
        """Whether this object has started and not stopped since."""
        return self._started is not None

    async def start_async(self) -> None:
        """Activate the model and tools, and save the definition if it has changed."""
        await self._start()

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
        from legate.application.app import default_app

        async with _starting.hold(self):
            if not self._started:
                app = self._app or default_app()
                self._started = await Started.start(self._source, app._runner)
            return self._started


def agent_of(
    definition: Definition, file: Path | None = None, saved_version: int | None = None
) -> Agent:
    """An agent from a file's definition, or from a saved one."""
    agent = Agent(**dict(definition))
    agent._source = replace(agent._source, file=file, saved_version=saved_version)
    return agent


def source_of(agent: Agent) -> Source:
    return agent._source


def in_app(agent: Agent, app: Legate) -> Agent:
    agent._app = agent._app or app
    return agent


def _as_tool(given: Tool | str | Callable[..., Any]) -> Tool | str:
    if isinstance(given, type) and issubclass(given, Tool):
        raise ConfigurationError(f"give the agent an instance of the tool: {given.__name__}()")
    return given if isinstance(given, Tool | str) else tool(given)


def _calling_file() -> Path | None:
    """The file whose code is making an agent. A notebook or a prompt has none."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") == __name__:
        frame = frame.f_back
    file = frame and frame.f_globals.get("__file__")
    return Path(file).absolute() if file and Path(file).is_file() else None
