"""Compare the CPU time of a session's first turn in this checkout and in another.

A process of each checkout plays a few turns in alternation, so that a busy moment of the machine
slows both. The exit status is 1 if this checkout costs more.
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

_THIS = Path(__file__).resolve().parents[1]
_TURNS_A_BATCH = 5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the other checkout's folder")
    parser.add_argument("--rounds", type=int, default=5, help="each has new processes and stores")
    parser.add_argument("--batches", type=int, default=40, help="of five turns, in each round")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    other = options.other.resolve()
    if options.serve:
        asyncio.run(_serve(other))
        return 0
    if not (other / "legate" / "__init__.py").is_file():
        parser.error(f"{other} is not a checkout of Legate")

    rounds = [_round(other, options.batches) for _ in range(options.rounds)]
    ours, theirs = map(fmean, zip(*rounds, strict=True))
    ratios = sorted(one / another for one, another in rounds)
    print(f"CPU a turn: {ours:.2f} ms here, {theirs:.2f} ms in {other}")
    print(f"ratio {ours / theirs:.3f} (rounds from {ratios[0]:.3f} to {ratios[-1]:.3f})")
    return 0 if ours <= theirs else 1


def _round(other: Path, batches: int) -> tuple[float, float]:
    """The mean CPU ms a turn of each checkout. The first batch only warms up."""
    with _start(_THIS) as ours, _start(other) as theirs:
        times: dict[subprocess.Popen[str], list[float]] = {ours: [], theirs: []}
        for number in range(1 + batches):
            for process in (ours, theirs) if number % 2 else (theirs, ours):
                print(file=process.stdin, flush=True)
                if not (line := process.stdout.readline()):
                    raise SystemExit("a checkout could not play its turns")
                times[process].append(float(line))
    return fmean(times[ours][1:]), fmean(times[theirs][1:])


def _start(checkout: Path) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, __file__, checkout, "--serve"],
        env=os.environ | {"PYTHONPATH": str(checkout)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


async def _serve(checkout: Path) -> None:
    """For each line of input, play a batch and print its CPU ms a turn."""
    from workload import Workload

    import legate

    assert Path(legate.__file__).parents[1] == checkout, f"{legate.__file__} was imported instead"
    with tempfile.TemporaryDirectory() as home, legate.Legate(home=home) as app:
        work = Workload(app)
        async with work.agent:
            for _ in sys.stdin:
                began = time.process_time()
                for _ in range(_TURNS_A_BATCH):
                    await work.play(f"s{work.turns}", 0)
                print(1000 * (time.process_time() - began) / _TURNS_A_BATCH, flush=True)
        work.check_additions()


if __name__ == "__main__":
    sys.exit(main())
