"""Prompt for a decision on a pending request during a chat."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from legate.cli.render.pending import print_request
from legate.cli.render.result import print_progress
from legate.cli.render.terminal import err

if TYPE_CHECKING:
    from legate.application.results import Result
    from legate.cli.backend import Backend
    from legate.projections.records import Pending

_HOW = {
    "approval": "Type yes, or no and perhaps a reason.",
    "question": "Type your answer.",
    "consent": "Type done once you have consented, or no.",
    "unknown_outcome": "Type retry, worked and its result, or failed and why.",
    "restored": "Type yes to go on and be asked before each write, or no to cancel it.",
    "stalled": "Type yes to try again, or no and a reason to deny it.",
}
_PROMPTS = {
    "approval": "approve? ",
    "question": "answer> ",
    "consent": "consent> ",
    "unknown_outcome": "outcome> ",
    "restored": "go on? ",
    "stalled": "try again? ",
}


def decide(app: Backend, request: Pending, read: Callable[[str], str]) -> Result | None:
    """Show a request and apply the decision typed. Return None if it is left waiting."""
    print_request(request, err, choices=False)
    while not request.has_expired:
        err.hint(f"{_HOW[request.kind]} An empty line leaves it waiting.")
        if not (line := read(_PROMPTS[request.kind])):
            return None
        if not request.has_expired and (result := _apply_decision(app, request, line)):
            return result
        if not (sys.stdin.isatty() or request.has_expired):
            # Reading on could take a later "yes", meant as a message, for an approval.
            err.warn("The next line of input is not a decision, so the chat ends.")
            raise EOFError
    return app.sessions.resume(request.session_id, on_event=print_progress)


def _apply_decision(app: Backend, request: Pending, line: str) -> Result | None:
    word, _, rest = line.partition(" ")
    pending, id, rest = app.pending, request.id, rest.strip()
    match request.kind, word.lower().rstrip(",:.!"):
        case "question", _:
            return pending.resolve(id, result=line, on_event=print_progress)
        # "yes, but only half" approves nothing.
        case "approval" | "restored" | "stalled", "y" | "yes" if not rest:
            return pending.approve(id, revision=request.revision, on_event=print_progress)
        case "consent", "done":
            return app.sessions.resume(request.session_id, on_event=print_progress)
        case "approval" | "consent" | "restored" | "stalled", "n" | "no":
            return pending.deny(id, reason=rest, on_event=print_progress)
        case "unknown_outcome", "retry" if not rest:
            return pending.retry(id, on_event=print_progress)
        case "unknown_outcome", "worked":
            return pending.resolve(id, result=rest or "it worked", on_event=print_progress)
        case "unknown_outcome", "failed":
            return pending.resolve(id, error=rest or "it failed", on_event=print_progress)
    return None
