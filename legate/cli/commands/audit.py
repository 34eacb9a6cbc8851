"""`legate audit`: who did what, and whether the log is as it was written."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli.app import open_app, open_backend
from legate.cli.files import Output, Replace, check_target, write_whole
from legate.cli.options import Limit, PublicKey, Reason, argument, group, option
from legate.cli.render.lists import listed_id, print_list, screenful
from legate.cli.render.terminal import err, fail, out, print_outcome
from legate.formatting.wording import count

if TYPE_CHECKING:
    from legate.domain.verification import Verification

commands = group()


@commands.command()
def log(
    actor: Annotated[str | None, option("NAME", "Only what this user did.")] = None,
    action: Annotated[str | None, option("TYPE", "Only this type, as agent.defined.")] = None,
    name: Annotated[
        str | None, option("NAME", "Only this agent, or the session with this whole id.", "--name")
    ] = None,
    limit: Limit = None,
) -> None:
    """List who did what and when, newest first."""
    with open_backend() as app:
        page = app.audit.log(actor=actor, action=action, name=name, limit=screenful(limit))
        print_list(
            page,
            ["time", "actor", "action", ("NAME", lambda row: listed_id(row.name)), "detail"],
            empty="Nothing was found.",
        )


@commands.command()
def verify(
    file: Annotated[Path | None, argument("FILE", "An export, in place of the store.")] = None,
    checkpoint: Annotated[
        Path | None, option("FILE", "The store must hold all that this signed.")
    ] = None,
    public_key: PublicKey = None,
) -> None:
    """Check every event's hash and seal, in the store or an export."""
    if file and checkpoint:
        fail("a checkpoint is checked against the store: give FILE or --checkpoint, not both", 2)
    if public_key is not None and not (file or checkpoint):
        fail("--public-key needs a FILE or a --checkpoint whose signer it is", 2)
    with open_backend() as app:
        result = app.audit.verify(file, checkpoint=checkpoint, public_key=public_key)
        if out.as_json:
            out.json(result)
        else:
            _print_verdict(result, file, checkpoint)
        screen = err if out.as_json else out
        if result.ok and result.signer and public_key is not None:
            screen.line("It is signed by the given key.")
        elif result.ok and result.signer:
            screen.line(f"Signed by {result.signer}")
            risk = "anyone can sign a file" if file else "it is the store's own"
            screen.warn(f"That key was not checked against a --public-key; {risk}.")
        if not result.seals_opened:
            screen.warn("No seal was opened, as the master key is missing or wrong.")
    raise typer.Exit(0 if result.ok else 1)


@commands.command("accept-loss")
def accept_loss(reason: Reason = "") -> None:
    """Record that the events which the store has lost are given up, so that it verifies again."""
    with open_app() as app:
        accepted = app.audit.accept_loss(reason=reason)
        if out.as_json:
            out.json({"accepted": accepted})
            return
        for loss in accepted:
            out.line(f"The store's loss is accepted: {loss}.")


@commands.command()
def checkpoint(output: Output = None, force: Replace = False) -> None:
    """Sign a statement of the whole log as it is now."""
    with open_backend() as app:
        if not output:
            out.text(app.audit.checkpoint())
            return
        check_target(output, force)
        write_whole(output, app.audit.checkpoint())
        key = app.audit.public_key()
        if out.as_json:
            out.json({"file": str(output), "public_key": key})
        else:
            out.line(f"The checkpoint is written to {output}.")
            out.line(f"Signed by {key}")
            err.hint("Keep both where those who can change the store cannot reach them.")


@commands.command()
def public_key() -> None:
    """Print the key that checks this store's checkpoints and exports."""
    with open_backend() as app:
        key = app.audit.public_key()
        print_outcome({"public_key": key}, key)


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
