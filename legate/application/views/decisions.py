"""The buttons that a waiting request has, in the web and the terminal UI."""

from legate.application.results import Result
from legate.application.runs.approvals import Options, PendingRequests
from legate.domain.errors import ConfigurationError
from legate.domain.session.events import PendingKind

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


def record_choice(pending: PendingRequests, id: str, choice: str, told: str, reason: str) -> Result:
    """Record the decision that a button stands for. The caller resumes the run."""
    options = Options(reason=reason, resume=False)
    match choice:
        case "approve":
            return pending.approve(id, **options)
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
