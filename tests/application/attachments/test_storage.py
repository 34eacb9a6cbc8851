"""Where the bytes are kept, and all that must carry, prove or destroy them."""

import base64
import gc
import json
import os
import sys
from pathlib import Path

import pytest

from legate import Agent, Attachment, IntegrityError, Legate, LegateError, NotFoundError
from legate.application.repositories.signing_key import store_key
from legate.store.exports import Export
from legate.testing import FunctionModel, assert_replays
from tests.files import CHART, PDF, PHOTO, png, shown
from tests.kit import assert_sound, scripted, sql


def ask(app, *files, session_id="s"):
    agent, model = scripted(app, ["Seen."])
    assert agent.ask("Look", attachments=files, session_id=session_id).success
    return model.requests[0]


def rows(home):
    return sql(home, "SELECT count(*) FROM attachments")[0][0]


@pytest.mark.slow
def test_a_1_mb_photo_in_a_session_of_50_turns_is_stored_once(app, home):
    photo = Attachment(png(592))
    agent = Agent("a", model=FunctionModel(lambda r: str(shown(r)[0] == photo.data)), app=app)
    for turn in range(50):
        again = [photo] if turn % 25 == 0 else []
        assert agent.ask("And now?", attachments=again, session_id="s").answer == "True"
    ((files,),) = sql(home, "SELECT sum(length(sealed)) FROM attachments")
    ((events,),) = sql(home, "SELECT sum(length(state)) FROM stored_events")
    assert 2**20 < photo.size < files < photo.size + 100
    assert events < 100_000
    assert app.db.backup("whole.db") < 1.5 * photo.size
    assert_sound(app)


def test_no_cache_keeps_the_bytes_and_no_table_shows_them(app, home):
    data = png(20)
    before = sys.getrefcount(data)
    Agent("a", model=FunctionModel(lambda _: "Seen."), app=app).ask(
        "", attachments=[Attachment(data)], session_id="s"
    )
    gc.collect()
    assert sys.getrefcount(data) == before
    ((name, sealed),) = sql(home, "SELECT name, sealed FROM attachments")
    (kept,) = app.sessions.attachments("s")
    assert kept.data == data
    assert name != kept.digest
    assert data[40:60] not in sealed


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        ("DELETE FROM attachments", "are missing"),
        ("UPDATE attachments SET sealed = substr(sealed, 2)", "were changed"),
        ("UPDATE attachments SET sealed = substr(sealed, 1, 3)", "were changed"),
    ],
)
def test_verifying_finds_lost_bytes_which_a_replay_does_not_need(app, home, damage, reason):
    ask(app, PHOTO)
    sql(home, damage)
    (problem,) = app.audit.verify().problems
    assert (problem.name, problem.seq) == ("s", 3)
    assert problem.reason == f"the bytes of the attachment {PHOTO.digest[:16]} {reason}"
    assert app.sessions.replay("s").ok
    assert app.sessions.events("s")[2].data["attachments"][0]["name"] == "photo.png"
    with pytest.raises(IntegrityError, match=reason):
        app.sessions.export("s")
    assert reason in scripted(app, ["No."])[0].ask("Again", session_id="s").error_message


def test_forks_and_imports_have_bytes_of_their_own(app, home):
    ask(app, PHOTO)
    ask(app, PDF)
    app.sessions.fork("s", app.sessions.runs("s")[1].seq - 1, new_id="fork")
    app.sessions.import_file(app.sessions.export("s").encode(), new_id="import")
    held = app.sessions.attachment("s", PHOTO.digest)
    app.sessions.delete("s")
    assert rows(home) == 3
    with pytest.raises(NotFoundError, match="erased"):
        held.data  # noqa: B018
    assert shown(ask(app, session_id="fork")) == [PHOTO.data]
    assert shown(ask(app, session_id="import")) == [PHOTO.data, PDF.data]
    assert_sound(app)


def test_a_fork_with_other_words_keeps_the_files_of_its_turn(app):
    agent = Agent("a", model=FunctionModel(lambda r: str(len(shown(r)))), app=app)
    agent.ask("What is it?", attachments=[PHOTO], session_id="s")
    assert app.sessions.fork("s", 3, input="What colour is it?").answer == "1"
    assert_sound(app)


@pytest.mark.parametrize("bytes_given", [None, "!", base64.b64encode(CHART.data).decode()])
def test_an_export_is_checked_against_its_digests_whoever_signed_it(app, bytes_given):
    ask(app, PHOTO)
    fields = json.loads(app.sessions.export("s"))
    assert fields["attachments"] == {PHOTO.digest: base64.b64encode(PHOTO.data).decode()}
    fields["attachments"] = {PHOTO.digest: bytes_given} if bytes_given else {}
    forged = Export.sign(store_key(app._ctx), **fields).to_text().encode()
    assert [problem.seq for problem in app.audit.verify(forged).problems] == [3]
    with pytest.raises(IntegrityError, match="at event 3: the bytes of"):
        app.sessions.import_file(forged, new_id="forged")


@pytest.mark.slow
def test_they_outlast_a_backup_a_restore_a_new_key_and_a_copy(home):
    files = [Attachment(png(seed=n)) for n in range(9)]
    with Legate() as app:
        ask(app, *files)
        ask(app, PDF, session_id="erased")
        app.db.backup("backup.db")
        app.sessions.delete("erased")
        ask(app, CHART, session_id="lost")
    with Legate() as app:
        app.db.restore("backup.db")
    assert rows(home) == 9
    with Legate() as app:
        app.db.rotate_key(new := "another master key, and a long one")
    os.environ["LEGATE_MASTER_KEY"] = new
    url = f"sqlite:///{Path('copy.db').absolute()}"
    with Legate() as app:
        assert app.db.copy(url).verification.ok
    os.environ["LEGATE_DATABASE_URL"] = url
    with Legate() as app:
        assert shown(ask(app)) == [each.data for each in files]


@pytest.mark.sqlite
def test_erasure_leaves_nothing_in_the_files(app, home):
    ask(app, Attachment(png(100), name="passport-of-ann.png"))
    ask(app, PHOTO, session_id="other")
    ((sealed,),) = sql(home, "SELECT sealed FROM attachments ORDER BY rowid LIMIT 1")
    app.sessions.delete("s")
    left = b"".join(file.read_bytes() for file in home.glob("legate.db*"))
    assert [at for at in range(0, len(sealed) - 32, 1000) if sealed[at : at + 32] in left] == []
    assert b"passport-of-ann" not in left
    assert rows(home) == 1
    assert_sound(app)


def test_a_known_secret_is_masked_in_a_name_and_in_a_text_file(app):
    app.auth.create_credential("crm", "api_key", api_key=(key := "a-secret-value-123"))
    request = ask(app, Attachment(f"KEY={key}".encode(), name=f"{key}.txt"))
    (kept,) = app.sessions.attachments("s")
    assert (kept.name, kept.data) == ("[secret].txt", b"KEY=[secret]")
    assert key not in request.messages[0].text


def test_an_exports_text_in_place_of_its_path_is_not_repeated(app):
    agent = Agent("a", model=FunctionModel(lambda _: "Seen."), app=app)
    text = app.sessions.export(agent.ask("Look", attachments=[PHOTO]).session_id)
    for give in (
        app.sessions.import_file,
        app.agents.import_file,
        app.db.restore,
        app.sessions.replay,
        lambda text: app.sessions.replay(Path(text)),
        lambda text: app.sessions.import_file(text.encode(), public_key=text),
        lambda text: assert_replays(text, agent),
    ):
        with pytest.raises(LegateError, match="text") as refused:
            give(text)
        assert len(str(refused.value)) < 200
