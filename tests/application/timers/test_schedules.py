import asyncio
from datetime import UTC, datetime, timedelta
from itertools import accumulate

import pytest

from legate import Agent, Legate
from legate.api import create_app
from legate.application.binding.cache import ActiveAgentCache
from legate.application.sync import run_blocking
from legate.application.timers import schedules
from legate.application.timers.waker import Waker
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.schedules import RESTORED, STILL_GOING, next_tick
from legate.testing import FunctionModel
from tests.api.serving import TOKEN, eventually, ok, problem, served
from tests.kit import assert_sound

YEARLY = {"agent": "a", "cron": "0 0 1 1 *", "input": "Report."}


@pytest.fixture
def agent(app):
    return reporter(app)


def reporter(app):
    return Agent("a", model=FunctionModel(lambda request: "Done."), app=app)


@pytest.fixture
def long_ago(monkeypatch):
    """Schedules are added as if three years ago."""

    def earlier(cron, zone, now):
        return next_tick(cron, zone, now - timedelta(days=3 * 366))

    monkeypatch.setattr(schedules, "next_tick", earlier)


@pytest.mark.parametrize(
    ("cron", "start", "ticks"),
    [
        ("30 2 * * *", "03-27T12:00", ["03-28T01:00", "03-29T00:30"]),
        ("30 2 * * *", "10-30T12:00", ["10-31T00:30", "11-01T01:30"]),
        ("30 2 * * *", "10-31T01:10", ["11-01T01:30"]),
        ("30 * * * *", "10-31T00:00", ["10-31T00:30", "10-31T01:30", "10-31T02:30"]),
        ("30 * * * *", "03-28T00:00", ["03-28T00:30", "03-28T01:30"]),
    ],
)
def test_the_hours_that_summer_time_skips_and_repeats(cron, start, ticks):
    first = datetime.fromisoformat(f"2027-{start}Z")
    found = accumulate(ticks, lambda at, _: next_tick(cron, "Europe/Paris", at), initial=first)
    assert [f"{each:%m-%dT%H:%M}" for each in found][1:] == ticks


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"cron": "daily"}, "five fields"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"timezone": "Mars/Base"}, "unknown time zone"),
        ({"timezone": ""}, "unknown time zone"),
        ({"agent": "nobody"}, "nobody"),
        ({"input": " "}, "empty"),
    ],
)
def test_a_bad_schedule_is_refused(app, agent, given, cause):
    with pytest.raises((ConfigurationError, NotFoundError), match=cause):
        app.schedules.add("n", **YEARLY | given)
    assert app.schedules.list() == []


@pytest.mark.slow
def test_missed_ticks_start_one_run(app, agent, long_ago):
    app.schedules.add("n", **YEARLY)
    (result,) = app.timers.wake()
    (row,) = app.schedules.list()
    assert (result.answer, row.last_session) == ("Done.", result.session_id)
    assert row.next_at > datetime.now(UTC)
    assert app.timers.wake() == []
    assert_sound(app)


@pytest.mark.slow
def test_a_tick_is_taken_once_and_skipped_while_the_last_run_is_going(
    app, agent, long_ago, monkeypatch
):
    app.schedules.add("n", **YEARLY)
    agents = ActiveAgentCache(app._ctx)

    async def race(timer):
        return await asyncio.gather(*(Waker(app._runner, agents).fire(timer) for _ in range(4)))

    monkeypatch.setattr("legate.domain.schedules.next_tick", lambda cron, zone, now: now)
    assert len(set(filter(None, run_blocking(race(*app.timers.due()))))) == 1
    assert [each.answer for each in app.timers.wake()] == ["Done."]
    assert (app.schedules.list()[0].skipped, len(app.sessions.list())) == (STILL_GOING, 1)
    run_blocking(agents.close())


@pytest.mark.slow
def test_a_restore_repeats_no_tick_and_revives_no_schedule(home, tmp_path, long_ago):
    with Legate() as app:
        app.register(reporter(app))
        for name in ("kept", "removed"):
            app.schedules.add(name, **YEARLY)
        app.db.backup(tmp_path / "backup")
        app.timers.wake()
        app.schedules.remove("removed")
    with Legate() as app:
        app.db.restore(tmp_path / "backup", reason="a test")
    with Legate() as app:
        assert [(each.name, each.skipped) for each in app.schedules.list()] == [("kept", RESTORED)]
        assert app.timers.due() == []


@pytest.mark.slow
def test_a_server_takes_a_schedule_and_runs_it(home, long_ago):
    with Legate(api_token=TOKEN) as app:
        app.register(reporter(app))
        with served(create_app(app)) as client:
            url, body = "/api/v1/schedules", {"name": "n"} | YEARLY
            assert client.post(url, json=body).status_code == 201
            assert "already" in problem(client.post(url, json=body), 409)
            assert eventually(lambda: app.sessions.list(status="success"))
            assert ok(client.get(url))["items"][0]["last_session"]
            assert client.delete(f"{url}/n").status_code == 204
            assert "unknown schedule" in problem(client.delete(f"{url}/n"), 404)
