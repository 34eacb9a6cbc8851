"""Where the files that tools return go in a team."""

import pytest

from legate import Agent, Attachment, ToolContext, tool
from legate.testing import ScriptedModel, call
from tests.files import CHART, PDF, PHOTO, png, shown
from tests.kit import assert_sound

TABLE = Attachment(b"1,2\n" * 200_000, name="table.csv")


@pytest.fixture(autouse=True)
def sound(app):
    yield
    assert_sound(app)


@pytest.fixture
def member(app):
    def member(name, *replies, **options):
        model = ScriptedModel(replies)
        return Agent(name, model=model, app=app, **options), model

    return member


def giving(*files):
    left = iter(files)
    return tool(name="draw", effect="read")(lambda: next(left))


def drawing(app, name, *files, **options):
    return Agent(name, type="tool", tools=[giving(*files)], app=app, **options)


def names(context: ToolContext) -> list[str]:
    """Name the files."""
    return [each.name for each in context.attachments]


def task(agent, here):
    return call("delegate_task", target_agent_name=agent, task="Do it", use_calling_session=here)


def flow(app, *steps, type="sequential", **options):
    return Agent(type, type=type, sub_agents=steps, app=app, **options)


def test_later_steps_get_a_steps_files_after_the_users(app, member):
    first, _ = member("first", call("draw"), "Drawn.", tools=[giving(CHART)])
    second, model = member("second", "Fine.")
    last = Agent("last", type="tool", tools=[names], app=app)
    result = flow(app, first, second, last).ask("Go", attachments=[PHOTO])
    assert shown(model.requests[0]) == [PHOTO.data, CHART.data]
    assert result.answer == ["photo.png", "chart.png"]


def test_the_files_of_nested_and_parallel_steps_go_on(app, member):
    both = flow(app, drawing(app, "a", CHART), drawing(app, "b", PDF), type="parallel")
    last, model = member("last", "Fine.")
    flow(app, both, last).ask("Go")
    assert shown(model.requests[0]) == [CHART.data, PDF.data]


def test_a_later_round_replaces_a_steps_files(app, member):
    critic, model = member("critic", "Again.", "Fine.")
    flow(app, drawing(app, "a", CHART, PHOTO), critic, type="loop", max_iterations=2).ask("Go")
    assert [shown(each) for each in model.requests] == [[CHART.data], [PHOTO.data]]


@pytest.mark.parametrize("here", [True, False])
def test_a_delegates_file_goes_to_its_caller_and_on_to_the_next(app, member, here):
    artist, _ = member("artist", call("draw"), "Drawn.", tools=[giving(CHART)])
    critic, sees = member("critic", "Fine.")
    tasks = task("artist", here), task("critic", here)
    boss, model = member(
        "boss", *tasks, "Done.", can_delegate_to=[artist, critic], tools=["delegate_task"]
    )
    assert boss.ask("Go", attachments=[PHOTO]).success
    assert shown(model.requests[-1]) == shown(sees.requests[0]) == [PHOTO.data, CHART.data]


@pytest.mark.parametrize("way", ["step", "here", "linked"])
def test_a_file_too_large_for_the_next_model_is_named(app, member, way):
    reader, model = member("reader", "Fine.", context_window=20_000)
    if way == "step":
        team = flow(app, drawing(app, "a", [CHART, TABLE]), reader)
    else:
        replies = call("draw"), task("reader", way == "here"), "Fine."
        tools = [giving([CHART, TABLE]), "delegate_task"]
        team, _ = member("boss", *replies, can_delegate_to=[reader], tools=tools)
    assert team.ask("Go").answer == "Fine."
    assert shown(model.requests[0]) == [CHART.data]
    said = " ".join(each.text for each in model.requests[0].messages)
    assert "table.csv, text/csv, 800,000 bytes. It is not shown: it does not fit" in said


@pytest.mark.parametrize("hook", ["after_tool_callback", "after_agent_callback"])
def test_a_file_that_a_guardrail_drops_goes_no_further(app, member, hook):
    last, model = member("last", "Fine.")
    flow(app, drawing(app, "a", CHART, **{hook: lambda *_: "Withheld."}), last).ask("Go")
    assert shown(model.requests[0]) == []


def test_a_steps_guardrail_does_not_make_a_tools_file_the_users(app, member):
    def no_pdf(request, context):
        for place, message in enumerate(request.messages):
            files = tuple(each for each in message.attachments if each != PDF)
            request.messages[place] = message.model_copy(update={"attachments": files})
        return request

    last, model = member("last", "Fine.", "Fine.", before_model_callback=no_pdf)
    team = flow(app, drawing(app, "a", CHART, "None."), last)
    team.ask("Go", attachments=[PHOTO, PDF], session_id="s")
    team.ask("Again", session_id="s")
    assert [shown(each) for each in model.requests] == [[PHOTO.data, CHART.data], [PHOTO.data]]


@pytest.mark.parametrize("here", [True, False])
@pytest.mark.parametrize(("second", "sent"), [(CHART, ["chart.png"]), (PHOTO, ["photo.png"])])
def test_a_task_for_a_new_chart_does_not_join_one_that_waits(app, member, here, second, sent):
    mailed = []

    @tool(approval=True)
    def mail(context: ToolContext) -> None:
        """Mail the files."""
        mailed.extend(names(context))

    mailer = Agent("mailer", type="tool", tools=[mail], app=app)
    replies = [call("draw"), task("mailer", here)] * 2
    tools = [giving(CHART, second), "delegate_task"]
    boss, _ = member("boss", *replies, "Sent.", can_delegate_to=[mailer], tools=tools)
    boss.ask("Mail a chart", session_id="s")
    result = boss.ask("Draw it again", session_id="s")
    assert len(app.pending.list()) == (1 if second == CHART else 2)
    assert app.pending.approve(result.pending[0].id).answer == "Sent."
    assert mailed == sent


def test_an_older_run_replays_without_passing_files_on(app, member, monkeypatch):
    monkeypatch.setattr("legate.application.runs.runner.BEHAVIOUR", 2)
    last, model = member("last", "Fine.")
    flow(app, drawing(app, "a", CHART), last).ask("Go")
    assert shown(model.requests[0]) == []
    assert app.sessions.replay("last").ok


@pytest.mark.parametrize("here", [True, False])
@pytest.mark.parametrize("answer", ["Drawn.", {"drawn": True}])
def test_a_callback_that_returns_a_delegates_answer_keeps_its_files(app, member, here, answer):
    artist = flow(app, drawing(app, "a", CHART), answer="{{ " + repr(answer) + " }}")
    boss, model = member(
        "boss",
        task(artist.name, here),
        call("mail"),
        "Sent.",
        can_delegate_to=[artist],
        tools=["delegate_task", tool(name="mail", approval=True)(lambda: None)],
        after_tool_callback=lambda tool, arguments, context, result: result,
    )
    assert app.pending.approve(boss.ask("Go").pending[0].id).answer == "Sent."
    assert shown(model.requests[-1]) == [CHART.data]


def mailing(app, mailed, **options):
    """An agent whose one call waits for approval, and then notes the files that it reads."""

    @tool(approval=True)
    def mail(context: ToolContext) -> None:
        """Mail the files."""
        mailed.extend(each.data for each in context.attachments)

    model = ScriptedModel([call("mail"), "Sent."])
    return Agent("mailer", model=model, tools=[mail], app=app, **options)


@pytest.mark.parametrize("here", [True, False])
@pytest.mark.parametrize("in_workflow", [True, False])
def test_a_delegates_tools_read_a_file_too_large_for_its_model(app, member, here, in_workflow):
    mailer = mailing(app, mailed := [], context_window=20_000)
    mailer = flow(app, mailer) if in_workflow else mailer
    replies = call("draw"), task(mailer.name, here), "Done."
    tools = [giving([TABLE, CHART]), "delegate_task"]
    boss, _ = member("boss", *replies, can_delegate_to=[mailer], tools=tools)
    assert app.pending.approve(boss.ask("Go", attachments=[PHOTO]).pending[0].id).success
    assert mailed == [PHOTO.data, TABLE.data, CHART.data]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["step", "here", "linked"])
def test_more_files_than_a_message_holds_all_reach_a_later_step(app, member, way):
    pages = [Attachment(png(seed=n), name=f"{n}.png") for n in range(102)]
    halves = drawing(app, "a", pages[:51]), drawing(app, "b", pages[51:])
    first = flow(app, *halves, type="parallel")
    if way != "step":
        replies = task(first.name, way == "here"), "Done."
        first, _ = member("boss", *replies, can_delegate_to=[first], tools=["delegate_task"])
    last = Agent("last", type="tool", tools=[names], app=app)
    assert flow(app, first, last).ask("Go").answer == [each.name for each in pages]


def paying():
    return tool(name="pay", approval=True)(lambda: PDF)


@pytest.mark.parametrize("here", [True, False])
@pytest.mark.parametrize("is_step", [True, False])
@pytest.mark.parametrize(
    ("calls", "waits"),
    [
        ([call("draw"), call("pay")], 1),
        ([[call("pay"), call("draw")]], 1),
        ([call("draw"), call("pay"), "Welcome.", call("sign")], 2),
    ],
)
def test_a_follow_up_hands_on_the_files_from_before_its_wait(
    app, member, here, is_step, calls, waits
):
    mailer = Agent("mailer", type="tool", tools=[names], app=app)
    sign = tool(name="sign", approval=True)(lambda: None)
    tools = [giving(CHART), paying(), sign, "delegate_task"]
    replies = *calls, "Welcome.", task("mailer", here), "Done."
    boss, model = member("boss", *replies, can_delegate_to=[mailer], tools=tools)
    team = flow(app, boss) if is_step else boss
    team.ask("Go", attachments=[PHOTO], session_id="s")
    for _ in range(waits):
        (request,) = team.ask("Thanks", session_id="s").pending
        app.pending.approve(request.id)
    assert model.requests[-1].messages[-1].text == '["photo.png", "chart.png", "bill.pdf"]'


@pytest.mark.parametrize("here", [True, False])
@pytest.mark.parametrize("screens", [True, False])
def test_a_delegate_that_waited_gives_its_caller_all_its_files(app, member, here, screens):
    def no_chart(tool, arguments, context, result):
        return "Withheld." if screens and "chart" in result else None

    replies = call("draw"), call("pay"), "Paid."
    tools = [giving(CHART), paying()]
    payer, _ = member("payer", *replies, tools=tools, after_tool_callback=no_chart)
    replies = task("payer", here), "Welcome.", "Done."
    boss, model = member("boss", *replies, can_delegate_to=[payer], tools=["delegate_task"])
    boss.ask("Go", session_id="s")
    assert app.pending.approve(boss.ask("Thanks", session_id="s").pending[0].id).answer == "Done."
    assert shown(model.requests[-1]) == ([PDF.data] if screens else [CHART.data, PDF.data])


def test_a_task_that_gives_another_picture_each_time_is_no_loop(app, member):
    tools = [giving(CHART, PHOTO)]
    painter, _ = member("painter", *[call("draw"), "Drawn."] * 2, tools=tools)
    replies = [task("painter", False)] * 2
    boss, _ = member("boss", *replies, "Two.", tools=["delegate_task"], can_delegate_to=[painter])
    assert boss.ask("Draw two.").status == "success"


@pytest.mark.parametrize("here", [True, False])
@pytest.mark.parametrize("is_step", [True, False])
def test_a_caller_keeps_the_file_drawn_beside_a_task_that_waited(app, member, here, is_step):
    payer, _ = member("payer", call("pay"), "Paid.", tools=[paying()])
    mailer = Agent("mailer", type="tool", tools=[names], app=app)
    replies = [call("draw"), task("payer", here)], "Welcome.", task("mailer", here), "Done."
    tools = [giving(CHART), "delegate_task"]
    boss, model = member("boss", *replies, can_delegate_to=[payer, mailer], tools=tools)
    team = flow(app, boss) if is_step else boss
    team.ask("Go", session_id="s")
    app.pending.approve(team.ask("Thanks", session_id="s").pending[0].id)
    assert model.requests[-1].messages[-1].text == '["chart.png", "bill.pdf"]'


@pytest.mark.parametrize("is_step", [True, False])
def test_a_follow_up_hands_on_the_file_of_a_call_approved_before_it(app, member, is_step):
    mailer = Agent("mailer", type="tool", tools=[names], app=app)
    tools = [paying(), tool(name="sign", approval=True)(lambda: CHART), "delegate_task"]
    replies = [call("pay"), call("sign")], "Welcome.", "Paid.", task("mailer", True), "Done."
    boss, model = member("boss", *replies, can_delegate_to=[mailer], tools=tools)
    team = flow(app, boss) if is_step else boss
    team.ask("Go", session_id="s")
    waiting = {each.tool: each.id for each in team.ask("Thanks", session_id="s").pending}
    app.pending.approve(waiting["pay"])
    app.pending.approve(waiting["sign"])
    assert model.requests[-1].messages[-1].text == '["bill.pdf", "chart.png"]'


@pytest.mark.parametrize("way", ["tool", "again", "here", "linked"])
@pytest.mark.parametrize(
    ("second", "given"),
    [(PDF, ([], [PHOTO, PDF])), (PHOTO, ([PHOTO], []))],
    ids=["other", "same"],
)
def test_a_new_call_in_a_follow_up_gets_no_file_that_another_has_followed(
    app, member, way, second, given
):
    got = []

    def keep(number: int, context: ToolContext) -> None:
        """Keep the files."""
        got.append((list(context.attachments), list(context.earlier_attachments)))

    keeper, _ = member("keeper", call("keep", number=2), "Kept.", tools=[tool(keep)])
    new = task("keeper", way == "here") if way in ("here", "linked") else call("keep", number=2)
    replies = [call("keep", number=1), "That one is next.", new, "Done.", "Done."]
    tools = [tool(keep, approval=True), "delegate_task"]
    clerk, _ = member("clerk", *replies, tools=tools, can_delegate_to=[keeper])
    clerk.ask("Keep it", attachments=[PHOTO], session_id="s")
    (request,) = clerk.ask("And this", attachments=[second], session_id="s").pending
    result = app.pending.approve(request.id)
    if way == "again":
        result = clerk.ask("Thanks", session_id="s")
    for request in result.pending:
        app.pending.approve(request.id)
    assert got == [([PHOTO], []), given]
