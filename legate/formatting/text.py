"""Escape the characters that could hide or disguise text."""

import json
import re

# C0 but for tab and newline, DEL, C1, bidirectional controls, line separators and surrogates.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_MAX_PATH_CHARS = 1024


def safe(text: str) -> str:
    """Escape control characters as JSON does, so that JSON text keeps its meaning."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def exact(text: str) -> str:
    """Escape every invisible character, for text that a person is asked to approve."""
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def odd_spaces(text: str) -> str:
    """A hint for a syntax error, if the text has a no-break space, as pasted text often does."""
    before, found, _ = text.partition("\N{NO-BREAK SPACE}")
    line = before.count("\n") + 1
    return f"; line {line} has a no-break space, which does not count as a space" if found else ""


def is_content(given: object) -> bool:
    """True for what was given as a file's path or a name, but is plainly a file's text."""
    text = str(given)
    return len(text) > _MAX_PATH_CHARS or text.count("\n") > 1 or text.startswith(('{"', "{ "))


def unreadable(file: object, error: OSError) -> str:
    """Why a file cannot be read. Text in place of its path is not repeated: it may be private."""
    if is_content(file):
        return "give a file's path, not its text"
    return f"{file} cannot be read: {error.strerror}"
