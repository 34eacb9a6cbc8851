"""A server's agents, and talking to one."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from typing import Any, Self

from legate.application.agents import AgentRow, VersionRow
from legate.application.finding import ExactId
from legate.application.results import Result, new_session_id
from legate.cli.remote.connection import Connection, Unreachable, given, route
from legate.cli.remote.sessions import RemoteSessions
from legate.domain.errors import ConflictError, LegateError, NotFoundError
from legate.domain.events import (
    ModelRequested,
    RunFinished,
    RunRefused,
    RunSuspended,
    SessionErased,
)
from legate.domain.values import as_text
from legate.projections.records import Event, Page


class RemoteAgents:
    def __init__(self, server: Connection) -> None:
        self._server = server

    def list(self) -> Page[AgentRow]:
        return self._server.page(AgentRow, "/agents")

    def status(self, name: str) -> AgentRow:
        return self._server.get(AgentRow, route("agents", name))

    def history(self, name: str) -> Page[VersionRow]:
        return self._server.page(VersionRow, route("agents", name, "history"))

    def export(self, name: str, format: str) -> str:
        return self._server.text("GET", route("agents", name, "export"), params={"format": format})

    def start(self, name: str) -> AgentRow:
        return self._server.post(AgentRow, route("agents", name, "start"))

    def stop(self, name: str) -> AgentRow:
        return self._server.post(AgentRow, route("agents", name, "stop"))

    def get(self, name: str) -> RemoteAgent:
        return RemoteAgent(self._server, name)


class RemoteAgent:
    def __init__(self, server: Connection, name: str) -> None:
        self._server = server
        self.name = name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def stop(self) -> None:
        """It is the server that holds its model and tools."""

    def transfer_to(self, agent: str, text: str, **options: Any) -> Result:
        return self.ask(text, transfer_to=agent, **options)

    def ask(self, text: str, on_event: Callable[[Event], None] | None, **options: Any) -> Result:
        with closing(self.stream(text, **options)) as items:
            for event in (item for item in items if isinstance(item, Event)):
                if on_event:
                    on_event(event)
        return self._server.get(Result, route("sessions", event.session_id, "runs", event.run_id))

    def stream(
        self, text: str, session_id: str | None, **options: Any
    ) -> Generator[Event | str, None, None]:
        """As in this process, Ctrl-C cancels the run. A lost connection does not."""
        session_id, after = new_session_id(session_id), 0
        with suppress(NotFoundError):
            after = RemoteSessions(self._server).get(ExactId(session_id)).events
        asked = given(options) | {"input": text, "session_id": session_id}
        run_id = self._server.post(dict, route("agents", self.name, "runs"), **asked)["run_id"]
        try:
            yield from self._follow(session_id, run_id, after)
        except (KeyboardInterrupt, GeneratorExit):
            with suppress(ConflictError):
                self._server.post(dict, route("sessions", session_id, "runs", run_id, "cancel"))
            raise
        except Unreachable as error:
            raise Unreachable(f"{error}; it has the message, in session {session_id}") from None

    def _follow(self, session_id: str, run_id: str, after: int) -> Iterator[Event | str]:
        """A quick answer is over before its live text can be heard."""
        heard = False
        for name, data in self._server.events(route("sessions", session_id, "stream"), after):
            if data.get("type") == SessionErased.topic:
                raise NotFoundError(f"session {session_id!r} has been erased")
            if data["run_id"] != run_id:
                continue
            if name == "text":
                heard = True
                yield data["text"]
                continue
            event = Event.model_validate(data)
            heard &= event.type != ModelRequested.topic
            if event.type == RunRefused.topic:
                raise LegateError(event.data["error"])
            if event.type == RunFinished.topic and event.data["status"] == "success" and not heard:
                yield as_text(event.data["answer"])
            yield event
            if event.type in (RunFinished.topic, RunSuspended.topic):
                return
