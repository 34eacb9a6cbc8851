"""Following a session, or the whole log, as any process adds to it.

Each follower reads the log at its own pace, so nothing but a little text is queued for a slow one.
One task looks for new events on behalf of all, and wakes only those whom they concern.
"""

import asyncio
import contextvars
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal

from legate.application.context import AppContext
from legate.application.queue.dispatcher import Dispatcher
from legate.application.queue.notifications import Mark
from legate.application.runs.redaction import redacted
from legate.application.server.event_pages import EventPages, LogEntry
from legate.domain.agent.definition import Hook
from legate.domain.api_tokens import PrincipalRevoked
from legate.domain.errors import ConfigurationError, StoreError
from legate.domain.events import PrincipalErased, SessionErased
from legate.domain.session.events import RunFinished, RunStarted
from legate.domain.values import Frozen
from legate.projections.records import Event
from legate.store.recorder import StreamRef
from legate.threads import call_on

_IDLE_S = 15
_HELD_CHARS = 64 * 1024
_WHOLE_LOG = ""


class Text(Frozen):
    """A piece of a model's reply, as it is written."""

    run_id: str
    text: str


class EventStreams:
    """Streams of events in batches: one whenever the log grows, and an empty one now and then.

    A revoked token wakes them all, so a caller that checks access at each batch notices at once.
    """

    def __init__(self, ctx: AppContext, dispatcher: Dispatcher) -> None:
        self._pages = EventPages(ctx)
        self._ctx = ctx
        self._dispatcher = dispatcher
        self._wakeups: dict[str, set[asyncio.Event]] = {}
        self._watch: asyncio.Task[None] | None = None

    def session(
        self, session_id: str, after: int, endless: bool
    ) -> AsyncGenerator[list[Event | Text]]:
        """Stream a session's events after a `seq`, with the live text of its queued runs."""
        return self._session(self._pages.find(session_id, after), after, endless)

    def log(self, after: int | Literal["now"], endless: bool) -> AsyncGenerator[list[LogEntry]]:
        """Stream the whole log after a position."""
        head = self._ctx.log.position()
        if after != "now" and after > head:
            raise ConfigurationError(f"no position {after}: the log ends at {head}")
        return self._log(head if after == "now" else after, endless)

    async def _session(
        self, name: StreamRef, after: int, endless: bool
    ) -> AsyncGenerator[list[Event | Text]]:
        with self._wakeup(name.stream_id) as wakeup:
            last = self._ctx.log.recorder.last_row(name.stream_id)
            live = _LiveText(last.originator_version if last else 0, wakeup.set)
            screens: dict[str, Sequence[Hook]] = {}
            on_item = partial(call_on, asyncio.get_running_loop(), live.on_item)
            with self._dispatcher.backend.events.listening(name.name, on_item):
                while True:
                    wakeup.clear()
                    events = await asyncio.to_thread(self._page, name, after, screens)
                    yield list(live.interleave(events, after))
                    if events and events[-1].type != SessionErased.topic:
                        after = events[-1].seq
                    elif events or not endless:
                        return
                    else:
                        await _wait_for(wakeup)

    def _page(self, name: StreamRef, after: int, screens: dict[str, Sequence[Hook]]) -> list[Event]:
        """The next events, without the drafts that their runs' callbacks screen."""
        events = self._pages.of_session(name, after)
        for event in events:
            if event.run_id and event.type == RunStarted.topic:
                screens[event.run_id] = event.data["screens"]
            elif event.run_id and "ordinal" in event.data and event.run_id not in screens:
                screens[event.run_id] = self._screens_of(name, event.run_id)
        return [redacted(each, screens.get(each.run_id or "", ())) for each in events]

    def _screens_of(self, name: StreamRef, run_id: str) -> Sequence[Hook]:
        """For a run that the stream has joined midway."""
        row = self._ctx.queries.run_status(name.stream_id, run_id)
        found = (
            self._ctx.log.read(name, row.started_seq - 1, page=1) if row and row.started_seq else ()
        )
        started = next((recorded.event for recorded in found), None)
        return started.screens if isinstance(started, RunStarted) else ()

    async def _log(self, after: int, endless: bool) -> AsyncGenerator[list[LogEntry]]:
        with self._wakeup(_WHOLE_LOG) as wakeup:
            while True:
                wakeup.clear()
                entries, end = await asyncio.to_thread(self._pages.of_log, after)
                yield entries
                if end > after:
                    after = end
                elif endless:
                    await _wait_for(wakeup)
                else:
                    return

    @contextmanager
    def _wakeup(self, stream_id: str) -> Iterator[asyncio.Event]:
        if not self._watch:
            watch = self._wake_on_changes(self._ctx.log.position())
            self._watch = asyncio.create_task(watch, context=contextvars.Context())
        self._wakeups.setdefault(stream_id, set()).add(wakeup := asyncio.Event())
        try:
            yield wakeup
        finally:
            self._wakeups[stream_id].remove(wakeup)
            if not self._wakeups[stream_id]:
                del self._wakeups[stream_id]
            if not self._wakeups and self._watch:
                self._watch.cancel()
                self._watch = None

    async def _wake_on_changes(self, position: int) -> None:
        async for _ in self._ctx.log.recorder.growth():
            with suppress(StoreError):  # Each follower meets it by itself, when it next looks.
                changes = await asyncio.to_thread(self._ctx.log.recorder.changes, position)
                for position, stream_id, topic in changes:  # noqa: B007  The last one is kept.
                    everyone = topic in (PrincipalRevoked.topic, PrincipalErased.topic)
                    for key in self._wakeups if everyone else (stream_id, _WHOLE_LOG):
                        for wakeup in self._wakeups.get(key, ()):
                            wakeup.set()


class _LiveText:
    """Text that has yet to be sent, each piece with the `seq` of the event that it follows."""

    def __init__(self, seq: int, wake: Callable[[], None]) -> None:
        self._seq = seq
        self._wake = wake
        self._pieces: deque[tuple[int, Text]] = deque()
        self._chars = 0
        self._skipping = False
        self._finished: str | None = None

    def on_item(self, run_id: str, item: Mark | str) -> None:
        if isinstance(item, Mark):
            self._seq, self._skipping = item.seq, False
        elif self._skipping or self._chars > _HELD_CHARS:
            self._skipping = True  # To the end of the reply, so that its text has no hole.
        else:
            self._pieces.append((self._seq, Text(run_id=run_id, text=item)))
            self._chars += len(item)
        self._wake()

    def interleave(self, events: list[Event], after: int) -> Iterator[Event | Text]:
        if events and events[-1].type == SessionErased.topic:
            self._pieces.clear()
        for event in events:
            yield from self._up_to(after)
            yield event
            after = event.seq
            if event.type == RunFinished.topic:
                self._finished = event.run_id
        yield from self._up_to(after)

    def _up_to(self, seq: int) -> Iterator[Text]:
        while self._pieces and self._pieces[0][0] <= seq:
            _, piece = self._pieces.popleft()
            self._chars -= len(piece.text)
            if piece.run_id != self._finished:
                yield piece


async def _wait_for(wakeup: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_IDLE_S):
            await wakeup.wait()
