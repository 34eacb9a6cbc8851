"""Requests outlive a message."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from legate import Agent, ConflictError, Legate, Plan, Reply, Step, ToolContext, Usage, tool
from legate.application.runs.approvals import resume_decided
from legate.application.sync import run_blocking
from legate.testing import FunctionModel, ScriptedModel, call
from tests.application.runs.shop import Shop, inbox, stubborn
from tests.kit import assert_sound, data, send, sent


@pytest.fixture(params=["react", "plan"])
def shop(app, request):
    shop = Shop(app, approval=True, agent={"planning_strategy": request.param})
    yield shop
    assert_sound(app)


def waiting(shop):
    (request,) = shop.ask("refund 80").pending
    answered = shop.ask("thanks")
    assert (answered.answer, answered.pending) == ("You are welcome.", [request])
    return request


def test_a_message_is_answered_and_the_call_is_made_once_approved(app, shop):
    request = waiting(shop)
    assert "still waits" in shop.heard[-2]
    assert (app.pending.list(), shop.paid) == ([request], [])
    assert app.pending.approve(request.id).answer == "Report: paid 80"
    assert (shop.paid, inbox(app)) == ([80], [])
    with pytest.raises(ConflictError, match="already approved"):
        app.pending.approve(request.id)
    said = [each.text for each in app.sessions.messages("s") if each.role == "user"]
    assert said == ["refund 80", "thanks"]


def test_a_denial_is_reported(app, shop):
    report = app.pending.deny(waiting(shop).id, reason="worn")
    assert "a person denied this call: worn" in report.answer
    assert (shop.paid, inbox(app)) == ([], [])


def test_an_identical_call_joins_the_request(app, shop):
    request = waiting(shop)
    for _ in range(3):
        assert shop.ask("refund 80").pending == app.pending.list() == [request]
    assert app.pending.approve(request.id).answer == "Report: paid 80"
    assert (shop.paid, inbox(app)) == ([80], [])


def test_a_call_in_other_words_says_that_it_may_be_the_same(app, shop):
    first = waiting(shop)
    second, again = shop.ask("refund 80 please").pending
    assert (again, "may be the same in other words" in second.why) == (first, True)
    assert app.pending.approve(first.id).pending == [second]
    assert app.pending.deny(second.id).success
    assert (shop.paid, inbox(app)) == ([80], [])


def test_a_question_is_answered_by_the_next_message(app, shop):
    shop.ask("ask")
    assert shop.ask("A-1").pending == app.pending.list() == []


def test_a_question_outlives_a_follow_up(app, shop):
    request = waiting(shop)
    shop.ask("ask")
    app.pending.approve(request.id)
    assert inbox(app) == [("question", "ask_user")]
    assert shop.ask("A-1").pending == app.pending.list() == []


def test_a_cancel_ends_it_and_the_model_is_told(app, shop):
    request = waiting(shop)
    assert app.sessions.cancel("s").status == "cancelled"
    assert inbox(app) == []
    with pytest.raises(ConflictError, match="is closed"):
        app.pending.approve(request.id)
    with pytest.raises(ConflictError, match="no unfinished run"):
        app.sessions.cancel("s")
    shop.ask("and now?")
    assert shop.heard[-2].endswith('refund {"amount": 80} was cancelled')
    assert shop.paid == []


def test_a_closed_stream_leaves_the_request(app, shop):
    for item in (stream := shop.agent.stream("refund 80", session_id="s")):
        if getattr(item, "type", "") == "pending.opened":
            stream.close()
    (request,) = app.pending.list()
    assert app.pending.approve(request.id).answer == "Report: paid 80"


def test_a_decision_that_is_only_recorded_stays_visible_until_it_is_carried_out(app, shop):
    decided = app.pending.approve(waiting(shop).id, resume=False)
    assert (decided.status, inbox(app), shop.paid) == ("suspended", [("stalled", "refund")], [])
    shop.ask("hello?")
    assert app.pending.resume(decided).answer == "Report: paid 80"
    assert (shop.paid, inbox(app)) == ([80], [])


def test_an_approval_that_a_message_overtook_is_not_lost(app, shop):
    app.pending.approve(shop.ask("refund 80").pending[0].id, resume=False)
    shop.ask("thanks")
    assert app.pending.retry(app.pending.list()[0].id).answer == "Report: paid 80"
    assert (shop.paid, inbox(app)) == ([80], [])


def test_a_fork_leaves_the_request_to_its_source(app, shop):
    request = waiting(shop)
    fork = app.sessions.fork("s", app.sessions.get("s").events, input="hello")
    assert (fork.pending, app.pending.list()) == ([], [request])
    app.pending.approve(request.id)
    for at in range(1, app.sessions.get("s").events):
        app.sessions.fork("s", at)
    assert shop.paid == [80]


def test_it_expires(app):
    shop = Shop(app, approval=True, approval_timeout=0.3)
    request = waiting(shop)
    time.sleep(0.3)
    with pytest.raises(ConflictError, match="expired"):
        app.pending.approve(request.id)
    assert shop.ask("hello?").pending == app.pending.list() == []
    assert shop.heard[-2].endswith("was not approved in time")
    assert_sound(app)


def test_the_model_cannot_repeat_the_call_that_it_reports(app):
    def repeats(request):
        return "Hello." if request.messages[-1].text == "hi" else call("refund", amount=80)

    shop = Shop(app, model=repeats, agent={"safety": "approve_writes"})
    (request,) = shop.ask("refund 80").pending
    shop.ask("hi")
    (again,) = app.pending.approve(request.id).pending
    assert ("has just made this write" in again.why, shop.paid) == (True, [80])


def test_an_approval_that_crosses_a_message_runs_once(app):
    shop = Shop(app, approval=True)
    for round in range(12):
        (request,) = shop.ask(f"refund {round}").pending
        if round % 2:
            shop.ask("thanks")
        start = threading.Barrier(3)

        def at_once(action, argument, start=start):
            start.wait()
            try:
                return action(argument)
            except ConflictError:
                return None

        text = f"refund {round}" if round % 4 < 2 else "thanks"
        actions = (app.pending.approve, request.id), (shop.ask, text)
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda pair: at_once(*pair), [*actions, actions[0]]))
        assert shop.paid == list(range(round + 1))
        for left in app.pending.list():  # The message came after the call had been made.
            app.pending.deny(left.id)
    assert_sound(app)


@pytest.mark.sqlite
def test_a_restored_store_asks_before_a_deferred_call(app, home, tmp_path):
    shop = Shop(app, approval=True)
    request = waiting(shop)
    app.db.backup(tmp_path / "copy.db")
    key = (home / "master.key").read_text().strip()
    with Legate(f"sqlite:///{tmp_path / 'copy.db'}", master_key=key) as restored:
        again = Shop(restored, approval=True)
        restored.register(again.agent)
        (asked,) = restored.pending.approve(request.id).pending
        assert (asked.kind, again.paid) == ("unknown_outcome", [])


def lead(app, clerk, how):
    def directs(request):
        last = request.messages[-1]
        if last.role == "tool":
            return f"Lead: {last.text}"
        if not last.text.startswith("refund"):
            return "You are welcome."
        if how == "transfer":
            return call("agent_transfer_to_shop", task=last.text)
        return call("delegate_task", target_agent_name="shop", task=last.text)

    options = {"tools": ["delegate_task"], "planning_strategy": "react", "app": app}
    return Agent("lead", can_delegate_to=[clerk.agent], model=FunctionModel(directs), **options)


@pytest.mark.parametrize("how", ["transfer", "task"])
@pytest.mark.parametrize("message", ["thanks", "refund 80"])
def test_a_delegates_request_outlives_a_message(app, how, message):
    shop = Shop(app, approval=True)
    agent = lead(app, shop, how)
    (request,) = agent.ask("refund 80", session_id="s").pending
    assert agent.ask(message, session_id="s").pending == app.pending.list() == [request]
    report = app.pending.approve(request.id)
    assert (report.session_id, report.success) == ("s", True)
    assert report.answer.endswith("Report: paid 80")
    assert (shop.paid, inbox(app)) == ([80], [])
    assert_sound(app)


@pytest.mark.parametrize("how", ["transfer", "task"])
def test_a_cancel_ends_a_delegates_deferred_request(app, how):
    agent = lead(app, Shop(app, approval=True), how)
    agent.ask("refund 80", session_id="s")
    agent.ask("thanks", session_id="s")
    app.sessions.cancel("s")
    assert inbox(app) == []
    assert_sound(app)


def test_a_workflow_that_gave_way_makes_the_call_and_says_what_it_left(app):
    shop = Shop(app, approval=True)
    last = Agent("last", model=FunctionModel(lambda _: "Done."), app=app)
    flow = Agent("flow", type="sequential", sub_agents=[shop.agent, last], app=app)
    (request,) = flow.ask("refund 80", session_id="s").pending
    assert flow.ask("thanks", session_id="s").answer == "Done."
    report = app.pending.approve(request.id)
    assert (report.status, report.answer, shop.paid) == ("incomplete", "Report: paid 80", [80])
    assert "not the steps that were to follow" in report.error_message
    assert_sound(app)


def test_a_linked_sessions_tokens_count_once_in_its_callers_usage(app):
    def counted(request):
        reply, usage = stubborn(request), Usage(input_tokens=10, cost=0.5)
        return (
            Reply(text=reply, usage=usage)
            if isinstance(reply, str)
            else Reply(calls=[reply], usage=usage)
        )

    agent = lead(app, Shop(app, approval=True, model=counted), "task")
    suspended = agent.ask("refund 80", session_id="s")
    done = app.pending.approve(suspended.pending[0].id)
    assert (suspended.usage.input_tokens, done.usage.input_tokens, done.usage.cost) == (10, 20, 1)
    assert sum(row.input_tokens for row in app.usage()) == 20
    assert_sound(app)


def test_a_call_under_the_rules_limit_waits_while_an_earlier_one_does(app):
    shop = Shop(app, approval=lambda amount: amount > 100)
    shop.ask("refund 150")
    reworded, _ = shop.ask("refund 100").pending
    assert ("may be the same in other words" in reworded.why, shop.paid) == (True, [])


def test_a_call_joins_its_request_however_it_is_spelt(app):
    replies = [call("refund", amount=30), call("refund", amount="30", note=""), "Paid."]
    shop = Shop(app, model=lambda request: replies.pop(0), approval=True)
    (request,) = shop.ask("Refund.").pending
    assert shop.ask("Please.").pending == [request]
    assert (app.pending.approve(request.id).answer, shop.paid) == ("Paid.", [30])
    assert_sound(app)


def test_a_tool_with_a_rule_makes_no_write_twice_in_a_run_unasked(app):
    shop = Shop(app, model=lambda request: call("refund", amount=30), approval=lambda amount: False)
    (request,) = shop.ask("Refund.").pending
    assert ("would repeat it" in request.why, shop.paid) == (True, [30])


def test_a_decision_that_another_process_carried_out_gives_that_result(app, shop):
    (request,) = shop.ask("refund 30").pending
    shop.ask("thanks")
    decided = app.pending.approve(request.id, resume=False)
    shop.agent.resume("s")
    shop.ask("thanks")
    late = resume_decided(app._runner, "s", decided.run_id, None)
    assert run_blocking(late).answer == "Report: paid 30"


@pytest.fixture
def desk(app):
    """An agent whose refund takes its order from the state, and notes there what it has paid."""

    @tool(approval=True)
    def refund(amount: int, context: ToolContext) -> str:
        """Refund the open order."""
        context.state["paid"] = [*context.state.get("paid", []), context.state["order"]]
        return f"{context.state['order']} for {context.input}"

    yield Agent("desk", tools=[refund], model=FunctionModel(stubborn), app=app)
    assert_sound(app)


def test_a_call_that_waited_sees_the_state_and_input_that_it_was_asked_for_in(app, desk):
    (request,) = desk.ask("refund 80", session_id="s", state={"order": "A"}).pending
    assert desk.ask("refund  80", session_id="s").pending == [request]
    desk.ask("thanks", session_id="s", state={"order": "B"})
    assert app.pending.approve(request.id).answer == "Report: A for refund 80"
    assert app.sessions.state("s") == {"order": "B", "paid": ["A"]}


def test_the_same_call_in_another_state_has_its_own_request(app, desk):
    for order in "AB":
        desk.ask("refund 80", session_id="s", state={"order": order})
    desk.ask("thanks", session_id="s")
    answers = {app.pending.approve(each.id).answer for each in app.pending.list()}
    assert answers == {f"Report: {order} for refund 80" for order in "AB"}
    assert sorted(app.sessions.state("s")["paid"]) == ["A", "B"]


def test_a_call_that_overwrites_a_change_made_while_it_waited_is_a_clash(app):
    @tool(approval=True)
    def pay(context: ToolContext) -> None:
        context.state["balance"] -= 30
        context.state["paid"] = True

    model = ScriptedModel([call("pay"), "Noted.", "Paid."])
    agent = Agent("a", tools=[pay], model=model)
    (request,) = agent.ask("Pay.", session_id="s", state={"balance": 100}).pending
    agent.ask("I have added 50.", session_id="s", state={"balance": 150})
    app.pending.approve(request.id)
    assert data(app, "state.clashed", "s")[0]["keys"] == ["balance"]
    assert "overwritten later changes to: balance." in model.requests[-1].messages[-1].text
    assert_sound(app)


@pytest.mark.parametrize(
    ("planner", "replies", "status", "mails"),
    [
        (True, ["Paid."], "incomplete", []),
        (False, ["Paid."], "incomplete", []),
        (False, [call("send", to="ann"), "Paid and mailed."], "success", ["ann"]),
    ],
)
def test_the_steps_after_a_call_that_waited_are_not_dropped_in_silence(
    app, planner, replies, status, mails
):
    @tool(approval=True)
    def pay() -> None: ...

    class Pays:
        def plan(self, context):
            steps = [Step(tool="pay"), Step(tool="send", arguments={"to": "ann"})]
            return Plan(steps=steps) if context.input == "Pay." else Plan(answer="Welcome.")

    before = [] if planner else [[call("pay"), call("send", to="ann")], "Welcome."]
    model, options = ScriptedModel([*before, *replies]), {"planner": Pays()} if planner else {}
    agent = Agent("a", tools=[pay, send], model=model, planning_strategy="plan", **options)
    (request,) = agent.ask("Pay.", session_id="s").pending
    agent.ask("Thanks.", session_id="s")
    assert (app.pending.approve(request.id).status, sent()) == (status, mails)
    assert "have not run: send." in repr(model.requests[-1].messages)
    assert_sound(app)


def test_a_denied_call_does_not_get_under_its_rule_in_other_words(app):
    @tool(approval=lambda amount: amount > 100)
    def pay(amount: int) -> None:
        send.run(str(amount))

    model = ScriptedModel([call("pay", amount=200), call("pay", amount=100)])
    agent = Agent("a", tools=[pay], model=model)
    (request,) = agent.ask("Pay.").pending
    (second,) = app.pending.deny(request.id).pending
    assert ("has just denied" in second.why, sent()) == (True, [])
