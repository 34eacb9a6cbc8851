"""Commands and queries on credentials, schemes and URL mappings."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from legate.application import vault
from legate.application.arguments import type_checked
from legate.application.binding import find_credential, find_scheme, scheme_id
from legate.application.blocking import run_blocking
from legate.application.core import Core
from legate.application.extensions import extensions_of
from legate.auth import credentials
from legate.auth.schemes import TYPES, options_of
from legate.domain import auth as events
from legate.domain.auth import AuthRegistry, Scheme, UrlMapping
from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError, StoreError
from legate.domain.events import DomainEvent
from legate.domain.names import check_name, unknown
from legate.domain.values import Frozen, canonical

T = TypeVar("T")
Decide = Callable[[AuthRegistry], Sequence[DomainEvent]]

_logger = logging.getLogger("legate")


class Credential(Frozen):
    """Its secret `values` are masked."""

    name: str
    type: str
    values: dict[str, str]


@type_checked
class AuthDefinitions:
    def __init__(self, core: Core) -> None:
        self._core = core

    def credentials(self) -> list[Credential]:
        return [self._shown(each) for _, each in sorted(self._registry().credentials.items())]

    def credential(self, name: str) -> Credential:
        return self._shown(find_credential(self._registry(), name))

    def create_credential(self, name: str, type: str, **values: str | None) -> Credential:
        """A value `ENV:NAME` is read from the environment at each use."""
        check_name("credential", name)
        stored = events.CredentialCreated(name=name, type=type, secret=os.urandom(16).hex())

        def decide(registry: AuthRegistry) -> list[DomainEvent]:
            if name in registry.credentials:
                raise ConflictError(f"credential {name!r} exists; rotate it to change its values")
            return [stored]

        self._store(stored, credentials.checked(type, values), decide)
        return self._shown(stored)

    def rotate_credential(self, name: str, **values: str | None) -> Credential:
        """Replace these values and keep the rest. The old ones, and its tokens, are destroyed."""
        old = find_credential(self._registry(), name)
        if not (given := {field: value for field, value in values.items() if value is not None}):
            raise ConfigurationError(f"give at least one new value for credential {name!r}")
        stored = events.CredentialRotated(name=name, type=old.type, secret=os.urandom(16).hex())

        def decide(registry: AuthRegistry) -> list[DomainEvent]:
            if find_credential(registry, name) != old:
                raise ConflictError(f"credential {name!r} has just been changed; try again")
            return [stored]

        merged = self._core.keyring.values(old) | given
        self._store(stored, credentials.checked(old.type, merged), decide)
        self._destroy()
        return self._shown(stored)

    def delete_credential(self, name: str, *, with_mappings: bool = False) -> None:
        """Destroy its values and its tokens."""

        def decide(registry: AuthRegistry) -> list[DomainEvent]:
            find_credential(registry, name)
            users = [each for each in registry.mappings if each.credential == name]
            unmapped = _unmap(f"credential {name!r}", users, with_mappings)
            return [*unmapped, events.CredentialDeleted(name=name)]

        self._change(decide)
        self._destroy()

    def schemes(self) -> list[Scheme]:
        """Those that were created. Each type is a scheme too, with its default options."""
        return [scheme for _, scheme in sorted(self._registry().schemes.items())]

    def scheme(self, name: str) -> Scheme:
        return find_scheme(self._core, self._registry(), name)

    def create_scheme(self, name: str, type: str, **options: Any) -> Scheme:
        check_name("scheme", name)
        types = {*TYPES, *extensions_of(self._core).schemes}
        if type not in types:
            raise ConfigurationError(unknown("scheme type", type, types))
        if name in {*types, "custom"}:
            raise ConflictError(f"{name!r} is the name of a type of scheme; choose another")
        given = {key: value for key, value in options.items() if value is not None}
        scheme = Scheme(name=name, type=type, options=canonical(given, "the options"))
        if type in TYPES:
            normal = options_of(scheme).model_dump(exclude_unset=True)
            scheme = Scheme(name=name, type=type, options=normal)

        def decide(registry: AuthRegistry) -> list[DomainEvent]:
            if name in registry.schemes:
                raise ConflictError(f"scheme {name!r} exists")
            return [events.SchemeCreated(scheme=scheme)]

        self._change(decide)
        return scheme

    def delete_scheme(self, name: str, *, with_mappings: bool = False) -> None:
        """The tokens that were got with it are destroyed."""
        scheme = self.scheme(name)

        def decide(registry: AuthRegistry) -> list[DomainEvent]:
            if name not in registry.schemes:
                raise ConflictError(f"{name!r} is a type of scheme, which cannot be deleted")
            users = [each for each in registry.mappings if each.scheme == name]
            unmapped = _unmap(f"scheme {name!r}", users, with_mappings)
            return [*unmapped, events.SchemeDeleted(name=name)]

        self._change(decide)
        self._destroy(scheme_id(scheme))

    def mappings(self) -> list[UrlMapping]:
        """Oldest first, which is the order in which they are tried."""
        return self._registry().mappings

    def create_mapping(
        self,
        pattern: str,
        credential: str,
        scheme: str | None = None,
        regex: bool = False,
        agent: str | None = None,
    ) -> UrlMapping:
        """Send the credential with tools' requests to these URLs, or only with this agent's."""
        from legate.auth.mappings import hides, parse

        pattern, agent = canonical([pattern, agent])
        parsed = parse(pattern, regex)
        if agent == "":
            raise ConfigurationError("a mapping's agent cannot be empty; leave it out for all")
        mapping = UrlMapping(
            pattern=pattern, credential=credential, scheme=scheme, regex=regex, agent=agent
        )

        def decide(registry: AuthRegistry) -> list[DomainEvent]:
            type = find_credential(registry, credential).type
            if (found := find_scheme(self._core, registry, scheme or type)).type in TYPES:
                options_of(found, type)
            for index, other in enumerate(registry.mappings):
                if other.agent == agent and parse(other.pattern, other.regex) == parsed:
                    raise ConflictError(f"mapping {index} is for the same URLs; delete it first")
                if other.agent == agent and not (regex or other.regex) and hides(other, pattern):
                    _logger.warning(
                        "mapping %d covers these URLs too, and is chosen first unless a tool names "
                        "its credential; create the narrower one before the wider",
                        index,
                    )
            return [events.MappingCreated(mapping=mapping)]

        self._change(decide)
        return mapping

    def delete_mapping(self, index: int) -> UrlMapping:
        """By its place in `mappings()`, from 0."""
        if index not in range(len(mappings := self.mappings())):
            known = f"they go from 0 to {len(mappings) - 1}" if mappings else "there are none"
            raise NotFoundError(f"unknown mapping {index}; {known}")

        def decide(registry: AuthRegistry) -> list[DomainEvent]:
            if mappings[index] not in registry.mappings:
                raise NotFoundError(f"mapping {index} has just been deleted")
            return [events.MappingDeleted(mapping=mappings[index])]

        self._change(decide)
        return mappings[index]

    def _registry(self) -> AuthRegistry:
        return self._core.keyring.registry()

    def _shown(self, stored: events.CredentialStored) -> Credential:
        values = credentials.shown(self._core.keyring.values(stored))
        return Credential(name=stored.name, type=stored.type, values=values)

    def _change(self, decide: Decide) -> None:
        run_blocking(self._core.keyring.change(decide, run_blocking(self._core.actor_id())))

    def _store(
        self, stored: events.CredentialStored, values: dict[str, str], decide: Decide
    ) -> None:
        decide(self._registry())  # A refusal should leave nothing behind.
        actor_id = run_blocking(self._core.actor_id())
        run_blocking(vault.write(self._core.log, ("credential", stored.secret), values, actor_id))
        try:
            self._change(decide)
        except (ConflictError, NotFoundError):
            self._destroy(stored.secret)
            raise

    def _destroy(self, *ids: str) -> None:
        """With all that is retired, so that what a crash left behind goes too."""
        log, gone = self._core.log, self._registry().retired.union(ids)
        if names := [n for n in log.names("secret") if gone.intersection(vault.entry_of(n))]:
            run_blocking(vault.destroy(log, names, run_blocking(self._core.actor_id())))
            self._scrub()

    def _scrub(self) -> None:
        try:
            self._core.log.recorder.scrub()
        except StoreError as error:
            raise StoreError(
                f"it is done, but the store's files may still hold the old keys: {error}; "
                "`legate session delete --older-than 99999d` finishes the cleaning"
            ) from error


def _unmap(what: str, mappings: list[UrlMapping], allowed: bool) -> list[DomainEvent]:
    if mappings and not allowed:
        patterns = ", ".join(mapping.pattern for mapping in mappings)
        raise ConflictError(f"{what} is mapped to {patterns}; delete those mappings first")
    return [events.MappingDeleted(mapping=mapping) for mapping in mappings]


def as_keywords(given: dict[str, T]) -> dict[str, T]:
    """Values or options from outside, which must not collide with the commands' own arguments."""
    for word in given.keys() & {"self", "name", "type"}:
        raise ConfigurationError(f"no value or option can be called {word!r}")
    return given
