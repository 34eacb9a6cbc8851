"""`legate resource`: the things that plans may change, and their types."""

import json
from contextlib import suppress
from typing import Annotated, Any

import typer

from legate.cli import layout
from legate.cli.common import (
    AsJson,
    Force,
    confirm,
    group,
    many,
    open_app,
    pairs,
    print_list,
    print_removed,
)
from legate.cli.terminal import out

commands = group()

Name = Annotated[str, typer.Argument(metavar="NAME", help="The resource's name.")]
TypeName = Annotated[str, typer.Argument(metavar="NAME", help="The type's name.")]
Fields = Annotated[list[str] | None, many("--set", "FIELD=VALUE", "A field, as JSON or as text.")]


@commands.command()
def add(
    name: Name,
    type: Annotated[
        str, typer.Option("--type", metavar="TYPE", help="Such as git, directory or sqlite.")
    ],
    location: Annotated[
        str, typer.Option("--location", metavar="PLACE", help="A path, a URL or ENV:NAME.")
    ],
    fields: Fields = None,
    depends_on: Annotated[
        list[str] | None, many("--depends-on", "NAME", "A resource that plans on this one read.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Change one that exists.")] = False,
    as_json: AsJson = False,
) -> None:
    """Register a resource."""
    with open_app() as app:
        added = app.resources.add(
            name, type, location, fields=_read(fields), depends_on=depends_on or (), replace=replace
        )
        out.json(added) if as_json else out.line(f"Resource {name} is {type} at {added.location}.")


@commands.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the resources."""
    with open_app() as app:
        print_list(
            app.resources.list(),
            {
                "NAME": lambda row: row.name,
                "TYPE": lambda row: row.type,
                "DEPENDS ON": lambda row: list(row.depends_on),
                "LOCATION": lambda row: row.location,
            },
            as_json=as_json,
            more=None,
            empty="There are no resources; `legate resource add` registers one.",
        )


@commands.command()
def show(name: Name, as_json: AsJson = False) -> None:
    """Show a resource, with the fields that it inherits."""
    with open_app() as app:
        found = app.resources.get(name)
        own = {"type": found.type, "location": found.location, "depends on": list(found.depends_on)}
        out.json(found) if as_json else layout.fields(own | found.fields)


@commands.command()
def remove(name: Name, force: Force = False, as_json: AsJson = False) -> None:
    """Take a resource out of the registry. The thing itself is not touched."""
    with open_app() as app:
        app.resources.get(name)
        confirm(f"remove the resource {name}", force)
        app.resources.remove(name)
        print_removed("Resource", name, as_json)


@commands.command()
def types(as_json: AsJson = False) -> None:
    """List the types, with their parents and merged fields."""
    with open_app() as app:
        print_list(
            app.resources.types(),
            {
                "NAME": lambda row: row.name + " (abstract)" * (not row.usable),
                "PARENTS": lambda row: row.parents,
                "FIELDS": lambda row: list(row.fields),
            },
            as_json=as_json,
            more=None,
            empty="",
        )


@commands.command()
def add_type(
    name: TypeName,
    parents: Annotated[list[str] | None, many("--parent", "TYPE", "It inherits from this.")] = None,
    fields: Fields = None,
    as_json: AsJson = False,
) -> None:
    """Define a type, whose fields are merged from its parents' and its own."""
    with open_app() as app:
        added = app.resources.add_type(name, parents or (), _read(fields))
        out.json(added) if as_json else layout.fields({"type": name} | added.fields)


@commands.command()
def remove_type(name: TypeName, force: Force = False, as_json: AsJson = False) -> None:
    """Remove a type that nothing uses."""
    with open_app() as app:
        confirm(f"remove the type {name}", force)
        app.resources.remove_type(name)
        print_removed("Type", name, as_json)


def _read(items: list[str] | None) -> dict[str, Any]:
    fields: dict[str, Any] = pairs(items or (), "FIELD=VALUE")
    for key, text in fields.items():
        with suppress(ValueError, RecursionError):
            fields[key] = json.loads(text)
    return fields
