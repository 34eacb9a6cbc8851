"""Replay, exports, proofs and erasure."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest

from legate import Legate
from tests.api.serving import ok, problem
from tests.kit import scripted, sql

pytestmark = pytest.mark.slow

UPLOADS = ["/sessions/import", "/exports/replay", "/audit/verify/export"]
OTHER_KEY = "ab" * 32


@pytest.fixture
def export(legate, api):
    agent, _ = scripted(legate, ["One.", "Two.", "Three."], instruction="Be brief.")
    for session_id, user_id in [("s", "ann"), ("s2", "ann"), ("t", "bob")]:
        agent.ask("héllo", session_id=session_id, user_id=user_id)
    return api.get("/sessions/s/export").content


def ids(api):
    return sorted(row["id"] for row in ok(api.get("/sessions"))["items"])


def test_replay_takes_one_many_all_or_an_export_and_todays_definition(legate, api, export):
    _today = scripted(legate, [], instruction="Be verbose.")

    def replays(current):
        return [
            ok(api.post("/sessions/s/replay", json={"current": current})),
            ok(api.post("/sessions/replay", json={"current": current, "session_ids": ["s", "t"]})),
            ok(api.post("/sessions/replay", json={"current": current})),
            ok(api.post("/exports/replay", params={"current": current}, content=export)),
        ]

    assert [replay["identical"] for replay in replays(False)] == [1, 2, 3, 1]
    found = [replay["divergences"] for replay in replays(True)]
    assert [len(divergences) for divergences in found] == [1, 2, 3, 1]
    assert all("verbose" in each["diff"] for divergences in found for each in divergences)


@pytest.mark.parametrize(("format", "kind"), [("json", "application/json"), ("html", "text/html")])
def test_an_export_is_a_harmless_download(legate, api, format, kind):
    session_id = '../"é"; x=.exe'
    scripted(legate, ["<script>Ahoy</script>"])[0].ask("go", session_id=session_id)
    response = api.get(f"/sessions/{quote(session_id, safe='')}/export?format={format}")
    assert "Ahoy" in response.text
    headers = response.headers
    assert headers["content-type"].startswith(kind)
    assert headers["content-disposition"] == f'attachment; filename="session-_x_exe.{format}"'
    assert headers["x-content-type-options"] == "nosniff"
    assert {"default-src 'none'", "sandbox"} < set(headers["content-security-policy"].split("; "))


def test_an_export_is_verified_and_imported(api, export):
    key = ok(api.get("/audit/public-key"))["public_key"]
    verified = ok(api.post(f"/audit/verify/export?public_key={key}", content=export))
    assert (verified["ok"], verified["signer"]) == (True, key)
    assert not ok(api.post(f"/audit/verify/export?public_key={OTHER_KEY}", content=export))["ok"]

    assert "already" in problem(api.post("/sessions/import", content=export), 409)
    path = "/sessions/import?new_id=copy&public_key="
    assert "another key" in problem(api.post(path + OTHER_KEY, content=export), 422)
    row = ok(api.post(path + key.upper(), content=export), 201)
    assert (row["id"], row["source"]) == ("copy", "s")
    assert ok(api.get("/sessions/s/diff/copy"))["identical"]


def test_a_bad_document_is_the_clients_fault(api, export):
    newer = json.dumps(json.loads(export) | {"version": 2})
    for path in UPLOADS:
        for body, cause in [(export[:-99], "cut off"), (newer, "newer"), ("[]", "is not a")]:
            assert cause in problem(api.post(path, content=body), 422)
    assert "cut off" in problem(api.post("/audit/verify/checkpoint", content="[" * 10**5), 422)
    altered = export.replace(b"One.", b"Uno.")
    for path in UPLOADS[:2]:
        assert "fails verification" in problem(api.post(path, content=altered), 422)
    assert not ok(api.post("/audit/verify/export", content=altered))["ok"]
    assert ids(api) == ["s", "s2", "t"]


def test_nothing_is_taken_for_a_path(legate, api, export):
    Path("export.json").write_bytes(export)
    Path("key").write_text(legate.audit.public_key())
    for path in [*UPLOADS, "/audit/verify/checkpoint"]:
        assert "not JSON" in problem(api.post(path, content="export.json"), 422)
        assert "public_key" in problem(api.post(f"{path}?public_key=key", content=export), 422)


def test_an_import_cannot_bring_a_local_model(api, tmp_path):
    with Legate(home=tmp_path / "elsewhere") as elsewhere:
        agent, model = scripted(elsewhere, ["ok"])
        model.name = "local/absent.gguf"
        export = elsewhere.sessions.export(agent.ask("go").session_id)
    assert "local/absent.gguf" in problem(api.post("/sessions/import", content=export), 422)
    assert ok(api.post("/exports/replay", content=export))["identical"] == 1


@pytest.mark.usefixtures("export")
def test_a_checkpoint_shows_a_cut_tail(api, home):
    checkpoint = api.post("/audit/checkpoint").content
    assert ok(api.post("/audit/verify"))["ok"]
    path = "/audit/verify/checkpoint"
    assert ok(api.post(path, content=checkpoint))["ok"]
    assert not ok(api.post(f"{path}?public_key={OTHER_KEY}", content=checkpoint))["ok"]
    sql(home, "DELETE FROM stored_events WHERE topic = 'run.finished'")
    found = ok(api.post(path, content=checkpoint))["problems"]
    assert sorted(each["name"] for each in found) == ["s", "s2", "t"]


def test_a_session_is_erased_once_and_its_copies_are_named(api, export):
    ok(api.post("/sessions/import?new_id=copy", content=export), 201)
    erasure = {"erased": ["s"], "copies": ["copy"], "user_state": False}
    assert ok(api.delete("/sessions/s?dry_run=true")) == erasure
    problem(api.request("DELETE", "/sessions/s", json={"dry_run": True}), 422)
    assert ok(api.delete("/sessions/s")) == erasure
    problem(api.delete("/sessions/s"), 404)
    assert ids(api) == ["copy", "s2", "t"]
    assert len(ok(api.get("/audit?actor=api&action=session.erased"))["items"]) == 1
    assert ok(api.post("/audit/verify"))["ok"]


@pytest.mark.usefixtures("export")
def test_erasures_at_once_spare_the_session_with_a_longer_id(api):
    with ThreadPoolExecutor(12) as pool:
        answers = pool.map(api.delete, ["/sessions/s"] * 24)
    assert sorted(each.status_code for each in answers) == [200] + [404] * 23
    assert ids(api) == ["s2", "t"]


@pytest.mark.usefixtures("export")
def test_erasure_by_user_and_by_age(api):
    def erase(**asked):
        return sorted(ok(api.post("/sessions/erase", json=asked))["erased"])

    assert erase(user_id="ann", dry_run=True) == ["s", "s2"]
    assert erase(older_than_seconds=86_400) == []
    assert erase(user_id="ann") == ["s", "s2"]
    assert erase(older_than_seconds=0) == ["t"]
    assert ids(api) == []
