"""Outbound authentication, as a program, the command line and the server see it."""

from collections.abc import Callable
from typing import Any, get_args
from urllib.parse import parse_qsl

from legate.application import consent
from legate.application.arguments import type_checked
from legate.application.auth_definitions import AuthDefinitions
from legate.application.binding import Binding, bind, find_credential, schemes_for, using
from legate.application.blocking import run_blocking
from legate.application.consent import Consent
from legate.application.core import Core
from legate.application.credential_check import CredentialCheck, check
from legate.application.extensions import Hook, TokenNotice, extensions_of
from legate.application.running import Runner
from legate.auth.schemes import TYPES
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.names import unknown
from legate.domain.values import Frozen, Json, canonical
from legate.runtime.masking import Masker


class AuthStatus(Frozen):
    """How many have been created, and of which types."""

    schemes: int
    credentials: int
    mappings: int
    scheme_types: list[str]
    credential_types: list[str]


@type_checked
class Auth(AuthDefinitions):
    def __init__(self, core: Core, runner: Runner) -> None:
        super().__init__(core)
        self._runner = runner

    def status(self) -> AuthStatus:
        registry = self._registry()
        return AuthStatus(
            schemes=len(registry.schemes),
            credentials=len(registry.credentials),
            mappings=len(registry.mappings),
            scheme_types=sorted({each.type for each in registry.schemes.values()}),
            credential_types=sorted({each.type for each in registry.credentials.values()}),
        )

    def test_credential(
        self,
        name: str,
        url: str | None = None,
        *,
        user_id: str | None = None,
        agent: str | None = None,
    ) -> CredentialCheck:
        """Read its variables, get its token, and with a `url` send it there in a GET."""
        find_credential(self._registry(), name)
        return run_blocking(check(self._core, name, url, canonical(user_id), agent))

    def start_consent(
        self, credential: str, *, user_id: str | None = None, scheme: str | None = None
    ) -> str:
        """The URL at which the user consents, ahead of any run or for those that wait."""
        from legate.application.tokens import Tokens

        mask = self._core.masker()
        binding = self._consenting(mask, credential, user_id, scheme)[0]
        with using(credential, mask):
            return run_blocking(Tokens(self._core, mask, binding).consent_url())

    def finish_consent(self, url: str, *, resume: bool = True) -> Consent:
        """Take the URL to which the provider redirected, and continue the runs that waited."""
        query = dict(parse_qsl(canonical(url).strip().partition("#")[0].partition("?")[2]))
        settled = run_blocking(consent.settle(self._runner, query))
        return continue_runs(self, settled) if resume else settled

    def revoke_consent(self, credential: str, *, user_id: str | None = None) -> None:
        """Destroy the user's tokens, so that the next call asks again."""
        from legate.application.tokens import Tokens

        mask = self._core.masker()
        bindings = self._consenting(mask, credential, user_id)
        forgotten = [run_blocking(Tokens(self._core, mask, each).forget()) for each in bindings]
        if not any(forgotten):
            raise NotFoundError(f"this user has not consented to credential {credential!r}")
        self._scrub()

    def identity(self, credential: str, *, user_id: str | None = None) -> dict[str, Json] | None:
        """The verified OpenID claims of the account that the user consented with, if they have."""
        from legate.application.tokens import Tokens

        mask = self._core.masker()
        bindings = self._consenting(mask, credential, user_id)
        tokens = (Tokens(self._core, mask, each).stored() for each in bindings)
        return next((token.claims for token in tokens if token and token.claims), None)

    def register_scheme(self, type: str, function: Callable[..., Any]) -> None:
        """Add a type of scheme: `function(request, values, **options)` gives the headers to add."""
        if type in (*TYPES, "custom"):
            raise ConfigurationError(f"the scheme type {type!r} is built in; choose another name")
        extensions_of(self._core).schemes[type] = function

    def on(self, hook: Hook, function: Callable[[TokenNotice], object]) -> None:
        """Call `function(notice)` when this happens to a token, in this process."""
        if hook not in get_args(Hook):
            raise ConfigurationError(unknown("hook", hook, get_args(Hook)))
        extensions_of(self._core).hooks.append((hook, function))

    def _consenting(
        self, mask: Masker, credential: str, user_id: str | None, scheme: str | None = None
    ) -> list[Binding]:
        names = [scheme] if scheme else schemes_for(self._registry(), credential, None)
        bindings = [bind(self._core, mask, credential, name, canonical(user_id)) for name in names]
        if not (found := [binding for binding in bindings if binding.needs_consent]):
            raise ConfigurationError(f"credential {credential!r} has no scheme that asks consent")
        return found


def continue_runs(auth: Auth, settled: Consent) -> Consent:
    return run_blocking(consent.go_on(auth._runner, settled))
