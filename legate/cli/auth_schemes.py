"""`legate auth schemes`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli import layout
from legate.cli.common import (
    AsJson,
    Force,
    confirm,
    group,
    open_app,
    option,
    pairs,
    parse_state,
    print_list,
)
from legate.cli.terminal import out
from legate.domain import wording

if TYPE_CHECKING:
    from legate.application.app import Legate
    from legate.domain.auth import UrlMapping

commands = group("Say how credentials are presented.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The scheme's name.")]
_TYPES = "api_key, http_bearer, basic, oauth2, oidc, service_account or google_service_account."


@contextmanager
def open_extended() -> Iterator["Legate"]:
    """With the project's tools loaded, since their files may register schemes."""
    with open_app() as app:
        app.tools.list()
        yield app


def and_mappings(mappings: "list[UrlMapping]") -> str:
    patterns = ", ".join(mapping.pattern for mapping in mappings)
    return f" and {wording.count(len(mappings), 'mapping')} ({patterns})" if mappings else ""


@commands.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the schemes that were created."""
    with open_app(autoload=False) as app:
        print_list(
            app.auth.schemes(),
            {"NAME": lambda row: row.name, "TYPE": lambda row: row.type},
            as_json=as_json,
            more=None,
            empty=f"No scheme was created. A type is one too: {_TYPES}",
        )


@commands.command()
def show(name: Name, as_json: AsJson = False) -> None:
    """Show a scheme's options."""
    with open_app(autoload=False) as app:
        scheme = app.auth.scheme(name)
        if as_json:
            out.json(scheme)
        else:
            layout.fields({"name": scheme.name, "type": scheme.type, **scheme.options})


@commands.command()
def create(
    name: Name,
    type: Annotated[str, typer.Option("--type", metavar="TYPE", help=_TYPES)],
    location: Annotated[str | None, option("WHERE", "header, query or cookie.")] = None,
    parameter: Annotated[str | None, option("NAME", "The API key's name there.")] = None,
    authorization_url: Annotated[str | None, option("URL", "Where users consent.")] = None,
    token_url: Annotated[str | None, option("URL", "Where tokens come from.")] = None,
    issuer: Annotated[str | None, option("URL", "The OpenID provider.")] = None,
    userinfo_url: Annotated[str | None, option("URL", "Where more claims are.")] = None,
    scopes: Annotated[str | None, option("TEXT", "Separated by spaces.")] = None,
    grant: Annotated[
        str | None, option("NAME", "authorization_code, client_credentials or password.")
    ] = None,
    use_pkce: Annotated[
        bool | None, typer.Option("--use-pkce/--no-pkce", help="PKCE is on by default.")
    ] = None,
    send: Annotated[
        list[str] | None, option("NAME=TEXT", "A further parameter for the provider.")
    ] = None,
    option: Annotated[list[str] | None, option("KEY=JSON", "Any other option.")] = None,
    as_json: AsJson = False,
) -> None:
    """Create a scheme."""
    from legate.application.auth_definitions import as_keywords

    options = {
        "location": location,
        "parameter": parameter,
        "authorization_url": authorization_url,
        "token_url": token_url,
        "issuer": issuer,
        "userinfo_url": userinfo_url,
        "scopes": scopes,
        "grant": grant,
        "use_pkce": use_pkce,
        "parameters": pairs(send or (), "NAME=TEXT") or None,
        **as_keywords(parse_state(option or (), "--option")),
    }
    with open_extended() as app:
        scheme = app.auth.create_scheme(name, type, **options)
        if as_json:
            out.json(scheme)
        else:
            out.line(f"Created scheme {name}.")


@commands.command()
def delete(name: Name, force: Force = False, as_json: AsJson = False) -> None:
    """Delete a scheme, with its mappings and the tokens that were got with it."""
    with open_app(autoload=False) as app:
        app.auth.scheme(name)
        mappings = [mapping for mapping in app.auth.mappings() if mapping.scheme == name]
        what = f"scheme {name}{and_mappings(mappings)}"
        confirm(f"delete {what}", force)
        app.auth.delete_scheme(name, with_mappings=bool(mappings))
        if as_json:
            out.json({"deleted": name, "mappings": mappings})
        else:
            out.line(f"Deleted {what}.")
