"""`legate session resume`, `cancel`, `assign` and `fork`."""

from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli.app import open_backend
from legate.cli.options import NewId, Quiet, SessionId, WholeId, argument, flag, option
from legate.cli.parsing import parse_json
from legate.cli.render.result import (
    json_of,
    print_answer,
    print_errors,
    print_unknown_outcomes,
    run_and_report,
)
from legate.cli.render.terminal import err, fail, out

if TYPE_CHECKING:
    from legate.cli.backend import ForkOptions


def resume(session_id: WholeId, quiet: Quiet = False) -> None:
    """Resume an interrupted or suspended run."""
    run_and_report(lambda app, on_event: app.sessions.resume(session_id, on_event=on_event), quiet)


def cancel(session_id: WholeId) -> None:
    """End the unfinished run, in whichever process it is, and any call that waits for approval."""
    with open_backend() as app:
        result = app.sessions.cancel(session_id)
        cancelled = result.status == "cancelled"
        if out.as_json:
            out.json(json_of(app, result))
        elif cancelled:
            out.line(f"The run of session {result.session_id} is cancelled.")
        else:
            print_answer(result, out)
        if not cancelled:
            err.warn("The run ended before it could be cancelled.")
            print_errors(result)
        print_unknown_outcomes(app, result.session_id, result.run_id)
    raise typer.Exit(0 if cancelled else 1)


def assign(session_id: WholeId, user_id: Annotated[str, argument("USER_ID", "Its owner.")]) -> None:
    """Hand a session that has no user to one."""
    with open_backend() as app:
        row = app.sessions.assign(session_id, user_id)
    if out.as_json:
        out.json(row)
    else:
        out.line(f"Session {row.id} belongs to {user_id}.")


def fork(
    session_id: SessionId,
    at: Annotated[int, option("SEQ", "Keep the events up to this one.")],
    input: Annotated[str | None, option("TEXT", "Continue with this message.")] = None,
    result: Annotated[str | None, option("JSON", "The result of the call at SEQ.")] = None,
    model: Annotated[str | None, option("NAME", "Continue with this model.")] = None,
    allow_writes: Annotated[
        bool, flag("--allow-writes", "Do not hold every write for approval.")
    ] = False,
    recorded_tools: Annotated[
        bool, flag("--recorded-tools", "Answer identical calls from the source.")
    ] = False,
    new_id: NewId = None,
    quiet: Quiet = False,
) -> None:
    """Copy a session up to an event, and run on from there."""
    if input is not None and result is not None:
        fail("give --input or --result, not both", 2)
    options: ForkOptions = {
        "input": input,
        "model": model,
        "allow_writes": allow_writes,
        "recorded_tools": recorded_tools,
        "new_id": new_id,
    }
    if result is not None:
        options["result"] = parse_json(result, "--result")
    run_and_report(
        lambda app, on_event: app.sessions.fork(session_id, at, on_event=on_event, **options), quiet
    )
