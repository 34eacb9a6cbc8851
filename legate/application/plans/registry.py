"""Reading the registry of resources, and where Legate's own files are."""

from collections.abc import Sequence
from pathlib import Path

from legate.application.core import Core
from legate.application.keeping import find, registered
from legate.domain.resources import Resource, ResourceAdded, TypeAdded, in_order, merged
from legate.plans import ResourceType
from legate.plans.kinds import Types
from legate.store.log import Log


def types_of(log: Log) -> Types:
    stored = registered(log, "resource_type", TypeAdded).values()
    return Types(ResourceType(each.name, each.parents, each.fields) for each in stored)


def all_resources(log: Log) -> list[Resource]:
    """With the fields that they inherit."""
    types, added = types_of(log), registered(log, "resource", ResourceAdded).values()
    return [_whole(each.resource, types) for each in added]


def named(log: Log, names: Sequence[str]) -> list[Resource]:
    types = types_of(log)
    return [_whole(find(log, "resource", ResourceAdded, name).resource, types) for name in names]


def for_plan(log: Log, names: Sequence[str]) -> tuple[Resource, ...]:
    """These and what they depend on, as types that need nothing more of the registry."""
    known, types = {each.name: each for each in all_resources(log)}, types_of(log)
    needed = in_order(names, {name: each.depends_on for name, each in known.items()}, "resource")
    handled = ((known[name], types.handler(known[name].type)) for name in needed)
    return tuple(
        r.model_copy(update={"type": h or r.type}) for r, h in handled if h or r.name in names
    )


def sandboxes(core: Core) -> Path:
    return core.settings.key_file.parent.resolve() / "sandboxes"


def private_paths(core: Core) -> list[Path]:
    """No plan copies these, and no index holds them."""
    settings, store = core.settings, core.settings.database
    paths = [settings.key_file, sandboxes(core), *settings.key_file.parent.glob("knowledge.db*")]
    paths += [settings.project / ".env"] if settings.project else []
    if isinstance(store, Path):
        paths += [each for each in store.parent.iterdir() if each.name.startswith(store.name)]
    return [path.resolve() for path in paths]


def _whole(resource: Resource, types: Types) -> Resource:
    inherited = types.fields(resource.type)
    return resource.model_copy(update={"fields": merged([inherited, resource.fields])})
