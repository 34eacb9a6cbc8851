"""Queries on sessions. To read one, a unique prefix or `last` will do."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Iterator
from copy import deepcopy
from datetime import datetime
from itertools import islice
from typing import TypeVar, get_args

from legate.application.arguments import type_checked
from legate.application.context import AppContext
from legate.application.repositories.sessions import find_session, fold
from legate.application.repositories.shared_state import SharedState
from legate.application.runs.jobs import awaits_slot
from legate.application.sync import iterate_blocking, threaded
from legate.application.views.browser import Browser
from legate.application.views.request_context import RequestContext, context_of
from legate.domain.attachments import Attachment, attachments_in
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.events import SessionErased
from legate.domain.messages import Request
from legate.domain.session.aggregate import Session
from legate.domain.session.events import ModelRequested
from legate.domain.validation import unknown
from legate.domain.values import Frozen, Json, canonical
from legate.projections.records import (
    Event,
    MessageRow,
    Page,
    RunRow,
    SessionRow,
    SessionStatus,
    ToolCallRow,
    UsageRow,
    read_paging,
)
from legate.store.recorder import PAGE, StreamRef
from legate.store.rows import Recorded

R = TypeVar("R", bound=Frozen)

_POLL_S = 0.1


@type_checked
class SessionQueries:
    def __init__(self, ctx: AppContext, scopes: SharedState) -> None:
        self._ctx = ctx
        self._scopes = scopes

    def list(
        self,
        *,
        agent: str | None = None,
        app_name: str | None = None,
        user_id: str | None = None,
        status: SessionStatus | None = None,
        tool: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        q: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Page[SessionRow]:
        """Sessions, newest first, that were active between `since` and `until`.

        `q` keeps those with a message that has all its words, and adds `seq` and `snippet`.
        """
        if status not in (None, *get_args(SessionStatus)):
            raise ConfigurationError(unknown("status", status, get_args(SessionStatus)))
        queries = self._ctx.queries
        equal = {"agent": agent, "app_name": app_name, "user_id": user_id, "status": status}
        ids = None
        if status in ("running", "interrupted"):
            equal["status"] = "running"
            unfinished = map(self._with_liveness, queries.sessions({"status": "running"}))
            ids = [row.id for row in unfinished if row.status == status]
        page = queries.sessions(
            canonical(equal),
            ids=ids,
            tool=canonical(tool),
            since=since,
            until=until,
            q=canonical(q),
            limit=limit,
            cursor=cursor,
        )
        return Page(map(self._with_liveness, page), page.next_cursor)

    def get(self, session_id: str) -> SessionRow:
        name = self._find(session_id)
        if not (rows := self._ctx.queries.sessions({"stream_id": name.stream_id})):
            raise NotFoundError(
                f"session {name.name!r} is not in the read models; run `legate audit verify`, "
                "then `legate projections rebuild`"
            )
        return self._with_liveness(rows[0])

    def events(
        self, session_id: str, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[Event]:
        """The session's events, from the log itself. The cursor is the `seq` to read after."""
        name = self._find(session_id)
        after = read_paging(limit, cursor) or 0
        wanted = limit and limit + 1
        found = list(islice(self._ctx.log.read(name, after, min(wanted or PAGE, PAGE)), wanted))
        events = [self._ctx.event(name.name, recorded) for recorded in found[:limit]]
        return Page(events, str(events[-1].seq) if len(found) > len(events) else None)

    def messages(
        self, session_id: str, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[MessageRow]:
        return self._rows(MessageRow, session_id, limit, cursor)

    def runs(
        self, session_id: str, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[RunRow]:
        return self._rows(RunRow, session_id, limit, cursor)

    def tool_calls(
        self, session_id: str, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[ToolCallRow]:
        return self._rows(ToolCallRow, session_id, limit, cursor)

    def usage(
        self, session_id: str, *, limit: int | None = None, cursor: str | None = None
    ) -> Page[UsageRow]:
        return self._rows(UsageRow, session_id, limit, cursor)

    def attachments(self, session_id: str) -> Page[Attachment]:
        """The files of its messages and results, oldest first. `data` reads one's bytes."""
        return Page(dict.fromkeys(self._attachments(session_id)))

    def attachment(self, session_id: str, digest: str) -> Attachment:
        """The one of those that has this digest."""
        for each in self._attachments(session_id):
            if each.digest == digest:
                return each
        raise NotFoundError(f"the session has no attachment {digest[:64]!r}")

    def state(self, session_id: str, *, at: int | None = None) -> dict[str, Json]:
        """The state now, with the shared scopes; or the session's own just after the event `at`."""
        session = self._fold(session_id, at)[0]
        return deepcopy(dict(self._scopes.whole_state(session) if at is None else session.state))

    def request(self, session_id: str, seq: int) -> Request:
        """The exact request behind a `model.requested` event, rebuilt from the log."""
        session, event = self._requested(session_id, seq)
        return session.request(event)

    def context(self, session_id: str, seq: int) -> RequestContext:
        """The tier, source and size of each part of that request, and what was left out."""
        return context_of(*self._requested(session_id, seq))

    def full_id(self, reference: str, *, to_change: bool = False) -> str:
        """Expand a prefix or `last` to an id. With `to_change`, a prefix needs 8 characters."""
        return self._find(reference, to_change=to_change).name

    def browse(self, session_id: str, at: int | None = None) -> Browser:
        """A reader of the session's turns and steps, as they were just after the event `at`."""
        return Browser(self._ctx, self.get(session_id), at)

    list_async = threaded(list)
    get_async = threaded(get)
    events_async = threaded(events)
    messages_async = threaded(messages)
    runs_async = threaded(runs)
    tool_calls_async = threaded(tool_calls)
    usage_async = threaded(usage)
    attachments_async = threaded(attachments)
    attachment_async = threaded(attachment)
    state_async = threaded(state)
    request_async = threaded(request)
    context_async = threaded(context)
    full_id_async = threaded(full_id)
    browse_async = threaded(browse)

    async def follow_async(self, session_id: str, after: int = 0) -> AsyncGenerator[Event, None]:
        """The events after a `seq`, and then those that any process adds, until an erasure."""
        name = self._find(session_id)
        while True:
            for recorded in self._ctx.log.read(name, after):
                yield self._ctx.event(name.name, recorded)
                if isinstance(recorded.event, SessionErased):
                    return
                after = recorded.seq
            await asyncio.sleep(_POLL_S)

    def follow(self, session_id: str, after: int = 0) -> Iterator[Event]:
        """The blocking form of `follow_async`."""
        return iterate_blocking(self.follow_async(session_id, after))

    def _attachments(self, session_id: str) -> Iterator[Attachment]:
        for recorded in self._ctx.log.read(self._find(session_id)):
            yield from attachments_in(recorded.event)

    def _requested(self, session_id: str, seq: int) -> tuple[Session, ModelRequested]:
        session, (_, _, event, *_) = self._fold(session_id, seq)
        if not isinstance(event, ModelRequested):
            raise NotFoundError(f"event {seq} is {event.topic}, not model.requested")
        return session, event

    def _find(self, reference: str, *, to_change: bool = False) -> StreamRef:
        return find_session(self._ctx.log, reference, to_change=to_change)

    def _fold(self, session_id: str, until: int | None) -> tuple[Session, Recorded]:
        return fold(self._ctx.log.read(self._find(session_id)), until)

    def _rows(
        self, kind: type[R], session_id: str, limit: int | None, cursor: str | None
    ) -> Page[R]:
        return self._ctx.queries.of_session(kind, self._find(session_id).stream_id, limit, cursor)

    def _with_liveness(self, row: SessionRow) -> SessionRow:
        """Mark a running session as interrupted if no process holds its lock."""
        if row.status != "running" or self._ctx.log.locks.is_held(row.id):
            return row
        if row.parent and awaits_slot(self._ctx.log, row.id):
            return row
        # The run may have ended since the row was read.
        name = self._ctx.log.find("session", row.id)
        for now in self._ctx.queries.sessions({"stream_id": name.stream_id}) if name else ():
            if now.events != row.events:
                return row.model_copy(update=dict(now))
        return row.model_copy(update={"status": "interrupted"})
