"""The registry of resources and of their types."""

import builtins
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from legate.application.arguments import type_checked
from legate.application.context import AppContext
from legate.application.credentials.inline_secrets import stored_for
from legate.application.credentials.service import Auth
from legate.application.knowledge.index import index_of
from legate.application.repositories.named import define, find
from legate.application.repositories.resources import all_resources, named, private_paths, types_of
from legate.application.sync import entered, threaded
from legate.domain.change_plan.resources import (
    Resource,
    TypeAdded,
    add_resource,
    add_type,
    merged,
    remove_resource,
    remove_type,
)
from legate.domain.errors import ConfigurationError
from legate.domain.validation import listed, parsed, unknown
from legate.domain.values import Frozen, Json, canonical
from legate.plans import ResourceType
from legate.plans.resource_types import Types, check_fields


class TypeRow(Frozen):
    """A resource type, with its inherited `fields`. Only a `usable` one can have resources."""

    name: str
    parents: list[str]
    fields: dict[str, Json]
    usable: bool


@type_checked
class Resources:
    def __init__(self, ctx: AppContext, auth: Auth, recover_plans: Callable[[], object]) -> None:
        self._ctx = ctx
        self._auth = auth
        self._recover_plans = recover_plans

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
        log, own = self._ctx.log, canonical(fields or {}, "the fields")
        self._recover_plans()
        with self._lock():
            types, known = types_of(log), all_resources(log)
            check_fields(own, defaults := types.fields(type), strict=True)
            given = os.fspath(location)
            place, login = _without_login(given) if "credential" in defaults else (given, None)
            if not place.strip() or "\0" in place or canonical(place) != place:
                raise ConfigurationError("a location is text, in UTF-8 and without NUL")
            place = types.locate(type, place, merged([defaults, own]))
            if any(Path(place).is_relative_to(path) for path in private_paths(self._ctx)):
                raise ConfigurationError(f"{place} is Legate's own, and no plan may change it")
            needs = tuple(dict.fromkeys(listed(depends_on)))
            values = {"name": name, "type": type, "location": place, "depends_on": needs}
            new = parsed(Resource, values, "the resource")
            add_resource(known, new, replace)  # Refuse before a password is stored.
            with self._credential(name, login, own.get("credential")) as credential:
                new = new.model_copy(update={"fields": own | credential})
                define(self._ctx, "resource", name, add_resource(known, new, replace))
        return self.get(name)

    def get(self, name: str) -> Resource:
        """Return a resource, with the fields that it inherits."""
        return named(self._ctx.log, [name])[0]

    def list(self) -> builtins.list[Resource]:
        return [*all_resources(self._ctx.log).values()]

    def remove(self, name: str) -> None:
        """Unregister a resource. Its contents are not touched, and existing plans keep it."""
        self._recover_plans()
        with self._lock():
            define(self._ctx, "resource", name, remove_resource(all_resources(self._ctx.log), name))
            if (index := index_of(self._ctx)).file.exists():
                index.forget(name)

    def types(self) -> builtins.list[TypeRow]:
        types = types_of(self._ctx.log)
        return [_type_row(types, name) for name in sorted(types)]

    def add_type(
        self, name: str, parents: Sequence[str] = (), fields: Mapping[str, Any] | None = None
    ) -> TypeRow:
        """Define a type. Where parents differ the first wins, but lists and objects are merged."""
        above, own = tuple(listed(parents)) or ("resource",), canonical(fields or {}, "the fields")
        with self._lock():
            types = types_of(self._ctx.log)
            added = add_type(types.parents, name, above, own)
            types[name] = ResourceType(name, above)
            check_fields(own, types.fields(name), strict=False)
            define(self._ctx, "resource_type", name, added)
        return _type_row(types_of(self._ctx.log), name)

    def remove_type(self, name: str) -> None:
        log = self._ctx.log
        with self._lock():
            find(log, "resource_type", TypeAdded, name)
            removed = remove_type(types_of(log).parents, all_resources(log).values(), name)
            define(self._ctx, "resource_type", name, removed)

    add_async = threaded(add)
    get_async = threaded(get)
    list_async = threaded(list)
    remove_async = threaded(remove)
    types_async = threaded(types)
    add_type_async = threaded(add_type)
    remove_type_async = threaded(remove_type)

    def _lock(self) -> AbstractContextManager[None]:
        """Lock the whole registry, as its rules span the streams of several names."""
        return entered(self._ctx.log.locks.hold(("resource", "")))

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
    parents = list(types[name].parents)
    usable = bool(types.handler(name) or "lsp" in types.lineage(name))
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
