"""Following a session, or the whole log, as any process adds to it.

Each follower reads the log at its own pace, so nothing but a little text is queued for a slow one.
One task looks for new events on behalf of all, and wakes only those whom they concern.
"""

import asyncio
import contextvars
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from legate.application.audience import Mark, call_on
from legate.application.core import Core
from legate.application.dispatching import Dispatcher
from legate.application.feeds import Feeds, LogEntry
from legate.domain.errors import StoreError
from legate.domain.events import RunFinished, SessionErased
from legate.domain.principals import PrincipalRevoked
from legate.domain.values import Frozen
from legate.projections.records import Event
from legate.store.recorder import Name

_IDLE_S = 15
_HELD_CHARS = 64 * 1024
_WHOLE_LOG = ""


class Text(Frozen):
    """A piece of a model's reply, as it is written."""

    run_id: str
    text: str


class Following:
    """Its generators give a batch whenever they are woken, and an empty one now and then.

    A revoked token wakes them all, so a caller that checks access at each batch notices at once.
    """

    def __init__(self, core: Core, dispatcher: Dispatcher) -> None:
        self.feeds = Feeds(core)
        self._core = core
        self._dispatcher = dispatcher
        self._bells: dict[str, set[asyncio.Event]] = {}
        self._watch: asyncio.Task[None] | None = None

    async def session(
        self, name: Name, after: int, endless: bool = True
    ) -> AsyncGenerator[list[Event | Text]]:
        """The events after a `seq`, with the text of the runs that come from a queue."""
        with self._bell(name.stream_id) as bell:
            last = self._core.log.recorder.last_row(name.stream_id)
            live = _Live(last.originator_version if last else 0, bell.set)
            hear = partial(call_on, asyncio.get_running_loop(), live.hear)
            with self._dispatcher.audience.listening(name.name, hear):
                while True:
                    bell.clear()
                    events = await asyncio.to_thread(self.feeds.of_session, name, after)
                    yield list(live.among(events, after))
                    if events and events[-1].type != SessionErased.topic:
                        after = events[-1].seq
                    elif events or not endless:
                        return
                    else:
                        await _rung(bell)

    async def log(self, after: int, endless: bool = True) -> AsyncGenerator[list[LogEntry]]:
        with self._bell(_WHOLE_LOG) as bell:
            while True:
                bell.clear()
                entries, end = await asyncio.to_thread(self.feeds.of_log, after)
                yield entries
                if end > after:
                    after = end
                elif endless:
                    await _rung(bell)
                else:
                    return

    @contextmanager
    def _bell(self, stream_id: str) -> Iterator[asyncio.Event]:
        if not self._watch:
            watch = self._ring_for_changes(self._core.log.position())
            self._watch = asyncio.create_task(watch, context=contextvars.Context())
        self._bells.setdefault(stream_id, set()).add(bell := asyncio.Event())
        try:
            yield bell
        finally:
            self._bells[stream_id].remove(bell)
            if not self._bells[stream_id]:
                del self._bells[stream_id]
            if not self._bells and self._watch:
                self._watch.cancel()
                self._watch = None

    async def _ring_for_changes(self, position: int) -> None:
        async for _ in self._core.log.recorder.growth():
            with suppress(StoreError):  # Each follower meets it by itself, when it next looks.
                changes = await asyncio.to_thread(self._core.log.recorder.changes, position)
                for position, stream_id, topic in changes:  # noqa: B007  The last one is kept.
                    everyone = topic == PrincipalRevoked.topic
                    for key in self._bells if everyone else (stream_id, _WHOLE_LOG):
                        for bell in self._bells.get(key, ()):
                            bell.set()


class _Live:
    """Text that has yet to be sent, each piece with the `seq` of the event that it follows."""

    def __init__(self, seq: int, wake: Callable[[], None]) -> None:
        self._seq = seq
        self._wake = wake
        self._pieces: deque[tuple[int, Text]] = deque()
        self._chars = 0
        self._skipping = False
        self._finished: str | None = None

    def hear(self, run_id: str, item: Mark | str) -> None:
        if isinstance(item, Mark):
            self._seq, self._skipping = item.seq, False
        elif self._skipping or self._chars > _HELD_CHARS:
            self._skipping = True  # To the end of the reply, so that its text has no hole.
        else:
            self._pieces.append((self._seq, Text(run_id=run_id, text=item)))
            self._chars += len(item)
        self._wake()

    def among(self, events: list[Event], after: int) -> Iterator[Event | Text]:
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


async def _rung(bell: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_IDLE_S):
            await bell.wait()
