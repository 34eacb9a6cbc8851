"""`legate session delete`."""

import shlex
from datetime import UTC, datetime
from typing import Annotated

import typer

from legate.cli.common import (
    WHOLE_ID,
    AsJson,
    Force,
    confirm,
    fail,
    open_app,
    parse_age,
    user_option,
)
from legate.cli.remote import program
from legate.cli.terminal import err, out
from legate.domain.wording import count


def delete(
    session_id: Annotated[str | None, typer.Argument(metavar="ID", help=WHOLE_ID)] = None,
    user: Annotated[str | None, user_option("All of this user's.")] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="All idle for so long, as 30d or 12h.")
    ] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Erase sessions for good. The log still verifies."""
    if [session_id, user, older_than].count(None) != 2:
        fail("give one of a session's id, --user and --older-than", 2)
    age = None if older_than is None else parse_age(older_than)
    with open_app() as app:
        began = datetime.now(UTC)
        result = app.sessions.delete(session_id, user_id=user, older_than=age, dry_run=True)
        if result.erased or result.user_state:
            session_id = session_id and result.erased[0]  # `last` may move during the prompt.
            named = f" ({session_id})" if session_id else ""
            named += " and the user's state" * result.user_state
            confirm(f"erase {count(len(result.erased), 'session')}{named} for good", force)
            age = age if age is None else age + (datetime.now(UTC) - began)  # Nor may the cut-off.
            result = app.sessions.delete(session_id, user_id=user, older_than=age)
        if as_json:
            out.json(result)
            return
        out.line(f"Erased {count(len(result.erased), 'session')}{':' if result.erased else '.'}")
        for name in result.erased:
            out.line(f"  {name}")
        if result.user_state:
            out.line("Erased the user's `user:` state.")
        if result.copies:
            out.line(("These forks and imports still hold a copy. To erase them too:", "warn"))
            for name in result.copies:
                out.line(f"  {program()} session delete {shlex.quote(name)}")
        if result.erased:
            err.line(("Backups and exports made before now still hold the content.", "dim"))
