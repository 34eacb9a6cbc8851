"""`legate token`: who may call the server."""

from typing import Annotated, Literal

import typer

from legate.cli.app import open_app
from legate.cli.options import Force, argument, group
from legate.cli.render.lists import print_list
from legate.cli.render.terminal import confirm, err, print_outcome

commands = group()

Name = Annotated[str, argument("NAME", "Whose it is, as the audit log shows.")]


@commands.command()
def create(
    name: Name,
    role: Annotated[
        Literal["auditor", "operator", "admin"],
        typer.Option(help="An auditor reads; an operator also runs and decides."),
    ],
) -> None:
    """Make a token, and print it. It is not shown again."""
    with open_app() as app:
        made = app.tokens.create(name, role)
        print_outcome(made, made.token)
        err.hint(f"Keep it now: only its hash is stored. Its actor is token:{name}.")


@commands.command("list")
def list_() -> None:
    """List the tokens, without their secrets."""
    with open_app() as app:
        print_list(
            app.tokens.list(),
            [
                "name",
                "role",
                ("STATUS", lambda row: "revoked" if row.revoked else "active"),
                ("CREATED", lambda row: row.created_at),
                ("BY", lambda row: row.created_by),
            ],
            empty="There are no tokens; `legate token create NAME --role ROLE` makes one.",
        )


@commands.command()
def revoke(name: Name, force: Force = False) -> None:
    """Refuse a token from now on."""
    with open_app() as app:
        confirm(f"revoke the token {name}", force)
        app.tokens.revoke(name)
        print_outcome({"name": name, "revoked": True}, f"The token {name} is revoked.")
