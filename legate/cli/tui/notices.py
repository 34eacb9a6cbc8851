"""Show messages and errors as the TUI's notifications."""

from collections.abc import Iterator
from contextlib import contextmanager

from textual.dom import DOMNode
from textual.notifications import SeverityLevel

from legate.domain.errors import LegateError
from legate.formatting.text import safe


def notify(node: DOMNode, text: str, *, failed: bool = False) -> None:
    severity: SeverityLevel = "error" if failed else "information"
    node.app.notify(safe(text), severity=severity, timeout=15 if failed else 5, markup=False)


@contextmanager
def notifying_errors(node: DOMNode) -> Iterator[None]:
    """Show a `LegateError` as a notification, so that it does not end the program."""
    try:
        yield
    except LegateError as error:
        notify(node, str(error), failed=True)
