"""`legate token`: who may call the server."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from legate.cli.app import open_app
from legate.cli.options import Force, argument, group, option, user_option
from legate.cli.parsing import parse_age
from legate.cli.render.lists import print_list
from legate.cli.render.terminal import confirm, err, print_outcome

if TYPE_CHECKING:
    from legate.application.api_tokens import TokenRow

commands = group()

Name = Annotated[str, argument("NAME", "Whose it is, as the audit log shows.")]


@commands.command()
def create(
    name: Name,
    role: Annotated[
        Literal["user", "auditor", "operator", "admin"],
        typer.Option(
            help="A user only chats; an auditor reads; an operator also runs and decides."
        ),
    ],
    user_id: Annotated[str | None, user_option("For the role user: whom it stands for.")] = None,
    agent: Annotated[
        list[str] | None, option("NAME", "For the role user: an agent to talk to; repeatable.")
    ] = None,
    expires: Annotated[
        str | None, option("AGE", "How long it lasts, as 12h or 30d. The role user needs this.")
    ] = None,
) -> None:
    """Make a token, and print it. It is not shown again."""
    age = None if expires is None else parse_age(expires)
    with open_app() as app:
        made = app.tokens.create(name, role, user_id=user_id, agents=agent or (), expires=age)
        print_outcome(made, made.token)
        use = "It works only at /agui." if role == "user" else f"Its actor is token:{name}."
        err.hint(f"Keep it now: only its hash is stored. {use}")


@commands.command("list")
def list_(
    user_id: Annotated[str | None, user_option("Only this user's, unnamed ones too.")] = None,
) -> None:
    """List the tokens, without their secrets."""
    with open_app() as app:
        print_list(
            app.tokens.list(user_id=user_id),
            [
                "name",
                "role",
                ("STATUS", _status),
                ("USER", lambda row: row.user_id),
                ("EXPIRES", lambda row: row.expires_at),
                ("CREATED", lambda row: row.created_at),
                ("BY", lambda row: row.created_by),
            ],
            empty="There are no tokens; `legate token create NAME --role ROLE` makes one.",
        )


def _status(row: "TokenRow") -> str:
    if row.revoked:
        return "revoked"
    return "expired" if row.expires_at and row.expires_at <= datetime.now(UTC) else "active"


@commands.command()
def revoke(name: Name, force: Force = False) -> None:
    """Refuse a token from now on."""
    with open_app() as app:
        confirm(f"revoke the token {name}", force)
        app.tokens.revoke(name)
        print_outcome({"name": name, "revoked": True}, f"The token {name} is revoked.")
