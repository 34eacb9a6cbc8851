"""`legate db`: the store's schema, and backups."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli.common import AsJson, fail, group, open_app
from legate.cli.files import Output, Replace, check_target
from legate.cli.layout import count, fields
from legate.cli.terminal import err, out

if TYPE_CHECKING:
    from legate.application.health import StoreStatus

commands = group("Check, upgrade and back up the store.")

_STATES = {
    "missing": "missing; the first use makes it",
    "behind": "behind; `legate db upgrade`, or the first use, upgrades it",
    "current": "up to date",
}


@commands.command()
def status(as_json: AsJson = False) -> None:
    """Show where the store is, and its schema. Changes nothing."""
    from legate.application.health import store_status

    with open_app() as app:
        _print(store_status(app), as_json)


@commands.command()
def upgrade(as_json: AsJson = False) -> None:
    """Create the store, or bring it to this release's schema."""
    from legate.application.health import upgrade_store

    with open_app() as app:
        _print(upgrade_store(app), as_json)


@commands.command()
def backup(
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="The copy to make.")] = None,
    output: Output = None,
    force: Replace = False,
    as_json: AsJson = False,
) -> None:
    """Copy the store to one file, even while it is in use."""
    from legate.application.health import back_up

    if not (target := file or output) or (file and output):
        fail("give one file to write, as FILE or as -o FILE", 2)
    with open_app() as app:
        check_target(app, target, force)
        size = back_up(app, target.resolve(), overwrite=True)
        if as_json:
            out.json({"file": str(target), "bytes": size})
        else:
            out.line(f"The store is backed up to {target} ({count(size, 'byte')}).")
        err.line(("The master key is not in it. Keep that too: restoring needs it.", "warn"))


def _print(status: "StoreStatus", as_json: bool) -> None:
    if as_json:
        out.json(status)
    else:
        fields(dict(status) | {"state": _STATES[status.state]})
