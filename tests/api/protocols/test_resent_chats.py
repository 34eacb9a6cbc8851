"""A chat client that sends a conversation again, or goes on with it as another user."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from legate import Agent, ModelError
from legate.testing import FunctionModel, call
from tests.application.runs.shop import Shop, stubborn

pytestmark = pytest.mark.slow


def chat(api, *texts, agent="shop", key=None, **fields):
    """Texts that end in a full stop are the agent's."""
    messages = [{"role": "assistant" if t.endswith(".") else "user", "content": t} for t in texts]
    body, headers = {"model": agent, "messages": messages} | fields, {"Idempotency-Key": key}
    url = api.base_url.join("/v1/chat/completions")
    return api.post(url, json=body, headers=headers if key else {}).json()


@pytest.mark.parametrize("earlier", [(), ("hello", "You are welcome.")])
def test_a_double_click_and_a_retry_pay_once(legate, api, earlier):
    legate.register((shop := Shop(legate)).agent)
    for text in earlier[:1]:
        chat(api, text)
    with ThreadPoolExecutor(2) as pool:
        replies = list(pool.map(lambda _: chat(api, *earlier, "refund 30"), range(2)))
    replies.append(chat(api, *earlier, "refund 30"))
    statuses = sorted(each["legate"]["status"] for each in replies)
    assert (shop.paid, statuses) == ([30], ["success", "suspended", "suspended"])
    chat(api, *earlier, "refund 30", key="meant")
    chat(api, *earlier, "refund 30", user="bob")
    assert shop.paid == [30] * 3


def test_a_new_message_after_a_failure_does_not_pay_again(legate, api):
    def reply(request):
        return stubborn(request) if request.messages[-1].role == "user" else ModelError("it broke")

    legate.register((shop := Shop(legate, model=reply)).agent)
    assert "error" in chat(api, "refund 30")
    assert chat(api, "refund 30", "refund 30 please")["legate"]["status"] == "suspended"
    assert shop.paid == [30]


@pytest.mark.parametrize("said", ["Noted.", "No."], ids=["whole", "cut short"])
@pytest.mark.parametrize("named", [False, True])
def test_a_guests_message_stays_screened_once_they_sign_in(legate, api, said, named):
    heard = []

    def reply(request):
        heard.extend(each.text for each in request.messages)
        return "Noted."

    def guard(request, context):
        text = request.messages[-1].text
        return text.replace("4111", "[card]") if "4111" in text else None

    legate.register(
        Agent("safe", model=FunctionModel(reply), before_model_callback=guard, app=legate)
    )
    first, second = ({"session_id": name} if named else {} for name in "ab")
    chat(api, "card 4111", agent="safe", **first)
    chat(api, "card 4111", said, "thanks", agent="safe", user="ann", **second)
    assert ("thanks" in heard, "4111" in str(heard)) == (True, False)


def test_insisting_editing_or_stopping_after_a_write_does_not_pay_again(legate, api):
    legate.register((shop := Shop(legate)).agent)
    start = "hello", "You are welcome."
    for texts in (start[:1], (*start, "refund 30")):
        chat(api, *texts, user="ann")
    held = chat(api, *start, "refund 30 edited", user="ann")["legate"]
    insisted = chat(api, "refund 30 please", user="ann", session_id=held["session_id"])["legate"]
    stopped = chat(api, *start, "refund 30", "Rep.", "refund 30 again", user="ann")["legate"]
    assert [each["status"] for each in (held, insisted, stopped)] == ["suspended"] * 3
    assert shop.paid == [30]


def test_a_retry_in_a_named_session_pays_once(legate, api):
    legate.register((shop := Shop(legate)).agent)
    for _ in range(2):
        chat(api, "refund 30", session_id="named")
    assert shop.paid == [30]


def test_approving_one_tool_releases_no_other(legate, api):
    made = []

    def note() -> None:
        made.append("note")

    def pay() -> None:
        made.append("pay")

    def reply(request):
        last = request.messages[-1]
        return "Done." if last.role == "tool" else [call(name) for name in last.text.split()]

    legate.register(Agent("shop", tools=[note, pay], model=FunctionModel(reply), app=legate))
    session = [chat(api, "note pay") for _ in range(2)][1]["legate"]["session_id"]
    for each in legate.pending.list():
        (legate.pending.approve if each.tool == "note" else legate.pending.deny)(each.id)
    held = chat(api, "pay note", session_id=session)["legate"]["pending"]
    assert (sorted(made), [each["tool"] for each in held]) == (["note"] * 3 + ["pay"], ["pay"])


def test_a_guest_who_signs_in_is_not_paid_again(legate, api):
    legate.register((shop := Shop(legate)).agent)
    chat(api, "refund 30")
    chat(api, "refund 30", "Rep.", "refund 30 please", user="ann")
    assert shop.paid == [30]
