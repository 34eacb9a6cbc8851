"""`legate token`: who may call the server."""

from typing import Annotated, Literal

import typer

from legate.cli.common import AsJson, Force, confirm, group, open_app, print_list
from legate.cli.terminal import err, out

commands = group()

Name = Annotated[str, typer.Argument(metavar="NAME", help="Whose it is, as the audit log shows.")]


@commands.command()
def create(
    name: Name,
    role: Annotated[
        Literal["auditor", "operator", "admin"],
        typer.Option(help="An auditor reads; an operator also runs and decides."),
    ],
    as_json: AsJson = False,
) -> None:
    """Make a token, and print it. It is not shown again."""
    with open_app() as app:
        made = app.tokens.create(name, role)
        out.json(made) if as_json else out.line(made.token)
        err.line((f"Keep it now: only its hash is stored. Its actor is token:{name}.", "dim"))


@commands.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the tokens, without their secrets."""
    with open_app() as app:
        print_list(
            app.tokens.list(),
            {
                "NAME": lambda row: row.name,
                "ROLE": lambda row: row.role,
                "STATUS": lambda row: "revoked" if row.revoked else "active",
                "CREATED": lambda row: row.created_at,
                "BY": lambda row: row.created_by,
            },
            as_json=as_json,
            more=None,
            empty="There are no tokens; `legate token create NAME --role ROLE` makes one.",
        )


@commands.command()
def revoke(name: Name, force: Force = False, as_json: AsJson = False) -> None:
    """Refuse a token from now on."""
    with open_app() as app:
        confirm(f"revoke the token {name}", force)
        app.tokens.revoke(name)
        out.json({"name": name, "revoked": True}) if as_json else out.line(
            f"The token {name} is revoked."
        )
