"""Keeping known secrets out of the log, out of streamed text and out of log lines."""

import json
import logging
import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from html.entities import codepoint2name
from urllib.parse import quote, quote_plus

from legate.auth.url_passwords import MASK, mask_passwords, passwords_in
from legate.domain.errors import SerializationError
from legate.domain.values import Json

_MIN_CHARS = 8  # A shorter value would be found in ordinary text.
# Only the hash of such a token is kept, so it is known by its form.
_SERVER_TOKEN = re.compile(r"lgt_[0-9a-f]{32}_[\w-]+")
_ANY_MASK = re.compile(r"(?:\[|%(?:25)?5[Bb])secret(?:\]|%(?:25)?5[Dd])")
_PLAIN = re.compile("[A-Za-z0-9]+")
_LOGGERS = ("legate", "httpx", "httpcore", "mcp", "client", "authlib", "google")

_in_use: weakref.WeakKeyDictionary["Masker", None] = weakref.WeakKeyDictionary()


class Masker:
    def __init__(self, secrets: Iterable[str | None]) -> None:
        self._secrets: list[str] = []
        self._escaped: dict[str, tuple[str, re.Pattern[str]]] = {}
        self._add(secrets)
        _in_use[self] = None

    def learn(self, *secrets: str | None) -> None:
        """Also mask these, which are about to be sent, and do so in libraries' log lines too."""
        self._add(secrets)
        for name in ("legate", *list(logging.root.manager.loggerDict)):
            if name.startswith(_LOGGERS):
                logging.getLogger(name).addFilter(mask_record)

    def _add(self, secrets: Iterable[str | None]) -> None:
        given = (each for secret in secrets if secret for each in _with_passwords(secret))
        new = [secret for secret in given if len(secret) >= _MIN_CHARS]
        forms = (form for secret in new for form in _spellings(secret))
        self._secrets = sorted({*self._secrets, *forms}, key=len, reverse=True)
        self._escaped = self._escaped | {s: _escaped(s) for s in new if not _PLAIN.fullmatch(s)}

    def __call__(self, text: str) -> str:
        if len(text) < _MIN_CHARS:
            return text
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        for sign, pattern in self._escaped.values():
            text = pattern.sub(MASK, text) if sign in text else text
        return _SERVER_TOKEN.sub(MASK, text) if "lgt_" in text else text

    def unfinished(self, text: str) -> int:
        """How many characters at the end of `text` could be the start of a secret."""
        return max(
            (n for s in self._secrets for n in range(1, len(s)) if text.endswith(s[:n])), default=0
        )


def holds_mask(value: Json) -> bool:
    """True if any text or key within a value holds the mask, as it is or escaped for a URL."""
    if isinstance(value, str):
        return bool(_ANY_MASK.search(value))
    if isinstance(value, dict):
        return any(map(holds_mask, [*value, *value.values()]))
    return isinstance(value, list) and any(map(holds_mask, value))


def refuse_masked_state(key: str, value: Json) -> None:
    """Raise if a value of the state holds the mask, as an answer under an `output_key` can."""
    if holds_mask(value):
        raise SerializationError(
            f"the state {key!r} holds {MASK} in place of a secret, so a tool that writes may not "
            "read it; take the value from its source, or from `context.secret(name)`"
        )


@lru_cache(4096)
def _with_passwords(secret: str) -> tuple[str, ...]:
    """A secret and, if it is a connection string, its password."""
    return secret, *passwords_in(secret)


@lru_cache(4096)
def _spellings(secret: str) -> set[str]:
    """A secret as it is, and as a server would echo it in a URL or in JSON."""
    in_json, raw = json.dumps(secret)[1:-1], secret.encode(errors="replace")
    return {secret, quote(raw, safe=""), quote_plus(raw), in_json, in_json.replace("/", "\\/")}


@lru_cache(4096)
def _escaped(secret: str) -> tuple[str, re.Pattern[str]]:
    """A pattern for the secret under any mixture of escapes, as each program has its own.

    It is returned after a part of the secret that nothing escapes, which is quicker to look for.
    """
    pattern = "".join(c if _PLAIN.match(c) else f"(?>{'|'.join(_escapes(c))})" for c in secret)
    return max(_PLAIN.findall(secret), key=len, default=""), re.compile(pattern)


def _escapes(c: str) -> Iterator[str]:
    """Patterns for a character in a URL, in JSON or a repr (up to twice over), and in HTML."""
    raw = c.encode(errors="replace")
    units = c.encode("utf-16-be", errors="replace").hex(" ", 2).split()
    yield "(?i:" + "".join(f"%(?:25)?{byte:02x}" for byte in raw) + ")"
    yield "(?i:" + "".join(rf"\\+u{unit}" for unit in units) + ")"
    yield "(?i:" + "".join(rf"\\+x{byte:02x}" for byte in raw) + ")"
    yield f"(?i:&#0*{ord(c)};|&#x0*{ord(c):x};|&{codepoint2name.get(ord(c), 'apos')};)"
    yield from {" ": [r"\+"], "\n": [r"\\+n"], "\r": [r"\\+r"], "\t": [r"\\+t"]}.get(c, ())
    yield rf"\\{{0,3}}{re.escape(c)}"


def masked(text: str) -> str:
    """Mask the passwords in URLs, and every secret that any live masker of this process knows."""
    for mask in filter(None, (each() for each in _in_use.keyrefs())):
        text = mask(text)
    return mask_passwords(text)


def mask_record(record: logging.LogRecord) -> bool:
    text = record.getMessage()
    if record.exc_info:
        text += "\n" + logging.Formatter().formatException(record.exc_info)
    if (safe := masked(text)) != text:
        record.msg, record.args, record.exc_info, record.exc_text = safe, (), None, None
    return True


class MaskedStream:
    """Passes text on as it comes, holding back what may turn out to be a secret."""

    def __init__(self, mask: Masker, emit: Callable[[str], None]) -> None:
        self._mask = mask
        self._emit = emit
        self._held = ""

    def write(self, text: str) -> None:
        text = self._mask(self._held + text)
        cut = len(text) - self._mask.unfinished(text)
        self._held = text[cut:]
        if cut:
            self._emit(text[:cut])

    def flush(self) -> None:
        if self._held:
            self._emit(self._held)
        self._held = ""
