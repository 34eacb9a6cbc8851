"""`legate session export` and `import`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from legate.cli.common import AsJson, NewId, PublicKey, SessionId, fail, open_app
from legate.cli.files import Output, Replace, check_target, write_whole
from legate.cli.terminal import err, out
from legate.domain.wording import count


def export(
    session_id: SessionId,
    output: Output = None,
    format: Annotated[
        Literal["json", "html"] | None, typer.Option(help="Default: json, or html for FILE.html.")
    ] = None,
    force: Replace = False,
    as_json: AsJson = False,
) -> None:
    """Give a session as one signed file, or as a page to read."""
    format = format or ("html" if output and output.suffix.lower() == ".html" else "json")
    if as_json and format == "html" and not output:
        fail("a page is not JSON; give -o FILE, or leave out --json", 2)
    with open_app() as app:
        if not output:
            out.text(app.sessions.export(session_id, format))
            return
        name = app.sessions.get(session_id).id
        check_target(output, force)
        write_whole(output, app.sessions.export(name, format))
        if as_json:
            out.json({"session_id": name, "file": str(output), "format": format})
        else:
            out.line(f"Session {name} is exported to {output}.")


def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A session's JSON export.")],
    new_id: NewId = None,
    public_key: PublicKey = None,
    as_json: AsJson = False,
) -> None:
    """Verify an export, and add it as a session."""
    with open_app() as app:
        row = app.sessions.import_file(file, new_id=new_id, public_key=public_key)
        if as_json:
            out.json(row)
        else:
            out.line(f"Session {row.id} is imported, with {count(row.runs, 'turn')}.")
        if public_key is None:
            err.line(("Its signer was not checked; --public-key does that.", "warn"))
