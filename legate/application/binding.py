"""A credential and a scheme, looked up and ready for use."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from legate.application.core import Core
from legate.application.extensions import extensions_of
from legate.auth import credentials
from legate.auth.schemes import TYPES, OAuth2, Options, options_of
from legate.domain.auth import AuthRegistry, CredentialStored, Scheme
from legate.domain.errors import (
    ConfigurationError,
    LegateError,
    NotFoundError,
    ToolAuthError,
)
from legate.domain.names import unknown
from legate.domain.values import digest
from legate.runtime.masking import Masker

_STATIC = ("api_key", "http_bearer", "basic")


@dataclass(frozen=True)
class Binding:
    """A program's own scheme has no `options`. `user_id` is the one for whom it is used."""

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
        """Where the vault has its token or its consents, so that they go with what they are of."""
        owner = ("user", self.user_id) if self.needs_consent else ()
        return (*owner, kind, self.credential.secret, scheme_id(self.scheme))


def scheme_id(scheme: Scheme) -> str:
    return digest(scheme.model_dump())


def find_credential(registry: AuthRegistry, name: str) -> CredentialStored:
    if name not in registry.credentials:
        raise NotFoundError(unknown("credential", name, registry.credentials))
    return registry.credentials[name]


def find_scheme(core: Core, registry: AuthRegistry, name: str) -> Scheme:
    """A type is also a scheme, with its default options."""
    known = {*registry.schemes, *TYPES, *extensions_of(core).schemes}
    if name == "custom":
        raise ConfigurationError("a credential of type custom needs a scheme of your own")
    if name not in known:
        raise NotFoundError(unknown("scheme", name, known))
    return registry.schemes.get(name) or Scheme(name=name, type=name)


def schemes_for(registry: AuthRegistry, credential: str, agent: str | None) -> list[str | None]:
    """Those with which it is mapped, for this agent or else for any."""
    mappings = registry.mappings_for(agent or "", credential) or [
        each for each in registry.mappings if agent is None and each.credential == credential
    ]
    return list(dict.fromkeys(each.scheme for each in mappings)) or [None]


def values_of(core: Core, credential: CredentialStored, mask: Masker) -> dict[str, str]:
    if not (given := core.keyring.values(credential)):
        raise ToolAuthError("it has just been rotated or deleted")
    mask.learn(*credentials.secrets_in(given))
    values = credentials.resolved(given)
    if {core.log.secret, core.settings.api_token} & set(values.values()):
        raise ToolAuthError("it holds Legate's master key or API token, which are never sent")
    return values


def bind(core: Core, mask: Masker, name: str, scheme: str | None, user_id: str | None) -> Binding:
    registry = core.keyring.registry()
    credential = find_credential(registry, name)
    found = find_scheme(core, registry, scheme or credential.type)
    options = options_of(found, credential.type) if found.type in TYPES else None
    return Binding(credential, found, options, user_id, values_of(core, credential, mask))


@contextmanager
def using(credential: str, mask: Masker) -> Iterator[None]:
    """Whatever goes wrong becomes a ToolAuthError that names the credential, and no secret."""
    try:
        yield
    except LegateError as error:
        raise ToolAuthError(mask(f"credential {credential!r} cannot be used: {error}")) from None
