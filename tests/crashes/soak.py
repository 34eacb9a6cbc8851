"""Kill busy processes at random instants, and check every session that their successors finish."""

import argparse
import os
import random
import tempfile
import time
from collections import Counter
from contextlib import chdir

from legate import Legate
from tests.crashes import job
from tests.crashes.victims import died, start

ROUNDS_A_STORE = 5


def soak(kills, seed):
    chance, counts = random.Random(seed), Counter(kills=0)
    while counts["kills"] < kills:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            os.environ["LEGATE_HOME"] = folder
            for number in range(ROUNDS_A_STORE):
                counts += _round(number, chance, kills - counts["kills"])
            with Legate() as app:
                assert app.audit.verify().problems == []
    return counts


def _round(number, chance, most):
    """Two processes share the store, each with a session of each strategy."""
    lives = [{f"{who}{number}-{s}": s for s in ("plan", "react")} for who in "ab"]
    counts, waiting, patience = Counter(), lives, 0.1
    while waiting:
        processes = [start(job.work, sessions) for sessions in waiting]
        for process in processes[: most - counts["kills"]]:
            time.sleep(chance.uniform(0, patience))
            process.kill()
        waiting = [sessions for sessions, p in zip(waiting, processes, strict=True) if died(p)]
        counts["kills"] += len(waiting)
        patience *= 1.25  # So that a slow machine gets on too.
    with Legate() as app:
        return sum((job.check(app, each) for sessions in lives for each in sessions), counts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name, count in soak(options.kills, options.seed).items():
        print(f"{count:>7}  {name}")
