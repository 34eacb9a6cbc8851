"""How time and memory grow with the work. The exit status is 1 if a target is missed."""

import argparse
import asyncio
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from measure import ways_over
from report import Target, markdown, spell
from sampling import run_json
from workload import Workload

from legate import Legate

_MEASURE = Path(__file__).with_name("measure.py")
_AT_ONCE, _TURNS = 50, 20
_NOISE = 1.5
"""So much slower a unit of work may be, and so much larger the process, and still count as flat."""

Row = tuple[str, float, float, bool]
"""A label, the figure at the usual size and at ten times that, and whether it has a target."""


def fill(app: Legate, events: int) -> None:
    """With sessions of 20 turns."""
    work, log = Workload(app), app._ctx.log

    async def talk() -> None:
        while log.position() < events:
            session_id = os.urandom(8).hex()
            for turn in range(_TURNS):
                await work.play(session_id, turn)

    async def all_talk() -> None:
        await asyncio.gather(*(talk() for _ in range(min(_AT_ONCE, events // 2000 + 1))))

    asyncio.run(all_talk())


def step(name: str, home: Path, events: int) -> None:
    with Legate(home=home) as app:
        ways, began = ways_over(app), time.perf_counter()
        fill(app, events) if name == "record" else ways[name]()
        seconds = time.perf_counter() - began
        print(json.dumps({"us": 1e6 * seconds / app._ctx.log.position()}))


def of_sessions(folder: Path) -> Iterator[Row]:
    os.environ["LONG_CAP_S"] = "3600"
    for measure, label, key in (
        ("long", "200 and 2,000 turns: the last 10, wall ms", "last_10.wall_ms"),
        ("concurrent", "100 and 1,000 sessions at once: CPU a turn, ms", "cpu_ms"),
    ):
        (usual, small), (tenfold, large) = (
            run_json(
                sys.executable, _MEASURE, measure, folder / f"{measure}-{v}.db", "--variant", v
            )
            for v in ("default", "tenfold")
        )
        yield label, usual[key], tenfold[key], True
        yield "… peak memory, MB", small["rss_mb"], large["rss_mb"], False


def of_a_store(folder: Path, events: int) -> Iterator[Row]:
    for name in ("record", "rebuild", "verify", "replay"):
        (usual, small), (tenfold, large) = (
            run_json(sys.executable, __file__, "--events", n, "--step", name, folder / str(n))
            for n in (events // 10, events)
        )
        label = f"{events // 10:,} and {events:,} events: {name}, µs each"
        yield label, usual["us"], tenfold["us"], True
        yield "… peak memory, MB", small["rss_mb"], large["rss_mb"], name != "record"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000, help="of the larger store")
    parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.step:
        step(options.step[0], Path(options.step[1]), options.events)
        return 0
    with tempfile.TemporaryDirectory() as folder:
        rows = [*of_sessions(Path(folder)), *of_a_store(Path(folder), options.events)]
    lines = [[label, *map(spell, (one, ten, ten / one))] for label, one, ten, _ in rows]
    targets = [Target(label, ten / one, _NOISE) for label, one, ten, held in rows if held]
    missed = [target for target in targets if not target.met]
    print(markdown([["", "Usual", "Tenfold", "Ratio"], *lines]), *missed, sep="\n")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
