"""`legate resource`: the things that plans may change, and their types."""

import json
from contextlib import suppress
from typing import Annotated, Any

from legate.cli.app import open_app
from legate.cli.options import Force, argument, flag, group, many, option
from legate.cli.parsing import pairs
from legate.cli.render.layout import print_fields
from legate.cli.render.lists import print_list
from legate.cli.render.terminal import confirm, print_outcome, print_removed

commands = group()

Name = Annotated[str, argument("NAME", "The resource's name.")]
TypeName = Annotated[str, argument("NAME", "The type's name.")]
Fields = Annotated[list[str] | None, many("--set", "FIELD=VALUE", "A field, as JSON or as text.")]


@commands.command()
def add(
    name: Name,
    type: Annotated[str, option("TYPE", "Such as git, directory or sqlite.", "--type")],
    location: Annotated[str, option("PLACE", "A path, a URL or ENV:NAME.", "--location")],
    fields: Fields = None,
    depends_on: Annotated[
        list[str] | None, many("--depends-on", "NAME", "A resource that plans on this one read.")
    ] = None,
    replace: Annotated[bool, flag("--replace", "Change one that exists.")] = False,
) -> None:
    """Register a resource."""
    with open_app() as app:
        added = app.resources.add(
            name, type, location, fields=_read(fields), depends_on=depends_on or (), replace=replace
        )
        print_outcome(added, f"Resource {name} is {type} at {added.location}.")


@commands.command("list")
def list_() -> None:
    """List the resources."""
    with open_app() as app:
        print_list(
            app.resources.list(),
            ["name", "type", ("DEPENDS ON", lambda row: list(row.depends_on)), "location"],
            empty="There are no resources; `legate resource add` registers one.",
        )


@commands.command()
def show(name: Name) -> None:
    """Show a resource, with the fields that it inherits."""
    with open_app() as app:
        found = app.resources.get(name)
        own = {"type": found.type, "location": found.location, "depends on": list(found.depends_on)}
        print_fields(found, own | found.fields)


@commands.command()
def remove(name: Name, force: Force = False) -> None:
    """Take a resource out of the registry. The thing itself is not touched."""
    with open_app() as app:
        app.resources.get(name)
        confirm(f"remove the resource {name}", force)
        app.resources.remove(name)
        print_removed("Resource", name)


@commands.command()
def types() -> None:
    """List the types, with their parents and merged fields."""
    with open_app() as app:
        print_list(
            app.resources.types(),
            [
                ("NAME", lambda row: row.name if row.usable else f"{row.name} (abstract)"),
                "parents",
                ("FIELDS", lambda row: list(row.fields)),
            ],
            empty="",
        )


@commands.command()
def add_type(
    name: TypeName,
    parents: Annotated[list[str] | None, many("--parent", "TYPE", "It inherits from this.")] = None,
    fields: Fields = None,
) -> None:
    """Define a type, whose fields are merged from its parents' and its own."""
    with open_app() as app:
        added = app.resources.add_type(name, parents or (), _read(fields))
        print_fields(added, {"type": name} | added.fields)


@commands.command()
def remove_type(name: TypeName, force: Force = False) -> None:
    """Remove a type that nothing uses."""
    with open_app() as app:
        confirm(f"remove the type {name}", force)
        app.resources.remove_type(name)
        print_removed("Type", name)


def _read(items: list[str] | None) -> dict[str, Any]:
    fields: dict[str, Any] = pairs(items or (), "FIELD=VALUE")
    for key, text in fields.items():
        with suppress(ValueError, RecursionError):
            fields[key] = json.loads(text)
    return fields
