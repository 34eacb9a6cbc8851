"""The secrets that sign deliveries, inbound and outbound: `ENV:NAME` or a credential's name."""

from legate.application.context import AppContext
from legate.auth.credentials import ENV, checked_value, resolved
from legate.domain.agent.webhook import SECRET_FORM
from legate.domain.errors import ConfigurationError, ToolAuthError


def read_secret(ctx: AppContext, reference: str, where: str) -> str:
    """Return the secret behind a reference, and mask it from now on."""
    if reference.startswith(ENV):
        ctx.secret_variables |= {reference.removeprefix(ENV)}
    try:
        return resolved({"secret": check_secret(ctx, reference, where)})["secret"]
    except ToolAuthError as error:
        raise ConfigurationError(f"{where}: {error}") from None


def check_secret(ctx: AppContext, reference: str, where: str) -> str:
    """Validate a reference and return its stored value. A variable need not be set yet.

    No error quotes an unknown name, which may be the secret itself.
    """
    if reference.startswith(ENV):
        return checked_value(where, reference)
    if not (credential := ctx.keyring.registry().credentials.get(reference)):
        raise ConfigurationError(f"{where}: there is no such credential; {SECRET_FORM}")
    values = list(ctx.keyring.values(credential).values())
    if not values:
        raise ConfigurationError(f"{where}: credential {reference!r} has no values; rotate it")
    if credential.type not in ("api_key", "http_bearer", "custom") or len(values) != 1:
        raise ConfigurationError(
            f"{where}: credential {reference!r} is not a single key; use one of type api_key"
        )
    return values[0]
