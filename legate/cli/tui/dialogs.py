"""The TUI's dialogs: forms, and decisions on pending requests."""

import asyncio
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.containers import Horizontal, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Button, Input, Label, Static

from legate.application.app import Legate
from legate.application.results import Result
from legate.application.views.decisions import CHOICES, TOLD, editable, record_choice
from legate.cli.tui.renderables import plain, request_text
from legate.domain.errors import ConfigurationError, LegateError
from legate.projections.records import Pending

T = TypeVar("T")


class Entry(NamedTuple):
    label: str
    value: str = ""
    example: str = ""


class Dialog(ModalScreen[T | None], Generic[T]):
    """A form with buttons. `act` gets the button's key and the values, and may raise to stay.

    It may open while someone types, so Enter in an entry approves nothing.
    """

    BINDINGS = [("escape", "dismiss(None)", "Close")]
    AUTO_FOCUS = ""

    def __init__(
        self,
        text: Text,
        entries: Mapping[str, Entry],
        buttons: Mapping[str, str],
        act: Callable[[str, dict[str, str]], T],
        focus: str = "Input",
    ) -> None:
        super().__init__()
        self._first = focus
        self._text, self._entries, self._buttons, self._act = text, entries, buttons, act

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog"):
            yield Static(self._text)
            for key, entry in self._entries.items():
                yield Label(entry.label)
                yield Input(entry.value, entry.example, id=key, compact=True)
            with Horizontal(classes="buttons"):
                for number, (key, text) in enumerate(self._buttons.items()):
                    yield Button(text, "default" if number else "primary", id=key, compact=True)
                yield Button("Close", id="close", compact=True)
            yield Static(id="error")

    def on_mount(self) -> None:
        for entry in self.query(self._first)[:1]:
            entry.focus()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.input.id != list(self._entries)[-1]:
            self.focus_next()
        else:
            for button in self.query("#ok, #answer").results(Button):
                button.press()

    @on(Button.Pressed)
    async def _pressed(self, event: Button.Pressed) -> None:
        event.stop()
        if not self.is_active:  # A second press, behind the one that closed it.
            return
        values = {key: self.query_one(f"#{key}", Input).value.strip() for key in self._entries}
        try:
            key = event.button.id or ""
            self.dismiss(
                None if key == "close" else await asyncio.to_thread(self._act, key, values)
            )
        except LegateError as error:
            self.query_one("#error", Static).update(plain(str(error), "red"))
            self.query_one(VerticalScroll).scroll_end(animate=False)


def form(
    title: str, entries: Mapping[str, Entry], verb: str, act: Callable[[dict[str, str]], T]
) -> Dialog[T]:
    return Dialog(plain(title, "bold"), entries, {"ok": verb}, lambda _, values: act(values))


def path_of(typed: str) -> Path:
    if not typed:
        raise ConfigurationError("give a file's name")
    return Path(os.path.expanduser(typed))  # noqa: PTH111  Path's own raises for an unknown user.


def decision_dialog(legate: Legate, request: Pending) -> Dialog[Result]:
    """A dialog that records a decision, and returns the run for the caller to resume."""
    entries = {"told": Entry(TOLD[request.kind])} if request.kind in TOLD else {}
    if arguments := editable(request):
        entries["arguments"] = Entry("Arguments, which you may change (Shift+Tab)", arguments)
    if request.kind != "question":
        entries["reason"] = Entry("Reason", example="optional; Tab goes on to the buttons")
    buttons = {"resume": "Go on without it"} if request.has_expired else CHOICES[request.kind]

    def act(choice: str, values: dict[str, str]) -> Result:
        if choice == "resume":
            return legate.sessions.resume(request.session_id)
        said = values.get("told", ""), values.get("reason", ""), values.get("arguments")
        return record_choice(legate.pending, request.id, choice, *said, request.revision)

    # The dialog may open while someone types, which must not change the arguments.
    return Dialog(request_text(request), entries, buttons, act, focus="#told, #reason")
