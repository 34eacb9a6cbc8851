"""A server's agents, and sending a message to one."""

from __future__ import annotations

import base64
from collections.abc import Generator
from contextlib import closing, suppress
from typing import Self, Unpack

from pydantic import BaseModel

from legate.application.agents.service import AgentRow, VersionRow
from legate.application.results import ExactId, OnEvent, Result, new_session_id
from legate.cli.backend import MessageOptions
from legate.cli.remote.connection import Connection, LiveText, Unreachable, given, route
from legate.cli.remote.sessions import RemoteSessions
from legate.domain.attachments import Attachment
from legate.domain.errors import ConflictError, LegateError, NotFoundError
from legate.domain.events import SessionErased
from legate.domain.session.events import (
    ANSWERED,
    ModelRequested,
    RunFinished,
    RunRefused,
    RunSuspended,
)
from legate.domain.values import Json, as_text
from legate.projections.records import Event, Page

Items = Generator[Event | str, None, None]


class _Accepted(BaseModel):
    run_id: str


def _encoded(attachment: Attachment) -> Json:
    data = base64.b64encode(attachment.data).decode()
    return {"data": data, "media_type": attachment.media_type, "name": attachment.name}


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
        """Do nothing, as the server holds the agent's model and tools."""

    def ask(
        self, text: str, *, on_event: OnEvent | None, **options: Unpack[MessageOptions]
    ) -> Result:
        return self._result(self._run(text, None, options), on_event)

    def transfer_to(
        self, agent: str, text: str, *, on_event: OnEvent | None, **options: Unpack[MessageOptions]
    ) -> Result:
        return self._result(self._run(text, agent, options), on_event)

    def stream(self, text: str, **options: Unpack[MessageOptions]) -> Items:
        return self._run(text, None, options)

    def _result(self, items: Items, on_event: OnEvent | None) -> Result:
        with closing(items):
            for event in (item for item in items if isinstance(item, Event)):
                if on_event:
                    on_event(event)
        return self._server.get(Result, route("sessions", event.session_id, "runs", event.run_id))

    def _run(self, text: str, transfer_to: str | None, options: MessageOptions) -> Items:
        """Queue a message and follow its run. Ctrl-C cancels the run; a lost connection won't."""
        session_id, after = new_session_id(options.get("session_id")), 0
        with suppress(NotFoundError):
            after = RemoteSessions(self._server).get(ExactId(session_id)).events
        body = {**options, "input": text, "session_id": session_id, "transfer_to": transfer_to}
        body["user_id"] = user if isinstance(user := options.get("user_id"), str) else None
        sent = given(body | {"attachments": None})
        if files := options.get("attachments"):  # They may be larger than any other value.
            sent["attachments"] = list(map(_encoded, files))
        path = route("agents", self.name, "runs")
        run_id = self._server.send(_Accepted, "POST", path, json=sent).run_id
        try:
            yield from self._follow(session_id, run_id, after)
        except (KeyboardInterrupt, GeneratorExit):
            with suppress(ConflictError):
                self._server.post(dict, route("sessions", session_id, "runs", run_id, "cancel"))
            raise
        except Unreachable as error:
            raise Unreachable(f"{error}; it has the message, in session {session_id}") from None

    def _follow(self, session_id: str, run_id: str, after: int) -> Items:
        """Yield a run's events and text. An answer whose live text was missed is yielded whole."""
        has_text = False
        for item in self._server.events(route("sessions", session_id, "stream"), after):
            if isinstance(item, Event) and item.type == SessionErased.topic:
                raise NotFoundError(f"session {session_id!r} has been erased")
            if item.run_id != run_id:
                continue
            if isinstance(item, LiveText):
                has_text = True
                yield item.text
                continue
            has_text &= item.type != ModelRequested.topic
            if item.type == RunRefused.topic:
                raise LegateError(item.data["error"])
            if item.type == RunFinished.topic and item.data["status"] in ANSWERED and not has_text:
                yield as_text(item.data["answer"])
            yield item
            if item.type in (RunFinished.topic, RunSuspended.topic):
                return
