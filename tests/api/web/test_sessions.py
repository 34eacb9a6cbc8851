"""Sessions, the inbox, the audit trail and the dashboard, with no script."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from legate import Agent, Reply, Usage, tool
from legate.demo.tour import load_recording
from legate.testing import ScriptedModel, call
from tests.airline import load, needs_data, play
from tests.api.serving import eventually
from tests.api.web.shop import refunds
from tests.api.web.visitors import words
from tests.kit import assert_sound, scripted, sql
from tests.servers.openai import OpenAIServer

pytestmark = pytest.mark.slow


def seq_of(legate, type, session="s"):
    return next(event.seq for event in legate.sessions.events(session) if event.type == type)


def settles(legate, status, session="s"):
    return eventually(lambda: legate.sessions.get(session).status == status)


def test_a_step_shows_what_it_was_given_and_gave(admin, legate, ask):
    ask("Find A-1")
    model = admin.read("/sessions/s", step=seq_of(legate, "model.requested"))
    for text in ("Tokens in 10", "Reply Let me look.", "You work in a lamp shop.", "user Find A-1"):
        assert text in model
    called = admin.read("/sessions/s", step=seq_of(legate, "tool.requested"))
    assert 'State change order = "A-1"' in called
    assert 'Result { "item": "desk lamp", "price": 42.5 }' in called
    query = {"id": "s", "seq": seq_of(legate, "model.requested")}
    exact = admin.get("/ui/session/request", params=query).json()
    assert [message["text"] for message in exact["messages"]] == ["Find A-1"]


def test_a_session_is_shown_as_of_each_of_its_events(admin, legate, ask):
    legate.pending.approve(ask("Refund A-1").pending[0].id)
    for event in legate.sessions.events("s"):
        page = admin.read("/sessions/s", at=event.seq)
        assert ("Done:" in page) == (event.seq >= legate.sessions.get("s").events - 1)
        assert ("desk lamp" in page) <= (event.seq >= seq_of(legate, "tool.finished"))
    assert "waits for approval" in admin.read("/sessions/s", at=seq_of(legate, "run.suspended"))
    for query in ({"at": 0}, {"at": 999}, {"at": 3, "step": 4}, {"step": 10**30}):
        assert "the events go from 1 to" in admin.read("/sessions/s", 404, **query)


@pytest.mark.parametrize("id", ["a/b?c#d", "..", "100%25 ü", " padded "])
def test_any_id_has_an_address(admin, ask, id):
    ask("Hello there", id)
    link = re.search(r'class="main"><a dir="auto" href="(.*?)"', admin.get("/sessions").text)[1]
    assert "You said" in admin.read(link)
    assert "Identical" in admin.press("session/replay", id=id)


def test_filters_come_from_the_address(admin, ask):
    ask("Find A-1", "one", user_id="ann")
    ask("Refund A-2", "two")
    today = datetime.now(UTC).date()
    for query, found in [
        ({"q": "a-2"}, ["two"]),
        ({"status": "success", "agent": ""}, ["one"]),
        ({"tool": "refund"}, ["two"]),
        ({"user_id": "ann"}, ["one"]),
        ({"since": today - timedelta(1), "until": today}, ["two", "one"]),
        ({"since": today + timedelta(2)}, []),
    ]:
        assert (
            re.findall(r'href="/sessions/(\w+)', admin.get("/sessions", params=query).text) == found
        )
    assert "is not a day" in admin.read("/sessions", 422, since="soon")


def test_a_fork_with_another_result_is_compared_with_its_source(admin, legate, ask):
    ask("Refund A-1")
    fork = {"id": "s", "at": seq_of(legate, "tool.finished"), "edit": "json", "new_id": "f"}
    assert "is not JSON" in admin.press("session/fork", 422, **fork, result="{")
    assert "is local" in admin.press("session/fork", 422, **fork, model="local/other")
    admin.press("session/fork", **fork, result='{"price": 7}')
    assert settles(legate, "suspended", "f")
    assert "already a session" in admin.press("session/fork", 409, **fork, result="1")
    compared = admin.get("/compare", params={"a": "s", "b": "f"}).text
    assert "<del>42.5</del>" in compared
    assert "<ins>7</ins>" in compared
    assert "f · clerk · copy" in admin.read("/compare", a="s")
    assert_sound(legate)


def test_a_replay_against_the_current_agent_shows_its_diff(admin, legate, ask):
    ask("Hello")
    legate.agents.save("clerk", instruction="You work in a shoe shop.")
    assert "Identical" in admin.press("session/replay", id="s")
    diverged = admin.press("session/replay", id="s", current="yes")
    assert "-You work in a lamp shop. +You work in a shoe shop." in diverged


def test_an_export_is_erased_and_imported_again(admin, legate, ask):
    ask("Hello")
    export = admin.post(
        "/ui/session/export", data={"csrf": admin.csrf, "id": "s", "format": "json"}
    )
    assert export.headers["Content-Disposition"] == 'attachment; filename="session-s.json"'
    assert "cannot be undone" in admin.press("session/erase", id="s")
    assert len(legate.sessions.list()) == 1
    assert "No sessions yet" in admin.press("session/erase", id="s", confirmed="yes")

    def upload(content, status, **fields):
        data, files = {"csrf": admin.csrf} | fields, {"file": ("s.json", content)}
        return words(admin.post("/ui/sessions/import", data=data, files=files), status)

    assert "fails verification" in upload(export.content.replace(b"Hello", b"Hullo"), 422)
    assert "another key" in upload(export.content, 422, public_key="0" * 64)
    assert "You said: Hello" in upload(export.content + b" " * 20_000_000, 200)


def test_damage_is_named_and_the_session_can_still_be_verified(admin, home, ask):
    ask("Hello")
    ask("Hello", "sound")
    assert "Intact" in admin.press("session/verify", id="s") + admin.press("audit/verify")
    stream = "(SELECT stream_id FROM streams WHERE name = 's')"
    sql(
        home, f"DELETE FROM stored_events WHERE originator_id = {stream} AND originator_version = 4"
    )
    assert "cannot be read: session 's', event 4" in admin.read("/sessions/s")
    for report in (admin.press("session/verify", id="s"), admin.press("audit/verify")):
        assert "Altered" in report
        assert "event 4: it is missing" in report
    assert "Intact" in admin.press("session/verify", id="sound")


def test_a_session_whose_end_is_cut_off_says_so(admin, home, ask):
    ask("Hello")
    admin.read("/sessions/s")
    sql(home, "DELETE FROM stored_events WHERE topic = 'run.finished'")
    assert "cannot be read" in admin.read("/sessions/s")
    assert "are missing" in admin.press("session/verify", id="s")


def test_the_inbox_has_arguments_in_full_and_a_decision_goes_on(admin, legate, ask):
    order = "A\u200b-" + "9" * 30_000
    id = ask(f"Refund {order}").pending[0].id
    assert order.replace("\u200b", "\\u200b") in admin.read("/inbox")
    after = admin.press("inbox/decide", id=id, decision="approve", reason="Broken", inbox="yes")
    assert "Nothing waits" in after
    assert settles(legate, "success")
    assert "already approved" in admin.press("inbox/decide", 409, id=id, decision="deny")
    assert refunds() == [42.5]
    assert f"api pending.decided s {id}: approved, Broken" in admin.read("/audit", actor="api")


def test_a_question_is_answered(admin, legate, ask):
    id = ask("Ask Which one?").pending[0].id
    assert "write first" in admin.press("inbox/decide", 422, id=id, decision="answer", told=" ")
    admin.press("inbox/decide", id=id, decision="answer", told="The red\r\none")
    assert settles(legate, "success")
    assert legate.sessions.messages("s")[-1].text == "**Done:** The red\none"


def test_an_unknown_outcome_is_resolved_without_running_the_call(admin, legate, ask):
    legate.pending.approve(ask("Refund A-1").pending[0].id)
    (request,) = legate.sessions.fork("s", seq_of(legate, "tool.started"), new_id="f").pending
    assert "It worked It failed Run it again" in admin.read("/inbox")
    admin.press("inbox/decide", id=request.id, decision="worked", told="it was paid")
    assert settles(legate, "success", "f")
    assert (refunds(), legate.sessions.messages("f")[-1].text) == ([42.5], "**Done:** it was paid")


def test_a_decision_that_this_process_cannot_act_on_says_why(admin, legate):
    @tool(approval=True)
    def launch() -> None:
        """Only its program has this."""

    agent = Agent(
        "other", model=ScriptedModel([call("launch")]), tools=[launch], planning_strategy="react"
    )
    id = agent.ask("Go", session_id="s").pending[0].id
    agent._spec.tools.clear()
    refusal = admin.press("inbox/decide", 409, id=id, decision="approve")
    assert "decision is recorded, but the run needs its tool launch" in refusal
    assert all("Try again here" in admin.read(page) for page in ("/sessions/s", "/inbox"))
    admin.press("session/cancel", id="s")
    assert legate.sessions.get("s").status == "cancelled"


def test_the_dashboard_counts_a_run_once_though_it_is_copied(admin, legate):
    used = Usage(input_tokens=1000, output_tokens=200, cost=0.25)
    model = ScriptedModel([Reply(text="Hi", usage=used)])
    agent = Agent("a", model=model, planning_strategy="react", app=legate)
    assert [agent.ask("Hi", session_id="s").status for _ in "12"] == ["success", "error"]
    legate.sessions.fork("s", legate.sessions.get("s").events)
    for range in ("24h", "14d", "90d"):
        page = admin.read("/", range=range)
        for total in ("Runs 2", "Errors 1", "Tokens 1,200", "Cost $0.250"):
            assert total in page
    hour, activity = timedelta(hours=1), legate._ctx.queries.activity
    rows = activity(datetime.now(UTC) - 1.5 * hour, hour, 3)
    assert [(row.runs, row.tokens) for row in rows] == [(0, 0), (2, 1200), (0, 0)]


@needs_data
def test_each_real_conversation_shows_all_its_calls(admin, serve):
    for conversation, _ in play(load(), serve(OpenAIServer())):
        page = admin.get(f"/sessions/airline-{conversation['id']}").text
        calls = [c for m in conversation["messages"] for c in m.get("tool_calls", ())]
        shown = re.findall(r'class="step tool .*?<b>(.*?)</b>', page, re.S)
        assert shown == [each["function"]["name"] for each in calls], json.dumps(shown)


def test_the_demos_recording_is_forked_with_another_price(admin, legate):
    source = load_recording(legate)[0]
    at = seq_of(legate, "tool.finished", source)
    fork = {"edit": "json", "result": '{"price": 9}', "model": OpenAIServer.model}
    admin.press("session/fork", id=source, at=at, new_id="f", **fork)
    assert settles(legate, "suspended", "f")
    admin.press("inbox/decide", id=legate.pending.list()[0].id, decision="approve")
    assert settles(legate, "success", "f")
    assert "refunded 9.00 EUR" in admin.read("/sessions/f")


def test_an_answer_to_a_question_passes_the_guardrail(admin, legate):
    def guard(request, context):
        return "[card]" if "4111" in request.messages[-1].text else None

    model = ScriptedModel([call("ask_user", question="Which card?"), "Thanks."])
    safe = Agent("safe", model=model, tools=["ask_user"], before_model_callback=guard, app=legate)
    legate.register(safe)
    safe.ask("Pay.", session_id="s")
    admin.press("chat/send", agent="safe", id="s", input="4111")
    assert eventually(lambda: len(model.requests) == 2)
    assert model.requests[1].messages[-1].text == "[card]"


def test_a_message_answers_a_question_and_never_revives_an_erased_session(admin, legate, ask):
    ask("Ask Which size?")
    admin.press("chat/send", agent="clerk", id="s", input="large")
    assert settles(legate, "success")
    assert (legate.sessions.get("s").runs, legate.sessions.messages("s")[-1].text) == (
        1,
        "**Done:** large",
    )
    legate.sessions.delete("s")
    assert "unknown session" in admin.press("chat/send", 404, agent="clerk", id="s", input="Hello?")
    assert legate.sessions.list() == []


def test_starting_an_agent_goes_on_with_what_was_approved_meanwhile(admin, legate, ask):
    request = ask("Refund A-1").pending[0]
    legate.agents.stop("clerk")
    assert "This agent is stopped" in admin.read("/chat", session="s")
    assert "is stopped" in legate.pending.approve(request.id).error_message
    admin.press("agents/start", name="clerk")
    assert settles(legate, "success")


def test_an_id_is_found_by_search_and_a_mistyped_one_stays_in_its_form(admin, ask):
    ask("Hello", "ticket-77")
    assert "By its id Hello" in admin.read("/sessions", q="ticket")
    assert "No one session" in admin.read("/compare", a="ticket-77", b="tocket")


def test_state_set_during_a_run_is_shown_as_for_the_next_run(admin, legate):
    @tool
    def wait() -> str:
        """Meanwhile, a person sets state."""
        legate.sessions.set_state("s", {"tone": "brief"})
        return "waited"

    scripted(legate, [call("wait"), "Done."], tools=[wait])[0].ask("Go", session_id="s")
    seq = seq_of(legate, "state.changed")
    assert seq_of(legate, "tool.requested") < seq < seq_of(legate, "tool.finished")
    page = admin.read("/sessions/s", step=seq)
    assert re.search(r"state tone · set by \S+, for the next run", page)
    assert 'State change tone = "brief"' in page
    assert ", for the next run" in legate.sessions.export("s", "html")
