"""Exchanging a service account's signed assertion for a token (RFC 7523)."""

from typing import Any, NoReturn
from urllib.parse import parse_qs

from authlib.oauth2.rfc6749.parameters import prepare_token_request
from authlib.oauth2.rfc7523 import JWTBearerGrant
from joserfc.errors import JoseError
from joserfc.jwk import RSAKey

from legate.auth.credentials import Values, account_in
from legate.auth.provider import Provider, Token
from legate.auth.schemes import GoogleServiceAccount, ServiceAccount
from legate.domain.errors import ToolAuthError


async def fetch(
    provider: Provider, options: ServiceAccount | GoogleServiceAccount, values: Values
) -> Token:
    account = account_in(values["service_account_key"])
    if not (url := options.token_url or account.get("token_uri")):
        raise ToolAuthError("its key has no token_uri, and its scheme no token_url")
    try:
        if isinstance(options, ServiceAccount):
            assertion = _signed(account, options, url)
        else:
            assertion = _signed_for_google(account, options, url)
    except (JoseError, ValueError, TypeError):
        raise ToolAuthError("its private_key is not an RSA key in PEM form") from None
    provider.hide(assertion)
    body = prepare_token_request(JWTBearerGrant.GRANT_TYPE, assertion=assertion)
    token, _ = await provider.token(url, body)
    return token


def _signed(account: Values, options: ServiceAccount, url: str) -> str:
    key_id = account.get("private_key_id")
    return JWTBearerGrant.sign(
        RSAKey.import_key(account["private_key"]),
        issuer=account["client_email"],
        audience=options.audience or url,
        subject=options.subject or account["client_email"],
        claims={"scope": " ".join(options.scopes)} if options.scopes else None,
        header={"alg": "RS256"} | ({"kid": key_id} if key_id else {}),
    )


class _Prepared(Exception):
    """Carries the form that google-auth would send, by a blocking call that has no guard."""


def _signed_for_google(account: Values, options: GoogleServiceAccount, url: str) -> str:
    from google.oauth2 import service_account

    def intercept(*, body: bytes, **_: object) -> NoReturn:
        raise _Prepared(body.decode())

    untyped: Any = service_account.Credentials
    credentials = untyped.from_service_account_info(
        {**account, "token_uri": url}, scopes=options.scopes, subject=options.subject
    )
    try:
        credentials.refresh(intercept)
    except _Prepared as form:
        return parse_qs(str(form))["assertion"][0]
    raise ToolAuthError("its key is for another cloud than googleapis.com")
