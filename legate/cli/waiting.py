"""A request as the person who decides it sees it: whole, and with the commands to choose from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from legate.cli import layout
from legate.cli.common import session_command
from legate.cli.remote import program
from legate.cli.terminal import Screen
from legate.domain import wording
from legate.domain.text import exact
from legate.domain.wording import short_id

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
}


def print_request(request: Pending, screen: Screen, *, choices: bool = True) -> None:
    title = f"{wording.PENDING_KINDS[request.kind]} {request.id}"
    screen.line((title, "bold"), (f" · session {short_id(request.session_id)}", "dim"))
    screen.line("  ", (request.why, "dim"))
    screen.line("  ", (request.tool, "tool"))
    given = request.arguments
    for name, value in given.items() if isinstance(given, dict) else [("arguments", given)]:
        screen.line("    ", exact(f"{name} = {wording.literal(value)}"))
    if request.url:
        screen.line("  ", ("To consent, open: ", "dim"), request.url)
    if request.expires_at:
        tense = "expired" if request.has_expired else "expires"
        screen.line("  ", (f"It {tense} at {layout.moment(request.expires_at)}.", "warn"))
    if choices:
        print_choices(request, screen)


def print_choices(request: Pending, screen: Screen) -> None:
    found = {
        k: f"{program()} pending {v.format(request.id)}" for k, v in _CHOICES[request.kind].items()
    }
    if request.has_expired:
        found = {"Go on without it": session_command("resume", request.session_id)}
    for purpose, command in found.items():
        screen.line("  ", (f"{purpose}:".ljust(max(map(len, found)) + 2), "dim"), command)
