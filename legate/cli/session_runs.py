"""`legate session resume`, `cancel` and `fork`."""

from typing import Annotated

import typer

from legate.cli import report
from legate.cli.common import AsJson, NewId, Quiet, SessionId, WholeId, fail, open_app, parse_json
from legate.cli.terminal import err, out


def resume(session_id: WholeId, quiet: Quiet = False, as_json: AsJson = False) -> None:
    """Go on with an interrupted or suspended run."""
    report.run_and_report(
        lambda app, note: app.sessions.resume(session_id, on_event=note),
        quiet=quiet,
        as_json=as_json,
    )


def cancel(session_id: WholeId, as_json: AsJson = False) -> None:
    """End the unfinished run, in whichever process it is."""
    with open_app() as app:
        result = app.sessions.cancel(session_id)
        cancelled = result.status == "cancelled"
        if as_json:
            out.json(report.json_of(app, result))
        elif cancelled:
            out.line(f"The run of session {result.session_id} is cancelled.")
        else:
            report.print_answer(result, out)
        if not cancelled:
            err.line(("The run ended before it could be cancelled.", "warn"))
            report.print_faults(result)
        report.print_cut_short(app, result.session_id, result.run_id)
    raise typer.Exit(0 if cancelled else 1)


def fork(
    session_id: SessionId,
    at: Annotated[int, typer.Option(metavar="SEQ", help="Keep the events up to this one.")],
    input: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Go on with this message.")
    ] = None,
    result: Annotated[
        str | None, typer.Option(metavar="JSON", help="The result of the call at SEQ.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Go on with this model.")
    ] = None,
    allow_writes: Annotated[
        bool, typer.Option("--allow-writes", help="Do not hold every write for approval.")
    ] = False,
    recorded_tools: Annotated[
        bool, typer.Option("--recorded-tools", help="Answer identical calls from the source.")
    ] = False,
    new_id: NewId = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Copy a session up to an event, and run on from there."""
    if input is not None and result is not None:
        fail("give --input or --result, not both", 2)
    given = {} if result is None else {"result": parse_json(result, "--result")}
    report.run_and_report(
        lambda app, note: app.sessions.fork(
            session_id,
            at,
            input=input,
            **given,
            model=model,
            allow_writes=allow_writes,
            recorded_tools=recorded_tools,
            new_id=new_id,
            on_event=note,
        ),
        quiet=quiet,
        as_json=as_json,
    )
