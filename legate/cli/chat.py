"""`legate agent chat`."""

import io
import shlex
import sys
import uuid
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

import typer

from legate.cli import layout
from legate.cli.common import AgentName, AsJson, open_app, short_id
from legate.cli.execute import Report, SessionOption, UserOption, resolve_session
from legate.cli.terminal import Screen, err, out
from legate.domain.errors import NotFoundError

if TYPE_CHECKING:
    from legate.application.app import Legate
    from legate.projections.records import Event, MessageRow

_RECALLED_MESSAGES = 20
_RECALLED_CHARS = 1000
_PROMPT = "you> "


def chat(
    name: AgentName,
    session_id: SessionOption = None,
    user_id: UserOption = None,
    as_json: AsJson = False,
) -> None:
    """Talk with an agent, a line a message.

    End with exit, quit or Ctrl-D. Ctrl-C cancels the current turn.
    """
    reports: list[Report] = []
    with open_app() as app, app.agents.get(name) as agent:
        session_id = resolve_session(app, session_id) or str(uuid.uuid4())
        err.line((f"Chatting with {name}. End with exit, quit or Ctrl-D.", "dim"))
        _recall(_said_before(app, session_id), name)
        try:
            for text in _messages():
                report = Report(name, verbose=True)
                items: Any = agent.stream(text, session_id=session_id, user_id=user_id)
                try:
                    with closing(items):
                        _print_turn(items, report, err if as_json else out)
                except KeyboardInterrupt:
                    if not sys.stdin.isatty():
                        raise
                    err.line((" Cancelled.", "warn"))
                else:
                    reports.append(report)
        finally:
            if as_json:
                out.json([report.as_json() for report in reports])
        if reports:
            again = ["legate", "agent", "chat", name, "--session-id", short_id(session_id)]
            err.line((f"To go on: {shlex.join(again)}", "dim"))
    raise typer.Exit(0 if all(report.success for report in reports) else 1)


def _messages() -> Iterator[str]:
    if interactive := sys.stdin.isatty():
        import readline  # noqa: F401  Importing it gives `input` editing and history.
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    while True:
        try:
            text = input(_PROMPT if interactive else "").strip()
        except EOFError:
            if interactive:
                err.line()
            return
        if text.lower() in ("exit", "quit"):
            return
        if text:
            yield text


def _print_turn(items: Iterator["Event | str"], report: Report, screen: Screen) -> None:
    mid_line = False
    for item in items:
        if isinstance(item, str):
            screen.write(item)
            mid_line = not item.endswith("\n") if item else mid_line
            continue
        if mid_line:
            screen.line()
            mid_line = False
        report.add(item)
    report.print_faults()


def _said_before(app: "Legate", session_id: str) -> list["MessageRow"]:
    with suppress(NotFoundError):
        if app.sessions.get(session_id).id == session_id:  # Else it is only a prefix of another.
            return [m for m in app.sessions.messages(session_id) if m.role != "tool" and m.text]
    return []


def _recall(messages: list["MessageRow"], agent: str) -> None:
    if (earlier := len(messages) - _RECALLED_MESSAGES) > 0:
        err.line((f"… {layout.count(earlier, 'earlier message')}", "dim"))
    for message in messages[-_RECALLED_MESSAGES:]:
        speaker = _PROMPT if message.role == "user" else f"{agent}> "
        cut = "…" if len(message.text) > _RECALLED_CHARS else ""
        err.text(speaker + message.text[:_RECALLED_CHARS] + cut, "dim")
