"""`legate plan`: changes that are made in a sandbox, reviewed, and only then applied."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli import plan_terms as options
from legate.cli.common import (
    AsJson,
    Force,
    Limit,
    Quiet,
    confirm,
    group,
    many,
    open_app,
    pairs,
    print_list,
    screenful,
)
from legate.cli.plan_report import (
    exit_status,
    print_checks,
    print_detail,
    print_diff,
    print_standing,
    print_tree,
)
from legate.cli.report import note
from legate.cli.terminal import err, out

if TYPE_CHECKING:
    from legate.application.plans.commands import Plans
    from legate.application.plans.reading import PlanDetail
    from legate.application.recording import OnEvent

commands = group()

PlanId = Annotated[
    str, typer.Argument(metavar="ID", help="A plan's id, a unique prefix of it, or `last`.")
]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. It is recorded.")]


@commands.command()
def create(
    goal: Annotated[str | None, typer.Argument(metavar="GOAL", help="What to achieve.")] = None,
    agent: options.AgentOption = None,
    resources: options.Resources = None,
    checks: options.Checks = None,
    warnings: options.Warnings = None,
    infos: options.Infos = None,
    done: options.Done = None,
    invariants: Annotated[
        list[str] | None,
        many("--invariant", "TEXT", "What must stay true, or `TEXT :: COMMAND`."),
    ] = None,
    read_only: options.ReadOnly = False,
    budget: options.Budget = None,
    action: Annotated[
        str | None, typer.Option(metavar="NAME", help="A saved action, in place of a goal.")
    ] = None,
    arguments: Annotated[
        list[str] | None, many("--arg", "NAME=TEXT", "A parameter of the action.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Record a goal, and print the plan's id. Nothing runs yet."""
    terms = options.terms(agent, resources, (checks, warnings, infos), done, read_only, budget)
    given, own = pairs(arguments or (), "NAME=TEXT"), options.with_checks(invariants)
    with open_app() as app:
        plan = app.plans.create(goal, action=action, arguments=given, invariants=own, **terms)
        out.json(plan) if as_json else out.line(plan.id)
    if not as_json:
        print_standing(plan)


@commands.command()
def strategize(plan_id: PlanId, quiet: Quiet = False, as_json: AsJson = False) -> None:
    """Have the agent look at the resources and decide on the operations."""
    _step(lambda plans, hear: plans.strategize(plan_id, on_event=hear), as_json, quiet)


@commands.command()
def execute(plan_id: PlanId, quiet: Quiet = False, as_json: AsJson = False) -> None:
    """Carry out the operations in the sandbox, or go on with that, and run the checks."""
    _step(lambda plans, hear: plans.execute(plan_id, on_event=hear), as_json, quiet)


@commands.command()
def correct(
    plan_id: PlanId,
    decision: Annotated[int, typer.Argument(metavar="N", help="Its number in `plan tree`.")],
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What to do instead.")],
    reason: Reason = "",
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Replace a decision, and redo it and those that follow."""
    _step(
        lambda plans, hear: plans.correct(plan_id, decision, text, reason=reason, on_event=hear),
        as_json,
        quiet,
    )


@commands.command()
def check(plan_id: PlanId, as_json: AsJson = False) -> None:
    """Run the checks again. It exits with 1 if one would stop the apply."""
    with open_app() as app:
        plan = app.plans.check(plan_id)
        out.json(plan) if as_json else print_checks(plan, out)
    if not (plan.checks or as_json):
        err.line("The plan has no check to run.")
    raise typer.Exit(any(finding.blocks for finding in plan.checks))


@commands.command()
def rebase(plan_id: PlanId, as_json: AsJson = False) -> None:
    """Put the plan on top of a base that has moved, for a new review."""
    _step(lambda plans, _: plans.rebase(plan_id), as_json)


@commands.command()
def diff(plan_id: PlanId, as_json: AsJson = False) -> None:
    """Print what applying it changes, as a unified diff."""
    with open_app() as app:
        plan = app.plans.get(plan_id)
        text = app.plans.diff(plan.id)
        if as_json:
            out.json({"id": plan.id, "digest": plan.digest, "diff": text})
        elif not text:
            err.line("The plan changes nothing.")
        elif out.stream.isatty():
            print_diff(text, out)
        else:
            out.stream.write(text)  # Exactly, for `git apply`.


@commands.command()
def apply(
    plan_id: PlanId,
    ticked: Annotated[
        list[int] | None, many("--tick", "N", "Vouch for an item of what is done.")
    ] = None,
    digest: Annotated[
        str | None, typer.Option(metavar="HEX", help="Only if the diff still has this digest.")
    ] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Show the diff, and if you agree and every gate passes, make the change real."""
    with open_app() as app:
        plan, ticks = app.plans.get(plan_id), list(ticked or ())
        if plan.status == "review" and not force:
            print_diff(app.plans.diff(plan.id), err)
            print_checks(plan, err)
            ticks += _ask_ticks(plan, ticks)
            confirm(f"apply plan {plan.id}", force)
        plan = app.plans.apply(plan.id, digest=digest or plan.digest, ticked=ticks)
        if not as_json:
            print_checks(plan, err)
        changed = f" to {', '.join(plan.changed)}" if plan.changed else ", and changed nothing"
        out.json(plan) if as_json else out.line(f"Plan {plan.id} is applied{changed}.")


@commands.command()
def reject(
    plan_id: PlanId,
    reason: Reason = "",
    force: Annotated[
        bool, typer.Option("--force", help="Accepted as for apply, though nothing is asked.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """End a plan, and remove its sandbox. The log keeps its diff, so nothing is asked."""
    with open_app() as app:
        plan = app.plans.reject(plan_id, reason=reason)
        out.json(plan) if as_json else out.line(f"Plan {plan.id} is rejected.")


@commands.command()
def rollback(plan_id: PlanId, force: Force = False, as_json: AsJson = False) -> None:
    """Take back an applied plan, unless that would overwrite a later edit."""
    with open_app() as app:
        plan = app.plans.get(plan_id)
        confirm(f"roll back plan {plan.id}", force or plan.status != "applied")
        plan = app.plans.rollback(plan.id)
        out.json(plan) if as_json else out.line(f"Plan {plan.id} is rolled back.")


@commands.command()
def budget(
    plan_id: PlanId,
    limits: Annotated[
        list[str], typer.Argument(metavar="KEY=N", help="steps, tokens or cost. null lifts one.")
    ],
    as_json: AsJson = False,
) -> None:
    """Change a plan's budget."""
    given = options.limits(limits)
    with open_app() as app:
        plan = app.plans.set_budget(plan_id, given)
        out.json(plan) if as_json else out.line(f"Plan {plan.id} has its new budget.")


@commands.command()
def delete(plan_id: PlanId, force: Force = False, as_json: AsJson = False) -> None:
    """Erase a plan that has ended, with its diff and its sessions."""
    with open_app() as app:
        id = app.plans.get(plan_id).id
        confirm(f"erase plan {id}, which can then not be rolled back", force)
        app.plans.delete(id)
        out.json({"id": id, "erased": True}) if as_json else out.line(f"Plan {id} is erased.")


@commands.command()
def tree(plan_id: PlanId, as_json: AsJson = False) -> None:
    """Draw the decisions, with their reasons and earlier versions."""
    with open_app() as app:
        plan = app.plans.get(plan_id)
        out.json(plan.decisions) if as_json else print_tree(plan)


@commands.command()
def show(plan_id: PlanId, as_json: AsJson = False) -> None:
    """Show a plan's status, cost, operations and checks."""
    with open_app() as app:
        plan = app.plans.get(plan_id)
        out.json(plan) if as_json else print_detail(plan)
    if not as_json:
        print_standing(plan)


@commands.command("list")
def list_(
    status: Annotated[str | None, typer.Option(metavar="S", help="Such as review.")] = None,
    limit: Limit = None,
    as_json: AsJson = False,
) -> None:
    """List plans, the newest first."""
    with open_app() as app:
        rows = app.plans.list(status=status, limit=screenful(limit, as_json))
        print_list(
            rows,
            {
                "ID": lambda row: row.id,
                "STATUS": lambda row: row.status,
                "UPDATED": lambda row: row.updated_at,
                "RESOURCES": lambda row: row.resources,
                "GOAL": lambda row: row.goal,
            },
            as_json=as_json,
            more=rows.next_cursor,
            empty="No plan matches."
            if status
            else "There are no plans; `legate plan create` makes one.",
        )


def _step(
    run: Callable[["Plans", "OnEvent | None"], "PlanDetail"], as_json: bool, quiet: bool = False
) -> None:
    with open_app() as app:
        plan = run(app.plans, None if quiet or as_json else note)
        if as_json:
            out.json(plan)
        elif plan.status == "answered":
            out.text(plan.answer or "")
        else:
            print_detail(plan)
    status = exit_status(plan)
    if not as_json:
        print_standing(plan)
    raise typer.Exit(status)


def _ask_ticks(plan: "PlanDetail", given: list[int]) -> list[int]:
    ticks = []
    for item in plan.done if sys.stdin.isatty() else ():
        if not (item.check or item.number in given):
            err.write(f"Is this done: {item.text}? [y/N] ")
            ticks += [item.number] * (sys.stdin.readline().strip().lower() in ("y", "yes"))
    return ticks
