"""A delegated task's requests are under the same rules as its caller's own."""

import asyncio
import time
from itertools import product

import pytest

from legate import Agent, ModelError, ToolContext, tool
from legate.testing import FunctionModel, ScriptedModel, call
from tests.application.runs.shop import Shop, inbox, stubborn
from tests.application.runs.test_deferred_calls import lead
from tests.kit import assert_sound


def test_a_reworded_task_says_that_its_call_may_be_the_same(app):
    shop = Shop(app, approval=lambda amount: amount > 100)
    agent = lead(app, shop, "task")
    agent.ask("refund 150", session_id="s")
    reworded, _ = agent.ask("refund 100", session_id="s").pending
    assert ("may be the same in other words" in reworded.why, shop.paid) == (True, [])
    assert_sound(app)


def test_a_task_does_not_repeat_the_unknown_write_of_one_beside_it(app):
    paid = []

    @tool
    def refund(amount: int, note: str = "") -> None:
        paid.append(amount)
        raise ConnectionResetError

    async def reply(request):
        while "again" in request.messages[-1].text and not inbox(app):
            await asyncio.sleep(0.01)
        return stubborn(request)

    shop = Agent("shop", tools=[refund], model=FunctionModel(reply))
    tasks = [
        call("delegate_task", target_agent_name="shop", task=task)
        for task in ("refund 30", "refund 30 again")
    ]
    options = {"tools": ["delegate_task"], "can_delegate_to": [shop], "app": app}
    agent = Agent("lead", model=ScriptedModel([tasks, "Fine."]), **options)
    agent.ask("Go.", session_id="s")
    assert (inbox(app), paid) == ([("unknown_outcome", "refund"), ("approval", "refund")], [30])
    unknown = app.pending.list()[:1]
    assert app.sessions.cancel("s").pending == agent.ask("Hm.", session_id="s").pending == unknown


def test_the_next_message_ends_a_tasks_question(app):
    shop = Shop(app, model=lambda request: call("ask_user", question="Which order?"))
    agent = lead(app, shop, "task")
    assert agent.ask("refund 30", session_id="s").pending[0].kind == "question"
    assert (agent.ask("A-1", session_id="s").success, inbox(app)) == (True, [])
    assert_sound(app)


def test_a_tasks_request_expires(app):
    shop = Shop(app, approval=True, approval_timeout=1)
    agent = lead(app, shop, "task")
    for text in ("refund 30", "thanks"):
        agent.ask(text, session_id="s")
    time.sleep(1)
    assert (agent.ask("well?", session_id="s").pending, inbox(app), shop.paid) == ([], [], [])
    assert_sound(app)


def test_a_barred_call_of_a_deferred_task_says_why(app):
    shop = Shop(app, approval=True)
    agent = lead(app, shop, "task")
    (request,) = agent.ask("refund 30", session_id="s").pending
    agent.ask("thanks", session_id="s")
    app.agents.delete("shop")
    result = app.pending.approve(request.id)
    assert (result.status, "has been deleted" in result.error_message) == ("suspended", True)
    assert (inbox(app), shop.paid) == ([("stalled", "refund")], [])


def test_a_guests_task_goes_on_for_the_user_who_signed_in(app):
    @tool(approval=True)
    def refund(amount: int, context: ToolContext) -> str:
        return f"paid to {context.user_id}"

    shop = Shop(app)
    shop.agent = Agent("shop", tools=[refund], model=FunctionModel(stubborn))
    agent = lead(app, shop, "task")
    (request,) = agent.ask("refund 30", session_id="s", user_id=None).pending
    app.sessions.assign("s", "ann")
    assert app.pending.approve(request.id).answer.endswith("paid to ann")
    assert_sound(app)


@pytest.mark.parametrize(
    ("here", "ending"), [*product([False, True], ["message", "cancel"]), (False, "resolve")]
)
def test_a_write_of_a_delegate_that_was_cut_short_is_made_again_only_if_approved(app, here, ending):
    paid = []

    @tool
    def refund(note: str) -> str:
        """Pay money back."""
        paid.append(note)
        if ending == "resolve" and len(paid) == 1:
            raise ConnectionResetError
        return "paid"

    @tool(approval=lambda: len(paid) == 1)
    def mail() -> str:
        """Tell the customer."""
        return "sent"

    def works(request):
        last = request.messages[-1]
        if last.role == "user":
            return call("refund", note=last.text)
        return call("mail") if last.tool == "refund" and len(paid) == 1 else "Done."

    def hands_on(request):
        last = request.messages[-1]
        task = {"target_agent_name": "billing", "task": last.text, "use_calling_session": here}
        return call("delegate_task", **task) if last.text.startswith("refund") else "Fine."

    billing = Agent("billing", tools=[refund, mail], model=FunctionModel(works))
    options = {"tools": ["delegate_task"], "can_delegate_to": [billing]}
    desk = Agent("desk", model=FunctionModel(hands_on), **options)
    (first,) = desk.ask("refund it", session_id="s").pending
    if ending != "message":
        app.sessions.cancel("s")
    if ending == "resolve":
        app.pending.resolve(first.id, result="paid", resume=False)
    desk.ask("thanks", session_id="s")
    asked = desk.ask("refund it, please", session_id="s").pending
    (again,) = (each for each in asked if each.tool == "refund")
    assert paid == ["refund it"]
    app.pending.approve(again.id)
    if ending != "message":
        assert desk.ask("refund another", session_id="s").success
        assert paid == ["refund it", "refund it, please", "refund another"]
    assert_sound(app)


@pytest.mark.parametrize("type", ["llm", "parallel"])
def test_a_write_of_a_child_that_then_failed_is_not_repeated_by_the_next_message(app, type):
    def pays_and_breaks(request):
        return stubborn(request) if request.messages[-1].role == "user" else ModelError("it broke")

    def hands_on(request):
        last = request.messages[-1]
        return call("agent_transfer_to_shop", task=last.text) if last.role == "user" else "Sorry."

    shop, other = (
        Shop(app, model=pays_and_breaks),
        Agent("other", model=FunctionModel(lambda _: "Hi.")),
    )
    options = {"model": FunctionModel(hands_on)} if type == "llm" else {}
    desk = Agent("desk", type=type, sub_agents=[shop.agent, other], **options)
    desk.ask("refund 80", session_id="s")
    (request,) = desk.ask("refund 80 again", session_id="s").pending
    assert (shop.paid, request.kind) == ([80], "approval")
    assert_sound(app)
