"""The secrets that sign deliveries, inbound and outbound: `ENV:NAME` or a credential's name."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from legate.application.core import Core
from legate.application.own_credentials import stored_for
from legate.auth.credentials import ENV, checked, resolved
from legate.domain.errors import ConfigurationError, ToolAuthError
from legate.domain.webhooks import SECRET_FORM

if TYPE_CHECKING:
    from legate.application.auth import Auth


def check_secret(core: Core, reference: str, where: str) -> None:
    """A variable need not be set here, as the server may have another environment."""
    _stored(core, reference, where)


def read_secret(core: Core, reference: str, where: str) -> str:
    """It is masked from then on, as credentials always are."""
    if reference.startswith(ENV):
        core.secret_variables |= {reference.removeprefix(ENV)}
    try:
        return resolved({"secret": _stored(core, reference, where)})["secret"]
    except ToolAuthError as error:
        raise ConfigurationError(f"{where}: {error}") from None


def _stored(core: Core, reference: str, where: str) -> str:
    """No error quotes a name that is unknown, since it may be the secret itself."""
    if reference.startswith(ENV):
        try:
            return checked("custom", {"secret": reference})["secret"]
        except ConfigurationError as error:
            raise ConfigurationError(where + str(error).removeprefix("secret")) from None
    if not (credential := core.keyring.registry().credentials.get(reference)):
        raise ConfigurationError(f"{where}: there is no such credential; {SECRET_FORM}")
    values = list(core.keyring.values(credential).values())
    if credential.type not in ("api_key", "http_bearer", "custom") or len(values) != 1:
        raise ConfigurationError(
            f"{where}: credential {reference!r} is not a single key; use one of type api_key"
        )
    return values[0]


def named_secret(auth: Auth, given: str, owner: str) -> AbstractContextManager[str]:
    """What names the secret `given`. A literal one becomes a credential, unless the block fails."""
    if given.startswith(ENV) or given in (each.name for each in auth.credentials()):
        return nullcontext(given)
    return stored_for(auth, owner, "api_key", api_key=given)
