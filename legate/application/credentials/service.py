"""`Legate.auth`: testing credentials, users' consents, and hooks, on top of the definitions."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args
from urllib.parse import parse_qsl

from legate.application.arguments import type_checked
from legate.application.context import AppContext
from legate.application.credentials import oauth_consent
from legate.application.credentials.check import CredentialCheck, check
from legate.application.credentials.definitions import AuthDefinitions
from legate.application.credentials.extensions import Hook, TokenNotice, extensions_of
from legate.application.credentials.oauth_consent import Consent
from legate.application.credentials.resolver import bind, schemes_for, using
from legate.application.sync import blocking, threaded
from legate.auth.schemes import TYPES
from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError
from legate.domain.validation import unknown
from legate.domain.values import Frozen, Json, canonical
from legate.runtime.masking import Masker

if TYPE_CHECKING:
    from legate.application.credentials.oauth_tokens import OAuthTokenCache


class AuthStatus(Frozen):
    """How many schemes, credentials and mappings there are, and of which types."""

    schemes: int
    credentials: int
    mappings: int
    scheme_types: list[str]
    credential_types: list[str]


@type_checked
class Auth(AuthDefinitions):
    def __init__(self, ctx: AppContext, waiting: oauth_consent.WaitingRuns) -> None:
        super().__init__(ctx)
        self._waiting = waiting

    def status(self) -> AuthStatus:
        registry = self._ctx.queries.auth()
        return AuthStatus(
            schemes=len(registry.schemes),
            credentials=len(registry.credentials),
            mappings=len(registry.mappings),
            scheme_types=sorted({each.type for each in registry.schemes.values()}),
            credential_types=sorted({each.type for each in registry.credentials.values()}),
        )

    def identity(self, credential: str, *, user_id: str | None = None) -> dict[str, Json] | None:
        """Return the verified OpenID claims of the account that the user consented with, if any."""
        caches = self._token_caches(self._ctx.masker(), credential, user_id)
        tokens = (cache.stored() for cache in caches)
        return next((token.claims for token in tokens if token and token.claims), None)

    status_async = threaded(status)
    identity_async = threaded(identity)

    async def test_credential_async(
        self,
        name: str,
        url: str | None = None,
        *,
        user_id: str | None = None,
        agent: str | None = None,
        mapped_only: bool = False,
    ) -> CredentialCheck:
        """Read a credential's variables, get its token, and with a `url` send it there in a GET.

        A credential without mappings may be sent to any URL, unless `mapped_only`.
        """
        registry = self._registry()
        registry.credential(name)
        is_mapped = any(mapping.credential == name for mapping in registry.mappings)
        if mapped_only and url is not None and not is_mapped:
            raise ConflictError(f"map credential {name!r} to the URL before testing it there")
        return await check(self._ctx, name, url, canonical(user_id), agent)

    async def start_consent_async(
        self, credential: str, *, user_id: str | None = None, scheme: str | None = None
    ) -> str:
        """Return the URL at which the user consents, ahead of any run or for those that wait."""
        mask = self._ctx.masker()
        cache = self._token_caches(mask, credential, user_id, scheme)[0]
        with using(credential, mask):
            return await cache.consent_url()

    async def finish_consent_async(self, url: str, *, resume: bool = True) -> Consent:
        """Take the URL to which the provider redirected, and continue the runs that waited."""
        query = dict(parse_qsl(canonical(url).strip().partition("#")[0].partition("?")[2]))
        consent = await oauth_consent.settle(self._ctx, self._waiting, query)
        return await self.resume_runs_async(consent) if resume else consent

    async def resume_runs_async(self, consent: Consent) -> Consent:
        """Continue the runs of a consent that was finished with `resume=False`."""
        return replace(consent, runs=await self._waiting.resume(consent.runs))

    async def revoke_consent_async(self, credential: str, *, user_id: str | None = None) -> None:
        """Destroy the user's tokens, so that the next call asks again."""
        caches = self._token_caches(self._ctx.masker(), credential, user_id)
        forgotten = [await cache.forget() for cache in caches]
        if not any(forgotten):
            raise NotFoundError(f"this user has not consented to credential {credential!r}")
        await self._scrub()

    test_credential = blocking(test_credential_async)
    start_consent = blocking(start_consent_async)
    finish_consent = blocking(finish_consent_async)
    resume_runs = blocking(resume_runs_async)
    revoke_consent = blocking(revoke_consent_async)

    def register_scheme(self, type: str, function: Callable[..., Any]) -> None:
        """Add a type of scheme: `function(request, values, **options)` gives the headers to add."""
        if type in (*TYPES, "custom"):
            raise ConfigurationError(f"the scheme type {type!r} is built in; choose another name")
        extensions_of(self._ctx).schemes[type] = function

    def on(self, hook: Hook, function: Callable[[TokenNotice], object]) -> None:
        """Call `function(notice)` when this happens to a token, in this process."""
        if hook not in get_args(Hook):
            raise ConfigurationError(unknown("hook", hook, get_args(Hook)))
        extensions_of(self._ctx).hooks.append((hook, function))

    def _token_caches(
        self, mask: Masker, credential: str, user_id: str | None, scheme: str | None = None
    ) -> list["OAuthTokenCache"]:
        """Return the user's token cache for each of the credential's schemes that asks consent."""
        from legate.application.credentials.oauth_tokens import OAuthTokenCache

        names = [scheme] if scheme else schemes_for(self._registry(), credential, None)
        bindings = [bind(self._ctx, mask, credential, name, canonical(user_id)) for name in names]
        if not (found := [binding for binding in bindings if binding.needs_consent]):
            raise ConfigurationError(f"credential {credential!r} has no scheme that asks consent")
        return [OAuthTokenCache(self._ctx, mask, binding) for binding in found]
