"""The options that say what a plan, or an action, must do and pass."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from legate.cli.options import flag, many, option
from legate.cli.parsing import pairs, parse_json

if TYPE_CHECKING:
    from legate.application.plans.actions import Terms


AgentOption = Annotated[str | None, option("NAME", "The agent that works.")]
Resources = Annotated[list[str] | None, many("--resource", "NAME", "A resource to work on.")]
Checks = Annotated[
    list[str] | None, many("--check", "COMMAND", "It must pass. `sql: QUERY` must give true.")
]
Warnings = Annotated[list[str] | None, many("--warn", "COMMAND", "A check that only warns.")]
Infos = Annotated[list[str] | None, many("--info", "COMMAND", "A check that only informs.")]
Done = Annotated[
    list[str] | None,
    many("--done", "TEXT", "An item that the reviewer ticks, or `TEXT :: COMMAND`."),
]
ReadOnly = Annotated[bool, flag("--read-only", "Give the agent no tool that writes.")]
Budget = Annotated[list[str] | None, many("--budget", "KEY=N", "Limit steps, tokens or cost.")]


def terms(
    agent: str | None,
    resources: list[str] | None,
    checks: Sequence[list[str] | None],
    done: list[str] | None,
    read_only: bool,
    budget: list[str] | None,
) -> "Terms":
    """Collect a plan's options. `checks` holds those of --check, --warn and --info."""
    by_severity = zip(("error", "warning", "info"), checks, strict=True)
    return {
        "agent": agent,
        "resources": resources or [],
        "checks": [{"command": c, "severity": s} for s, given in by_severity for c in given or ()],
        "done": with_checks(done),
        "read_only": read_only,
        "budget": limits(budget or ()),
    }


def with_checks(items: list[str] | None) -> list[dict[str, str]]:
    parts = (item.split(" :: ", 1) for item in items or ())
    return [dict(zip(("text", "check"), each, strict=False)) for each in parts]


def limits(items: Sequence[str]) -> dict[str, Any]:
    return {key: parse_json(text, key) for key, text in pairs(items, "KEY=N").items()}
