"""`legate session export` and `import`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from legate.cli.app import open_app, open_backend
from legate.cli.files import Output, Replace, check_target, write_whole
from legate.cli.options import NewId, PublicKey, SessionId, argument
from legate.cli.render.terminal import err, fail, out, print_outcome
from legate.formatting.wording import count


def export(
    session_id: SessionId,
    output: Output = None,
    format: Annotated[
        Literal["json", "html"] | None, typer.Option(help="Default: json, or html for FILE.html.")
    ] = None,
    force: Replace = False,
) -> None:
    """Export a session as signed JSON, or as an HTML page."""
    format = format or ("html" if output and output.suffix.lower() == ".html" else "json")
    if out.as_json and format == "html" and not output:
        fail("a page is not JSON; give -o FILE, or leave out --json", 2)
    with open_backend() as app:
        if not output:
            out.text(app.sessions.export(session_id, format))
            return
        name = app.sessions.get(session_id).id
        check_target(output, force)
        write_whole(output, app.sessions.export(name, format))
        print_outcome(
            {"session_id": name, "file": str(output), "format": format},
            f"Session {name} is exported to {output}.",
        )


def import_(
    file: Annotated[Path, argument("FILE", "A session's JSON export.")],
    new_id: NewId = None,
    public_key: PublicKey = None,
) -> None:
    """Verify an export, and add it as a session."""
    with open_app() as app:
        row = app.sessions.import_file(file, new_id=new_id, public_key=public_key)
        print_outcome(row, f"Session {row.id} is imported, with {count(row.runs, 'turn')}.")
        if public_key is None:
            err.warn("Its signer was not checked; --public-key does that.")
