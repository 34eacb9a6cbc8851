"""Erasing one small session of a large store: its time, its writes, and how long others wait.

Sessions have one turn, of a message and an answer of 500 words each, and are in the read models.
Another process takes turns and lists sessions all the while. Linux only.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import os
import random
import sqlite3
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

from legate import Agent, Legate
from legate.testing import FunctionModel

sys.path.insert(0, str(Path(__file__).parents[1]))

_chance = random.Random(0)
_WORDS = [f"{_chance.getrandbits(_chance.randint(12, 36)):x}" for _ in range(200_000)]
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
_READER_S = 5


def text():
    return " ".join(_chance.choices(_WORDS, cum_weights=_ZIPF, k=500))


def agent_of(app):
    return Agent("a", model=FunctionModel(lambda request: text()), app=app)


def size_of(app):
    recorder = app._ctx.log.recorder
    if isinstance(recorder.location, Path):
        return recorder.location.stat().st_size
    return recorder.query("SELECT pg_database_size(current_database())")[0][0]


async def fill(app, megabytes):
    agent = agent_of(app)
    while size_of(app) < megabytes * 10**6:
        users = (f"user{_chance.randrange(10**6)}@example.com" for _ in range(100))
        await asyncio.gather(*(agent.ask_async(text(), user_id=user) for user in users))
        app.sessions.list(limit=1)


def keep_writing(started, done, longest):
    """Notes the longest turn, and the longest listing."""
    with Legate() as app:
        agent = agent_of(app)
        while not done.is_set():
            for index, work in enumerate(
                [lambda: agent.ask("Hi."), lambda: app.sessions.list(limit=1)]
            ):
                began = time.perf_counter()
                work()
                took = time.perf_counter() - began
                longest[index] = max(longest[index], took) if started.is_set() else 0
            started.set()
            time.sleep(0.02)


def bytes_written():
    return int(Path("/proc/self/io").read_text().split()[3])


def erase(app, label, with_reader=False):
    agent_of(app).ask(text(), session_id="erased")
    processes = multiprocessing.get_context("spawn")
    started, done, longest = processes.Event(), processes.Event(), processes.Array("d", 2)
    (writer := processes.Process(target=keep_writing, args=(started, done, longest))).start()
    started.wait()
    if with_reader:
        reader = sqlite3.connect(app._ctx.settings.database, check_same_thread=False)
        reader.executescript("BEGIN; SELECT count(*) FROM streams")
        threading.Timer(_READER_S, reader.close).start()
    began, written = time.perf_counter(), bytes_written()
    app.sessions.delete("erased")
    took, written = time.perf_counter() - began, bytes_written() - written
    done.set()
    writer.join()
    assert writer.exitcode == 0
    cells = f"{size_of(app) / 1e6:,.0f} MB", label, f"{took:.1f} s", f"{written / 1e6:,.0f} MB"
    print("|", " | ".join([*cells, *(f"{each:.2f} s" for each in longest)]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("megabytes", type=int, nargs="*", default=[100, 1000])
    parser.add_argument("--postgres", action="store_true", help="on a cluster of its own")
    options = parser.parse_args()
    with ExitStack() as stack:
        os.environ["LEGATE_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
        if options.postgres:
            from tests.postgres.cluster import Cluster

            os.environ.update(stack.enter_context(Cluster()).new_store())
        app = stack.enter_context(closing(Legate()))
        print("| Store | Erasure | Time | Written by it | Longest turn | Longest list |")
        print("|---|---|---|---|---|---|")
        for megabytes in options.megabytes:
            asyncio.run(fill(app, megabytes))
            erase(app, "first")
            erase(app, "next")
            if not options.postgres:
                erase(app, f"with a reader for {_READER_S} s", with_reader=True)


if __name__ == "__main__":
    main()
