"""The stored format, read by the letter of docs/format.md with none of Legate's code."""

import hashlib
import hmac
import json
import struct
import zlib

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from legate import StoreError
from legate.domain.session import events
from legate.testing import call
from tests.files import PHOTO
from tests.kit import scripted, sql


def key_of(home, name):
    ((store_salt, check),) = sql(home, "SELECT salt, key_check FROM master_key")
    root = hmac.digest(store_salt, (home / "master.key").read_bytes().strip(), "sha256")
    assert hmac.digest(root, b"legate check", "sha256") == check
    ((stream, wrapped),) = sql(
        home, "SELECT stream_id, wrapped_key FROM streams WHERE name = ?", name
    )
    master = AESGCM(hmac.digest(root, b"legate wrap", "sha256"))
    return stream, master.decrypt(wrapped[:12], wrapped[12:], stream.encode())


@pytest.mark.sqlite
def test_a_store_can_be_read_and_proven_from_its_specification(app, home):
    scripted(app, [call("add", a=1, b=2), "3"])[0].ask("long " * 1000, session_id="s")
    stream, key = key_of(home, "s")

    previous, read, codecs = bytes(32), {}, set()
    for _, seq, topic, state in sql(
        home, "SELECT * FROM stored_events WHERE originator_id = ?", stream
    ):
        header, link, commitment, nonce = state[:29], state[29:61], state[61:93], state[93:105]
        row_format, codec, inherited, schema_version, _, _ = struct.unpack(">BBBHq16s", header)
        assert (row_format, inherited, schema_version) == (1, 0, 1)
        place = (
            bytes.fromhex(stream) + struct.pack(">QB", seq, len(topic)) + topic.encode() + header
        )
        body = AESGCM(key).decrypt(nonce, state[105:], place)
        plaintext = zlib.decompress(body) if codec == 2 else body
        assert hashlib.sha256(hmac.digest(key, nonce, "sha256") + plaintext).digest() == commitment
        assert hashlib.sha256(previous + place + commitment).digest() == link
        previous, read[topic] = link, json.loads(plaintext)
        codecs.add(codec)

    assert codecs == {1, 2}
    assert read["tool.requested"] == {
        "run_id": read["run.started"]["run_id"],
        "ordinal": 2,
        "tool": "add",
        "arguments": {"a": 1, "b": 2},
        "effect": "read",
    }
    assert read["model.requested"]["messages"] == [[0, 3]]


@pytest.mark.sqlite
def test_an_attachment_can_be_read_from_its_specification(app, home):
    scripted(app, ["Seen."])[0].ask("Look", attachments=[PHOTO], session_id="s")
    stream, key = key_of(home, "s")
    digest = hashlib.sha256(PHOTO.data).digest()
    name = hmac.digest(key, digest, "sha256").hex()
    ((sealed,),) = sql(home, "SELECT sealed FROM attachments WHERE name = ?", name)
    assert (
        AESGCM(key).decrypt(sealed[:12], sealed[12:], bytes.fromhex(stream) + digest) == PHOTO.data
    )


def test_an_older_event_is_upcast_and_a_newer_one_refused(app, monkeypatch):
    scripted(app, ["one"])[0].ask("old", session_id="old")
    with monkeypatch.context() as next_release:
        next_release.setattr(events.RunStarted, "schema_version", 2)
        shout = {("run.started", 1): lambda fields: fields | {"input": fields["input"].upper()}}
        next_release.setattr("legate.store.rows.UPCASTERS", shout)
        assert app.sessions.events("old")[2].data["input"] == "OLD"
        scripted(app, ["two"])[0].ask("new", session_id="new")
    with pytest.raises(StoreError, match=r"'run\.started' event was written by a newer release"):
        app.sessions.events("new")
