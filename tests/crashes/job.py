"""A run of several steps with every kind of effect, a careful operator, and what must then hold."""

import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from legate import Agent, Legate, NotFoundError, ToolContext, tool
from legate.testing import FunctionModel, call
from tests.crashes.victims import instant, note, notes

STRATEGIES = ("plan", "react")
WRITES = ("mail", "copy", "pay")
CALLS = ("price", "mail", "draft", "stock", "copy", "pay")


def _act(context, job, what):
    instant(f"entering {what}")
    note("effects", context.session_id, job, what, context.idempotency_key)
    context.state.add("calls")
    instant(f"leaving {what}")
    return f"{what} done"


@tool(effect="read")
def look(job: str, what: str, context: ToolContext) -> str:
    """Look something up."""
    return _act(context, job, what)


@tool(effect="idempotent")
def save(job: str, what: str, context: ToolContext) -> str:
    """Save something under the call's key."""
    return _act(context, job, what)


@tool(approval=lambda what: what == "pay")
def send(job: str, what: str, context: ToolContext) -> str:
    """Do something that must not happen twice."""
    return _act(context, job, what)


def reply(request):
    """It depends on the request alone, so it is the same in every process."""
    instant("inside the model")
    start = max(n for n, m in enumerate(request.messages) if m.text.startswith("job "))
    job = request.messages[start].text
    batches = {
        0: [("look", "price")],
        1: [("send", "mail"), ("save", "draft"), ("look", "stock"), ("send", "copy")],
        5: [("send", "pay")],
    }
    results = sum(message.role == "tool" for message in request.messages[start:])
    return [
        call(name, job=job, what=what) for name, what in batches.get(results, ())
    ] or "All done."


def clerk(app, strategy):
    model, tools = FunctionModel(reply), [look, save, send]
    return Agent(strategy, model=model, tools=tools, planning_strategy=strategy, app=app)


def acknowledge(event):
    note("acknowledged", event.session_id, event.seq, event.model_dump_json())


def effects(session_id):
    return Counter(what for session, _, what, _ in notes("effects") if session == session_id)


def decide(app, request, **options):
    """Look at the outside world before deciding, as a person would."""
    what = request.arguments["what"]
    if request.kind == "approval":
        return app.pending.approve(request.id, **options)
    if effects(request.session_id)[what]:
        return app.pending.resolve(request.id, result=f"{what} done", **options)
    return app.pending.retry(request.id, **options)


def begin(agent, session_id, **options):
    """Resume the session, or start it if there is none."""
    try:
        return agent.resume(session_id, **options)
    except NotFoundError:
        return agent.ask(f"job {session_id}", session_id=session_id, **options)


def finish(app, agent, session_id):
    result = begin(agent, session_id, on_event=acknowledge)
    while result.pending:
        result = decide(app, result.pending[0], on_event=acknowledge)
    assert (result.status, result.answer) == ("success", "All done."), result


def work(sessions, make=clerk):
    """Take each session, by its strategy, from wherever it is to its end, all at once."""
    with Legate() as app, ThreadPoolExecutor() as threads:
        agents = {strategy: make(app, strategy) for strategy in set(sessions.values())}
        list(threads.map(partial(finish, app), map(agents.get, sessions.values()), sessions))


def assert_kept(events):
    """Each event that a caller was told of is in its session, unchanged. Gives their number."""
    told = [(seq, text) for of, seq, text in notes("acknowledged") if of == events[0].session_id]
    kept = {event.seq: event.model_dump_json() for event in events}
    lost = [text for seq, text in told if kept.get(seq) != text]
    assert not lost, f"an acknowledged event is missing or changed: {lost[0]}"
    return len(told)


def check_store(app, home):
    """Assert that the store is whole, and has never taken a crash for a lost tail."""
    assert (problems := app.audit.verify().problems) == [], problems
    assert (rewinds := app.audit.log(action="store.rewound")) == [], rewinds
    with closing(sqlite3.connect(home / "legate.db")) as database:
        assert (faults := database.execute("PRAGMA integrity_check").fetchall()) == [("ok",)], (
            faults
        )


def check(app, session_id, keyed=CALLS):
    """Assert the guarantees of a finished session, and count what its crashes came to.

    Each call in `keyed` must have had one idempotency key, however often it was made.
    """
    events = app.sessions.events(session_id)
    done = effects(session_id)
    assert sorted(done) == sorted(CALLS)
    assert [done[what] for what in WRITES] == [1, 1, 1]
    keys = {(c, key) for of, _, c, key in notes("effects") if of == session_id and c in keyed}
    assert len(keys) == len({key for _, key in keys}) == len(keyed)

    finished = [event.data for event in events if event.type == "tool.finished"]
    assert sorted(data["result"] for data in finished) == sorted(f"{c} done" for c in CALLS)
    own = sum(data["given_by"] is None for data in finished)
    assert app.sessions.state(session_id) == {"calls": own}
    assert app.sessions.replay(session_id).identical == 1

    kinds = Counter(event.data.get("decision", event.type) for event in events)
    return Counter(
        {
            "acknowledged events, all kept": assert_kept(events),
            "writes, each made once": len(WRITES),
            "unknown outcomes, resolved as done": kinds["resolved"],
            "unknown outcomes, retried as not done": kinds["retried"],
            "reads and idempotent calls made again": done.total() - len(CALLS),
            "model calls made again": kinds["model.requested"] - kinds["model.responded"],
            "sessions, each replayed identically": 1,
        }
    )
