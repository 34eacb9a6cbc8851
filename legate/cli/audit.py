"""`legate audit`: who did what, and whether the log is as it was written."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli.common import (
    AsJson,
    Limit,
    PublicKey,
    fail,
    group,
    listed_id,
    open_app,
    print_list,
    screenful,
)
from legate.cli.files import Output, Replace, check_target, write_whole
from legate.cli.terminal import err, out
from legate.domain.wording import count

if TYPE_CHECKING:
    from legate.store.verify import Verification

commands = group()


@commands.command()
def log(
    actor: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only what this user did.")
    ] = None,
    action: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Only this type, as agent.defined.")
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="Only this agent, or the session with this whole id."
        ),
    ] = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """List who did what and when, newest first."""
    with open_app() as app:
        page = app.audit.log(actor=actor, action=action, name=name, limit=screenful(limit, as_json))
        print_list(
            page,
            {
                "TIME": lambda row: row.time,
                "ACTOR": lambda row: row.actor,
                "ACTION": lambda row: row.action,
                "NAME": lambda row: listed_id(row.name),
                "DETAIL": lambda row: row.detail,
            },
            as_json=as_json,
            more=page.next_cursor,
            empty="Nothing was found.",
        )


@commands.command()
def verify(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="An export, in place of the store.")
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The store must hold all that this signed.")
    ] = None,
    public_key: PublicKey = None,
    as_json: AsJson = False,
) -> None:
    """Check every event's hash and seal, in the store or an export."""
    if file and checkpoint:
        fail("a checkpoint is checked against the store: give FILE or --checkpoint, not both", 2)
    if public_key is not None and not (file or checkpoint):
        fail("--public-key needs a FILE or a --checkpoint whose signer it is", 2)
    with open_app() as app:
        result = app.audit.verify(file, checkpoint=checkpoint, public_key=public_key)
        if as_json:
            out.json(result)
        else:
            _print_verdict(result, file, checkpoint)
        screen = err if as_json else out
        if result.ok and result.signer and public_key is not None:
            screen.line("It is signed by the given key.")
        elif result.ok and result.signer:
            screen.line(f"Signed by {result.signer}")
            risk = "anyone can sign a file" if file else "it is the store's own"
            screen.line((f"That key was not checked against a --public-key; {risk}.", "warn"))
        if not result.seals_opened:
            screen.line(("No seal was opened, as the master key is missing or wrong.", "warn"))
    raise typer.Exit(0 if result.ok else 1)


@commands.command()
def checkpoint(output: Output = None, force: Replace = False, as_json: AsJson = False) -> None:
    """Sign a statement of the whole log as it is now."""
    with open_app() as app:
        if not output:
            out.text(app.audit.checkpoint())
            return
        check_target(output, force)
        write_whole(output, app.audit.checkpoint())
        key = app.audit.public_key()
        if as_json:
            out.json({"file": str(output), "public_key": key})
        else:
            out.line(f"The checkpoint is written to {output}.")
            out.line(f"Signed by {key}")
            err.line(("Keep both where those who can change the store cannot reach them.", "dim"))


@commands.command()
def public_key(as_json: AsJson = False) -> None:
    """Print the key that checks this store's checkpoints and exports."""
    with open_app() as app:
        if as_json:
            out.json({"public_key": app.audit.public_key()})
        else:
            out.line(app.audit.public_key())


def _print_verdict(result: "Verification", file: Path | None, checkpoint: Path | None) -> None:
    what = "The export" if file else "The log"
    size = count(result.events, "event") + (
        "" if file else f" in {count(result.streams, 'stream')}"
    )
    for each in result.problems:
        place = f", event {each.seq}" if each.seq else ""
        out.line(f"{each.kind} {each.name}{place}: {each.reason}")
    if result.ok:
        holds = ", with all that the checkpoint signed" if checkpoint else ""
        out.line((f"{what} is intact", "good"), f": {size}{holds}.")
    else:
        found = count(len(result.problems), "problem")
        out.line((f"{what} does not verify", "bad"), f": {found} among {size}.")
