"""The built-in types of scheme: their options, and the credentials that they can present."""

from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from legate.domain.credentials import Scheme
from legate.domain.errors import ConfigurationError
from legate.domain.values import Frozen, explain

MCP_OAUTH = "mcp_oauth"

_PROTOCOL_PARAMETERS = {
    *("client_id", "client_secret", "code", "code_challenge", "code_challenge_method"),
    *("grant_type", "nonce", "redirect_uri", "response_type", "scope", "state"),
    *("body", "uri"),  # Authlib's own arguments.
}


def web_url(url: str) -> str:
    parts = urlsplit(url)
    plain = url.isascii() and url.isprintable() and " " not in url and "@" not in parts.netloc
    if not (plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
        raise ValueError("must be an http or https URL, with no user or password in it")
    return url


Url = Annotated[str, AfterValidator(web_url)]
Scopes = Annotated[list[str], BeforeValidator(lambda v: v.split() if isinstance(v, str) else v)]


class Options(Frozen):
    accepts: ClassVar[tuple[str, ...]]


class ApiKey(Options):
    accepts = ("api_key", "http_bearer")
    location: Literal["header", "query", "cookie"] = "header"
    parameter: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.~-]+$")] | None = None
    prefix: Annotated[str, Field(pattern=r"^[ -~]*$")] = ""


class Bearer(Options):
    accepts = ("http_bearer", "api_key")


class Basic(Options):
    accepts = ("basic",)


class OAuth2(Options):
    accepts = ("oauth2", "oidc")
    token_url: Url | None = None
    authorization_url: Url | None = None
    grant: Literal["authorization_code", "client_credentials", "password"] | None = None
    scopes: Scopes = []
    use_pkce: bool = True
    client_auth: Literal["client_secret_basic", "client_secret_post"] = "client_secret_basic"
    redirect_uri: Url | None = None
    parameters: dict[str, str] = {}
    resource: str | None = None
    """What the tokens are for (RFC 8707). Every request for one names it."""

    @property
    def flow(self) -> str:
        by_default = "authorization_code" if self.authorization_url else "client_credentials"
        return self.grant or by_default

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if taken := sorted(self.parameters.keys() & _PROTOCOL_PARAMETERS):
            raise ValueError(f"parameters cannot set {', '.join(taken)}")
        if not isinstance(self, Oidc):
            if not self.token_url:
                raise ValueError("it needs a token_url")
            if self.flow == "authorization_code" and not self.authorization_url:
                raise ValueError("the authorization_code grant needs an authorization_url")
        return self


class Oidc(OAuth2):
    """Options for OpenID Connect. URLs that are left out are discovered from the `issuer`."""

    issuer: Url
    userinfo_url: Url | None = None
    jwks_url: Url | None = None

    @property
    def flow(self) -> str:
        return self.grant or "authorization_code"


class McpOAuth(OAuth2):
    """Options that were discovered from an MCP server. Its tokens go to that `server` alone."""

    server: Url
    issuer: Url
    names_issuer: bool = False
    """True if the provider has promised to name itself in its redirects (RFC 9207)."""
    registered_for: Url | None = None
    """The redirect URI with which Legate registered the client, if it did."""

    def is_for(self, url: str) -> bool:
        return url.partition("#")[0].partition("?")[0] == self.server


class ServiceAccount(Options):
    accepts = ("service_account", "google_service_account")
    token_url: Url | None = None
    scopes: Scopes = []
    subject: str | None = None
    audience: str | None = None


class GoogleServiceAccount(Options):
    accepts = ("google_service_account", "service_account")
    token_url: Url | None = None
    scopes: Scopes = ["https://www.googleapis.com/auth/cloud-platform"]
    subject: str | None = None


TYPES: dict[str, type[Options]] = {
    "api_key": ApiKey,
    "http_bearer": Bearer,
    "basic": Basic,
    "oauth2": OAuth2,
    "oidc": Oidc,
    MCP_OAUTH: McpOAuth,
    "service_account": ServiceAccount,
    "google_service_account": GoogleServiceAccount,
}


def options_of(scheme: Scheme, credential_type: str | None = None) -> Options:
    """Validate a built-in scheme's options, and that it can present this type of credential."""
    kind = TYPES[scheme.type]
    if credential_type and credential_type not in kind.accepts:
        raise ConfigurationError(
            f"scheme {scheme.name!r} cannot present a credential of type {credential_type}"
        )
    try:
        return kind.model_validate(scheme.options)
    except ValidationError as error:
        message = f"scheme {scheme.name!r}: {explain(error)}"
        if scheme.name in TYPES:
            message += "; create a scheme that has one, and map the credential with it"
        raise ConfigurationError(message) from None
