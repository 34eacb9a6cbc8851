"""The buttons that a waiting request has, in the web and the terminal UI."""

import json

from legate.application.results import Result
from legate.application.runs.approvals import Options, PendingRequests
from legate.domain.errors import ConfigurationError
from legate.domain.session.events import PendingKind
from legate.domain.values import Json
from legate.projections.records import Pending

CHOICES: dict[PendingKind, dict[str, str]] = {
    "approval": {"approve": "Approve", "deny": "Deny"},
    "question": {"answer": "Answer", "deny": "Deny"},
    "consent": {"deny": "Deny"},
    "unknown_outcome": {"worked": "It worked", "failed": "It failed", "retry": "Run it again"},
    "restored": {
        "approve": "Go on, and ask before each write",
        "retry": "Go on, writes included",
        "deny": "Cancel it",
    },
    "stalled": {"approve": "Try again here", "deny": "Deny"},
}
TOLD = {"question": "Your answer", "unknown_outcome": "Its result, or its error"}
"""For the kinds that need it, what the person is to write for the model."""


_MAX_EDITABLE_CHARS = 20_000


def editable(request: Pending, indent: int | None = None) -> str:
    """The arguments as JSON for a form, with nothing invisible. Empty if it cannot edit them."""
    if request.kind != "approval" or not request.arguments:
        return ""
    text = json.dumps(request.arguments, ensure_ascii=False, indent=indent)
    if len(text) > _MAX_EDITABLE_CHARS:
        return ""
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)


def read_arguments(typed: str) -> dict[str, Json]:
    try:
        arguments = json.loads(typed)
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"the arguments are not JSON ({error})") from None
    if not isinstance(arguments, dict):
        raise ConfigurationError('the arguments are a JSON object, such as {"amount": 50}')
    return arguments


def record_choice(
    pending: PendingRequests,
    id: str,
    choice: str,
    told: str,
    reason: str,
    arguments: str | None = None,
    revision: int = 0,
) -> Result:
    """Record the decision that a button stands for. The caller resumes the run.

    `arguments` is the form's JSON, edited or not, for the `revision` of the request that it showed.
    """
    options = Options(reason=reason, resume=False)
    match choice:
        case "approve":
            given = None if arguments is None else read_arguments(arguments)
            return pending.approve(id, arguments=given, revision=revision, **options)
        case "deny":
            return pending.deny(id, **options)
        case "retry":
            return pending.retry(id, **options)
        case "answer" | "worked" | "failed" if not told.strip():
            raise ConfigurationError("write first what the model is to be told")
        case "answer" | "worked":
            return pending.resolve(id, result=told, **options)
        case "failed":
            return pending.resolve(id, error=told, **options)
    raise ConfigurationError(f"unknown decision {choice[:40]!r}")
