"""The grants of OAuth 2, and what OpenID Connect adds to them."""

from secrets import token_urlsafe
from typing import Any

from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from legate.auth.credentials import Values
from legate.auth.provider import ClientRefused, Provider, Token
from legate.auth.schemes import McpOAuth, OAuth2, Oidc
from legate.domain.errors import LegateError, ToolAuthError
from legate.domain.values import Frozen

# Neither "none" nor an HMAC, for which a published key would do as the secret.
_ALGORITHMS = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_CLOCK_SKEW_S = 60


class Challenge(Frozen):
    """The values that are kept while a person is at the provider, to check their return."""

    redirect_uri: str
    verifier: str | None
    nonce: str | None


class Client:
    def __init__(self, provider: Provider, options: OAuth2, values: Values) -> None:
        self._provider = provider
        self._options = options
        self._values = values
        self._discovered: dict[str, Any] = {}

    async def consent_url(self, state: str, redirect_uri: str) -> tuple[str, Challenge]:
        options, extra = self._options, self._options.parameters | self._resource
        challenge = Challenge(
            redirect_uri=options.redirect_uri or redirect_uri,
            verifier=token_urlsafe(48) if options.use_pkce else None,
            nonce=token_urlsafe(24) if isinstance(options, Oidc) else None,
        )
        if isinstance(options, McpOAuth):
            _check_redirect(options, challenge.redirect_uri)
        if challenge.verifier:
            extra["code_challenge"] = create_s256_code_challenge(challenge.verifier)
            extra["code_challenge_method"] = "S256"
        scopes = ["openid", *options.scopes] if challenge.nonce else options.scopes
        url = prepare_grant_uri(
            await self._url(options.authorization_url, "authorization_endpoint"),
            self._values["client_id"],
            "code",
            challenge.redirect_uri,
            list(dict.fromkeys(scopes)),
            state,
            nonce=challenge.nonce,
            **extra,
        )
        return url, challenge

    async def exchange(self, code: str, challenge: Challenge, issuer: str | None) -> Token:
        """Exchange a code for a token. `issuer` is the one that the redirect named (RFC 9207)."""
        options = self._options
        self._provider.hide(code, challenge.verifier)
        if isinstance(options, Oidc | McpOAuth):
            if issuer and not same_issuer(issuer, options.issuer):
                raise ToolAuthError(f"the redirect came from another issuer than {options.issuer}")
            if not issuer and isinstance(options, McpOAuth) and options.names_issuer:
                raise ToolAuthError(f"the redirect does not name its issuer, {options.issuer}")
        token, id_token = await self._ask(
            "authorization_code",
            code=code,
            redirect_uri=challenge.redirect_uri,
            code_verifier=challenge.verifier,
        )
        if not isinstance(options, Oidc):
            return token
        claims = await self._verified(options, id_token, token, challenge)
        info = await self._user_info(options, token, claims["sub"])
        return token.model_copy(update={"claims": info | claims})

    async def refresh(self, old: Token) -> Token:
        new, _ = await self._ask("refresh_token", refresh_token=old.refresh_token)
        kept = {"refresh_token": new.refresh_token or old.refresh_token, "claims": old.claims}
        return new.model_copy(update=kept)

    async def is_refused(self, redirect_uri: str) -> bool:
        """True if the provider refuses the client itself, which it checks before a made-up code."""
        fields = {"code": token_urlsafe(24), "code_verifier": token_urlsafe(48)}
        try:
            await self._ask("authorization_code", redirect_uri=redirect_uri, **fields)
        except LegateError as error:
            return isinstance(error, ClientRefused)
        return False

    async def fetch(self) -> Token:
        """Get a token by a grant that needs no person."""
        options = self._options
        needed = ("username", "password") if options.flow == "password" else ()
        if not all(field in self._values for field in needed):
            raise ToolAuthError("the password grant needs its username and password")
        fields = options.parameters | {field: self._values[field] for field in needed}
        token, _ = await self._ask(options.flow, scope=options.scopes, **fields)
        return token

    @property
    def _resource(self) -> dict[str, str]:
        named = self._options.resource or self._options.parameters.get("resource")
        return {"resource": named} if named else {}

    async def _ask(self, grant: str, /, **fields: Any) -> tuple[Token, object]:
        secret = self._values.get("client_secret")
        method = self._options.client_auth if secret else "none"
        url, headers, body = ClientAuth(self._values["client_id"], secret, method).prepare(
            "POST",
            await self._url(self._options.token_url, "token_endpoint"),
            {},
            prepare_token_request(grant, **fields | self._resource),
        )
        self._provider.hide(headers.get("Authorization", "").removeprefix("Basic "))
        return await self._provider.token(url, body, headers)

    async def _url(self, given: str | None, name: str) -> str:
        return self._provider.checked(given or (await self._metadata()).get(name), name)

    async def _metadata(self) -> dict[str, Any]:
        if isinstance(self._options, Oidc) and not self._discovered:
            issuer = self._options.issuer
            url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
            found = await self._provider.get(url)
            if not same_issuer(str(found.get("issuer")), issuer):
                raise ToolAuthError(f"{url} describes another issuer than {issuer}")
            self._discovered = found
        return self._discovered

    async def _verified(
        self, options: Oidc, id_token: object, token: Token, challenge: Challenge
    ) -> dict[str, Any]:
        if not isinstance(id_token, str):
            raise ToolAuthError("the provider gave no ID token")
        keys: Any = await self._provider.get(await self._url(options.jwks_url, "jwks_uri"))
        issuer = self._discovered.get("issuer", options.issuer)
        expected = {
            "client_id": self._values["client_id"],
            "nonce": challenge.nonce,
            "access_token": token.access_token,
        }
        try:
            signed = jwt.decode(id_token, KeySet.import_key_set(keys), _ALGORITHMS)
            claims = CodeIDToken(signed.claims, signed.header, {"iss": {"value": issuer}}, expected)
            claims.validate(leeway=_CLOCK_SKEW_S)
        except (JoseError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise ToolAuthError(f"the ID token is not valid: {error}") from None
        return dict(claims)

    async def _user_info(self, options: Oidc, token: Token, subject: str) -> dict[str, Any]:
        """Fetch the user's claims, only if `userinfo_url` is set: it may refuse the token."""
        if not options.userinfo_url:
            return {}
        bearer = {"Authorization": f"Bearer {token.access_token}"}
        info = await self._provider.get(options.userinfo_url, bearer)
        if info.get("sub") != subject:
            raise ToolAuthError(f"{options.userinfo_url} describes another user than the ID token")
        return info


def _check_redirect(options: McpOAuth, redirect_uri: str) -> None:
    if options.registered_for not in (None, redirect_uri):
        raise ToolAuthError(
            f"it is registered to redirect to {options.registered_for}, and not to {redirect_uri}; "
            "set LEGATE_PUBLIC_URL as it was, or delete the credential and let users consent again"
        )


def same_issuer(one: str, other: str) -> bool:
    return one.rstrip("/") == other.rstrip("/")
