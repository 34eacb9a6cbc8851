"""Talking with an agent."""

import asyncio
import uuid
from collections.abc import Coroutine
from contextlib import aclosing, suppress
from typing import Any

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.message import Message
from textual.widgets import Static, TextArea

from legate.application.agent import Agent
from legate.application.agents import on_model
from legate.application.app import Legate, core_of, runner_of
from legate.application.browsing import Browser
from legate.application.finding import ExactId
from legate.application.results import Result
from legate.cli.tui.base import tell, telling_faults
from legate.cli.tui.dialogs import decision
from legate.cli.tui.drawing import exchange, plain, question
from legate.cli.tui.personas import Persona
from legate.domain.errors import NotFoundError
from legate.domain.wording import dotted, short_id
from legate.projections.records import Event


class Composer(TextArea):
    """Enter sends. Pasted lines are kept, and Ctrl-J begins another."""

    BINDINGS = [
        Binding("enter", "send", show=False, priority=True),
        Binding("ctrl+j,shift+enter", "new_line", show=False),
    ]

    class Sent(Message):
        pass

    def action_send(self) -> None:
        self.post_message(self.Sent())

    def action_new_line(self) -> None:
        self.insert("\n")


class Chat(Vertical):
    BINDINGS = [
        ("escape", "cancel", "Cancel"),
        ("ctrl+n", "new", "New"),
        Binding("pageup", "scroll(-1)", "Scroll", priority=True),
        Binding("pagedown", "scroll(1)", show=False, priority=True),
    ]

    def __init__(self, legate: Legate) -> None:
        super().__init__()
        self.persona: Persona | None = None
        self.session_id = ""
        self._legate = legate
        self._agent: Agent | None = None
        self._is_new = True
        self._running_turn: asyncio.Task[None] | None = None
        self._turns: dict[int, Static] = {}
        self._events = 0
        self._written = ""

    def compose(self) -> ComposeResult:
        with VerticalScroll(id="turns"):
            yield Static(id="written")
        yield Static(id="standing")
        yield Composer(
            placeholder="Choose an agent with F4", id="message", highlight_cursor_line=False
        )

    def on_mount(self) -> None:
        self.query_one("#turns").anchor()

    async def on_unmount(self) -> None:
        await self._leave()

    @property
    def is_busy(self) -> bool:
        return bool(self._running_turn and not self._running_turn.done())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.is_busy if action == "cancel" else True

    async def open(self, persona: Persona, session_id: str | None = None) -> None:
        if self.is_busy:
            return tell(self, "A run is going on. Wait for it, or cancel it with Escape.")
        if persona != self.persona:
            await self._leave()
        self.persona, self._is_new = persona, session_id is None
        self.session_id = session_id or str(uuid.uuid4())
        await self.query_one("#turns").remove_children(list(self._turns.values()))
        self._turns.clear()
        self._events = 0
        self.query_one(Composer).placeholder = Content(plain(f"Message {persona.name}").plain)
        self.query_one(Composer).focus()
        self.show()
        return None

    def show(self) -> None:
        """The latest turns, and how the session stands."""
        if not self.persona:
            return
        status, shown = "a new session", {}
        with suppress(NotFoundError):
            browser = Browser(core_of(self._legate), self._legate.sessions.get(self._exact_id))
            shown = {turn.first_seq: turn for turn in browser.ending_at(browser.at).turns}
            status = f"session {short_id(self.session_id)} · {browser.session.status}"
            status += ": Enter goes on" * (browser.session.status in ("suspended", "interrupted"))
            self._is_new, self._events = False, browser.at
        latest = max(self._turns, default=0)
        for first_seq, turn in shown.items():
            if first_seq > latest:
                self._turns[first_seq] = Static(exchange(turn), classes="turn")
                self.query_one("#turns").mount(self._turns[first_seq], before="#written")
            elif first_seq == latest:
                self._turns[first_seq].update(exchange(turn))
        if not self.is_busy:
            self._write("")
        standing = dotted(self.persona.name, self.persona.model, status)
        self.query_one("#standing", Static).update(plain(standing, "dim"))

    async def look(self) -> None:
        """Take in what other processes have done to the session."""
        if self._is_new or self.is_busy:
            return
        try:
            if self._legate.sessions.get(self._exact_id).events != self._events:
                self.show()
        except NotFoundError:
            tell(self, "The session has been erased. This is a new one.")
            await self.action_new()

    async def on_composer_sent(self) -> None:
        with telling_faults(self):
            await self.look()
        text = self.query_one(Composer).text
        self.query_one("#turns").anchor()
        if self.is_busy or not self.persona:
            tell(self, "A run is going on." if self.persona else "Choose an agent first, with F4.")
        else:
            self._begin(self._ask(self.persona, text) if text.strip() else self._go_on())

    def action_scroll(self, pages: int) -> None:
        turns = self.query_one("#turns")
        turns.scroll_page_down(animate=False) if pages > 0 else turns.scroll_page_up(animate=False)

    async def action_new(self) -> None:
        if self.persona:
            await self.open(self.persona)

    def action_cancel(self) -> None:
        if self._running_turn:
            self._running_turn.cancel()

    def decided(self, result: Result | None) -> None:
        if result:
            self._begin(self._resume(result.run_id))

    @property
    def _exact_id(self) -> ExactId:
        return ExactId(self.session_id)

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        async def run() -> None:
            with telling_faults(self):
                await work

        self._running_turn = asyncio.create_task(run())
        self._running_turn.add_done_callback(lambda task: self.call_later(self._ended, task))
        self.refresh_bindings()

    def _ended(self, task: asyncio.Task[None]) -> None:
        self.refresh_bindings()
        with telling_faults(self):
            self.show()
        if not task.cancelled():
            task.result()

    async def _ask(self, persona: Persona, text: str) -> None:
        entry, began = self.query_one(Composer), False
        entry.clear()
        self.query_one("#written", Static).update(question(text))
        try:
            self._agent = self._agent or on_model(self._legate.agents, persona.agent, persona.model)
            preset = persona.model_dump(include={"user_id", "state"}) if self._is_new else {}
            items = self._agent.stream_async(text, session_id=self.session_id, **preset)
            async with aclosing(items):
                async for item in items:
                    began = True
                    self._hear(item)
        finally:
            if not began and not entry.text:
                entry.insert(text)
        self._ask_what_waits()

    async def _go_on(self) -> None:
        if not (self._is_new or self._ask_what_waits()):
            await self._resume(None)

    async def _resume(self, decided_in: str | None) -> None:
        await runner_of(self._legate).resume(self.session_id, self._hear, decided_in=decided_in)
        self._ask_what_waits()

    def _ask_what_waits(self) -> bool:
        if waiting := self._legate.pending.list(session_id=self._exact_id, limit=1):
            self.app.push_screen(decision(self._legate, waiting[0]), self.decided)
        return bool(waiting)

    def _hear(self, item: Event | str) -> None:
        if not self.is_attached:
            return
        if isinstance(item, str):
            self._write(self._written + item)
        else:
            self._write("")
            self.show()

    def _write(self, text: str) -> None:
        self._written = text
        self.query_one("#written", Static).update(plain(text[-4000:]))

    async def _leave(self) -> None:
        """A run that is going on is cancelled, and its record says so."""
        if self._running_turn and self._running_turn.cancel():
            await asyncio.wait([self._running_turn])
        if self._agent:
            await self._agent.stop_async()
        self._agent = None
