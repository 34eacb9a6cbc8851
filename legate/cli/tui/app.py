"""The TUI's application, with its three tabs: chat, sessions and inbox."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.widgets import Footer, TabbedContent, TabPane

from legate.application.app import Legate
from legate.cli.tui.agent_picker import AgentPicker
from legate.cli.tui.chat import Chat
from legate.cli.tui.lists import Inbox, SessionList
from legate.cli.tui.notices import notify, notifying_errors
from legate.cli.tui.personas import Persona, Personas
from legate.cli.tui.session_screen import SessionScreen
from legate.domain.errors import StoreError

_POLL_S = 2


class TerminalApp(App[None]):
    TITLE = "Legate"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (100, "-wide")]
    BINDINGS = [
        ("f1", "tab('chat')", "Chat"),
        ("f2", "tab('sessions')", "Sessions"),
        ("f3", "tab('inbox')", "Inbox"),
        ("f4", "choose", "Agent"),
        Binding("ctrl+q", "quit", "Quit", priority=True),
    ]

    def __init__(self, legate: Legate, name: str | None = None) -> None:
        """Check the name, store and project now, while an error can still be printed."""
        super().__init__()
        legate.agents.list()
        self._legate = legate
        self._first = Personas(legate).named(name) if name else None
        self.chat, self._sessions, self._inbox = Chat(legate), SessionList(legate), Inbox(legate)
        self._tabs = TabbedContent()

    def run(self, **options: Any) -> None:
        with self._showing_logs():
            super().run(**options)

    def compose(self) -> ComposeResult:
        with self._tabs:
            yield TabPane("Chat", self.chat, id="chat")
            yield TabPane("Sessions", self._sessions, id="sessions")
            yield TabPane("Inbox", self._inbox, id="inbox")
        yield Footer(compact=True)

    async def on_mount(self) -> None:
        await self._poll()
        self.set_interval(_POLL_S, self._poll)
        if self._first:
            await self._open_chat(self._first)
        else:
            self.action_choose()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in ("tab", "choose") or len(self.screen_stack) == 1

    def action_tab(self, name: str) -> None:
        self.set_focus(None)  # A focused widget would bring its own tab back.
        self._tabs.active = name
        self._show_tab()

    def action_choose(self) -> None:
        self.push_screen(AgentPicker(self._legate), self._open_chat)

    def on_tabbed_content_tab_activated(self) -> None:
        self._show_tab()

    async def on_session_screen_continue(self, message: SessionScreen.Continue) -> None:
        if isinstance(self.screen, SessionScreen):  # Unless an earlier key has left it.
            await self.pop_screen()
            with notifying_errors(self):
                persona = Personas(self._legate).of_session(message.session)
                await self._open_chat(persona, message.session.id)

    async def _open_chat(self, persona: Persona | None, session_id: str | None = None) -> None:
        if persona:
            self.action_tab("chat")
            with notifying_errors(self):
                await self.chat.open(persona, session_id)

    def _show_tab(self) -> None:
        with notifying_errors(self):
            match self._tabs.active:
                case "sessions":
                    self._sessions.show()
                case "inbox":
                    self._inbox.show()
                case "chat":
                    self.chat.query_one("#message").focus()

    async def _poll(self) -> None:
        if not self.is_running:  # The timer outlasts the widgets.
            return
        with suppress(StoreError):  # Opening the tab says why.
            count, tab = self._inbox.poll(), self._tabs.get_tab("inbox")
            label = f"Inbox ({count})" if count else "Inbox"
            if tab.label_text != label:  # Setting it starts an animation.
                tab.label = label
            await self.chat.poll()

    @contextmanager
    def _showing_logs(self) -> Iterator[None]:
        """Show log lines as notifications, since standard error would corrupt the screen."""
        handler, logger = logging.Handler(logging.WARNING), logging.getLogger("legate")
        handler.emit = lambda record: notify(self, record.getMessage(), failed=True)  # type: ignore[method-assign]
        before = logger.handlers, logging.lastResort
        logger.handlers, logging.lastResort = [handler], handler
        try:
            yield
        finally:
            logger.handlers, logging.lastResort = before
