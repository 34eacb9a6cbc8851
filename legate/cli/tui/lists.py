"""The TUI's sessions tab and inbox tab."""

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.widgets import DataTable, Input, OptionList, Static

from legate.application.app import Legate
from legate.application.results import Result
from legate.cli.render.layout import STATUS_STYLES, clip, moment
from legate.cli.tui.dialogs import Entry, decision_dialog, form, path_of
from legate.cli.tui.notices import notify, notifying_errors
from legate.cli.tui.renderables import line
from legate.cli.tui.session_screen import SessionScreen, export_form
from legate.formatting import wording
from legate.projections.records import Pending, SessionRow

_ROWS = 100
_COLOURS = {"good": "green", "bad": "red", "warn": "yellow"}


class SessionList(Vertical):
    BINDINGS = [
        ("slash", "search", "Search"),
        ("e", "export", "Export"),
        ("i", "import", "Import"),
        Binding("escape", "clear", show=False),
    ]

    def __init__(self, legate: Legate) -> None:
        super().__init__()
        self._legate = legate
        self._rows: list[SessionRow] = []
        self._cursor: str | None = None
        self._table = DataTable[Text](cursor_type="row")

    def compose(self) -> ComposeResult:
        yield Input(placeholder="Search the messages", id="search")
        yield Static(classes="empty")
        yield self._table

    def on_mount(self) -> None:
        self._table.add_columns("Session", "Agent", "Status", "Last active", "First message")

    def show(self) -> None:
        self._table.clear().focus()
        self._rows, self._cursor = [], None
        self._add_page()
        searching = self.query_one(Input).value.strip()
        advice = "No session matches." if searching else "No sessions yet. Chat, or import with i."
        (empty := self.query_one(".empty", Static)).update(advice)
        empty.display = not self._rows

    def _add_page(self) -> None:
        with notifying_errors(self):
            q = self.query_one(Input).value.strip() or None
            page = self._legate.sessions.list(q=q, limit=_ROWS, cursor=self._cursor)
            self._rows, self._cursor = self._rows + page, page.next_cursor
            for row in page:
                self._table.add_row(
                    line(clip(wording.short_id(row.id), 22)),
                    line(clip(row.agent, 16)),
                    line(row.status, _COLOURS.get(STATUS_STYLES.get(row.status, ""), "")),
                    line(moment(row.updated_at)[5:-3], "dim"),
                    line(clip(getattr(row, "snippet", row.title), 100)),
                )

    def on_input_submitted(self) -> None:
        self.show()

    def on_data_table_row_highlighted(self, event: DataTable.RowHighlighted) -> None:
        if self._cursor and event.cursor_row > len(self._rows) - _ROWS // 2:
            self._add_page()

    def on_data_table_row_selected(self, event: DataTable.RowSelected) -> None:
        row = self._rows[event.cursor_row]
        with notifying_errors(self):
            self.app.push_screen(SessionScreen(self._legate, row.id, getattr(row, "seq", None)))

    def action_search(self) -> None:
        self.query_one(Input).focus()

    def action_clear(self) -> None:
        self.query_one(Input).clear()
        self.show()

    def action_export(self) -> None:
        if self._rows:
            export_form(self, self._legate, self._rows[self._table.cursor_row].id)

    def action_import(self) -> None:
        def load(values: dict[str, str]) -> SessionRow:
            options = {key: values[key] or None for key in ("new_id", "public_key")}
            return self._legate.sessions.import_file(path_of(values["file"]), **options)

        def loaded(row: SessionRow | None) -> None:
            if row:
                notify(self, f"Session {row.id} is imported.")
                self.show()

        entries = {
            "file": Entry("A session's JSON export"),
            "new_id": Entry("New id", example="the one in the file"),
            "public_key": Entry("The signer's public key", example="not checked"),
        }
        self.app.push_screen(form("Import", entries, "Verify and import", load), loaded)


class Inbox(Vertical):
    def __init__(self, legate: Legate) -> None:
        super().__init__()
        self._legate = legate
        self._requests: list[Pending] = []

    def compose(self) -> ComposeResult:
        yield Static("Nothing waits for you. Approvals and questions come here.", classes="empty")
        yield OptionList()

    def show(self) -> None:
        self.poll()
        self.query_one(OptionList).focus()

    def poll(self) -> int:
        """List the oldest pending requests, and return how many there are in all."""
        options, requests = self.query_one(OptionList), self._legate.pending.list(limit=_ROWS)
        if requests != self._requests:
            chosen = self._requests[options.highlighted or 0 :][:1]
            self._requests = requests
            options.clear_options().add_options(map(_request_line, requests))
            options.highlighted = next((n for n, r in enumerate(requests) if r in chosen), 0)
        self.query_one(".empty").display = not requests
        return self._legate.pending.count()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        request = self._requests[event.option_index]
        self.app.push_screen(decision_dialog(self._legate, request), self._decided)

    def _decided(self, result: Result | None) -> None:
        if result:
            self.poll()
            self.run_worker(self._continue(result))

    async def _continue(self, waiting: Result) -> None:
        with notifying_errors(self):
            result = await self._legate.pending.resume_async(waiting)
            said = result.error_message or wording.text_of(result.answer or result.status)
            notify(self, f"{wording.short_id(result.session_id)}: {clip(said, 300)}")


def _request_line(request: Pending) -> Text:
    drawn = line(f"{wording.PENDING_KINDS[request.kind]:<17}", "")
    drawn.stylize("yellow")
    drawn.append(line(f"{clip(wording.short_id(request.session_id), 22):<24}", "dim"))
    if request.approvers > 1:
        drawn.append(f"{len(request.approved_by)} of {request.approvers} approvals  ", "yellow")
    return drawn.append(line(wording.call_text(request.tool, request.arguments)))
