"""`legate projections`: the read models."""

from typing import TYPE_CHECKING

from legate.cli.app import open_app
from legate.cli.options import group
from legate.cli.render.layout import print_fields
from legate.formatting.wording import count

if TYPE_CHECKING:
    from legate.projections.records import ProjectionStatus

commands = group()


@commands.command()
def status() -> None:
    """Show how far the read models have come. Any query catches them up."""

    with open_app() as app:
        _print(app.db.projection_status())


@commands.command()
def rebuild() -> None:
    """Drop the read models and make them anew from the log."""

    with open_app() as app:
        _print(app.db.rebuild_projections())


def _print(status: "ProjectionStatus") -> None:
    lag = f"{count(status.lag, 'event')} behind" if status.lag else "up to date"
    rows = {name: count(number, "row") for name, number in status.rows.items()}
    print_fields(
        status, {"position": f"{status.position:,} of {status.log_position:,}, {lag}", **rows}
    )
