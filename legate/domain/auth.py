"""Credentials, schemes and URL mappings, as one aggregate, since each refers to the others.

It holds no secret. A credential's values are in a stream of their own, which can be erased while
the record of who made and deleted it stays.
"""

from dataclasses import dataclass, field

from legate.domain.events import DomainEvent
from legate.domain.values import Frozen, Json


class Scheme(Frozen):
    """How a credential is presented. What `options` it has depends on its `type`."""

    name: str
    type: str
    options: dict[str, Json] = {}


class UrlMapping(Frozen):
    """Without a `scheme`, the credential's type is one. With an `agent`, it is for that alone."""

    pattern: str
    credential: str
    scheme: str | None = None
    regex: bool = False
    agent: str | None = None


class AuthStarted(DomainEvent):
    topic = "auth.started"
    name: str


class CredentialStored(DomainEvent):
    """`secret` is the id of the entry of the vault that has its values."""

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
    """The latest of its stream is the entry's content."""

    topic = "secret.stored"
    name: str
    values: dict[str, Json]


@dataclass
class AuthRegistry:
    """`retired` has the ids of the values that have been replaced or deleted."""

    credentials: dict[str, CredentialStored] = field(default_factory=dict)
    schemes: dict[str, Scheme] = field(default_factory=dict)
    mappings: list[UrlMapping] = field(default_factory=list)
    retired: frozenset[str] = frozenset()

    def mappings_for(self, agent: str, credential: str | None = None) -> list[UrlMapping]:
        """In the order in which they are tried: the agent's own, then everyone's."""
        chosen = [each for each in self.mappings if credential in (None, each.credential)]
        return [each for owner in (agent, None) for each in chosen if each.agent == owner]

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
