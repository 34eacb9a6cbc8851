"""`legate action`: goals that are saved, with parameters, for plans to be made from."""

from typing import Annotated

from legate.cli.app import open_app
from legate.cli.commands.plan import options
from legate.cli.options import Force, argument, group, many
from legate.cli.parsing import pairs
from legate.cli.render.lists import print_list
from legate.cli.render.terminal import confirm, print_outcome, print_removed

commands = group()

Name = Annotated[str, argument("NAME", "The action's name.")]


@commands.command()
def save(
    name: Name,
    goal: Annotated[str, argument("GOAL", "With parameters such as {{name}}.")],
    agent: options.AgentOption = None,
    resources: options.Resources = None,
    checks: options.Checks = None,
    warnings: options.Warnings = None,
    infos: options.Infos = None,
    done: options.Done = None,
    read_only: options.ReadOnly = False,
    budget: options.Budget = None,
    defaults: Annotated[
        list[str] | None, many("--default", "NAME=TEXT", "A parameter's default.")
    ] = None,
) -> None:
    """Create an action, or replace it."""
    terms = options.terms(agent, resources, (checks, warnings, infos), done, read_only, budget)
    with open_app() as app:
        saved = app.actions.save(name, goal, defaults=pairs(defaults or (), "NAME=TEXT"), **terms)
        print_outcome(saved, f"Action {name} is saved.")


@commands.command("list")
def list_() -> None:
    """List the actions."""
    with open_app() as app:
        print_list(
            app.actions.list(),
            ["name", "agent", ("RESOURCES", lambda row: list(row.resources)), "goal"],
            empty="There are no actions; `legate action save` makes one.",
        )


@commands.command()
def remove(name: Name, force: Force = False) -> None:
    """Remove an action. Plans that were made from it stay as they are."""
    with open_app() as app:
        confirm(f"remove the action {name}", force)
        app.actions.remove(name)
        print_removed("Action", name)
