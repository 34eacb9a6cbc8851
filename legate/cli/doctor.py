"""`legate doctor`."""

import typer

from legate.cli.common import AsJson
from legate.cli.terminal import Span, out, stdout_reserved


def doctor(as_json: AsJson = False) -> None:
    """Check the settings, project, store, master key and models.

    It makes no store, downloads no model and sends no prompt.
    """
    from legate.application.health import diagnose

    with stdout_reserved():
        checks = diagnose()
    ok = all(check.ok for check in checks)
    if as_json:
        out.json({"ok": ok, "checks": checks})
    else:
        for check in checks:
            verdict: Span = ("ok    ", "good") if check.ok else ("FAIL  ", "bad")
            out.line(verdict, f"{check.name:<12}{check.detail}")
    raise typer.Exit(0 if ok else 1)
