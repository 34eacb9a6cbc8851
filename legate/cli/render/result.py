"""Print a run's progress and result, for every command that runs an agent."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from legate.cli.app import open_backend, session_named
from legate.cli.remote.options import command_prefix, session_command
from legate.cli.render import layout
from legate.cli.render.pending import print_request
from legate.cli.render.terminal import Screen, Style, err, out, print_error
from legate.formatting import wording
from legate.formatting.wording import short_id

if TYPE_CHECKING:
    from legate.application.results import OnEvent, Result
    from legate.cli.backend import Backend
    from legate.projections.records import Event

EXIT_STATUSES = {"success": 0, "incomplete": 1, "error": 1, "cancelled": 1, "suspended": 3}
_NOTED = ("tool.requested", "tool.finished", "child.started", "child.finished", "model.failed")


def run_and_report(run: Callable[[Backend, OnEvent | None], Result], quiet: bool) -> None:
    """Print a run's calls as they happen, then its result, and exit with its status."""
    verbose = not (quiet or out.as_json)
    with open_backend() as app:
        result = run(app, print_progress if verbose else None)
        print_result(app, result, verbose=verbose)
    raise typer.Exit(EXIT_STATUSES[result.status])


def print_result(app: Backend, result: Result, *, verbose: bool) -> None:
    if out.as_json:
        out.json(json_of(app, result))
    else:
        print_answer(result, out)
    if not result.run_id:
        talk = f"{command_prefix()} agent chat {shlex.quote(result.agent)} --session-id"
        err.line(f"Session {result.session_id} has no message yet, so nothing ran.")
        err.hint(f"To go on: {talk} {shlex.quote(short_id(result.session_id))}")
    print_errors(result)
    if result.pending:
        lead = "The run is suspended, and" if result.status == "suspended" else "The session still"
        err.warn(f"{lead} waits on {wording.count(len(result.pending), 'request')}.")
        for request in result.pending:
            err.line()
            print_request(request, err)
        err.line()
    print_sleep(result)
    if verbose:
        used = wording.tokens(result.usage.input_tokens, result.usage.output_tokens)
        show = session_command("show", result.session_id)
        err.hint(wording.dotted(used, used and wording.cost(result.usage.cost), show))


@contextmanager
def warning_of_ended_run(app: Backend, session_id: str | None) -> Iterator[None]:
    """Warn if the message that is sent within this block ends the session's unfinished run."""
    session = session_named(app, session_id) if session_id else None
    if not session or session.status not in ("suspended", "interrupted"):
        yield
        return
    run_id = app.sessions.runs(session.id)[-1].run_id
    try:
        yield
    finally:
        if any(run.run_id == run_id and run.finished_at for run in app.sessions.runs(session.id)):
            err.warn(f"This message ended the session's {session.status} run.")
            print_unknown_outcomes(app, session.id, run_id)


def print_unknown_outcomes(app: Backend, session_id: str, run_id: str) -> None:
    for call in app.sessions.tool_calls(session_id):
        if (call.run_id, call.status) == (run_id, "unknown"):
            text = wording.call_text(call.tool, call.arguments)
            err.warn(f"This call was cut short, and may have had its effect: {text}")


def print_progress(event: Event) -> None:
    """Print a line on standard error for a call, a result or a retry."""
    if found := _progress_line(event):
        err.line("  ", (layout.clip(found[0], layout.width() - 2), found[1]))


def json_of(app: Backend, result: Result) -> dict[str, Any]:
    events = app.sessions.events(result.session_id)
    last = next((e for e in reversed(events) if e.run_id == result.run_id), events[-1])
    said = {"result": result.answer} if _has_answer(result) else {}
    if not result.success:
        said["error_message"] = result.error_message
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
    } | ({"wakes_at": result.wakes_at} if result.wakes_at else {})


def print_sleep(result: Result) -> None:
    if result.wakes_at:
        lead = "The run sleeps" if result.status == "suspended" else "An earlier run still sleeps"
        err.warn(f"{lead} until {layout.moment(result.wakes_at)}.")
        err.hint(f"A server wakes it then, and so does `{command_prefix()} wake`.")


def print_answer(result: Result, screen: Screen) -> None:
    from pydantic_core import to_jsonable_python

    if _has_answer(result) and result.run_id:  # A fork from before the first run has none.
        screen.text(wording.text_of(to_jsonable_python(result.answer)))


def print_errors(result: Result) -> None:
    if result.error_message and result.status == "suspended":
        err.line(("The run is suspended: ", "warn"), result.error_message)
        err.line(f"Once that is fixed, run: {session_command('resume', result.session_id)}")
    elif result.status == "incomplete":
        print_error(f"the answer is incomplete: {result.error_message}")
    elif result.error_message and result.success:
        err.warn(result.error_message)
    elif result.error_message:
        print_error(result.error_message)
    if result.success and (reason := result.best_effort):
        err.warn(f"This is a best-effort answer: {wording.BEST_EFFORT[reason]}.")


def _has_answer(result: Result) -> bool:
    from legate.domain.session.events import ANSWERED

    return result.status in ANSWERED


def _progress_line(event: Event) -> tuple[str, Style] | None:
    from legate.application.views.descriptions import describe_public

    if event.type not in _NOTED:
        return None
    described = describe_public(event)
    match described.label:
        case "call":
            return f"→ {described.summary}", "tool"
        case "result":
            given = f"({described.brief}) " if described.brief else ""
            return f"← {given}{described.summary}", "dim"
        case "agent":
            return wording.dotted(f"▸ {described.summary}", event.data["label"]), "plan"
        case "error" | "refused" | "unknown" | "failed":
            return f"✗ {described.subject}: {described.summary}", "bad"
        case "model" if (wait := event.data["retry_in"]) is not None:
            return f"retrying in {wait:g} s: {described.remarks[0].summary}", "warn"
    return None
