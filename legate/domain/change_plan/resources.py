"""Resources, the things that plans change, and the types that give them their fields."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Generic, Self, TypeVar

from legate.domain.errors import ConfigurationError, ConflictError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.validation import check_name, unknown
from legate.domain.values import Frozen, Json, canonical

E = TypeVar("E", bound=DomainEvent)


class Resource(Frozen):
    name: str
    type: str
    location: str
    fields: dict[str, Json] = {}
    depends_on: tuple[str, ...] = ()

    def masked(self, mask: Callable[[str], str]) -> Self:
        """Only the fields are masked: a location has no password, and `postgres` may be one."""
        own = {key: value for key, value in self.fields.items() if key != "credential"}
        return self.model_copy(update={"fields": self.fields | canonical(own, mask=mask)})


class ResourceAdded(DomainEvent):
    """A resource is registered. Its `fields` hold only what it sets over its type's."""

    topic = "resource.added"
    name: str
    resource: Resource

    def masked(self, mask: Callable[[str], str]) -> Self:
        return self.model_copy(update={"resource": self.resource.masked(mask)})


class ResourceRemoved(DomainEvent):
    topic = "resource.removed"


class TypeAdded(DomainEvent):
    topic = "resource_type.added"
    name: str
    parents: tuple[str, ...] = ()
    fields: dict[str, Json] = {}


class TypeRemoved(DomainEvent):
    topic = "resource_type.removed"


@dataclass
class Registered(Generic[E]):
    """The aggregate of a name that is either defined by its latest event, or removed."""

    kind: type[E]
    current: E | None = None

    def evolve(self, event: DomainEvent) -> None:
        self.current = event if isinstance(event, self.kind) else None


def add_resource(known: Mapping[str, Resource], new: Resource, replace: bool) -> ResourceAdded:
    """Register a resource. What it depends on must exist, and must not depend on it."""
    check_name("resource", new.name)
    if new.name in known and not replace:
        raise ConflictError(f"there is already a resource {new.name!r}; `replace` changes it")
    needs = {name: each.depends_on for name, each in {**known, new.name: new}.items()}
    in_order([new.name], needs, "resource")
    return ResourceAdded(name=new.name, resource=new)


def remove_resource(known: Mapping[str, Resource], name: str) -> ResourceRemoved:
    """Remove a resource that no other depends on."""
    if name not in known:
        raise NotFoundError(unknown("resource", name, known))
    if users := [each.name for each in known.values() if name in each.depends_on]:
        raise ConflictError(f"these resources depend on {name!r}: {', '.join(users)}")
    return ResourceRemoved()


def add_type(
    known: Mapping[str, Sequence[str]], name: str, parents: Sequence[str], fields: dict[str, Json]
) -> TypeAdded:
    """Define a type under a new name. `known` has the parents of each existing type."""
    check_name("resource type", name)
    if name in known:
        raise ConflictError(f"there is already a resource type {name!r}")
    lineage(name, {**known, name: parents})
    return TypeAdded(name=name, parents=tuple(parents), fields=fields)


def remove_type(
    known: Mapping[str, Sequence[str]], resources: Iterable[Resource], name: str
) -> TypeRemoved:
    """Remove a type that has neither subtypes nor resources."""
    users = [each for each, parents in known.items() if name in parents]
    users += [each.name for each in resources if each.type == name]
    if users:
        raise ConflictError(f"these are of the type {name!r}: {', '.join(users)}")
    return TypeRemoved()


def merged(layers: Iterable[Mapping[str, Json]]) -> dict[str, Json]:
    """Merge layers of fields: later values win, objects merge, and lists join.

    Null empties a list or an object. A `command` is replaced whole, though it is a list.
    """
    fields: dict[str, Json] = {}
    for layer in layers:
        for key, value in layer.items():
            match fields.get(key), value:
                case dict(old), dict():
                    fields[key] = merged([old, value])
                case list(old), list() if key != "command":
                    fields[key] = [*old, *(item for item in value if item not in old)]
                case ((list() | dict()) as old, None):
                    fields[key] = type(old)()
                case _:
                    fields[key] = value
    return fields


def lineage(name: str, parents: Mapping[str, Sequence[str]]) -> list[str]:
    """Return a type and its ancestors, in the order in which Python resolves methods."""
    classes: dict[str, type] = {}
    for each in in_order([name], parents, "resource type"):
        try:
            classes[each] = type(each, tuple(classes[parent] for parent in parents[each]), {})
        except TypeError:
            raise ConfigurationError(
                f"the parents of the type {each!r} repeat, or one comes before its own child"
            ) from None
    return [each.__name__ for each in classes[name].__mro__[:-1]]


def in_order(names: Iterable[str], needs: Mapping[str, Sequence[str]], kind: str) -> list[str]:
    """Return the names and everything that they need, with dependencies first."""
    graph: dict[str, Sequence[str]] = {}
    wanted = list(names)
    for name in wanted:
        if name not in needs:
            raise NotFoundError(unknown(kind, name, needs))
        if name not in graph:
            graph[name] = needs[name]
            wanted += needs[name]
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        raise ConfigurationError(f"that makes a cycle: {' → '.join(error.args[1])}") from None
