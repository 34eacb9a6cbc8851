"""The terminal UI, driven by Textual's pilot."""

import asyncio
import io
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from rich.console import Console
from textual.events import Key, Paste

from legate import Legate
from legate.application.views import browser
from legate.cli.tui.app import TerminalApp
from legate.cli.tui.chat import Composer
from legate.cli.tui.personas import Persona, Personas
from legate.domain.errors import LegateError
from tests.api.web import shop
from tests.kit import assert_sound
from tests.servers.openai import OpenAIServer

pytestmark = pytest.mark.slow


@pytest.fixture
def provider(serve):
    yield (provider := serve(OpenAIServer(shop.Clerk())))
    provider.script.go_on.set()


@pytest.fixture
def legate(provider):
    shop.make_project()
    with Legate() as legate:
        legate.agents.save("clerk", **shop.CLERK)
        yield legate


class Person:
    def __init__(self, pilot):
        self.pilot, self.press = pilot, pilot.press

    def screen(self):
        console = Console(file=io.StringIO(), width=self.pilot.app.size.width)
        console.print(self.pilot.app.screen._compositor.render_update(True, [], simplify=True))
        return console.file.getvalue()

    async def sees(self, text, there=True):
        for _ in range(600):
            await self.pilot.pause(0.02)
            if (text in self.screen()) == there:
                return
        pytest.fail(f"{text!r} is {'not ' * there}in:\n{self.screen()}")

    async def enters(self, *texts):
        """Each in the entry that has the focus. None leaves one as it is."""
        for text in texts:
            if text is not None:
                entry = self.pilot.app.focused
                setattr(entry, "text" if isinstance(entry, Composer) else "value", text)
            await self.press("enter")


@asynccontextmanager
async def opened(legate, name=None):
    async with TerminalApp(legate, name).run_test(size=(120, 40), notifications=True) as pilot:
        await pilot.pause()
        yield Person(pilot)


async def test_a_first_run_makes_an_agent_and_talks_with_it(app, provider):
    async with opened(app) as person:
        await person.sees("There is no agent here yet")
        await person.press("enter")
        await person.sees("3.4 GB download")
        await person.enters(None, provider.model, None, "calculater")
        await person.sees("unknown tool 'calculater'")
        await person.enters("calculator")
        await person.sees("Message assistant")
        await person.enters("Hello")
        await person.sees("You said:")
        await person.sees("success")
    assert app.agents.status("assistant").tools == ["calculator"]
    assert_sound(app)


async def test_a_first_run_steps_through_the_recording(app):
    async with opened(app) as person:
        await person.press("down", "enter")
        await person.sees("1. find_order")
        await person.press("down")
        await person.sees("Request to local/")
        await person.press("r")
        await person.sees("Identical")


async def test_a_call_is_approved_in_the_chat_and_never_by_enter_alone(legate):
    async with opened(legate, "clerk") as person:
        await person.enters("Refund A-1")
        await person.sees("amount = 42.5")
        await person.press("enter", "enter", "escape")
        await person.sees("suspended: Enter goes on")
        assert shop.refunds() == []
        await person.press("enter")
        await person.sees("amount = 42.5")
        await person.press("tab", "enter")
        await person.sees("Done: refunded 42.5")
    assert shop.refunds() == [42.5]
    assert_sound(legate)


async def test_the_arguments_are_changed_in_the_dialog(legate):
    async with opened(legate, "clerk") as person:
        await person.enters("Refund A-1")
        await person.sees("amount = 42.5")
        await person.press("shift+tab")
        await person.enters('{"order_id": "A-1", "amount": 20}')
        await person.press("tab", "enter")
        await person.sees("A person changed this call")
    assert shop.refunds() == [20]


async def test_text_streams_and_escape_or_quitting_cancels(legate):
    async with opened(legate, "clerk") as person:
        for key in ("escape", None):
            await person.enters("Slowly now")
            await person.sees("The first half")
            await person.press("f2", "f1")
            await person.sees("The first half")
            if key:
                await person.press(key)
                await person.sees("· cancelled")
    assert [run.status for run in legate.sessions.runs("last")] == ["cancelled"] * 2
    assert_sound(legate)


async def test_pasted_lines_are_sent_whole_and_a_doubled_key_is_harmless(legate, provider):
    async with opened(legate) as person:
        for _ in range(2):
            person.pilot.app.post_message(Key("enter", None))
        await person.sees("Message clerk")
        person.pilot.app.post_message(Paste("one\ntwo"))
        await person.press("ctrl+j", "3", "enter")
        await person.sees("success")
    assert provider.requests[-1]["messages"][-1]["content"] == "one\ntwo\n3"


async def test_the_chat_and_the_inbox_follow_what_others_do(legate, monkeypatch):
    monkeypatch.setattr("legate.cli.tui.app._POLL_S", 0.05)
    async with legate.agents.get("clerk") as agent, opened(legate, "clerk") as person:
        await person.enters("Refund A-1")
        await person.sees("amount = 42.5")
        await person.press("escape")
        await agent.ask_async("Refund A-2", session_id="second")
        await person.press("f3", "down")
        await agent.ask_async("Refund A-3", session_id="third")
        await person.sees("Inbox (3)")
        await person.press("enter")
        await person.sees('order_id = "A-2"')
        await person.press("escape", "f1")
        result = await asyncio.to_thread(legate.pending.approve, legate.pending.list()[0].id)
        await person.sees("Done: refunded")
        await asyncio.to_thread(legate.sessions.delete, result.session_id)
        await person.sees("has been erased")
        await person.sees("Done: refunded", there=False)


async def test_a_refused_message_is_not_lost(legate):
    legate.agents.stop("clerk")
    async with opened(legate, "clerk") as person:
        await person.enters("A long message")
        await person.sees("is stopped")
        assert person.pilot.app.focused.text == "A long message"


async def test_a_persona_presets_model_and_state_and_leaves_its_agent_alone(legate, provider):
    async with opened(legate) as person:
        await person.press("p")
        await person.enters("german", None, "openai/other", "ann", "[]")
        await person.sees("the state is an object")
        await person.enters('{"user:language": "de"}')
        await person.sees("Message german")
    async with opened(legate, "german") as person:
        await person.enters("Hallo")
        await person.sees("success")
        await person.press("f2", "enter", "c", "c")
        await person.sees("german · openai/other · session")
        await person.press("f4")
        await person.sees("persona of clerk")
        await person.press("delete", "tab", "enter")
        await person.sees("persona of clerk", there=False)
    assert provider.requests[-1]["model"] == "other"
    assert legate.sessions.state("last") == {"user:language": "de"}
    assert legate.agents.status("clerk").version == 1
    assert_sound(legate)


def test_a_file_of_personas_is_read_as_editors_save_it(legate, home):
    personas, file = Personas(legate), home / "personas.json"
    file.write_text('[\r\n{"name": "é", "agent": "clerk"}]', "utf-8-sig")
    assert personas.all() == [Persona(name="é", agent="clerk")]
    for content in (b"[{", b'[{"name": "a"}]', "[]".encode("utf-16")):
        file.write_bytes(content)
        with pytest.raises(LegateError, match=r"personas\.json"):
            personas.add(Persona(name="new", agent="clerk"))
        assert file.read_bytes() == content


async def test_a_session_is_found_stepped_through_and_continued(legate, monkeypatch):
    monkeypatch.setattr(browser, "MAX_EVENTS", 10)
    async with legate.agents.get("clerk") as agent:
        for text, id in [("Find A-1", "s"), ("Second", "s"), ("Third", "s"), ("Hi", "other")]:
            await agent.ask_async(text, session_id=id)
    async with opened(legate, "clerk") as person:
        await person.press("f2", "slash")
        await person.enters("third")
        await person.sees("other", there=False)
        await person.press("enter")
        await person.sees("3. Third")
        await person.press("home")
        await person.sees("1. Find A-1")
        await person.press("left", "left")
        await person.sees(f"as of event {legate.sessions.get('s').events - 2}")
        await person.press("c")
        await person.sees("session s · success")
        await person.enters("Fourth")
        await person.sees("Fourth")
        while legate.sessions.get("s").runs < 4:
            await asyncio.sleep(0.02)


async def test_the_inbox_answers_a_question(legate):
    async with legate.agents.get("clerk") as agent, opened(legate, "clerk") as person:
        await person.press("f3")
        await person.sees("Nothing waits")
        await agent.ask_async("Ask Which one?", session_id="s")
        await person.sees("Inbox (1)")
        await person.press("enter")
        await person.sees('question = "Which one?"')
        await person.enters("The red one")
        await person.sees("s: **Done:** The red one")


async def test_an_export_is_imported_and_replaces_no_file(legate):
    async with legate.agents.get("clerk") as agent:
        await agent.ask_async("Hello", session_id="a/b")
    async with opened(legate, "clerk") as person:
        await person.press("f2", "e")
        await person.enters("legate.toml")
        await person.sees("legate.toml exists")
        await person.enters("out.json")
        await person.sees("Exported to out.json")
        await person.press("i")
        await person.enters("out.json", None, None)
        await person.sees("already a session")
        await person.press("shift+tab")
        await person.enters("copy", None)
        await person.sees("Session copy is imported")
    assert legate.audit.verify(Path("out.json")).ok
    assert legate.sessions.get("copy").source == "a/b"


async def test_markup_and_controls_stay_text(legate):
    text = "[bold]a[/] [@click=app.quit]b <i>c</i> \x1b]0;d\a &#x202e;"
    shown = "[bold]a[/] [@click=app.quit]b <i>c</i> \\u001b]0;d\\u0007 &#x202e;"
    legate.agents.save("clerk", description=text)
    async with legate.agents.get("clerk") as agent:
        await agent.ask_async(f"Refund {text}", session_id="[/]")
    async with opened(legate) as person:
        await person.sees(shown)
        await person.press("enter")
        await person.enters(text)
        await person.sees("success")
        assert person.screen().count(shown) == 2
        for keys in (["f2"], ["down", "enter"], ["escape", "f3"], ["enter"]):
            await person.press(*keys)
            await person.sees("[@click=app.quit]b")
            assert "\x1b]" not in person.screen()


def test_without_a_terminal_it_names_the_alternative(refused):
    assert "agent chat" in refused("tui", status=2)
