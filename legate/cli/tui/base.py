"""What the parts of the terminal UI share."""

from collections.abc import Iterator
from contextlib import contextmanager

from textual.dom import DOMNode
from textual.notifications import SeverityLevel

from legate.domain.errors import LegateError
from legate.domain.text import safe


def tell(node: DOMNode, text: str, *, failed: bool = False) -> None:
    severity: SeverityLevel = "error" if failed else "information"
    node.app.notify(safe(text), severity=severity, timeout=15 if failed else 5, markup=False)


@contextmanager
def telling_faults(node: DOMNode) -> Iterator[None]:
    """A refusal is a message to read, and must not end the program."""
    try:
        yield
    except LegateError as error:
        tell(node, str(error), failed=True)
