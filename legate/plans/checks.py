"""Run shell and SQL checks on a plan's sandboxes."""

import re
from collections.abc import Iterable, Iterator

from legate.domain.change_plan.actions import Check
from legate.domain.change_plan.events import Finding, PlanCreated
from legate.domain.change_plan.invariants import Enforced
from legate.domain.errors import ConfigurationError, LegateError
from legate.domain.values import as_text
from legate.plans.workspace import Workspace

_SQL = re.compile(r"\s*sql(?:\s+([\w.-]+))?\s*:(.*)", re.I | re.S)
_FALSE = re.compile(r"null|f|false|-?0*\.?0*(e[-+]?\d+)?", re.I)  # Servers give numbers as text.
_OUTPUT_CHARS = 4000
_UNCONFINED = "bubblewrap cannot run here, so the agent's code runs only when you check or apply"

Wanted = tuple[Finding, str | None]
"""A check that is yet to run, and its resource."""


def of_invariants(enforced: Iterable[Enforced]) -> Iterator[Wanted]:
    for each in (each.invariant for each in enforced):
        if each.check:
            yield Finding(kind="invariant", text=each.text, command=each.check), None


def of_plan(plan: PlanCreated) -> Iterator[Wanted]:
    own = (
        Check(command=command, resource=resource.name)
        for resource in plan.resources
        if resource.name in plan.order.resources
        for command in resource.fields["checks"]
    )
    for check in (*plan.order.checks, *own):
        fields = {"text": check.command, "command": check.command, "severity": check.severity}
        yield Finding(kind="check", **fields), check.resource
    for item in plan.order.done:
        if item.check:
            yield Finding(kind="done", text=item.text, command=item.check), None


def check_runnable(workspace: Workspace, wanted: Iterable[Wanted]) -> None:
    for finding, resource in wanted:
        if sql := _SQL.fullmatch(finding.command):
            try:
                workspace.pick(workspace.databases, sql[1] or resource, "database")
            except LegateError as error:
                raise ConfigurationError(
                    f"the check {finding.command!r} cannot run, as in `sql NAME: QUERY`; {error}"
                ) from None


def run(workspace: Workspace, wanted: Iterable[Wanted], label: str, trusted: bool) -> list[Finding]:
    """Run each check on the checkpoint `label`. Unless `trusted`, commands run only confined."""
    findings = []
    for finding, resource in wanted:
        workspace.restore(label)
        passed, output = _outcome(workspace, finding.command, resource, trusted)
        findings.append(finding.model_copy(update={"passed": passed, "output": output}))
    if findings:
        workspace.restore(label)
    return findings


def _outcome(
    workspace: Workspace, command: str, resource: str | None, trusted: bool
) -> tuple[bool | None, str]:
    if sql := _SQL.fullmatch(command):
        return _query(workspace, sql[2], sql[1] or resource)
    if not (trusted or workspace.confines(resource)):
        return None, _UNCONFINED
    exit_code, output = workspace.run(command, resource, keep=False)
    end = "it ran out of time" if exit_code is None else f"exit status {exit_code}"
    said = output[-_OUTPUT_CHARS:].rstrip()
    return exit_code == 0, said if exit_code == 0 else f"{said}\n{end}".strip()


def _query(workspace: Workspace, query: str, name: str | None) -> tuple[bool | None, str]:
    """Run a SQL check on the named database, or on all. It is skipped if the plan has none."""
    databases = [each for each in workspace.databases.values() if name in (None, each.name)]
    for database in databases:
        try:
            rows = database.query(query, may_write=False).get("rows")
        except LegateError as error:
            return False, str(error)
        if not rows or _FALSE.fullmatch(as_text(rows[0][0])):
            return False, f"the query gave {as_text(rows[0])[:_OUTPUT_CHARS] if rows else 'no row'}"
    return (True, "") if databases else (None, "the plan has no such database")
