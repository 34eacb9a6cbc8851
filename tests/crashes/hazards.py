"""What endangers a store's locks: reading its files, forking, and commands that come and go."""

import faulthandler
import os
import signal
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import redirect_stderr
from pathlib import Path
from typing import NamedTuple

from legate import Legate, cli
from tests.crashes import job
from tests.crashes.victims import checkpoint_often, note
from tests.kit import read_every_file

HOME = Path("home")
LIFETIME_S = 100


class Fork(NamedTuple):
    """When a victim forks, and the session that its child then runs."""

    after_s: float
    session_id: str
    strategy: str
    inherits_agent: bool


def work(sessions, fork, lifeline):
    """As `job.work`, amid hazards. `lifeline` is a pipe's end, open while it or its child lives."""
    _limit_life()
    checkpoint_often()
    _keep_reading()
    with lifeline, Legate() as app, ThreadPoolExecutor() as threads:
        agents = {strategy: job.clerk(app, strategy) for strategy in job.STRATEGIES}
        runs = [threads.submit(job.finish, app, agents[s], each) for each, s in sessions.items()]
        if fork and wait(runs, fork.after_s).not_done and not os.fork():
            _be_child(app, agents[fork.strategy], fork)
        for run in runs:
            run.result()


def command(*words):
    """Run a `legate` command, which must succeed."""
    with Path(os.devnull).open("w") as nowhere, Path("errors").open("w") as errors:
        os.dup2(nowhere.fileno(), 1)
        with redirect_stderr(errors):
            status = cli.run(list(words))
    assert status == 0, f"`legate {' '.join(words)}` failed: {Path('errors').read_text()}"


def _be_child(app, agent, fork):
    """It never returns, since the rest of its stack is the parent's business."""
    try:
        _limit_life()
        note("forks", fork.session_id)
        _keep_reading()
        if not fork.inherits_agent:
            app = Legate()
            agent = job.clerk(app, fork.strategy)
        with app:
            job.finish(app, agent, fork.session_id)
        note("children that succeeded", fork.session_id)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _limit_life():
    """If this process hangs, show where and end it. No one else could end an orphan."""
    faulthandler.register(signal.SIGALRM, chain=True)
    signal.alarm(LIFETIME_S)


def _keep_reading():
    """Open, read and close every file of the store, until the process ends."""

    def read():
        with Path("passes").open("ab", buffering=0) as tally:
            while True:
                if read_every_file(HOME):
                    tally.write(b".")
                time.sleep(0.002)  # Or it would leave the runs little of the processor.

    threading.Thread(target=read, daemon=True).start()
