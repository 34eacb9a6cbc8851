"""Access tokens: kept in the vault, and renewed by one caller while the others wait."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import UTC, datetime
from secrets import token_urlsafe

from legate.application.context import AppContext
from legate.application.credentials.extensions import Hook, TokenNotice, extensions_of
from legate.application.credentials.resolver import Binding
from legate.auth import service_accounts
from legate.auth.access import ConsentNeeded
from legate.auth.oauth import Challenge, Client
from legate.auth.provider import GrantRefused, Provider, Token
from legate.auth.schemes import GoogleServiceAccount, OAuth2, ServiceAccount
from legate.domain.errors import LegateError, ToolAuthError
from legate.domain.values import Frozen, to_json
from legate.runtime.masking import Masker
from legate.store import vault

TIME_LIMIT_S: float = 20


class OpenConsent(Frozen):
    """A consent that a person has yet to give."""

    credential: str
    scheme: str
    user_id: str | None
    challenge: Challenge


def callback_url(ctx: AppContext) -> str:
    return f"{ctx.settings.public_url}/auth/callback"


def state_id(state: str) -> str:
    """Digest a consent's `state` for its vault entry's name, which is stored unsealed."""
    return hashlib.sha256(state.encode(errors="replace")).hexdigest()


class OAuthTokenCache:
    """The tokens of one credential and scheme, and of one user if the scheme asks consent."""

    def __init__(self, ctx: AppContext, mask: Masker, binding: Binding) -> None:
        self._ctx = ctx
        self._mask = mask
        self._binding = binding
        self._entry = binding.entry("token")
        self._provider = Provider(ctx.settings.allow_private_auth_urls, mask.learn)

    async def get(self) -> str:
        if token := await self.current():
            return token
        raise ConsentNeeded(self._binding.credential.name, await self.consent_url())

    async def current(self) -> str | None:
        """Return the access token, renewed if it is due. None if the user must consent first."""
        token = self.stored()
        if not token or token.is_due:
            # A refresh token may be good only once, so its successor is kept even after a cancel.
            token = await asyncio.shield(self._renew(token))
        return token.access_token if token else None

    def stored(self) -> Token | None:
        if not (found := vault.read(self._ctx.log, self._entry)):
            return None
        token = Token(**found)
        self._mask.learn(token.access_token, token.refresh_token)
        return token

    async def invalidate(self, access_token: str) -> bool:
        """Mark a rejected token as expired. True if a new one can be had without a person."""
        async with in_time(), self._lock():
            token = self.stored()
            if token and token.access_token == access_token and token.expires_at != 0:
                await self._keep(self._entry, token.model_copy(update={"expires_at": 0.0}))
                await self._tell("invalidated", token)
        return not self._binding.needs_consent or bool(token and token.refresh_token)

    async def forget(self) -> bool:
        async with in_time(), self._lock():
            if token := self.stored():
                await self._drop(token)
        return token is not None

    async def consent_url(self) -> str:
        binding, state = self._binding, token_urlsafe(32)
        async with in_time():
            url, challenge = await self._client().consent_url(state, callback_url(self._ctx))
        asked = OpenConsent(
            credential=binding.credential.name,
            scheme=binding.scheme.name,
            user_id=binding.user_id,
            challenge=challenge,
        )
        await self._keep((*binding.entry("consent"), state_id(state)), asked)
        return url

    async def exchange(self, code: str, challenge: Challenge, issuer: str | None) -> None:
        async with in_time(), self._lock():
            await self._keep(self._entry, await self._client().exchange(code, challenge, issuer))

    async def _renew(self, seen: Token | None) -> Token | None:
        """Renew the token, unless another caller has. None if the user must consent first."""
        old = seen
        try:
            async with in_time(), self._lock():
                old = self.stored()
                if old and old != seen and old.expires_at != 0:
                    return old  # Whoever had the lock has renewed it.
                if self._binding.needs_consent and not (old and old.refresh_token):
                    return None if not old or old.is_stale else old
                if old and old.expires_at:
                    await self._tell("before_expiry", old)
                new = await self._fetch(old)
                await self._keep(self._entry, new)
        except LegateError as error:
            if old:
                await self._tell("refresh_failure", old, self._mask(str(error)))
            if old and not old.is_stale and not isinstance(error, GrantRefused):
                return old
            raise
        if old:
            await self._tell("refresh_success", new)
        return new

    async def _fetch(self, old: Token | None) -> Token:
        options = self._binding.options
        if isinstance(options, ServiceAccount | GoogleServiceAccount):
            return await service_accounts.fetch(self._provider, options, self._binding.values)
        if not (old and self._binding.needs_consent):
            return await self._client().fetch()
        try:
            return await self._client().refresh(old)
        except GrantRefused as error:
            await self._drop(old)
            raise GrantRefused(
                f"the user's grant has expired or was revoked ({error}); "
                "the next call asks for consent again"
            ) from None

    def _client(self) -> Client:
        assert isinstance(self._binding.options, OAuth2)
        return Client(self._provider, self._binding.options, self._binding.values)

    def _lock(self) -> AbstractAsyncContextManager[None]:
        """Lock the token's vault entry. Erasing a user takes the same lock."""
        return self._ctx.log.locks.hold(("secret", to_json(self._entry)))

    async def _keep(self, entry: vault.Entry, record: Frozen) -> None:
        ctx, credential = self._ctx, self._binding.credential
        await vault.write(ctx.log, entry, record.model_dump(), await ctx.actor_id())
        if ctx.keyring.registry().credentials.get(credential.name) != credential:
            await vault.destroy(ctx.log, vault.starting_with(ctx.log, *entry), await ctx.actor_id())
            raise GrantRefused("it has just been rotated or deleted")

    async def _drop(self, token: Token) -> None:
        names = vault.starting_with(self._ctx.log, *self._entry)
        await vault.destroy(self._ctx.log, names, await self._ctx.actor_id())
        await self._tell("invalidated", token)

    async def _tell(self, hook: Hook, token: Token, error: str | None = None) -> None:
        binding = self._binding
        notice = TokenNotice(
            hook=hook,
            credential=binding.credential.name,
            scheme=binding.scheme.name,
            user_id=binding.user_id if binding.needs_consent else None,
            expires_at=datetime.fromtimestamp(token.expires_at, UTC) if token.expires_at else None,
            error=error,
        )
        await extensions_of(self._ctx).tell(notice, self._mask)


@asynccontextmanager
async def in_time() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(TIME_LIMIT_S):
            yield
    except TimeoutError:
        raise ToolAuthError(f"its provider did not answer within {TIME_LIMIT_S:g} s") from None
