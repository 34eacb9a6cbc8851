"""A server's sessions and pending requests."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TypeVar, Unpack

from legate.application.results import AmbiguousId, ExactId, Result
from legate.application.sessions.erasure import Erasure
from legate.application.sessions.replay import Replay
from legate.application.views.diff import Comparison
from legate.application.views.request_context import RequestContext
from legate.cli.backend import ForkOptions, Outcome, PendingFilters, SessionFilters
from legate.cli.remote.connection import Connection, given, route
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.events import SessionErased
from legate.domain.ids import check_names_whole
from legate.domain.messages import Request
from legate.domain.values import Json, canonical
from legate.projections import records
from legate.projections.records import Event, Page, Pending, SessionRow

T = TypeVar("T")

_PENDING_ID_CHARS = 16


class RemoteSessions:
    def __init__(self, server: Connection) -> None:
        self._server = server

    def list(self, **filters: Unpack[SessionFilters]) -> Page[SessionRow]:
        kind = SessionRow if filters.get("q") is None else records.SearchRow
        return self._server.page(kind, "/sessions", **filters)

    def get(self, session_id: str) -> SessionRow:
        path = route("sessions", session_id)
        if not isinstance(session_id, ExactId):
            return self._server.get(SessionRow, path)
        with suppress(NotFoundError):
            if (row := self._server.get(SessionRow, path)).id == session_id:
                return row
        raise NotFoundError(f"unknown session {session_id!r}")

    def full_id(self, reference: str, *, to_change: bool = False) -> str:
        return self._to_change(reference) if to_change else self.get(reference).id

    def events(self, session_id: str, limit: int | None = None) -> Page[Event]:
        return self._rows(Event, session_id, "events", limit)

    def messages(self, session_id: str) -> Page[records.MessageRow]:
        return self._rows(records.MessageRow, session_id, "messages")

    def runs(self, session_id: str) -> Page[records.RunRow]:
        return self._rows(records.RunRow, session_id, "runs")

    def tool_calls(self, session_id: str) -> Page[records.ToolCallRow]:
        return self._rows(records.ToolCallRow, session_id, "tool-calls")

    def usage(self, session_id: str) -> Page[records.UsageRow]:
        return self._rows(records.UsageRow, session_id, "usage")

    def follow(self, session_id: str) -> Iterator[Event]:
        path = route("sessions", self.full_id(session_id), "stream")
        for item in self._server.events(path, 0):
            if isinstance(item, Event):
                yield item
                if item.type == SessionErased.topic:
                    return

    def state(self, session_id: str, at: int | None) -> dict[str, Json]:
        return self._server.get(dict, route("sessions", session_id, "state"), at=at)

    def set_state(
        self, session_id: str, values: Mapping[str, Json], *, unset: Sequence[str]
    ) -> dict[str, Json]:
        place, state = ("sessions", self._to_change(session_id), "state"), {}
        for key in unset:
            state = self._server.send(dict, "DELETE", route(*place, key))
        if values:
            state = self._server.send(
                dict, "PATCH", route(*place), json=canonical(values, "the state")
            )
        return state

    def request(self, session_id: str, seq: int) -> Request:
        return self._server.get(Request, route("sessions", session_id, "requests", seq))

    def context(self, session_id: str, seq: int) -> RequestContext:
        path = route("sessions", session_id, "requests", seq, "context")
        return self._server.get(RequestContext, path)

    def diff(self, a: str, b: str) -> Comparison:
        return self._server.get(Comparison, route("sessions", a, "diff", b))

    def export(self, session_id: str, format: str) -> str:
        path = route("sessions", session_id, "export")
        return self._server.text("GET", path, params={"format": format})

    def replay(
        self, *sessions: str | Path, current: bool, rules: bool, on_progress: object
    ) -> Replay:
        if rules:  # Whoever may replay on a server may not run its code.
            raise ConfigurationError("--rules works only locally; leave out --server")
        found = [
            self._server.send(
                Replay,
                "POST",
                "/exports/replay",
                content=file.read_bytes(),
                params={"current": current},
            )
            for file in sessions
            if isinstance(file, Path)
        ]
        ids = [each for each in sessions if isinstance(each, str)]
        if ids or not sessions:
            asked = {"session_ids": ids or None, "current": current}
            found.append(self._server.post(Replay, "/sessions/replay", **asked))
        return Replay.of(
            sessions=sum(each.sessions for each in found),
            divergences=[divergence for each in found for divergence in each.divergences],
        )

    def resume(self, session_id: str, on_event: object) -> Result:
        return self._server.post(Result, route("sessions", self._to_change(session_id), "resume"))

    def cancel(self, session_id: str) -> Result:
        return self._server.post(Result, route("sessions", self._to_change(session_id), "cancel"))

    def assign(self, session_id: str, user_id: str) -> records.SessionRow:
        path = route("sessions", self._to_change(session_id), "assign")
        return self._server.post(records.SessionRow, path, user_id=user_id)

    def fork(
        self, session_id: str, at: int, on_event: object, **options: Unpack[ForkOptions]
    ) -> Result:
        path = route("sessions", self.full_id(session_id), "fork")
        return self._server.post(Result, path, at=at, **options)

    def delete(
        self,
        session_id: str | None,
        user_id: str | None,
        older_than: timedelta | None,
        dry_run: bool = False,
    ) -> Erasure:
        if session_id is not None:
            path = route("sessions", self._to_change(session_id))
            return self._server.send(Erasure, "DELETE", path, params={"dry_run": dry_run})
        seconds = None if older_than is None else int(older_than.total_seconds())
        chosen = given({"user_id": user_id, "older_than_seconds": seconds})
        return self._server.post(Erasure, "/sessions/erase", **chosen, dry_run=dry_run)

    def _to_change(self, reference: str) -> str:
        """Expand a reference to a session, as the server's commands take only whole ids."""
        try:
            check_names_whole(reference, name := self.get(reference).id)
        except AmbiguousId as error:
            # `ticket` is a new name beside `ticket-1` and `ticket-2`, as it would be locally.
            raise error if re.match("[0-9a-f]{8}", reference) else NotFoundError(error) from None
        return name

    def _rows(self, kind: type[T], session_id: str, part: str, limit: int | None = None) -> Page[T]:
        """List a session's rows by its whole id, since `last` could move between pages."""
        return self._server.page(kind, route("sessions", self.full_id(session_id), part), limit)


class RemotePending:
    def __init__(self, server: Connection) -> None:
        self._server = server

    def list(self, **filters: Unpack[PendingFilters]) -> Page[Pending]:
        return self._server.page(Pending, "/pending", **filters)

    def approve(
        self,
        id: str,
        *,
        arguments: Mapping[str, Json] | None = None,
        revision: int | None = None,
        reason: str = "",
        on_event: object,
    ) -> Result:
        edit = given({"arguments": arguments, "revision": revision})
        return self._decide(id, "approve", reason=reason, **edit)

    def deny(self, id: str, *, reason: str = "", on_event: object) -> Result:
        return self._decide(id, "deny", reason=reason)

    def retry(self, id: str, *, reason: str = "", on_event: object) -> Result:
        return self._decide(id, "retry", reason=reason)

    def resolve(
        self, id: str, *, reason: str = "", on_event: object, **outcome: Unpack[Outcome]
    ) -> Result:
        return self._decide(id, "resolve", reason=reason, **outcome)

    def _decide(self, id: str, decision: str, **fields: object) -> Result:
        if len(id) != _PENDING_ID_CHARS:
            found = [request.id for request in self.list() if id and request.id.startswith(id)]
            if len(found) != 1:
                fault = "more than one request starts with" if found else "no open request is"
                raise NotFoundError(f"{fault} {id!r}; `legate pending list` shows them")
            id = found[0]
        return self._server.post(Result, route("pending", id, decision), **fields)
