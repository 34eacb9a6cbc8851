"""The job, noting as acknowledged only what must outlive a power cut, and a record of its cuts."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from legate import Agent, Legate, ToolContext, tool
from legate.api import create_app
from legate.testing import FunctionModel
from tests.api.serving import TOKEN, eventually, ok, served
from tests.crashes import job, victims
from tests.crashes.disk import Disk

HOME = Path("home")
NOTES = [Path("acknowledged"), Path("effects")]


def clerk(app, strategy):
    """As `job.clerk`. A write that begins acknowledges its request, and all before it."""
    plain_send = job.send.run

    @tool(approval=lambda what: what == "pay")
    def send(job: str, what: str, context: ToolContext) -> str:
        """Do something that must not happen twice."""
        _acknowledge(_up_to_start(app.sessions.events(context.session_id), what))
        return plain_send(job, what, context)

    model, tools = FunctionModel(job.reply), [job.look, job.save, send]
    return Agent(strategy, model=model, tools=tools, planning_strategy=strategy, app=app)


def _up_to_start(events, what):
    """The last event of a call that is running is the one that let it start."""
    addresses = [(event.path, event.data.get("ordinal")) for event in events]
    calls = (event for event in events if event.type == "tool.requested")
    request = next(event for event in calls if event.data["arguments"]["what"] == what)
    own = addresses[request.seq - 1]
    return events[: max(seq for seq, address in enumerate(addresses, 1) if address == own)]


def _acknowledge(events):
    known = {(session_id, seq) for session_id, seq, _ in victims.notes("acknowledged")}
    for event in events:
        if (event.session_id, event.seq) not in known:
            job.acknowledge(event)


def finish(app, agent, session_id):
    """As `job.finish`. A result or a decision that is returned acknowledges its whole session."""

    def returned(result):
        _acknowledge(app.sessions.events(session_id))
        victims.instant("after a result")
        return result

    result = returned(job.begin(agent, session_id))
    while result.pending:
        returned(job.decide(app, result.pending[0], resume=False))
        result = returned(agent.resume(session_id))
    assert (result.status, result.answer) == ("success", "All done."), result


def ask(app):
    """Finish a session of each strategy, both at once."""
    sessions = job.STRATEGIES
    with ThreadPoolExecutor() as threads:
        list(threads.map(partial(finish, app), [clerk(app, s) for s in sessions], sessions))
    return sessions


def post(app):
    """Finish a session that a server begins. Its 202 acknowledges the message."""
    agent, session_id = clerk(app, "react"), "posted"
    message = {"input": f"job {session_id}", "session_id": session_id}
    with served(create_app(app)) as client:
        headers = {"Idempotency-Key": session_id}
        ticket = ok(client.post("/api/v1/agents/react/runs", json=message, headers=headers), 202)
        events = app.sessions.events(session_id)
        _acknowledge(events[: next(e.seq for e in events if e.type == "run.queued")])
        victims.instant("after a 202")
        run = f"/api/v1/sessions/{session_id}/runs/{ticket['run_id']}"
        assert eventually(lambda: ok(client.get(run))["status"] in ("suspended", "success"))
    finish(app, agent, session_id)
    return [session_id]


def open_app():
    return Legate(home=HOME, api_token=TOKEN)


def record(work):
    """Do the work from wherever it is, and save what a cut at each instant would have left."""
    disk = Disk(HOME, NOTES)
    disk.take_over_syncs()
    victims.watch(disk.cut)
    victims.checkpoint_often()
    with open_app() as app:
        work(app)
        disk.cut("before closing")
    disk.cut("after closing")
    Path("cuts").write_bytes(pickle.dumps(disk.cuts))
