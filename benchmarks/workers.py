"""Measure workers on PostgreSQL. docs/operations.md states the method."""

import argparse
import asyncio
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from legate import Legate
from legate.application.context import AppContext
from legate.domain.session.events import ContentStored
from legate.store.log import Log
from legate.store.stream import Events, Stream
from tests.postgres.cluster import Cluster
from tests.postgres.fleet import Fleet, submit

LEASE_S = 10


@contextmanager
def fleet_on(cluster: Cluster) -> Iterator[tuple[Fleet, Legate]]:
    store = cluster.new_store()
    with (
        tempfile.TemporaryDirectory() as folder,
        Fleet(folder, {**os.environ, **store}, LEASE_S) as fleet,
        Legate(store["LEGATE_DATABASE_URL"], master_key=store["LEGATE_MASTER_KEY"]) as app,
    ):
        yield fleet, app


def wait_for(condition: Callable[[], object], pause: float) -> None:
    while not condition():
        time.sleep(pause)


def throughput(cluster: Cluster, workers: int, turns: int, tool_s: float) -> tuple[float, float]:
    """Turns and events a second, from the first run's start to the last one's end."""
    with fleet_on(cluster) as (fleet, app):
        api = fleet.server()
        with ThreadPoolExecutor(4) as clients:
            list(clients.map(lambda n: submit(api, f"s{n}"), range(turns)))
        fleet.processes[0].kill()  # Its cores are the workers' now.
        before = app._ctx.log.position()
        fleet.workers(workers, SEND_SECONDS=str(tool_s), LEGATE_MAX_RUNS="20")
        wait_for(lambda: len(fleet.sent()) == turns, 0.5)
        wait_for(lambda: len(app.sessions.list(status="success")) == turns, 0.5)
        runs = [app.sessions.runs(f"s{n}")[0] for n in range(turns)]
        seconds = (max(r.finished_at for r in runs) - min(r.time for r in runs)).total_seconds()
        return turns / seconds, (app._ctx.log.position() - before) / seconds


def takeover(cluster: Cluster, fault: signal.Signals, repeats: int) -> list[float]:
    """Seconds from the signal to the claim of another worker."""
    with fleet_on(cluster) as (fleet, app):
        api, workers, times = fleet.server(), fleet.workers(1), []
        for name in (f"held{n}" for n in range(repeats)):
            (fleet.folder / name).touch()
            submit(api, name)
            wait_for(lambda name=name: name in dict(fleet.sent()), 0.05)
            (owner,), workers = workers, fleet.workers(1)
            owner.send_signal(fault)
            began = time.time()
            wait_for(lambda name=name: app.pending.list(session_id=name), 0.1)
            claim = next(e for e in app.sessions.events(name) if e.type == "run.resumed")
            times.append(claim.time.timestamp() - began)
            owner.kill()
        return times


def append_for(store: dict[str, str], seconds: float) -> float:
    """Events a second that one process commits, sealed and chained."""

    async def session(name: str, log: Log, actor: str) -> int:
        stream = Stream(log, "session", name, Events())
        while time.monotonic() < end:
            stream.stage([ContentStored(digest="", value=os.urandom(250).hex())], actor)
            await stream.commit(sync=True)
        return stream.version

    async def sessions(ctx: AppContext) -> int:
        names, actor = (f"{os.getpid()} {n}" for n in range(100)), await ctx.actor_id()
        return sum(await asyncio.gather(*(session(name, ctx.log, actor) for name in names)))

    with Legate(store["LEGATE_DATABASE_URL"], master_key=store["LEGATE_MASTER_KEY"]) as app:
        app._ctx.log.position()
        end = time.monotonic() + seconds
        return asyncio.run(sessions(app._ctx)) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=600)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with Cluster() as cluster:
        with ProcessPoolExecutor(2) as writers:
            rate = sum(writers.map(append_for, [cluster.new_store()] * 2, [5, 5]))
        print(f"Appends alone: {rate:,.0f} events/s")
        for tool_s in (0, 0.5):
            one, two = (throughput(cluster, n, options.turns, tool_s) for n in (1, 2))
            print(
                f"A tool of {tool_s} s: {one[0]:.0f} turns/s on one worker and {two[0]:.0f} on two "
                f"({two[0] / one[0]:.2f} times), which is {two[1]:.0f} events/s"
            )
        for fault in (signal.SIGKILL, signal.SIGSTOP):
            times = takeover(cluster, fault, options.repeats)
            print(
                f"Taken over {statistics.median(times):.1f} s after {fault.name} "
                f"({min(times):.1f} to {max(times):.1f}), with a lease of {LEASE_S} s"
            )


if __name__ == "__main__":
    main()
