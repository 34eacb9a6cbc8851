"""Providers' settings, read from the environment."""

import os

import httpx

from legate.domain.errors import ConfigurationError


def api_key(variable: str) -> str:
    """The key in `variable`, or an empty string."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigurationError(f"{variable} holds a character that no API key has")
    return key


def base_url(variable: str, usual_path: str = "") -> str:
    """The URL in `variable`, or an empty string."""
    url = os.environ.get(variable, "").strip()
    return url and checked_url(url, variable, usual_path)


def checked_url(url: str, variable: str, usual_path: str = "") -> str:
    """`url` without a final slash. An error does not quote it, since it may hold a password."""
    refusal = ConfigurationError(
        f"{variable} is not an address such as http://localhost:8000{usual_path}"
    )
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        raise refusal from None
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise refusal
    if not 0 <= (parsed.port or 0) <= 65535:
        raise refusal
    return url.rstrip("/")
