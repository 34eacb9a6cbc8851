"""Commands and queries on credentials, schemes and URL mappings."""

import logging
import os
from collections.abc import Iterable
from typing import Any, TypeVar

from legate.application.arguments import type_checked
from legate.application.context import AppContext
from legate.application.credentials.resolver import scheme_id, scheme_types
from legate.application.sync import blocking, threaded
from legate.auth import credentials
from legate.auth.credentials import PUBLIC_FIELDS, fields_of
from legate.auth.schemes import TYPES, options_of
from legate.domain.credentials import AuthRegistry, CredentialStored, Scheme, UrlMapping
from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError, StoreError
from legate.domain.values import Frozen, canonical
from legate.store import vault
from legate.store.commands import Decide
from legate.threads import finish_in_thread

T = TypeVar("T")

_logger = logging.getLogger("legate")


class Credential(Frozen):
    """A credential, with its secret `values` masked."""

    name: str
    type: str
    values: dict[str, str]


@type_checked
class AuthDefinitions:
    def __init__(self, ctx: AppContext) -> None:
        self._ctx = ctx

    def credentials(self) -> list[Credential]:
        """Return every credential, in order of name."""
        return [self._shown(each) for each in self._ctx.queries.auth().credentials.values()]

    def credential(self, name: str) -> Credential:
        return self._shown(self._ctx.queries.auth().credential(name))

    def schemes(self) -> list[Scheme]:
        """Return the schemes that were created. Each type is a scheme too, but is not listed."""
        return list(self._ctx.queries.auth().schemes.values())

    def scheme(self, name: str) -> Scheme:
        return self._ctx.queries.auth().scheme(name, scheme_types(self._ctx))

    def mappings(self) -> list[UrlMapping]:
        """Return the URL mappings oldest first, which is the order in which they are tried."""
        return self._ctx.queries.auth().mappings

    credentials_async = threaded(credentials)
    credential_async = threaded(credential)
    schemes_async = threaded(schemes)
    scheme_async = threaded(scheme)
    mappings_async = threaded(mappings)

    async def create_credential_async(
        self, name: str, type: str, **values: str | None
    ) -> Credential:
        """Store a new credential. A value `ENV:NAME` is read from the environment at each use."""
        secret, checked = os.urandom(16).hex(), credentials.checked(type, values)
        return await self._store(secret, checked, lambda r: r.create_credential(name, type, secret))

    async def rotate_credential_async(self, name: str, **values: str | None) -> Credential:
        """Replace these values and keep the rest. The old ones, and its tokens, are destroyed."""
        old, secret = self._registry().credential(name), os.urandom(16).hex()
        if not (given := {field: value for field, value in values.items() if value is not None}):
            raise ConfigurationError(f"give at least one new value for credential {name!r}")
        merged = credentials.checked(old.type, self._ctx.keyring.values(old) | given)
        new = await self._store(
            secret, merged, lambda r: r.rotate_credential(name, old.secret, secret)
        )
        await self._destroy()
        return new

    async def delete_credential_async(self, name: str, *, with_mappings: bool = False) -> None:
        """Delete a credential, and destroy its values and its tokens."""
        await self._execute(lambda registry: registry.delete_credential(name, with_mappings))
        await self._destroy()

    async def create_scheme_async(self, name: str, type: str, **options: Any) -> Scheme:
        """Name a way to present credentials: a scheme type, with options."""
        given = {key: value for key, value in options.items() if value is not None}
        scheme = Scheme(name=name, type=type, options=canonical(given, "the options"))
        types = scheme_types(self._ctx)
        self._registry().create_scheme(scheme, types)  # A bad name is reported before bad options.
        if type in TYPES:
            normal = options_of(scheme).model_dump(exclude_unset=True)
            scheme = Scheme(name=name, type=type, options=normal)
        await self._execute(lambda registry: registry.create_scheme(scheme, types))
        return scheme

    async def delete_scheme_async(self, name: str, *, with_mappings: bool = False) -> None:
        """Delete a scheme, and destroy the tokens that were obtained with it."""
        types = scheme_types(self._ctx)
        scheme = self._registry().scheme(name, types)
        await self._execute(lambda registry: registry.delete_scheme(name, types, with_mappings))
        await self._destroy(scheme_id(scheme))

    async def create_mapping_async(
        self,
        pattern: str,
        credential: str,
        scheme: str | None = None,
        regex: bool = False,
        agent: str | None = None,
    ) -> UrlMapping:
        """Send the credential with tools' requests to these URLs, or only with this agent's."""
        from legate.auth.mappings import parse, shadows

        pattern, agent = canonical([pattern, agent])
        mapping = UrlMapping(
            pattern=pattern, credential=credential, scheme=scheme, regex=regex, agent=agent
        )
        types, earlier = scheme_types(self._ctx), self._registry().mappings
        await self._execute(lambda r: r.create_mapping(mapping, types, parse, _check_fit))
        for index, other in enumerate(earlier):
            if other.agent == agent and not (regex or other.regex) and shadows(other, pattern):
                _logger.warning(
                    "mapping %d covers these URLs too, and is chosen first unless a tool names "
                    "its credential; create the narrower one before the wider",
                    index,
                )
        return mapping

    async def delete_mapping_async(self, index: int) -> UrlMapping:
        """Delete a mapping by its index in `mappings()`, and return it."""
        mapping = self._registry().mapping(index)
        await self._execute(lambda registry: registry.delete_mapping(mapping))
        return mapping

    create_credential = blocking(create_credential_async)
    rotate_credential = blocking(rotate_credential_async)
    delete_credential = blocking(delete_credential_async)
    create_scheme = blocking(create_scheme_async)
    delete_scheme = blocking(delete_scheme_async)
    create_mapping = blocking(create_mapping_async)
    delete_mapping = blocking(delete_mapping_async)

    def _registry(self) -> AuthRegistry:
        return self._ctx.keyring.registry()

    def _shown(self, stored: CredentialStored) -> Credential:
        values = credentials.shown(self._ctx.keyring.values(stored))
        return Credential(name=stored.name, type=stored.type, values=values)

    async def _execute(self, decide: Decide[AuthRegistry]) -> None:
        await self._ctx.keyring.change(decide, await self._ctx.actor_id())

    async def _store(
        self, secret: str, values: dict[str, str], decide: Decide[AuthRegistry]
    ) -> Credential:
        """Write the values to the vault entry `secret`, then run the command that refers to it."""
        (stored,) = decide(self._registry())  # A refusal should leave nothing in the vault.
        assert isinstance(stored, CredentialStored)
        await vault.write(self._ctx.log, ("credential", secret), values, await self._ctx.actor_id())
        try:
            await self._execute(decide)
        except (ConflictError, NotFoundError):
            await self._destroy(secret)
            raise
        return Credential(name=stored.name, type=stored.type, values=credentials.shown(values))

    async def _destroy(self, *ids: str) -> None:
        """Destroy the vault entries of these ids, and any retired ones that a crash has left."""
        log, gone = self._ctx.log, self._registry().retired.union(ids)
        if names := [n for n in log.names("secret") if gone.intersection(vault.entry_of(n))]:
            await vault.destroy(log, names, await self._ctx.actor_id())
            await self._scrub()

    async def _scrub(self) -> None:
        try:
            await finish_in_thread(self._ctx.log.recorder.scrub)
        except StoreError as error:
            raise StoreError(
                f"it is done, but the store's files may still hold the old keys: {error}; "
                "`legate session delete --older-than 99999d` finishes the cleaning"
            ) from error


def _check_fit(scheme: Scheme, credential_type: str) -> None:
    if scheme.type in TYPES:
        options_of(scheme, credential_type)


def as_keywords(given: dict[str, T]) -> dict[str, T]:
    """Return a client's values or options, unless one has the name of a command's own argument."""
    if reserved := given.keys() & {"self", "name", "type"}:
        raise ConfigurationError(f"no value or option can be called {min(reserved)!r}")
    return given


def secret_fields(fields: Iterable[str]) -> list[str]:
    return [field for field in fields if field not in PUBLIC_FIELDS]


def required_secrets(type: str) -> list[str]:
    return secret_fields(fields_of(type)[0])


def optional_secrets(type: str) -> list[str]:
    return secret_fields(fields_of(type)[1])
