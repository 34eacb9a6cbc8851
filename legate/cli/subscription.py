"""`legate subscription`: events that the server posts to other systems."""

from typing import Annotated

import typer

from legate.cli.common import (
    AsJson,
    Force,
    confirm,
    group,
    names_in,
    open_app,
    print_list,
    print_removed,
)
from legate.cli.terminal import out

commands = group()

Name = Annotated[str, typer.Argument(metavar="NAME", help="The subscription's name.")]


@commands.command()
def add(
    name: Name,
    url: Annotated[str, typer.Option("--url", metavar="URL", help="Where to post them.")],
    events: Annotated[
        list[str],
        typer.Option("--event", metavar="TYPE", help="Such as run.finished. Repeatable."),
    ],
    secret: Annotated[
        str,
        typer.Option(
            "--secret",
            metavar="SECRET",
            help="ENV:NAME, a credential, or a secret to store as one.",
        ),
    ],
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only the sessions of this agent.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Post events from now on: signed, in order and at least once."""
    from legate.application.webhook_secrets import named_secret

    types = names_in(*events)
    with open_app() as app, named_secret(app.auth, secret, f"subscription-{name}") as named:
        row = app.subscriptions.add(name, url, types, named, agent=agent)
    if as_json:
        out.json(row)
    else:
        out.line(f"Subscription {name} is added, signed with {row.secret}. A server delivers it.")


@commands.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the subscriptions, and why any is held up."""
    with open_app() as app:
        rows = app.subscriptions.list()
        print_list(
            rows,
            {
                "NAME": lambda row: row.name,
                "URL": lambda row: row.url,
                "EVENTS": lambda row: ", ".join(row.events),
                "DELIVERED": lambda row: row.delivered,
            },
            as_json=as_json,
            more=None,
            empty="There are no subscriptions; `legate subscription add` makes one.",
        )
        for row in rows:
            if row.error and not as_json:
                out.line((f"{row.name} is held up: {row.error}", "warn"))


@commands.command()
def remove(name: Name, force: Force = False, as_json: AsJson = False) -> None:
    """End a subscription, with what it has yet to deliver."""
    with open_app() as app:
        confirm(f"remove the subscription {name}", force)
        app.subscriptions.remove(name)
        print_removed("Subscription", name, as_json)
