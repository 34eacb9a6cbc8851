"""Print a pending request in full, with the commands that decide it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from legate.cli.remote.options import command_prefix, session_command
from legate.cli.render import layout
from legate.cli.render.terminal import Screen
from legate.domain.attachments import label
from legate.formatting import wording
from legate.formatting.text import exact
from legate.formatting.wording import short_id

if TYPE_CHECKING:
    from legate.projections.records import Pending

_CHOICES = {
    "approval": {"Run it": "approve {}", "Refuse": "deny {} --reason TEXT"},
    "question": {"Answer": "answer {} TEXT", "Refuse": "deny {} --reason TEXT"},
    "consent": {"Refuse": "deny {} --reason TEXT"},
    "unknown_outcome": {
        "It worked": "resolve {} --result JSON",
        "It failed": "resolve {} --error TEXT",
        "Run it again": "retry {}",
    },
    "restored": {
        "Go on, and ask before each write": "approve {}",
        "Go on, writes included": "retry {}",
        "Cancel it": "deny {} --reason TEXT",
    },
    "stalled": {"Try again": "retry {}", "Deny": "deny {} --reason TEXT"},
}


def print_request(request: Pending, screen: Screen, *, choices: bool = True) -> None:
    title = f"{wording.PENDING_KINDS[request.kind]} {request.id}"
    screen.line((title, "bold"), (f" · session {short_id(request.session_id)}", "dim"))
    screen.line("  ", (request.why, "dim"))
    screen.line("  ", (request.tool, "tool"))
    for argument in argument_lines(request):
        screen.line("    ", argument)
    for fact in fact_lines(request):
        screen.line("  ", fact)
    if request.url:
        screen.line("  ", ("To consent, open: ", "dim"), request.url)
    if request.expires_at:
        screen.line("  ", (expiry_text(request), "warn"))
    if choices:
        print_choices(request, screen)


def argument_lines(request: Pending) -> list[str]:
    """The call's arguments, one to a line, with invisible characters escaped."""
    given = request.arguments
    named = given.items() if isinstance(given, dict) else [("arguments", given)]
    return [exact(f"{name} = {wording.literal(value)}") for name, value in named]


def fact_lines(request: Pending) -> list[str]:
    """What the model had asked for, the call's files, and who has approved it."""
    lines = [f"It would read {label(f)}, SHA-256 {f.digest[:12]}" for f in request.attachments]
    if (original := request.original_arguments) is not None:
        asked = ", ".join(f"{name} = {wording.literal(value)}" for name, value in original.items())
        lines.insert(0, f"A person changed the arguments. The model had asked for: {asked}")
    if request.approvers > 1:
        lines.append(wording.approvals(request.approved_by, request.approvers))
    return [exact(line) for line in lines]


def expiry_text(request: Pending) -> str:
    tense = "expired" if request.has_expired else "expires"
    return f"It {tense} at {layout.moment(request.expires_at)}." if request.expires_at else ""


def print_choices(request: Pending, screen: Screen) -> None:
    found = {
        k: f"{command_prefix()} pending {v.format(request.id)}"
        for k, v in _CHOICES[request.kind].items()
    }
    if request.kind == "approval" and request.revision:
        found["Run it"] += f" --revision {request.revision}"
    if request.has_expired:
        found = {"Go on without it": session_command("resume", request.session_id)}
    for purpose, command in found.items():
        screen.line("  ", (f"{purpose}:".ljust(max(map(len, found)) + 2), "dim"), command)
