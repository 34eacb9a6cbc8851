"""`legate auth`: credentials, schemes and URL mappings."""

from typing import Annotated

import typer

from legate.cli import auth_consent, auth_credentials, auth_schemes, layout
from legate.cli.common import AsJson, group, open_app, print_list
from legate.cli.terminal import out

commands = group()
mappings = group("Say to which URLs each credential is sent.")
commands.add_typer(auth_credentials.commands, name="credentials")
commands.add_typer(auth_schemes.commands, name="schemes")
commands.add_typer(mappings, name="mappings")
commands.add_typer(auth_consent.commands, name="consent")


@commands.command()
def status(as_json: AsJson = False) -> None:
    """Count the schemes, credentials and mappings."""
    with open_app(autoload=False) as app:
        found = app.auth.status()
        if as_json:
            out.json(found)
        else:
            layout.fields({name.replace("_", " ").capitalize(): value for name, value in found})


@mappings.command("list")
def list_mappings(as_json: AsJson = False) -> None:
    """List the mappings. An agent's own are tried first, and then the rest, in this order."""
    with open_app(autoload=False) as app:
        print_list(
            [{"index": index, **dict(each)} for index, each in enumerate(app.auth.mappings())],
            {
                "INDEX": lambda row: row["index"],
                "CREDENTIAL": lambda row: row["credential"],
                "SCHEME": lambda row: row["scheme"],
                "AGENT": lambda row: row["agent"],
                "PATTERN": lambda row: row["pattern"] + " (regex)" * row["regex"],
            },
            as_json=as_json,
            more=None,
            empty="There are no mappings.",
        )


@mappings.command("create")
def create_mapping(
    pattern: Annotated[
        str, typer.Option(metavar="URL", help="Such as https://*.example.com/v1, and all below.")
    ],
    credential: Annotated[str, typer.Option(metavar="NAME", help="What to send.")],
    scheme: Annotated[
        str | None, typer.Option(metavar="NAME", help="How. Default: the credential's type.")
    ] = None,
    regex: Annotated[bool, typer.Option("--regex", help="The pattern is a regex.")] = False,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only for this agent.")] = None,
    as_json: AsJson = False,
) -> None:
    """Send a credential with tools' requests to some URLs."""
    with auth_schemes.open_extended() as app:
        mapping = app.auth.create_mapping(pattern, credential, scheme, regex, agent)
        if as_json:
            out.json(mapping)
        else:
            out.line(f"Mapped {pattern} to credential {credential}.")


@mappings.command("delete")
def delete_mapping(
    index: Annotated[int, typer.Argument(metavar="INDEX", help="As `mappings list` shows it.")],
    as_json: AsJson = False,
) -> None:
    """Delete a mapping. Those after it move up."""
    with open_app(autoload=False) as app:
        mapping = app.auth.delete_mapping(index)
        if as_json:
            out.json(mapping)
        else:
            out.line(f"Deleted the mapping of {mapping.pattern} to {mapping.credential}.")
