import asyncio
import os
import resource
import signal
import time
from pathlib import Path

import pytest

from legate import Agent, ConflictError, Legate, StoreError, ToolContext, tool
from legate.testing import FunctionModel, ScriptedModel, call
from tests.crashes.victims import died, instant, note, notes, start
from tests.kit import assert_sound, data, types
from tests.servers import base
from tests.servers.openai import OpenAIServer

pytestmark = pytest.mark.slow


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def ran():
    return sorted(name for name, _ in notes("ran"))


async def _count(name: str, context: ToolContext) -> str:
    """Count a call. Its name says how it ends."""
    if name == "third":
        while sum(event == "tool.finished" for (event,) in notes("told")) < 2:
            await asyncio.sleep(0.01)
    note("ran", name, context.idempotency_key)
    instant(name)
    if name == "raises":
        raise RuntimeError("it broke")
    while name == "waits" and not Path("go").exists():
        await asyncio.sleep(0.01)
    return f"counted {name}"


def counter(app, names=(), model=None, **options):
    """An agent that calls its tool with all the names at once."""

    def reply(request):
        note("asked", request.messages[-1].role)
        first = len(request.messages) == 1
        return [call("count", name=name) for name in names] if first else "Counted."

    count = tool(name="count", **options)(_count)
    model = model or FunctionModel(reply)
    return Agent("counter", model=model, tools=[count], planning_strategy="react", app=app)


def ask(names=(), model=None, options=None):
    agent = counter(Legate(), names, model, **options or {})
    agent.ask("Count.", session_id="s", on_event=lambda event: note("told", event.type))


@pytest.mark.parametrize(
    ("name", "status"), [("killed", "unknown"), ("waits", "unknown"), ("raises", "error")]
)
def test_a_call_cut_short_has_one_honest_outcome_and_the_next_request_is_valid(
    app, serve, name, status
):
    def script(body):
        return base.call("count", name=name) if len(body["messages"]) == 1 else "Fine."

    server = serve(OpenAIServer(script))
    options = {"timeout": 2} if name == "waits" else {}  # A cancel waits for a write.
    process = start(ask, (), server.model, options, fuse="killed")
    if name == "waits":
        wait_until(ran)
        assert app.sessions.cancel("s").status == "cancelled"
    assert died(process) == (name == "killed")

    assert counter(app, model=server.model).ask("And now?", session_id="s").answer == "Fine."
    (outcome,) = data(app, "tool.finished")
    assert outcome["status"] == status
    assert ("may or may not" in outcome["error"]) == (status == "unknown")
    assert ran() == [name]
    assert_sound(app)


THREE = ("first", "second", "third")


@pytest.mark.parametrize("effect", ["read", "idempotent"])
def test_only_the_unfinished_call_runs_again_if_it_is_safe_and_with_its_key(app, effect):
    assert died(start(ask, THREE, None, {"effect": effect}, fuse="third"))
    assert app.sessions.get("s").status == "interrupted"
    assert counter(app, effect=effect).resume("s").answer == "Counted."
    assert ran() == [*THREE, "third"]
    assert len(set(notes("ran"))) == 3
    assert notes("asked") == [("user",), ("tool",)]
    assert_sound(app)


@pytest.mark.parametrize(
    ("decision", "given", "again", "seen"),
    [
        ("retry", {}, ["third"], "counted third"),
        ("resolve", {"result": "it went out"}, [], "it went out"),
        ("resolve", {"error": "it bounced"}, [], "Error: it bounced"),
    ],
)
def test_an_unfinished_write_waits_for_a_person(app, decision, given, again, seen):
    assert died(start(ask, THREE, fuse="third"))
    agent = counter(app)
    (request,) = agent.resume("s").pending
    assert (request.kind, request.arguments) == ("unknown_outcome", {"name": "third"})
    assert agent.resume("s").pending == [request]
    assert ran() == list(THREE)

    assert getattr(app.pending, decision)(request.id, **given).answer == "Counted."
    assert ran() == [*THREE, *again]
    assert app.sessions.messages("s")[-2].text == seen
    assert notes("asked") == [("user",), ("tool",)]
    assert_sound(app)


def test_each_decision_reaches_its_own_call_after_a_restart(app):
    assert not died(start(ask, "abc", None, {"approval": True}))
    _alive = counter(app, approval=True)
    ids = {request.arguments["name"]: request.id for request in app.pending.list()}
    assert len(set(ids.values())) == 3

    assert app.pending.approve(ids["c"]).status == "suspended"
    assert ran() == ["c"]
    assert app.pending.deny(ids["a"], reason="not this one").status == "suspended"
    assert app.pending.approve(ids["b"]).answer == "Counted."
    with pytest.raises(ConflictError, match="already approved"):
        app.pending.approve(ids["b"])

    assert ran() == ["b", "c"]
    decided = [event for event in app.sessions.events("s") if event.type == "pending.decided"]
    assert [(event.data["id"], event.data["decision"]) for event in decided] == [
        (ids["c"], "approved"),
        (ids["a"], "denied"),
        (ids["b"], "approved"),
    ]
    assert {event.actor for event in decided} == {app.sessions.events("s")[0].actor}
    assert_sound(app)


def test_a_run_whose_owner_lives_is_not_resumed_even_while_it_is_frozen(app):
    process = start(ask, ["waits"])
    wait_until(ran)
    agent = counter(app)
    for sent in (signal.SIGSTOP, signal.SIGCONT):
        os.kill(process.pid, sent)
        assert app.sessions.get("s").status == "running"
        with pytest.raises(ConflictError, match="running in a live process"):
            agent.resume("s")
    Path("go").touch()
    assert not died(process)
    assert agent.resume("s").answer == "Counted."
    assert ran() == ["waits"]
    assert "run.resumed" not in types(app)


def race(command, request_id, options):
    app = Legate()
    _alive = counter(app, **options)
    note("ready")
    wait_until(lambda: len(notes("ready")) == 4)
    try:
        app.sessions.resume("s") if command == "resume" else app.pending.approve(request_id)
    except ConflictError:
        note("refused")


def test_processes_that_resume_at_once_make_one_execution(app):
    options = {"effect": "idempotent"}
    assert died(start(ask, ["waits"], None, options, fuse="waits"))
    racers = [start(race, "resume", None, options) for _ in range(4)]
    wait_until(lambda: len(notes("refused")) == 3)
    Path("go").touch()
    assert not any(map(died, racers))
    assert ran() == ["waits", "waits"]
    assert_sound(app)


def test_processes_that_approve_at_once_make_one_decision_and_one_execution(app):
    options = {"approval": True}
    (request,) = counter(app, "a", **options).ask("Count.", session_id="s").pending
    assert not any(map(died, [start(race, "approve", request.id, options) for _ in range(4)]))
    assert (ran(), len(notes("refused")), len(data(app, "pending.decided"))) == (["a"], 3, 1)
    assert_sound(app)


def ask_until_the_disk_is_full(room):
    app = Legate()
    agent = counter(app, "a")
    agent.ask("Count.", session_id="first")
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    size = Path("home/legate.db-wal").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + room, resource.RLIM_INFINITY))
    with pytest.raises(StoreError, match=r"legate\.db failed"):  # noqa: PT012
        for number in range(100):
            note("answered", agent.ask("Count.", session_id=f"s{number:02}").session_id)


@pytest.mark.parametrize("room", range(0, 160_000, 20_000))
def test_a_full_disk_fails_the_run_and_leaves_the_log_valid(app, room):
    assert not died(start(ask_until_the_disk_is_full, room))
    status = {row.id: row.status for row in app.sessions.list()}
    answered = ["first", *(name for (name,) in notes("answered"))]
    assert [status.pop(name) for name in answered] == ["success"] * len(answered)
    assert list(status.values()) in ([], ["interrupted"])
    assert_sound(app)

    agent = counter(app, "a")
    for name in status:
        agent.resume(name)
    assert len(notes("ran")) == len(set(notes("ran")))


def test_a_link_to_the_store_leads_to_the_same_owner(app, home):
    process = start(ask, ["waits"])
    wait_until(ran)
    Path("other").mkdir()
    for name in ("legate.db", "master.key"):
        Path("other", name).symlink_to(home / name)
    with Legate(home="other") as linked, pytest.raises(ConflictError, match="live process"):
        linked.sessions.resume("s")
    Path("go").touch()
    assert not died(process)


def test_a_background_write_that_died_is_not_made_again_unasked(app):
    options = {"background": True}
    assert died(start(ask_and_wait, options, fuse="asked"))
    model = ScriptedModel([call("count", name="waits")])
    (request,) = counter(app, model=model, **options).ask("Again.", session_id="s").pending
    assert ("may have had its effect" in request.why, ran()) == (True, ["waits"])
    assert_sound(app)


def ask_and_wait(options):
    agent = counter(Legate(), ["waits"], **options)
    agent.ask("Count.", session_id="s")
    wait_until(ran)
    instant("asked")
