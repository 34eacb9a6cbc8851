"""The TUI's screen for stepping through a session."""

import asyncio
import re
from pathlib import Path

from textual import work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Container, VerticalScroll
from textual.dom import DOMNode
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Footer, OptionList, Static

from legate.application.app import Legate
from legate.application.results import ExactId
from legate.application.views.browser import Browser
from legate.application.views.steps import label_of
from legate.cli.files import check_writable, write_whole
from legate.cli.tui.dialogs import Entry, form, path_of
from legate.cli.tui.notices import notify, notifying_errors
from legate.cli.tui.renderables import detail, line, step_line
from legate.domain.errors import ConflictError
from legate.formatting import wording
from legate.projections.records import SessionRow


class SessionScreen(Screen[None]):
    BINDINGS = [
        ("escape", "app.pop_screen", "Back"),
        Binding("left", "scrub(-1)", "Back in time", priority=True),
        Binding("right", "scrub(1)", "Forward", priority=True),
        ("c", "chat", "Continue"),
        ("r", "replay", "Replay"),
        ("e", "export", "Export"),
    ]

    class Continue(Message):
        def __init__(self, session: SessionRow) -> None:
            super().__init__()
            self.session = session

    def __init__(self, legate: Legate, session_id: str, chosen: int | None = None) -> None:
        super().__init__()
        self._legate = legate
        self._browser = legate.sessions.browse(ExactId(session_id))
        self._chosen = chosen
        self._seqs: list[int] = []
        self._ends: tuple[int, int] = (0, 0)

    def compose(self) -> ComposeResult:
        yield Static(id="heading")
        with Container(id="panes"):
            yield OptionList(id="steps")
            with VerticalScroll():
                yield Static(id="detail")
        yield Footer()

    def on_mount(self) -> None:
        self._show(self._chosen)

    def _show(self, seq: int | None) -> None:
        """List the steps around an event and select its step. With None, list the latest steps."""
        browser, session = self._browser, self._browser.session
        moment = f"as of event {browser.at:,} of {session.events:,}" if browser.is_past else None
        facts = session.agent, moment or session.status, wording.count(session.runs, "turn")
        heading = line(wording.short_id(session.id), "bold").append("  ")
        self.query_one("#heading", Static).update(heading.append(line(wording.dotted(*facts))))
        with notifying_errors(self):
            stretch = browser.around(seq or browser.at)
            rows, chosen = [], None
            if stretch.first > 1:
                rows.append((stretch.first - 1, line("… earlier", "dim")))
            for turn in stretch.turns:
                for step in filter(None, (turn.run, *turn.steps)):
                    if step.has(seq or 0):
                        chosen = len(rows)
                    if step is turn.run and turn.started:
                        rows.append(
                            (step.seq, line(f"{turn.number}. {turn.started.input}", "bold"))
                        )
                    elif label_of(step).kind != "minor" or step.has(seq or 0):
                        rows.append((step.seq, step_line(step, step.depth + 1)))
            if stretch.last < browser.at:
                rows.append((stretch.last + 1, line("… later", "dim")))
            self._seqs, self._ends = [row[0] for row in rows], (stretch.first, stretch.last)
            steps = self.query_one(OptionList).clear_options().add_options(row[1] for row in rows)
            steps.highlighted = int(stretch.first > 1) if chosen is None else chosen

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        if (index := event.option_list.highlighted) is None:
            return
        if self._ends[0] <= self._seqs[index] <= self._ends[1]:
            self._show_detail(self._browser, self._seqs[index])
        else:
            self._show(self._seqs[index])

    @work(exclusive=True)
    async def _show_detail(self, browser: Browser, seq: int) -> None:
        await asyncio.sleep(0.03)  # A key that is held down should not read a long log each time.
        with notifying_errors(self):
            step_detail = await asyncio.to_thread(browser.step_detail, seq)
            self.query_one("#detail", Static).update(detail(step_detail))
            self.query_one(VerticalScroll).scroll_home(animate=False)

    def action_scrub(self, by: int) -> None:
        with notifying_errors(self):
            session = self._legate.sessions.get(ExactId(self._browser.session.id))
            at = min(max(self._browser.at + by, 1), session.events)
            self._browser = self._legate.sessions.browse(ExactId(session.id), at)
            self._show(at)

    def action_chat(self) -> None:
        self.app.post_message(self.Continue(self._browser.session))

    async def action_replay(self) -> None:
        with notifying_errors(self):
            session_id = ExactId(self._browser.session.id)
            replay = await self._legate.sessions.replay_async(session_id)
            for each in replay.divergences:
                notify(self, f"Diverged at event {each.seq}: {each.cause}", failed=True)
            if replay.ok:
                notify(self, "Identical: each request, call and answer is as recorded.")

    def action_export(self) -> None:
        export_form(self, self._legate, self._browser.session.id)


def export_form(node: DOMNode, legate: Legate, session_id: str) -> None:
    def export(values: dict[str, str]) -> Path:
        file = path_of(values["file"])
        check_writable(file)
        if file.exists():
            raise ConflictError(f"{file} exists; give another name")
        is_page = file.suffix.lower() == ".html"
        write_whole(
            file, legate.sessions.export(ExactId(session_id), "html" if is_page else "json")
        )
        return file

    stem = re.sub(r"[^\w-]+", "_", wording.short_id(session_id))
    entries = {"file": Entry("File: .json is signed, and .html is to read", f"session-{stem}.json")}
    node.app.push_screen(
        form("Export", entries, "Export", export),
        lambda file: notify(node, f"Exported to {file}.") if file else None,
    )
