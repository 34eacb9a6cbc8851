"""Attachments by REST, OpenAI's chat and A2A, and on the command line."""

import http.client
import os
import uuid
from pathlib import Path

import pytest

from legate import Agent, Attachment
from legate.testing import FunctionModel, call
from tests.api.serving import TOKEN, client_of, ok, problem
from tests.application.attachments.test_guardrails import GUARDS
from tests.cli.conftest import cli, project, refused  # noqa: F401
from tests.files import CHART, PDF, PHOTO, WAV, b64
from tests.kit import assert_sound, sql

pytestmark = pytest.mark.slow

NEVER_FETCHED = "https://files.invalid/a.png"


def sizes(request):
    if request.messages[-1].text == "ask":
        return call("ask_user", question="Which file?")
    return str([len(each.data) for message in request.messages for each in message.attachments])


@pytest.fixture(autouse=True)
def eyes(legate):
    with Agent("eyes", model=FunctionModel(sizes), tools=["ask_user"], app=legate) as agent:
        yield agent


def run(api, *files, **headers):
    body = {"attachments": files, "session_id": "s", "wait": True}
    return api.post("/agents/eyes/runs", json=body, headers=headers)


def test_a_run_takes_files_and_its_key_covers_them(api, legate, home):
    photo, key = {"data": b64(PHOTO), "name": "photo.png"}, {"Idempotency-Key": "k"}
    first = ok(run(api, photo, **key))
    assert first["answer"] == f"[{PHOTO.size}]"
    assert ok(run(api, photo, **key))["run_id"] == first["run_id"]
    assert "another request" in problem(run(api, photo | {"data": b64(CHART)}, **key), 409)
    assert ok(api.get("/sessions/s/attachments"))["items"] == [PHOTO.model_dump()]
    assert len(sql(home, "SELECT name FROM attachments")) == 1
    assert legate.sessions.fork("s", 2).answer == first["answer"]
    assert_sound(legate)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ({"data": "not base64!", "name": "a.png"}, "'a.png' is not in base64"),
        ({"data": ""}, "is empty"),
        ({"data": b64(PDF), "media_type": "image/png"}, "application/pdf by its content"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_recorded(api, legate, file, cause):
    assert cause in problem(run(api, file), 422)
    assert legate.sessions.list() == []


def test_32_mb_is_the_limit(api):
    most = Attachment(b"%PDF-".ljust(32 * 2**20, b"\0"))
    assert ok(run(api, {"data": b64(most)}))["answer"] == f"[{most.size}]"
    assert "larger than 32 MB" in problem(run(api, {"data": b64(most)[:-1] + "A"}), 422)


@pytest.mark.parametrize("path", ["/api/v1/agents/eyes/runs", "/v1/chat/completions", "/a2a/eyes"])
def test_a_body_past_the_limit_is_refused_unread(api, path):
    connection = http.client.HTTPConnection(api.base_url.host, api.base_url.port)
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Length": str(96 * 2**20 + 1)}
    connection.request("POST", path, headers=headers)
    response = connection.getresponse()
    assert (response.status, b"at most 32 MB" in response.read()) == (413, True)
    connection.close()


@pytest.mark.parametrize(
    ("claimed", "served"),
    [
        ("image/png", "image/png"),
        *((kind, "application/octet-stream") for kind in ("text/html", "image/svg+xml")),
        *((kind, "application/octet-stream") for kind in ("text/javascript", "audio/x+xml")),
    ],
)
def test_a_download_is_never_a_page_or_a_script(api, eyes, legate, claimed, served):
    file = Attachment(b"<script>alert(1)</script>", claimed, 'grüß";.html')
    eyes.ask("", attachments=[file], session_id="s")
    eyes.ask("Hello", session_id="other")
    with client_of(api.base_url, legate.tokens.create("ann", "auditor").token) as auditor:
        response = auditor.get(f"/sessions/s/attachments/{file.digest}")
        problem(auditor.get(f"/sessions/other/attachments/{file.digest}"), 404)
    headers = response.headers
    assert (response.content, headers["content-type"]) == (file.data, served)
    assert headers["x-content-type-options"] == "nosniff"
    assert headers["content-security-policy"].endswith("sandbox")
    assert headers["content-disposition"] == (
        "attachment; filename=\"gr_.html\"; filename*=UTF-8''gr%C3%BC%C3%9F%22%3B.html"
    )


def image(url):
    return {"type": "image_url", "image_url": {"url": url, "detail": "low"}}


def picture(file):
    return image(f"data:image/jpeg;base64,{b64(file)}")


def document(file):
    data = f"data:application/pdf;base64,{b64(file)}"
    return {"type": "file", "file": {"filename": file.name, "file_data": data}}


def chat(api, *contents, model="eyes"):
    roles = ["user", "assistant"] * len(contents)
    messages = [{"role": role, "content": c} for role, c in zip(roles, contents, strict=False)]
    url = api.base_url.join("/v1/chat/completions")
    return api.post(url, json={"model": model, "messages": messages})


def said(response):
    return ok(response)["choices"][0]["message"]["content"]


def test_a_chat_takes_pictures_audio_and_files(api, legate):
    audio = {"type": "input_audio", "input_audio": {"data": b64(WAV), "format": "wav"}}
    bare = {"type": "file", "file": {"file_data": b64(CHART)}}
    reply = said(chat(api, [picture(PHOTO), audio, document(PDF), bare]))
    assert reply == str([each.size for each in (PHOTO, WAV, PDF, CHART)])
    kinds = [each.media_type for each in legate.sessions.attachments("last")]
    assert kinds == ["image/png", "audio/wav", "application/pdf", "image/png"]


def test_a_resent_conversation_finds_the_session_that_has_its_files(api, legate):
    assert (reply := said(chat(api, [picture(PHOTO)]))) == said(chat(api, [picture(CHART)]))
    for file in (PHOTO, CHART, PHOTO):  # The third goes back, so it begins a session.
        assert said(chat(api, [picture(file)], reply, "And?")) == reply
    rows = legate.sessions.list()[::-1]
    found = [(row.runs, legate.sessions.attachments(row.id)[0].data) for row in rows]
    assert found == [(2, PHOTO.data), (2, CHART.data), (1, PHOTO.data)]
    assert_sound(legate)


@pytest.mark.parametrize("guard", ["block", "reword", "drop all", "swap"])
def test_a_resent_conversation_does_not_bring_back_what_a_guardrail_withheld(api, legate, guard):
    callback, left = GUARDS[guard]
    agent = Agent("guarded", model=FunctionModel(sizes), before_model_callback=callback, app=legate)
    with agent:
        legate.register(agent)
        first = [{"type": "text", "text": "Look"}, picture(PHOTO), document(PDF)]
        reply = said(chat(api, first, model="guarded"))
        for words in ("And?", "Or rather?"):
            answer = said(chat(api, first, reply, words, model="guarded"))
            assert answer == str([each.size for each in left])
    assert len(legate.sessions.list()) == 2


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (image(NEVER_FETCHED), "never fetched"),
        ({"type": "file", "file": {"file_data": NEVER_FETCHED}}, "never fetched"),
        ({"type": "file", "file": {"file_id": "file-1"}}, "no file_id"),
        (image("data:image/png;base64,???"), "not in base64"),
    ],
)
def test_a_chats_part_without_its_bytes_is_refused(api, legate, part, cause):
    error = ok(chat(api, [part]), 400)["error"]
    assert (cause in error["message"], error["param"]) == (True, "messages.0")
    assert legate.sessions.list() == []


def a2a(api, *parts, method="SendMessage", **ids):
    old = method == "message/send"
    message = {"messageId": uuid.uuid4().hex, "role": "user" if old else "ROLE_USER", **ids}
    params = {"message": message | {"parts": parts}}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"A2A-Version": "0.3" if old else "1.0"}
    return ok(api.post(api.base_url.join("/a2a/eyes"), json=body, headers=headers))


def test_a2a_takes_a_files_bytes_and_never_its_url(api, legate):
    raw = {"raw": b64(PDF), "mediaType": "application/pdf", "filename": "bill.pdf"}
    asking = a2a(api, {"text": "ask"})["result"]["task"]
    task = a2a(api, raw, taskId=asking["id"])["result"]["task"]
    assert task["artifacts"][0]["parts"] == [{"text": f"[{PDF.size}]"}]
    assert legate.sessions.attachments(asking["contextId"]) == [PDF]
    old = a2a(api, {"kind": "file", "file": {"bytes": b64(PHOTO)}}, method="message/send")
    assert old["result"]["artifacts"][0]["parts"][0]["text"] == f"[{PHOTO.size}]"
    assert "never fetched" in a2a(api, {"url": NEVER_FETCHED})["error"]["message"]


@pytest.mark.parametrize("remote", [False, True])
def test_the_command_line_attaches_files_and_shows_them(api, project, cli, refused, remote):  # noqa: F811
    project(
        "agents/seer.py",
        """
        from legate import Agent
        from legate.testing import FunctionModel
        from tests.api.test_attachments import sizes
        seer = Agent("seer", model=FunctionModel(sizes))
        reader = Agent("reader", model=FunctionModel(sizes))
        talker = Agent("talker", model=FunctionModel(sizes))
        """,
    )
    os.environ["LEGATE_API_TOKEN"] = TOKEN
    name, where = ("eyes", ["--server", api.base_url.join("/")]) if remote else ("seer", [])
    Path("photo.png").write_bytes(PHOTO.data)
    attach = ["--attach", "photo.png", *where]
    assert cli("agent", "execute", name, "", *attach).out == f"[{PHOTO.size}]\n"
    name = name if remote else "talker"  # In one process, an agent keeps its first command's store.
    assert cli("agent", "chat", name, *attach, stdin=b"a\nb\n").out == f"[{PHOTO.size}]\n" * 2
    label = f"photo.png, image/png, {PHOTO.size} bytes"
    assert f"attached {label}" in " ".join(cli("session", "show", "last", *where).out.split())
    assert label in cli("session", "request", "last", 6 if remote else 5, *where).out
    Path("large.png").write_bytes(PHOTO.data.ljust(13 * 2**20))  # Over 16 MB in base64.
    large = cli(
        "agent", "execute", name if remote else "reader", "", "--attach", "large.png", *where
    )
    assert large.out == f"[{13 * 2**20}]\n"
    assert "No such file" in refused("agent", "execute", name, "Hi", "--attach", "gone.png", *where)
