"""Asking for a decision in the middle of a chat."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from legate.cli.report import note
from legate.cli.terminal import err
from legate.cli.waiting import print_request

if TYPE_CHECKING:
    from legate.application.app import Legate
    from legate.application.results import Result
    from legate.projections.records import Pending

_HOW = {
    "approval": "Type yes, or no and perhaps a reason.",
    "question": "Type your answer.",
    "consent": "Type done once you have consented, or no.",
    "unknown_outcome": "Type retry, worked and its result, or failed and why.",
}
_PROMPTS = {
    "approval": "approve? ",
    "question": "answer> ",
    "consent": "consent> ",
    "unknown_outcome": "outcome> ",
}


def decide(app: Legate, request: Pending, read: Callable[[str], str]) -> Result | None:
    """Show the request, and carry out what is typed. Gives None if it is left waiting."""
    print_request(request, err, choices=False)
    while not request.has_expired:
        err.line((f"{_HOW[request.kind]} An empty line leaves it waiting.", "dim"))
        if not (line := read(_PROMPTS[request.kind])):
            return None
        if not request.has_expired and (result := _carry_out(app, request, line)):
            return result
        if not (sys.stdin.isatty() or request.has_expired):
            # Reading on could take a later "yes", meant as a message, for an approval.
            err.line(("The next line of input is no decision, so the chat ends.", "warn"))
            raise EOFError
    return app.sessions.resume(request.session_id, on_event=note)


def _carry_out(app: Legate, request: Pending, line: str) -> Result | None:
    word, _, rest = line.partition(" ")
    pending, id, rest = app.pending, request.id, rest.strip()
    match request.kind, word.lower().rstrip(",:.!"):
        case "question", _:
            return pending.resolve(id, result=line, on_event=note)
        case "approval", "y" | "yes" if not rest:  # "yes, but only half" approves nothing.
            return pending.approve(id, on_event=note)
        case "consent", "done":
            return app.sessions.resume(request.session_id, on_event=note)
        case "approval" | "consent", "n" | "no":
            return pending.deny(id, reason=rest, on_event=note)
        case "unknown_outcome", "retry" if not rest:
            return pending.retry(id, on_event=note)
        case "unknown_outcome", "worked":
            return pending.resolve(id, result=rest or "it worked", on_event=note)
        case "unknown_outcome", "failed":
            return pending.resolve(id, error=rest or "it failed", on_event=note)
    return None
