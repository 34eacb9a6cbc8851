"""`legate auth schemes`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from legate.cli.app import open_app
from legate.cli.options import Force, argument, flag, group, option
from legate.cli.parsing import pairs, parse_state
from legate.cli.render.layout import print_fields
from legate.cli.render.lists import print_list
from legate.cli.render.terminal import confirm, print_outcome
from legate.formatting import wording

if TYPE_CHECKING:
    from legate.application.app import Legate
    from legate.domain.credentials import UrlMapping

commands = group("Define how credentials are sent.")

Name = Annotated[str, argument("NAME", "The scheme's name.")]
_TYPES = "api_key, http_bearer, basic, oauth2, oidc, service_account or google_service_account."


@contextmanager
def open_with_schemes() -> Iterator["Legate"]:
    """Open the application and load the project's tools, whose files may register schemes."""
    with open_app() as app:
        app.tools.list()
        yield app


def and_mappings(mappings: "list[UrlMapping]") -> str:
    patterns = ", ".join(mapping.pattern for mapping in mappings)
    return f" and {wording.count(len(mappings), 'mapping')} ({patterns})" if mappings else ""


@commands.command("list")
def list_() -> None:
    """List the schemes that were created."""
    with open_app(autoload=False) as app:
        print_list(
            app.auth.schemes(),
            ["name", "type"],
            empty=f"No scheme was created. Each type also works as a scheme: {_TYPES}",
        )


@commands.command()
def show(name: Name) -> None:
    """Show a scheme's options."""
    with open_app(autoload=False) as app:
        scheme = app.auth.scheme(name)
        print_fields(scheme, {"name": scheme.name, "type": scheme.type, **scheme.options})


@commands.command()
def create(
    name: Name,
    type: Annotated[str, option("TYPE", _TYPES, "--type")],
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
    use_pkce: Annotated[bool | None, flag("--use-pkce/--no-pkce", "PKCE is on by default.")] = None,
    send: Annotated[
        list[str] | None, option("NAME=TEXT", "A further parameter for the provider.")
    ] = None,
    option: Annotated[list[str] | None, option("KEY=JSON", "Any other option.")] = None,
) -> None:
    """Create a scheme."""
    from legate.application.credentials.definitions import as_keywords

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
    with open_with_schemes() as app:
        scheme = app.auth.create_scheme(name, type, **options)
        print_outcome(scheme, f"Created scheme {name}.")


@commands.command()
def delete(name: Name, force: Force = False) -> None:
    """Delete a scheme, with its mappings and the tokens obtained with it."""
    with open_app(autoload=False) as app:
        app.auth.scheme(name)
        mappings = [mapping for mapping in app.auth.mappings() if mapping.scheme == name]
        what = f"scheme {name}{and_mappings(mappings)}"
        confirm(f"delete {what}", force)
        app.auth.delete_scheme(name, with_mappings=bool(mappings))
        print_outcome({"deleted": name, "mappings": mappings}, f"Deleted {what}.")
