"""Resources, the things that plans change, and the types that give them their fields."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Generic, TypeVar

from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.events import DomainEvent
from legate.domain.names import unknown
from legate.domain.values import Frozen, Json

E = TypeVar("E", bound=DomainEvent)


class Resource(Frozen):
    name: str
    type: str
    location: str
    fields: dict[str, Json] = {}
    depends_on: tuple[str, ...] = ()


class ResourceAdded(DomainEvent):
    """The resource's `fields` are those that it sets over its type's."""

    topic = "resource.added"
    name: str
    resource: Resource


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


def merged(layers: Iterable[Mapping[str, Json]]) -> dict[str, Json]:
    """Later layers win, but objects merge and lists join. Null empties what came before.

    A `command` is one value, though it is a list.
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
    """A type and its ancestors, each before its own parents, in the order of Python's classes."""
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
    """These and all that they need, each after what it needs."""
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
