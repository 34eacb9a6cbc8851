"""Tell a server's listeners of its runs' events and text, as they happen."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from legate.application.runs.writer import FROM_OTHERS
from legate.domain.session.events import ModelFailed, ModelRequested, RunFinished, RunSuspended
from legate.projections.records import Event

_FROM_OTHERS = {kind.topic for kind in FROM_OTHERS}  # They end no reply.


class Mark(NamedTuple):
    """What a listener needs of an event, to place the streamed text around it.

    One that `asks_anew` says that the text so far was not the answer. One that `drops_text`
    says that the attempt which wrote it has failed.
    """

    seq: int
    asks_anew: bool
    ends_run: bool
    drops_text: bool = False


Listener = Callable[[str, Mark | str], None]
"""Gets a run's id, with each of its events or pieces of text. It must return at once."""


class RunEventBus:
    """A listener that comes in the middle of a reply is first told its text so far."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listeners: dict[str, list[Listener]] = {}
        self._written: dict[str, tuple[str, list[str]]] = {}

    @contextmanager
    def listening(self, session_id: str, listener: Listener) -> Iterator[None]:
        with self._lock:
            self._listeners.setdefault(session_id, []).append(listener)
            if written := self._written.get(session_id):
                listener(written[0], "".join(written[1]))
        try:
            yield
        finally:
            with self._lock:
                self._listeners[session_id].remove(listener)
                if not self._listeners[session_id]:
                    del self._listeners[session_id]

    def tell(self, session_id: str, run_id: str, item: Event | str) -> None:
        if isinstance(item, str):
            self.announce(session_id, run_id, item)
        elif item.type not in _FROM_OTHERS:
            self.announce(session_id, run_id, _mark(item))

    def announce(self, session_id: str, run_id: str, item: Mark | str) -> None:
        with self._lock:
            if isinstance(item, str):
                self._written.setdefault(session_id, (run_id, []))[1].append(item)
            else:
                self._written.pop(session_id, None)
            for listener in self._listeners.get(session_id, ()):
                listener(run_id, item)

    def forget(self, session_id: str) -> None:
        """Drop the text of a run that was cut off before its next event."""
        with self._lock:
            self._written.pop(session_id, None)


def _mark(event: Event) -> Mark:
    asks_anew = event.type == ModelRequested.topic and not event.path
    ends_run = event.type in (RunFinished.topic, RunSuspended.topic)
    return Mark(event.seq, asks_anew, ends_run, event.type == ModelFailed.topic and not event.path)
