"""`legate db`: the store's schema, its backups and its key."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli.app import open_app
from legate.cli.files import Output, Replace, check_target
from legate.cli.options import Force, Reason, argument, group
from legate.cli.render.layout import print_fields
from legate.cli.render.terminal import confirm, err, fail, out, print_outcome
from legate.formatting.wording import count

if TYPE_CHECKING:
    from legate.application.admin.database import StoreStatus

commands = group()

_STATES = {
    "missing": "missing; the first use makes it",
    "behind": "behind; `legate db upgrade`, or the first use, upgrades it",
    "current": "up to date",
}


@commands.command()
def status() -> None:
    """Show where the store is, and its schema. Changes nothing."""

    with open_app() as app:
        _print(app.db.status())


@commands.command()
def upgrade() -> None:
    """Create the store, or bring it to this release's schema."""

    with open_app() as app:
        _print(app.db.upgrade())


@commands.command()
def backup(
    file: Annotated[Path | None, argument("FILE", "The copy to make.")] = None,
    output: Output = None,
    force: Replace = False,
) -> None:
    """Copy the store to one SQLite file, even while it is in use."""
    if not (target := file or output) or (file and output):
        fail("give one file to write, as FILE or as -o FILE", 2)
    with open_app() as app:
        check_target(target, force)
        size = app.db.backup(target)
        print_outcome(
            {"file": str(target), "bytes": size},
            f"The store is backed up to {target} ({count(size, 'byte')}).",
        )
        err.warn("The master key is not in it. Keep that too: restoring needs it.")


@commands.command()
def restore(
    file: Annotated[Path, argument("FILE", "What `db backup` wrote.")], reason: Reason = ""
) -> None:
    """Put a backup in the store's place, and hold whatever was unfinished in it."""
    with open_app() as app:
        done = app.db.restore(file, reason=reason)
    if out.as_json:
        out.json(done)
        return
    out.line(f"The store is restored from {file}: {count(done.events, 'event')}.")
    if done.lost:
        out.line(f"It gives up {count(done.lost, 'later event')}.")
    if done.replaced:
        out.line(f"The store that was there is kept as {done.replaced}; no erasure reaches it.")
    if done.held:
        out.line(f"Held for a person: {count(done.held, 'run')}; see `legate pending list`.")
    if done.erased_since is None:
        err.warn("Sessions that were erased since are back; nothing here can name them.")
        err.warn("Tokens and credentials that were revoked since are valid again.")
        err.warn("Subscriptions, mappings, resources and agents that were cut off since are back.")
        err.warn("So are the schedules that were removed since.")
    if done.erased_since:
        out.line(f"These sessions stay erased: {', '.join(done.erased_since)}")
    if done.revoked_since:
        out.line(f"These API tokens stay revoked: {', '.join(done.revoked_since)}")
    if done.removed_since:
        out.line(f"These stay removed: {', '.join(done.removed_since)}")
    if done.stopped_since:
        out.line(f"These agents stay stopped: {', '.join(done.stopped_since)}")
    if done.emptied_credentials:
        err.warn(
            "These credentials were rotated or deleted since, and have no values; rotate or "
            f"delete each again: {', '.join(done.emptied_credentials)}"
        )


@commands.command()
def copy(
    url: Annotated[
        str,
        typer.Argument(
            metavar="URL",
            envvar="LEGATE_NEW_DATABASE_URL",
            help="An empty database: postgresql://… or sqlite:///PATH.",
        ),
    ],
) -> None:
    """Copy the store to another database with every hash intact, and verify the copy."""

    with open_app() as app:
        made, settings = app.db.copy(url), app.config
        print_outcome(made, f"{count(made.verification.events, 'event')} are copied to {made.to}.")
        if not made.verification.ok:
            fail("the copy does not verify; `legate audit verify` says whether the source does")
        key = "the same" if settings.master_key else f"set to what {settings.key_file} holds"
        err.line(f"It verifies. Use it with LEGATE_DATABASE_URL, and LEGATE_MASTER_KEY {key}.")
        if made.left_behind:
            gained = count(made.left_behind, "event")
            err.warn(f"The source is in use, and has {gained} that the copy lacks.")


@commands.command("rotate-key")
def rotate_key(force: Force = False) -> None:
    """Replace the master key: with LEGATE_NEW_MASTER_KEY if that is set, else a new key file."""

    with open_app() as app:
        confirm("replace the master key, which earlier backups need", force)
        new = os.environ.get("LEGATE_NEW_MASTER_KEY", "").strip() or None
        streams = app.db.rotate_key(new)
        file = None if new else str(app.config.key_file)
        old = None
        if not app.config.master_key:
            old = app.db.old_keys()[-1] if file else str(app.config.key_file)
        if out.as_json:
            out.json({"streams": streams, "key_file": file, "old_key_file": old})
        else:
            where = f"It is in {file}." if file else "Set LEGATE_MASTER_KEY to it."
            out.line(f"The new master key opens all {count(streams, 'stream')}. {where}")
        err.warn("Restart other processes. Earlier backups open only with the old key.")
        if old:
            err.warn(f"That is kept in {old}; delete it once no backup needs it.")
        else:
            err.warn("Keep what LEGATE_MASTER_KEY holds now, until no backup needs it.")


def _print(status: "StoreStatus") -> None:
    print_fields(status, dict(status) | {"state": _STATES[status.state]})
