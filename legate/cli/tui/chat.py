"""The TUI's chat tab."""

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

from legate.application.agents.agent import Agent
from legate.application.app import Legate
from legate.application.results import ExactId, Result
from legate.cli.tui.dialogs import decision_dialog
from legate.cli.tui.notices import notify, notifying_errors
from legate.cli.tui.personas import Persona
from legate.cli.tui.renderables import plain, turn_text, user_text
from legate.domain.errors import NotFoundError
from legate.formatting.wording import dotted, short_id, utc
from legate.projections.records import Event


class Composer(TextArea):
    """The message box. Enter sends, Ctrl-J starts a new line, and pasted lines are kept."""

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
        self._live_text = ""

    def compose(self) -> ComposeResult:
        with VerticalScroll(id="turns"):
            yield Static(id="live")
        yield Static(id="status")
        yield Composer(
            placeholder="Choose an agent with F4", id="message", highlight_cursor_line=False
        )

    def on_mount(self) -> None:
        self.query_one("#turns").anchor()

    async def on_unmount(self) -> None:
        await self._stop_agent()

    @property
    def is_busy(self) -> bool:
        return bool(self._running_turn and not self._running_turn.done())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.is_busy if action == "cancel" else True

    async def open(self, persona: Persona, session_id: str | None = None) -> None:
        if self.is_busy:
            return notify(self, "A run is going on. Wait for it, or cancel it with Escape.")
        if persona != self.persona:
            await self._stop_agent()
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
        """Redraw the latest turns and the session's status."""
        if not self.persona:
            return
        status, shown = "a new session", {}
        with suppress(NotFoundError):
            browser = self._legate.sessions.browse(self._exact_id)
            shown = {turn.first_seq: turn for turn in browser.ending_at(browser.at).turns}
            status = f"session {short_id(self.session_id)} · {browser.session.status}"
            if wakes_at := browser.session.wakes_at:
                status += f", sleeps until {utc(wakes_at)}"
            elif browser.session.status in ("suspended", "interrupted"):
                status += ": Enter goes on"
            self._is_new, self._events = False, browser.at
        latest = max(self._turns, default=0)
        for first_seq, turn in shown.items():
            if first_seq > latest:
                self._turns[first_seq] = Static(turn_text(turn), classes="turn")
                self.query_one("#turns").mount(self._turns[first_seq], before="#live")
            elif first_seq == latest:
                self._turns[first_seq].update(turn_text(turn))
        if not self.is_busy:
            self._show_live_text("")
        heading = dotted(self.persona.name, self.persona.model, status)
        self.query_one("#status", Static).update(plain(heading, "dim"))

    async def poll(self) -> None:
        """Redraw if another process has changed the session."""
        if self._is_new or self.is_busy:
            return
        try:
            if self._legate.sessions.get(self._exact_id).events != self._events:
                self.show()
        except NotFoundError:
            notify(self, "The session has been erased. This is a new one.")
            await self.action_new()

    async def on_composer_sent(self) -> None:
        with notifying_errors(self):
            await self.poll()
        text = self.query_one(Composer).text
        self.query_one("#turns").anchor()
        if self.is_busy or not self.persona:
            notify(
                self, "A run is going on." if self.persona else "Choose an agent first, with F4."
            )
        else:
            self._begin(self._ask(self.persona, text) if text.strip() else self._continue())

    def action_scroll(self, pages: int) -> None:
        turns = self.query_one("#turns")
        scroll = turns.scroll_page_down if pages > 0 else turns.scroll_page_up
        scroll(animate=False)

    async def action_new(self) -> None:
        if self.persona:
            await self.open(self.persona)

    def action_cancel(self) -> None:
        if self._running_turn:
            self._running_turn.cancel()

    def decided(self, result: Result | None) -> None:
        if result:
            self._begin(self._resume(result))

    @property
    def _exact_id(self) -> ExactId:
        return ExactId(self.session_id)

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        async def run() -> None:
            with notifying_errors(self):
                await work

        self._running_turn = asyncio.create_task(run())
        self._running_turn.add_done_callback(lambda task: self.call_later(self._ended, task))
        self.refresh_bindings()

    def _ended(self, task: asyncio.Task[None]) -> None:
        self.refresh_bindings()
        with notifying_errors(self):
            self.show()
        if not task.cancelled():
            task.result()

    async def _ask(self, persona: Persona, text: str) -> None:
        entry, began = self.query_one(Composer), False
        entry.clear()
        self.query_one("#live", Static).update(user_text(text))
        try:
            self._agent = self._agent or await self._legate.agents.load_async(
                persona.agent, persona.model
            )
            own = {"user_id", "state"} if self._is_new else set()
            preset = persona.model_dump(include=own, exclude_none=True)
            items = self._agent.stream_async(text, session_id=self.session_id, **preset)
            async with aclosing(items):
                async for item in items:
                    began = True
                    self._show_item(item)
        finally:
            if not began and not entry.text:
                entry.insert(text)
        self._prompt_for_decision()

    async def _continue(self) -> None:
        if not (self._is_new or self._prompt_for_decision()):
            await self._legate.sessions.resume_async(self._exact_id, on_event=self._show_item)
            self._prompt_for_decision()

    async def _resume(self, decided: Result) -> None:
        await self._legate.pending.resume_async(decided, on_event=self._show_item)
        self._prompt_for_decision()

    def _prompt_for_decision(self) -> bool:
        if waiting := self._legate.pending.list(session_id=self._exact_id, limit=1):
            self.app.push_screen(decision_dialog(self._legate, waiting[0]), self.decided)
        return bool(waiting)

    def _show_item(self, item: Event | str) -> None:
        if not self.is_attached:
            return
        if isinstance(item, str):
            self._show_live_text(self._live_text + item)
        else:
            self._show_live_text("")
            self.show()

    def _show_live_text(self, text: str) -> None:
        self._live_text = text
        self.query_one("#live", Static).update(plain(text[-4000:]))

    async def _stop_agent(self) -> None:
        """Cancel any run in progress, wait until that is recorded, and stop the agent."""
        if self._running_turn and self._running_turn.cancel():
            await asyncio.wait([self._running_turn])
        if self._agent:
            await self._agent.stop_async()
        self._agent = None
