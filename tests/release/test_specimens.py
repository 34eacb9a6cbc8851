"""Stores and exports of released formats. Their files never change."""

import asyncio
import gzip
import json
from pathlib import Path

import pytest

from legate import Legate, NotFoundError
from legate.application.queue.messages import ticket_for
from legate.domain.events import TOPICS
from tests.kit import assert_sound, sql
from tests.release.specimen import FOLDER, enter_project, events_of, provider

SPECIMENS = sorted(FOLDER.glob("format-*"))


@pytest.fixture(params=SPECIMENS, ids=lambda folder: folder.name)
def specimen(request):
    return request.param


@pytest.fixture
def app(specimen, home):
    enter_project(specimen)
    home.mkdir()
    (home / "legate.db").write_bytes(gzip.decompress((specimen / "legate.db.gz").read_bytes()))
    with Legate() as app:
        yield app


def includes(now, then):
    """A later release may add fields, and must keep the others."""
    if isinstance(then, dict) and isinstance(now, dict):
        return all(key in now and includes(now[key], then[key]) for key in then)
    if isinstance(then, list) and isinstance(now, list):
        return len(now) == len(then) and all(map(includes, now, then))
    return now == then


def test_every_event_reads_as_it_did(app, specimen):
    now, then = (
        events_of(app),
        json.loads(gzip.decompress((specimen / "events.json.gz").read_bytes())),
    )
    assert [stream for stream in then if not includes(now[stream], then[stream])] == []


@pytest.mark.parametrize("specimen", SPECIMENS[-1:], ids=["latest"])
def test_it_holds_every_type_of_event(app, specimen, home):
    assert {topic for (topic,) in sql(home, "SELECT topic FROM stored_events")} == TOPICS.keys()


def test_it_verifies_and_replays_before_and_after_a_rebuild(app, specimen, cli):
    assert app.audit.verify(checkpoint=specimen / "checkpoint.json").problems == []
    assert_sound(app)
    listed = app.sessions.list()
    cli("projections", "rebuild")
    assert app.sessions.list() == listed
    assert {plan.status for plan in app.plans.list()} == {"rolled_back", "rejected"}
    assert [each.name for each in app.auth.credentials()] == ["crm"]


def test_its_erased_session_stays_erased(app):
    with pytest.raises(NotFoundError):
        app.sessions.get("erased")
    assert app.sessions.list(q="Forget") == []
    assert len(app.audit.log(action="session.erased")) == 1


def test_its_suspended_and_interrupted_runs_resume(serve, app):
    serve(provider())
    (approval,) = app.pending.list(session_id="suspended")
    assert app.pending.approve(approval.id).answer == "Noted: refunded 3"
    (unknown,) = app.sessions.resume("interrupted").pending
    assert app.pending.resolve(unknown.id, result="sent").answer == "Noted: sent"
    with app.agents.get("clerk") as clerk:
        assert clerk.ask("Thanks.", session_id="approved").answer == "Noted: Thanks."
    assert_sound(app)


def test_its_idempotency_keys_still_hold_until_their_session_is_erased(app):
    def first_run():
        key = ("api", "api", "slow")
        return asyncio.run(ticket_for(app._ctx.log, key, "slow", "Go"))

    assert first_run().session_id == "queued"
    app.sessions.delete("queued")
    assert first_run() is None
    assert_sound(app)


def test_it_is_restored_with_its_unfinished_runs_held(specimen):
    enter_project(specimen)
    Path("backup.db").write_bytes(gzip.decompress((specimen / "legate.db.gz").read_bytes()))
    with Legate() as app:
        app.db.restore("backup.db")
        held = {each.session_id for each in app.pending.list() if each.kind == "restored"}
        assert {"suspended", "interrupted"} <= held
        assert_sound(app)


def test_its_exports_verify_and_replay_with_no_store(specimen, home):
    files = sorted(specimen.glob("exports/*.json"))
    key = json.loads((specimen / "checkpoint.json").read_text())["public_key"]
    with Legate() as app:
        assert [file.name for file in files if not app.audit.verify(file, public_key=key).ok] == []
        assert app.sessions.replay(*files).identical == len(files) > 0
    assert not home.exists()


def test_its_exports_import_and_the_suspended_one_resumes(specimen, serve):
    enter_project(specimen)
    serve(provider())
    with Legate() as app:
        for file in specimen.glob("exports/*.json"):
            app.sessions.import_file(file, new_id=file.stem)
        (approval,) = app.sessions.resume("suspended").pending
        assert app.pending.approve(approval.id).answer == "Noted: refunded 3"
        assert_sound(app)
