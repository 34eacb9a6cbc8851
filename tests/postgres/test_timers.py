"""Real servers and workers, killed while runs sleep."""

import os
from datetime import timedelta

import pytest

from legate import Legate
from legate.application.timers import schedules
from tests.api.serving import eventually
from tests.kit import assert_sound, data
from tests.postgres.fleet import AGENT, Fleet, submit

SLEEPS_FIRST = """

def reply(request):
    last, asked = request.messages[-1], request.messages[0].text
    if last.role == "user":
        return call("sleep", seconds=1)
    return call("send", to=asked) if "slept_until" in last.text else "Done."


clerk = Agent("clerk", model=FunctionModel(reply), tools=["sleep", send])
"""
NEVER_WAKES = """
from legate.application.timers.waker import Waker

Waker.next_due = lambda self: []  # So that the kill comes first, however slow the machine.
"""


def sleep_across_a_kill(fleet, start):
    file, code = fleet.folder / "agents/clerk.py", AGENT.partition("def reply")[0] + SLEEPS_FIRST
    file.write_text(code + NEVER_WAKES)
    names, api = [f"m{n}" for n in range(5)], start()
    assert all(submit(api, name, wait=True)["wakes_at"] for name in names)
    for process in fleet.processes:
        process.kill()
        process.wait()
    killed = {process.pid for process in fleet.processes}
    file.write_text(code)
    start()
    with Legate(autoload=False) as app:
        assert eventually(lambda: len(app.sessions.list(status="success")) == len(names))
        assert sorted(to for to, pid in fleet.sent() if pid not in killed) == names
        assert len(fleet.sent()) == len(names)
        assert all(len(data(app, "pending.decided", name)) == 1 for name in names)
        assert_sound(app)


@pytest.mark.slow
def test_on_sqlite_a_run_sleeps_across_a_kill_and_wakes_once(tmp_path):
    with Fleet(tmp_path, os.environ, lease_s=2) as fleet:
        sleep_across_a_kill(fleet, lambda: fleet.server(LEGATE_WORKER="yes"))


@pytest.mark.postgres
def test_with_two_workers_a_run_sleeps_across_a_kill_and_wakes_once(fleet):
    sleep_across_a_kill(fleet, lambda: fleet.workers(2) and fleet.server())


@pytest.mark.postgres
def test_two_workers_start_one_run_for_each_tick(fleet, monkeypatch):
    fleet.workers(2)
    monkeypatch.setattr(schedules, "next_tick", lambda cron, zone, now: now + timedelta(seconds=1))
    names = [f"n{n}" for n in range(8)]
    with Legate() as app:
        for name in names:
            app.schedules.add(name, agent="clerk", cron="0 0 29 2 *", input=name)
        assert eventually(lambda: len(app.sessions.list(status="success")) >= len(names))
        assert (len(app.sessions.list()), app.timers.due()) == (len(names), [])
    assert sorted(to for to, _ in fleet.sent()) == names
