"""`legate auth credentials`."""

import getpass
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli import layout
from legate.cli.auth_schemes import and_mappings, open_extended
from legate.cli.common import (
    AsJson,
    Force,
    confirm,
    fail,
    group,
    open_app,
    option,
    print_list,
    user_option,
)
from legate.cli.files import read_text
from legate.cli.terminal import err, out

if TYPE_CHECKING:
    from legate.application.auth_definitions import Credential

commands = group("Keep keys, passwords and clients' secrets.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The credential's name.")]
Secret = Annotated[str | None, option("SECRET", "Or ENV:NAME, or - to be asked for it.")]
Public = Annotated[str | None, option("TEXT", "Or ENV:NAME.")]
KeyFile = Annotated[Path | None, option("FILE", "The service account's key, in JSON.")]
Others = Annotated[list[str] | None, option("FIELD=SECRET", "Of a custom credential.")]
_TYPES = (
    "api_key, http_bearer, basic, oauth2, oidc, service_account, google_service_account or custom."
)


@commands.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the credentials, with their secrets masked."""
    with open_app(autoload=False) as app:
        print_list(
            app.auth.credentials(),
            {
                "NAME": lambda row: row.name,
                "TYPE": lambda row: row.type,
                "VALUES": lambda row: [f"{field}={value}" for field, value in row.values.items()],
            },
            as_json=as_json,
            more=None,
            empty="There are no credentials.",
        )


@commands.command()
def show(name: Name, as_json: AsJson = False) -> None:
    """Show a credential, with its secrets masked."""
    with open_app(autoload=False) as app:
        credential = app.auth.credential(name)
        if as_json:
            out.json(credential)
        else:
            layout.fields({"name": name, "type": credential.type, **credential.values})


@commands.command()
def create(
    context: typer.Context,
    name: Name,
    type: Annotated[str, typer.Option("--type", metavar="TYPE", help=_TYPES)],
    api_key: Secret = None,
    bearer_token: Secret = None,
    username: Public = None,
    password: Secret = None,
    client_id: Public = None,
    client_secret: Secret = None,
    service_account_key: Secret = None,
    service_account_key_file: KeyFile = None,
    value: Others = None,
    as_json: AsJson = False,
) -> None:
    """Store a credential. A required secret, or one given as -, is asked for or piped in."""
    from legate.auth.credentials import PUBLIC_FIELDS, fields_of

    wanted = [field for field in fields_of(type)[0] if field not in PUBLIC_FIELDS]
    values = _read(dict.fromkeys(wanted, "-") | _given(context, service_account_key_file, value))
    with open_app(autoload=False) as app:
        _report("Created", app.auth.create_credential(name, type, **values), as_json)
    if "client_secret" in fields_of(type)[1] and "client_secret" not in values:
        err.line(("It has no secret, as a public client. `--client-secret -` reads one.", "warn"))


@commands.command()
def rotate(
    context: typer.Context,
    name: Name,
    api_key: Secret = None,
    bearer_token: Secret = None,
    username: Public = None,
    password: Secret = None,
    client_id: Public = None,
    client_secret: Secret = None,
    service_account_key: Secret = None,
    service_account_key_file: KeyFile = None,
    value: Others = None,
    as_json: AsJson = False,
) -> None:
    """Replace a credential's values, and destroy the old ones and its tokens."""
    from legate.auth.credentials import PUBLIC_FIELDS

    with open_app(autoload=False) as app:
        secrets = [each for each in app.auth.credential(name).values if each not in PUBLIC_FIELDS]
        given = _given(context, service_account_key_file, value) or dict.fromkeys(secrets, "-")
        _report("Rotated", app.auth.rotate_credential(name, **_read(given)), as_json)


@commands.command()
def delete(name: Name, force: Force = False, as_json: AsJson = False) -> None:
    """Destroy a credential, with its tokens and its mappings."""
    with open_app(autoload=False) as app:
        app.auth.credential(name)
        mappings = [mapping for mapping in app.auth.mappings() if mapping.credential == name]
        what = f"credential {name}{and_mappings(mappings)}"
        confirm(f"delete {what}", force)
        app.auth.delete_credential(name, with_mappings=bool(mappings))
        if as_json:
            out.json({"deleted": name, "mappings": mappings})
        else:
            out.line(f"Deleted {what}.")


@commands.command("test")
def check(
    name: Name,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Also send it there, in a GET.")
    ] = None,
    user_id: Annotated[str | None, user_option("With this user's consent.")] = None,
    agent: Annotated[str | None, option("NAME", "With this agent's mappings.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check that a credential's variables are set and that its token can be had."""
    with open_extended() as app:
        found = app.auth.test_credential(name, url, user_id=user_id, agent=agent)
        if as_json:
            out.json(found)
        elif found.ok:
            out.line(f"Credential {name} works: {found.detail}.")
    if not found.ok:
        fail(found.detail)


def _given(
    context: typer.Context, file: Path | None, others: Sequence[str] | None
) -> dict[str, str]:
    """The options that are named for a credential's fields."""
    from legate.application.auth_definitions import as_keywords
    from legate.auth.credentials import FIELDS

    fields = {field for required, optional in FIELDS.values() for field in required + optional}
    given = {k: v for k, v in context.params.items() if k in fields and v is not None}
    if file:
        if "service_account_key" in given:
            fail("give one of --service-account-key and --service-account-key-file", 2)
        given["service_account_key"] = read_text(file)
    for field, equals, text in (item.partition("=") for item in others or ()):
        if not equals:
            fail("a --value is of the form FIELD=SECRET", 2)
        given[field] = text
    return as_keywords(given)


def _read(given: dict[str, str]) -> dict[str, str]:
    """With each `-` replaced, so that the secret is in no shell's history."""
    asked = [field for field, value in given.items() if value == "-"]
    if asked and sys.stdin.isatty():
        if "service_account_key" in asked:  # A terminal cuts so long a line.
            fail("give --service-account-key-file, or pipe the key in", 2)
        try:
            return given | {field: getpass.getpass(f"{field}: ") for field in asked}
        except EOFError:
            raise typer.Abort from None
    if len(asked) > 1:
        fail(f"standard input can give only one of {' and '.join(asked)}", 2)
    for field in asked:
        if not (text := read_text(None).rstrip("\n")):
            fail(f"give {field} as an option, or on standard input", 2)
        return given | {field: text}
    return given


def _report(verb: str, credential: "Credential", as_json: bool) -> None:
    if as_json:
        out.json(credential)
    else:
        out.line(f"{verb} credential {credential.name}.")
