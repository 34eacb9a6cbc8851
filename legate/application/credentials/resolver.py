"""A credential and a scheme, looked up and ready for use."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from legate.application.context import AppContext
from legate.application.credentials.extensions import extensions_of
from legate.auth import credentials
from legate.auth.schemes import MCP_OAUTH, TYPES, McpOAuth, OAuth2, Options, options_of
from legate.domain.credentials import AuthRegistry, CredentialStored, Scheme
from legate.domain.errors import LegateError, ToolAuthError
from legate.domain.values import digest
from legate.runtime.masking import Masker

_STATIC = ("api_key", "http_bearer", "basic")


@dataclass(frozen=True)
class Binding:
    """A credential with its scheme and its values, for use on behalf of `user_id`.

    `options` is None for a scheme type that the program has registered.
    """

    credential: CredentialStored
    scheme: Scheme
    options: Options | None
    user_id: str | None
    values: credentials.Values = field(repr=False)

    @property
    def has_tokens(self) -> bool:
        return self.options is not None and self.scheme.type not in _STATIC

    @property
    def needs_consent(self) -> bool:
        return isinstance(self.options, OAuth2) and self.options.flow == "authorization_code"

    def entry(self, kind: str) -> tuple[str | None, ...]:
        """Name the vault entry of its token or its consents.

        The name holds the user, the credential and the scheme, so deleting any of them finds it.
        """
        owner = ("user", self.user_id) if self.needs_consent else ()
        return (*owner, kind, self.credential.secret, scheme_id(self.scheme))


def scheme_id(scheme: Scheme) -> str:
    return digest(scheme.model_dump())


def scheme_types(ctx: AppContext) -> set[str]:
    """Return the names of the built-in scheme types and of the program's own."""
    return {*TYPES, *extensions_of(ctx).schemes}


def mcp_options(registry: AuthRegistry, credential: str) -> McpOAuth | None:
    """Return the options of a credential that was made for an MCP server. None for any other."""
    scheme = registry.schemes.get(credential)
    if scheme and scheme.type == MCP_OAUTH and credential in registry.credentials:
        return McpOAuth.model_validate(scheme.options)
    return None


def schemes_for(registry: AuthRegistry, credential: str, agent: str | None) -> list[str | None]:
    """Return the schemes that a credential is mapped with: for an agent, or with None, for any."""
    mappings = registry.mappings_for(agent or "", credential) or [
        each for each in registry.mappings if agent is None and each.credential == credential
    ]
    return list(dict.fromkeys(each.scheme for each in mappings)) or [None]


def values_of(ctx: AppContext, credential: CredentialStored, mask: Masker) -> dict[str, str]:
    if not (given := ctx.keyring.values(credential)):
        raise ToolAuthError("its values were destroyed by a rotation or a deletion")
    mask.learn(*credentials.secrets_in(given))
    values = credentials.resolved(given)
    if {ctx.log.secret, ctx.settings.api_token} & set(values.values()):
        raise ToolAuthError("it holds Legate's master key or API token, which are never sent")
    return values


def bind(
    ctx: AppContext, mask: Masker, name: str, scheme: str | None, user_id: str | None
) -> Binding:
    registry = ctx.keyring.registry()
    credential = registry.credential(name)
    by_default = name if mcp_options(registry, name) else credential.type
    found = registry.scheme(scheme or by_default, scheme_types(ctx))
    options = options_of(found, credential.type) if found.type in TYPES else None
    return Binding(credential, found, options, user_id, values_of(ctx, credential, mask))


@contextmanager
def using(credential: str, mask: Masker) -> Iterator[None]:
    """Turn an error in the block into a ToolAuthError that names the credential, masked."""
    try:
        yield
    except LegateError as error:
        raise ToolAuthError(mask(f"credential {credential!r} cannot be used: {error}")) from None
