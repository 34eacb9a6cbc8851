"""`legate auth credentials`."""

import getpass
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli.app import open_app
from legate.cli.commands.auth.schemes import and_mappings, open_with_schemes
from legate.cli.files import read_text
from legate.cli.options import Force, argument, group, option, user_option
from legate.cli.render.layout import print_fields
from legate.cli.render.lists import print_list
from legate.cli.render.terminal import confirm, err, fail, out, print_outcome

if TYPE_CHECKING:
    from legate.application.credentials.definitions import Credential

commands = group("Keep keys, passwords and clients' secrets.")

Name = Annotated[str, argument("NAME", "The credential's name.")]
Secret = Annotated[str | None, option("SECRET", "Or ENV:NAME, or - to be asked for it.")]
Public = Annotated[str | None, option("TEXT", "Or ENV:NAME.")]
KeyFile = Annotated[Path | None, option("FILE", "The service account's key, in JSON.")]
Others = Annotated[list[str] | None, option("FIELD=SECRET", "A field of a custom credential.")]
_NOT_FIELDS = ("name", "type", "service_account_key_file", "value")
_TYPES = (
    "api_key, http_bearer, basic, oauth2, oidc, service_account, google_service_account or custom."
)


@commands.command("list")
def list_() -> None:
    """List the credentials, with their secrets masked."""
    with open_app(autoload=False) as app:
        print_list(
            app.auth.credentials(),
            [
                "name",
                "type",
                ("VALUES", lambda row: [f"{field}={value}" for field, value in row.values.items()]),
            ],
            empty="There are no credentials.",
        )


@commands.command()
def show(name: Name) -> None:
    """Show a credential, with its secrets masked."""
    with open_app(autoload=False) as app:
        credential = app.auth.credential(name)
        print_fields(credential, {"name": name, "type": credential.type, **credential.values})


@commands.command()
def create(
    context: typer.Context,
    name: Name,
    type: Annotated[str, option("TYPE", _TYPES, "--type")],
    api_key: Secret = None,
    bearer_token: Secret = None,
    username: Public = None,
    password: Secret = None,
    client_id: Public = None,
    client_secret: Secret = None,
    service_account_key: Secret = None,
    service_account_key_file: KeyFile = None,
    value: Others = None,
) -> None:
    """Store a credential. A required secret, or one given as -, is asked for or piped in."""
    from legate.application.credentials.definitions import optional_secrets, required_secrets

    asked = dict.fromkeys(required_secrets(type), "-")
    values = _read(asked | _given(context, service_account_key_file, value))
    with open_app(autoload=False) as app:
        _report("Created", app.auth.create_credential(name, type, **values))
    if "client_secret" in optional_secrets(type) and "client_secret" not in values:
        err.warn("It has no secret, as a public client. `--client-secret -` reads one.")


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
) -> None:
    """Replace a credential's values, and destroy the old ones and its tokens."""
    from legate.application.credentials.definitions import secret_fields

    with open_app(autoload=False) as app:
        secrets = secret_fields(app.auth.credential(name).values)
        given = _given(context, service_account_key_file, value) or dict.fromkeys(secrets, "-")
        _report("Rotated", app.auth.rotate_credential(name, **_read(given)))


@commands.command()
def delete(name: Name, force: Force = False) -> None:
    """Destroy a credential, with its tokens and its mappings."""
    with open_app(autoload=False) as app:
        app.auth.credential(name)
        mappings = [mapping for mapping in app.auth.mappings() if mapping.credential == name]
        what = f"credential {name}{and_mappings(mappings)}"
        confirm(f"delete {what}", force)
        app.auth.delete_credential(name, with_mappings=bool(mappings))
        print_outcome({"deleted": name, "mappings": mappings}, f"Deleted {what}.")


@commands.command("test")
def check(
    name: Name,
    url: Annotated[str | None, option("URL", "Also send it there, in a GET.", "--url")] = None,
    user_id: Annotated[str | None, user_option("With this user's consent.")] = None,
    agent: Annotated[str | None, option("NAME", "With this agent's mappings.")] = None,
) -> None:
    """Check that a credential's variables are set and that a token can be obtained."""
    with open_with_schemes() as app:
        found = app.auth.test_credential(name, url, user_id=user_id, agent=agent)
        if out.as_json:
            out.json(found)
        elif found.ok:
            out.line(f"Credential {name} works: {found.detail}.")
    if not found.ok:
        fail(found.detail)


def _given(
    context: typer.Context, file: Path | None, others: Sequence[str] | None
) -> dict[str, str]:
    """Collect the credential's fields from the command's options."""
    from legate.application.credentials.definitions import as_keywords

    given = {k: v for k, v in context.params.items() if k not in _NOT_FIELDS and v is not None}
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
    """Replace each `-` with a secret from a prompt or a pipe, to keep it out of history."""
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
    if not asked:
        return given
    if not (text := read_text(None).rstrip("\n")):
        fail(f"give {asked[0]} as an option, or on standard input", 2)
    return given | {asked[0]: text}


def _report(verb: str, credential: "Credential") -> None:
    print_outcome(credential, f"{verb} credential {credential.name}.")
