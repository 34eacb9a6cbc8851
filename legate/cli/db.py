"""`legate db`: the store's schema."""

from typing import TYPE_CHECKING

from legate.cli.common import AsJson, group, open_app
from legate.cli.layout import fields
from legate.cli.terminal import out

if TYPE_CHECKING:
    from legate.application.health import StoreStatus

commands = group("Check and upgrade the store.")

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


def _print(status: "StoreStatus", as_json: bool) -> None:
    if as_json:
        out.json(status)
    else:
        fields(dict(status) | {"state": _STATES[status.state]})
