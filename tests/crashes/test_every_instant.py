import itertools
from pathlib import Path

import pytest

from tests.crashes import job
from tests.crashes.soak import soak
from tests.crashes.victims import died, note, notes, start

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("strategy", ["plan", "react"])
def test_a_kill_at_any_commit_or_inside_any_tool_repeats_no_write_and_loses_nothing(app, strategy):
    agent = job.clerk(app, strategy)
    job.finish(app, agent, "undisturbed")
    inside = [f"{edge} {what}" for what in job.CALLS for edge in ("entering", "leaving")]
    for number, fuse in enumerate(itertools.chain(inside, itertools.count(1))):
        session_id = f"s{number:03}"
        if not died(start(job.work, {session_id: strategy}, fuse=fuse)):
            break
        job.finish(app, agent, session_id)
        job.check(app, session_id)
    assert {label for (label,) in notes("deaths")} == {
        *inside,
        "before a commit",
        "after a commit",
        "inside the model",
    }
    assert app.audit.verify().problems == []


@pytest.mark.parametrize("fuse", [7, 8, 9])
def test_a_run_gets_there_though_every_process_that_resumes_it_is_killed(app, fuse):
    job.finish(app, job.clerk(app, "plan"), "undisturbed")
    deaths = 0
    while died(start(job.work, {"s": "plan"}, fuse=fuse + deaths)):
        deaths += 1
    assert deaths >= 3
    job.check(app, "s")


def test_kills_at_random_instants():
    counts = soak(kills=30, seed=1)
    assert counts["kills"] == 30
    assert counts["sessions, each replayed identically"] >= 4


def test_a_note_that_a_kill_cut_short_was_never_made():
    note("notes", 1)
    with Path("notes").open("a") as file:
        file.write('["cut')
    assert notes("notes") == [(1,)]
    note("notes", 2)
    assert notes("notes") == [(1,), (2,)]
