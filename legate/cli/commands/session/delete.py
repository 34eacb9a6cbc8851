"""`legate session delete`."""

import shlex
from datetime import UTC, datetime
from typing import Annotated

from legate.cli.app import open_backend
from legate.cli.options import WHOLE_ID, Force, argument, option, user_option
from legate.cli.parsing import parse_age
from legate.cli.remote.options import command_prefix
from legate.cli.render.terminal import confirm, err, fail, out
from legate.formatting.wording import count


def delete(
    session_id: Annotated[str | None, argument("ID", WHOLE_ID)] = None,
    user: Annotated[str | None, user_option("Erase all of this user's sessions.")] = None,
    older_than: Annotated[
        str | None, option("AGE", "Erase those idle for this long, such as 30d.")
    ] = None,
    force: Force = False,
) -> None:
    """Erase sessions for good. The log still verifies."""
    if [session_id, user, older_than].count(None) != 2:
        fail("give one of a session's id, --user and --older-than", 2)
    age = None if older_than is None else parse_age(older_than)
    with open_backend() as app:
        began = datetime.now(UTC)
        result = app.sessions.delete(session_id, user_id=user, older_than=age, dry_run=True)
        if result.erased or result.user_state:
            session_id = session_id and result.erased[0]  # `last` may move during the prompt.
            named = f" ({session_id})" if session_id else ""
            if result.user_state:
                named += " and the user's state"
            confirm(f"erase {count(len(result.erased), 'session')}{named} for good", force)
            age = age if age is None else age + (datetime.now(UTC) - began)  # Keep the cut-off.
            result = app.sessions.delete(session_id, user_id=user, older_than=age)
        if out.as_json:
            out.json(result)
            return
        out.line(f"Erased {count(len(result.erased), 'session')}{':' if result.erased else '.'}")
        for name in result.erased:
            out.line(f"  {name}")
        if result.user_state:
            out.line("Erased the user's `user:` state.")
        if result.copies:
            out.warn("These forks and imports still hold a copy. To erase them too:")
            for name in result.copies:
                out.line(f"  {command_prefix()} session delete {shlex.quote(name)}")
        if result.erased:
            err.hint("Backups and exports made before now still hold the content.")
