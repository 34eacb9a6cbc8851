"""Providers' settings, read from the environment."""

import os
from contextlib import suppress

import httpx

from legate.domain.errors import ConfigurationError


def api_key(variable: str) -> str:
    """Return the key in an environment variable, or an empty string."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ConfigurationError(f"{variable} holds a character that no API key has")
    return key


def base_url(variable: str, usual_path: str = "") -> str:
    """Return the URL in an environment variable, or an empty string."""
    url = os.environ.get(variable, "").strip()
    return url and checked_url(url, variable, usual_path)


def checked_url(url: str, variable: str, usual_path: str = "") -> str:
    """Validate a URL and strip its final slash. No error quotes it, as it may hold a password."""
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and 0 <= (parsed.port or 0) <= 65535:
            return url.rstrip("/")
    example = f"http://localhost:8000{usual_path}"
    raise ConfigurationError(f"{variable} is not an address such as {example}")


def is_openai() -> bool:
    """True unless OPENAI_BASE_URL names another company's server."""
    base = base_url("OPENAI_BASE_URL", "/v1")
    return not base or f".{httpx.URL(base).host}".endswith(".api.openai.com")
