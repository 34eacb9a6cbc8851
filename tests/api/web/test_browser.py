"""The pages in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from legate import Agent, Tool
from legate.application.views.browser import MAX_EVENTS
from legate.testing import FunctionModel, ScriptedModel, call
from tests.api.serving import TOKEN
from tests.api.web.shop import CLERK, refunds
from tests.api.web.visitors import Window
from tests.kit import add, assert_sound

pytestmark = pytest.mark.real_servers
expect.set_options(timeout=20_000)

HOSTILE = (
    "\"'></textarea></title></pre><img src=//a.test/ id=planted onerror=alert(1)>"
    "<script>alert(2)</script> ![a](http://a.test/b) [c](javascript:alert(3))"
)


def say(page, text):
    page.get_by_label("Message").click()
    page.wait_for_load_state()
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def test_from_signing_in_to_comparing_a_fork(chromium, site, legate):
    with Window(chromium, site) as window:
        page, press = window.page, window.press
        page.goto("/agents")
        page.get_by_label("Token").fill(legate.tokens.create("ann", "admin").token)
        press("Sign in")

        page.get_by_role("link", name="New agent").click()
        page.get_by_label("Name", exact=True).fill("clerk")
        page.get_by_label("Model").first.fill(CLERK["model"])
        page.get_by_label("Strategy").select_option("react")
        page.get_by_label("Instruction").fill("Refund what is broken.")
        for name in ("find_order", "refund"):
            page.get_by_label(name, exact=True).check()
        press("Create")
        expect(page.get_by_role("alert").first).to_contain_text("already an agent 'clerk'")
        page.get_by_label("Name", exact=True).fill("support")  # The rest is still filled in.
        press("Create")
        expect(page.locator("pre")).to_contain_text("instruction: Refund what is broken.")

        page.get_by_role("main").get_by_role("link", name="Chat", exact=True).click()
        say(page, "Refund A-1")
        expect(page.locator(".request")).to_contain_text("42.5")
        page.get_by_label("Reason").fill("It broke")
        page.keyboard.press("Enter")
        assert len(legate.pending.list()) == 1
        press("Approve")
        expect(page.locator(".said.answer strong")).to_have_text("Done:")
        assert refunds() == [42.5]

        page.get_by_role("link", name="See the steps").click()
        source = legate.sessions.list()[0].id
        found = legate.sessions.tool_calls(source)[0].finished_seq
        page.get_by_role("slider").fill(str(found))
        expect(page.locator("#transcript")).to_contain_text(f"as of event {found}")
        expect(page.locator("#transcript")).not_to_contain_text("refund")
        expect(page.locator("#detail")).to_contain_text('order = "A-1"')
        assert page.url.endswith(f"?at={found}&step={found}")

        press("Fork from here")
        page.get_by_role("textbox", name="Result").fill('{"price": 7}')
        press("Fork and run")
        expect(page.locator(".request")).to_contain_text("7")
        press("Deny")
        expect(page.locator("#summary .badge")).to_have_text("success")
        page.get_by_role("link", name="Compare with it").click()
        expect(page.locator("ins").first).to_be_visible()
        expect(page.locator(".changed").last).to_contain_text("refunded 42.5")
    assert refunds() == [42.5]
    assert {row.actor for row in legate.audit.log(action="pending.decided")} == {"token:ann"}
    assert_sound(legate)


def test_text_and_steps_arrive_as_they_happen(window, clerk, ask, legate):
    page = window.page
    ask("Hello")
    page.goto("/chat?session=s")
    say(page, "Slowly now")
    expect(page.locator(".written")).to_contain_text("The first half")
    expect(page.get_by_label("Message")).to_be_empty()
    say(page, "And then")
    expect(page.locator(".queued")).to_have_text("And then")
    expect(page.locator(".written")).to_contain_text("The first half")
    page.goto("/sessions/s")
    expect(page.locator(".written")).to_contain_text("The first half")
    page.locator(".step.model.open").click()
    expect(page.locator("#detail")).to_contain_text("Slowly now")
    clerk.go_on.set()
    expect(page.locator(".turn .said.answer").nth(1)).to_contain_text("and the second.")
    expect(page.locator(".written")).to_be_hidden()
    expect(page.locator("#detail")).to_contain_text("and the second.")
    ask("From another program")
    expect(page.locator(".turn")).to_have_count(4)
    expect(page.get_by_role("slider")).to_have_value(str(legate.sessions.get("s").events))
    legate.sessions.delete("s")
    expect(page.get_by_role("main")).to_contain_text("It may have been erased")


def test_a_draft_outlasts_a_reload(window, ask):
    ask("Hello")
    window.page.goto("/chat?session=s")
    window.page.get_by_label("Message").fill("Half a thought")
    window.page.reload()
    expect(window.page.get_by_label("Message")).to_have_value("Half a thought")


def test_the_keyboard_moves_between_steps_and_through_time(window, ask):
    page = window.page
    ask("Find A-1")
    page.goto("/sessions/s")
    for key in "jjjjk":
        page.keyboard.press(key)
    expect(page.locator("#detail h2")).to_have_text("find_order")
    page.get_by_role("slider").focus()
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".said.answer")).to_have_count(0)
    page.get_by_role("link", name="Back to now").press("Enter")
    expect(page.locator(".turn .said.answer")).to_have_count(1)


def test_the_inbox_follows_what_others_do(window, ask, legate):
    page = window.page
    page.goto("/inbox")
    first, _ = ask("Refund A-1").pending + ask("Refund A-2", "other").pending
    expect(page.locator(".request")).to_have_count(2)
    legate.pending.deny(first.id)
    expect(page.locator(".request[inert]")).to_contain_text("A-1")
    expect(page.locator("#waiting")).to_have_text("1")
    ask("Ask Which?", "third")
    page.get_by_label("Your answer").fill("Half typed")
    page.get_by_role("button", name="Approve").last.click()
    expect(page.locator(".request[inert]")).to_have_count(2)
    expect(page.get_by_label("Your answer")).to_have_value("Half typed")


def test_two_people_approve_a_changed_call_and_a_stale_card_is_retired(window, legate):
    paid = []
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    pay = Tool.from_schema("pay", "Pay.", schema, lambda given: paid.append(given), approvers=2)
    model = ScriptedModel([call("pay", amount=80), "Paid."])
    agent = Agent("payer", tools=[pay], model=model, app=legate)
    (request,) = agent.ask("Pay").pending
    page = window.page
    page.goto("/inbox")
    card = page.locator(".request:not([inert])")
    expect(card).to_contain_text("0 of 2 approvals")
    legate.pending.approve(request.id, actor="ann")
    expect(card).to_contain_text("Approved by ann: 1 of 2")
    card.get_by_text("Change the arguments").click()
    card.get_by_label("Arguments").fill('{"amount": 50}')
    card.get_by_role("button", name="Approve").click()
    expect(card).to_contain_text("Approved by api: 1 of 2")
    expect(card).to_contain_text("The model had asked for")
    legate.pending.approve(request.id, revision=1, actor="ann")
    assert paid == [{"amount": 50}]


def test_a_sessions_buttons_answer_beside_it(window, ask, legate):
    page = window.page
    ask("Hello")
    page.goto("/sessions/s")
    for menu, button, answer in [
        ("Replay", "As recorded", "Identical"),
        (None, "Verify", "Intact"),
        ("More", "Erase…", "cannot be undone"),
    ]:
        if menu:
            page.get_by_text(menu, exact=True).click()
        window.press(button)
        expect(page.locator("#detail")).to_contain_text(answer)
    page.get_by_text("More", exact=True).click()
    with page.expect_download() as download:
        window.press("Export as signed JSON")
    assert legate.audit.verify(download.value.path()).ok
    window.press("Erase for good")
    expect(page.get_by_role("main")).to_contain_text("No sessions yet")
    page.goto("/audit")
    expect(page.locator("#integrity")).to_contain_text("Intact")
    page.goto("/sessions")
    page.get_by_label("Search").fill("a & b")
    window.press("Search")
    expect(page).to_have_url(re.compile(r"/sessions\?q=a\+%26\+b$"))


def fill_with(text, legate):
    """Every field that a user, a model or a tool supplies. Gives the pages that show them."""
    schema = {"type": "object", "properties": {text: {"type": "string", "description": text}}}

    def handler(arguments):
        return {text: text}

    odd = Tool.from_schema("odd", text, schema, handler, approval=True)
    legate._ctx.project.tools["odd"] = odd
    replies = [call("odd", **{text: text}), text, call("odd", **{text: text})]
    options = {"description": text, "instruction": text, "planning_strategy": "react"}
    agent = Agent("a", model=ScriptedModel(replies), tools=[odd], app=legate, **options)
    first = agent.ask(text, session_id=text, user_id=text, state={"key": text})
    legate.pending.approve(first.pending[0].id, reason=text)
    agent.ask(text, session_id=text)
    agent.ask(text, session_id="failed")
    edges = [{"from": "n", "to": "end", "condition": json.dumps(text)}]
    legate.agents.save("g", nodes={"n": {"model": f"openai/{text}"}}, entry_node="n", edges=edges)
    legate.auth.create_credential("c", "basic", username=text.replace(":", ""), password="p" * 9)
    legate.auth.create_scheme("k", "api_key", prefix=text)
    legate.auth.create_mapping("https://a.test/*", "c", agent=text)
    id = re.sub(r"\W", lambda found: f"%{ord(found[0]):02x}", text)
    return [
        *(f"/sessions/{id}?at={event.seq}" for event in legate.sessions.events(text)),
        *("/", "/sessions", "/sessions?q=planted", f"/sessions/{id}", f"/sessions/{id}x"),
        f"/sessions?q={id}&agent={id}&user_id={id}&tool={id}&app_name={id}",
        *("/inbox", "/audit", f"/audit?actor={id}", f"/chat?session={id}", "/chat?agent=a"),
        *(f"/compare?a={id}&b=failed", "/compare?a=failed", "/tools", "/tools/odd", "/auth"),
        *("/agents", "/agents/a", "/agents/g", "/agents/a/versions", "/agents/a/edit"),
        "/new-agent?like=g",
    ]


def test_script_and_markup_stay_text_even_with_no_policy(chromium, site, legate):
    paths = fill_with(HOSTILE, legate)
    with Window(chromium, site, bypass_csp=True) as window:
        page = window.page

        def is_inert():
            found = "#planted, body script, main img, [onerror], [href^=javascript]"
            return page.locator(found).count() == 0

        page.goto(f"/?token={TOKEN}")
        for path in paths:
            assert page.goto(path).status in (200, 404)
            assert "planted" in page.content(), path
            assert is_inert(), path
        page.goto("/tools/odd")
        window.press("Run")
        expect(page.locator("#trial")).to_contain_text("<script>alert(2)")
        page.goto("/chat?agent=clerk")
        say(page, HOSTILE)
        expect(page.locator(".turn .said.answer")).to_contain_text("<script>alert(2)</script>")
        assert is_inert()


def test_no_page_is_wider_than_a_phone(chromium, site, legate):
    paths = fill_with("planted" + "W" * 200, legate)
    with Window(chromium, site, viewport={"width": 360, "height": 700}) as window:
        window.page.goto(f"/?token={TOKEN}")
        for path in paths[-24:]:
            window.page.goto(path)
            assert window.page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_the_theme_follows_the_system_until_it_is_switched(window):
    def is_dark():
        colour = window.page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    assert not is_dark()
    window.page.emulate_media(color_scheme="dark")
    assert is_dark()
    window.press("Switch between light and dark")
    window.page.reload()
    assert not is_dark()


def test_ten_thousand_events_are_read_only_as_one_scrolls(window, legate, monkeypatch):
    def reply(request):
        return "Done." if request.messages[-1].role == "tool" else call("add", a=1, b=2)

    options = {"tools": [add], "planning_strategy": "react", "max_history_messages": 4}
    agent = Agent("long", model=FunctionModel(reply), app=legate, **options)
    for turn in range(1, 1251):
        agent.ask(f"Message {turn}", session_id="s")
    assert legate.sessions.get("s").events > 10_000

    recorder, read, page = legate._ctx.log.recorder, [], window.page
    rows = recorder.select_events
    monkeypatch.setattr(
        recorder, "select_events", lambda *a, **k: read.extend(found := rows(*a, **k)) or found
    )
    page.goto("/sessions/s")
    expect(page.get_by_text("Message 1250")).to_be_in_viewport()
    assert len(read) < 2 * MAX_EVENTS
    for _ in range(3):
        first = page.locator(".turn h2").first.inner_text()
        page.locator("#transcript").evaluate("element => element.scrollTop = 0")
        expect(page.locator(".turn h2").first).not_to_have_text(first)
        expect(page.get_by_text(first, exact=True)).to_be_in_viewport()
    assert len(read) < 5 * MAX_EVENTS
    numbers = [int(re.sub(r"\D", "", text)) for text in page.locator(".turn h2").all_inner_texts()]
    assert numbers == list(range(numbers[0], 1251))

    page.goto("/sessions/s?step=5003")
    expect(page.locator(".step[aria-current]")).to_be_in_viewport()
    last = page.locator(".turn h2").last.inner_text()
    page.locator(".more").last.scroll_into_view_if_needed()
    expect(page.locator(".turn h2").last).not_to_have_text(last)
    assert page.locator(".turn").count() < 200
