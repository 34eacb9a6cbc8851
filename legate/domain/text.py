"""Recorded text, made safe to show."""

import json
import re

# C0 but for tab and newline, DEL, C1, bidirectional controls, line separators and surrogates.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def safe(text: str) -> str:
    """`text` with its controls spelled as JSON does, so that JSON keeps its meaning."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def exact(text: str) -> str:
    """What is approved must hold nothing invisible, such as a zero-width space in an address."""
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def odd_spaces(text: str) -> str:
    """A hint for a syntax error: text copied from a web page has them, and they look right."""
    before, found, _ = text.partition("\N{NO-BREAK SPACE}")
    line = before.count("\n") + 1
    return f"; line {line} has a no-break space, which does not count as a space" if found else ""
