"""Find an MCP server's OAuth provider (RFC 9728 and 8414), and register with it (RFC 7591)."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx

from legate.auth.credentials import ENV
from legate.auth.oauth import same_issuer
from legate.auth.provider import Provider
from legate.domain.errors import ToolAuthError

_PARAMETER = re.compile(r'([\w-]+) *= *(?:"((?:[^"\\]|\\.)*)"|([^\s,]+))')
_RESOURCE = "/.well-known/oauth-protected-resource"
_OAUTH, _OPENID = "/.well-known/oauth-authorization-server", "/.well-known/openid-configuration"
_WITH_SECRET = ("client_secret_basic", "client_secret_post")


@dataclass(frozen=True)
class Metadata:
    """What a server and its provider say of themselves."""

    resource: str
    issuer: str
    names_issuer: bool
    authorization_url: str
    token_url: str
    registration_url: str | None
    scopes: list[str]
    auth_methods: list[str]

    @property
    def client_auth(self) -> str:
        """How a client that has a secret presents it."""
        return next((each for each in _WITH_SECRET if each in self.auth_methods), _WITH_SECRET[0])


def challenge_parameters(header: str) -> dict[str, str]:
    """Parse the parameters of a WWW-Authenticate header."""
    return {name.lower(): quoted or bare for name, quoted, bare in _PARAMETER.findall(header)}


async def discover(provider: Provider, url: str, challenge: str) -> Metadata:
    """Follow the WWW-Authenticate header of a server's 401, or else the well-known addresses."""
    asked = challenge_parameters(challenge)
    server = provider.checked(url.partition("?")[0], "address")
    origin, path = _split(server)
    places = asked.get("resource_metadata"), f"{origin}{_RESOURCE}{path}", origin + _RESOURCE
    # Before it had that document, the protocol took a server's origin for its provider.
    older = {"resource": server, "authorization_servers": [origin]}
    described = await _first(provider, filter(None, places), "resource") or older
    resource = provider.checked(described["resource"], "resource")
    if not _covers(resource, url):
        raise ToolAuthError(f"its metadata describes another resource, {resource}")
    issuers = _texts(described, "authorization_servers")
    issuer = provider.checked(issuers[0] if issuers else None, "issuer")
    found = await _provider_metadata(provider, issuer)
    scopes = asked.get("scope", "").split() or _texts(described, "scopes_supported")
    if scopes and "offline_access" in _texts(found, "scopes_supported"):
        scopes.append("offline_access")  # Some providers give no refresh token without it.
    registration = found.get("registration_endpoint")
    return Metadata(
        resource=resource,
        issuer=found["issuer"],
        names_issuer=found.get("authorization_response_iss_parameter_supported") is True,
        authorization_url=provider.checked(
            found.get("authorization_endpoint"), "authorization_endpoint"
        ),
        token_url=provider.checked(found.get("token_endpoint"), "token_endpoint"),
        registration_url=str(registration) if registration else None,
        scopes=list(dict.fromkeys(scopes)),
        auth_methods=_texts(found, "token_endpoint_auth_methods_supported"),
    )


async def register(
    provider: Provider, metadata: Metadata, redirect_uri: str, scopes: list[str]
) -> tuple[dict[str, str], str]:
    """Register a client. Returns its credential's values, and how it presents its secret."""
    if not metadata.registration_url:
        raise ToolAuthError(
            f"{metadata.issuer} lets no client register itself; create one there that redirects to "
            f"{redirect_uri}, and give the entry its `oauth.client_id`, or else give it a `token`"
        )
    is_local = urlsplit(redirect_uri).hostname in ("127.0.0.1", "localhost", "::1")
    method = "none" if "none" in metadata.auth_methods else metadata.client_auth
    client = {
        "client_name": "Legate",
        "application_type": "native" if is_local else "web",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
        **({"scope": " ".join(scopes)} if scopes else {}),
    }
    given = await provider.post(metadata.registration_url, client)
    method = given.get("token_endpoint_auth_method") or method
    has_secret = method != "none" and given.get("client_secret")
    values: dict[str, str] = {}
    for field in ("client_id", "client_secret") if has_secret else ("client_id",):
        # As a credential's value, `ENV:NAME` would send the provider that variable.
        if not isinstance(value := given.get(field), str) or value.strip().startswith(ENV):
            raise ToolAuthError(f"{metadata.registration_url} answered with no usable {field}")
        values[field] = value
    return values, method if method in _WITH_SECRET else metadata.client_auth


async def _provider_metadata(provider: Provider, issuer: str) -> dict[str, Any]:
    origin, path = _split(issuer)
    places = origin + _OAUTH + path, origin + _OPENID + path, origin + path + _OPENID
    if not (found := await _first(provider, places, "issuer")):
        raise ToolAuthError(f"{issuer} publishes no OAuth metadata")
    if not same_issuer(str(found["issuer"]), issuer):
        raise ToolAuthError(f"the metadata of {issuer} describes another issuer")
    if "S256" not in _texts(found, "code_challenge_methods_supported"):
        raise ToolAuthError(f"{issuer} does not offer PKCE with S256, which MCP requires")
    return found


async def _first(provider: Provider, urls: Iterable[str], key: str) -> dict[str, Any] | None:
    """Fetch the first of these documents that is there, and has the key."""
    for url in dict.fromkeys(urls):
        if (found := await provider.find(url)) and key in found:
            return found
    return None


def _covers(resource: str, url: str) -> bool:
    """True if a resource is the server at a URL, or all below a part of its path."""
    (origin, path), (own_origin, own_path) = _split(resource), _split(url)
    query, own_query = ({*parse_qsl(urlsplit(each).query)} for each in (resource, url))
    return origin == own_origin and f"{own_path}/".startswith(f"{path}/") and query <= own_query


def _split(url: str) -> tuple[str, str]:
    """Return a URL's origin, and its path without a final slash."""
    parsed = httpx.URL(url)
    path = parsed.raw_path.decode().partition("?")[0]
    return f"{parsed.scheme}://{parsed.netloc.decode()}", path.rstrip("/")


def _texts(document: dict[str, Any], key: str) -> list[str]:
    given = document.get(key)
    return [each for each in given if isinstance(each, str)] if isinstance(given, list) else []
