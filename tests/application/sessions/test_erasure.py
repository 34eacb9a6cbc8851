import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from legate import Agent, ConfigurationError, Legate, NotFoundError, tool
from legate.testing import FunctionModel, call
from tests.kit import assert_sound, scripted, send, sql

parrot = FunctionModel(lambda request: f"{len(request.messages)} {request.messages[-1].text}")


def everything_in(home):
    return b"".join(file.read_bytes() for file in home.iterdir() if not file.name.endswith("locks"))


@pytest.mark.sqlite
def test_no_file_of_the_store_holds_an_erased_users_content_names_or_keys(app, home):
    """Enough interleaved rows that pages split and move, as in a store that is in use."""
    chance = random.Random(1)
    agent = Agent("a", model=parrot, app=app)
    for number in range(240):
        user = chance.choice(["zebrauser", "stayinguser"])
        text = f"{user}word{number} " * chance.randint(1, 300)
        agent.ask(text, session_id=f"{user}-{number % 20}", user_id=user, state={user: user})
        if number % 7 == 0:
            app.sessions.list()
    gated = tool(name="send", approval=True)(send.run)
    waiting, _ = scripted(app, [call("send", to="zebrauser")], tools=[gated])
    waiting.ask("go", user_id="zebrauser")
    theirs = [row.id for row in app.sessions.list(user_id="zebrauser")]
    keys = [app._ctx.log.find("session", each).wrapped_key for each in theirs]

    with Legate() as another_process:
        another_process.sessions.list()
        assert app.sessions.delete(user_id="zebrauser").erased == theirs
        left = everything_in(home)
    assert b"zebra" not in left
    assert b"stayinguser" in left
    assert not any(key in left for key in keys)
    assert (app.pending.list(), app.sessions.list(q="zebrauserword1")) == ([], [])
    assert len(app.audit.log(action="session.erased")) == len(theirs)
    assert_sound(app)


def test_a_deleted_id_starts_a_new_empty_session_in_every_process(app):
    agent = Agent("a", model=parrot, app=app)
    agent.ask("one", session_id="s", user_id="ada", state={"k": 1})
    Legate().sessions.delete("s")
    with pytest.raises(NotFoundError):
        app.sessions.events("s")
    assert agent.ask("two", session_id="s", user_id="bob").answer == "1 two"
    assert app.sessions.state("s") == {}
    assert_sound(app)


def test_copies_that_remain_are_named_however_far_removed(app):
    Agent("a", model=parrot, app=app).ask("one", session_id="s")
    app.sessions.fork("s", 1, new_id="child")
    app.sessions.fork("child", 2, new_id="grandchild")
    app.sessions.import_file(app.sessions.export("s").encode(), new_id="imported")
    app.sessions.fork("child", 1, new_id="early")
    assert app.sessions.delete("child").copies == ["early", "grandchild"]
    preview = app.sessions.delete("s", dry_run=True)
    assert (preview.erased, preview.copies) == (["s"], ["early", "grandchild", "imported"])
    assert app.sessions.delete("s") == preview


def test_erasing_by_age_goes_by_the_latest_event(app, monkeypatch):
    agent = Agent("a", model=parrot, app=app)
    with monkeypatch.context() as long_ago:
        long_ago.setattr("legate.store.stream.now", lambda: 10**15)
        agent.ask("one", session_id="old")
        agent.ask("one", session_id="revived")
    agent.ask("two", session_id="revived")
    assert app.sessions.delete(older_than=timedelta(days=30)).erased == ["old"]
    assert [row.id for row in app.sessions.list()] == ["revived"]


@pytest.mark.parametrize(
    "given", [{}, {"session_id": "s", "user_id": "u"}, {"older_than": timedelta(-1)}]
)
def test_an_unclear_request_erases_nothing(app, given):
    with pytest.raises(ConfigurationError):
        app.sessions.delete(**given)


def test_a_running_session_is_cancelled_first(app):
    began, results = threading.Event(), []
    hang = tool(name="hang", effect="read")(lambda: began.set() or asyncio.Event().wait())
    agent, _ = scripted(app, [call("hang")], tools=[hang])
    asking = threading.Thread(target=lambda: results.append(agent.ask("go", session_id="s")))
    asking.start()
    began.wait()
    assert app.sessions.delete("s").erased == ["s"]
    asking.join()
    assert (results[0].status, app.audit.verify().ok) == ("cancelled", True)


def test_an_erased_chain_is_still_checked_and_a_damaged_session_can_be_erased(app, home):
    Agent("a", model=parrot, app=app).ask("one", session_id="s")
    sql(home, "UPDATE stored_events SET topic = 'plan.made' WHERE topic = 'run.started'")
    assert app.sessions.delete("s").erased == ["s"]
    assert [problem.seq for problem in app.audit.verify().problems] == [3]
    sql(home, "UPDATE stored_events SET topic = 'run.started' WHERE topic = 'plan.made'")
    assert app.audit.verify().ok
    sql(home, "DELETE FROM stored_events WHERE topic = 'session.erased'")
    assert "no tombstone" in app.audit.verify().problems[0].reason


def test_all_of_a_users_runs_are_stopped_before_the_first_session_is_erased(app):
    began, statuses = threading.Event(), []

    async def waits(request):
        began.set()
        try:
            await asyncio.sleep(60)
        finally:
            statuses.append(bool(app._ctx.log.find("session", "newer")))

    live = Agent("live", model=FunctionModel(waits), app=app)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(live.ask, "go", user_id="ann")
        assert began.wait(60)
        Agent("a", model=parrot, app=app).ask("go", session_id="newer", user_id="ann")
        assert len(app.sessions.delete(user_id="ann").erased) == 2
    assert (running.result().status, statuses) == ("cancelled", [True])


def test_erasures_at_the_same_moment_all_finish(app):
    agent = Agent("a", model=parrot, app=app)
    ids = [agent.ask("go").session_id for _ in range(24)]
    with ThreadPoolExecutor(8) as threads:
        assert [each.erased[0] for each in threads.map(app.sessions.delete, ids)] == ids
    assert app.audit.verify().ok


@pytest.mark.parametrize("topic", ["session.started", "run.finished"])
@pytest.mark.parametrize("damage", ["state = x'00'", "originator_version = 'x'"])
@pytest.mark.sqlite
def test_a_malformed_row_stops_no_erasure(app, home, topic, damage):
    for name in "abc":
        Agent("a", model=parrot, app=app).ask("zebrafish", session_id=name, user_id="u")
    app.sessions.list()
    stream_id = app._ctx.log.find("session", "b").stream_id
    where = "WHERE originator_id = ? AND topic = ?"
    sql(home, f"UPDATE stored_events SET {damage} {where}", stream_id, topic)
    assert sorted(app.sessions.delete(user_id="u").erased) == ["a", "b", "c"]
    assert b"zebrafish" not in everything_in(home)
    assert {problem.stream_id for problem in app.audit.verify().problems} == {stream_id}


def test_state_is_set_beside_a_decision(app, monkeypatch):
    gated = tool(name="send", approval=True)(send.run)
    assert scripted(app, [call("send", to="ada")], tools=[gated])[0].ask("go").pending
    actor_id = app._ctx.actor_id

    async def after_a_decision():
        with Legate() as other:
            for each in await other.pending.list_async():
                await other.pending.approve_async(each.id, resume=False)
        return await actor_id()

    monkeypatch.setattr(app._ctx, "actor_id", after_a_decision)
    assert app.sessions.set_state("last", {"a": 1}) == {"a": 1}
    assert app.pending.list() == []
    assert_sound(app)
