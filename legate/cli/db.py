"""`legate db`: the store's schema, backups and its key."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli.common import AsJson, Force, confirm, fail, group, open_app
from legate.cli.files import Output, Replace, check_target
from legate.cli.layout import fields
from legate.cli.terminal import err, out
from legate.domain.wording import count

if TYPE_CHECKING:
    from legate.application.upkeep import StoreStatus

commands = group()

_STATES = {
    "missing": "missing; the first use makes it",
    "behind": "behind; `legate db upgrade`, or the first use, upgrades it",
    "current": "up to date",
}


@commands.command()
def status(as_json: AsJson = False) -> None:
    """Show where the store is, and its schema. Changes nothing."""
    from legate.application.upkeep import store_status

    with open_app() as app:
        _print(store_status(app), as_json)


@commands.command()
def upgrade(as_json: AsJson = False) -> None:
    """Create the store, or bring it to this release's schema."""
    from legate.application.upkeep import upgrade_store

    with open_app() as app:
        _print(upgrade_store(app), as_json)


@commands.command()
def backup(
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="The copy to make.")] = None,
    output: Output = None,
    force: Replace = False,
    as_json: AsJson = False,
) -> None:
    """Copy the store to one SQLite file, even while it is in use."""
    from legate.application.upkeep import back_up

    if not (target := file or output) or (file and output):
        fail("give one file to write, as FILE or as -o FILE", 2)
    with open_app() as app:
        check_target(target, force)
        size = back_up(app, target.resolve())
        if as_json:
            out.json({"file": str(target), "bytes": size})
        else:
            out.line(f"The store is backed up to {target} ({count(size, 'byte')}).")
        err.line(("The master key is not in it. Keep that too: restoring needs it.", "warn"))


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
    as_json: AsJson = False,
) -> None:
    """Copy the store to another database with every hash intact, and verify the copy."""
    from legate.application.app import core_of
    from legate.application.upkeep import copy_store

    with open_app() as app:
        made, settings = copy_store(app, url), core_of(app).settings
        if as_json:
            out.json(made)
        else:
            out.line(f"{count(made.verification.events, 'event')} are copied to {made.to}.")
        if not made.verification.ok:
            fail("the copy does not verify; `legate audit verify` says whether the source does")
        key = "the same" if settings.master_key else f"set to what {settings.key_file} holds"
        err.line(f"It verifies. Use it with LEGATE_DATABASE_URL, and LEGATE_MASTER_KEY {key}.")
        if made.left_behind:
            gained = count(made.left_behind, "event")
            err.line((f"The source is in use, and has {gained} that the copy lacks.", "warn"))


@commands.command("rotate-key")
def rotate_key(force: Force = False, as_json: AsJson = False) -> None:
    """Replace the master key: with LEGATE_NEW_MASTER_KEY if that is set, else a new key file."""
    from legate.application.app import core_of
    from legate.application.rotation import rotate_master_key

    with open_app() as app:
        confirm("replace the master key, which earlier backups need", force)
        new = os.environ.get("LEGATE_NEW_MASTER_KEY", "").strip() or None
        streams = rotate_master_key(core_of(app), new)
        file = None if new else str(core_of(app).settings.key_file)
        if as_json:
            out.json({"streams": streams, "key_file": file})
        else:
            where = f"It is in {file}." if file else "Set LEGATE_MASTER_KEY to it."
            out.line(f"The new master key opens all {count(streams, 'stream')}. {where}")
        err.line(("Restart other processes. Earlier backups open only with the old key.", "warn"))


def _print(status: "StoreStatus", as_json: bool) -> None:
    if as_json:
        out.json(status)
    else:
        fields(dict(status) | {"state": _STATES[status.state]})
