"""What models, tools and other agents get of a turn's files."""

import json
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import BaseModel, Field

from legate import (
    Agent,
    Attachment,
    ConfigurationError,
    ModelError,
    SerializationError,
    ToolContext,
    tool,
)
from legate.models.failures import provider_error
from legate.testing import FunctionModel, ScriptedModel, call
from tests.api.serving import eventually
from tests.files import CHART, PDF, PHOTO, WAV, png, shown
from tests.kit import add, assert_sound, data, run_python, scripted

CORRUPT = ModelError("Could not process it", status=400)


@pytest.fixture(autouse=True)
def sound(app):
    yield
    if app.sessions.list():
        assert_sound(app)


@tool(effect="read")
def draw() -> list:
    """Draw a chart."""
    return [{"sales": 3}, CHART]


@tool(approval=True)
def file_it(context: ToolContext) -> list[int]:
    """File the user's attachments."""
    return [len(each.data) for each in context.attachments]


def member(app, name, *replies, takes=("*/*",), **options):
    model = ScriptedModel(replies)
    model.media_types = takes
    return Agent(name, model=model, app=app, **options), model


async def test_each_way_to_ask_takes_files_and_then_needs_no_text(app):
    agent, model = scripted(app, ["One.", "Two."])
    await agent.ask_async("", attachments=[PHOTO, PDF], session_id="s")
    assert "Two." in [x async for x in agent.stream_async(" ", attachments=[WAV], session_id="s")]
    assert shown(model.requests[1]) == [PHOTO.data, PDF.data, WAV.data]
    assert (await app.sessions.get_async("s")).title == "photo.png, bill.pdf"
    with pytest.raises(ConfigurationError, match="the input is empty"):
        await agent.ask_async("", attachments=[])


def test_a_text_file_goes_to_any_model_as_text(app):
    agent, model = member(app, "a", "Read.", takes=())
    list(agent.stream("Sum it", attachments=[Attachment(b"\xef\xbb\xbfa,b", name="t.csv")]))
    (message,) = model.requests[0].messages
    assert message.text == "Sum it\n\n<attachment t.csv, text/csv, 6 bytes>\na,b\n</attachment>"
    assert message.attachments == ()


def test_a_new_file_that_the_model_cannot_take_is_refused_and_an_old_one_noted(app):
    agent, model = member(app, "a", call("draw"), "Done.", takes=("audio/*",), tools=[draw])
    cause = r"'photo.png' is image/png, and the model testing/scripted .* takes audio/\* and text"
    with pytest.raises(ConfigurationError, match=cause):
        agent.ask("Look", attachments=[WAV, PHOTO])
    assert (model.requests, app.sessions.list()) == ([], [])
    member(app, "b", "Seen.")[0].ask("Look", attachments=[PHOTO, WAV], session_id="s")
    agent.ask("Draw", session_id="s")
    first, *_, result = (request := model.requests[-1]).messages
    assert shown(request) == [WAV.data]
    for message in (first, result):
        assert message.text.endswith("It is not shown: this model cannot take image/png]")


@pytest.mark.parametrize("strategy", ["react", "plan"])
def test_a_tool_returns_files_among_other_values(app, strategy):
    alone = tool(name="alone", effect="read")(lambda: PDF)
    replies = [[call("draw"), call("alone")], "Done.", "Again."]
    agent, model = scripted(app, replies, tools=[draw, alone], strategy=strategy)
    assert agent.ask("Draw", session_id="s").success
    assert [each["result"] for each in data(app, "tool.finished")] == [
        [{"sales": 3}, f"[attachment: chart.png, image/png, {CHART.size} bytes]"],
        f"[attachment: bill.pdf, application/pdf, {PDF.size} bytes]",
    ]
    agent.ask("And?", session_id="s")
    assert shown(model.requests[1]) == shown(model.requests[2]) == [CHART.data, PDF.data]


class Scan(BaseModel):
    cover: Attachment | str
    pages: list[Attachment] = []
    extra: object = None
    source: Attachment = Field(WAV, exclude=True)


@dataclass
class Folder:
    content: object


@pytest.mark.parametrize(
    "result",
    [
        Scan(cover=CHART, pages=[PDF]),
        Scan(cover=CHART, extra={"a": Folder(PDF)}),
        Folder([CHART, Scan(cover=PDF)]),
    ],
)
def test_a_tool_returns_files_within_models_and_dataclasses(app, result):
    scan = tool(name="scan", effect="read")(lambda: result)
    agent, model = scripted(app, [call("scan"), "Done."], tools=[scan])
    agent.ask("Scan")
    assert shown(model.requests[1]) == [CHART.data, PDF.data]
    assert "[attachment: bill.pdf" in model.requests[1].messages[-1].text


@pytest.mark.parametrize("value", [CHART, Scan(cover=CHART)])
def test_the_state_refuses_a_file_whose_bytes_it_would_lose(app, value):
    @tool
    def keep(context: ToolContext) -> None:
        """Keep a file."""
        context.state["file"] = value

    agent, model = scripted(app, [call("keep"), "Done."], tools=[keep])
    agent.ask("Keep it")
    assert "'file' cannot hold an Attachment" in model.requests[1].messages[-1].text


def test_a_fork_gets_the_files_of_its_sources_calls(app):
    model = FunctionModel(lambda r: str(len(shown(r))) if r.messages[1:] else call("draw"))
    agent = Agent("a", model=model, tools=[draw], app=app)
    agent.ask("Draw", session_id="s")
    assert app.sessions.fork("s", 3, recorded_tools=True, new_id="f").answer == "1"
    assert data(app, "tool.finished", "f")[0]["given_by"] == "source"


def test_a_job_hands_its_files_to_the_check(app):
    def reply(request):
        if len(request.messages) == 1:
            return call("paint")
        status = json.loads(request.messages[-1].text)
        if "job_status" in status:
            return str(shown(request) == [PHOTO.data, CHART.data])
        return call("check_job_status", job_id=status["job_id"], wait_seconds=30)

    @tool(background=True)
    def paint(context: ToolContext) -> Attachment:
        """Paint."""
        assert context.attachments[0].data == PHOTO.data
        return CHART

    agent = Agent("a", model=FunctionModel(reply), tools=[paint], app=app)
    assert agent.ask("Paint", attachments=[PHOTO]).answer == "True"


def test_a_late_result_keeps_its_files(app):
    go_on = threading.Event()
    slow = tool(name="slow", timeout=0.01)(lambda: go_on.wait(60) and CHART)
    agent, model = scripted(app, [call("slow"), "Done."], tools=[slow])
    assert agent.ask("Go", session_id="s").status == "suspended"
    go_on.set()
    assert eventually(lambda: app.sessions.get("s").status == "success")
    assert shown(model.requests[1]) == [CHART.data]


@pytest.mark.parametrize("between", [[], ["Another thing."]], ids=["resumed", "followed up"])
def test_an_approved_call_reads_the_files_of_the_turn_that_asked(app, between):
    agent, model = scripted(app, [call("file_it"), *between, "Filed."], tools=[file_it])
    (request,) = agent.ask("File it", attachments=[PDF], session_id="s").pending
    for _ in between:
        agent.ask("Meanwhile", attachments=[PHOTO], session_id="s")
    app._runner.leases.forget("s")
    assert app.pending.approve(request.id).answer == "Filed."
    assert model.requests[-1].messages[-1].text == f"[{PDF.size}]"
    assert shown(model.requests[-1])[0] == PDF.data


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "filed"),
    [
        ([PHOTO], [PDF], [[PHOTO], [PDF]]),
        ([], [PDF], [[], [PDF]]),
        ([PHOTO], [PHOTO], [[PHOTO]]),
        ([PHOTO], [], [[PHOTO]]),
    ],
)
def test_a_call_for_other_files_does_not_join_one_that_waits(app, first, second, filed, linked):
    got = []

    @tool(approval=True)
    def keep(context: ToolContext) -> None:
        """Keep the files."""
        got.append(list(context.attachments))

    def calling(it):
        return FunctionModel(lambda r: it if r.messages[-1].role == "user" else "Done.")

    agent = Agent("clerk", model=calling(call("keep")), tools=[keep], app=app)
    if linked:
        model = calling(call("delegate_task", target_agent_name="clerk", task="Keep"))
        agent = Agent("a", model=model, tools=["delegate_task"], can_delegate_to=[agent], app=app)
    agent.ask("Keep it", attachments=first, session_id="s")
    agent.ask("Keep it", attachments=second, session_id="s")
    for request in app.pending.list():
        app.pending.approve(request.id)
    assert len(got) == len(filed)
    assert all(each in got for each in filed)


@pytest.mark.slow
def test_they_survive_a_crash_in_the_first_call(app):
    program = """
        import os, sys
        from legate import Agent
        from legate.testing import FunctionModel
        from tests.files import PHOTO, shown
        dies = sys.argv[1] == "ask"
        model = FunctionModel(lambda r: os._exit(9) if dies else str(shown(r) == [PHOTO.data]))
        agent = Agent("a", model=model)
        agent.ask("", attachments=[PHOTO], session_id="s") if dies else agent.resume("s")
    """
    run_python(program, "ask", status=9)
    run_python(program, "resume")
    assert data(app, "run.finished")[0]["answer"] == "True"


def test_each_step_of_a_workflow_gets_what_it_takes(app):
    ears, hearing = member(app, "ears", "Hello", takes=("audio/*",))
    pen, writing = member(app, "pen", "Noted", takes=())
    flow = Agent("flow", type="sequential", sub_agents=[ears, pen], app=app)
    with pytest.raises(ConfigurationError, match="of agent 'ears' cannot take it"):
        flow.ask("", attachments=[PHOTO])
    assert flow.ask("", attachments=[WAV]).answer == "Noted"
    assert shown(hearing.requests[0]) == [WAV.data]
    assert "cannot take audio/wav" in writing.requests[0].messages[0].text


def test_a_transfer_is_checked_against_its_target(app):
    eyes, seeing = member(app, "eyes", "A cat")
    boss, _ = member(app, "boss", takes=(), can_delegate_to=[eyes])
    assert boss.transfer_to(eyes, "What is it?", attachments=[PHOTO]).answer == "A cat"
    assert shown(seeing.requests[0]) == [PHOTO.data]


@pytest.mark.parametrize("here", [True, False])
def test_a_delegate_sees_the_files_of_the_turn(app, here):
    eyes, seeing = member(app, "eyes", "A cat")
    task = call("delegate_task", target_agent_name="eyes", task="Look", use_calling_session=here)
    boss, _ = member(app, "boss", task, "Done", tools=["delegate_task"], can_delegate_to=[eyes])
    boss.ask("What is it?", attachments=[PHOTO], session_id="s")
    assert shown(seeing.requests[0]) == [PHOTO.data]


@pytest.mark.parametrize("error", [CORRUPT, ModelError("bad image", status=500, retryable=True)])
def test_a_refused_file_does_not_spoil_later_turns(app, error):
    agent, model = scripted(app, ["Seen.", error, "Fine.", "Seen."], max_retries=0)
    agent.ask("One", attachments=[PHOTO], session_id="s")
    assert agent.ask("Two", attachments=[CHART], session_id="s").status == "error"
    app._runner.leases.forget("s")
    agent.ask("Three", session_id="s")
    assert shown(model.requests[2]) == [PHOTO.data]
    assert "the provider refused a request that had it]" in model.requests[2].messages[2].text
    agent.ask("Try again", attachments=[CHART], session_id="s")
    assert shown(model.requests[3])[-1] == CHART.data


def test_a_fallback_that_cannot_see_a_refused_file_does_not_clear_it(app):
    def reply(request):
        if CHART.data in shown(request):
            raise CORRUPT
        return f"I see {len(shown(request))}."

    blind = ScriptedModel(["I see none."])
    blind.name, blind.media_types = "testing/blind", ()
    agent = Agent("a", model=FunctionModel(reply), fallback_models=[blind], app=app)
    assert agent.ask("Look", attachments=[CHART], session_id="s").status == "error"
    assert agent.ask("And this?", attachments=[PHOTO], session_id="s").answer == "I see 1."


@pytest.mark.parametrize(
    ("said", "status"),
    [("bad key", 401), ("API key not valid.", 400), ("Your credit balance is too low", 400)],
)
def test_a_file_is_not_blamed_for_a_bad_key_but_is_once_a_model_has_judged_it(app, said, status):
    agent, model = scripted(app, [ModelError(said, status=status), CORRUPT, "Fine."])
    for files in ([PHOTO], [], []):
        agent.ask("Look", attachments=files, session_id="s")
    assert [shown(request) for request in model.requests] == [[PHOTO.data], [PHOTO.data], []]


def test_a_file_that_a_model_has_taken_is_not_blamed_for_another_fault(app):
    agent, model = scripted(app, [call("add", a=1, b=2), CORRUPT, "Fine."], tools=[add])
    agent.ask("Look", attachments=[PHOTO], session_id="s")
    agent.ask("Again", session_id="s")
    assert shown(model.requests[-1]) == [PHOTO.data]


@pytest.mark.parametrize("said", ["not a multimodal model", "messages[0].content must be a string"])
def test_a_session_goes_on_at_a_server_that_takes_none_of_its_earlier_files(app, said):
    agent, model = scripted(app, ["Seen.", ModelError(said, status=400), "Fine."])
    for files in ([PHOTO], [], []):
        agent.ask("Look", attachments=files, session_id="s")
    assert shown(model.requests[-1]) == []


def test_a_tools_refused_file_does_not_spoil_later_turns(app):
    agent, model = scripted(app, [call("draw"), CORRUPT, "Fine."], tools=[draw])
    agent.ask("Draw", attachments=[PHOTO], session_id="s")
    assert agent.ask("Again", session_id="s").success
    assert shown(model.requests[-1]) == [PHOTO.data]


def test_pictures_count_towards_the_window_and_a_summary_names_them(app):
    requests = []
    model = FunctionModel(lambda request: requests.append(request) or "Fine.")
    agent = Agent("a", model=model, context_window=6000, app=app)
    for n in range(4):
        agent.ask("Look", attachments=[Attachment(png(seed=n), name=f"{n}.png")], session_id="s")
    assert max(len(shown(request)) for request in requests) == 2
    assert any("[attachment: 0.png, image/png" in r.messages[0].text for r in requests)


@pytest.mark.parametrize("most", [1, 5])
def test_earlier_files_make_way_where_a_provider_limits_their_number(app, most):
    def reply(request):
        if len(shown(request)) > most:
            raise provider_error(f"You can't include more than {most} documents in a request.", 400)
        return shown(request)[-1].decode() if shown(request) else "A summary."

    agent = Agent("a", model=FunctionModel(reply), app=app)
    for text in (f"%PDF-{n}" for n in range(most + 3)):
        result = agent.ask("Read", attachments=[Attachment(text.encode())], session_id="s")
        assert result.answer == text


def test_a_turn_that_is_too_long_loses_its_oldest_results_files(app):
    shots = iter([Attachment(png(seed=n)) for n in range(4)])
    shoot = tool(name="shoot", effect="read")(lambda: next(shots))
    agent, model = scripted(app, [*[call("shoot")] * 4, "Done"], tools=[shoot], context_window=6000)
    assert agent.ask("Watch", attachments=[PDF]).success
    assert shown(model.requests[-1]) == [PDF.data, png(seed=3)]
    assert "they do not fit" in model.requests[-1].messages[2].text


def test_a_tools_file_that_cannot_be_attached_is_its_error(app):
    lose = tool(name="lose", effect="read")(lambda: Attachment(Path("gone.png")))
    agent, model = scripted(app, [call("lose"), "Sorry."], tools=[lose])
    agent.ask("Go")
    assert "gone.png cannot be attached" in model.requests[1].messages[-1].text


def reader(got, **options):
    def read(context: ToolContext) -> None:
        """Read the files."""
        kinds = context.attachments, context.earlier_attachments
        got.append([[each.data for each in files] for files in kinds])

    return tool(**options)(read)


@pytest.mark.parametrize("new", [[], [PDF]])
@pytest.mark.parametrize("by", ["tool", "job", "here", "linked"])
def test_a_later_turn_reaches_the_users_earlier_files_apart_from_its_own(app, by, new):
    got = []
    read = reader(got, background=by == "job")
    eyes, seeing = member(app, "eyes", call("read"), "Seen.", tools=[read])
    task = {"target_agent_name": "eyes", "task": "Look", "use_calling_session": by == "here"}
    act = call("read") if by in ("tool", "job") else call("delegate_task", **task)
    options = {"tools": [draw, read, "delegate_task"], "can_delegate_to": [eyes]}
    boss, _ = member(app, "boss", call("draw"), "Which order?", act, "Done.", **options)
    boss.ask("It broke", attachments=[PHOTO], session_id="s")
    app._runner.leases.forget("s")
    boss.ask("Order 12", attachments=new, session_id="s")
    assert eventually(lambda: all(each.status == "success" for each in app.sessions.list()))
    assert got == [[[each.data for each in new], [PHOTO.data]]]
    if by == "linked":
        assert shown(seeing.requests[0]) == [each.data for each in (PHOTO, *new)]
        assert f"1 of the {1 + len(new)} came with" in seeing.requests[0].messages[0].text


def test_an_approved_call_gets_no_file_that_came_after_it(app):
    got = []
    replies = ["Which order?", call("read"), "Wait.", "Wait.", "Done."]
    agent, _ = scripted(app, replies, tools=[reader(got, approval=True)])
    agent.ask("It broke", attachments=[PHOTO], session_id="s")
    (request,) = agent.ask("Order 12", session_id="s").pending
    agent.ask("Also", attachments=[PDF], session_id="s")
    agent.ask("Hello?", session_id="s")
    app.pending.approve(request.id)
    assert got == [[[], [PHOTO.data]]]


def test_a_file_that_failed_a_task_does_not_spoil_later_ones(app):
    eyes, seeing = member(app, "eyes", CORRUPT, "Seen.")
    task = call("delegate_task", target_agent_name="eyes", task="Look")
    options = {"tools": ["delegate_task"], "can_delegate_to": [eyes]}
    boss, _ = member(app, "boss", *[task, "Done."] * 2, **options)
    boss.ask("Look", attachments=[CHART], session_id="s")
    boss.ask("This one", attachments=[PHOTO], session_id="s")
    assert shown(seeing.requests[1]) == [PHOTO.data]


def test_a_task_gets_no_file_that_its_caller_no_longer_sees(app):
    eyes, seeing = member(app, "eyes", "Seen.")
    task = call("delegate_task", target_agent_name="eyes", task="Look")
    options = {"tools": ["delegate_task"], "can_delegate_to": [eyes], "max_history_messages": 2}
    boss, _ = member(app, "boss", "One.", "Two.", task, "Done.", **options)
    for files in ([CHART], [PHOTO], []):
        boss.ask("Look", attachments=files, session_id="s")
    assert shown(seeing.requests[0]) == [PHOTO.data]


def test_a_persons_value_refuses_a_file_whose_bytes_it_would_lose(app):
    agent, _ = member(
        app, "a", call("draw"), call("ask_user", question="Which?"), tools=[draw, "ask_user"]
    )
    (question,) = agent.ask("Go", session_id="s").pending
    at = next(each.seq for each in app.sessions.events("s") if each.type == "tool.finished")
    for give in (
        lambda: app.sessions.fork("s", at, result=[PDF]),
        lambda: app.pending.resolve(question.id, result=PDF),
        lambda: app.sessions.set_state("s", {"bill": PDF}),
        lambda: agent.ask("Go", state={"bill": PDF}),
    ):
        with pytest.raises(SerializationError, match="cannot hold an Attachment"):
            give()
    assert [each.id for each in app.pending.list()] == [question.id]
