"""The registry of resources and of their types."""

import builtins
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from legate.application.arguments import type_checked
from legate.application.auth import Auth
from legate.application.keeping import define, find, holding, listed
from legate.application.knowledge import index_of
from legate.application.own_credentials import stored_for
from legate.application.plans.desk import settle_all
from legate.application.plans.registry import all_resources, named, private_paths, types_of
from legate.application.running import Runner
from legate.domain.errors import ConfigurationError, ConflictError
from legate.domain.names import unknown
from legate.domain.resources import (
    Resource,
    ResourceAdded,
    ResourceRemoved,
    TypeAdded,
    TypeRemoved,
    in_order,
    merged,
)
from legate.domain.values import Frozen, Json, canonical
from legate.plans import ResourceType
from legate.plans.kinds import Types, check_fields

_REGISTRY = [("resource", "")]


class TypeRow(Frozen):
    """`fields` are merged from its whole lineage. Only a type that is `usable` has resources."""

    name: str
    parents: list[str]
    fields: dict[str, Json]
    usable: bool


@type_checked
class Resources:
    def __init__(self, runner: Runner, auth: Auth) -> None:
        self._runner = runner
        self._core = runner.core
        self._auth = auth

    def add(
        self,
        name: str,
        type: str,
        location: str | os.PathLike[str],
        *,
        fields: Mapping[str, Any] | None = None,
        depends_on: Sequence[str] = (),
        replace: bool = False,
    ) -> Resource:
        """Register something that plans may change. A URL's password becomes a credential."""
        log, own = self._core.log, canonical(fields or {}, "the fields")
        settle_all(self._runner)
        with holding(log, _REGISTRY):
            types, known = types_of(log), {each.name: each for each in all_resources(log)}
            if name in known and not replace:
                raise ConflictError(f"there is already a resource {name!r}; `replace` changes it")
            check_fields(own, defaults := types.fields(type), strict=True)
            given = os.fspath(location)
            place, login = _without_login(given) if "credential" in defaults else (given, None)
            if not place.strip() or "\0" in place or canonical(place) != place:
                raise ConfigurationError("a location is text, in UTF-8 and without NUL")
            place = types.locate(type, place, merged([defaults, own]))
            if any(Path(place).is_relative_to(path) for path in private_paths(self._core)):
                raise ConfigurationError(f"{place} is Legate's own, and no plan may change it")
            needs = tuple(dict.fromkeys(listed(depends_on)))
            in_order(
                [name], {n: r.depends_on for n, r in known.items()} | {name: needs}, "resource"
            )
            with self._credential(name, login, own.get("credential")) as credential:
                added = Resource(
                    name=name, type=type, location=place, fields=own | credential, depends_on=needs
                )
                define(self._core, "resource", name, ResourceAdded(name=name, resource=added))
        return self.get(name)

    def get(self, name: str) -> Resource:
        """With the fields that it inherits."""
        return named(self._core.log, [name])[0]

    def list(self) -> builtins.list[Resource]:
        settle_all(self._runner)
        return all_resources(self._core.log)

    def remove(self, name: str) -> None:
        """The thing itself is not touched, and plans that have begun keep it."""
        log = self._core.log
        settle_all(self._runner)
        with holding(log, _REGISTRY):
            find(log, "resource", ResourceAdded, name)
            if users := [each.name for each in all_resources(log) if name in each.depends_on]:
                raise ConflictError(f"these resources depend on {name!r}: {', '.join(users)}")
            define(self._core, "resource", name, ResourceRemoved())
            if (index := index_of(self._core)).file.exists():
                index.forget(name)

    def types(self) -> builtins.list[TypeRow]:
        types = types_of(self._core.log)
        return [_type_row(types, name) for name in sorted(types)]

    def add_type(
        self, name: str, parents: Sequence[str] = (), fields: Mapping[str, Any] | None = None
    ) -> TypeRow:
        """Where parents differ on a value, the first wins. Lists are joined and objects merged."""
        above, own = tuple(listed(parents)) or ("resource",), canonical(fields or {}, "the fields")
        with holding(self._core.log, _REGISTRY):
            if name in (types := types_of(self._core.log)):
                raise ConflictError(f"there is already a resource type {name!r}")
            types[name] = ResourceType(name, above)
            check_fields(own, types.fields(name), strict=False)
            define(
                self._core, "resource_type", name, TypeAdded(name=name, parents=above, fields=own)
            )
        return _type_row(types_of(self._core.log), name)

    def remove_type(self, name: str) -> None:
        log = self._core.log
        with holding(log, _REGISTRY):
            find(log, "resource_type", TypeAdded, name)
            users = [each.name for each in types_of(log).values() if name in each.parents]
            users += [each.name for each in all_resources(log) if each.type == name]
            if users:
                raise ConflictError(f"these are of the type {name!r}: {', '.join(users)}")
            define(self._core, "resource_type", name, TypeRemoved())

    @contextmanager
    def _credential(
        self, resource: str, login: tuple[str, str] | None, given: str | None
    ) -> Iterator[dict[str, str]]:
        known = [each.name for each in self._auth.credentials()]
        if given and given not in known:  # It is not quoted, as it may be the secret itself.
            raise ConfigurationError(unknown("credential", "…", known))
        if not login:
            yield {}
            return
        values = {"username": login[0], "password": login[1]}
        with stored_for(self._auth, f"resource-{resource}", "basic", **values) as name:
            yield {"credential": name}


def _type_row(types: Types, name: str) -> TypeRow:
    parents, usable = (
        list(types[name].parents),
        bool(types.handler(name) or "lsp" in types.lineage(name)),
    )
    return TypeRow(name=name, parents=parents, fields=types.fields(name), usable=usable)


def _without_login(location: str) -> tuple[str, tuple[str, str] | None]:
    scheme, slashes, rest = location.partition("://")
    login, _, place = rest.rpartition("@")
    if "?" in login:
        raise ConfigurationError("in a URL, write a password's ? as %3F, and a query's @ as %40")
    user, _, password = login.partition(":")
    if not password:
        return location, None
    return f"{scheme}{slashes}{place}", (unquote(user), unquote(password))
