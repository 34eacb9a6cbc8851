"""`legate agent execute`, and what it shares with `chat`: one turn and how it is reported."""

import re
import shlex
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from legate.cli import layout
from legate.cli.common import (
    GENERATED_ID,
    SHORT_ID_CHARS,
    AgentName,
    AsJson,
    Quiet,
    fail,
    open_app,
    pairs,
    parse_json,
    short_id,
)
from legate.cli.terminal import Style, complain, err, out
from legate.domain.errors import NotFoundError

if TYPE_CHECKING:
    from legate.application.app import Legate
    from legate.projections.records import Event

SessionOption = Annotated[
    str | None,
    typer.Option(metavar="ID", help="Continue this session, or `last`. An unknown id starts it."),
]
UserOption = Annotated[str | None, typer.Option(metavar="ID", help="Whose session it is.")]


def execute(
    name: AgentName,
    task: Annotated[
        str, typer.Argument(metavar="TASK", help="The message, or - to read standard input.")
    ],
    session_id: SessionOption = None,
    user_id: UserOption = None,
    state: Annotated[
        list[str] | None, typer.Option(metavar="KEY=JSON", help="Set a key of the session's state.")
    ] = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Give an agent one task, and print its answer."""
    given = pairs(state or (), "KEY=JSON")
    values = {key: parse_json(text, f"--state {key}") for key, text in given.items()}
    text = _read_input() if task == "-" else task
    report = Report(name, verbose=not (quiet or as_json))
    with open_app() as app:
        agent = app.agents.get(name)
        try:
            session_id = resolve_session(app, session_id)
            agent.ask(
                text, session_id=session_id, user_id=user_id, state=values, on_event=report.add
            )
            if as_json:
                out.json(report.as_json())
            elif report.success:
                out.text(layout.text_of(report.finished.data["answer"]))
            report.print_faults()
            if report.verbose:
                report.print_summary()
        finally:
            agent.stop()
    raise typer.Exit(0 if report.success else 1)


def resolve_session(app: "Legate", given: str | None) -> str | None:
    """An unknown id starts a session, so a prefix counts only where it cannot be a new name."""
    if given == "last":
        return app.sessions.get(given).id
    if given and len(given) >= SHORT_ID_CHARS and re.fullmatch(r"[0-9a-f-]+", given):
        from legate.application.finding import AmbiguousId

        try:
            if GENERATED_ID.fullmatch(found := app.sessions.get(given).id):
                return found
        except AmbiguousId:
            raise
        except NotFoundError:
            pass
    return given


class Report:
    """Follows a run's events. If `verbose`, it notes calls and retries on standard error."""

    finished: "Event"

    def __init__(self, agent: str, verbose: bool) -> None:
        from legate.domain.messages import NO_USAGE

        self.verbose = verbose
        self._agent = agent
        self._usage = NO_USAGE

    def add(self, event: "Event") -> None:
        from legate.domain.messages import Usage

        if event.type == "run.finished":
            self.finished = event
        elif event.type in ("model.responded", "model.failed"):
            self._usage += Usage(**event.data.get("reply", event.data)["usage"])
        if self.verbose and (note := _note(event)):
            err.line("  ", (layout.clip(note[0], layout.width() - 2), note[1]))

    @property
    def success(self) -> bool:
        return bool(self.finished.data["status"] == "success")

    def as_json(self) -> dict[str, Any]:
        event, data = self.finished, self.finished.data
        outcome = {"result": data["answer"]} if self.success else {"error_message": data["error"]}
        return {
            "session_id": event.session_id,
            "agent": self._agent,
            "result": {
                "role": "agent",
                "content": {"status": data["status"], **outcome},
                "timestamp": event.time,
            },
            "pending": [],
            "run_id": event.run_id,
            "usage": self._usage,
            "best_effort": data["best_effort"],
        }

    def print_faults(self) -> None:
        data = self.finished.data
        if not self.success:
            complain(data["error"])
        if reason := data["best_effort"]:
            err.line((f"This is a best-effort answer: {layout.BEST_EFFORT[reason]}.", "warn"))

    def print_summary(self) -> None:
        used = layout.tokens(self._usage.input_tokens, self._usage.output_tokens)
        show = f"legate session show {shlex.quote(short_id(self.finished.session_id))}"
        err.line((layout.dotted(used, show), "dim"))


def _note(event: "Event") -> tuple[str, Style] | None:
    data = event.data
    match event.type:
        case "tool.requested":
            return f"→ {layout.call_text(data['tool'], data['arguments'])}", "tool"
        case "tool.finished" if data["status"] == "success":
            return f"← {layout.text_of(data['result'])}", "dim"
        case "tool.finished":
            return f"✗ {data['tool']}: {data['error']}", "bad"
        case "model.failed" if data["retry_in"] is not None:
            return f"retrying in {data['retry_in']:g} s: {data['error']}", "warn"
    return None


def _read_input() -> str:
    from legate.domain.values import MAX_BYTES

    content = sys.stdin.buffer.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        fail("the input is larger than 16 MB")
    try:
        return content.decode("utf-8-sig").removesuffix("\n")
    except UnicodeDecodeError:
        fail("standard input is not UTF-8 text")
