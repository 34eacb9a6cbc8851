"""A run's status from its read model is the one that its session's events give."""

import gzip
from dataclasses import replace

import pytest

from legate import IntegrityError, Legate, NotFoundError, Result
from legate.application.repositories.sessions import fold
from legate.application.runs.status import WITHDRAWN, find_run, run_status, status_of
from legate.application.runs.suspension import result_of
from legate.application.sync import run_blocking
from legate.domain.messages import NO_USAGE
from legate.domain.session import events as e
from legate.projections.records import Pending, held_request
from legate.store import log as log_module
from legate.store.stream import Events, Stream
from tests.kit import scripted, sql
from tests.release.specimen import FOLDER, enter_project


def from_the_log(log, session, run_id):
    events = list(log.read(session))
    own = [each for each in events if getattr(each.event, "run_id", None) == run_id]
    kinds, last = {type(each.event) for each in own}, own[-1].event
    if e.RunStarted in kinds:
        end = next((each for each in own if isinstance(each.event, e.RunFinished)), own[-1])
        then = fold(events, end.seq)[0]
        if not then.open_run:
            return replace(result_of(log, then), pending=[])
        return result_of(log, then) if then.open_run.suspended else "running"
    ids = session.name, run_id, own[0].event.agent, NO_USAGE
    if e.CancelRequested in kinds:
        return Result(None, "cancelled", WITHDRAWN, *ids)
    if isinstance(last, e.RunHeld):
        request = Pending(session_id=session.name, **held_request(last))
        return Result(None, "suspended", None, *ids, None, [request])
    return Result(None, "error", last.error, *ids) if isinstance(last, e.RunRefused) else "queued"


def statuses_along(app, name, events):
    """Append the events one by one, compare after each, and return the statuses seen."""
    ctx, run_ids, seen = app._ctx, {}, []
    stream = Stream(ctx.log, "session", name, Events())
    for event in events:
        if isinstance(event, e.SessionStarted):
            event = event.model_copy(update={"name": name})
        run_blocking(ctx.execute(stream, lambda _, event=event: [event], sync=False))
        run_ids |= {event.run_id: None} if isinstance(event, e.RunEvent) else {}
        for run_id in list(run_ids)[-2:]:
            found = status_of(ctx.log, stream.name, find_run(ctx, stream.name, run_id))
            assert found == from_the_log(ctx.log, stream.name, run_id)
            seen.append(ctx.queries.run_status(stream.id, run_id).status)
    return seen


@pytest.mark.sqlite
@pytest.mark.slow
def test_after_every_event_of_a_released_store(home):
    specimen = max(FOLDER.glob("format-*"))
    enter_project(specimen)
    home.mkdir()
    (home / "legate.db").write_bytes(gzip.decompress((specimen / "legate.db.gz").read_bytes()))
    with Legate() as app:
        log, seen = app._ctx.log, set()
        for each in log.names("session"):
            events = [recorded.event for recorded in log.read(each)]
            seen.update(statuses_along(app, f"again-{each.name}", events))
    assert seen == {"queued", "running", "suspended", "success", "incomplete", "error", "cancelled"}


def test_a_message_that_is_held_released_and_withdrawn(app):
    message = {"run_id": "r", "agent": "a", "input": "Go"}
    events = [
        e.SessionStarted(name="s", app_name="shop", agent="a"),
        e.RunQueued(**message, by="ann"),
        e.RunHeld(**message, id="first"),
        e.RunReleased(run_id="r", id="first", decision="approved"),
        e.RunHeld(**message, id="second"),
        e.CancelRequested(run_id="r"),
        e.RunRefused(run_id="r", agent="a", error="it is stopped"),
    ]
    expected = ["queued", "held", "queued", "held", "withdrawn", "withdrawn"]
    assert statuses_along(app, "s", events) == expected
    assert app._ctx.projector.disagreements() == []


def test_a_status_reads_none_of_the_earlier_turns(app, monkeypatch):
    agent, _ = scripted(app, ["Noted."] * 5)
    last = [agent.ask("go", session_id="s") for _ in range(5)][-1]
    decoded, decode = [], log_module.decode
    monkeypatch.setattr(log_module, "decode", lambda *row: decoded.append(row) or decode(*row))
    session = app._ctx.log.find("session", "s")
    assert run_status(app._ctx, session, last.run_id) == last
    assert decoded == []
    with pytest.raises(NotFoundError, match="has no run 'other'"):
        run_status(app._ctx, session, "other")


@pytest.mark.sqlite
def test_a_run_whose_end_is_damaged_does_not_seem_to_go_on(app, home):
    result = scripted(app, ["Noted."])[0].ask("go", session_id="s")
    sql(home, "UPDATE stored_events SET state = ? WHERE topic = 'run.finished'", b"x" * 200)
    with pytest.raises(IntegrityError, match="legate audit verify"):
        run_status(app._ctx, app._ctx.log.find("session", "s"), result.run_id)
