"""What callbacks keep from a model stays kept from it, in this turn and in later ones."""

from dataclasses import replace

import pytest

from legate import Agent, Attachment, Message, Reply, tool
from legate.testing import ScriptedModel, call
from tests.files import CHART, PDF, PHOTO, shown
from tests.kit import assert_sound, scripted


def editing(**changes):
    """A callback that edits the last message only, and only if that has the PDF."""

    def edit(request, context):
        *earlier, last = request.messages
        if PDF in last.attachments:
            return replace(request, messages=[*earlier, last.model_copy(update=changes)])
        return None

    return edit


def block(request, context):
    return Reply(text="No.") if PDF in request.messages[-1].attachments else None


def reword(request, context):
    return "Reworded" if PDF in request.messages[-1].attachments else None


GUARDS = {
    "block": (block, []),
    "reword": (reword, [PHOTO, PDF]),
    "other text": (editing(text="Reworded"), [PHOTO, PDF]),
    "no text": (editing(text=""), [PHOTO, PDF]),
    "drop all": (editing(attachments=()), []),
    "drop one": (editing(attachments=(PHOTO,)), [PHOTO]),
    "swap": (editing(attachments=(CHART,)), [CHART]),
}


@pytest.mark.parametrize("text", ["Look", ""])
@pytest.mark.parametrize("guard", GUARDS)
def test_a_verdict_holds_for_the_rest_of_the_turn_and_for_later_ones(app, guard, text):
    callback, left = GUARDS[guard]
    agent, model = scripted(app, [call("add", a=1, b=2), "3", "Hi"], before_model_callback=callback)
    assert agent.ask(text, attachments=[PHOTO, PDF], session_id="s").success
    app._runner.leases.forget("s")
    assert agent.ask("And?", session_id="s").success
    assert {tuple(shown(r)) for r in model.requests} == {tuple(each.data for each in left)}
    assert_sound(app)


def joined(messages):
    files = tuple(file for each in messages for file in each.attachments)
    return [Message(role="user", text="\n".join(m.text for m in messages), attachments=files)]


@pytest.mark.parametrize("text", ["Look", ""])
@pytest.mark.parametrize(
    "arrange", [lambda all: all[2:], lambda all: [Message(role="user", text="Hm"), *all], joined]
)
def test_a_swapped_file_stays_when_the_callback_also_rearranges_messages(app, arrange, text):
    def swap(request, context):
        edited = GUARDS["swap"][0](request, context)
        return edited and replace(edited, messages=arrange(edited.messages))

    agent, model = scripted(app, ["Hi"] * 3, before_model_callback=swap)
    agent.ask("First", attachments=[PHOTO], session_id="s")
    agent.ask(text, attachments=[PDF], session_id="s")
    agent.ask("And?", session_id="s")
    assert shown(model.requests[-1]) == [PHOTO.data, CHART.data]
    assert_sound(app)


def test_a_callback_reads_the_files_and_a_block_before_the_agent_withholds_them(app):
    def gate(context):
        return "No PDFs." if any(a.data.startswith(b"%PDF") for a in context.attachments) else None

    agent, model = scripted(app, ["Hi"], before_agent_callback=gate)
    assert agent.ask("", attachments=[PDF], session_id="s").answer == "No PDFs."
    agent.ask("Then this", attachments=[PHOTO], session_id="s")
    assert shown(model.requests[0]) == [PHOTO.data]
    assert_sound(app)


def team(app, here, own=None, delegates=None):
    def task(text, here):
        return call("delegate_task", target_agent_name="eyes", task=text, use_calling_session=here)

    seeing = ScriptedModel(["Seen."] * 2)
    eyes = Agent("eyes", model=seeing, before_model_callback=delegates, app=app)
    replies = [task("See", here), "Done.", task("Again", True), "Done."]
    options = {"can_delegate_to": [eyes], "before_model_callback": own}
    boss, _ = scripted(app, replies, tools=["delegate_task"], **options)
    boss.ask("Look", attachments=[PHOTO, PDF], session_id="s")
    boss.ask("And?", session_id="s")
    assert_sound(app)
    return [shown(request) for request in seeing.requests]


@pytest.mark.parametrize("here", [True, False])
def test_a_delegate_gets_only_what_its_callers_guardrail_left(app, here):
    assert team(app, here, own=GUARDS["drop one"][0]) == [[PHOTO.data]] * 2


@pytest.mark.parametrize("here", [True, False])
@pytest.mark.parametrize("guard", ["block", "reword", "drop all"])
def test_a_delegates_own_verdict_holds_for_it_in_later_turns(app, guard, here):
    callback, left = GUARDS[guard]
    assert team(app, here, delegates=callback)[-1] == [each.data for each in left]


@pytest.mark.parametrize("guard", ["reword", "drop one", "drop all"])
def test_a_delegate_in_a_follow_up_gets_what_the_guardrail_had_left(app, guard):
    callback, left = GUARDS[guard]
    seeing = ScriptedModel(["Seen."])
    options = {"can_delegate_to": [Agent("eyes", model=seeing, app=app)]}
    task = call("delegate_task", target_agent_name="eyes", task="See")
    tools = [tool(name="pay", approval=True)(lambda: "paid"), "delegate_task"]
    replies = [call("pay"), "Wait.", task, "Done."]
    boss, _ = scripted(app, replies, tools=tools, before_model_callback=callback, **options)
    (request,) = boss.ask("Look", attachments=[PHOTO, PDF], session_id="s").pending
    boss.ask("Hello?", session_id="s")
    app.pending.approve(request.id)
    assert shown(seeing.requests[0]) == [each.data for each in left]
    assert_sound(app)


@pytest.mark.parametrize(("given", "left"), [(None, [CHART.data]), ("Withheld.", [])])
def test_a_result_that_a_callback_replaces_loses_its_files(app, given, left):
    draw = tool(name="draw", effect="read")(lambda: CHART)
    options = {"tools": [draw], "after_tool_callback": lambda *_: given}
    agent, model = scripted(app, [call("draw"), "Done.", "Hi"], **options)
    agent.ask("Draw", session_id="s")
    agent.ask("And?", session_id="s")
    assert shown(model.requests[1]) == shown(model.requests[2]) == left
    assert_sound(app)


@pytest.mark.parametrize(
    ("edit", "left"),
    [
        (lambda result: result, 3),
        (lambda result: result | {"who": "[email]"}, 3),
        (lambda result: result | {"pages": []}, 1),
        (lambda result: result | {"pages": result["pages"][:1]}, 1),  # Either may be the one.
    ],
)
def test_an_edited_result_keeps_the_files_that_it_still_names(app, edit, left):
    bill = Attachment(PDF.data, name='"é".pdf')
    pages = [Attachment(PHOTO.data + end) for end in (b"1", b"2")]
    scan = tool(name="scan", effect="read")(lambda: {"bill": bill, "pages": pages, "who": "ann"})
    options = {"tools": [scan], "after_tool_callback": lambda *given: edit(given[-1])}
    agent, model = scripted(app, [call("scan"), "Done.", "Hi"], **options)
    agent.ask("Scan", session_id="s")
    app._runner.leases.forget("s")
    agent.ask("And?", session_id="s")
    expected = [each.data for each in (bill, *pages)][:left]
    assert shown(model.requests[1]) == shown(model.requests[2]) == expected
    assert_sound(app)


def test_a_callback_cannot_return_a_file_as_a_result(app):
    options = {"before_tool_callback": lambda *_: [CHART]}
    agent, model = scripted(app, [call("add", a=1, b=2), "Done."], **options)
    agent.ask("Add")
    assert "only a tool may return an Attachment" in model.requests[1].messages[-1].text


@pytest.mark.parametrize("whose", ["caller", "delegate"])
@pytest.mark.parametrize("guard", GUARDS)
def test_a_later_task_has_only_the_earlier_files_that_guardrails_leave(app, guard, whose):
    callback, left = GUARDS[guard]
    own, delegates = (callback, None) if whose == "caller" else (None, callback)
    seeing = ScriptedModel(["Seen."] * 2)
    eyes = Agent("eyes", model=seeing, before_model_callback=delegates, app=app)
    task = call("delegate_task", target_agent_name="eyes", task="See")
    asks = [] if own is block else ["Which order?"]
    options = {"can_delegate_to": [eyes], "before_model_callback": own}
    boss, _ = scripted(app, [*asks, task, "Done."], tools=["delegate_task"], **options)
    boss.ask("Look", attachments=[PHOTO, PDF], session_id="s")
    assert boss.ask("Order 12", session_id="s").answer == "Done."
    assert [data for r in seeing.requests for data in shown(r)] == [each.data for each in left]
    assert_sound(app)


@pytest.mark.parametrize("guard", ["block", "drop one"])
def test_an_earlier_file_that_a_task_withheld_stays_withheld_in_the_session(app, guard):
    def task(here):
        return call("delegate_task", target_agent_name="eyes", task="See", use_calling_session=here)

    callback, left = GUARDS[guard]
    seeing = ScriptedModel(["Seen."] * 2)
    eyes = Agent("eyes", model=seeing, before_model_callback=callback, app=app)
    replies = ["Which order?", task(False), "Done.", task(True), "Done."]
    boss, _ = scripted(app, replies, tools=["delegate_task"], can_delegate_to=[eyes])
    for files in ([PHOTO, PDF], [], []):
        boss.ask("Look", attachments=files, session_id="s")
    assert shown(seeing.requests[-1]) == [each.data for each in left]
    assert_sound(app)
