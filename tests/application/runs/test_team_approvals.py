"""Edited arguments, named actors and several approvers."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from legate import Agent, Attachment, ConfigurationError, ConflictError, ToolContext, tool
from legate.application.runs import edits
from legate.domain.tool_plan import Plan
from legate.testing import FunctionModel, ScriptedModel, call
from tests.application.runs.shop import Shop, inbox, until
from tests.kit import assert_sound

pytestmark = pytest.mark.slow
FIFTY = {"amount": 50}


@pytest.fixture(autouse=True)
def replays(app):
    yield
    assert_sound(app)


def over_60(amount):
    return amount > 60


def only(app):
    (request,) = app.pending.list()
    return request


def timing_out_once():
    faults = [TimeoutError("no reply")]

    def hold():
        if faults:
            raise faults.pop()

    return hold


@pytest.mark.parametrize("strategy", ["react", "plan"])
@pytest.mark.parametrize("outlives", [False, True])
def test_the_edited_call_runs_and_the_model_is_told(app, strategy, outlives):
    shop = Shop(app, approval=True, agent={"planning_strategy": strategy})
    (request,) = shop.ask("refund 80").pending
    if outlives:
        shop.ask("thanks")
    result = app.pending.approve(request.id, arguments=FIFTY, actor="ann")
    assert (shop.paid, inbox(app)) == ([50], [])
    assert "A person changed this call" in result.answer
    (row,) = app.audit.log(action="pending.decided")
    assert row.actor == "ann"
    assert 'with {"amount":50} instead of {"amount":80}' in row.detail
    assert app.sessions.tool_calls("s")[-1].arguments == FIFTY


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"amount": "half", "note": "x"}, "amount"),
        ({"amount": 50}, "give note too"),
        ({"amount": 50, "note": "x", "amont": 5}, "amont"),
        ({"amount": 50, "note": "sk-0123456789abcdefghij"}, "secret"),
    ],
)
def test_arguments_that_do_not_fit_record_nothing(app, monkeypatch, arguments, cause):
    monkeypatch.setenv("SHOP_SECRET", "sk-0123456789abcdefghij")
    shop = Shop(app, approval=True)
    (request,) = shop.ask("refund 80 x").pending
    before = app.sessions.get("s").events
    with pytest.raises(ConfigurationError, match=cause):
        app.pending.approve(request.id, arguments=arguments)
    assert (only(app), app.sessions.get("s").events) == (request, before)


def test_no_default_slips_into_a_nested_argument(app):
    class Money(BaseModel):
        amount: int
        currency: str = "USD"

    paid = []

    @tool(approval=True)
    def pay(total: Money, parts: list[Money], tips: dict[str, int]) -> str:
        paid.append((total.amount, total.currency, [each.currency for each in parts], tips))
        return "paid"

    yen = {"amount": 80, "currency": "JPY"}
    asked = {"total": yen, "parts": [yen, yen], "tips": {"ann": 1, "bob": 2}}
    agent = Agent(
        "till", tools=[pay], model=ScriptedModel([call("pay", **asked), "Paid."]), app=app
    )
    (request,) = agent.ask("Pay").pending
    with pytest.raises(ConfigurationError, match=r"give total\.currency too"):
        app.pending.approve(request.id, arguments=asked | {"total": FIFTY})
    with pytest.raises(ConfigurationError, match=r"give parts\.0\.currency too"):
        app.pending.approve(request.id, arguments=asked | {"parts": [FIFTY]})
    fewer = {"total": yen | FIFTY, "parts": [yen | FIFTY], "tips": {"ann": 1}}
    assert app.pending.approve(request.id, arguments=fewer).success
    assert paid == [(50, "JPY", ["JPY"], {"ann": 1})]


def test_the_tools_own_validator_is_asked_first_and_again_when_it_runs(app, monkeypatch):
    def even(amount):
        assert amount % 2 == 0, "it must be even"
        return amount

    @tool(approval=True)
    def refund(amount: Annotated[int, AfterValidator(even)]):
        return amount

    model = ScriptedModel([call("refund", amount=80), "Done."])
    agent = Agent("shop", tools=[refund], model=model, app=app)
    (request,) = agent.ask("refund").pending
    with pytest.raises(ConfigurationError, match="must be even"):
        app.pending.approve(request.id, arguments={"amount": 51})
    monkeypatch.setattr(edits, "argument_fault", lambda *_: None)  # As without the tool.
    (again,) = app.pending.approve(request.id, arguments={"amount": 51}).pending
    assert "must be even" in again.why
    assert again.arguments == {"amount": 80}
    assert app.pending.approve(again.id, arguments=FIFTY).answer == "Done."


@pytest.mark.parametrize("amount", [80, 50, 30])
def test_a_stubborn_model_needs_a_person_again(app, amount):
    script = iter([call("refund", amount=80), call("refund", amount=amount)])
    shop = Shop(app, approval=over_60, model=lambda _: next(script))
    (again,) = app.pending.approve(shop.ask("go").pending[0].id, arguments=FIFTY).pending
    assert shop.paid == [50]
    assert "a person changed an earlier call" in again.why


def test_nor_does_a_later_message_get_the_rest(app):
    shop = Shop(app, approval=over_60)
    app.pending.approve(shop.ask("refund 80").pending[0].id, arguments=FIFTY)
    assert (shop.ask("refund 30").status, shop.paid) == ("suspended", [50])


def test_nor_does_a_second_task(app):
    shop = Shop(app, approval=over_60)
    tasks = [call("delegate_task", target_agent_name="shop", task=f"refund {n}") for n in (80, 30)]
    boss = Agent(
        "boss",
        sub_agents=[shop.agent],
        tools=["delegate_task"],
        model=ScriptedModel(tasks),
        app=app,
    )
    (again,) = app.pending.approve(boss.ask("go").pending[0].id, arguments=FIFTY).pending
    assert (shop.paid, again.arguments) == ([50], {"amount": 30})


def test_a_job_gets_the_edit(app):
    shop = Shop(app, approval=True, background=True)
    app.pending.approve(shop.ask("refund 80").pending[0].id, arguments=FIFTY)
    assert until(lambda: shop.paid) == [50]
    until(lambda: all(each.status == "success" for each in app.sessions.list()))


@pytest.mark.parametrize("outlives", [False, True])
def test_a_workflows_step_gets_the_edit(app, outlives):
    shop = Shop(app, approval=True)
    flow = Agent("flow", type="sequential", sub_agents=[shop.agent], app=app)
    (request,) = flow.ask("refund 80", session_id="s").pending
    if outlives:
        flow.ask("thanks", session_id="s")
    app.pending.approve(request.id, arguments=FIFTY)
    assert shop.paid == [50]


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_later_tool_step_does_not_write_the_old_amount_unasked(app, is_edited):
    booked = []

    @tool
    def book(amount: int):
        booked.append(amount)

    shop = Shop(app, approval=True)
    ledger = Agent("ledger", type="tool", tools=[book], arguments={"amount": 80}, app=app)
    flow = Agent("flow", type="sequential", sub_agents=[shop.agent, ledger], app=app)
    (request,) = flow.ask("refund 80").pending
    result = app.pending.approve(request.id, arguments=FIFTY if is_edited else None)
    if is_edited:
        assert (booked, "changed an earlier call of refund" in only(app).why) == ([], True)
        result = app.pending.approve(only(app).id, arguments=FIFTY)
    assert result.status == "success"
    assert booked == shop.paid == [50 if is_edited else 80]


def test_nor_does_a_planner_of_ones_own(app):
    booked = []

    @tool
    def book(amount: int):
        booked.append(amount)

    class Fixed:
        def plan(self, context):
            steps = [{"tool": name, "arguments": {"amount": 80}} for name in ("refund", "book")]
            return Plan(steps=steps)

    shop = Shop(app, approval=True)
    tools, model = [shop.refund, book], ScriptedModel([])
    agent = Agent("till", tools=tools, planner=Fixed(), model=model, app=app)
    (again,) = app.pending.approve(agent.ask("go").pending[0].id, arguments=FIFTY).pending
    assert (shop.paid, booked, again.tool) == ([50], [], "book")


@pytest.mark.parametrize("team", ["sequential", "llm"])
def test_the_teams_other_models_are_told_of_an_edit(app, team):
    @tool(approval=True)
    def refund(amount: int):
        return "ok"

    pay = Agent("pay", type="tool", tools=[refund], arguments={"amount": 80}, app=app)
    if team == "llm":
        model = ScriptedModel([call("agent_transfer_to_pay", task="Refund 80."), "Done."])
        top = Agent("top", sub_agents=[pay], model=model, app=app)
    else:
        model = ScriptedModel(["Done."])
        top = Agent("top", type=team, sub_agents=[pay, Agent("tell", model=model)], app=app)
    assert app.pending.approve(top.ask("Refund 80.").pending[0].id, arguments=FIFTY).success
    told = model.requests[-1].messages[-1].text
    assert 'refund before approving it, to have {"amount": 50}' in told


@pytest.mark.parametrize("outlives", [False, True])
def test_a_model_cannot_get_round_an_expiry_with_a_smaller_call(app, outlives):
    waits = ["It waits."] if outlives else []
    script = iter([call("refund", amount=80), *waits, call("refund", amount=60), "Paid."])
    shop = Shop(app, approval=over_60, approval_timeout=1, model=lambda _: next(script))
    shop.ask("go")
    if outlives:
        shop.ask("thanks")
    (result,) = until(app.timers.wake)
    assert (shop.paid, result.pending[0].arguments) == ([], {"amount": 60})


def test_an_edit_that_too_few_approved_still_binds_the_model(app):
    shop = Shop(app, approval=over_60, approvers=2)
    (request,) = shop.ask("refund 80").pending
    app.pending.approve(request.id, arguments=FIFTY, actor="ann")
    app.pending.deny(request.id, actor="bob")
    assert (shop.ask("refund 60").status, shop.paid) == ("suspended", [])


def test_a_plan_is_made_again_after_an_edit(app):
    steps = [{"tool": "refund", "arguments": {"amount": n}} for n in (80, 1)]
    script = iter(
        [json.dumps({"steps": steps, "answer": "Paid 81."}), '{"steps": [], "answer": "Paid 50."}']
    )
    shop = Shop(
        app, approval=over_60, model=lambda _: next(script), agent={"planning_strategy": "plan"}
    )
    result = app.pending.approve(shop.ask("go").pending[0].id, arguments=FIFTY)
    assert (result.answer, shop.paid) == ("Paid 50.", [50])
    assert any("have not run: refund" in text for text in shop.heard)


@pytest.mark.parametrize("outlives", [False, True])
@pytest.mark.parametrize(("amount", "paid"), [(50, [50]), (5000, [])])
def test_callbacks_see_the_edit_and_can_block_it(app, outlives, amount, paid):
    seen = []

    def before(tool, arguments, context):
        return "too much" if arguments["amount"] > 100 else None

    def after(tool, arguments, context, result):
        seen.append(arguments["amount"])

    hooks = {"before_tool_callback": before, "after_tool_callback": after}
    shop = Shop(app, approval=True, agent=hooks)
    (request,) = shop.ask("refund 80").pending
    if outlives:
        shop.ask("thanks")
    result = app.pending.approve(request.id, arguments={"amount": amount})
    assert (shop.paid, seen, result.status) == (paid, paid, "success")
    assert ("too much" in result.answer) == (not paid)


def test_an_unknown_outcome_shows_what_ran_and_a_retry_needs_everyone(app):
    shop = Shop(app, timing_out_once(), approvers=2)
    (request,) = shop.ask("refund 80").pending
    app.pending.approve(request.id, arguments=FIFTY, actor="ann")
    (unknown,) = app.pending.approve(request.id, revision=1, actor="bob").pending
    assert (unknown.kind, unknown.arguments, unknown.approved_by) == ("unknown_outcome", FIFTY, ())
    assert app.pending.retry(unknown.id, actor="ann").status == "suspended"
    assert shop.paid == []
    app.pending.retry(unknown.id, actor="bob")
    assert shop.paid == [50]


def test_a_fork_in_the_edited_write_keeps_the_edit_and_the_approvers(app):
    shop = Shop(app, approvers=2)
    (request,) = shop.ask("refund 80").pending
    app.pending.approve(request.id, arguments=FIFTY, actor="ann")
    app.pending.approve(request.id, arguments=FIFTY, actor="bob")
    at = next(each.seq for each in app.sessions.events("s") if each.type == "tool.started")
    app.sessions.fork("s", at=at, allow_writes=True)
    unknown = only(app)
    assert (unknown.kind, unknown.arguments, unknown.approvers) == ("unknown_outcome", FIFTY, 2)
    for actor in ("ann", "bob"):
        app.pending.retry(unknown.id, actor=actor)
    assert shop.paid == [50, 50]


@pytest.mark.parametrize("outlives", [False, True])
def test_two_different_people_approve_and_not_the_user(app, outlives):
    shop = Shop(app, approvers=2)
    (request,) = shop.ask("refund 80", user_id="cy").pending
    with pytest.raises(ConflictError, match="own user"):
        app.pending.approve(request.id, actor="Cy")
    waiting = app.pending.approve(request.id, actor="ann")
    if outlives:
        shop.ask("thanks")
    assert (waiting.status, waiting.pending, shop.paid) == ("suspended", [only(app)], [])
    assert (only(app).approved_by, only(app).approvers) == (("ann",), 2)
    with pytest.raises(ConflictError, match="already approved"):
        app.pending.approve(request.id, actor=" Ann")
    assert app.pending.approve(request.id, actor="bob").answer == "Report: paid 80"


def test_one_denial_ends_it(app):
    shop = Shop(app, approvers=3)
    (request,) = shop.ask("refund 80").pending
    app.pending.approve(request.id, actor="ann")
    assert "denied" in app.pending.deny(request.id, actor="bob").answer
    assert (shop.paid, inbox(app)) == ([], [])


def test_an_edit_needs_everyone_again_and_a_stale_approval_is_refused(app):
    shop = Shop(app, approvers=2)
    (request,) = shop.ask("refund 80").pending
    app.pending.approve(request.id, actor="ann")
    (edited,) = app.pending.approve(request.id, arguments=FIFTY, actor="bob").pending
    assert (edited, edited.approved_by) == (only(app), ("bob",))
    assert edited.original_arguments == {"amount": 80}
    for stale in ({}, {"revision": 0}, {"arguments": {"amount": 80}}):
        with pytest.raises(ConflictError, match="at revision 1"):
            app.pending.approve(request.id, actor="di", **stale)
    assert shop.ask("refund 80").pending == [edited]  # The model's repeat joins it.
    app.pending.approve(request.id, revision=1, actor="ann")
    assert shop.paid == [50]


def test_approvals_at_once_run_the_call_once(app):
    shop = Shop(app, approvers=2)
    (request,) = shop.ask("refund 80").pending
    with ThreadPoolExecutor() as pool:
        tries = [pool.submit(app.pending.approve, request.id, actor=name) for name in "abcd"]
    assert sum(isinstance(each.exception(), ConflictError) for each in tries) == 2
    assert shop.paid == [80]


def test_a_tool_that_has_become_stricter_asks_for_the_rest(app):
    shop = Shop(app, approval=True)
    (request,) = shop.ask("refund 80").pending
    shop.refund.approvers = 2
    (again,) = app.pending.approve(request.id, arguments=FIFTY, actor="ann").pending
    assert (again.approved_by, again.approvers, shop.paid) == (("ann",), 2, [])
    app.pending.approve(again.id, actor="bob")
    assert shop.paid == [50]


def test_a_task_cannot_be_approved_by_the_user_either(app):
    shop = Shop(app, approvers=2)
    script = ScriptedModel(
        [call("delegate_task", target_agent_name="shop", task="refund 80"), "Done."]
    )
    boss = Agent("boss", sub_agents=[shop.agent], tools=["delegate_task"], model=script, app=app)
    (request,) = boss.ask("go", user_id="cy").pending
    with pytest.raises(ConflictError, match="own user"):
        app.pending.approve(request.id, actor="cy")
    assert app.pending.approve(request.id, actor="ann").pending[0].approved_by == ("ann",)
    assert app.pending.approve(request.id, actor="bob").answer == "Done."


def test_requests_show_the_files_that_their_calls_would_read(app):
    @tool(approval=True)
    def refund(context: ToolContext):
        return context.attachments[0].name

    agent = Agent("shop", tools=[refund], model=FunctionModel(lambda _: call("refund")), app=app)
    files = [Attachment(name.encode(), name=f"{name}.txt") for name in ("lamp", "vase")]
    for file in files:
        result = agent.ask("It broke.", session_id="s", attachments=[file])
    assert [each.attachments for each in app.pending.list()] == [(file,) for file in files]
    assert result.pending[0].attachments == (files[1],)
