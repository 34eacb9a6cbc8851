"""`legate subscription`: events that the server posts to other systems."""

from typing import Annotated

from legate.cli.app import open_app
from legate.cli.options import Force, argument, group, many, option
from legate.cli.parsing import names_in
from legate.cli.render.lists import print_list
from legate.cli.render.terminal import confirm, out, print_outcome, print_removed

commands = group()

Name = Annotated[str, argument("NAME", "The subscription's name.")]


@commands.command()
def add(
    name: Name,
    url: Annotated[str, option("URL", "Where to post them.", "--url")],
    events: Annotated[list[str], many("--event", "TYPE", "Such as run.finished.")],
    secret: Annotated[
        str, option("SECRET", "ENV:NAME, a credential, or a secret to store as one.", "--secret")
    ],
    agent: Annotated[str | None, option("NAME", "Only the sessions of this agent.")] = None,
) -> None:
    """Post events from now on: signed, in order and at least once."""
    from legate.application.credentials.inline_secrets import named_secret

    types = names_in(*events)
    with open_app() as app, named_secret(app.auth, secret, f"subscription-{name}") as named:
        row = app.subscriptions.add(name, url, types, named, agent=agent)
    print_outcome(
        row, f"Subscription {name} is added, signed with {row.secret}. A server delivers it."
    )


@commands.command("list")
def list_() -> None:
    """List the subscriptions, and why any is held up."""
    with open_app() as app:
        rows = app.subscriptions.list()
        print_list(
            rows,
            ["name", "url", ("EVENTS", lambda row: ", ".join(row.events)), "delivered"],
            empty="There are no subscriptions; `legate subscription add` makes one.",
        )
        for row in rows:
            if row.error and not out.as_json:
                out.warn(f"{row.name} is held up: {row.error}")


@commands.command()
def remove(name: Name, force: Force = False) -> None:
    """End a subscription, with what it has yet to deliver."""
    with open_app() as app:
        confirm(f"remove the subscription {name}", force)
        app.subscriptions.remove(name)
        print_removed("Subscription", name)
