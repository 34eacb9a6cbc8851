"""`legate auth consent`: OAuth consent, without a server for the redirect."""

from typing import Annotated

import typer

from legate.cli.app import open_app
from legate.cli.commands.auth.credentials import Name
from legate.cli.options import argument, group, option, user_option
from legate.cli.render.result import EXIT_STATUSES, json_of, print_result
from legate.cli.render.terminal import err, out, print_outcome

commands = group("Give or revoke a user's consent to an OAuth credential.")

User = Annotated[str | None, user_option("Whose consent. Default: runs that have no user.")]


@commands.command()
def start(
    name: Name,
    user_id: User = None,
    scheme: Annotated[str | None, option("NAME", "Default: the scheme of its mapping.")] = None,
) -> None:
    """Print the URL at which a user consents."""
    with open_app(autoload=False) as app:
        url = app.auth.start_consent(name, user_id=user_id, scheme=scheme)
        if out.as_json:
            out.json({"url": url})
            return
        out.line(url)
        err.hint("If no server takes the redirect: legate auth consent finish 'ITS URL'")


@commands.command()
def finish(url: Annotated[str, argument("URL", "Where the provider redirected to.")]) -> None:
    """Take a provider's redirect, and continue the runs that waited for it."""
    with open_app() as app:
        consent = app.auth.finish_consent(url)
        if out.as_json:
            out.json(vars(consent) | {"runs": [json_of(app, run) for run in consent.runs]})
        else:
            outcome = "granted" if consent.granted else f"refused: {consent.refusal}"
            err.line(f"Consent to {consent.credential} is {outcome}.")
            for run in consent.runs:
                print_result(app, run, verbose=True)
    statuses = [EXIT_STATUSES[run.status] for run in consent.runs]
    raise typer.Exit(max(statuses, default=0) if consent.granted else 1)


def login(name: Name, user_id: User = None) -> None:
    """Sign in for an OAuth credential: print its link, and wait for the provider's redirect."""
    from legate.cli.commands.auth.redirect import listening

    with open_app(autoload=False) as app:
        url = app.auth.start_consent(name, user_id=user_id)
    with listening(url) as wait:
        if not wait:
            print_outcome({"url": url}, f"To sign in, open: {url}")
            err.hint("If no server takes the redirect: legate auth consent finish 'ITS URL'")
            return
        err.line(f"To sign in, open: {url}")
        err.hint("Waiting. From another machine: legate auth consent finish 'THE LAST URL'")
        redirect = wait()
    finish(redirect)


@commands.command()
def revoke(name: Name, user_id: User = None) -> None:
    """Destroy a user's tokens, so that the next call asks again."""
    with open_app(autoload=False) as app:
        app.auth.revoke_consent(name, user_id=user_id)
        print_outcome(
            {"revoked": name, "user_id": user_id}, f"Destroyed the user's tokens for {name}."
        )
