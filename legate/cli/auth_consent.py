"""`legate auth consent`: a user's consent, with no server to take the redirect."""

from typing import Annotated

import typer

from legate.cli.auth_credentials import Name
from legate.cli.common import AsJson, group, open_app, option, user_option
from legate.cli.report import (
    EXIT_STATUSES,
    json_of,
    print_answer,
    print_faults,
    print_summary,
    print_waits,
)
from legate.cli.terminal import err, out

commands = group("Give or take back a user's consent to an OAuth credential.")

User = Annotated[str | None, user_option("Whose. Default: that of runs with no user.")]


@commands.command()
def start(
    name: Name,
    user_id: User = None,
    scheme: Annotated[str | None, option("NAME", "Default: its mapping's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print the URL at which a user consents."""
    with open_app(autoload=False) as app:
        url = app.auth.start_consent(name, user_id=user_id, scheme=scheme)
        if as_json:
            out.json({"url": url})
            return
        out.line(url)
        err.line(("If no server takes the redirect: legate auth consent finish 'ITS URL'", "dim"))


@commands.command()
def finish(
    url: Annotated[str, typer.Argument(metavar="URL", help="Where the provider redirected to.")],
    as_json: AsJson = False,
) -> None:
    """Take a provider's redirect, and continue the runs that waited for it."""
    with open_app() as app:
        consent = app.auth.finish_consent(url)
        if as_json:
            out.json(vars(consent) | {"runs": [json_of(app, run) for run in consent.runs]})
        else:
            outcome = "granted" if consent.granted else f"refused: {consent.refusal}"
            err.line(f"Consent to {consent.credential} is {outcome}.")
            for run in consent.runs:
                print_answer(run, out)
                print_faults(run)
                print_waits(run)
                print_summary(run)
    statuses = [EXIT_STATUSES[run.status] for run in consent.runs]
    raise typer.Exit(max(statuses, default=0) if consent.granted else 1)


@commands.command()
def revoke(name: Name, user_id: User = None, as_json: AsJson = False) -> None:
    """Destroy a user's tokens, so that the next call asks again."""
    with open_app(autoload=False) as app:
        app.auth.revoke_consent(name, user_id=user_id)
        if as_json:
            out.json({"revoked": name, "user_id": user_id})
        else:
            out.line(f"Destroyed the user's tokens for {name}.")
