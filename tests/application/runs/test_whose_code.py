"""Which code goes on with a waiting run, and under which rules."""

import contextvars
import functools
import gc
import importlib
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from legate import Agent, ConfigurationError, Legate, Plan, Planner, Tool, tool
from legate.testing import FunctionModel, call
from tests.application.runs.shop import inbox, stubborn
from tests.kit import assert_sound, run_python

MODEL = FunctionModel(stubborn)
STALLED = [("stalled", "refund")]
who = contextvars.ContextVar("who", default="no one")


def pay(user, amount):
    with Path("paid.txt").open("a") as file:
        print(user, amount, file=file)
    return f"paid {user}"


def paid():
    return Path("paid.txt").read_text().splitlines() if Path("paid.txt").exists() else []


def in_closure(user):
    def refund(amount: int) -> str:
        return pay(user, amount)

    return refund


def as_default(user):
    def refund(amount: int, user: str = user) -> str:
        return pay(user, amount)

    return refund


def in_method(user):
    class Account:
        def refund(self, amount: int) -> str:
            return pay(self.user, amount)

    account = Account()
    account.user = user
    return account.refund


def in_subclass(user):
    class Refund(Tool):
        name, approval = "refund", True

        def run(self, amount: int) -> str:
            return pay(user, amount)

    return Refund()


def in_class_attribute(user):
    class Refund(Tool):
        name, approval, account = "refund", True, user

        def run(self, amount: int) -> str:
            return pay(self.account, amount)

    return Refund()


def in_wrapper(user):
    inner = in_closure(user)
    return functools.wraps(inner)(lambda amount: inner(amount))


def in_partial(user):
    return functools.partial(pay, user)


def refund(amount: int) -> str:
    return pay(who.get(), amount)


def shop(function=refund, model=MODEL, **options):
    made = function if isinstance(function, Tool) else tool(name="refund", approval=True)(function)
    options = {"tools": [made, "ask_user"], "planning_strategy": "react"} | options
    return Agent("shop", model=model, **options)


def left_waiting(function=refund, text="refund 80", **options):
    """The request of a run whose agent the program no longer has."""
    (request,) = shop(function, **options).ask(text, session_id="s", user_id="ann").pending
    gc.collect()
    return request


@pytest.mark.slow
@pytest.mark.parametrize("deferred", [False, True])
@pytest.mark.parametrize(
    "bind",
    [in_closure, as_default, in_method, in_subclass, in_class_attribute, in_wrapper, in_partial],
)
def test_another_users_agent_never_stands_in(app, bind, deferred):
    request = left_waiting(bind("ann"))
    if deferred:
        shop(bind("ann")).ask("thanks", session_id="s")
        gc.collect()
    bob = shop(bind("bob"))
    bob.ask("hello", user_id="bob")
    for _ in range(2):
        result = app.pending.approve(request.id)
        (shown,) = app.pending.list()
        assert (result.status, paid(), shown.id, shown.kind) == (
            "suspended",
            [],
            request.id,
            "stalled",
        )
        assert "agent.resume" in shown.why
        assert shown.why in result.error_message
    assert shop(bind("ann")).resume("s").answer == "Report: paid ann"
    assert (paid(), inbox(app)) == (["ann 80"], [])
    assert_sound(app)


def test_the_object_that_began_a_run_goes_on_with_it(app):
    agents = {user: shop(in_closure(user)) for user in ("ann", "bob", "cy")}
    results = [agent.ask("refund 80", user_id=user) for user, agent in agents.items()]
    app.register(agents["cy"])
    for result in results:
        app.pending.approve(result.pending[0].id)
    assert paid() == ["ann 80", "bob 80", "cy 80"]


def test_a_registered_agents_rules_bind_a_run_whose_own_object_lives(app):
    agent = shop(in_closure("ann"))
    (request,) = agent.ask("refund 80").pending
    app.register(shop(in_closure("ann"), safety="read_only"))
    app.pending.approve(request.id)
    assert (paid(), inbox(app)) == ([], STALLED)


def test_a_member_of_a_team_is_no_stand_in_either(app):
    def team(user):
        return Agent("flow", type="sequential", sub_agents=[shop(in_closure(user))])

    (request,) = team("ann").ask("refund 80", session_id="s").pending
    gc.collect()
    _bob = team("bob")
    assert (app.pending.approve(request.id).status, paid()) == ("suspended", [])
    assert (team("ann").resume("s").success, paid()) == (True, ["ann 80"])


def test_a_callback_that_holds_state_keeps_its_agent_from_standing_in(app):
    def guard(user):
        return lambda tool, arguments, context: None if user else "no"

    request = left_waiting(before_tool_callback=guard("ann"))
    _bob = shop(before_tool_callback=guard("bob"))
    assert "before_tool_callback" in app.pending.approve(request.id).error_message


def test_a_registered_agent_goes_on_with_any_run(app):
    request = left_waiting(in_closure("ann"))
    app.pending.approve(request.id)
    Legate().register(shop(in_closure("the shop")))
    gc.collect()
    assert app.pending.retry(request.id).answer == "Report: paid the shop"


@pytest.mark.slow
@pytest.mark.parametrize(("users", "status"), [(["all"], "success"), (["ann", "bob"], "suspended")])
def test_an_agent_made_at_import_goes_on_unless_a_loop_made_it(app, monkeypatch, users, status):
    name = f"shop_for_{len(users)}"
    Path(f"{name}.py").write_text(
        f"from {__name__} import *\nfor user in {users}:\n    agent = shop(in_closure(user))\n"
    )
    run_python(f"sys.path.append('.'); import {name}; {name}.agent.ask('refund 30')")
    (request,), for_one_user = app.pending.list(), left_waiting(in_closure("cy"))
    monkeypatch.syspath_prepend(Path.cwd())
    importlib.import_module(name)
    gc.collect()
    assert app.pending.approve(request.id).status == status
    assert app.pending.approve(for_one_user.id).status == "suspended"
    del sys.modules[name]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("made", "status"),
    [
        ("Agent('shop', model=MODEL, tools=[in_subclass('all')])", "success"),
        ("shop(in_subclass('bob'))", "suspended"),
    ],
)
def test_a_main_programs_own_agent_goes_on_and_one_of_its_functions_does_not(app, made, status):
    request = left_waiting(in_subclass("ann"))
    code = f"from {__name__} import *\nagent = {made}\n"
    assert (
        run_python(f"{code}print(Legate().pending.approve({request.id!r}).status)").strip()
        == status
    )


@pytest.mark.parametrize("how", ["approve", "resume"])
def test_a_resumed_tool_sees_no_context_of_the_approvers(app, how):
    agent = shop()

    def decide():
        who.set("the approver")
        request = agent.ask("refund 80", session_id="s").pending[0]
        app.pending.approve(request.id, resume=how == "approve")
        agent.resume("s")

    contextvars.Context().run(decide)
    assert paid() == ["no one 80"]


def test_a_stalled_call_can_be_denied(app):
    request = left_waiting(in_closure("ann"))
    app.pending.approve(request.id)
    app.pending.deny(request.id, reason="too late")
    assert inbox(app) == [("stalled", "shop")]  # Its model is missing too.
    assert "too late" in shop(in_closure("ann")).resume("s").answer
    assert (paid(), inbox(app)) == ([], [])
    assert_sound(app)


def test_a_stalled_run_can_be_cancelled(app):
    app.pending.deny(left_waiting().id)
    assert app.pending.deny(app.pending.list()[0].id).status == "cancelled"
    assert inbox(app) == []
    assert_sound(app)


def compatible(amount: float, note: str = "") -> str:
    """Now in euros."""
    return pay("new", amount)


def incompatible(amount: int, order: str) -> str:
    return pay("new", amount)


def test_a_changed_tool_runs_if_the_arguments_still_fit(app):
    request = left_waiting()
    _new = shop(compatible)
    assert app.pending.approve(request.id).answer == "Report: paid new"
    assert_sound(app)


CHANGES = {
    "no longer fit: order": lambda app: shop(incompatible),
    "read-only": lambda app: shop(safety="read_only"),
    "not allowed to use refund": lambda app: shop(safety={"deny": ["refund"]}),
    "tool refund": lambda app: shop(tools=["ask_user"]),
    "has been deleted": lambda app: (shop(), app.agents.delete("shop")),
    "is stopped": lambda app: (shop(), app.agents.stop("shop")),
}


@pytest.mark.slow
@pytest.mark.parametrize("deferred", [False, True])
@pytest.mark.parametrize("why", CHANGES)
def test_todays_rules_hold_an_approved_write_until_they_allow_it(app, why, deferred):
    request = left_waiting()
    if deferred:
        shop().ask("thanks", session_id="s")
        gc.collect()
    _new = CHANGES[why](app)
    assert why in app.pending.approve(request.id).error_message
    (shown,) = app.pending.list()
    assert (shown.id, why in shown.why, paid()) == (request.id, True, [])
    with pytest.raises(ConfigurationError if "stopped" not in why else Exception, match=why):
        app.sessions.resume("s")
    del _new
    gc.collect()
    (agent := shop()).start()
    app.agents.start("shop")
    assert app.pending.retry(request.id).success
    assert (paid(), inbox(app), agent.running) == (["no one 80"], [], True)
    assert_sound(app)


def asks_then_refunds(request):
    steps = [call("ask_user", question="Sure?"), call("refund", amount=80)]
    done = sum(message.role == "tool" for message in request.messages)
    return steps[done] if done < 2 else request.messages[-1].text


@pytest.mark.parametrize("old_lives", [False, True])
@pytest.mark.parametrize(
    ("safety", "expected"), [("read_only", "is read-only"), ("approve_writes", None)]
)
def test_a_profile_that_was_tightened_covers_a_runs_later_calls(app, old_lives, safety, expected):
    options = {"function": tool(refund), "model": FunctionModel(asks_then_refunds)}
    old = shop(**options)
    (question,) = old.ask("go").pending
    if not old_lives:
        del old
        gc.collect()
    (new := shop(**options, safety=safety)).start()
    result = app.pending.resolve(question.id, result="yes")
    assert expected in result.answer if expected else result.pending[0].kind == "approval"
    assert (paid(), new.running) == ([], True)
    assert_sound(app)


@pytest.mark.parametrize("change", [{"safety": "read_only"}, {"sub_agents": ["other"]}])
def test_a_leads_new_rules_cover_its_members(app, change):
    def team(**options):
        return Agent("flow", type="sequential", **{"sub_agents": [shop()]} | options)

    (request,) = team().ask("refund 80").pending
    gc.collect()
    _new = team(**change), shop(), Agent("other", model=MODEL)
    assert "cannot run now" in app.pending.approve(request.id).error_message
    assert (paid(), inbox(app)) == ([], STALLED)


@pytest.mark.parametrize("slots", [False, True])
def test_another_users_planner_never_stands_in(app, slots):
    @dataclass(slots=slots)
    class Refunds(Planner):
        amount: int

        def plan(self, context):
            return Plan(steps=[{"tool": "refund", "arguments": {"amount": self.amount}}], more=True)

    request = left_waiting(planner=Refunds(80), planning_strategy="plan")
    _bob = shop(planner=Refunds(5), planning_strategy="plan")
    assert "planner" in app.pending.approve(request.id).error_message
    assert "no one 5" not in paid()


def desk(user, clerk=None):
    def reply(request):
        last = request.messages[-1]
        asks = last.role == "user" and last.text.startswith("refund")
        return (
            call("delegate_task", target_agent_name="shop", task=last.text) if asks else last.text
        )

    options = {"tools": ["delegate_task"], "can_delegate_to": [clerk or shop(in_closure(user))]}
    return Agent("desk", model=FunctionModel(reply), **options)


def test_a_deferred_tasks_decision_stays_in_the_inbox_if_its_code_is_missing(app):
    (request,) = desk("ann").ask("refund 80", session_id="s").pending
    desk("ann").ask("thanks", session_id="s")
    gc.collect()
    assert (app.pending.approve(request.id).status, inbox(app)) == ("suspended", STALLED)
    assert desk("ann").resume("s").success
    assert (paid(), inbox(app)) == (["ann 80"], [])
    assert_sound(app)


def test_a_write_that_a_waiting_task_has_made_is_not_repeated_by_a_new_task(app):
    def pays_then_asks(request):
        last = request.messages[-1]
        return call("refund", amount=80) if last.role == "user" else call("confirm")

    confirm = tool(name="confirm", approval=True)(lambda: "ok")
    clerk = shop(model=FunctionModel(pays_then_asks), tools=[tool(refund), confirm])
    lead = desk("ann", clerk)
    for text in ("refund 80", "refund 80, please"):
        lead.ask(text, session_id="s")
    assert (paid(), inbox(app)) == (
        ["no one 80"],
        [("approval", "confirm"), ("approval", "refund")],
    )
    assert_sound(app)
