"""How a run is reported, whichever command set it going."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from legate.cli import layout
from legate.cli.common import open_app, session_command, session_named
from legate.cli.remote import program
from legate.cli.terminal import Screen, Style, complain, err, out
from legate.cli.waiting import print_request
from legate.domain import wording
from legate.domain.wording import short_id

if TYPE_CHECKING:
    from legate.application.app import Legate
    from legate.application.recording import OnEvent
    from legate.application.results import Result
    from legate.projections.records import Event

EXIT_STATUSES = {"success": 0, "error": 1, "cancelled": 1, "suspended": 3}


def run_and_report(
    run: Callable[[Legate, OnEvent | None], Result], *, quiet: bool, as_json: bool
) -> None:
    """Note a run's calls as they come, print its result, and exit with its status."""
    verbose = not (quiet or as_json)
    with open_app() as app:
        result = run(app, note if verbose else None)
        if as_json:
            out.json(json_of(app, result))
        else:
            print_answer(result, out)
        if not result.run_id:
            talk = f"{program()} agent chat {shlex.quote(result.agent)} --session-id"
            err.line(f"Session {result.session_id} has no message yet, so nothing ran.")
            err.line((f"To go on: {talk} {shlex.quote(short_id(result.session_id))}", "dim"))
        print_faults(result)
        print_waits(result)
        if verbose:
            print_summary(result)
    raise typer.Exit(EXIT_STATUSES[result.status])


@contextmanager
def noting_closed_run(app: Legate, session_id: str | None) -> Iterator[None]:
    """Around a new message, which ends an unfinished run unless it is refused: say what is lost."""
    session = session_named(app, session_id) if session_id else None
    if not session or session.status not in ("suspended", "interrupted"):
        yield
        return
    run_id = app.sessions.runs(session.id)[-1].run_id
    waiting = app.pending.list(session_id=session.id)
    try:
        yield
    finally:
        if any(run.run_id == run_id and run.finished_at for run in app.sessions.runs(session.id)):
            err.line((f"This message ended the session's {session.status} run.", "warn"))
            for request in waiting:
                if request.kind != "unknown_outcome":
                    text = wording.call_text(request.tool, request.arguments)
                    err.line(
                        (f"The {request.kind} {request.id} is closed undecided: {text}", "warn")
                    )
            print_cut_short(app, session.id, run_id)


def print_cut_short(app: Legate, session_id: str, run_id: str) -> None:
    for call in app.sessions.tool_calls(session_id):
        if (call.run_id, call.status) == (run_id, "unknown"):
            text = wording.call_text(call.tool, call.arguments)
            err.line((f"This call was cut short, and may have had its effect: {text}", "warn"))


def note(event: Event) -> None:
    """Note a call, an outcome or a retry on standard error."""
    if found := _note(event):
        err.line("  ", (layout.clip(found[0], layout.width() - 2), found[1]))


def json_of(app: Legate, result: Result) -> dict[str, Any]:
    events = app.sessions.events(result.session_id)
    last = next((e for e in reversed(events) if e.run_id == result.run_id), events[-1])
    said = {"result": result.answer} if result.success else {"error_message": result.error_message}
    return {
        "session_id": result.session_id,
        "agent": result.agent,
        "result": {
            "role": "agent",
            "content": {"status": result.status, **said},
            "timestamp": last.time,
        },
        "pending": result.pending,
        "run_id": result.run_id,
        "usage": result.usage,
        "best_effort": result.best_effort,
    }


def print_answer(result: Result, screen: Screen) -> None:
    from pydantic_core import to_jsonable_python

    if result.success and result.run_id:  # A fork from before the first run has none.
        screen.text(wording.text_of(to_jsonable_python(result.answer)))


def print_faults(result: Result) -> None:
    if result.error_message and result.status == "suspended":
        err.line(("The run is suspended: ", "warn"), result.error_message)
        if "resume" not in result.error_message:
            err.line(f"Once that is mended, run: {session_command('resume', result.session_id)}")
    elif result.error_message and result.success:
        err.line((result.error_message, "warn"))
    elif result.error_message:
        complain(result.error_message)
    if reason := result.best_effort:
        err.line((f"This is a best-effort answer: {wording.BEST_EFFORT[reason]}.", "warn"))


def print_waits(result: Result) -> None:
    if result.pending:
        waits = wording.count(len(result.pending), "request")
        err.line((f"The run is suspended, and waits on {waits}.", "warn"))
        for request in result.pending:
            err.line()
            print_request(request, err)
        err.line()


def print_summary(result: Result) -> None:
    usage = result.usage
    used = wording.tokens(usage.input_tokens, usage.output_tokens)
    show = session_command("show", result.session_id)
    err.line((wording.dotted(used, used and wording.cost(usage.cost), show), "dim"))


def _note(event: Event) -> tuple[str, Style] | None:
    data = event.data
    match event.type:
        case "tool.requested":
            return f"→ {wording.call_text(data['tool'], data['arguments'])}", "tool"
        case "tool.finished" if data["status"] == "success":
            given = f"({wording.GIVEN_BY[data['given_by']]}) " if data["given_by"] else ""
            return f"← {given}{wording.text_of(data['result'])}", "dim"
        case "tool.finished":
            return f"✗ {data['tool']}: {data['error']}", "bad"
        case "child.started":
            return wording.dotted(f"▸ {data['agent']}", data["label"]), "plan"
        case "child.finished" if data["status"] == "error":
            return f"✗ {data['agent']}: {data['error']}", "bad"
        case "model.failed" if data["retry_in"] is not None:
            return f"retrying in {data['retry_in']:g} s: {data['error']}", "warn"
    return None
