"""`legate projections`: the read models."""

from typing import TYPE_CHECKING

from legate.cli.common import AsJson, group, open_app
from legate.cli.layout import fields
from legate.cli.terminal import out
from legate.domain.wording import count

if TYPE_CHECKING:
    from legate.projections.projector import ProjectionStatus

commands = group()


@commands.command()
def status(as_json: AsJson = False) -> None:
    """Show how far the read models have come. Any query catches them up."""
    from legate.application.app import core_of

    with open_app() as app:
        _print(core_of(app).projector.status(), as_json)


@commands.command()
def rebuild(as_json: AsJson = False) -> None:
    """Drop the read models and make them anew from the log."""
    from legate.application.app import core_of

    with open_app() as app:
        projector = core_of(app).projector
        projector.rebuild()
        _print(projector.status(), as_json)


def _print(status: "ProjectionStatus", as_json: bool) -> None:
    if as_json:
        out.json(status)
        return
    lag = f"{count(status.lag, 'event')} behind" if status.lag else "up to date"
    rows = {name: count(number, "row") for name, number in status.rows.items()}
    fields({"position": f"{status.position:,} of {status.log_position:,}, {lag}", **rows})
