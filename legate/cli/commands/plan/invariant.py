"""`legate invariant`: what must hold before and after a plan."""

from typing import Annotated, Any

from legate.cli.app import open_app
from legate.cli.options import Force, argument, flag, group, option
from legate.cli.render.lists import print_list
from legate.cli.render.terminal import confirm, print_outcome, print_removed

commands = group()


@commands.command()
def add(
    text: Annotated[str, argument("TEXT", "What the agent is told.")],
    check: Annotated[str | None, option("COMMAND", "What enforces it at each transition.")] = None,
    scope: Annotated[str | None, option("S", "global, or project, which is the default.")] = None,
    action: Annotated[str | None, option("NAME", "For this action.")] = None,
    plan: Annotated[str | None, option("ID", "For this plan.")] = None,
    non_overridable: Annotated[
        bool, flag("--non-overridable", "A global one that no other replaces.")
    ] = False,
) -> None:
    """Add an invariant. It overrides one with the same text in a wider scope."""
    place: dict[str, Any] = {"scope": scope, "action": action, "plan": plan}
    with open_app() as app:
        added = app.invariants.add(text, check=check, non_overridable=non_overridable, **place)
        said = f"Invariant {added.id} is added, at {added.scope} scope."
        print_outcome(added, said)


@commands.command("list")
def list_(
    plan: Annotated[str | None, option("ID", "Only those that cover this plan.")] = None,
) -> None:
    """List the invariants."""
    with open_app() as app:
        print_list(
            app.invariants.list(plan=plan),
            [
                "id",
                (
                    "SCOPE",
                    lambda row: (
                        f"{row.scope} {row.owner}" + ("(fixed)" if row.non_overridable else "")
                    ),
                ),
                "check",
                "text",
            ],
            empty="There are no invariants; `legate invariant add` makes one.",
        )


@commands.command()
def remove(id: Annotated[str, argument("ID", "The invariant's id.")], force: Force = False) -> None:
    """Remove an invariant."""
    with open_app() as app:
        confirm(f"remove the invariant {id}", force)
        app.invariants.remove(id)
        print_removed("Invariant", id)
