"""Kill busy processes at random instants, and check every session that their successors finish."""

import argparse
import os
import random
import struct
import tempfile
import time
from collections import Counter
from contextlib import chdir, contextmanager, suppress
from multiprocessing import Pipe, forkserver
from pathlib import Path

from legate import Legate
from tests.crashes import hazards, job
from tests.crashes.hazards import HOME, Fork
from tests.crashes.victims import PRELOADED, died, notes, start

ROUNDS_A_STORE = 5
SHARE_THAT_FORKS = 0.4
COMMANDS = {
    ("session", "list"): 6,
    ("pending", "list"): 2,
    ("audit", "verify"): 1,
    ("db", "backup", "--force", "backup.db"): 1,
}
RESTARTS = "restarts of the write-ahead log, each after a checkpoint"


def soak(kills, seed):
    chance, counts = random.Random(seed), Counter(kills=0)
    while counts["kills"] < kills:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            os.environ["LEGATE_HOME"] = str(folder / HOME)
            sessions = []
            for number in range(ROUNDS_A_STORE):
                lives = [{f"{who}{number}-{s}": s for s in job.STRATEGIES} for who in "ab"]
                sessions += [each for life in lives for each in life]
                counts += _round(lives, chance, kills - counts["kills"], has_store=number > 0)
            counts += _check(sessions)
    assert counts[RESTARTS], "the write-ahead log was never seen to restart"
    return counts


def _round(lives, chance, most, has_store):
    """Start a process for each life's sessions, and again after each kill, until all are done."""
    counts, patience, salts = Counter(), 0.1, set()
    with _lifeline() as lifeline:
        while lives:
            victims = [start(hazards.work, life, _fork(chance), lifeline) for life in lives]
            command = start(hazards.command, *_command(chance, has_store))
            for victim in victims[: most - counts["kills"]]:
                salts |= _watch_log(chance.uniform(0, patience))
                victim.kill()
            lives = [life for life, victim in zip(lives, victims, strict=True) if died(victim)]
            assert not died(command)
            counts.update(kills=len(lives), commands=1)
            patience *= 1.25  # So that a slow machine gets on too.
    counts[RESTARTS] = sum(salt + 1 in salts for salt in salts)
    return counts


@contextmanager
def _lifeline():
    """A pipe's end for processes to hold. Leaving waits for all that do, orphans included."""
    watched, held = Pipe(duplex=False)
    with watched:
        try:
            yield held
        finally:
            held.close()
            assert watched.poll(2 * hazards.LIFETIME_S), "a process was left behind"


def _fork(chance):
    if chance.random() > SHARE_THAT_FORKS:
        return None
    return Fork(
        after_s=chance.uniform(0, 0.1),
        session_id=f"child-{chance.randbytes(6).hex()}",
        strategy=chance.choice(job.STRATEGIES),
        inherits_agent=chance.random() < 0.5,
    )


def _command(chance, has_store):
    """Some rightly refuse to run where there is no store yet."""
    [words] = chance.choices(list(COMMANDS), COMMANDS.values())
    return words if has_store else ("session", "list")


def _watch_log(seconds):
    """The salts in the write-ahead log's header. SQLite adds one to it at each restart."""
    salts, end = set(), time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        with suppress(FileNotFoundError, struct.error), (HOME / "legate.db-wal").open("rb") as log:
            salts.update(struct.unpack(">16xI", log.read(20)))
        time.sleep(min(left, 0.005))
    return salts


def _check(sessions):
    children = [session_id for (session_id,) in notes("forks")]
    assert sorted(notes("children that succeeded")) == sorted(notes("forks")), "a child failed"
    counts = Counter(forks=len(children))
    counts["passes over the store's files"] = Path("passes").stat().st_size
    with Legate() as app:
        job.check_store(app, HOME)
        return sum((job.check(app, each) for each in sessions + children), counts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    PRELOADED += [
        "tests.crashes.hazards",
        "legate.cli.commands.session.group",
        "legate.cli.commands.pending",
    ]
    forkserver.ensure_running()  # From this folder, where it finds the tests.
    for name, count in soak(options.kills, options.seed).items():
        print(f"{count:>7}  {name}")
