"""Write a run's events to its session's stream, and report them to the caller."""

import asyncio
import inspect
import logging
from collections.abc import Sequence

from legate.application.context import AppContext
from legate.application.repositories.shared_state import SharedState
from legate.application.results import OnEvent
from legate.application.runs.pool import current_pool
from legate.application.runs.redaction import redacted
from legate.domain.errors import ConflictError, StoreError
from legate.domain.events import DomainEvent
from legate.domain.session.aggregate import Session
from legate.domain.session.events import (
    CancelRequested,
    ModelRequested,
    PendingDecided,
    PendingEndorsed,
    RunFinished,
    RunQueued,
    RunReleased,
    SessionAssigned,
    StateChanged,
    ToolCancelled,
    changes_in,
)
from legate.domain.values import as_text, canonical, to_json
from legate.models.base import OnText
from legate.runtime.partials import OnPartial, Partial
from legate.store.recorder import Conflict
from legate.store.rows import Recorded
from legate.store.stream import Stream
from legate.tools.user_code import USER_FAULTS

FROM_OTHERS = (
    *(CancelRequested, PendingDecided, PendingEndorsed, RunQueued, RunReleased),
    *(SessionAssigned, StateChanged, ToolCancelled),
)
"""What others may append to a session while its run goes on."""

_logger = logging.getLogger("legate")


class Listener:
    """Tells a caller of each event. With `on_text` it is a stream, and so is redacted."""

    def __init__(
        self,
        ctx: AppContext,
        session: Session,
        on_event: OnEvent | None,
        on_text: OnText | None,
        on_partial: OnPartial | None = None,
    ) -> None:
        self._ctx = ctx
        self._session_id = session.name
        self._screens = session.require_open_run().started.screens if on_text else ()
        self._on_event = on_event
        self._on_text = on_text
        self._on_partial = on_partial
        self._streamed = False
        self._shown = ""

    def partial(self, partial: Partial) -> None:
        if self._on_partial and (shown := to_json(partial.value)) != self._shown:
            self._shown = shown
            self._on_partial(partial)

    def text(self, text: str) -> None:
        if self._on_text:
            self._streamed = True
            self._on_text(text)

    async def event(self, recorded: Recorded) -> None:
        match recorded.event:
            case ModelRequested():
                self._streamed = False
            case RunFinished(status="success" | "incomplete", answer=answer) if not self._streamed:
                # It came inside JSON, or from a model that streams none.
                if self._on_partial:
                    self.partial(Partial(canonical(answer)))
                self.text(as_text(answer))
        try:
            event = redacted(self._ctx.event(self._session_id, recorded), self._screens)
            returned = self._on_event and self._on_event(event)
            if inspect.isawaitable(returned):
                await returned
        except USER_FAULTS:
            _logger.exception("on_event failed; the run goes on")


class SessionWriter:
    """Commits for one branch of a run at a time, after any events that others may append."""

    def __init__(
        self,
        stream: Stream[Session],
        scopes: SharedState,
        actor_id: str,
        listener: Listener | None = None,
    ) -> None:
        self._stream = stream
        self._scopes = scopes
        self._actor_id = actor_id
        self._listener = listener
        self._committing = asyncio.Lock()
        self._sync = False
        self._untold: list[Recorded] = []
        self._pool = current_pool()

    def stage(self, events: Sequence[DomainEvent]) -> None:
        self._stream.stage(events, self._actor_id)

    async def commit(self, sync: bool = False) -> None:
        self._sync |= sync  # Noted first, as a sibling's commit may be the one to take the events.
        async with self._committing:
            if self._pool and self._pool.abandoned:  # As after a crash, the run can be resumed.
                raise StoreError("the server has stopped; its next start resumes the run")
            sync, self._sync = self._sync, False
            try:
                if not all(leaves_owner(recorded.event) for recorded in self._untold):
                    raise Conflict("displaced")
                if any(map(changes_in, self._stream.staged)):
                    async with self._scopes.writing(self._stream, self._actor_id) as scopes:
                        gained = await self._stream.commit(sync, leaves_owner, scopes)
                else:
                    gained = await self._stream.commit(sync, leaves_owner)
            except Conflict:
                name = self._stream.name.name
                raise ConflictError(f"another process has taken over session {name!r}") from None
            untold, self._untold = self._untold + gained, []
            if self._listener:
                for recorded in untold:
                    await self._listener.event(recorded)

    def look_for_others(self) -> None:
        """Take in what others have appended. A commit under way does so by itself."""
        if not self._committing.locked():
            self._untold += self._stream.refresh()


def leaves_owner(event: DomainEvent) -> bool:
    return isinstance(event, FROM_OTHERS)
