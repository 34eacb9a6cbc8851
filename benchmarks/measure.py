"""Make one measurement of Legate, and print it as a line of JSON."""

import argparse
import asyncio
import json
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean, median
from typing import Any

from workload import MESSAGES_A_TURN, Panel, Workload

from legate import Legate
from legate.application.periodic import repeat
from legate.domain.session.aggregate import Session
from legate.store.stream import Stream

Figures = dict[str, Any]
Measure = Callable[[Workload, int], Awaitable[Figures]]

SIZES = {"default": 100, "small": 20, "tenfold": 1000}
"""The turns of `fresh` and the sessions of `concurrent`."""
LONG_TURNS = 200
PARALLEL_TURNS = 5


class Stopwatch:
    def __init__(self) -> None:
        self.wall_ms: list[float] = []
        self.cpu_ms: list[float] = []

    @contextmanager
    def lap(self) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        self.wall_ms.append(1000 * (time.perf_counter() - wall))
        self.cpu_ms.append(1000 * (time.process_time() - cpu))

    def typical(self, start: int = 0, stop: int | None = None) -> Figures:
        return {
            "wall_ms": round(median(self.wall_ms[start:stop]), 2),
            "cpu_ms": round(fmean(self.cpu_ms[start:stop]), 2),
        }


async def fresh(work: Workload, size: int) -> Figures:
    watch, warm_up = Stopwatch(), 5
    for number in range(warm_up + size):
        with watch.lap():
            await work.play(f"s{number}", 0)
    return {"turns": size, **watch.typical(warm_up)}


async def long(work: Workload, size: int) -> Figures:
    watch, turns = Stopwatch(), 0
    give_up = time.monotonic() + float(os.environ.get("LONG_CAP_S", 90))
    while turns < max(LONG_TURNS, 2 * size) and time.monotonic() < give_up:
        with watch.lap():
            await work.play("long", turns)
        turns += 1
    return {
        "turns": turns,
        **{f"turn_{n}": watch.typical(n - 5, n + 5) for n in (10, 50, 100) if n + 5 <= turns},
        "last_10": watch.typical(-10),
        "total_s": round(sum(watch.wall_ms) / 1000, 2),
    }


async def concurrent(work: Workload, size: int) -> Figures:
    async def two_turns(session_id: str) -> None:
        await work.play(session_id, 0)
        await work.play(session_id, 1)

    await work.play("warm-up", 0)
    work.model.delay_s = 0.05
    watch, turns = Stopwatch(), 2 * size
    with watch.lap():
        await asyncio.gather(*(two_turns(f"s{number}") for number in range(size)))
    return {
        "turns": turns,
        "turns_per_s": round(1000 * turns / watch.wall_ms[0], 1),
        "cpu_ms": round(watch.cpu_ms[0] / turns, 2),
    }


def followed(measure: Measure) -> Measure:
    """With the read models following, as in a server. The last catching up counts for CPU."""

    async def with_follower(work: Workload, size: int) -> Figures:
        catch_up = partial(asyncio.to_thread, work.app._ctx.projector.catch_up)
        await work.play("before", 0)
        await catch_up()
        follower, watch = asyncio.create_task(repeat("following failed", catch_up)), Stopwatch()
        with watch.lap():
            figures = await measure(work, size)
            await catch_up()
        follower.cancel()
        return figures | {"cpu_ms": round(watch.cpu_ms[0] / (work.turns - 1), 2)}

    return with_follower


async def audit(work: Workload, size: int) -> Figures:
    """Record `long`, and then go over it again in each of three ways."""
    recorded_s = (await long(work, size))["total_s"]
    ways = ways_over(work.app)
    ways["rebuild"]()
    watches = {name: Stopwatch() for name in ways}
    for _, name in product(range(3), ways):
        with watches[name].lap():
            ways[name]()
    times = {f"{name}_ms": watch.typical()["wall_ms"] for name, watch in watches.items()}
    return {"record_ms": 1000 * recorded_s, **times}


def ways_over(app: Legate) -> dict[str, Callable[[], None]]:
    def replay() -> None:
        assert not app.sessions.replay().divergences

    def verify() -> None:
        assert app.audit.verify().ok

    return {"rebuild": app._ctx.projector.rebuild, "replay": replay, "verify": verify}


async def parallel(work: Workload, size: int) -> Figures:
    """The two teams take turns, so that a busy moment of the machine slows both."""
    one, eight, warm_up = Stopwatch(), Stopwatch(), 1
    narrow, wide = Panel(work.app, children=1), Panel(work.app, children=8)
    async with narrow.agent, wide.agent:
        for _ in range(warm_up + PARALLEL_TURNS):
            with one.lap():
                await narrow.play()
            with eight.lap():
                await wide.play()
    return {"turns": PARALLEL_TURNS, "one": one.typical(warm_up), "eight": eight.typical(warm_up)}


async def once(work: Workload, size: int) -> Figures:
    await work.play("once", 0)
    return {"turns": 1}


async def reopen(work: Workload, size: int) -> Figures:
    """Load the session as its next turn would: from the log, opening every seal."""
    watch = Stopwatch()
    with watch.lap():
        history = Stream(work.app._ctx.log, "session", "long", Session()).aggregate.history
    turns, rest = divmod(len(history), MESSAGES_A_TURN)
    assert turns > 0, "give `reopen` the database that `long` left"
    assert rest == 0, "messages are missing"
    return {"turns": turns, **watch.typical()}


MEASURES = {
    **{each.__name__: each for each in (fresh, long, concurrent, audit, parallel, once, reopen)},
    **{f"{each.__name__}_followed": followed(each) for each in (fresh, concurrent)},
}


async def measure(name: str, database: Path, size: int) -> Figures:
    with _open(database) as app:
        work = Workload(app)
        async with work.agent:
            figures = await MEASURES[name](work, size)
        work.check_additions()
    return figures


def sizes(database: Path, turns: int) -> Figures:
    """The file's bytes a turn: with the log alone, and then with the read models caught up."""
    log = _file_size(database)
    with _open(database) as app:
        app._ctx.projector.catch_up()
    return {
        "bytes_per_turn": log // turns,
        "bytes_per_turn_caught_up": _file_size(database) // turns,
    }


def _open(database: Path) -> Legate:
    return Legate(f"sqlite:///{database}", home=database.parent)


def _file_size(database: Path) -> int:
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return database.stat().st_size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=MEASURES)
    parser.add_argument("database", type=Path, help="a new file, or for `reopen` that of `long`")
    parser.add_argument("--variant", choices=SIZES, default="default")
    options = parser.parse_args()
    figures = asyncio.run(measure(options.measure, options.database, SIZES[options.variant]))
    if options.measure == "long":
        figures |= sizes(options.database, figures["turns"])
    print(json.dumps({"measure": options.measure, **figures}))


if __name__ == "__main__":
    main()
