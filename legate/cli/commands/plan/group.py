"""`legate plan`: changes that are made in a sandbox, reviewed, and only then applied."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli.app import open_app
from legate.cli.commands.plan import options
from legate.cli.options import Force, Limit, Quiet, Reason, argument, flag, group, many, option
from legate.cli.parsing import pairs
from legate.cli.remote.options import command_prefix
from legate.cli.render.diff import print_diff, print_preview
from legate.cli.render.lists import print_list, screenful
from legate.cli.render.plan import (
    exit_status,
    print_checks,
    print_detail,
    print_finals,
    print_next_steps,
    print_rejection,
    print_tree,
)
from legate.cli.render.result import print_progress
from legate.cli.render.terminal import ask, confirm, err, one_line, out, print_outcome

if TYPE_CHECKING:
    from legate.application.plans.queries import DoneRow, PlanDetail
    from legate.application.plans.service import Plans
    from legate.application.results import OnEvent
    from legate.projections.records import PlanRow

commands = group()

PlanId = Annotated[str, argument("ID", "A plan's id, a unique prefix of it, or `last`.")]


@commands.command()
def create(
    goal: Annotated[str | None, argument("GOAL", "What to achieve.")] = None,
    agent: options.AgentOption = None,
    resources: options.Resources = None,
    checks: options.Checks = None,
    warnings: options.Warnings = None,
    infos: options.Infos = None,
    done: options.Done = None,
    invariants: Annotated[
        list[str] | None, many("--invariant", "TEXT", "What must stay true, or `TEXT :: COMMAND`.")
    ] = None,
    read_only: options.ReadOnly = False,
    budget: options.Budget = None,
    action: Annotated[str | None, option("NAME", "A saved action, in place of a goal.")] = None,
    arguments: Annotated[
        list[str] | None, many("--arg", "NAME=TEXT", "A parameter of the action.")
    ] = None,
) -> None:
    """Record a goal, and print the plan's id. Nothing runs yet."""
    terms = options.terms(agent, resources, (checks, warnings, infos), done, read_only, budget)
    given, own = pairs(arguments or (), "NAME=TEXT"), options.with_checks(invariants)
    with open_app() as app:
        plan = app.plans.create(goal, action=action, arguments=given, invariants=own, **terms)
        print_outcome(plan, plan.id)
    if not out.as_json:
        print_next_steps(plan)


@commands.command()
def strategize(plan_id: PlanId, quiet: Quiet = False) -> None:
    """Have the agent look at the resources and decide on the operations."""
    _step(lambda plans, on_event: plans.strategize(plan_id, on_event=on_event), quiet)


@commands.command()
def execute(plan_id: PlanId, quiet: Quiet = False) -> None:
    """Carry out the operations in the sandbox, or go on with that, and run the checks."""
    _step(lambda plans, on_event: plans.execute(plan_id, on_event=on_event), quiet)


@commands.command()
def correct(
    plan_id: PlanId,
    decision: Annotated[int, argument("N", "Its number in `plan tree`.")],
    text: Annotated[str, argument("TEXT", "What to do instead.")],
    reason: Reason = "",
    quiet: Quiet = False,
) -> None:
    """Replace a decision, and redo it and those that follow."""
    _step(
        lambda plans, on_event: plans.correct(
            plan_id, decision, text, reason=reason, on_event=on_event
        ),
        quiet,
    )


@commands.command()
def check(plan_id: PlanId) -> None:
    """Run the checks again. It exits with 1 if one would stop the apply."""
    with open_app() as app:
        plan = app.plans.check(plan_id)
        out.json(plan) if out.as_json else print_checks(plan, out)
    if not (plan.checks or out.as_json):
        err.line("The plan has no check to run.")
    raise typer.Exit(any(finding.blocks for finding in plan.checks))


@commands.command()
def rebase(plan_id: PlanId) -> None:
    """Rebase the plan on resources that have changed, for a new review."""
    _step(lambda plans, _: plans.rebase(plan_id))


@commands.command()
def stop(plan_id: PlanId) -> None:
    """Stop the step that is running, in any process. `plan execute` goes on with it."""
    with open_app() as app:
        before = app.plans.get(plan_id)
        plan = app.plans.stop(before.id)
        said = "is stopped" if before.progress else "is not running"
        if plan.progress:
            said = "is asked to stop, and does so when its present call has ended"
        print_outcome(plan, f"Plan {plan.id} {said}.")
    if not out.as_json:
        print_next_steps(plan)


@commands.command()
def diff(plan_id: PlanId) -> None:
    """Print what applying it changes, as a unified diff."""
    with open_app() as app:
        plan = app.plans.get(plan_id)
        text = app.plans.diff(plan.id)
        if out.as_json:
            out.json({"id": plan.id, "digest": plan.digest, "diff": text, "final": plan.finals})
        elif not text:
            err.line("The plan changes nothing.")
        elif out.stream.isatty():
            print_diff(text, out)
        else:
            out.stream.write(text)  # Exactly, for `git apply`.
            out.stream.flush()
    if not out.as_json:
        print_finals(plan, err)
        print_rejection(plan)


@commands.command()
def apply(
    plan_id: PlanId,
    ticked: Annotated[
        list[int] | None, many("--tick", "N", "Confirm a --done item, or accept a final part.")
    ] = None,
    digest: Annotated[str | None, option("HEX", "Only if the diff still has this digest.")] = None,
    force: Force = False,
) -> None:
    """Show the diff, and apply it if you confirm and every check passes."""
    with open_app() as app:
        app.plans.recover()  # It may change the status, which decides whether to ask.
        plan, ticks = app.plans.get(plan_id), list(ticked or ())
        if plan.status == "review" and not force:
            print_preview(app.plans.diff(plan.id), err, f"{command_prefix()} plan diff {plan.id}")
            print_checks(plan, err)
            print_finals(plan, err)
            if sys.stdin.isatty():
                unticked = [item for item in plan.done if not (item.check or item.number in ticks)]
                ticks += [item.number for item in unticked if ask(_question(item))]
            confirm(f"apply plan {plan.id}", force)
        plan = app.plans.apply(plan.id, digest=digest or plan.digest, ticked=ticks)
        if not out.as_json:
            print_checks(plan, err)
        changed = f" to {', '.join(plan.changed)}" if plan.changed else ", and changed nothing"
        print_outcome(plan, f"Plan {plan.id} is applied{changed}.")


@commands.command()
def reject(
    plan_id: PlanId,
    reason: Reason = "",
    force: Annotated[bool, flag("--force", "No effect: nothing is asked.")] = False,
) -> None:
    """End a plan, and remove its sandbox. The log keeps its diff, so nothing is asked."""
    with open_app() as app:
        plan = app.plans.reject(plan_id, reason=reason)
        print_outcome(plan, f"Plan {plan.id} is rejected.")


@commands.command()
def rollback(plan_id: PlanId, force: Force = False) -> None:
    """Undo an applied plan, unless that would overwrite a later edit."""
    with open_app() as app:
        app.plans.recover()  # It may change the status, which decides whether to ask.
        plan = app.plans.get(plan_id)
        is_refused = plan.status != "applied" or bool(plan.finals)
        confirm(f"roll back plan {plan.id}", force or is_refused)
        plan = app.plans.rollback(plan.id)
        print_outcome(plan, f"Plan {plan.id} is rolled back.")


@commands.command()
def recover() -> None:
    """Complete each apply or rollback that a crash interrupted. It exits with 1 if it cannot."""
    with open_app() as app:
        rows = app.plans.recover()
        print_list(rows, ["id", "status"], empty="No plan needs recovery on this machine.")
    raise typer.Exit(any(row.status in ("applying", "rolling_back") for row in rows))


@commands.command()
def budget(
    plan_id: PlanId,
    limits: Annotated[list[str], argument("KEY=N", "steps, tokens or cost. null lifts one.")],
) -> None:
    """Change a plan's budget."""
    given = options.limits(limits)
    with open_app() as app:
        plan = app.plans.set_budget(plan_id, given)
        print_outcome(plan, f"Plan {plan.id} has its new budget.")


@commands.command()
def delete(plan_id: PlanId, force: Force = False) -> None:
    """Erase a plan that has ended, with its diff, its sessions and its own invariants."""
    with open_app() as app:
        id = app.plans.get(plan_id).id
        confirm(f"erase plan {id}, which can then not be rolled back", force)
        app.plans.delete(id)
        print_outcome({"id": id, "erased": True}, f"Plan {id} is erased.")


@commands.command()
def tree(plan_id: PlanId) -> None:
    """Draw the decisions, with their reasons and earlier versions."""
    with open_app() as app:
        plan = app.plans.get(plan_id)
        out.json(plan.decisions) if out.as_json else print_tree(plan)
    if not out.as_json:
        print_rejection(plan)


@commands.command()
def show(plan_id: PlanId) -> None:
    """Show a plan's status, progress, cost, operations and checks."""
    with open_app() as app:
        plan = app.plans.get(plan_id)
        out.json(plan) if out.as_json else print_detail(plan)
    if not out.as_json:
        print_next_steps(plan)


@commands.command("list")
def list_(
    status: Annotated[str | None, option("S", "Such as review.")] = None, limit: Limit = None
) -> None:
    """List plans, the newest first."""
    with open_app() as app:
        rows = app.plans.list(status=status, limit=screenful(limit))
        advice = "There are no plans; `legate plan create` makes one."
        print_list(
            rows,
            ["id", "status", ("UPDATED", lambda row: row.updated_at), "resources", ("GOAL", _goal)],
            empty="No plan matches." if status else advice,
        )


def _goal(row: "PlanRow") -> str:
    return f"{row.goal} (rejected because: {row.rejection})" if row.rejection else row.goal


def _question(item: "DoneRow") -> str:
    lead = "Do you accept that this cannot be rolled back" if item.final else "Is this done"
    return f"{lead}: {one_line(item.text)}?"


def _step(run: Callable[["Plans", "OnEvent | None"], "PlanDetail"], quiet: bool = False) -> None:
    with open_app() as app:
        plan = run(app.plans, None if quiet or out.as_json else print_progress)
        if out.as_json:
            out.json(plan)
        elif plan.status == "answered":
            out.text(plan.answer or "")
        else:
            print_detail(plan)
    status = exit_status(plan)
    if not out.as_json:
        print_next_steps(plan)
    raise typer.Exit(status)
