"""Reading what any process adds to the log."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import TypeVar, cast

from legate.domain.errors import IntegrityError
from legate.domain.events import DomainEvent
from legate.store.log import Log
from legate.store.recorder import PAGE, StreamRef
from legate.store.rows import Recorded, Row, decode

E = TypeVar("E", bound=DomainEvent)


class Tail:
    """Gives each event of these kinds once, from now on. It is for one thread at a time."""

    def __init__(self, log: Log, *kinds: type[DomainEvent]) -> None:
        self._log = log
        self._topics = [kind.topic for kind in kinds]
        self._position = log.position()

    def __iter__(self) -> Iterator[tuple[StreamRef, Recorded]]:
        """Yield the new events, except those that are inherited, erased or damaged."""
        log, end = self._log, self._log.position()
        while self._position < end:
            name_of, key_of = cache(log.recorder.name_of), cache(log.key)
            stop = min(self._position + PAGE, end)
            for stored in log.recorder.notifications(self._position, PAGE, stop, self._topics):
                name, self._position = name_of(str(stored.originator_id)), stored.id
                with suppress(IntegrityError):  # The projector reports it.
                    row = Row.split(stored)
                    if name and not (recorded := decode(row, key_of(name).open(row))).inherited:
                        yield name, recorded
            self._position = stop


def earlier(log: Log, name: StreamRef, kind: type[E], seq: int | None) -> Iterator[tuple[int, E]]:
    """Yield a stream's events of a kind before a `seq`, newest first, each with its `seq`."""
    while seq := log.recorder.latest_seq(name.stream_id, kind.topic, seq):
        yield seq, cast(E, next(log.read(name, seq - 1, page=1)).event)
