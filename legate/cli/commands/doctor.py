"""`legate doctor`."""

from typing import Annotated

import typer

from legate.cli.render.terminal import Span, out, stdout_reserved
from legate.domain.errors import LegateError


def doctor(
    live: Annotated[
        bool, typer.Option("--live", help="Make one short call with a tool to each model.")
    ] = False,
) -> None:
    """Check the settings, project, store, master key and models.

    It makes no store. Without --live it downloads no model and sends no prompt.
    """
    from legate.application.admin.doctor import Check
    from legate.application.app import Legate

    with stdout_reserved():
        try:
            app = Legate()
        except LegateError as error:
            checks = [Check(name="settings", ok=False, detail=str(error))]
        else:
            with app:
                checks = app.diagnose(live=live)
    ok = all(check.ok for check in checks)
    if out.as_json:
        out.json({"ok": ok, "checks": checks})
    else:
        for check in checks:
            verdict: Span = ("ok    ", "good") if check.ok else ("FAIL  ", "bad")
            out.line(verdict, f"{check.name:<12}{check.detail}")
    raise typer.Exit(0 if ok else 1)
