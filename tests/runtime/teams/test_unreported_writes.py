"""In any team, a write that a failure hid from the model is not made again without a person."""

import json
from asyncio import IncompleteReadError
from itertools import product
from subprocess import TimeoutExpired

import pytest

from legate import Agent, ModelError, ToolContext, ToolTimeoutError, tool
from legate.testing import FunctionModel, ScriptedModel, call
from tests.application.runs.shop import Shop, inbox, stubborn
from tests.kit import assert_sound

pytestmark = pytest.mark.slow

KINDS = ("sequential", "parallel", "transfer", "task", "task_here")
LOST = (ToolTimeoutError("late"), TimeoutExpired("pay", 1), IncompleteReadError(b"", 3))


def above(kind, child, name, fails, retries):
    """An agent that has `child` do the work. If it `fails`, it does so after the child."""
    if kind in ("sequential", "parallel"):
        said = ModelError("it broke") if fails else "Noted."
        last = Agent(f"{name}_last", model=FunctionModel(lambda _: said))
        return Agent(name, type=kind, sub_agents=[child, last])

    def reply(request):
        messages = request.messages
        start = max(n for n, each in enumerate(messages) if each.role == "user")
        results = [each for each in messages[start:] if each.role == "tool"]
        if results and fails:
            return ModelError("it broke")
        if results and not (retries and len(results) == 1 and results[0].is_error):
            return "Sorry."
        note = messages[start].text.split()[2]
        task = f"refund 80 {note}{'!' * len(results)}"
        if kind == "transfer":
            return call(f"agent_transfer_to_{child.name}", task=task)
        here = kind == "task_here"
        return call(
            "delegate_task", target_agent_name=child.name, task=task, use_calling_session=here
        )

    return Agent(name, model=FunctionModel(reply), tools=["delegate_task"], can_delegate_to=[child])


def cases():
    for depth in (1, 2, 3):
        for kinds in [*product(KINDS, repeat=depth)][:: (1, 2, 14)[depth - 1]]:
            # The root's own failure hides nothing, and one child does not fail a parallel agent.
            failing = [n for n in range(depth) if not n or kinds[n - 1] != "parallel"]
            yield from ((kinds, level) for level in failing)


@pytest.mark.parametrize("retries", [False, True])
@pytest.mark.parametrize(("kinds", "failing"), list(cases()), ids=str)
def test_a_write_below_a_failure_is_not_repeated_in_other_words(app, kinds, failing, retries):
    def pays(request):
        is_done = request.messages[-1].role == "tool"
        return ModelError("it broke") if is_done and not failing else stubborn(request)

    shop = Shop(app, model=pays)
    agent = shop.agent
    for level, kind in enumerate(kinds, 1):
        agent = above(kind, agent, f"level{level}", level == failing, retries)
    agent.ask("refund 80 now", session_id="s")
    pending = agent.ask("refund 80 again", session_id="s").pending
    assert (shop.paid, {each.kind for each in pending}) == ([80], {"approval"})
    assert_sound(app)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("outer", [None, "sequential", "task"])
def test_a_members_question_is_seen_with_its_answer(app, kind, outer):
    def asks(request):
        return call("ask_user", question="Is store credit fine?")

    agent = above(kind, Shop(app, model=asks).agent, "inner", False, False)
    agent = above(outer, agent, "outer", False, False) if outer else agent
    for text in ("refund 80 now", "yes it is"):
        agent.ask(text, session_id="s")
    texts = [each.text for each in app.sessions.messages("s")]
    assert "Is store credit fine?" in str(texts[: texts.index("yes it is")])
    assert_sound(app)


@pytest.mark.parametrize("fault", ["nested", "unstored", "callback", *LOST], ids=str)
def test_a_write_that_was_shown_as_an_error_is_not_repeated_in_other_words(app, fault):
    paid = []

    def refund(note: str) -> object:
        paid.append(note)
        if isinstance(fault, Exception):
            raise fault
        return object() if fault == "unstored" else "paid"

    def billing(note: str) -> str:
        model = ScriptedModel([call("refund", note=note), ModelError("it broke")])
        return Agent("billing", tools=[refund], model=model).ask(note).status

    used = billing if fault == "nested" else refund
    model = ScriptedModel([*(call(used.__name__, note=note) for note in "ab"), "Sorry."])
    options = {"after_tool_callback": lambda *_: 1 / 0} if fault == "callback" else {}
    result = Agent("desk", tools=[used], model=model, **options).ask("Refund.")
    assert (paid, len(result.pending)) == (["a"], 1)


def test_a_task_without_a_model_does_not_repeat_an_unknown_write(app):
    paid = []

    def refund() -> None:
        paid.append(1)
        raise TimeoutError

    tasks = [call("delegate_task", target_agent_name="till", task=task) for task in "ab"]
    team = {
        "tools": ["delegate_task"],
        "can_delegate_to": [Agent("till", type="tool", tools=[refund])],
    }
    desk = Agent("desk", model=ScriptedModel(tasks), **team)
    for text in ("Refund.", "Again."):
        desk.ask(text, session_id="s")
    assert (paid, sorted(inbox(app))) == (
        [1],
        [("approval", "refund"), ("unknown_outcome", "refund")],
    )


def test_no_amount_that_is_not_a_number_passes_an_approval_rule(app):
    @tool(approval=lambda amount: amount > 100)
    def refund(amount: float) -> None:
        raise AssertionError

    model = ScriptedModel([call("refund", amount="NaN"), "Sorry."])
    Agent("desk", tools=[refund], model=model).ask("Refund.")
    assert "finite number" in model.requests[1].messages[-1].text


@pytest.mark.parametrize("strategy", ["react", "plan"])
def test_a_write_that_a_model_asks_for_twice_at_once_is_made_once(app, strategy):
    amounts = (30, "30", 31)
    steps = [{"tool": "refund", "arguments": {"amount": each}} for each in amounts]
    calls = [call("refund", amount=each) for each in amounts]
    reply = json.dumps({"steps": steps}) if strategy == "plan" else calls
    shop = Shop(app, model=lambda _: reply, agent={"planning_strategy": strategy})
    (request,) = shop.ask("Refund.").pending
    assert (shop.paid.count(30), "twice" in request.why) == (1, True)


@pytest.mark.parametrize("here", [False, True])
@pytest.mark.parametrize("effect", ["write", "idempotent"])
@pytest.mark.parametrize("way", ["twice", "again"])
def test_a_task_that_is_given_twice_or_again_pays_once(app, way, effect, here):
    keys = []

    @tool(effect=effect)
    def refund(context: ToolContext) -> None:
        keys.append(context.idempotency_key)

    def pays(request):
        is_done = request.messages[-1].role == "tool"
        return call("refund") if not is_done else "Paid." if way == "twice" else ModelError("down")

    billing = Agent("billing", tools=[refund], model=FunctionModel(pays))
    task = call("delegate_task", target_agent_name="billing", task="Pay", use_calling_session=here)
    model = ScriptedModel([[task, task]] if way == "twice" else [task, "Sorry.", task])
    desk = Agent("desk", model=model, tools=["delegate_task"], can_delegate_to=[billing])
    for _ in range(1 if way == "twice" else 2):
        desk.ask("Refund.", session_id="s")
    assert (len(keys), inbox(app)) == (1, [("approval", "refund")])
    app.pending.approve(app.pending.list()[0].id)
    assert len(keys) == 2
    assert_sound(app)


@pytest.mark.parametrize("here", [False, True])
def test_approving_another_order_ends_no_hold(app, here):
    def pays(request):
        last = request.messages[-1]
        return ModelError("it broke") if last.text == "paid 40" else stubborn(request)

    def hands_on(request):
        last = request.messages[-1]
        given = {"target_agent_name": "shop", "use_calling_session": here}
        tasks = [each for each in last.text.split(", ") if each.startswith("refund")]
        return [call("delegate_task", task=each, **given) for each in tasks] or "Fine."

    shop = Shop(app, model=pays, approval=lambda amount: amount > 100)
    team = {"tools": ["delegate_task"], "can_delegate_to": [shop.agent]}
    desk = Agent("desk", model=FunctionModel(hands_on), **team)
    (large,) = desk.ask("refund 40, refund 400", session_id="s").pending
    desk.ask("thanks", session_id="s")
    app.pending.approve(large.id)
    assert (len(desk.ask("refund 40 again", session_id="s").pending), shop.paid) == (1, [40, 400])
