"""What a callback has blocked or replaced reaches no later model and no stream."""

import threading
from dataclasses import replace
from functools import partial

import pytest

from legate import Agent, Message, Plan, Reply, Step, ToolCall, tool
from legate.testing import FunctionModel, ScriptedModel, call
from tests.kit import add, assert_sound, send, sent

CARD = "4111-1111"
WITHHELD = "[This message was withheld.]"


def answers(context):
    return "No cards." if CARD in context.input else None


def raises(context):
    if CARD in context.input:
        raise PermissionError("no cards")


def rewrites_last(request, context):
    text = request.messages[-1].text
    return text.replace(CARD, "[card]") if CARD in text else None


def replaces_last(request, context):
    *earlier, last = request.messages
    if CARD in last.text:
        return replace(request, messages=[*earlier, Message(role="user", text="[card]")])
    return None


def drops_last(request, context):
    if CARD in request.messages[-1].text:
        return replace(request, messages=[Message(role="assistant", text="Hello.")] * 2)
    return None


GUARDS = [
    {"before_agent_callback": answers},
    {"before_agent_callback": raises},
    {"before_model_callback": rewrites_last},
    {"before_model_callback": replaces_last},
    {"before_model_callback": drops_last},
    {"before_model_callback": lambda request, context: raises(context)},
    {"before_model_callback": lambda _, context: answers(context) and Reply(text="No cards.")},
]


def listener(heard):
    def reply(request):
        heard.extend(message.text for message in request.messages)
        heard.extend(str(each.arguments) for message in request.messages for each in message.calls)
        return call("add", a=1, b=2) if request.messages[-1].role == "user" else "Done."

    return FunctionModel(reply)


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("strategy", ["react", "plan"])
@pytest.mark.parametrize("in_workflow", [False, True])
def test_a_blocked_or_rewritten_input_reaches_no_model(app, guard, strategy, in_workflow):
    heard = []
    agent = Agent("a", tools=[add], model=listener(heard), planning_strategy=strategy, **guard)
    if in_workflow:
        agent = Agent("flow", type="sequential", sub_agents=[agent])
    for text in ("My name is Ann.", f"My card is {CARD}.", "Go on."):
        agent.ask(text, session_id="s")
    assert CARD not in str(heard)
    assert heard.count("My name is Ann.") > 2
    assert CARD in app.sessions.export("s")
    assert_sound(app)


def test_an_input_that_was_never_screened_is_withheld(app):
    heard, release = [], threading.Event()

    def slow(context):
        release.wait(30 if CARD in context.input else 0)

    agent = Agent("a", model=listener(heard), before_agent_callback=slow, timeout=0.3, tools=[add])
    assert agent.ask(CARD, session_id="s").status == "error"
    release.set()
    agent.ask("Go on.", session_id="s")
    assert heard[:2] == ["[This message was withheld.]", "Go on."]
    assert_sound(app)


def test_skipping_a_step_withholds_nothing_that_a_model_has_seen(app):
    heard = []
    first = Agent("first", model=listener(heard), tools=[add])
    skipped = Agent("skipped", model=listener([]), before_agent_callback=lambda context: "Skipped.")
    flow = Agent("flow", type="sequential", sub_agents=[first, skipped])
    flow.ask("I am Ann.", session_id="s")
    heard.clear()
    flow.ask("Who am I?", session_id="s")
    assert heard[0] == "I am Ann."


@pytest.mark.parametrize(
    "guard",
    [
        {"after_agent_callback": lambda context, answer: '"Sorry."'},
        {"after_model_callback": lambda reply, context: '"Sorry."'},
    ],
)
@pytest.mark.parametrize("strategy", ["react", "plan"])
@pytest.mark.parametrize("in_workflow", [False, True])
def test_a_replaced_answer_is_in_no_stream_or_later_history(app, guard, strategy, in_workflow):
    model = ScriptedModel(['"We pay 12 euros."', "Bye."])
    options = {"tools": [add], "model": model, "planning_strategy": strategy}
    if in_workflow:
        child = Agent("a", output_type={"type": "string"}, output_key="said", **options)
        agent = Agent("flow", type="sequential", sub_agents=[child], **guard)
    else:
        agent = Agent("a", **options, **guard)
    items = list(agent.stream("Your cost?", session_id="s"))
    assert "12 euros" not in str(items)
    assert "Sorry." in "".join(item for item in items if isinstance(item, str))
    agent.ask("Again.", session_id="s")
    assert "12 euros" not in str(model.requests[1:])
    assert "12 euros" in app.sessions.export("s")
    assert_sound(app)


def test_a_replaced_result_is_in_no_stream(app):
    model = ScriptedModel([call("add", a=1000, b=234), "Done."])
    agent = Agent("a", tools=[add], model=model, after_tool_callback=lambda *_: "hidden")
    finished = [e for e in agent.stream("Go.") if getattr(e, "type", "") == "tool.finished"]
    assert [each.data["result"] for each in finished] == [None]


def wraps(request, context):
    return f"<u>{request.messages[0].text}</u>" if request.messages[-1].text != "Next" else None


def reminds(request, context):
    said = [m.model_copy(update={"text": m.text.replace(CARD, "x")}) for m in request.messages]
    return replace(request, messages=[*said, Message(role="user", text="Be polite.")])


def trims(request, context):
    return replace(request, messages=request.messages[-2:]) if request.messages[-1].tool else None


@pytest.mark.parametrize(
    ("guard", "first", "kept"),
    [
        (wraps, [f"<u>Pay {CARD}</u>"] * 3, f"Pay {CARD}"),
        (reminds, ["Pay x"] * 3, "Pay x"),
        (trims, [f"Pay {CARD}", "", ""], f"Pay {CARD}"),
    ],
)
def test_an_edit_of_each_request_applies_once_and_loses_nothing(app, guard, first, kept):
    model = ScriptedModel([call("add", a=1, b=2), call("add", a=2, b=2), "Done.", "Bye."])
    agent = Agent("a", tools=[add], model=model, before_model_callback=guard)
    agent.ask(f"Pay {CARD}", session_id="s")
    agent.ask("Next", session_id="s")
    assert [request.messages[0].text for request in model.requests] == [*first, kept]
    assert_sound(app)


@pytest.mark.parametrize(("guard", "kept"), [(GUARDS[0], CARD), (GUARDS[-1], WITHHELD)])
def test_a_workflows_first_step_can_block_an_input_or_be_skipped(app, guard, kept):
    heard = []
    steps = [Agent("gate", model=listener([]), tools=[add], **guard)]
    steps.append(Agent("next", model=listener(heard), tools=[add]))
    flow = Agent("flow", type="sequential", sub_agents=steps)
    flow.ask(CARD, session_id="s")
    heard.clear()
    flow.ask("Go on.", session_id="s")
    assert heard[0] == kept
    assert_sound(app)


@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("guard", GUARDS)
def test_a_task_that_a_delegate_screened_does_not_come_back_to_it(app, guard, linked):
    heard = []
    billing = Agent("billing", model=listener(heard), tools=[add], **guard)
    tasks = [call("agent_transfer_to_billing", task=task) for task in (f"Charge {CARD}", "Hello")]
    if linked:
        tasks[0] = call("delegate_task", target_agent_name="billing", task=f"Charge {CARD}")
    model = ScriptedModel([tasks[0], "No.", tasks[1], "Done."])
    desk = Agent("desk", model=model, tools=["delegate_task"], can_delegate_to=[billing])
    for text in (f"My card is {CARD}.", "Go on."):
        desk.ask(text, session_id="s")
    assert ("Hello" in heard, CARD in str(heard)) == (True, False)
    assert model.requests[-1].messages[0].text == f"My card is {CARD}."
    assert_sound(app)


@pytest.mark.parametrize("guard", GUARDS)
def test_a_transfer_passes_the_agents_guardrail(app, guard):
    heard = []
    billing = Agent("billing", model=listener(heard), tools=[add])
    desk = Agent("desk", model=listener(heard), tools=[add], can_delegate_to=[billing], **guard)
    for text in ("I am Ann.", f"My card is {CARD}."):
        desk.transfer_to("billing", text, session_id="s")
    desk.ask("Go on.", session_id="s")
    assert ("I am Ann." in heard, CARD in str(heard)) == (True, False)
    assert_sound(app)


def test_an_instruction_shows_the_input_as_it_was_rewritten(app):
    model, guard = ScriptedModel(["Done."]), {"before_model_callback": rewrites_last}
    Agent("a", instruction="Answer: {{ input }}", model=model, **guard).ask(f"Pay {CARD}")
    assert model.requests[0].system == "Answer: Pay [card]"
    assert_sound(app)


def test_a_rewrite_in_a_planners_request_is_kept_and_replays(app):
    class Asks:
        async def plan(self, context):
            return Plan(answer=await context.ask_model("Well?"))

    model = ScriptedModel(["One.", "Two."])
    guard = lambda request, context: context.input.replace(CARD, "[card]")  # noqa: E731
    agent = Agent("a", model=model, planner=Asks(), before_model_callback=guard)
    for text in (f"Pay {CARD}", "Go on."):
        agent.ask(text, session_id="s")
    assert model.requests[1].messages[0].text == "Pay [card]"
    assert_sound(app)


class Quotes:
    """Puts the input in a prompt of its own, and then in a write."""

    async def plan(self, context):
        await context.ask_model(f"Classify {context.input}, from {context.messages[-1].text}")
        return Plan(steps=[Step(tool="send", arguments={"to": context.input})])


@pytest.mark.parametrize("guard", GUARDS)
def test_a_planner_gets_nothing_that_a_guardrail_has_kept_from_the_model(app, guard):
    model = ScriptedModel(["Fine."] * 4)
    agent = Agent("a", tools=[send], model=model, planner=Quotes(), **guard)
    for text in (f"Pay {CARD}", "Next"):
        agent.ask(text, session_id="s")
    assert sent()[-1] == "Next"
    assert CARD not in repr([sent(), model.requests])
    assert not model.requests[-1].messages[0].text.startswith("Classify")
    assert_sound(app)


def test_a_blocked_message_is_answered_without_the_planner(app):
    guard = {"before_model_callback": lambda request, context: Reply(text="No.")}
    agent = Agent("a", tools=[send], model=ScriptedModel([]), planner=Quotes(), **guard)
    assert (agent.ask("Pay.").answer, sent()) == ("No.", [])


def test_a_guardrail_rewrites_a_planners_own_prompt_and_leaves_the_message(app):
    class Asks:
        async def plan(self, context):
            return Plan(answer=await context.ask_model(f"Is {CARD} meant by: {context.input}"))

    model = ScriptedModel(["Yes."])
    Agent("a", model=model, planner=Asks(), before_model_callback=rewrites_last).ask("My card")
    texts = [each.text for each in model.requests[0].messages]
    assert texts == ["My card", "Is [card] meant by: My card"]
    assert_sound(app)


def test_a_password_in_what_a_callback_makes_of_a_result_is_masked(app):
    model = ScriptedModel([call("add", a=1, b=2), "Done."])
    guard = {"after_tool_callback": lambda *given: "see postgres://me:hunter2x@db/shop"}
    Agent("a", tools=[add], model=model, **guard).ask("Add.")
    assert model.requests[1].messages[-1].text == "see postgres://me:[secret]@db/shop"


def redacts(word):
    def guard(request, context):
        last = request.messages[-1]
        return last.text.replace(word, "[x]") if last.role == "user" and word in last.text else None

    return guard


@pytest.mark.parametrize(
    ("instruction", "said", "rewritten", "system"),
    [
        ("Q: {{ input | upper }}", "pay abc", "pay [x]", "Q: PAY [X]"),
        ("Q: {{ input[:7] }}", "pay abc now", "pay [x] now", "Q: pay [x]"),
        ("Never say No. Q: {{ input }}", "abc", "No", "Never say No. Q: No"),
        ("Give help. Q: {{ input }}", "help", "[x]", "Give help. Q: [x]"),
    ],
)
@pytest.mark.parametrize("as_request", [False, True])
def test_an_instruction_is_rendered_again(app, instruction, said, rewritten, system, as_request):
    def guard(request, context):
        if request.messages[-1].role != "user":
            return None
        messages = [Message(role="user", text=rewritten)]
        return replace(request, messages=messages) if as_request else rewritten

    model = ScriptedModel([call("add", a=1, b=2), "Done."])
    Agent("a", instruction=instruction, tools=[add], model=model, before_model_callback=guard).ask(
        said
    )
    assert [request.system for request in model.requests] == [system] * 2
    assert_sound(app)


@pytest.mark.parametrize("in_workflow", [False, True])
def test_a_follow_up_shows_the_input_as_it_was_rewritten(app, in_workflow):
    @tool(approval=True)
    def pay() -> str:
        """Pay."""
        return "paid"

    model = ScriptedModel([call("pay"), "Welcome.", "Paid."])
    guard = lambda request, context: context.input.replace(CARD, "[card]")  # noqa: E731
    options = {"instruction": "Q {{ input }}", "tools": [pay], "before_model_callback": guard}
    agent = Agent("a", model=model, **options)
    if in_workflow:
        agent = Agent("flow", type="sequential", sub_agents=[agent])
    (request,) = agent.ask(f"Pay {CARD}", session_id="s").pending
    agent.ask("Thanks", session_id="s")
    assert app.pending.approve(request.id).answer == "Paid."
    last = model.requests[-1]
    assert (last.system, CARD in str(model.requests)) == ("Q Pay [card]", False)
    assert [each.text for each in last.messages].count("Pay [card]") == 1
    assert_sound(app)


def test_text_for_a_later_request_does_not_replace_the_message_for_good(app):
    def guard(request, context):
        return "Sum up." if request.messages[-1].role == "tool" else None

    model = ScriptedModel([call("add", a=1, b=2), "Done.", "Bye."])
    agent = Agent("a", tools=[add], model=model, before_model_callback=guard)
    for text in ("I am Ann.", "Next"):
        agent.ask(text, session_id="s")
    assert [each.messages[0].text for each in model.requests] == [
        "I am Ann.",
        "Sum up.",
        "I am Ann.",
    ]
    assert_sound(app)


def test_a_reply_that_makes_a_call_blocks_nothing(app):
    def guard(request, context):
        return (
            Reply(calls=[ToolCall(name="add", arguments={"a": 1, "b": 2})])
            if len(request.messages) == 1
            else None
        )

    model = ScriptedModel(["Done.", "Bye."])
    agent = Agent("a", tools=[add], model=model, before_model_callback=guard)
    for text in ("I am Ann.", "Next"):
        agent.ask(text, session_id="s")
    assert [each.messages[0].text for each in model.requests] == ["I am Ann."] * 2
    assert_sound(app)


def test_an_inner_edit_of_each_request_keeps_an_outer_rewrite(app):
    def shouts(request, context):
        return request.messages[0].text.upper()

    heard = []
    child = Agent("a", tools=[add], model=listener(heard), before_model_callback=shouts)
    Agent("flow", type="sequential", sub_agents=[child], before_model_callback=rewrites_last).ask(
        f"Pay {CARD}"
    )
    assert (heard.count("PAY [CARD]"), CARD in str(heard)) == (2, False)
    assert_sound(app)


@pytest.mark.parametrize("type", ["sequential", "parallel"])
def test_two_agents_rewrites_both_hold(app, type):
    heard = []
    steps = [
        Agent(name, model=listener(heard), tools=[add], before_model_callback=redacts(word))
        for name, word in [("a", CARD), ("b", "Ann")]
    ]
    flow = Agent("flow", type=type, sub_agents=steps)
    flow.ask(f"Ann pays with {CARD}.", session_id="s")
    heard.clear()
    flow.ask("Go on.", session_id="s")
    assert heard[0] == "[withheld] pays with [x]."
    assert_sound(app)


def test_a_rewrite_leaves_earlier_steps_answers_out_of_the_history(app):
    heard = []
    echo = Agent("echo", model=FunctionModel(lambda request: f"You said {CARD}."))
    last = Agent("last", model=listener(heard), tools=[add], before_model_callback=redacts(CARD))
    flow = Agent("flow", type="sequential", sub_agents=[echo, last])
    flow.ask(f"Pay {CARD}", session_id="s")
    heard.clear()
    flow.ask("Go on.", session_id="s")
    assert heard[0] == "Pay [x]"


def test_joining_the_messages_does_not_make_the_history_hold_itself(app):
    def joins(request, context):
        text = "\n".join(each.text for each in request.messages).replace(CARD, "[card]")
        return replace(request, messages=[Message(role="user", text=text)])

    model = ScriptedModel(["One.", "Two.", "Three."])
    agent = Agent("a", model=model, before_model_callback=joins)
    for text in ("Hello", f"Pay {CARD}", "Bye"):
        agent.ask(text, session_id="s")
    assert model.requests[-1].messages[0].text == "Hello\nOne.\nPay [card]\nTwo.\nBye"
    assert_sound(app)


def test_a_refusal_does_not_become_the_summary(app):
    def guard(request, context):
        return Reply(text="No cards.") if CARD in context.input else None

    asked = []
    model = FunctionModel(lambda request: asked.append(request) or "Fine.")
    agent = Agent("a", model=model, context_window=2000, before_model_callback=guard)
    for text in ("I am Ann. " + "word " * 500, CARD + " word" * 700, "Go on."):
        assert agent.ask(text, session_id="s").success
    assert any("I am Ann." in each.messages[0].text for each in asked[1:])
    assert ("Fine." in asked[-1].system, "No cards." in asked[-1].system) == (True, False)
    assert_sound(app)


def test_a_delegates_replaced_answer_is_in_no_stream(app):
    billing = Agent("billing", model=ScriptedModel(["We pay 12 euros."]))
    model = ScriptedModel([call("agent_transfer_to_billing", task="Cost?"), "Done."])
    desk = Agent("desk", model=model, can_delegate_to=[billing], after_tool_callback=lambda *_: "x")
    assert "12 euros" not in str(list(desk.stream("Your cost?")))


def test_an_instruction_that_a_callback_edited_shows_the_rewritten_input(app):
    def guard(request, context):
        return replace(replaces_last(request, context), system=request.system.replace("DAY", "May"))

    model = ScriptedModel(["Done."])
    Agent("a", instruction="It is DAY: {{ input }}", model=model, before_model_callback=guard).ask(
        CARD
    )
    assert model.requests[0].system == "It is May: [card]"
    assert_sound(app)


def hide(text):
    return text.replace(CARD, "[card]") if CARD in text else None


@pytest.mark.parametrize("thanks", [False, True])
@pytest.mark.parametrize(
    "by", ["after_model", "after_tool", "workflow", "transfer", "delegate_task"]
)
def test_the_report_of_a_call_that_waited_passes_the_guardrails_above_it(app, by, thanks):
    @tool(approval=True)
    def pay() -> str:
        """Pay."""
        return f"paid to {CARD}"

    def obey(first):
        def reply(request):
            last = request.messages[-1]
            return last.text if last.role == "tool" else first if last.text == "Pay" else "Hello."

        return FunctionModel(reply)

    clerk = Agent("clerk", tools=[pay], model=obey(call("pay")))
    options = {"after_model_callback": lambda reply, context: hide(reply.text)}
    task = call("agent_transfer_to_clerk", task="Pay")
    if by == "after_tool":
        options = {"after_tool_callback": lambda tool, arguments, context, result: hide(result)}
    elif by == "workflow":
        guard = {"after_agent_callback": lambda context, answer: hide(answer)}
        clerk, options = Agent("flow", type="sequential", sub_agents=[clerk], **guard), {}
        task = call("agent_transfer_to_flow", task="Pay")
    elif by == "delegate_task":
        options["tools"] = ["delegate_task"]
        task = call(by, target_agent_name="clerk", task="Pay", use_calling_session=True)
    desk = Agent("desk", model=obey(task), can_delegate_to=[clerk], output_key="said", **options)
    ask = partial(desk.transfer_to, "clerk") if by == "transfer" else desk.ask
    (request,) = ask("Pay", session_id="s").pending
    if thanks:
        desk.ask("Thanks", session_id="s")
    answer = app.pending.approve(request.id).answer
    assert ("paid to [card]" in answer, CARD in answer) == (True, False)
    assert app.sessions.state("s") == {"said": answer}
    assert_sound(app)


@pytest.mark.parametrize("guard", GUARDS)
def test_a_nested_delegate_does_not_see_the_tasks_above_one_that_it_screened(app, guard):
    def relays(to):
        def reply(request):
            last = request.messages[-1]
            task = call(f"agent_transfer_to_{to}", task=f"For {to}: {last.text}")
            return task if last.role == "user" else "Done."

        return FunctionModel(reply)

    heard = []
    vendor = Agent("vendor", model=listener(heard), tools=[add], **guard)
    billing = Agent("billing", model=relays("vendor"), can_delegate_to=[vendor])
    desk = Agent("desk", model=relays("billing"), can_delegate_to=[billing])
    for text in (f"My card is {CARD}.", "Go on."):
        desk.ask(text, session_id="s")
    assert ("Go on." in str(heard), CARD in str(heard)) == (True, False)
    assert_sound(app)


@pytest.mark.parametrize("guard", GUARDS[2:])
def test_a_workflows_answer_shows_the_input_as_it_was_screened(app, guard):
    model = ScriptedModel(["Fine."] * 2)
    steps = [Agent("step", model=model)]
    flow = Agent("f", type="sequential", sub_agents=steps, answer="Re: {{ input }}", **guard)
    answers = [flow.ask(text, session_id="s").answer for text in (f"Pay {CARD}", "Next")]
    assert CARD not in repr([answers, model.requests])
    assert answers[1] == "Re: Next"
    assert_sound(app)


def test_a_workflow_writes_nothing_for_a_message_that_it_has_blocked(app):
    def guard(request, context):
        return Reply(text="No.") if CARD in context.input else None

    mail = Agent("mail", type="tool", tools=[send], arguments={"to": "ann"})
    steps = [Agent("step", model=ScriptedModel(["Fine."])), mail]
    flow = Agent("f", type="sequential", sub_agents=steps, before_model_callback=guard)
    assert "has blocked this message" in flow.ask(CARD).error_message
    assert (flow.ask("Hello.").status, sent()) == ("success", ["ann"])
