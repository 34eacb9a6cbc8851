"""Credentials, schemes and URL mappings, as one aggregate, since each refers to the others.

It holds no secret. A credential's values are in a stream of their own, which can be erased while
the record of who made and deleted it stays.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.validation import check_name, unknown
from legate.domain.values import Frozen, Json


class Scheme(Frozen):
    """How a credential is presented. What `options` it has depends on its `type`."""

    name: str
    type: str
    options: dict[str, Json] = {}


class UrlMapping(Frozen):
    """Says which credential is sent to the URLs that match a pattern.

    The `scheme` defaults to the credential's type. With an `agent`, it applies to that agent only.
    """

    pattern: str
    credential: str
    scheme: str | None = None
    regex: bool = False
    agent: str | None = None


class AuthStarted(DomainEvent):
    topic = "auth.started"
    name: str


class CredentialStored(DomainEvent):
    """A credential has new values. `secret` is the id of the vault entry that holds them."""

    name: str
    type: str
    secret: str


class CredentialCreated(CredentialStored):
    topic = "credential.created"


class CredentialRotated(CredentialStored):
    topic = "credential.rotated"


class CredentialDeleted(DomainEvent):
    topic = "credential.deleted"
    name: str


class SchemeCreated(DomainEvent):
    topic = "scheme.created"
    scheme: Scheme


class SchemeDeleted(DomainEvent):
    topic = "scheme.deleted"
    name: str


class MappingCreated(DomainEvent):
    topic = "mapping.created"
    mapping: UrlMapping


class MappingDeleted(DomainEvent):
    topic = "mapping.deleted"
    mapping: UrlMapping


class MasterKeyRotated(DomainEvent):
    topic = "master_key.rotated"


class SecretStored(DomainEvent):
    """A vault entry has new values, which replace its earlier ones."""

    topic = "secret.stored"
    name: str
    values: dict[str, Json]


@dataclass
class AuthRegistry:
    """The store's credentials, schemes and mappings.

    `retired` has the ids of the vault entries that were replaced or deleted. Where a method takes
    `types`, they are the names of the scheme types that the program knows.
    """

    credentials: dict[str, CredentialStored] = field(default_factory=dict)
    schemes: dict[str, Scheme] = field(default_factory=dict)
    mappings: list[UrlMapping] = field(default_factory=list)
    retired: frozenset[str] = frozenset()

    def mappings_for(self, agent: str, credential: str | None = None) -> list[UrlMapping]:
        """Return the mappings in the order they are tried: the agent's own, then everyone's."""
        chosen = [each for each in self.mappings if credential in (None, each.credential)]
        return [each for owner in (agent, None) for each in chosen if each.agent == owner]

    def credential(self, name: str) -> CredentialStored:
        if name not in self.credentials:
            raise NotFoundError(unknown("credential", name, self.credentials))
        return self.credentials[name]

    def scheme(self, name: str, types: Collection[str]) -> Scheme:
        """Return a scheme by name. A type's name gives that type with its default options."""
        if name == "custom":
            raise ConfigurationError("a credential of type custom needs a scheme of your own")
        if name not in self.schemes and name not in types:
            raise NotFoundError(unknown("scheme", name, {*self.schemes, *types}))
        return self.schemes.get(name) or Scheme(name=name, type=name)

    def mapping(self, index: int) -> UrlMapping:
        if index not in range(count := len(self.mappings)):
            known = f"they go from 0 to {count - 1}" if count else "there are none"
            raise NotFoundError(f"unknown mapping {index}; {known}")
        return self.mappings[index]

    def create_credential(self, name: str, type: str, secret: str) -> list[DomainEvent]:
        check_name("credential", name)
        if name in self.credentials:
            raise ConflictError(f"credential {name!r} exists; rotate it to change its values")
        return [CredentialCreated(name=name, type=type, secret=secret)]

    def rotate_credential(self, name: str, old_secret: str, secret: str) -> list[DomainEvent]:
        """Replace the vault entry `old_secret`, whose values the new one was merged from."""
        current = self.credential(name)
        if current.secret != old_secret:
            raise ConflictError(f"credential {name!r} has just been changed; try again")
        return [CredentialRotated(name=name, type=current.type, secret=secret)]

    def delete_credential(self, name: str, with_mappings: bool) -> list[DomainEvent]:
        self.credential(name)
        users = [each for each in self.mappings if each.credential == name]
        return [*_unmap(f"credential {name!r}", users, with_mappings), CredentialDeleted(name=name)]

    def create_scheme(self, scheme: Scheme, types: Collection[str]) -> list[DomainEvent]:
        check_name("scheme", scheme.name)
        if scheme.type not in types:
            raise ConfigurationError(unknown("scheme type", scheme.type, types))
        if scheme.name in types or scheme.name == "custom":
            raise ConflictError(f"{scheme.name!r} is the name of a type of scheme; choose another")
        if scheme.name in self.schemes:
            raise ConflictError(f"scheme {scheme.name!r} exists")
        return [SchemeCreated(scheme=scheme)]

    def delete_scheme(
        self, name: str, types: Collection[str], with_mappings: bool
    ) -> list[DomainEvent]:
        self.scheme(name, types)
        if name not in self.schemes:
            raise ConflictError(f"{name!r} is a type of scheme, which cannot be deleted")
        users = [each for each in self.mappings if each.scheme == name]
        return [*_unmap(f"scheme {name!r}", users, with_mappings), SchemeDeleted(name=name)]

    def create_mapping(
        self,
        mapping: UrlMapping,
        types: Collection[str],
        parse: Callable[[str, bool], object],
        check_fit: Callable[[Scheme, str], object],
    ) -> list[DomainEvent]:
        """Add a mapping, unless its agent already has one for the same URLs.

        `parse(pattern, regex)` gives equal values for patterns of the same URLs. `check_fit(scheme,
        type)` raises if the scheme cannot present a credential of that type.
        """
        urls = parse(mapping.pattern, mapping.regex)
        if mapping.agent == "":
            raise ConfigurationError("a mapping's agent cannot be empty; leave it out for all")
        type = self.credential(mapping.credential).type
        check_fit(self.scheme(mapping.scheme or type, types), type)
        for index, other in enumerate(self.mappings):
            if other.agent == mapping.agent and parse(other.pattern, other.regex) == urls:
                raise ConflictError(f"mapping {index} is for the same URLs; delete it first")
        return [MappingCreated(mapping=mapping)]

    def delete_mapping(self, mapping: UrlMapping) -> list[DomainEvent]:
        if mapping not in self.mappings:
            raise NotFoundError(f"the mapping of {mapping.pattern} has just been deleted")
        return [MappingDeleted(mapping=mapping)]

    def evolve(self, event: DomainEvent) -> None:
        match event:
            case CredentialStored():
                if old := self.credentials.get(event.name):
                    self.retired |= {old.secret}
                self.credentials[event.name] = event
            case CredentialDeleted():
                self.retired |= {self.credentials.pop(event.name).secret}
            case SchemeCreated():
                self.schemes[event.scheme.name] = event.scheme
            case SchemeDeleted():
                del self.schemes[event.name]
            case MappingCreated():
                self.mappings.append(event.mapping)
            case MappingDeleted():
                self.mappings.remove(event.mapping)


def _unmap(what: str, mappings: list[UrlMapping], allowed: bool) -> list[DomainEvent]:
    if mappings and not allowed:
        patterns = ", ".join(mapping.pattern for mapping in mappings)
        raise ConflictError(f"{what} is mapped to {patterns}; delete those mappings first")
    return [MappingDeleted(mapping=mapping) for mapping in mappings]
