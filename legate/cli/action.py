"""`legate action`: goals that are saved, with parameters, for plans to be made from."""

from typing import Annotated

import typer

from legate.cli import plan_terms as options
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

Name = Annotated[str, typer.Argument(metavar="NAME", help="The action's name.")]


@commands.command()
def save(
    name: Name,
    goal: Annotated[str, typer.Argument(metavar="GOAL", help="With parameters such as {{name}}.")],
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
    as_json: AsJson = False,
) -> None:
    """Create an action, or replace it."""
    terms = options.terms(agent, resources, (checks, warnings, infos), done, read_only, budget)
    with open_app() as app:
        saved = app.actions.save(name, goal, defaults=pairs(defaults or (), "NAME=TEXT"), **terms)
        out.json(saved) if as_json else out.line(f"Action {name} is saved.")


@commands.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the actions."""
    with open_app() as app:
        print_list(
            app.actions.list(),
            {
                "NAME": lambda row: row.name,
                "AGENT": lambda row: row.agent,
                "RESOURCES": lambda row: list(row.resources),
                "GOAL": lambda row: row.goal,
            },
            as_json=as_json,
            more=None,
            empty="There are no actions; `legate action save` makes one.",
        )


@commands.command()
def remove(name: Name, force: Force = False, as_json: AsJson = False) -> None:
    """Remove an action. Plans that were made from it stay as they are."""
    with open_app() as app:
        confirm(f"remove the action {name}", force)
        app.actions.remove(name)
        print_removed("Action", name, as_json)
