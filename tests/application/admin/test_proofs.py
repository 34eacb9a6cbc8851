"""Exports and checkpoints."""

import hashlib
import json
import struct
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from legate import (
    Agent,
    ConfigurationError,
    ConflictError,
    IntegrityError,
    Legate,
    StoreError,
    tool,
)
from legate.domain.session.events import RunFinished
from legate.store.exports import Export
from legate.store.rows import GENESIS, encode
from legate.testing import ScriptedModel, call
from tests.kit import assert_sound, run_python, scripted, send, sent, sql


@pytest.fixture
def agent(app):
    agent, _ = scripted(app, [call("send", to="zoë"), "Sent 100.", "Bye.", "Later."])
    agent.ask("Pay her \0\x1b", session_id="s", user_id="ada", state={"n": 1e-7})
    agent.ask("Other", session_id="t")
    return agent


@pytest.fixture
def exported(app, agent):
    Path("s.json").write_text(app.sessions.export("s"))
    return Path("s.json")


def rehash(document):
    """Link the events as docs/format.md says, with none of Legate's code."""
    previous = bytes(32)
    for e in document["events"]:
        fields = (
            e["codec"],
            e["inherited"],
            e["schema_version"],
            e["time"],
            bytes.fromhex(e["actor"]),
        )
        topic = e["type"].encode()
        place = bytes.fromhex(document["stream_id"]) + struct.pack(">QB", e["seq"], len(topic))
        place += topic + struct.pack(">BBBHq16s", 1, *fields)
        commitment = hashlib.sha256(bytes.fromhex(e["salt"]) + e["payload"].encode()).digest()
        previous = hashlib.sha256(previous + place + commitment).digest()
        e["hash"] = previous.hex()
    return document


def signed_by_a_stranger(document):
    own = {k: v for k, v in rehash(document).items() if k not in ("signature", "public_key")}
    return Export.sign(Ed25519PrivateKey.generate(), **own).to_text().encode()


def test_an_export_can_be_checked_from_its_specification(app, exported):
    document = json.loads(exported.read_text())
    assert rehash(json.loads(exported.read_text())) == document
    signature = bytes.fromhex(document.pop("signature"))
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(app.audit.public_key()))
    key.verify(signature, json.dumps(document, sort_keys=True, separators=(",", ":")).encode())


def test_an_export_verifies_and_replays_with_no_store(app, exported, monkeypatch):
    Path("key.txt").write_text(f"\ufeff{app.audit.public_key().upper()}\r\n")
    resaved = json.dumps(json.loads(exported.read_text()), indent=4).replace("\n", "\r\n")
    exported.write_bytes(resaved.encode("utf-8-sig"))
    monkeypatch.setenv("LEGATE_HOME", "nowhere")
    assert (
        run_python("""
        import legate, pathlib
        app, file = legate.Legate(), pathlib.Path("s.json")
        print(app.audit.verify(file, public_key="key.txt").ok, app.sessions.replay(file).identical)
    """)
        == "True 1\n"
    )
    assert not Path("nowhere").exists()


def test_an_import_is_the_same_session_and_goes_on(app, exported, tmp_path):
    with Legate(home=tmp_path / "other") as other:
        row = other.sessions.import_file(exported, public_key=app.audit.public_key())
        assert (row.id, row.user_id, row.status, row.source) == ("s", "ada", "success", "s")
        *inherited, last = other.sessions.events("s")
        originals = [e.model_copy(update={"inherited": True}) for e in app.sessions.events("s")]
        assert (inherited, last.data["signer"]) == (originals, app.audit.public_key())
        assert (other.usage(), [r.action for r in other.audit.log()]) == ([], ["session.imported"])
        with pytest.raises(ConflictError, match="already a session 's'"):
            other.sessions.import_file(exported)
        assert scripted(other, ["Hello again."])[0].ask("Hi", session_id="s").success
        assert_sound(other)


def test_an_imported_run_waits_afresh_for_approval(app, tmp_path):
    gated = tool(name="send", approval=True)(send.run)
    scripted(app, [call("send", to="ada")], tools=[gated])[0].ask("go", session_id="s")
    with Legate(home=tmp_path / "other") as other:
        other.sessions.import_file(app.sessions.export("s").encode())
        assert other.pending.list() == []
        agent, _ = scripted(other, ["Sent."], tools=[gated])
        assert other.pending.approve(agent.resume("s").pending[0].id).answer == "Sent."
    assert (sent(), len(app.pending.list())) == (["ada"], 1)


def edit(change):
    def edited(text):
        document = json.loads(text)
        change(document)
        return json.dumps(document)

    return edited


def rewrite(text):
    return json.dumps(rehash(json.loads(text.replace("Sent 100", "Sent 999"))))


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda text: text[:-200], IntegrityError, "is cut off"),
        (
            lambda text: text.replace("Sent 100", "Sent 999"),
            IntegrityError,
            "at event 10: its hash",
        ),
        (rewrite, IntegrityError, "its signature does not fit"),
        (edit(lambda d: d["events"].pop()), IntegrityError, "its signature does not fit"),
        (edit(lambda d: d["events"].pop(4)), IntegrityError, "at event 5: it is missing"),
        (edit(lambda d: d.update(actors={})), IntegrityError, "its signature does not fit"),
        (edit(lambda d: d.update(note="hi")), IntegrityError, "was altered: note"),
        (edit(lambda d: d.update(version=2)), StoreError, "newer release"),
        (lambda text: "[]", ConfigurationError, "is not a legate-session file"),
    ],
)
def test_a_spoilt_export_is_refused_with_the_cause(app, exported, spoil, error, message):
    exported.write_text(spoil(exported.read_text()))
    before = app.audit.verify().events
    for use in (
        lambda: app.sessions.import_file(exported, new_id="x"),
        lambda: app.sessions.replay(exported),
    ):
        with pytest.raises(error, match=message):
            use()
    assert app.audit.verify().events == before


def test_a_rewritten_and_signed_again_export_fails_against_the_public_key(app, exported):
    forged = signed_by_a_stranger(json.loads(exported.read_text().replace("Sent 100", "Sent 999")))
    assert app.audit.verify(forged).signer != app.audit.public_key()
    (problem,) = app.audit.verify(forged, public_key=app.audit.public_key()).problems
    assert "signed by another key" in problem.reason


@pytest.mark.parametrize(
    "change",
    [
        lambda events: events[1].update(payload=events[1]["payload"].replace("Add two", "Eat two")),
        lambda events: events[1].update(type="session.erased", payload="{}"),
        lambda events: events[1].update(type="state.changed", payload='{"changes":[]}'),
        lambda events: events[2].update(payload='{"run_id": 5}'),
        lambda events: events[0].update(type="actor.registered", payload='{"name":"s"}'),
    ],
)
def test_a_well_signed_file_that_is_no_session_is_refused(app, exported, change):
    document = json.loads(exported.read_text())
    change(document["events"])
    with pytest.raises(StoreError):
        app.sessions.import_file(signed_by_a_stranger(document), new_id="x")
    assert len(app.sessions.list()) == 2


@pytest.fixture
def checkpoint(app, agent):
    Path("checkpoint.json").write_text(app.audit.checkpoint())
    return {"checkpoint": "checkpoint.json", "public_key": app.audit.public_key()}


def stream_of(app, session_id):
    return app._ctx.log.find("session", session_id).stream_id


def cut_tail(app, home):
    where = "originator_id = ? AND originator_version > 9"
    sql(home, f"DELETE FROM stored_events WHERE {where}", stream_of(app, "s"))
    return 10


def remove_stream(app, home):
    stream = stream_of(app, "s")
    sql(home, "DELETE FROM stored_events WHERE originator_id = ?", stream)
    sql(home, "DELETE FROM streams WHERE stream_id = ?", stream)
    return 1


def rewrite_with_the_master_key(app, home):
    log = app._ctx.log
    name, link = log.find("session", "s"), GENESIS
    for recorded in list(log.read(name)):
        if isinstance(recorded.event, RunFinished):
            recorded = recorded._replace(event=recorded.event.model_copy(update={"answer": "No."}))
        row, link = log.key(name).seal(recorded, encode(recorded.event), link)
        where = "originator_id = ? AND originator_version = ?"
        sql(home, f"UPDATE stored_events SET state = ? WHERE {where}", row.state, *recorded[:2])
    return 11


@pytest.mark.parametrize("tamper", [cut_tail, remove_stream, rewrite_with_the_master_key])
@pytest.mark.sqlite
def test_a_checkpoint_shows_what_a_chain_alone_cannot(app, home, checkpoint, tamper):
    stream = stream_of(app, "s")
    seq = tamper(app, home)
    app._ctx.projector.rebuild()
    assert app.audit.verify().ok
    found = [app.audit.verify(**checkpoint)]
    (home / "master.key").unlink()
    found.append(Legate().audit.verify(**checkpoint))
    assert [each.seals_opened for each in found] == [True, False]
    assert [[(p.stream_id, p.seq) for p in each.problems] for each in found] == [
        [(stream, seq)]
    ] * 2


def test_a_checkpoint_still_holds_as_the_log_grows_and_sessions_are_erased(app, agent, checkpoint):
    agent.ask("More", session_id="t")
    app.sessions.delete("s")
    assert app.audit.verify(**checkpoint).ok
    assert app.audit.verify(checkpoint="checkpoint.json").ok


def test_an_altered_or_foreign_checkpoint_fails(app, checkpoint, tmp_path):
    stranger = Legate(home=tmp_path / "other").audit.public_key()
    assert not app.audit.verify(**checkpoint | {"public_key": stranger}).ok
    trimmed = edit(lambda d: d["streams"].popitem())(Path("checkpoint.json").read_text())
    (problem,) = app.audit.verify(**checkpoint | {"checkpoint": trimmed.encode()}).problems
    assert (problem.kind, problem.reason) == (
        "checkpoint",
        "its signature does not fit its content",
    )


def test_a_broken_log_is_not_signed(app, home, agent):
    sql(home, "DELETE FROM stored_events WHERE topic = 'tool.requested'")
    for sign in (app.audit.checkpoint, lambda: app.sessions.export("s")):
        with pytest.raises(IntegrityError):
            sign()


@pytest.mark.parametrize(
    ("change", "table"),
    [
        ("UPDATE messages SET text = 'Sent 999.' WHERE text = 'Sent 100.'", "messages"),
        pytest.param(
            "UPDATE tool_calls SET arguments = 'not JSON'", "tool_calls", marks=pytest.mark.sqlite
        ),
        ("DELETE FROM audit WHERE action = 'tool.requested'", "audit"),
        ("DELETE FROM sessions WHERE id = 't'", "sessions"),
        pytest.param(
            "INSERT INTO message_search (message_search) VALUES ('delete-all')",
            "message_search",
            marks=pytest.mark.sqlite,
        ),
        ("DELETE FROM message_search", "message_search"),
    ],
)
def test_read_models_that_disagree_with_the_log_are_found(app, home, agent, change, table):
    assert app.audit.verify().ok
    sql(home, change)
    assert [(p.kind, p.name) for p in app.audit.verify().problems] == [("read model", table)]
    app._ctx.projector.rebuild()
    assert app.audit.verify().ok


def test_a_backup_of_a_live_store_opens_with_its_key(app, home, checkpoint):
    copies = []
    snap = tool(name="snap")(lambda: copies.append(app.db.backup(Path("copy.db"))))
    scripted(app, [call("snap"), "ok"], tools=[snap])[0].ask("go", session_id="live")
    assert copies == [Path("copy.db").stat().st_size]
    with Legate("sqlite:///copy.db") as restored:
        assert restored.audit.verify(**checkpoint).ok
        (hold,) = restored.sessions.resume("live").pending
        assert [each.kind for each in restored.pending.retry(hold.id).pending] == [
            "unknown_outcome"
        ]


def test_an_imported_session_does_not_choose_a_local_model_to_load(app, tmp_path):
    model = ScriptedModel(["Hello."])
    model.name = "local/strange.gguf"
    Agent("elsewhere", model=model, app=app).ask("Hi", session_id="s")
    with Legate(home=tmp_path / "other") as other:
        other.sessions.import_file(app.sessions.export("s").encode())
        forked = other.sessions.fork("s", 3)
        assert "uses local/strange.gguf only if LEGATE_MODEL names it" in forked.error_message
        with pytest.raises(ConfigurationError, match="only if LEGATE_MODEL"):
            other.sessions.resume(forked.session_id)


@pytest.mark.sqlite
def test_a_store_that_is_not_there_is_not_backed_up(app, home):
    with pytest.raises(StoreError, match="there is no store at"):
        app.db.backup(Path("copy.db"))
    assert not home.exists()
