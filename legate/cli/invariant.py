"""`legate invariant`: what must hold before and after a plan."""

from typing import Annotated, Any

import typer

from legate.cli.common import AsJson, Force, confirm, group, open_app, print_list, print_removed
from legate.cli.terminal import out

commands = group()


@commands.command()
def add(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What the agent is told.")],
    check: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="What enforces it at each transition.")
    ] = None,
    scope: Annotated[
        str | None, typer.Option(metavar="S", help="global, or project, which is the default.")
    ] = None,
    action: Annotated[str | None, typer.Option(metavar="NAME", help="For this action.")] = None,
    plan: Annotated[str | None, typer.Option(metavar="ID", help="For this plan.")] = None,
    non_overridable: Annotated[
        bool, typer.Option("--non-overridable", help="A global one that no other replaces.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Add an invariant. It overrides one with the same text in a wider scope."""
    place: dict[str, Any] = {"scope": scope, "action": action, "plan": plan}
    with open_app() as app:
        added = app.invariants.add(text, check=check, non_overridable=non_overridable, **place)
        said = f"Invariant {added.id} is added, at {added.scope} scope."
        out.json(added) if as_json else out.line(said)


@commands.command("list")
def list_(
    plan: Annotated[
        str | None, typer.Option(metavar="ID", help="Only those that cover this plan.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the invariants."""
    with open_app() as app:
        print_list(
            app.invariants.list(plan=plan),
            {
                "ID": lambda row: row.id,
                "SCOPE": lambda row: f"{row.scope} {row.owner}" + "(fixed)" * row.non_overridable,
                "CHECK": lambda row: row.check,
                "TEXT": lambda row: row.text,
            },
            as_json=as_json,
            more=None,
            empty="There are no invariants; `legate invariant add` makes one.",
        )


@commands.command()
def remove(
    id: Annotated[str, typer.Argument(metavar="ID", help="The invariant's id.")],
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Remove an invariant."""
    with open_app() as app:
        confirm(f"remove the invariant {id}", force)
        app.invariants.remove(id)
        print_removed("Invariant", id, as_json)
