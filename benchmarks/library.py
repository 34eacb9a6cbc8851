"""What each part of `eventsourcing` costs, as a ratio of CPU times within one run.

The two sides of each row take turns, so that a busy moment of the machine slows both.
"""

import asyncio
import inspect
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path
from statistics import median
from unittest.mock import patch

from eventsourcing.application import LocalNotificationLog, Repository
from eventsourcing.persistence import EventStore, Notification
from eventsourcing.sqlite import SQLiteApplicationRecorder
from eventsourcing.system import NotificationLogReader
from workload import Workload

from legate import Legate
from legate.domain.session.aggregate import Session
from legate.store.log import Log, Opened, StreamMapper
from legate.store.recorder import ENDLESS, PAGE, Append
from legate.store.rows import Row, decode
from legate.store.stream import Stream

_LONG_TURNS = 100
_SESSIONS_AT_ONCE = 50


class Cases:
    """Ways to do one thing, on a store with a session of many turns."""

    def __init__(self, work: Workload, log: Log) -> None:
        self.work, self.log = work, log
        self.name = log.find("session", "long")
        self.version = log.recorder.last_row(self.name.stream_id).originator_version
        self.cached = self._repository(cache_maxsize=1)
        self.cached.get(self.name.stream_id, projector_func=_project)

    async def turn(self) -> None:
        await self.work.play(f"s{self.work.turns}", 0)

    async def turns_at_once(self) -> None:
        first = self.work.turns
        await asyncio.gather(
            *(self.work.play(f"s{first + n}", 0) for n in range(_SESSIONS_AT_ONCE))
        )

    async def turns_at_once_with_put(self) -> None:
        """As `EventStore.put` would have it: each append commits and syncs on its caller."""

        async def put(append: Append) -> None:
            self.log.recorder.commit([append])

        with patch.object(self.log.writer, "append", put):
            await self.turns_at_once()

    def read_by_event_store(self, after: int = 0) -> None:
        list(self.log.open(self.name, after))

    def read_directly(self, after: int = 0) -> None:
        found = self.log.recorder.select_events(self.name.stream_id, gt=after, limit=ENDLESS)
        key, events = found and self.log.key(self.name), []
        for row in map(Row.split, found):
            plaintext = key.open(row)
            events.append(Opened(decode(row, plaintext), row, plaintext))

    def select_by_library(self) -> None:
        SQLiteApplicationRecorder.select_events(self.log.recorder, self.name.stream_id, gt=0)

    def select_by_sql(self) -> None:
        self.log.recorder.select_events(self.name.stream_id, gt=0, limit=ENDLESS)

    def scan_by_reader(self) -> None:
        reader = NotificationLogReader(LocalNotificationLog(self.log.recorder, PAGE), PAGE)
        list(chain.from_iterable(reader.select(start=1)))

    def scan_directly(self) -> None:
        found: list[Notification] = []
        while page := self.log.notifications(len(found)):
            found += page

    def load_by_stream(self) -> None:
        Stream(self.log, "session", "long", Session())

    def load_by_repository(self) -> None:
        self._repository().get(self.name.stream_id, projector_func=_project)

    def copy_from_cache(self) -> None:
        self.cached.get(self.name.stream_id, projector_func=_project)

    def _repository(self, **options: int) -> Repository[str]:
        mapper = StreamMapper(self.log, self.name, 0)
        return Repository(EventStore(mapper, self.log.recorder), **options)


def _project(session: Session | None, events: Iterable[Opened]) -> Session:
    session = session or Session()
    for opened in events:
        session.evolve(opened.recorded.event)
        session.version = opened.recorded.seq
    return session


async def _cpu_ms(*ways: Callable[[], object], repeats: int = 15) -> list[float]:
    times: list[list[float]] = [[] for _ in ways]
    for _ in range(repeats):
        for way, own in zip(ways, times, strict=True):
            began = time.process_time()
            if inspect.isawaitable(result := way()):
                await result
            own.append(1000 * (time.process_time() - began))
    return [median(each) for each in times]


async def _report(cases: Cases) -> None:
    long = f"a session of {_LONG_TURNS} turns"
    rows = {
        f"`EventStore.get` of {long}, over decoding directly": (
            cases.read_by_event_store,
            cases.read_directly,
        ),
        "The library's `select_events` of that session, over plain SQL": (
            cases.select_by_library,
            cases.select_by_sql,
        ),
        "`NotificationLogReader` on the whole log, over paging directly": (
            cases.scan_by_reader,
            cases.scan_directly,
        ),
        f"`Repository.get` of {long}, over `Stream`": (
            cases.load_by_repository,
            cases.load_by_stream,
        ),
        "The same without its cache, over a whole turn": (cases.load_by_repository, cases.turn),
        "The same from its cache, over a whole turn": (cases.copy_from_cache, cases.turn),
        f"{_SESSIONS_AT_ONCE} turns at once with a commit for each append, over group commits": (
            cases.turns_at_once_with_put,
            cases.turns_at_once,
        ),
    }
    print("| CPU time | Library, ms | Beside, ms | Ratio |\n|---|--:|--:|--:|")
    for what, ways in rows.items():
        library, ours = await _cpu_ms(*ways)
        print(f"| {what} | {library:.2f} | {ours:.2f} | {library / ours:.2f} |")
    library, turn, plain, _ = await _cpu_ms(
        lambda: cases.read_by_event_store(cases.version),
        cases.turn,  # Each check follows a turn, so that both find the same caches.
        lambda: cases.read_directly(cases.version),
        cases.turn,
        repeats=200,
    )
    what = "What `EventStore.get` adds to a turn's check for new events, over a whole turn"
    print(f"| {what} | {library - plain:.2f} | {turn:.2f} | {(library - plain) / turn:.3f} |")


async def main() -> None:
    with tempfile.TemporaryDirectory() as home, Legate(home=Path(home)) as app:
        work = Workload(app)
        async with work.agent:
            for turn in range(_LONG_TURNS):
                await work.play("long", turn)
            await _report(Cases(work, app._ctx.log))


if __name__ == "__main__":
    asyncio.run(main())
