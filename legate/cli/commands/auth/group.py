"""`legate auth`: credentials, schemes and URL mappings."""

from typing import Annotated

from legate.cli.app import open_app
from legate.cli.commands.auth import consent, credentials, schemes
from legate.cli.options import argument, flag, group, option
from legate.cli.render.layout import print_fields
from legate.cli.render.lists import print_list
from legate.cli.render.terminal import print_outcome

commands = group()
mappings = group("Choose the URLs that each credential is sent to.")
commands.add_typer(credentials.commands, name="credentials")
commands.add_typer(schemes.commands, name="schemes")
commands.add_typer(mappings, name="mappings")
commands.add_typer(consent.commands, name="consent")
commands.command()(consent.login)


@commands.command()
def status() -> None:
    """Count the schemes, credentials and mappings."""
    with open_app(autoload=False) as app:
        found = app.auth.status()
        print_fields(found, {name.replace("_", " ").capitalize(): value for name, value in found})


@mappings.command("list")
def list_mappings() -> None:
    """List the mappings. An agent's own are tried first, and then the rest, in this order."""
    with open_app(autoload=False) as app:
        print_list(
            [{"index": index, **dict(each)} for index, each in enumerate(app.auth.mappings())],
            [
                "index",
                "credential",
                "scheme",
                "agent",
                ("PATTERN", lambda row: row["pattern"] + (" (regex)" if row["regex"] else "")),
            ],
            empty="There are no mappings.",
        )


@mappings.command("create")
def create_mapping(
    pattern: Annotated[str, option("URL", "Such as https://*.example.com/v1, and all below.")],
    credential: Annotated[str, option("NAME", "The credential to send.")],
    scheme: Annotated[
        str | None, option("NAME", "The scheme. Default: the credential's type.")
    ] = None,
    regex: Annotated[bool, flag("--regex", "The pattern is a regex.")] = False,
    agent: Annotated[str | None, option("NAME", "Only for this agent.")] = None,
) -> None:
    """Send a credential with tools' requests to some URLs."""
    with schemes.open_with_schemes() as app:
        mapping = app.auth.create_mapping(pattern, credential, scheme, regex, agent)
        print_outcome(mapping, f"Mapped {pattern} to credential {credential}.")


@mappings.command("delete")
def delete_mapping(
    index: Annotated[int, argument("INDEX", "As `mappings list` shows it.")],
) -> None:
    """Delete a mapping. Those after it move up."""
    with open_app(autoload=False) as app:
        mapping = app.auth.delete_mapping(index)
        print_outcome(mapping, f"Deleted the mapping of {mapping.pattern} to {mapping.credential}.")
