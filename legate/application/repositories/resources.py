"""Reading the registry of resources, and where Legate's own files are."""

from collections.abc import Sequence
from pathlib import Path

from legate.application.context import AppContext
from legate.application.repositories.named import find, registered
from legate.domain.change_plan.resources import Resource, ResourceAdded, TypeAdded, in_order, merged
from legate.plans import ResourceType
from legate.plans.resource_types import Types
from legate.store.keys import old_key_files
from legate.store.locations import replaced_folders
from legate.store.log import Log


def types_of(log: Log) -> Types:
    stored = registered(log, "resource_type", TypeAdded).values()
    return Types(ResourceType(each.name, each.parents, each.fields) for each in stored)


def all_resources(log: Log) -> dict[str, Resource]:
    """Return the resources by name, with the fields that they inherit."""
    types, added = types_of(log), registered(log, "resource", ResourceAdded)
    return {name: _with_inherited(each.resource, types) for name, each in added.items()}


def named(log: Log, names: Sequence[str]) -> list[Resource]:
    types, added = types_of(log), (find(log, "resource", ResourceAdded, name) for name in names)
    return [_with_inherited(each.resource, types) for each in added]


def for_plan(log: Log, names: Sequence[str]) -> tuple[Resource, ...]:
    """Return the resources and their dependencies, each with the type that has its sandbox.

    A plan records these, so that later changes to the registry do not affect it.
    """
    known, types = all_resources(log), types_of(log)
    needed = in_order(names, {name: each.depends_on for name, each in known.items()}, "resource")
    handled = ((known[name], types.handler(known[name].type)) for name in needed)
    return tuple(
        r.model_copy(update={"type": h or r.type}) for r, h in handled if h or r.name in names
    )


def sandboxes(ctx: AppContext) -> Path:
    return ctx.settings.home.resolve() / "sandboxes"


def private_paths(ctx: AppContext) -> list[Path]:
    """Return Legate's own files and the project's secrets, which are never copied or indexed."""
    settings, store = ctx.settings, ctx.settings.database
    paths = [settings.key_file, *old_key_files(settings.key_file), sandboxes(ctx)]
    paths += settings.home.glob("knowledge.db*")
    paths += [settings.project / ".env"] if settings.project else []
    if isinstance(store, Path):
        paths += [each for each in store.parent.iterdir() if each.name.startswith(store.name)]
    paths += [*settings.store_folder.glob("watermark-*"), *replaced_folders(settings.store_folder)]
    return [path.resolve() for path in paths]


def _with_inherited(resource: Resource, types: Types) -> Resource:
    inherited = types.fields(resource.type)
    return resource.model_copy(update={"fields": merged([inherited, resource.fields])})
