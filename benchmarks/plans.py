"""Changing one row of a large table by a plan: its time, its memory, and how long others wait.

Another process inserts and updates other rows all the while. Each step runs in a process of its
own. It exits with 1 if a target is missed. It needs PostgreSQL's and MariaDB's programs.
"""

import argparse
import itertools
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

from legate import Legate

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.plans import kit, servers, worlds
from tests.postgres.cluster import Cluster

_ROWS = {
    "sqlite": "WITH RECURSIVE s(n) AS (SELECT 4 UNION ALL SELECT n + 1 FROM s WHERE n < {}) "
    "SELECT n, 'item number ' || n, n FROM s",
    "postgresql": "SELECT n, 'item number ' || n, n FROM generate_series(4, {}) n",
    "mysql": "SELECT seq, concat('item number ', seq), seq FROM seq_4_to_{}",
}
_MAX_RATIO, _MAX_MEGABYTES, _MAX_WAIT_S = 3, 200, 1
_processes = multiprocessing.get_context("spawn")


def keep_writing(world, done, longest):
    with closing(world.connect()) as connection:
        for n in itertools.count(1):
            for sql in (
                f"INSERT INTO items VALUES (-{n}, 'theirs', 0)",
                f"UPDATE items SET price = price + 1 WHERE id = {5001 + n % 4000}",
            ):
                start = time.perf_counter()
                connection.cursor().execute(sql)
                longest.value = max(longest.value, time.perf_counter() - start)
            if done.wait(0.005):
                return


def step(name):
    """Return the seconds that a step takes in a warm process, and that process's peak megabytes."""
    with Legate() as app:
        app.plans.list()
        app.resources.add("warm", (it := app.resources.get("it")).type, it.location, replace=True)
        start = time.perf_counter()
        if name == "execute":
            change = kit.run_sql("UPDATE items SET price = price + 1 WHERE id = 5000")
            assert kit.executed(app, {"Change": [change]}).changed
        else:
            assert app.plans.apply("last").status == "applied"
        seconds = time.perf_counter() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(kind, rows, request, rounds):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["LEGATE_HOME"] = f"{folder}/home"
        world = kind(request)
        world.sql(f"INSERT INTO items {_ROWS[world.type].format(rows)}")
        with Legate() as app:
            world.register(app)
        done, longest = _processes.Event(), _processes.Value("d", 0)
        (writer := _processes.Process(target=keep_writing, args=(world, done, longest))).start()
        with _processes.Pool(1, maxtasksperchild=1) as pool:
            steps = [pool.apply(step, [name]) for name in ("execute", "apply") * rounds]
        done.set()
        writer.join()
        assert not writer.exitcode
        assert world.sql("SELECT price FROM items WHERE id = 5000") == [(5000 + rounds,)]
        os.chdir("/")
    executed, applied = (statistics.median(each[0] for each in steps[n::2]) for n in (0, 1))
    return executed, applied, max(each[1] for each in steps), longest.value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rows", type=int, default=1_000_000)
    given, missed = parser.parse_args(), False
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        started = {"cluster": Cluster(), "mariadb": servers.mariadb(folder)}
        started = {name: stack.enter_context(each) for name, each in started.items()}
        request = SimpleNamespace(getfixturevalue=started.get)
        print("| Database | Rows | Execute | Apply | Ratio | Memory | Longest write of the other |")
        for kind in (worlds.PostgreSql, worlds.MySql, worlds.Sqlite):
            sizes = {n: measure(kind, n, request, given.rounds) for n in (10_000, given.rows)}
            for rows, (executed, applied, megabytes, wait) in sizes.items():
                ratio = applied / sizes[10_000][1]
                missed |= ratio > _MAX_RATIO or megabytes >= _MAX_MEGABYTES or wait >= _MAX_WAIT_S
                times = f"{executed:.2f} s | {applied:.3f} s | {ratio:.2f}"
                print(f"| {kind.type} | {rows:,} | {times} | {megabytes:.0f} MB | {wait:.2f} s |")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
